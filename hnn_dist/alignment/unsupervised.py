"""A seed from the vectors alone, with no dictionary and no spellings.

A word's similarities to the other words of its language, sorted, are much the same as its
translation's. HNN's plan between those descriptions is a first, poor dictionary. A rotation fitted
to the plan and a plan under the rotation then improve each other, as the plan cools.

A start that fails ends somewhere of its own, while those that succeed end in the same place. So
the verdict needs no labels: two starts must agree.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from hnn_dist.alignment.resident import Resident
from hnn_dist.errors import InputError
from hnn_dist.kernels.arrays import Array, module_of, to_host
from hnn_dist.kernels.geometry import evenly, unit
from hnn_dist.kernels.pool import DevicePool

HEAD = 4000
"""Only so many of the most frequent words take part."""


class NoMapping(InputError):
    """No two starts agree."""


class Start(NamedTuple):
    """The words that are described, and the power of the matrix of their similarities."""

    words: int
    power: float


STARTS = (
    (Start(2000, 0.5), Start(2000, 0.25)),
    (Start(HEAD, 0.375), Start(3000, 0.125)),
    (Start(3000, 0.75), Start(1200, 0.06)),
)
"""Each two run side by side, until there is a verdict. Like powers would agree for no reason."""

COOLING, SETTLING = np.geomspace(0.12, 0.03, 30), (0.04,) * 4
"""The temperatures of a start's rounds, on its own words and then on all of the ``HEAD``."""

_FIRST_EPSILON, _PASSES = 0.05, 4
_AGREEMENT, _LEAST_AGREEING = 0.5, 20
# In few dimensions there are few places to end in, and starts agree by chance. The matches must
# then stand out too, by more than the nearest of random points does.
_FEW_DIMENSIONS, _LEAST_LEAD = 48, 2.0


@dataclass(frozen=True)
class Ending:
    """Where a start ended: each source's nearest target, the mutual ones, and their distance.

    ``lead`` is the gap between the nearest target and the second, over that to the third.
    """

    choices: np.ndarray
    mutual: np.ndarray
    distance: float
    lead: float


def find_seed(x: np.ndarray, y: np.ndarray, pool: DevicePool) -> tuple[np.ndarray, dict[str, Any]]:
    """Return (p, 2) pairs among the first rows of two sides, and the evidence for them."""
    heads = [unit(pool.xp.asarray(side[:HEAD], dtype=np.float32)) for side in (x, y)]
    x, y = (unit(head - head.mean(axis=0)) for head in heads)
    alone, endings = DevicePool(pool.device), []
    for starts in STARTS:
        endings += pool.map(lambda start: _ending(x, y, start, alone), starts)
        best, *others = sorted(endings, key=lambda ending: ending.distance)
        agreement = max(float(np.mean(best.choices == other.choices)) for other in others)
        agree = agreement >= max(_AGREEMENT, _LEAST_AGREEING / len(x))
        if agree and (best.lead >= _LEAST_LEAD or min(x.shape[1], y.shape[1]) >= _FEW_DIMENSIONS):
            facts = {"starts": len(endings), "agreement": round(agreement, 3)}
            return np.column_stack([best.mutual, best.choices[best.mutual]]), facts
    sign = f"the best agrees with another on only {agreement:.0%} of {len(x):,} words"
    raise NoMapping(
        f"--unsupervised failed to find a mapping: of {len(endings)} starts, "
        f"{'none has matches that stand out' if agree else sign}. The two sides are too unlike, or "
        f"their first {HEAD:,} rows do not mean the same things. Give a seed dictionary"
    )


def _ending(x: Array, y: Array, start: Start, pool: DevicePool) -> Ending:
    def distances(a: Array, b: Array) -> Array:
        return Resident.of(a, b, "cosine", pool).whole()

    few = x[: start.words], y[: start.words]
    width = min(map(len, few))
    first = distances(*(_described(side, start.power, width) for side in few))
    rotation = _rotation(*few, first, _FIRST_EPSILON)
    for (a, b), temperatures in (few, COOLING), ((x, y), SETTLING):
        for epsilon in temperatures:
            rotation = _rotation(a, b, distances(a @ rotation, b), float(epsilon))
    last = distances(x @ rotation, y)
    choices, back = to_host(last.argmin(axis=1)), to_host(last.argmin(axis=0))
    mutual = np.flatnonzero(back[choices] == np.arange(len(choices)))
    nearest = np.sort(to_host(last[evenly(len(x), 1000)]), axis=1)[:, :3].mean(axis=0)
    gaps = np.append(np.diff(nearest), [0, 0])
    return Ending(choices, mutual, float(last.min(axis=1).mean()), gaps[0] / (gaps[1] or np.inf))


def _described(rows: Array, power: float, width: int) -> Array:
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
    """Return the rotation of ``x`` that suits the plan of ``distances``, which it overwrites."""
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
