"""Linear mappings with a closed form. A new one goes here, and into ``CLOSED_FORMS``.

Each is a function of the second moments of the paired vectors, so its cost does not depend on the
size of the dictionary. ``x`` (p, d) and ``y`` (p, e) are the source and target vectors of p pairs.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from hnn_dist.alignment.projection import Projection, inlier_test
from hnn_dist.alignment.settings import MappingName
from hnn_dist.kernels.arrays import to_host
from hnn_dist.kernels.pool import ALONE, DevicePool
from hnn_dist.kernels.tiles import slices

_BAND = 2048
_CCA_KEPT = 0.8


class Mapping(NamedTuple):
    """The projections that take normalised source and target vectors to the shared space."""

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
        cls, source: np.ndarray, target: np.ndarray, pairs: np.ndarray, pool: DevicePool = ALONE
    ) -> "Moments":
        """Accumulate over ``pairs`` (p, 2) of row numbers, leaving out fill values."""
        is_inlier = inlier_test(source), inlier_test(target)

        def of_band(band: slice) -> "Moments":
            return cls.of_rows(source[pairs[band, 0]], target[pairs[band, 1]], is_inlier, pool)

        nothing = cls.zero(source.shape[1], target.shape[1])
        return sum(pool.each(of_band, slices(len(pairs), _BAND)), nothing)

    @classmethod
    def of_rows(
        cls, x: np.ndarray, y: np.ndarray, is_inlier: Sequence[Callable], pool: DevicePool = ALONE
    ) -> "Moments":
        """Accumulate over paired rows that pass each side's :func:`inlier_test`."""
        kept = is_inlier[0](x) & is_inlier[1](y)
        x, y = (pool.xp.asarray(side[kept]).astype(np.float64) for side in (x, y))
        return cls(len(x), *map(to_host, (x.T @ x, y.T @ y, x.T @ y)))

    @classmethod
    def zero(cls, d: int, e: int) -> "Moments":
        return cls(0, np.zeros((d, d)), np.zeros((e, e)), np.zeros((d, e)))

    def __add__(self, other: "Moments") -> "Moments":
        count = self.count + other.count
        return Moments(count, self.xx + other.xx, self.yy + other.yy, self.xy + other.xy)


def procrustes(moments: Moments) -> Mapping:
    """Orthogonal Procrustes: map the sources by the orthogonal ``W`` that minimises ``|x W - y|``.

    If the sources have more dimensions, the targets are rotated into the source space instead.
    """
    u, _, vt = np.linalg.svd(moments.xy, full_matrices=False)
    if len(moments.xx) > len(moments.yy):
        return Mapping(target=Projection().then("linear", (u @ vt).T))
    return Mapping(Projection().then("linear", u @ vt))


def least_squares(moments: Moments) -> Mapping:
    """Map the sources by the minimum-norm ``W`` that minimises ``|x W - y|``."""
    inverse = np.linalg.pinv(moments.xx, rcond=1e-12, hermitian=True)
    return Mapping(Projection().then("linear", inverse @ moments.xy))


def cca(moments: Moments) -> Mapping:
    """CCA: project both sides on the 80% of canonical directions with the highest correlation."""
    left, _, right = _canonical(moments)
    kept = math.ceil(_CCA_KEPT * left.shape[1])
    return onto_sphere(left[:, :kept], right[:, :kept])


def reweighted(moments: Moments) -> Mapping:
    """Re-weighted CCA: scale each canonical direction by its correlation."""
    return onto_sphere(*weighted_directions(moments))


Kind = Literal[MappingName, "identity"]
"""``auto`` may also find that the two sides share a space already."""

CLOSED_FORMS: dict[Kind, Callable[[Moments], Mapping]] = {
    "identity": lambda moments: Mapping(),
    "procrustes": procrustes,
    "least-squares": least_squares,
    "cca": cca,
    "reweighted": reweighted,
    "contrastive": reweighted,
}
"""The solution of each ``--mapping`` or, for one that is trained, its starting point."""


def weighted_directions(moments: Moments) -> tuple[np.ndarray, np.ndarray]:
    """Return the matrices of :func:`reweighted`: (d, r) and (e, r), with r = min(d, e)."""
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
    """Return the regularised (d, d) whitening matrix for ``scatter = x'x`` over ``pairs`` rows."""
    # The ridge is worth d isotropic pairs, which keeps the result stable when pairs are few.
    ridge = len(scatter) / max(pairs, 1)
    variances, axes = np.linalg.eigh(scatter)
    return axes / np.sqrt(variances / (variances.mean() or 1.0) + ridge)
