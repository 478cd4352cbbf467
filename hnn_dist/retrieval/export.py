"""Export a model: as the filtered lines of a lexicon, or for an inner-product index like FAISS."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import repeat

import numpy as np

from hnn_dist.cluster.rows import Rows, read
from hnn_dist.cluster.settings import ClusterOptions
from hnn_dist.csr import to_dense
from hnn_dist.errors import InputError
from hnn_dist.io.tables.lexicon import Entry
from hnn_dist.io.tables.vocabulary import are_words
from hnn_dist.kernels.geometry import Geometry
from hnn_dist.kernels.tiles import slices
from hnn_dist.metrics.precision import least_confidence
from hnn_dist.metrics.sampling import unexplained_share
from hnn_dist.options import FRACTION, POSITIVE, option
from hnn_dist.retrieval.matches import Matches
from hnn_dist.retrieval.postprocess.lists import EMPTY_PAIRS
from hnn_dist.retrieval.postprocess.processor import PostProcessor
from hnn_dist.retrieval.zeros import spread, to_given
from hnn_dist.settings import Settings

MOST_CORRECTED = 1000
"""Each corrected source costs a dimension."""

_TARGET_OFFSET = 2.0**-6  # small, so that a graph or a quantiser sees almost the same targets
_BAND_ROWS = 4096
_MIN_HELD_OUT = 200  # with fewer, a precision is uncertain by more than four points
_REVIEW = "label a sample from `export --format review` (in Python, `review()`), and give --labels"


@dataclass(frozen=True, kw_only=True)
class DictionaryOptions:
    """Which pairs make a dictionary. Pinned ones always do."""

    top_k: int = option(1, within=POSITIVE, help="Keep this many translations of a word, at most.")
    min_probability: float | None = option(
        None, within=FRACTION, help="Keep only translations at least this probable (ISF and HNN)."
    )
    min_precision: float | None = option(
        None,
        within=FRACTION,
        metavar="P",
        help="Keep the largest dictionary that is expected to be this precise, such as 0.9. It "
        "needs --labels, or a model with --confidence and a seed that is typical of its sources.",
    )
    mutual: bool = option(False, help="Keep only pairs that are each other's best match.")
    cluster: ClusterOptions = field(default_factory=ClusterOptions)

    @property
    def filters(self) -> bool:
        return self != DictionaryOptions(cluster=self.cluster)

    def labelled_precision(self) -> float:
        """Return the precision that labels are to vouch for, which must be the only filter."""
        if not self.min_precision:
            raise InputError("--labels sets the threshold for a precision: add --min-precision")
        if self.top_k > 1 or self.min_probability or self.mutual:
            raise InputError(
                "--labels speaks for first choices with no other filter: leave out --mutual, "
                "--min-probability and further ranks"
            )
        return self.min_precision


def check_filters(options: DictionaryOptions, settings: Settings, processor: PostProcessor) -> None:
    """Refuse a filter that needs probabilities or confidences which the model lacks."""
    if options.min_probability and not settings.has_plan:
        raise InputError(
            "--min-probability needs an ISF or HNN model, and this one is "
            f"{settings.method.upper()}, which has no probabilities: use --mutual"
        )
    if not options.min_precision:
        return
    if not processor.with_confidence:
        raise InputError(
            f"--min-precision needs labels or confidences: {_REVIEW}; or for words with a seed "
            "dictionary, fit again with --confidence"
        )
    if processor.margins:
        raise InputError(
            "these confidences tell sources with no partner by their margins, and promise no "
            f"precision: {_REVIEW}"
        )
    held_out = processor.calibrator.held_out if processor.calibrator else 0
    if held_out < _MIN_HELD_OUT:
        raise InputError(
            f"the seed is too small to promise a precision: confidences were learnt on "
            f"{held_out} held-out words, and --min-precision needs {_MIN_HELD_OUT}. Fit with "
            f"a seed of {4 * _MIN_HELD_OUT} words or more, or {_REVIEW}"
        )


def require_typical_seed(
    processor: PostProcessor,
    ids: tuple[Sequence[str], Sequence[str]],
    zero_sources: np.ndarray,
    search: Callable[[], Matches],
) -> None:
    """Refuse to promise a precision from known matches, if other sources may have no partner.

    For words, the calibrator has learnt what it is to have none. A list of matched records speaks
    for the other sources only if their first choices, which ``search`` finds, are no farther than
    its own.
    """
    if not processor.calibrator or all(map(are_words, ids)):
        return
    found = search()
    assert found.distances is not None
    in_seed = np.isin(found.rows, to_given(processor.calibrator.seed_rows, zero_sources))
    others = found.distances[~in_seed & (found.indices[:, 0] >= 0), 0]
    if share := unexplained_share(found.distances[in_seed, 0], others):
        raise InputError(
            "a seed of known matches cannot promise a precision here: it says nothing of sources "
            f"with no partner, and {share:.0%} or more of the others are farther from "
            f"their first choices than it would explain. Instead, {_REVIEW}"
        )


def entries_by_source(
    found: Matches, source_words: Sequence[str], target_words: Sequence[str]
) -> Iterator[list[Entry]]:
    """Yield the lexicon's lines for each query of a search."""
    measures = found.scores, found.probabilities, found.distances, found.confidences
    for i, row in enumerate(found.rows.tolist()):
        values = (repeat(None) if each is None else each[i].tolist() for each in measures)
        places = enumerate(zip(found.indices[i].tolist(), *values, strict=False), 1)
        yield [Entry(source_words[row], n, target_words[j], *v) for n, (j, *v) in places if j >= 0]


def filter_entries(
    lexicon: Sequence[Entry],
    options: DictionaryOptions,
    processor: PostProcessor,
    words: tuple[Sequence[str], Sequence[str]],
    mutual_pairs: np.ndarray | None,
) -> list[Entry]:
    """Return the lines that pass the filters or are pinned. ``mutual_pairs`` is (p, 2) rows."""

    def named(pairs: Iterable[Sequence[int]]) -> set[tuple[str, str]]:
        return {(words[0][i], words[1][j]) for i, j in pairs}

    mutual = None if mutual_pairs is None else named(mutual_pairs)
    pins = named(processor.pins.rows if processor.pins else ())

    def passes(entry: Entry) -> bool:
        likely = (entry.probability or 0) >= (options.min_probability or 0)
        both_ways = mutual is None or (entry.source, entry.target) in mutual
        return entry.rank <= options.top_k and likely and both_ways

    least = 0.0
    if options.min_precision and (calibrator := processor.calibrator):
        # The mapping was fitted to the seed's words, so they would inflate the expected precision.
        seed = {words[0][row] for row in calibrator.seed_rows.tolist()}
        passed = list(filter(passes, lexicon))
        others = [entry for entry in passed if entry.source not in seed] or passed
        confidences = [entry.confidence for entry in others]
        sources = sum(entry.rank == 1 for entry in others) or len(others) or 1
        least = least_confidence(confidences, options.min_precision, calibrator.held_out / sources)
    return [
        entry
        for entry in lexicon
        if (passes(entry) and (entry.confidence or 0) >= least)
        or (entry.source, entry.target) in pins
    ]


def index_obstacle(processor: PostProcessor) -> str | None:
    """Say why no inner product ranks as this post-processor does, or return None."""
    for step in "rerank", "one_to_one", "no_match":
        if step in processor.steps:
            return f"it was fitted with --{step.replace('_', '-')}"
    if (count := len(_corrected_sources(processor))) > MOST_CORRECTED:
        return f"it corrects {count:,} sources, and an index holds {MOST_CORRECTED:,}"
    return None


class InnerProductIndex:
    """Vectors of ``d + 1 + c`` dimensions: the shared space, the bias and ``c`` corrections.

    ``[gain * x, 1] . [y, bias(y) - cost(y)]`` equals ``bias(y) - D(x, y)`` plus a constant for each
    query ``x``, so one more dimension carries the bias. Each source that has pins or rejections
    adds another. Only that source's query is non-zero there, and large enough to outweigh any
    difference in score. Its pinned targets are positive there, in their order, and its rejected
    ones negative.
    """

    def __init__(self, targets: Rows, geometry: Geometry, processor: PostProcessor) -> None:
        self._targets, self._geometry, self._bias = targets, geometry, processor.bias
        self._pins, self._rejects = processor.pins or EMPTY_PAIRS, processor.rejects or EMPTY_PAIRS
        self._corrected = _corrected_sources(processor)

    def targets(self, span: range, zero: np.ndarray) -> np.ndarray:
        """Return consecutive targets, as float32. The ``zero`` ones score below all others."""
        before, upto = zero.searchsorted([span.start, max(span.start, span.stop)])
        inside = zero[before:upto] - span.start
        fitted = self._fitted_targets(slice(span.start - before, span.stop - upto))
        vectors = spread(fitted, inside, 0)
        if len(inside):
            vectors[inside, self._targets.shape[1]] = -4 * self._largest_norm
        return vectors

    def _fitted_targets(self, span: slice) -> np.ndarray:
        vectors, rows = self._with_bias(span), range(len(self._bias))[span]
        if not len(self._corrected):
            return vectors
        marks = np.zeros((len(rows), len(self._corrected)), np.float32)
        pinned = self._pins.sources
        priorities = pinned.searchsorted(pinned, "right") - np.arange(len(pinned))
        penalties = np.full(len(self._rejects.sources), -1)
        for pairs, values in (self._pins, priorities), (self._rejects, penalties):
            inside = (pairs.targets >= rows.start) & (pairs.targets < rows.stop)
            columns = self._corrected.searchsorted(pairs.sources[inside])
            marks[pairs.targets[inside] - rows.start, columns] = _TARGET_OFFSET * values[inside]
        return np.hstack([vectors, marks])

    def queries(self, sources: np.ndarray, origins: np.ndarray) -> np.ndarray:
        """Convert (q, d) vectors of the shared space. ``origins`` are their fitted rows, or -1."""
        vectors = _with_column(self._geometry.gain * self._prepared(sources)[0], 1.0)
        if not len(self._corrected):
            return vectors
        # By Cauchy-Schwarz, two scores of one query differ by less than this.
        bound = 3 * self._largest_norm * np.linalg.norm(vectors, axis=1, keepdims=True)
        own = origins[:, None] == self._corrected
        return np.hstack([vectors, own * bound / _TARGET_OFFSET], dtype=np.float32)

    def _with_bias(self, span: slice) -> np.ndarray:
        vectors, costs = self._prepared(read(self._targets, span))
        return _with_column(vectors, self._bias[span] - costs - self._typical_bias)

    def _prepared(self, vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        # A far target's bias can all but cancel its cost, which must then be exact.
        exact = self._geometry.centre is not None
        vectors, costs = self._geometry.prepare(vectors.astype(np.float64) if exact else vectors)
        return to_dense(vectors), costs

    @cached_property
    def _typical_bias(self) -> float:
        """A constant, which changes no ranking. Taking it out centres the bias dimension."""
        return np.median(self._bias) - np.median(self._prepared(read(self._targets, slice(256)))[1])

    @cached_property
    def _largest_norm(self) -> float:
        bands = map(self._with_bias, slices(len(self._bias), _BAND_ROWS))
        return max(float(np.linalg.norm(band, axis=1).max()) for band in bands) or 1.0


def _corrected_sources(processor: PostProcessor) -> np.ndarray:
    pins, rejects = processor.pins or EMPTY_PAIRS, processor.rejects or EMPTY_PAIRS
    return np.union1d(pins.sources, rejects.sources)


def _with_column(vectors: np.ndarray, last: np.ndarray | float) -> np.ndarray:
    wide = np.empty((len(vectors), vectors.shape[1] + 1), np.float32)
    wide[:, :-1], wide[:, -1] = vectors, last
    return wide
