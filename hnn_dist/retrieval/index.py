"""A model as two matrices, whose plain inner product ranks as the model does."""

from functools import cached_property

import numpy as np

from hnn_dist.errors import InputError
from hnn_dist.kernels.tiles import slices
from hnn_dist.retrieval.augmented import Augmented
from hnn_dist.retrieval.postprocess.listing import NO_PAIRS, Listing
from hnn_dist.retrieval.search import Searcher

MOST_CORRECTED = 1000
"""Each corrected source costs a dimension."""

_NUDGE = 2.0**-6  # A target hardly moves, so that a graph or a quantiser sees the same layout.
_BAND_ROWS = 4096


def obstacle(listing: Listing) -> str | None:
    """Say why no inner product ranks as ``listing`` does, if none does."""
    if listing.rater and any(judge.reranks for judge in listing.rater.judges):
        return "it was fitted with --rerank"
    if listing.assigned is not None:
        return "it was fitted with --one-to-one"
    if listing.cutoff:
        return "it was fitted with --no-match"
    if (count := len(_corrected(listing))) > MOST_CORRECTED:
        return f"it corrects {count:,} sources, and an index holds {MOST_CORRECTED:,}"
    return None


class InnerProductIndex:
    """Vectors of ``d + 1 + c`` dimensions: the shared space, the bias and ``c`` corrected sources.

    In the column of a corrected source only its own query is not zero, and it outweighs any
    difference in score. Pinned targets are positive there, in their order, and rejected negative.
    """

    def __init__(self, model: Searcher) -> None:
        if reason := obstacle(model.listing):
            raise InputError(
                f"no index ranks as this model does, as {reason}: use its lexicon or its own "
                "search, or fit a plain model for the index"
            )
        self._saved, self._listing = model.saved, model.listing
        self._augmented = Augmented(model.saved.target.rows, model.saved.bias, model.geometry)
        self._corrected = _corrected(model.listing)

    def targets(self, span: slice) -> np.ndarray:
        """Return a span of the targets, as float32."""
        plain, rows = self._augmented.index(span), range(len(self._saved.bias))[span]
        if not len(self._corrected):
            return plain
        marks = np.zeros((len(rows), len(self._corrected)), np.float32)
        pins, rejects = (each or NO_PAIRS for each in (self._listing.pins, self._listing.rejects))
        from_last = pins.sources.searchsorted(pins.sources, "right") - np.arange(len(pins.sources))
        for pairs, log_normalizers in (
            (pins, from_last),
            (rejects, np.full(len(rejects.sources), -1)),
        ):
            inside = (pairs.targets >= rows.start) & (pairs.targets < rows.stop)
            columns = self._corrected.searchsorted(pairs.sources[inside])
            marks[pairs.targets[inside] - rows.start, columns] = _NUDGE * log_normalizers[inside]
        return np.hstack([plain, marks])

    def queries(self, sources: np.ndarray, origins: np.ndarray) -> np.ndarray:
        """Return sources of the shared space. ``origins`` are their fitted rows, or -1 if new."""
        plain = self._augmented.queries(sources)
        if not len(self._corrected):
            return plain
        # By Cauchy-Schwarz, two scores of one query differ by less than this.
        reach = 3 * self._longest * np.linalg.norm(plain, axis=1, keepdims=True)
        own = origins[:, None] == self._corrected
        return np.hstack([plain, own * reach / _NUDGE], dtype=np.float32)

    @cached_property
    def _longest(self) -> float:
        bands = map(self._augmented.index, slices(len(self._saved.bias), _BAND_ROWS))
        return max(float(np.linalg.norm(band, axis=1).max()) for band in bands) or 1.0


def _corrected(listing: Listing) -> np.ndarray:
    return np.union1d(*((each or NO_PAIRS).sources for each in (listing.pins, listing.rejects)))
