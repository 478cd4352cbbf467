"""``hnn-dist evaluate lexicon``."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hnn_dist.cli.commands.evaluate.models import by_short_name, published
from hnn_dist.cli.commands.job import PAGE, Job, print_results
from hnn_dist.data_warnings import collecting, excerpt, warn_about_data
from hnn_dist.errors import InputError
from hnn_dist.io.tables.dictionary import read_pairs
from hnn_dist.io.tables.neighbours import NeighbourLists, read_neighbours
from hnn_dist.io.tables.vocabulary import Vocabulary
from hnn_dist.io.vectors.load import ReadOptions, load_vectors
from hnn_dist.locations import Location
from hnn_dist.metrics.comparison import compare_rankings
from hnn_dist.metrics.precision import CUTOFFS
from hnn_dist.options import option
from hnn_dist.report.evaluation import lexicon_page
from hnn_dist.retrieval.inputs import load_gold


@dataclass(frozen=True, kw_only=True)
class Options:
    """Score one or more LEXICONS against a dictionary, and test their differences.

    A lexicon is a lexicon.tsv, or text whose lines hold a word and then its translations, best
    first. P@k is over the words that every lexicon lists. Precision, recall and F1 are over all
    that each one lists.

    Example:
      hnn-dist evaluate lexicon nn/lexicon.tsv hnn/lexicon.tsv --test test.txt --target de.vec
    """

    lexicons: tuple[Location, ...] = option(positional=True, help="The ranked translations.")
    test: Location = option(metavar="DICT", help="The right translations.")
    train: Location | None = option(
        None, metavar="DICT", help="The seed dictionary, whose source words are not scored."
    )
    source: Location | None = option(
        None, help="The source vectors. Words that have none are then left out of the recall."
    )
    target: Location | None = option(
        None,
        help="The target vectors. Pairs whose translation has none are then left out, as translate "
        "does; otherwise they count as misses.",
    )
    out: Location | None = option(
        None, metavar="DIR", help="Also write report.json and report.html."
    )
    reading: ReadOptions = field(default_factory=ReadOptions)


def run(options: Options) -> None:
    paths = by_short_name(options.lexicons, "LEXICONS")
    with Job("evaluate lexicon", options, PAGE) as job:
        with job.stage("load"):
            lists = [_read(path) for path in options.lexicons]
            sources = Vocabulary(_common_sources(lists))
            targets = Vocabulary(_target_words(options, lists))
            gold = load_gold(options.test, sources, targets, _seed(options, sources, targets))
            overall = _overall(options, lists, targets)
        hits = (
            gold.first_hits(_numbered(each, [sources.words[row] for row in gold.rows], targets))
            for each in lists
        )
        report = compare_rankings(gold, dict(zip(paths, hits, strict=True)))
        for method, scores in zip(report["methods"].values(), overall, strict=True):
            method["overall"] = scores
        report = job.finish(report, lexicon_page)
    print_results(report, lexicon_page(report))


def _read(path: Location) -> NeighbourLists:
    lists = read_neighbours(published(path), max(CUTOFFS))
    if (depth := lists.indices.shape[1]) < min(max(CUTOFFS), len(lists.targets)):
        kind = "lists are shorter than 10, so precision beyond their length is a lower bound"
        warn_about_data(kind, f"{path}: {depth} a word")
    return lists


def _common_sources(lists: list[NeighbourLists]) -> list[str]:
    common = set(lists[0].sources).intersection(*(each.sources for each in lists[1:]))
    if not common:
        raise InputError("the lexicons have no source word in common: check their languages")
    return [word for word in lists[0].sources if word in common]


def _target_words(options: Options, lists: list[NeighbourLists]) -> list[str]:
    listed = dict.fromkeys(word for each in lists for word in each.targets)
    if options.target is None:
        with collecting(quiet=True):
            return _extended(listed, [pair.target for pair in read_pairs(options.test)])
    words = load_vectors(options.target, options.reading).words
    if foreign := listed.keys() - set(words):
        kind = "translations that the target vectors lack were counted as wrong"
        warn_about_data(kind, f"{options.target}: {excerpt(min(foreign))}", len(foreign))
    return words


def _extended(words: Iterable[str], more: Iterable[str]) -> list[str]:
    known = Vocabulary(list(dict.fromkeys(words)))
    return [*known.words, *dict.fromkeys(word for word in more if known.find(word) is None)]


def _overall(
    options: Options, lists: list[NeighbourLists], targets: Vocabulary
) -> list[dict[str, Any]]:
    """Score each lexicon as a dictionary, in which a test word that is not listed is a miss."""
    with collecting(quiet=True):  # the dictionaries have been read before
        if options.source:
            more = load_vectors(options.source, options.reading).words
        else:
            more = [pair.source for pair in read_pairs(options.test)]
        sources = Vocabulary(_extended((word for each in lists for word in each.sources), more))
        gold = load_gold(options.test, sources, targets, _seed(options, sources, None))
    return [gold.overall(_numbered(each, sources.words, targets)[:, 0]) for each in lists]


def _seed(options: Options, sources: Vocabulary, targets: Vocabulary | None) -> np.ndarray:
    """Return the seed's source rows as a column. A lexicon need not list any of them."""
    pairs = read_pairs(options.train) if options.train else []
    if options.target and targets:
        pairs = [pair for pair in pairs if targets.find(pair.target) is not None]
    rows = [row for pair in pairs if (row := sources.find(pair.source)) is not None]
    return np.array(rows, np.int64).reshape(-1, 1)


def _numbered(lists: NeighbourLists, words: Sequence[str], targets: Vocabulary) -> np.ndarray:
    """Return the lists of some words as rows of ``targets``, and past its end for other words."""
    own, foreign = Vocabulary(lists.sources), len(targets.words)
    rows = np.array([-1 if row is None else row for row in map(own.find, words)])
    found = [foreign if row is None else row for row in map(targets.find, lists.targets)]
    numbers = np.array([*found, -1])  # the last is where -1 points
    return np.where(rows[:, None] < 0, -1, numbers[lists.indices[rows]])
