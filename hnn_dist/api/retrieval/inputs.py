"""The inputs of ``translate`` and ``compare``: read and checked before any long work."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from hnn_dist.alignment.settings import AlignmentOptions
from hnn_dist.errors import InputError
from hnn_dist.evaluation.precision import Gold
from hnn_dist.formats.stored.store import VectorStore
from hnn_dist.formats.tables.dictionary import match_dictionary, read_word_list
from hnn_dist.formats.tables.vocabulary import Vocabulary
from hnn_dist.formats.vectors.load import ReadOptions, load_vectors
from hnn_dist.notes import excerpt, note
from hnn_dist.options import option
from hnn_dist.retrieval.settings import RetrievalOptions
from hnn_dist.runtime.settings import ClusterOptions


@dataclass(frozen=True, kw_only=True)
class InductionOptions:
    """Two sets of vectors, their dictionaries, and how to match them."""

    source: Path = option(positional=True, help="Vectors of the language to translate from.")
    target: Path = option(positional=True, help="Vectors of the language to translate into.")
    out: Path = option(metavar="DIR", help="The folder for the results.")
    train: Path | None = option(
        None,
        metavar="DICT",
        help="The seed dictionary. Without it or --aligned, identically spelt words are the seed.",
    )
    aligned: bool = option(False, help="The vectors already share one space: fit no mapping.")
    test: Path | None = option(None, metavar="DICT", help="A dictionary to measure precision on.")
    source_words: Path | None = option(None, help="Names for the rows of a bare source array.")
    target_words: Path | None = option(None, help="Names for the rows of a bare target array.")
    retrieval: RetrievalOptions = field(default_factory=RetrievalOptions)
    alignment: AlignmentOptions = field(default_factory=AlignmentOptions)
    reading: ReadOptions = field(default_factory=ReadOptions)
    cluster: ClusterOptions = field(default_factory=ClusterOptions)


@dataclass(frozen=True)
class Inputs:
    """The two stores, with the seed pairs and the test dictionary as row numbers."""

    source: VectorStore
    target: VectorStore
    vocabulary: Vocabulary
    pairs: np.ndarray | None
    gold: Gold | None


def load_inputs(options: InductionOptions) -> Inputs:
    """Read every file that the options name."""
    for path in (options.source, options.target, options.train, options.test):
        if path and not path.exists():  # said now, not after parsing a million rows
            raise InputError(f"{path} does not exist: check the path")
    keep_zero = options.retrieval.metric != "cosine"
    source, target = (
        load_vectors(path, options.reading, words_file=words, keep_zero=keep_zero)
        for path, words in (
            (options.source, options.source_words),
            (options.target, options.target_words),
        )
    )
    if source.rows.shape[1] != target.rows.shape[1]:
        raise InputError(
            f"{options.source} has {source.rows.shape[1]} dimensions and {options.target} has "
            f"{target.rows.shape[1]}: use vectors of the same dimension"
        )
    sides = Vocabulary(source.words), Vocabulary(target.words)
    pairs = match_dictionary(options.train, *sides).pairs if options.train else None
    gold = load_gold(options.test, *sides, pairs) if options.test else None
    return Inputs(source, target, sides[0], pairs, gold)


def load_gold(
    path: Path, sources: Vocabulary, targets: Vocabulary, seed: np.ndarray | None
) -> Gold:
    """Read a test dictionary, less the source words of the seed."""
    test = match_dictionary(path, sources, targets)
    seen = np.isin(test.pairs[:, 0], () if seed is None else seed[:, 0])
    if seen.all():
        raise InputError(
            f"every source word of {path} is in the seed dictionary, so none can be scored: "
            "test on other words"
        )
    dropped = np.unique(test.pairs[seen, 0])
    if len(dropped):
        example = f"{path}: {excerpt(sources.words[dropped[0]])}"
        note("test words that are in the seed dictionary were not scored", example, len(dropped))
    return Gold(test.pairs[~seen], test.source_count - len(dropped))


def load_wanted(path: Path, vocabulary: Vocabulary) -> np.ndarray:
    """Return the source rows of a list of words, each once, in the list's order."""
    rows = {}
    for word in read_word_list(path):
        row = vocabulary.find(word)
        if row is None:
            note("words to translate that have no vector were left out", f"{path}: {excerpt(word)}")
        else:
            rows[row] = word
    if not rows:
        raise InputError(
            f"no word of {path} has a source vector: check the language and --max-words"
        )
    return np.fromiter(rows, np.int64)
