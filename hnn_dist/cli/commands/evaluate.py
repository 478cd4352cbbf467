"""The ``evaluate`` commands: ``lexicon``, ``hubness``, ``preference`` and ``similarity``."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hnn_dist import compare_precision, hubness, target_preference
from hnn_dist.cli.commands.job import PAGE, Job, print_results
from hnn_dist.csr import densified
from hnn_dist.data_warnings import collecting, excerpt, warn_about_data
from hnn_dist.errors import InputError
from hnn_dist.io.corpus import Labelled
from hnn_dist.io.stored.folder import require_published
from hnn_dist.io.stored.report import read_report
from hnn_dist.io.tables.dictionary import match_dictionary, read_pairs, read_similarities
from hnn_dist.io.tables.lexicon import NeighbourLists, read_neighbours
from hnn_dist.io.tables.vocabulary import Vocabulary
from hnn_dist.io.vectors.load import ReadOptions, load_vectors
from hnn_dist.locations import URL_START, Location, locate, split_files, without_credentials
from hnn_dist.metrics.hubness import PAPER_K, worst_hubs
from hnn_dist.metrics.precision import CUTOFFS, Gold
from hnn_dist.metrics.similarity import PhraseVectors, word_similarity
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
class LexiconCommand:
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

    def run(self) -> None:
        paths = _by_short_name(self.lexicons, "LEXICONS")
        with Job("evaluate lexicon", self, PAGE) as job:
            with job.stage("load"):
                lexicons = {name: _read_lexicon(path) for name, path in paths.items()}
                common = Vocabulary(_common_sources(list(lexicons.values())))
                targets = Vocabulary(self._target_words(lexicons.values()))
                gold = load_gold(self.test, common, targets, self._seed_rows(common, targets))
                sources, whole_gold = self._gold_of_all_sources(lexicons.values(), targets)
            rows = {name: _lexicon_rows(each, sources, targets) for name, each in lexicons.items()}
            shared = np.array([sources.find(word) for word in common.words])
            report = compare_precision({name: each[shared] for name, each in rows.items()}, gold)
            for name, each in rows.items():
                report["methods"][name]["overall"] = whole_gold.overall(each[:, 0])
            report = job.finish(report, lexicon_page)
        print_results(report, lexicon_page(report))

    def _target_words(self, lists: Iterable[NeighbourLists]) -> list[str]:
        listed = dict.fromkeys(word for each in lists for word in each.targets)
        if self.target is None:
            with collecting(quiet=True):
                return _extended(listed, [pair.target for pair in read_pairs(self.test)])
        words = load_vectors(self.target, self.reading).words
        if foreign := listed.keys() - set(words):
            kind = "translations that the target vectors lack were counted as wrong"
            warn_about_data(kind, f"{self.target}: {excerpt(min(foreign))}", len(foreign))
        return words

    def _gold_of_all_sources(
        self, lists: Iterable[NeighbourLists], targets: Vocabulary
    ) -> tuple[Vocabulary, Gold]:
        """Return all source words, listed or not, and the test over them, for the recall."""
        with collecting(quiet=True):  # the dictionaries have been read before
            if self.source:
                more = load_vectors(self.source, self.reading).words
            else:
                more = [pair.source for pair in read_pairs(self.test)]
            sources = Vocabulary(_extended((word for each in lists for word in each.sources), more))
            return sources, load_gold(self.test, sources, targets, self._seed_rows(sources, None))

    def _seed_rows(self, sources: Vocabulary, targets: Vocabulary | None) -> np.ndarray:
        """Return the seed's source rows as a column. A lexicon need not list any of them."""
        pairs = read_pairs(self.train) if self.train else []
        if self.target and targets:
            pairs = [pair for pair in pairs if targets.find(pair.target) is not None]
        rows = [row for pair in pairs if (row := sources.find(pair.source)) is not None]
        return np.array(rows, np.int64).reshape(-1, 1)


@dataclass(frozen=True, kw_only=True)
class HubnessCommand:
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

    def run(self) -> None:
        paths = _by_short_name(self.lists, "LISTS")
        with Job("evaluate hubness", self, PAGE) as job:
            with job.stage("load"):
                lists = [read_neighbours(_published(path), self.hub_k) for path in self.lists]
                words, count = self._searched_targets(lists)
                targets = Vocabulary(words)
            k = min(each.indices.shape[1] for each in lists)
            if k < self.hub_k:
                warn_about_data("the lists are shorter than --hub-k, which was lowered", f"to {k}")
            neighbors = {
                name: _target_rows(path, each, targets, self.target)[:, :k]
                for (name, path), each in zip(paths.items(), lists, strict=True)
            }
            summaries = {
                name: _hubness(paths[name], each, count) for name, each in neighbors.items()
            }
            counts = {
                n: np.bincount(top[top >= 0], minlength=count) for n, top in neighbors.items()
            }
            hubs = worst_hubs(counts, targets.words)
            if not self.target:  # the order of the words is then not by frequency
                hubs = [hub | {"rank": None} for hub in hubs]
            report = job.finish({"lists": summaries, "hubs": hubs}, hubness_page)
        print_results(report, hubness_page(report))

    def _searched_targets(self, lists: list[NeighbourLists]) -> tuple[list[str], int]:
        """Return the known target words, and the number of targets, listed or not."""
        runs = {path: run for path in self.lists if (run := _report_of_lexicon(path))}
        if self.target:
            cosine = any(run["settings"]["metric"] == "cosine" for run in runs.values())
            words = load_vectors(self.target, self.reading, keep_zero=not cosine).words
            count, origin = len(words), f"{self.target} has"
        else:
            words = list(dict.fromkeys(word for each in lists for word in each.targets))
            unknown = [path for path in self.lists if path not in runs]
            if self.targets:
                count, origin = self.targets, "--targets is"
            elif unknown:
                raise InputError(
                    f"{unknown[0]} cannot show the targets that it never lists, on which the "
                    "skewness depends: give the vectors that were searched with --target, or their "
                    "number with --targets"
                )
            else:
                count, origin = runs[self.lists[0]]["targets"], f"{self.lists[0]} has"
        for path, run in runs.items():
            if run["targets"] != count:
                raise InputError(
                    f"{path} is from a search of {run['targets']:,} targets, but {origin} "
                    f"{count:,}: use the same vectors and the same --max-words"
                )
        rows = [int(each.targets[-1]) + 1 for each in lists if each.numbered and not self.target]
        if (named := max([len(words), *rows])) > count:
            raise InputError(f"the lists need {named:,} targets, but {origin} {count:,}")
        return words, count


@dataclass(frozen=True, kw_only=True)
class PreferenceCommand:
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

    def run(self) -> None:
        with Job("evaluate preference", self, PAGE) as job:
            with collecting(quiet=True):
                listed = [] if self.source and self.target else read_pairs(self.dictionary)
            sources = self._words(self.source, (pair.source for pair in listed))
            targets = self._words(self.target, (pair.target for pair in listed))
            pairs = match_dictionary(self.dictionary, sources, targets, seed=False).pairs
            report = job.finish(target_preference(pairs, targets), preference_page)
        print_results(report, preference_page(report))

    def _words(self, vectors: Location | None, listed: Iterable[str]) -> list[str]:
        """Return a side's vocabulary: that of its vectors, or else the dictionary's own words."""
        return load_vectors(vectors, self.reading).words if vectors else list(dict.fromkeys(listed))


@dataclass(frozen=True, kw_only=True)
class SimilarityCommand:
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

    def run(self) -> None:
        paths = _by_short_name(self.sets, "SETS")
        _require_distinct([model.label for model in self.vectors], "--vectors")
        with Job("evaluate similarity", self, PAGE) as job:
            with job.stage("load"):
                sets = {name: read_similarities(path) for name, path in paths.items()}
                models = {each.label: _load_model(each, self.reading) for each in self.vectors}
            report = word_similarity(sets, models, common=self.common)
            scores = [each["spearman"] for row in report["sets"].values() for each in row.values()]
            if all(score is None for score in scores):
                raise InputError(
                    f"too few pairs of {self.sets[0]} have vectors to give a correlation: check "
                    "the languages, their order and --max-words"
                )
            report = job.finish(report, similarity_page)
        print_results(report, similarity_page(report))


def _require_distinct(names: Sequence[str], flag: str) -> None:
    """Refuse names that a table could not tell apart."""
    if repeated := [name for name in names if names.count(name) > 1]:
        raise InputError(f"{flag} has {repeated[0]!r} twice: give each a name of its own")


def _by_short_name(paths: Sequence[Location], flag: str) -> dict[str, Location]:
    """Label files by their names, their folders' names or their paths: the first that differ."""
    _require_distinct(full := list(map(str, paths)), flag)
    choices = [path.name for path in paths], [path.parent.name for path in paths], full
    names = next(each for each in choices if all(each) and len(set(each)) == len(paths))
    return dict(zip(names, paths, strict=True))


def _published(path: Location) -> Location:
    """Return ``path``, after checking that a file at a URL is the one that its run uploaded."""
    require_published(path, content=path)
    return path


def _load_model(model: Labelled, reading: ReadOptions) -> tuple[PhraseVectors, PhraseVectors]:
    """Return the vectors of the first language and of the second, which may be the same."""
    stores = [load_vectors(_published(path), reading) for path in model.paths]
    if (first := stores[0].rows.shape[1]) != (second := stores[-1].rows.shape[1]):
        raise InputError(
            f"{model.paths[0]} has {first} dimensions and {model.paths[1]} has {second}, so they "
            "cannot share one space: use vectors of the same dimension"
        )
    sides = [
        PhraseVectors(densified(store.rows, "word similarity"), Vocabulary(store.words).find)
        for store in stores
    ]
    return sides[0], sides[-1]


def _read_lexicon(path: Location) -> NeighbourLists:
    lists = read_neighbours(_published(path), max(CUTOFFS))
    if (depth := lists.indices.shape[1]) < min(max(CUTOFFS), len(lists.targets)):
        kind = "lists are shorter than 10, so precision beyond their length is a lower bound"
        warn_about_data(kind, f"{path}: {depth} a word")
    return lists


def _common_sources(lists: list[NeighbourLists]) -> list[str]:
    common = set(lists[0].sources).intersection(*(each.sources for each in lists[1:]))
    if not common:
        raise InputError("the lexicons have no source word in common: check their languages")
    return [word for word in lists[0].sources if word in common]


def _extended(words: Iterable[str], more: Iterable[str]) -> list[str]:
    known = Vocabulary(list(dict.fromkeys(words)))
    return [*known.words, *dict.fromkeys(word for word in more if known.find(word) is None)]


def _lexicon_rows(lists: NeighbourLists, sources: Vocabulary, targets: Vocabulary) -> np.ndarray:
    """Return (sources, depth) rows of ``targets``. An unknown target gets a row past their end."""
    own, foreign = Vocabulary(lists.sources), len(targets.words)
    rows = np.array([-1 if row is None else row for row in map(own.find, sources.words)])
    found = [foreign if row is None else row for row in map(targets.find, lists.targets)]
    numbers = np.array([*found, -1])  # the last is where -1 points
    return np.where(rows[:, None] < 0, -1, numbers[lists.indices[rows]])


def _hubness(path: Location, neighbors: np.ndarray, targets: int) -> dict[str, Any]:
    """Measure hubness among the targets that the lists' run searched, so without zero vectors."""
    searched = _report_of_lexicon(path).get("hubness", {}).get("targets", targets)
    listed = np.unique(neighbors[neighbors >= 0])
    return hubness(np.where(neighbors >= 0, np.searchsorted(listed, neighbors), -1), searched)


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
