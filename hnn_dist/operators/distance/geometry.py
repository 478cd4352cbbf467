"""Both metrics as inner products, and the precision that those need."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from hnn_dist.kernels.arrays import Array, Rows, module_of
from hnn_dist.kernels.tiles import Precision

_SAMPLE = 2048


@dataclass(frozen=True)
class Geometry:
    """``D[i, j] = cost(x[i]) + cost(y[j]) - gain * x[i] . y[j]``, for prepared vectors.

    Attributes
    ----------
    centre : (d,) array, or None for the cosine
        Squared distances do not depend on the origin, but their rounding errors do.
    spread : float
        The largest ``gain * |x| * |y|`` in a sample.
    """

    centre: np.ndarray | None = None
    spread: float = 1.0

    @classmethod
    def of(cls, metric: str, sources: Rows, targets: Rows) -> Self:
        if metric == "cosine":
            return cls()
        x, y = (s[evenly(s.shape[0], _SAMPLE)].astype(np.float64) for s in (sources, targets))
        centre = y.mean(axis=0)
        radii = [float(np.linalg.norm(side - centre, axis=1).max()) for side in (x, y)]
        return cls(centre, 2 * math.prod(radii) or 1.0)

    @property
    def gain(self) -> float:
        return 1.0 if self.centre is None else 2.0

    def prepare(self, vectors: Array) -> tuple[Array, Array]:
        """Return prepared vectors of the same type, and their float64 costs."""
        xp = module_of(vectors)
        if self.centre is None:
            return unit(vectors), xp.full(len(vectors), 0.5)
        vectors = vectors - xp.asarray(self.centre, dtype=vectors.dtype)
        return vectors, _squared_norms(vectors)

    def distances(self, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Return a dense tile of ``D``, of the vectors' type."""
        (x, x_costs), (y, y_costs) = self.prepare(sources), self.prepare(targets)
        tile = x @ y.T
        tile *= -self.gain
        tile += x_costs[:, None]
        tile += y_costs
        return np.maximum(tile, 0, out=tile)

    def noise(self, precision: Precision, device: str, dimension: int) -> float:
        """Return the typical rounding error of a distance."""
        float16 = 3e-4 / math.sqrt(dimension)
        half = float16 if device == "cuda" else 1.2e-5
        return self.spread * {"half": half, "single": 2e-7, "double": 1e-15}[precision]


def unit(rows: Array) -> Array:
    """Scale each row to length 1. A zero row stays zero."""
    xp = module_of(rows)
    lengths = xp.sqrt(_squared_norms(rows))
    return rows / xp.where(lengths > 0, lengths, 1.0).astype(rows.dtype)[:, None]


def evenly(count: int, most: int) -> np.ndarray:
    """Return up to ``most`` row numbers, spread over ``range(count)``."""
    return np.linspace(0, count - 1, min(count, most)).astype(np.int64)


def _squared_norms(vectors: Array) -> Array:
    """Sum in float64, because the square of a float32 can overflow or vanish."""
    if module_of(vectors) is np:  # no temporary of the vectors' size
        return np.einsum("ij,ij->i", vectors, vectors, dtype=np.float64)
    return (vectors * vectors).sum(axis=1, dtype=np.float64)
