"""Export a model for maximum inner product search, as in FAISS.

``[gain * x, 1] . [y, bias(y) - cost(y)]`` equals ``bias(y) - D(x, y)`` plus a constant for each
query ``x``, so one more dimension carries the bias. Each source that has pins or rejections adds
another. Only that source's query is non-zero there, and large enough to outweigh any difference in
score. Its pinned targets are positive there, in their order, and its rejected ones negative.
"""

from functools import cached_property

import numpy as np

from hnn_dist.errors import InputError
from hnn_dist.kernels.arrays import Rows
from hnn_dist.kernels.geometry import Geometry
from hnn_dist.kernels.tiles import slices
from hnn_dist.retrieval.postprocess.lists import EMPTY_PAIRS
from hnn_dist.retrieval.postprocess.processor import PostProcessor

MOST_CORRECTED = 1000
"""Each corrected source costs a dimension."""

_TARGET_OFFSET = 2.0**-6  # small, so that a graph or a quantiser sees almost the same targets
_BAND_ROWS = 4096


def index_obstacle(processor: PostProcessor) -> str | None:
    """Say why no inner product ranks as this post-processor does, or return None."""
    for step in "rerank", "one_to_one", "no_match":
        if step in processor.steps:
            return f"it was fitted with --{step.replace('_', '-')}"
    if (count := len(_corrected_sources(processor))) > MOST_CORRECTED:
        return f"it corrects {count:,} sources, and an index holds {MOST_CORRECTED:,}"
    return None


class InnerProductIndex:
    """Vectors of ``d + 1 + c`` dimensions: the shared space, the bias and ``c`` corrections."""

    def __init__(self, targets: Rows, geometry: Geometry, processor: PostProcessor) -> None:
        if reason := index_obstacle(processor):
            raise InputError(
                f"no index ranks as this model does, as {reason}: use its lexicon or its own "
                "search, or fit a plain model for the index"
            )
        self._targets, self._geometry, self._bias = targets, geometry, processor.bias
        self._pins, self._rejects = processor.pins or EMPTY_PAIRS, processor.rejects or EMPTY_PAIRS
        self._corrected = _corrected_sources(processor)

    def targets(self, span: slice) -> np.ndarray:
        """Return consecutive targets, as float32."""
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
        vectors, costs = self._prepared(self._targets[span])
        return _with_column(vectors, self._bias[span] - costs - self._typical_bias)

    def _prepared(self, vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        # A far target's bias can all but cancel its cost, which must then be exact.
        exact = self._geometry.centre is not None
        return self._geometry.prepare(vectors.astype(np.float64) if exact else vectors)

    @cached_property
    def _typical_bias(self) -> float:
        """A constant, which changes no ranking. Taking it out centres the bias dimension."""
        return np.median(self._bias) - np.median(self._prepared(self._targets[:256])[1])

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
