"""Read the inputs of a fit from files, arrays or frames, and check them before any long work."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from hnn_dist.alignment.graph import UNIFORM, Weights
from hnn_dist.alignment.pairs import NO_PAIRS, among, merged
from hnn_dist.alignment.settings import AlignmentOptions
from hnn_dist.cluster.context import Context
from hnn_dist.cluster.settings import ClusterOptions
from hnn_dist.csr import dense_bytes, require_small, to_dense
from hnn_dist.data_warnings import excerpt, warn_about_data
from hnn_dist.errors import InputError
from hnn_dist.io.tables.dictionary import match_dictionary
from hnn_dist.io.tables.names import read_row_names, read_weights, read_word_list
from hnn_dist.io.tables.vocabulary import TextIds, Vocabulary, typed_like
from hnn_dist.io.vectors.load import ReadOptions, has_text_ids, load_vectors
from hnn_dist.locations import Location, Url, locate
from hnn_dist.metrics.precision import Gold, no_rows
from hnn_dist.options import option
from hnn_dist.retrieval.arrays import (
    Vectors,
    as_ids,
    as_pairs,
    as_vectors,
    has_columns,
    split_ids,
    to_array,
)
from hnn_dist.retrieval.marginals import checked_shape
from hnn_dist.retrieval.settings import RetrievalOptions
from hnn_dist.retrieval.zeros import deleted, find_zeros, to_fitted

if TYPE_CHECKING:
    from hnn_dist.cluster.runtime import Runtime

PINS_OF_A_DICTIONARY = 200  # with no seed, fewer pins only add to the identical strings


@dataclass(frozen=True, kw_only=True)
class FitOptions:
    """How two sets of vectors are read and matched, and where."""

    aligned: bool = option(False, help="The vectors already share one space: fit no mapping.")
    unsupervised: bool = option(
        False, help="Find the mapping with no dictionary and no spellings, or say that it failed."
    )
    retrieval: RetrievalOptions = field(default_factory=RetrievalOptions)
    alignment: AlignmentOptions = field(default_factory=AlignmentOptions)
    reading: ReadOptions = field(default_factory=ReadOptions)
    cluster: ClusterOptions = field(default_factory=ClusterOptions)


class Seed(NamedTuple):
    """A dictionary as (p, 2) rows, and its source rows none of whose translations has a vector."""

    pairs: np.ndarray
    unanswered: np.ndarray


@dataclass(frozen=True)
class Inputs:
    """Both sets of vectors, and every dictionary as rows of them.

    Attributes
    ----------
    pairs, unanswered
        As in :class:`Seed`. ``pairs`` is None without a seed dictionary.
    gold : Gold or None
        The test dictionary.
    weights : (m,) and (n,) arrays, or None
        The marginals that were given.
    pins, rejects : (p, 2) int64
    """

    source: Vectors
    target: Vectors
    pairs: np.ndarray | None
    gold: Gold | None
    weights: Weights = UNIFORM
    pins: np.ndarray = field(default_factory=NO_PAIRS.copy)
    rejects: np.ndarray = field(default_factory=NO_PAIRS.copy)
    unanswered: np.ndarray = field(default_factory=no_rows)

    @property
    def words(self) -> tuple[Sequence[str], Sequence[str]]:
        return self.source.words, self.target.words

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.source.words), len(self.target.words)

    @property
    def seed(self) -> Seed | None:
        return None if self.pairs is None else Seed(self.pairs, self.unanswered)

    @property
    def spelt(self) -> bool:
        return self.source.spelt and self.target.spelt

    @cached_property
    def dictionary(self) -> np.ndarray | None:
        """A representative sample of correct pairs: the corrected seed, or else many pins."""
        if self.pairs is None:
            return self.pins if len(self.pins) >= PINS_OF_A_DICTIONARY else None
        corrected = self.pins[np.isin(self.pins[:, 0], self.pairs[:, 0])]
        return merged([self.pairs[~among(self.pairs, self.rejects)], corrected])

    @property
    def seed_rows(self) -> np.ndarray:
        """The sources of the seed and of the pins."""
        return np.union1d(self.pins[:, 0], (NO_PAIRS if self.pairs is None else self.pairs)[:, 0])


def load_inputs(
    context: Context,
    options: FitOptions,
    sources: Any,
    targets: Any,
    *,
    pairs: Any = None,
    test: Location | None = None,
    pins: Sequence[Any] = (),
    rejects: Sequence[Any] = (),
    words: tuple[Any, Any] = (None, None),
    weights: tuple[Any, Any] = UNIFORM,
    on_cluster: bool = False,
) -> Inputs:
    """Read the arguments that are a ``Location``, and check those that are arrays or frames.

    With ``on_cluster``, the job's cluster starts meanwhile, and its workers read the URLs.
    """
    for path in (sources, targets, pairs, test, *pins, *rejects):
        if isinstance(path, Location) and not path.exists():  # said now, not after a million rows
            raise InputError(f"{path} does not exist: check the path")
    if on_cluster:
        context.start(options.cluster)
    how = options.reading, options.retrieval.metric, options.cluster if on_cluster else None
    with context.stage("load"):
        source = load_side(context, "source", sources, words[0], *how)
        target = load_side(context, "target", targets, words[1], *how)
        source, target = _dense_if_needed(source, target, options)
        seed, unanswered = None, no_rows()
        if pairs is not None:
            seed, unanswered = _as_rows(pairs, source, target, seed=True)
        pinned, rejected = (
            merged([load_pairs(each, source, target, seed=False) for each in given])
            for given in (pins, rejects)
        )
        trained = merged([pinned] if seed is None else [seed, pinned])
        vocabularies = source.vocabulary, target.vocabulary
        gold = load_gold(test, *vocabularies, trained, unanswered) if test else None
        marginals = _as_weights(weights[0], source), _as_weights(weights[1], target)
    return Inputs(source, target, seed, gold, marginals, pinned, rejected, unanswered)


def _dense_if_needed(
    source: Vectors, target: Vectors, options: FitOptions
) -> tuple[Vectors, Vectors]:
    """Make sparse sides dense if the options need that and it is cheap, or else refuse them."""
    if not (size := dense_bytes(source.rows, target.rows)):
        return source, target
    d, e = source.rows.shape[1], target.rows.shape[1]
    if not options.aligned:
        remedy = "if their columns are one vocabulary, give --aligned"
        require_small(size + 24 * max(d, e) ** 2, "fitting a mapping", remedy)  # with the moments
    elif d != e:
        raise InputError(
            f"{source.name} has {d:,} dimensions and {target.name} has {e:,}, so they are not "
            "aligned: make both with one vocabulary, as by one vectoriser fitted on all the texts"
        )
    elif "center" in options.alignment.normalize:
        require_small(size, "centring", "leave 'center' out of --normalize")
    elif options.retrieval.approximate:
        require_small(size, "--approximate", "leave it out, for an exact search of sparse vectors")
    else:
        return source, target
    return replace(source, rows=to_dense(source.rows)), replace(target, rows=to_dense(target.rows))


def without_zeros(runtime: "Runtime", inputs: Inputs) -> Inputs:
    """Take the zero rows out of both sides, and renumber the dictionaries and the weights."""
    zeros = [find_zeros(runtime, side.rows) for side in (inputs.source, inputs.target)]
    if not any(map(len, zeros)):
        return inputs

    def renumbered(pairs: np.ndarray) -> np.ndarray:
        fitted = np.column_stack(list(map(to_fitted, pairs.T, zeros)))
        if len(lost := pairs[(fitted < 0).any(axis=1)]):
            example = excerpt(" ".join(inputs.words[side][lost[0, side]] for side in (0, 1)))
            warn_about_data("pairs with a zero vector were left out", example, len(lost))
        return fitted[(fitted >= 0).all(axis=1)]

    source, target = map(_without_rows, (inputs.source, inputs.target), zeros)
    pairs, unanswered = inputs.pairs, inputs.unanswered
    if pairs is not None:
        asked = to_fitted(np.union1d(pairs[:, 0], unanswered).astype(np.int64), zeros[0])
        if not len(pairs := renumbered(pairs)):
            raise InputError("every pair of the seed has a zero vector: check the vectors")
        unanswered = np.setdiff1d(asked[asked >= 0], pairs[:, 0])
    p, q = (
        None if weights is None else np.delete(checked_shape(name, weights, count), zero)
        for name, weights, count, zero in zip(
            ("source", "target"), inputs.weights, inputs.shape, zeros, strict=True
        )
    )
    pins, rejects = renumbered(inputs.pins), renumbered(inputs.rejects)
    return Inputs(source, target, pairs, None, (p, q), pins, rejects, unanswered)


def _without_rows(side: Vectors, zero: np.ndarray) -> Vectors:
    if len(zero) == len(side.words):
        raise InputError(f"every row of {side.name} is zero, and has no cosine: check the vectors")
    if len(zero) and not side.fingerprint:  # reading a file has warned already
        kind = "zero vectors have no direction and cannot be matched"
        warn_about_data(kind, f"{side.name}, row {zero[0]}", len(zero))
    gone = {row: side.words[row] for row in zero.tolist()}
    words = typed_like(side.words, (w for row, w in enumerate(side.words) if row not in gone))
    return replace(side, words=words, rows=deleted(side.rows, zero), zero_words=gone)


def _as_weights(given: Any, side: Vectors) -> np.ndarray | None:
    """Return a weight for each row: from a file, a frame or a mapping by id, or else in order."""
    if given is None:
        return None
    if has_columns(given) and given.shape[1] == 1 and hasattr(given, "iloc"):
        given = given.iloc[:, 0]
    is_series = hasattr(given, "iloc") and given.index.dtype.kind == "O" and side.spelt
    if has_columns(given) or isinstance(given, Location | Mapping):
        return read_weights(given, side.words)
    if is_series and list(given.index) != list(side.words):
        return read_weights(given, side.words)
    return to_array("weights", given)


def load_pairs(given: Any, source: Vectors, target: Vectors, *, seed: bool) -> np.ndarray:
    """Return the (p, 2) rows of a file, a frame, a mapping, or pairs of ids or rows."""
    return _as_rows(given, source, target, seed=seed).pairs


def _as_rows(given: Any, source: Vectors, target: Vectors, *, seed: bool) -> Seed:
    if isinstance(given, Seed):
        return given
    if hasattr(given, "iloc") and given.ndim == 1:
        given = list(given.items()) if np.ndim(given.iloc[0]) == 0 else given.tolist()
        given = [tuple(map(str, pair)) for pair in given]
    if has_columns(given) and (source.spelt or target.spelt) and given.shape[1] == 2:
        values = np.asarray(given)  # Integers are rows, where they cannot be ids.
        given = values if values.dtype.kind in "iu" else given
    if isinstance(given, Location) or has_columns(given):
        matched = match_dictionary(given, source.vocabulary, target.vocabulary, seed=seed)
        return Seed(matched.pairs, matched.unanswered)
    if isinstance(given, Mapping):
        given = [(str(a), str(b)) for a, each in given.items() for b in _as_several(each)]
    elif isinstance(given, np.ndarray):
        given = given.tolist() if given.dtype.kind in "OU" else given
    elif isinstance(given, Iterable) and not hasattr(given, "shape"):
        given = list(given)
    if not (isinstance(given, list) and given and _is_words(given[0])):
        return Seed(as_pairs(given, len(source.words), len(target.words)), no_rows())
    if not all(map(_is_words, given)):
        raise InputError("pairs of words must each be a source and a target, both strings")
    given = [(str(a), str(b)) for a, b in given]
    rows = [(source.vocabulary.find(a), target.vocabulary.find(b)) for a, b in given]
    if unknown := [pair for pair, found in zip(given, rows, strict=True) if None in found]:
        kind = "dictionary pairs with a word that has no vector were left out"
        warn_about_data(kind, excerpt(" ".join(unknown[0])), len(unknown))
    if len(unknown) == len(rows):
        raise InputError("no pair has two words with vectors: check their form and their order")
    pairs = merged([np.array([found for found in rows if None not in found])])
    return Seed(pairs, np.setdiff1d([i for i, _ in rows if i is not None], pairs[:, 0]))


def _is_words(pair: Any) -> bool:
    is_pair = isinstance(pair, list | tuple) and len(pair) == 2
    return is_pair and any(isinstance(each, str) for each in pair)


def _as_several(value: Any) -> Iterable[Any]:
    return value if isinstance(value, list | tuple | set | np.ndarray) else [value]


def load_side(
    context: Context,
    side: str,
    given: Any,
    words: Any,
    reading: ReadOptions,
    metric: str,
    cluster: ClusterOptions | None,
) -> Vectors:
    """Read or check one set of vectors. The workers of a ``cluster`` read a URL.

    ``words`` are the ids of the rows, or a file of them. They default to those of a frame.
    """
    if isinstance(given, Vectors):
        return given
    cosine = metric == "cosine"
    if isinstance(given, Location):
        if not isinstance(words, str | os.PathLike | Url | None):
            raise InputError(f"{side}_words must be a file of names, since {given} is a file")
        names = locate(words) if words else None
        found: Any = None
        if cluster and isinstance(given, Url):
            from hnn_dist.retrieval.remote import read_url  # some jobs need no Dask

            found = read_url(context.connect(cluster), given, reading, names, keep_zero=not cosine)
        if not found:
            store = load_vectors(given, reading, words_file=names, keep_zero=not cosine)
            found = store.words, store.rows, store.fingerprint
        read = Vectors(found[0], found[1], found[2], str(given))
        is_text = not (names or read.spelt) and has_text_ids(given)
        return replace(read, words=TextIds(read.words)) if is_text else read
    name = f"{side}s"
    ids, given = split_ids(name, given, with_ids=words is None)
    rows = as_vectors(name, given, context.client, directions=cosine)
    if (words := ids if words is None else words) is None:
        return Vectors(list(map(str, range(rows.shape[0]))), rows, name=name)
    # A string is a sequence of names too, each one letter long.
    if isinstance(words, os.PathLike | Url) or (
        isinstance(words, str) and len(words) != rows.shape[0]
    ):
        words = read_row_names(locate(words), rows.shape[0])
    else:
        words = as_ids(f"{side}_words", words, rows.shape[0])
    if repeated := [word for word, count in Counter(words).items() if count > 1]:
        kind = (
            f"repeated names in {side}_words stand for their first row in dictionaries and lookups"
        )
        warn_about_data(kind, excerpt(repeated[0]), len(repeated))
    return Vectors(words, rows, name=name)


def load_gold(
    path: Location,
    sources: Vocabulary,
    targets: Vocabulary,
    seed: np.ndarray | None,
    unanswered: np.ndarray | None = None,
) -> Gold:
    """Read a test dictionary, without the source words of the seed, ``unanswered`` or not."""
    test = match_dictionary(path, sources, targets, seed=False)
    trained = no_rows() if seed is None else seed[:, 0]
    seen = np.isin(test.pairs[:, 0], trained)
    if seen.all():
        raise InputError(
            f"every source word of {path} is in the seed dictionary, so none can be scored: "
            "test on other words"
        )
    dropped = np.unique(test.pairs[seen, 0])
    if len(dropped):
        example = f"{path}: {excerpt(sources.words[dropped[0]])}"
        warn_about_data(
            "test words that are in the seed dictionary were not scored", example, len(dropped)
        )
    if unanswered is not None:
        trained = np.union1d(trained, np.setdiff1d(unanswered, test.pairs[:, 0]))
    asked = test.source_count - len(dropped)
    return Gold(test.pairs[~seen], asked, np.setdiff1d(test.unanswered, trained), trained)


def load_wanted(path: Location, vocabulary: Vocabulary) -> np.ndarray:
    """Return the source rows of a list of words, each once, in order, with those of the same id."""
    rows = {}
    for word in read_word_list(path, vocabulary):
        row = vocabulary.find(word)
        if row is None:
            warn_about_data(
                "words to translate that have no vector were left out", f"{path}: {excerpt(word)}"
            )
        else:
            rows[row] = word
    if not rows:
        raise InputError(
            f"no word of {path} has a source vector: check the language and --max-words"
        )
    alike: dict[str, list[int]] = {vocabulary.words[row]: [] for row in rows}
    for row, word in enumerate(vocabulary.words):
        if word in alike:
            alike[word].append(row)
    return np.concatenate(list(alike.values()))
