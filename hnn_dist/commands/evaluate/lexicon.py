"""``hnn-dist evaluate lexicon``."""

from dataclasses import dataclass, field

import numpy as np

from hnn_dist.api.retrieval.inputs import load_gold
from hnn_dist.commands.evaluate.models import by_short_name, published
from hnn_dist.commands.job import Job, print_results
from hnn_dist.errors import InputError
from hnn_dist.evaluation.comparison import compare_rankings
from hnn_dist.evaluation.precision import CUTOFFS, Gold
from hnn_dist.formats.tables.dictionary import read_pairs
from hnn_dist.formats.tables.neighbours import NeighbourLists, read_neighbours
from hnn_dist.formats.tables.vocabulary import Vocabulary
from hnn_dist.formats.vectors.load import ReadOptions, load_vectors
from hnn_dist.locations import Location
from hnn_dist.notes import collecting, excerpt, note
from hnn_dist.options import option
from hnn_dist.report.evaluation import lexicon_page


@dataclass(frozen=True, kw_only=True)
class Options:
    """Score one or more LEXICONS against a dictionary, and test their differences.

    A lexicon is a lexicon.tsv, or text whose lines hold a word and then its translations, best
    first. Only words that every lexicon lists are scored.

    Example:
      hnn-dist evaluate lexicon nn/lexicon.tsv hnn/lexicon.tsv --test test.txt --target de.vec
    """

    lexicons: tuple[Location, ...] = option(positional=True, help="The ranked translations.")
    test: Location = option(metavar="DICT", help="The right translations.")
    train: Location | None = option(
        None, metavar="DICT", help="The seed dictionary, whose source words are not scored."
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
    with Job("evaluate lexicon", options) as job:
        with job.stage("load"):
            lists = [_read(path) for path in options.lexicons]
            sources = Vocabulary(_common_sources(lists))
            targets = Vocabulary(_target_words(options, lists))
            gold = load_gold(options.test, sources, targets, _seed(options, sources, targets))
        hits = (_first_hits(each, gold, sources, targets) for each in lists)
        report = compare_rankings(gold, dict(zip(paths, hits, strict=True)))
        report = job.finish(report, lexicon_page)
    print_results(report, lexicon_page(report))


def _read(path: Location) -> NeighbourLists:
    lists = read_neighbours(published(path), max(CUTOFFS))
    if (depth := lists.indices.shape[1]) < min(max(CUTOFFS), len(lists.targets)):
        kind = "lists are shorter than 10, so precision beyond their length is a lower bound"
        note(kind, f"{path}: {depth} a word")
    return lists


def _common_sources(lists: list[NeighbourLists]) -> list[str]:
    common = set(lists[0].sources).intersection(*(each.sources for each in lists[1:]))
    if not common:
        raise InputError("the lexicons have no source word in common: check their languages")
    return [word for word in lists[0].sources if word in common]


def _target_words(options: Options, lists: list[NeighbourLists]) -> list[str]:
    listed = dict.fromkeys(word for each in lists for word in each.targets)
    if options.target is None:
        known = Vocabulary(list(listed))
        with collecting(quiet=True):
            right = (pair.target for pair in read_pairs(options.test))
        return [*listed, *dict.fromkeys(word for word in right if known.find(word) is None)]
    words = load_vectors(options.target, options.reading).words
    if foreign := listed.keys() - set(words):
        kind = "translations that the target vectors lack were counted as wrong"
        note(kind, f"{options.target}: {excerpt(min(foreign))}", len(foreign))
    return words


def _seed(options: Options, sources: Vocabulary, targets: Vocabulary) -> np.ndarray:
    """Return the seed's source rows as a column. A lexicon need not list any of them."""
    pairs = read_pairs(options.train) if options.train else []
    usable = (p for p in pairs if not options.target or targets.find(p.target) is not None)
    rows = [row for pair in usable if (row := sources.find(pair.source)) is not None]
    return np.array(rows, np.int64).reshape(-1, 1)


def _first_hits(
    lists: NeighbourLists, gold: Gold, sources: Vocabulary, targets: Vocabulary
) -> np.ndarray:
    own = Vocabulary(lists.sources)
    rows = [own.find(sources.words[row]) for row in gold.rows]
    found = [*map(targets.find, lists.targets), None]  # the last is where -1 points
    numbers = np.array([-1 if row is None else row for row in found])
    return gold.first_hits(numbers[lists.indices[np.array(rows)]])
