"""Mappings with a closed form. Each needs only the second moments of the paired vectors."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hnn_dist.alignment.normalization import of_usual_length
from hnn_dist.alignment.projection import Projection
from hnn_dist.kernels.arrays import Rows, to_host
from hnn_dist.kernels.pool import ALONE, DevicePool
from hnn_dist.kernels.tiles import slices

_BAND = 2048
_CCA_KEPT = 0.8


class Mapping(NamedTuple):
    """What takes each side's normalised vectors to the shared space."""

    source: Projection = Projection()
    target: Projection = Projection()

    def followed_by(self, later: "Mapping") -> "Mapping":
        return Mapping(self.source + later.source, self.target + later.target)


@dataclass(frozen=True)
class Moments:
    """``x'x``, ``y'y`` and ``x'y`` in float64, for ``count`` paired rows ``x`` and ``y``."""

    count: int
    xx: np.ndarray
    yy: np.ndarray
    xy: np.ndarray

    @classmethod
    def of(
        cls, source: Rows, target: Rows, pairs: np.ndarray, pool: DevicePool = ALONE
    ) -> "Moments":
        """Sum over ``pairs`` (p, 2) of row numbers, a band at a time, leaving out fill values."""
        usual = of_usual_length(source), of_usual_length(target)

        def of_band(band: slice) -> "Moments":
            return cls.of_rows(source[pairs[band, 0]], target[pairs[band, 1]], usual, pool)

        nothing = cls.zero(source.shape[1], target.shape[1])
        return sum(pool.each(of_band, slices(len(pairs), _BAND)), nothing)

    @classmethod
    def of_rows(
        cls, x: np.ndarray, y: np.ndarray, usual: Sequence[Callable], pool: DevicePool = ALONE
    ) -> "Moments":
        """Sum over paired rows that pass each side's test ``usual``."""
        kept = usual[0](x) & usual[1](y)
        x, y = (pool.xp.asarray(side[kept]).astype(np.float64) for side in (x, y))
        return cls(len(x), *map(to_host, (x.T @ x, y.T @ y, x.T @ y)))

    @classmethod
    def zero(cls, d: int, e: int) -> "Moments":
        return cls(0, np.zeros((d, d)), np.zeros((e, e)), np.zeros((d, e)))

    def __add__(self, other: "Moments") -> "Moments":
        count = self.count + other.count
        return Moments(count, self.xx + other.xx, self.yy + other.yy, self.xy + other.xy)


def procrustes(moments: Moments) -> Mapping:
    """Map the sources by the orthogonal ``W`` that minimises ``|x W - y|``.

    Sources of more dimensions than the targets stay, and the targets are turned into their space.
    """
    u, _, vt = np.linalg.svd(moments.xy, full_matrices=False)
    if len(moments.xx) > len(moments.yy):
        return Mapping(target=Projection().then("linear", (u @ vt).T))
    return Mapping(Projection().then("linear", u @ vt))


def least_squares(moments: Moments) -> Mapping:
    """Map the sources by the ``W`` that minimises ``|x W - y|``; the smallest, if several do."""
    inverse = np.linalg.pinv(moments.xx, rcond=1e-12, hermitian=True)
    return Mapping(Projection().then("linear", inverse @ moments.xy))


def cca(moments: Moments) -> Mapping:
    """Project both sides on their best-correlated 80% of canonical directions."""
    left, _, right = _canonical(moments)
    kept = math.ceil(_CCA_KEPT * left.shape[1])
    return onto_sphere(left[:, :kept], right[:, :kept])


def reweighted(moments: Moments) -> Mapping:
    """Whiten both sides, rotate them together, and weigh each direction by its correlation."""
    return onto_sphere(*weighted_directions(moments))


def weighted_directions(moments: Moments) -> tuple[np.ndarray, np.ndarray]:
    """Return the two matrices of :func:`reweighted`."""
    left, correlations, right = _canonical(moments)
    weights = correlations / correlations[0] if correlations[0] > 0 else 1.0
    return left * weights, right * weights


def onto_sphere(left: np.ndarray, right: np.ndarray) -> Mapping:
    """Multiply each side by its matrix and scale to length 1, so that both metrics rank alike."""
    return Mapping(*(Projection().then("linear", matrix).then("unit") for matrix in (left, right)))


def _canonical(moments: Moments) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each side's canonical directions, and their correlations up to a factor."""
    left, right = whitening(moments.xx, moments.count), whitening(moments.yy, moments.count)
    u, correlations, vt = np.linalg.svd(left.T @ moments.xy @ right, full_matrices=False)
    return left @ u, correlations, right @ vt.T


def whitening(scatter: np.ndarray, pairs: int) -> np.ndarray:
    """Return the matrix that gives the rows of so many pairs equal variances."""
    # d imaginary isotropic pairs keep the whitening sane when the real ones are few.
    ridge = len(scatter) / max(pairs, 1)
    variances, axes = np.linalg.eigh(scatter)
    return axes / np.sqrt(variances / (variances.mean() or 1.0) + ridge)
