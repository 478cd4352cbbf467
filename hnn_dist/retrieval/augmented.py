"""``bias - D`` as a plain inner product, for an index that knows nothing of the bias."""

from dataclasses import dataclass

import numpy as np

from hnn_dist.kernels.arrays import Rows
from hnn_dist.kernels.geometry import Geometry


@dataclass(frozen=True)
class Augmented:
    """``[gain * x, 1] . [y, bias - cost(y)]`` is ``bias - D`` plus a constant for each ``x``."""

    targets: Rows
    bias: np.ndarray
    geometry: Geometry

    def queries(self, sources: np.ndarray) -> np.ndarray:
        """Return sources of the shared space, (q, d), as (q, d + 1) float32."""
        vectors, _ = self._prepared(sources)
        return _widened(self.geometry.gain * vectors, 1.0)

    def index(self, span: slice) -> np.ndarray:
        """Return a span of the targets, as (count, d + 1) float32."""
        vectors, costs = self._prepared(self.targets[span])
        # A constant changes no ranking. Without it, quantisers and graphs see balanced vectors.
        typical = np.median(self.bias) - np.median(self._prepared(self.targets[:256])[1])
        return _widened(vectors, self.bias[span] - costs - typical)

    def _prepared(self, vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        # A far target's bias can all but cancel its cost, which must then be exact.
        exact = self.geometry.centre is not None
        return self.geometry.prepare(vectors.astype(np.float64) if exact else vectors)


def _widened(vectors: np.ndarray, last: np.ndarray | float) -> np.ndarray:
    wide = np.empty((len(vectors), vectors.shape[1] + 1), np.float32)
    wide[:, :-1], wide[:, -1] = vectors, last
    return wide
