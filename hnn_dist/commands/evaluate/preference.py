"""``hnn-dist evaluate preference``."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from hnn_dist.commands.job import Job, print_results
from hnn_dist.evaluation.preference import gold_preference, preference_summary
from hnn_dist.formats.tables.dictionary import match_dictionary, read_pairs
from hnn_dist.formats.vectors.load import ReadOptions, load_vectors
from hnn_dist.notes import collecting
from hnn_dist.options import option
from hnn_dist.report.evaluation import preference_page

_FAVOURITES = 10


@dataclass(frozen=True, kw_only=True)
class Options:
    """Measure how far a gold DICTIONARY is from HNN's equal preference (Eq. 2 and 3).

    Example:
      hnn-dist evaluate preference en-de.txt --source en.vec --target de.vec
    """

    dictionary: Path = option(positional=True, help="The right translations, as many as possible.")
    source: Path | None = option(
        None, help="Source vectors, to keep only the words that they have."
    )
    target: Path | None = option(None, help="Target vectors, likewise. The paper uses both.")
    out: Path | None = option(None, metavar="DIR", help="Also write report.json and report.html.")
    reading: ReadOptions = field(default_factory=ReadOptions)


def run(options: Options) -> None:
    with Job("evaluate preference", options) as job:
        report = job.finish(measure(options), preference_page)
    print_results(report, preference_page(report))


def measure(options: Options) -> dict[str, Any]:
    """Return the variances of the preference, and the targets that are preferred most."""
    sources, targets = (_vocabulary(options, side) for side in (0, 1))
    pairs = match_dictionary(options.dictionary, sources, targets).pairs
    preference = gold_preference(pairs, len(targets))
    summary = preference_summary(preference)
    favourites = [
        {"word": targets[row], "times_mean": float(preference[row] * summary["targets_listed"])}
        for row in np.argsort(-preference, kind="stable")[:_FAVOURITES]
        if preference[row] > 0
    ]
    return summary | {"pairs": len(pairs), "favourites": favourites}


def _vocabulary(options: Options, side: int) -> list[str]:
    if vectors := (options.source, options.target)[side]:
        return load_vectors(vectors, options.reading).words
    with collecting(quiet=True):
        pairs = read_pairs(options.dictionary)
    return list(dict.fromkeys((pair.source, pair.target)[side] for pair in pairs))
