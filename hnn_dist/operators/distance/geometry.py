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
        x, y = _sample(sources), _sample(targets)
        centre = y.mean(axis=0)
        radii = [float(np.linalg.norm(side - centre, axis=1).max()) for side in (x, y)]
        return cls(centre, 2 * math.prod(radii) or 1.0)

    @property
    def gain(self) -> float:
        return 1.0 if self.centre is None else 2.0

    def prepare(self, vectors: Array) -> tuple[Array, Array]:
        """Return prepared vectors of the same type, and their float64 costs."""
        xp = module_of(vectors)
        if self.centre is not None:
            vectors = vectors - xp.asarray(self.centre, dtype=vectors.dtype)
        squares = _squared_norms(vectors)
        if self.centre is not None:
            return vectors, squares
        norms = xp.sqrt(xp.where(squares > 0, squares, 1.0)).astype(vectors.dtype)
        return vectors / norms[:, None], xp.full(len(vectors), 0.5)

    def noise(self, precision: Precision, device: str, dimension: int) -> float:
        """Return the typical rounding error of a distance."""
        float16 = 3e-4 / math.sqrt(dimension)
        half = float16 if device == "cuda" else 1.2e-5
        return self.spread * {"half": half, "single": 2e-7, "double": 1e-15}[precision]


def narrowest_precision(noise: dict[Precision, float], allowed: float) -> Precision:
    """Return the first precision whose ``noise`` is ``allowed``, or else double."""
    return next((precision for precision, error in noise.items() if error <= allowed), "double")


def _squared_norms(vectors: Array) -> Array:
    if module_of(vectors) is np:  # no temporary of the vectors' size
        return np.einsum("ij,ij->i", vectors, vectors, dtype=np.float64)
    return (vectors * vectors).sum(axis=1, dtype=np.float64)


def _sample(rows: Rows) -> np.ndarray:
    count = rows.shape[0]
    chosen = np.linspace(0, count - 1, min(count, _SAMPLE)).astype(np.int64)
    return np.asarray(rows[chosen], dtype=np.float64)
