"""The ``evaluate`` commands: ``lexicon``, ``hubness``, ``preference`` and ``similarity``."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any

import numpy as np

from hnn_dist.cli.commands.job import PAGE, Job, print_results
from hnn_dist.data_warnings import collecting, excerpt, warn_about_data
from hnn_dist.errors import InputError
from hnn_dist.io.corpus import Labelled
from hnn_dist.io.stored.folder import require_published
from hnn_dist.io.stored.report import read_report
from hnn_dist.io.stored.store import VectorStore
from hnn_dist.io.tables.dictionary import match_dictionary, read_pairs, read_similarities
from hnn_dist.io.tables.lexicon import NeighbourLists, read_neighbours
from hnn_dist.io.tables.vocabulary import Vocabulary
from hnn_dist.io.vectors.load import ReadOptions, load_vectors
from hnn_dist.locations import URL_START, Location, locate, split_files, without_credentials
from hnn_dist.metrics.hubness import PAPER_K, compare_hubness, target_preference
from hnn_dist.metrics.precision import CUTOFFS, Gold, compare_precision
from hnn_dist.metrics.similarity import WordVectors, word_similarity
from hnn_dist.options import POSITIVE, option
from hnn_dist.report.pages import hubness_page, lexicon_page, preference_page, similarity_page
from hnn_dist.retrieval.inputs import load_gold

_OUT_HELP = "Also write report.json and report.html."


def parse_model(value: Any) -> Labelled:
    """Read ``[NAME=]FILE[,FILE]``. Unlike a language, a name is any text: by default, the file."""
    if isinstance(value, Labelled):
        return value
    # An = inside a URL ends no name, unless the name is that of a recorded URL.
    named = re.fullmatch(rf"(?s)((?:(?!://)[^=])*|[^=?]*(?=={URL_START}))=(.*)", str(value))
    name, files = named.groups() if named else ("", str(value))
    paths = split_files(files)
    if len(paths) > 2 or not all(paths):
        raise ValueError("give one file, or two separated by a comma, perhaps after NAME=")
    return Labelled(without_credentials(name or paths[0]), tuple(map(locate, paths)))


@dataclass(frozen=True, kw_only=True)
class LexiconOptions:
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
    out: Location | None = option(None, metavar="DIR", help=_OUT_HELP)
    reading: ReadOptions = field(default_factory=ReadOptions)


def run_lexicon(options: LexiconOptions) -> None:
    paths = by_short_name(options.lexicons, "LEXICONS")
    with Job("evaluate lexicon", options, PAGE) as job:
        with job.stage("load"):
            lexicons = {name: _read_lexicon(path) for name, path in paths.items()}
            common = Vocabulary(_common_sources(list(lexicons.values())))
            targets = Vocabulary(_target_words(options, lexicons.values()))
            gold = load_gold(options.test, common, targets, _seed_rows(options, common, targets))
            sources, whole_gold = _gold_of_all_sources(options, lexicons.values(), targets)
        rows = {name: _lexicon_rows(each, sources, targets) for name, each in lexicons.items()}
        shared = np.array([sources.find(word) for word in common.words])
        report = compare_precision({name: each[shared] for name, each in rows.items()}, gold)
        for name, each in rows.items():
            report["methods"][name]["overall"] = whole_gold.overall(each[:, 0])
        report = job.finish(report, lexicon_page)
    print_results(report, lexicon_page(report))


@dataclass(frozen=True, kw_only=True)
class HubnessOptions:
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
    out: Location | None = option(None, metavar="DIR", help=_OUT_HELP)
    reading: ReadOptions = field(default_factory=ReadOptions)

    def __post_init__(self) -> None:
        if self.target and self.targets:
            raise InputError("give --target or --targets, not both")


def run_hubness(options: HubnessOptions) -> None:
    paths = by_short_name(options.lists, "LISTS")
    with Job("evaluate hubness", options, PAGE) as job:
        with job.stage("load"):
            lists = [read_neighbours(published(path), options.hub_k) for path in options.lists]
            words, count = _searched_targets(options, lists)
            targets = Vocabulary(words)
        k = min(each.indices.shape[1] for each in lists)
        if k < options.hub_k:
            warn_about_data("the lists are shorter than --hub-k, which was lowered", f"to {k}")
        neighbors = {
            name: _target_rows(path, each, targets, options.target)
            for (name, path), each in zip(paths.items(), lists, strict=True)
        }
        report = compare_hubness(neighbors, count, targets.words, k)
        if not options.target:  # the order of the words is then not by frequency
            report["hubs"] = [hub | {"rank": None} for hub in report["hubs"]]
        report = job.finish(report, hubness_page)
    print_results(report, hubness_page(report))


@dataclass(frozen=True, kw_only=True)
class PreferenceOptions:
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
    out: Location | None = option(None, metavar="DIR", help=_OUT_HELP)
    reading: ReadOptions = field(default_factory=ReadOptions)


def run_preference(options: PreferenceOptions) -> None:
    with Job("evaluate preference", options, PAGE) as job:
        gold = read_gold_pairs(options.dictionary, options.source, options.target, options.reading)
        report = job.finish(target_preference(*gold), preference_page)
    print_results(report, preference_page(report))


@dataclass(frozen=True, kw_only=True)
class SimilarityOptions:
    """Correlate the cosines of word pairs with the ratings in similarity SETS.

    A set has two words and a score on each line. Several models are compared by a paired
    permutation test over the sets.

    Example:
      hnn-dist evaluate similarity simlex.txt men.txt --vectors LSA=a/en.vec --vectors TI=b/en.vec
      hnn-dist evaluate similarity en-es.txt --vectors run/en.vec,run/es.vec
    """

    sets: tuple[Location, ...] = option(positional=True, help="The similarity sets.")
    vectors: tuple[Labelled, ...] = option(
        parse=parse_model,
        metavar="[NAME=]FILE[,FILE]",
        help="A model; repeat to compare. With two files the sets are cross-lingual, and each "
        "pair's second word is looked up in the second.",
    )
    common: bool = option(False, help="Score only the pairs that every model has vectors for.")
    out: Location | None = option(None, metavar="DIR", help=_OUT_HELP)
    reading: ReadOptions = field(default_factory=ReadOptions)


def run_similarity(options: SimilarityOptions) -> None:
    paths = by_short_name(options.sets, "SETS")
    require_distinct([model.label for model in options.vectors], "--vectors")
    with Job("evaluate similarity", options, PAGE) as job:
        with job.stage("load"):
            sets = {name: read_similarities(path) for name, path in paths.items()}
            models = {each.label: load_model(each, options.reading) for each in options.vectors}
        report = word_similarity(sets, models, common=options.common)
        if all(
            each["spearman"] is None for row in report["sets"].values() for each in row.values()
        ):
            raise InputError(
                f"too few pairs of {options.sets[0]} have vectors to give a correlation: check the "
                "languages, their order and --max-words"
            )
        report = job.finish(report, similarity_page)
    print_results(report, similarity_page(report))


@dataclass
class Subcommand:
    """What the command table expects of a module, for commands that share one."""

    Options: type
    run: Callable[[Any], None]


LEXICON = Subcommand(LexiconOptions, run_lexicon)
HUBNESS = Subcommand(HubnessOptions, run_hubness)
PREFERENCE = Subcommand(PreferenceOptions, run_preference)
SIMILARITY = Subcommand(SimilarityOptions, run_similarity)


def require_distinct(names: Sequence[str], flag: str) -> None:
    """Refuse names that a table could not tell apart."""
    if repeated := [name for name in names if names.count(name) > 1]:
        raise InputError(f"{flag} has {repeated[0]!r} twice: give each a name of its own")


def by_short_name(paths: Sequence[Location], flag: str) -> dict[str, Location]:
    """Label files by their names, their folders' names or their paths: the first that differ."""
    require_distinct(full := list(map(str, paths)), flag)
    choices = [path.name for path in paths], [path.parent.name for path in paths], full
    names = next(each for each in choices if all(each) and len(set(each)) == len(paths))
    return dict(zip(names, paths, strict=True))


def published(path: Location) -> Location:
    """Return ``path``, after checking that a file at a URL is the one that its run uploaded."""
    require_published(path, content=path)
    return path


def load_model(model: Labelled, reading: ReadOptions) -> tuple[WordVectors, WordVectors]:
    """Return the vectors of the first language and of the second, which may be the same."""
    stores = [load_vectors(published(path), reading) for path in model.paths]
    require_one_dimension(model.paths, stores)
    sides = [WordVectors(store.rows, Vocabulary(store.words).find) for store in stores]
    return sides[0], sides[-1]


def require_one_dimension(paths: Sequence[Location], stores: Sequence[VectorStore]) -> None:
    if (first := stores[0].rows.shape[1]) != (second := stores[-1].rows.shape[1]):
        raise InputError(
            f"{paths[0]} has {first} dimensions and {paths[1]} has {second}, so they cannot share "
            "one space: use vectors of the same dimension"
        )


def read_gold_pairs(
    dictionary: Location, source: Location | None, target: Location | None, reading: ReadOptions
) -> tuple[np.ndarray, Sequence[str]]:
    """Return a dictionary's (p, 2) pairs of rows, and the target vocabulary.

    A side's vocabulary is that of its vectors or, with none, the dictionary's own words.
    """
    with collecting(quiet=True):
        listed = [] if source and target else read_pairs(dictionary)
    sources, targets = (
        load_vectors(path, reading).words if path else list(dict.fromkeys(map(word, listed)))
        for path, word in ((source, attrgetter("source")), (target, attrgetter("target")))
    )
    return match_dictionary(dictionary, sources, targets, seed=False).pairs, targets


def _read_lexicon(path: Location) -> NeighbourLists:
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


def _target_words(options: LexiconOptions, lists: Iterable[NeighbourLists]) -> list[str]:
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


def _gold_of_all_sources(
    options: LexiconOptions, lists: Iterable[NeighbourLists], targets: Vocabulary
) -> tuple[Vocabulary, Gold]:
    """Return all source words, listed or not, and the test over them. Recall is scored on it."""
    with collecting(quiet=True):  # the dictionaries have been read before
        if options.source:
            more = load_vectors(options.source, options.reading).words
        else:
            more = [pair.source for pair in read_pairs(options.test)]
        sources = Vocabulary(_extended((word for each in lists for word in each.sources), more))
        return sources, load_gold(
            options.test, sources, targets, _seed_rows(options, sources, None)
        )


def _seed_rows(
    options: LexiconOptions, sources: Vocabulary, targets: Vocabulary | None
) -> np.ndarray:
    """Return the seed's source rows as a column. A lexicon need not list any of them."""
    pairs = read_pairs(options.train) if options.train else []
    if options.target and targets:
        pairs = [pair for pair in pairs if targets.find(pair.target) is not None]
    rows = [row for pair in pairs if (row := sources.find(pair.source)) is not None]
    return np.array(rows, np.int64).reshape(-1, 1)


def _lexicon_rows(lists: NeighbourLists, sources: Vocabulary, targets: Vocabulary) -> np.ndarray:
    """Return (sources, depth) rows of ``targets``. An unknown target gets a row past their end."""
    own, foreign = Vocabulary(lists.sources), len(targets.words)
    rows = np.array([-1 if row is None else row for row in map(own.find, sources.words)])
    found = [foreign if row is None else row for row in map(targets.find, lists.targets)]
    numbers = np.array([*found, -1])  # the last is where -1 points
    return np.where(rows[:, None] < 0, -1, numbers[lists.indices[rows]])


def _searched_targets(
    options: HubnessOptions, lists: list[NeighbourLists]
) -> tuple[list[str], int]:
    """Return the known target words, and the number of targets, including those never listed."""
    runs = {path: run for path in options.lists if (run := _report_of_lexicon(path))}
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


def _report_of_lexicon(path: Location) -> dict[str, Any]:
    """Return the report of the ``translate`` whose lexicon this is, or nothing."""
    report = read_report(path.parent)
    ours = report.get("command") == "translate" and path.name in report.get("files", ())
    return report if ours else {}


def _target_rows(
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
