"""``hnn-dist evaluate preference``."""

from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any

from hnn_dist.cli.commands.job import PAGE, Job, print_results
from hnn_dist.data_warnings import collecting
from hnn_dist.io.tables.dictionary import match_dictionary, read_pairs
from hnn_dist.io.vectors.load import ReadOptions, load_vectors
from hnn_dist.locations import Location
from hnn_dist.metrics.preference import gold_preference, preference_summary
from hnn_dist.options import option
from hnn_dist.report.evaluation import preference_page


@dataclass(frozen=True, kw_only=True)
class Options:
    """Measure how far a gold DICTIONARY is from HNN's equal preference (Eq. 2 and 3).

    Example:
      hnn-dist evaluate preference en-de.txt --source en.vec --target de.vec
    """

    dictionary: Location = option(
        positional=True, help="The right translations, as many as possible."
    )
    source: Location | None = option(
        None, help="Source vectors, to keep only the words that they have."
    )
    target: Location | None = option(None, help="Target vectors, likewise. The paper uses both.")
    out: Location | None = option(
        None, metavar="DIR", help="Also write report.json and report.html."
    )
    reading: ReadOptions = field(default_factory=ReadOptions)


def run(options: Options) -> None:
    with Job("evaluate preference", options, PAGE) as job:
        report = measure(options.dictionary, options.source, options.target, options.reading)
        report = job.finish(report, preference_page)
    print_results(report, preference_page(report))


def measure(
    dictionary: Location, source: Location | None, target: Location | None, reading: ReadOptions
) -> dict[str, Any]:
    """Return the variances of the preference, and the targets that are preferred most."""
    with collecting(quiet=True):
        listed = [] if source and target else read_pairs(dictionary)
    sources, targets = (
        load_vectors(path, reading).words if path else list(dict.fromkeys(map(word, listed)))
        for path, word in ((source, attrgetter("source")), (target, attrgetter("target")))
    )
    pairs = match_dictionary(dictionary, sources, targets, seed=False).pairs
    return preference_summary(gold_preference(pairs, len(targets)), targets) | {"pairs": len(pairs)}
