"""Turn symmetric co-occurrence counts into the entries of ``X``."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import sparse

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
        """Return the float32 rows of ``X``, or of its transpose, for counts from row ``first``."""
        weights = counts.data.astype(np.float32)
        if self.scheme == "log":
            np.log1p(weights, out=weights)
        elif self.scheme != "counts":
            rows, columns = self._log_marginals()[:: -1 if transpose else 1]
            np.log(weights, out=weights)
            # The two terms are added first, so that X and its transpose round alike.
            expected = np.repeat(rows[first : first + counts.shape[0]], np.diff(counts.indptr))
            expected += columns[counts.indices]
            weights -= expected
        if self.scheme == "ppmi":
            np.maximum(weights, 0, out=weights)
        parts = (weights, counts.indices.copy(), counts.indptr.copy())
        weighted = sparse.csr_array(parts, shape=counts.shape)
        weighted.eliminate_zeros()
        return weighted

    def _log_marginals(self) -> tuple[np.ndarray, np.ndarray]:
        logs = np.log(np.maximum(self.totals, 1))  # a word with no context has no entry to weigh
        normaliser = max(np.sum(self.totals**self.smoothing), 1)
        contexts = self.smoothing * logs - np.log(normaliser)
        return logs.astype(np.float32), contexts.astype(np.float32)
