"""Turn symmetric co-occurrence counts into the entries of ``X``."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import sparse

from hnn_dist.kernels.cpu.simd import kernel

Scheme = Literal["counts", "log", "pmi", "ppmi"]


@dataclass(frozen=True)
class Weighting:
    """A weighting of one language's counts ``c``, whose rows and columns sum to ``totals``.

    ``log`` is ``log(1 + c)``. ``pmi`` is ``log(c[i, j] / (totals[i] * p[j]))`` with ``p``
    proportional to ``totals ** smoothing``, and ``ppmi`` is its positive part. A pair that was
    never seen has the weight 0 in every scheme.
    """

    scheme: Scheme
    smoothing: float
    totals: np.ndarray

    def apply(self, counts: sparse.csr_array, first: int, *, transpose: bool) -> sparse.csr_array:
        """Return the rows of ``X``, or of its transpose, for float32 counts from row ``first``."""
        if self.scheme in ("counts", "log"):
            weights = np.log1p(counts.data) if self.scheme == "log" else counts.data
            return sparse.csr_array((weights, counts.indices, counts.indptr), shape=counts.shape)
        rows, columns = self._log_marginals()[:: -1 if transpose else 1]
        floor = 0.0 if self.scheme == "ppmi" else -np.inf
        parts = _pmi(counts.data, counts.indices, counts.indptr, rows[first:], columns, floor)
        return sparse.csr_array(parts, shape=counts.shape)

    def _log_marginals(self) -> tuple[np.ndarray, np.ndarray]:
        logs = np.log(np.maximum(self.totals, 1))  # a word with no context has no entry to weigh
        normaliser = max(np.sum(self.totals**self.smoothing), 1)
        contexts = self.smoothing * logs - np.log(normaliser)
        return logs.astype(np.float32), contexts.astype(np.float32)


@kernel
def _pmi(
    counts: np.ndarray,
    indices: np.ndarray,
    indptr: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
    floor: float,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the compressed rows of ``log(count) - rows[i] - columns[j]``, where above a floor."""
    weights, kept, starts = np.empty_like(counts), np.empty_like(indices), np.zeros_like(indptr)
    found = 0
    for row in range(len(indptr) - 1):
        for entry in range(indptr[row], indptr[row + 1]):
            # The two terms are added first, so that X and its transpose round alike.
            weight = np.log(counts[entry]) - (rows[row] + columns[indices[entry]])
            weights[found], kept[found] = weight, indices[entry]
            found += weight > floor
        starts[row + 1] = found
    return weights[:found], kept[:found], starts
