"""``hnn-dist evaluate hubness``."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hnn_dist.cli.commands.evaluate.models import by_short_name, published
from hnn_dist.cli.commands.job import PAGE, Job, print_results
from hnn_dist.data_warnings import excerpt, warn_about_data
from hnn_dist.errors import InputError
from hnn_dist.io.stored.report import read_report
from hnn_dist.io.tables.neighbours import NeighbourLists, read_neighbours
from hnn_dist.io.tables.vocabulary import Vocabulary
from hnn_dist.io.vectors.load import ReadOptions, load_vectors
from hnn_dist.locations import Location
from hnn_dist.metrics.hubness import PAPER_K, Occurrences, worst_hubs
from hnn_dist.options import POSITIVE, option
from hnn_dist.report.evaluation import hubness_page


@dataclass(frozen=True, kw_only=True)
class Options:
    """Measure the hubs in one or more neighbour LISTS, from any search.

    A list is a lexicon.tsv; an .npy array of row numbers, as FAISS returns; or text whose lines
    hold a query and then its neighbours, best first. The worst hubs are those of the first list.
    A list needs --target or --targets, unless it is in the output folder of its `translate`.

    Example:
      hnn-dist evaluate hubness en-de/lexicon.tsv --target de.vec
      hnn-dist evaluate hubness neighbours.npy --targets 1000000 --hub-k 10
    """

    lists: tuple[Location, ...] = option(positional=True, help="The neighbour lists.")
    hub_k: int = option(
        PAPER_K, within=POSITIVE, help="Count how often each target is in a top this long."
    )
    target: Location | None = option(
        None, help="The vectors that were searched, which give the targets' number and ranks."
    )
    targets: int | None = option(
        None, within=POSITIVE, help="The number of targets that were searched, without --target."
    )
    out: Location | None = option(
        None, metavar="DIR", help="Also write report.json and report.html."
    )
    reading: ReadOptions = field(default_factory=ReadOptions)

    def __post_init__(self) -> None:
        if self.target and self.targets:
            raise InputError("give --target or --targets, not both")


def run(options: Options) -> None:
    paths = by_short_name(options.lists, "LISTS")
    with Job("evaluate hubness", options, PAGE) as job:
        with job.stage("load"):
            lists = [read_neighbours(published(path), options.hub_k) for path in options.lists]
            words, count = _targets(options, lists)
            targets = Vocabulary(words)
        k = min(each.indices.shape[1] for each in lists)
        if k < options.hub_k:
            warn_about_data("the lists are shorter than --hub-k, which was lowered", f"to {k}")
        counters = {name: Occurrences(count, k) for name in paths}
        for (name, path), each in zip(paths.items(), lists, strict=True):
            counters[name].add(_renumbered(path, each, targets, options.target))
        hubs = worst_hubs(counters, next(iter(paths)), targets.words)
        report = {
            "lists": {name: counter.summary() for name, counter in counters.items()},
            "hubs": hubs if options.target else [hub | {"rank": None} for hub in hubs],
        }
        report = job.finish(report, hubness_page)
    print_results(report, hubness_page(report))


def _targets(options: Options, lists: list[NeighbourLists]) -> tuple[list[str], int]:
    """Return the targets that have names, and the number of all: those never listed count too."""
    runs = {path: run for path in options.lists if (run := _run_that_wrote(path))}
    if options.target:
        cosine = any(run["settings"]["metric"] == "cosine" for run in runs.values())
        words = load_vectors(options.target, options.reading, keep_zero=not cosine).words
        count, origin = len(words), f"{options.target} has"
    else:
        words = list(dict.fromkeys(word for each in lists for word in each.targets))
        unknown = [path for path in options.lists if path not in runs]
        if options.targets:
            count, origin = options.targets, "--targets is"
        elif unknown:
            raise InputError(
                f"{unknown[0]} cannot show the targets that it never lists, on which the skewness "
                "depends: give the vectors that were searched with --target, or their number with "
                "--targets"
            )
        else:
            count, origin = runs[options.lists[0]]["targets"], f"{options.lists[0]} has"
    for path, run in runs.items():
        if run["targets"] != count:
            raise InputError(
                f"{path} is from a search of {run['targets']:,} targets, but {origin} {count:,}: "
                "use the same vectors and the same --max-words"
            )
    rows = [int(each.targets[-1]) + 1 for each in lists if each.numbered and not options.target]
    if (named := max([len(words), *rows])) > count:
        raise InputError(f"the lists need {named:,} targets, but {origin} {count:,}")
    return words, count


def _run_that_wrote(path: Location) -> dict[str, Any]:
    """Return the report of the ``translate`` whose lexicon this is, or nothing."""
    report = read_report(path.parent)
    ours = report.get("command") == "translate" and path.name in report.get("files", ())
    return report if ours else {}


def _renumbered(
    path: Location, lists: NeighbourLists, vocabulary: Vocabulary, target: Location | None
) -> np.ndarray:
    """Return the lists as rows of the vocabulary. Row numbers are taken as rows of ``target``."""
    size, rows = len(vocabulary.words), []
    for name in lists.targets:
        row = int(name) if lists.numbered and target else vocabulary.find(name)
        if row is None or row >= size:
            raise InputError(
                f"{path} names the target {excerpt(name)}, which is not among the {size:,} of "
                f"{target}: give the vectors that were searched, with the same --max-words"
            )
        rows.append(row)
    return np.array([*rows, -1])[lists.indices]
