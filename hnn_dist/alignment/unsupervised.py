"""Find a seed dictionary from the vectors alone, with no pairs and no spellings.

A word's sorted similarities to the other words of its language resemble those of its translation,
as in VecMap's initialisation. An entropic transport plan between these similarity profiles is a
first, noisy dictionary. Wasserstein Procrustes then alternates between fitting a rotation to the
plan and a plan to the rotation, while epsilon is annealed.

Successful starts converge to the same matching and failed ones do not, so success is recognised
without labels: two starts must agree. Any two would agree on a crowd of copies, so copies are left
out, and a target that many sources choose counts once.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from hnn_dist.alignment.distances import PairwiseDistances
from hnn_dist.errors import InputError
from hnn_dist.kernels.arrays import Array, module_of, to_host
from hnn_dist.kernels.geometry import evenly, unit
from hnn_dist.kernels.pool import DevicePool

HEAD = 4000
"""Only so many of the most frequent words take part."""


class NoMapping(InputError):
    """Unsupervised alignment failed: no two starts agree."""


class Start(NamedTuple):
    """An initialisation: how many words it uses, and the power of their similarity matrix."""

    words: int
    power: float


STARTS = (
    (Start(2000, 0.5), Start(2000, 0.25)),
    (Start(HEAD, 0.375), Start(3000, 0.125)),
    (Start(3000, 0.75), Start(1200, 0.06)),
)
"""Tried two at a time until two agree. The powers differ, as similar starts could fail alike."""

COOLING, SETTLING = np.geomspace(0.12, 0.03, 30), (0.04,) * 4
"""Epsilon in each round: first on a start's own words, and then on all ``HEAD`` words."""

_FIRST_EPSILON, _PASSES = 0.05, 4
_AGREEMENT, _MIN_AGREEING = 0.5, 20
# A rotation can fit any matching of fewer words than dimensions, so starts hardly move apart.
_WORDS_PER_DIMENSION, _AGREEMENT_OF_FEW = 1.5, 0.95
_COPY_SEPARATION = 0.2  # as a share of the separation of random points
# In few dimensions there are few local optima, and starts agree by chance. The nearest target must
# then also have a larger margin than it has among random points.
_FEW_DIMENSIONS, _MIN_MARGIN = 48, 2.0
_TEST_MIN_WORDS, _TEST_MIN_DIMENSIONS, _TEST_MIN_GAIN = 200, 32, 0.1


@dataclass(frozen=True)
class _StartResult:
    """Each source's nearest target, the sources whose match is mutual, and the mean distance.

    ``margin`` is the gap from the nearest target to the second, over that from second to third.
    """

    matches: np.ndarray
    mutual: np.ndarray
    distance: float
    margin: float

    def agreement(self, other: "_StartResult") -> float:
        """Return the share of equal matches, in which every chosen target has the same weight."""
        weights = 1 / np.bincount(self.matches)[self.matches]
        agreed = weights @ (self.matches == other.matches)
        return float(agreed / max(weights.sum(), _MIN_AGREEING / _AGREEMENT))


def find_seed(x: np.ndarray, y: np.ndarray, pool: DevicePool) -> tuple[np.ndarray, dict[str, Any]]:
    """Return (p, 2) pairs among the first rows of two sides, and statistics for the report."""
    heads = [unit(pool.xp.asarray(side[:HEAD], dtype=np.float32)) for side in (x, y)]
    rows = [_without_copies(_centred(head), pool) for head in heads]
    x, y = (_centred(head[kept]) for head, kept in zip(heads, rows, strict=True))
    dimension = min(x.shape[1], y.shape[1])
    few = min(len(x), len(y)) < _WORDS_PER_DIMENSION * dimension
    one_thread, results = DevicePool(pool.device), []
    for starts in STARTS:
        results += pool.map(lambda start: _run_start(x, y, start, one_thread), starts)
        best, *others = sorted(results, key=lambda result: result.distance)
        agreement = max(map(best.agreement, others))
        agree = agreement >= (_AGREEMENT_OF_FEW if few else _AGREEMENT)
        if agree and (best.margin >= _MIN_MARGIN or dimension >= _FEW_DIMENSIONS):
            facts = {"starts": len(results), "agreement": round(agreement, 3)}
            return np.column_stack(
                [rows[0][best.mutual], rows[1][best.matches[best.mutual]]]
            ), facts
    sign = f"the best agrees with another on only {agreement:.0%} of {len(x):,} distinct words"
    raise NoMapping(
        f"--unsupervised failed to find a mapping: of {len(results)} starts, "
        f"{'none has matches that stand out' if agree else sign}. The two sides are too unlike, or "
        f"their first {HEAD:,} rows do not mean the same things. Give a seed dictionary"
    )


def seem_unaligned(sources: np.ndarray, targets: np.ndarray) -> bool:
    """Return whether two sides that are said to share a space match no better than chance.

    The null model flips the signs of random axes of the sources. With few words or few dimensions
    the test has no power, and the answer is False.
    """
    if min(len(sources), len(targets)) < _TEST_MIN_WORDS or sources.shape[1] < _TEST_MIN_DIMENSIONS:
        return False
    x, y = (_centred(unit(each)) for each in (sources[evenly(len(sources), 256)], targets))
    signs = np.random.default_rng(0).choice([-1, 1], x.shape[1]).astype(x.dtype)
    nearest = ((each @ y.T).max(axis=1) for each in (x, x * signs))
    real, chance = (np.quantile(cosines, (0.5, 0.98)) for cosines in nearest)
    return bool((real - chance < _TEST_MIN_GAIN * (1 - chance)).all())


def _centred(rows: Array) -> Array:
    return unit(rows - rows.mean(axis=0))


def _without_copies(rows: Array, pool: DevicePool) -> np.ndarray:
    """Return the numbers of the unit ``rows`` that are not exact or near copies of earlier ones.

    Among n random directions in d dimensions, the squared sine of the angle to the nearest is about
    ``n ** (-2 / (d - 1))``. A copy is much nearer than that.
    """
    count, dimension = rows.shape
    squared_sine = max(_COPY_SEPARATION * count ** (-2 / max(dimension - 1, 1)), 1e-5)

    def is_original(band: slice) -> np.ndarray:
        near = to_host(rows[band] @ rows[: band.stop].T > (1 - squared_sine) ** 0.5)
        return np.tril(near, band.start - 1).sum(axis=1) == 0

    return np.flatnonzero(np.concatenate(pool.bands(is_original, count)))


def _run_start(x: Array, y: Array, start: Start, pool: DevicePool) -> _StartResult:
    def distances(a: Array, b: Array) -> Array:
        return PairwiseDistances.of(a, b, "cosine", pool).dense()

    few = x[: start.words], y[: start.words]
    width = min(map(len, few))
    first = distances(*(_similarity_profiles(side, start.power, width) for side in few))
    rotation = _rotation(*few, first, _FIRST_EPSILON)
    for (a, b), temperatures in (few, COOLING), ((x, y), SETTLING):
        for epsilon in temperatures:
            rotation = _rotation(a, b, distances(a @ rotation, b), float(epsilon))
    last = distances(x @ rotation, y)
    matches, back = to_host(last.argmin(axis=1)), to_host(last.argmin(axis=0))
    mutual = np.flatnonzero(back[matches] == np.arange(len(matches)))
    nearest = np.sort(to_host(last[evenly(len(x), 1000)]), axis=1)[:, :3].mean(axis=0)
    gaps = np.append(np.diff(nearest), [0, 0])
    return _StartResult(
        matches, mutual, float(last.min(axis=1).mean()), gaps[0] / (gaps[1] or np.inf)
    )


def _similarity_profiles(rows: Array, power: float, width: int) -> Array:
    """Return ``width`` quantiles of each row of ``(rows @ rows.T) ** power``, normalised."""
    xp = module_of(rows)
    variances, axes = np.linalg.eigh(to_host(rows.T @ rows).astype(np.float64))
    weights = variances.clip(1e-6 * variances[-1] + 1e-30) ** ((power - 1) / 2)
    whitened = rows @ xp.asarray((axes * weights).astype(np.float32))
    similarities = whitened @ whitened.T
    similarities.sort(axis=1)
    quantiles = unit(similarities[:, evenly(len(rows), width)])
    return unit(quantiles - quantiles.mean(axis=0))


def _rotation(x: Array, y: Array, distances: Array, epsilon: float) -> Array:
    """Return the Procrustes rotation for the Sinkhorn plan of ``distances``, overwriting them."""
    xp, kernel = module_of(x), distances
    kernel -= kernel.min(axis=1, keepdims=True)
    kernel /= -epsilon
    xp.exp(kernel, out=kernel)
    v = xp.ones(len(y), dtype=kernel.dtype)
    for _ in range(_PASSES):
        u = 1 / (kernel @ v)
        v = 1 / (u @ kernel + 1e-30)
        v /= v.max()
    moments = (x * (u / u.max())[:, None]).T @ (kernel @ (y * v[:, None]))
    left, _, right = np.linalg.svd(to_host(moments), full_matrices=False)
    return xp.asarray(left @ right)
