"""What one task of a pass computes: a block of sources against every target.

Vectors of n values arrive and leave in main memory. All else stays on the device.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from hnn_dist.kernels import sampled
from hnn_dist.kernels.arrays import Array, module_for, module_of, to_host
from hnn_dist.kernels.tiles import Draw, Packed, SparseRows, TileKernels, ranked
from hnn_dist.operators.distance.matches import Matches
from hnn_dist.operators.distance.placed import Block, Order, Streamed, row_numbers
from hnn_dist.settings import Settings

Sources = Block | Order
Targets = Block | Streamed

SPARE_CANDIDATES = 8
"""Half precision finds this many more than it is asked for, and float32 then ranks them."""


@dataclass(frozen=True)
class Arithmetic:
    """What every task needs: the kernels, the geometry's gain, and a distance's rounding error."""

    kernels: TileKernels
    gain: float
    noise: float

    def offset(self, bias: np.ndarray, targets: Block) -> Array:
        """Return the part of ``bias - D`` that depends on the target alone."""
        return module_for(self.kernels.device).asarray(bias[targets.span]) - targets.costs


@dataclass(frozen=True)
class Share:
    """A block's share of the preference, with its rows' weights and any sample of its plan."""

    mass: np.ndarray
    weights: Array
    entries: SparseRows | None = None

    def __sizeof__(self) -> int:
        return sum(array.nbytes for array in (*(self.entries or ()), self.weights, self.mass))

    def sampled_mass(self, factors: np.ndarray) -> np.ndarray:
        """Return the share according to the sample, with its columns scaled by ``factors``."""
        assert self.entries is not None
        factors = module_of(self.weights).asarray(factors)
        return to_host(sampled.column_mass(self.entries, factors, self.weights))


def mass_alone(task: Callable[..., Share], *arguments: Any) -> np.ndarray:
    """Run a ``column_mass`` whose results are only to be added up."""
    return task(*arguments).mass


def warm_up(order: Order, how: Arithmetic, settings: Settings) -> None:
    """Call every kernel that the method needs, on one vector."""
    block, bias = order.load(), np.zeros(1)
    search(block, block, how, bias, 1, 1.0)
    if settings.method == "hnn":
        column_mass(block, None, block, how, bias, 1.0)
        if how.kernels.device == "cpu":
            kept, draw = products(block, block, how), Draw(0.5, *np.zeros((2, 1), np.int32))
            column_mass(block, kept, block, how, bias, 1.0, draw).sampled_mass(bias + 1)


def products(block: Block, targets: Block, how: Arithmetic) -> Array:
    """Return the tiles to keep."""
    return how.kernels.products(block.packed, targets.packed)


def column_log_sums(
    sources: Sources, targets: Targets, how: Arithmetic, epsilon: float
) -> np.ndarray:
    """Return ``log sum_i weights[i] * exp(-D[i, j] / epsilon)`` over the block."""
    block = sources.load()
    offset = module_of(block.costs).log(block.weights) - block.costs / epsilon
    return _sum_columns(block, offset, targets, how, epsilon)


def column_mass(
    sources: Sources,
    kept: Array | None,
    targets: Targets,
    how: Arithmetic,
    bias: np.ndarray,
    epsilon: float,
    draw: Draw | None = None,
) -> Share:
    """Return the block's share of the preference and, with ``draw``, a sample of its plan."""
    block, scale = sources.load(), how.gain / epsilon
    xp = module_of(block.costs)
    if isinstance(targets, Streamed):  # the rows' sums need a sweep of their own
        log_sums = (
            how.kernels.log_sum_exp(
                block.packed, chunk.packed, how.offset(bias, chunk) / epsilon, scale
            )
            for chunk in targets.chunks()
        )
        offset = xp.log(block.weights) - reduce(xp.logaddexp, log_sums)
        log_mass = _sum_columns(block, offset, targets, how, epsilon) + bias / epsilon
        return Share(np.exp(log_mass), block.weights)
    if draw is not None:
        keys = draw.row_keys[block.span], draw.column_keys
        draw = Draw(draw.threshold, *map(xp.asarray, keys))
    offset = how.offset(bias, targets) / epsilon
    offset -= offset.max()  # the plan is the same, and float32 holds small numbers best
    mass, sample = how.kernels.column_mass(
        block.packed, targets.packed, offset, scale, block.weights, kept=kept, draw=draw
    )
    return Share(to_host(mass), block.weights, sample)


def column_nearest(sources: Sources, targets: Targets, how: Arithmetic, k: int) -> np.ndarray:
    """Return each target's distances to its ``k`` nearest sources of the block."""
    block = sources.load()
    parts = []
    for chunk in targets.chunks():
        _, values, _ = best_columns(chunk.packed, block.packed, -block.costs / how.gain, k, how)
        parts.append(to_host((chunk.costs[:, None] - how.gain * values).astype(how.kernels.dtype)))
    return np.concatenate(parts)


def merge_nearest(k: int, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return the ``k`` smallest of each row of two results of :func:`column_nearest`."""
    both = np.hstack([a, b])
    both.sort(axis=1)
    return both[:, :k].copy()


def search(
    sources: Sources,
    targets: Targets,
    how: Arithmetic,
    bias: np.ndarray,
    k: int,
    epsilon: float | None,
) -> Matches:
    """Return the block's best targets, with probabilities if ``epsilon`` is given."""
    block = sources.load()
    xp = module_of(block.costs)
    scale = how.gain / epsilon if epsilon else None
    indices = xp.empty((len(block), 0), dtype=np.int64)
    values = xp.empty((len(block), 0), dtype=np.float64)
    log_sums = xp.full(len(block), -np.inf)
    for chunk in targets.chunks():
        offset = how.offset(bias, chunk) / how.gain
        found, scores, log_sum = best_columns(block.packed, chunk.packed, offset, k, how, scale)
        indices, values = ranked(
            xp.hstack([indices, found + chunk.span.start]), xp.hstack([values, scores]), k
        )
        if scale:
            log_sums = xp.logaddexp(log_sums, log_sum)
    return matches(block, indices, values, log_sums, how, epsilon)


def matches(
    block: Block,
    indices: Array,
    values: Array,
    log_sums: Array,
    how: Arithmetic,
    epsilon: float | None,
) -> Matches:
    """Turn ranked values of ``product + offset`` into scores and probabilities on the host."""
    xp, dtype = module_of(values), how.kernels.dtype
    scores = to_host((how.gain * values - block.costs[:, None]).astype(dtype))
    probabilities = None
    if epsilon:
        logits = xp.minimum(how.gain / epsilon * values - log_sums[:, None], 0.0)
        probabilities = to_host(xp.exp(logits).astype(dtype))
    return Matches(row_numbers(block.span), to_host(indices), scores, probabilities)


def best_columns(
    rows: Packed,
    columns: Packed,
    offset: Array,
    k: int,
    how: Arithmetic,
    scale: float | None = None,
) -> tuple[Array, Array, Array | None]:
    """Return each row's top ``k`` of ``product + offset``, ranked in at least float32.

    With ``scale``, the third result is each row's log-sum-exp of ``scale`` times those values.
    """
    kernels, xp = how.kernels, module_of(offset)
    k = min(k, len(columns))
    wanted = min(k + SPARE_CANDIDATES * (kernels.precision == "half"), len(columns))
    log_sums = None
    if scale:
        found, rough, log_sums = kernels.top_k_and_log_sum_exp(rows, columns, offset, wanted, scale)
    else:
        found, rough = kernels.top_k(rows, columns, offset, wanted)
    # Scoring every precision the same way makes the result independent of the device.
    exact = kernels.pair_products(rows, columns, found) + offset[found]
    if log_sums is not None:
        shift = log_sums[:, None]
        gained = share_of(scale * exact, shift) - share_of(scale * rough, shift)
        log_sums = log_sums + xp.log1p(xp.maximum(gained.sum(axis=1), -0.999))
    indices, values = ranked(found, exact, k)
    if k < wanted < len(columns):
        # Where the spare candidates are all within rounding of the last, one may be missing.
        (unsure,) = xp.nonzero(values[:, -1] - rough[:, -1] < 6 * how.noise / how.gain)
        if len(unsure):
            plain = replace(how, kernels=TileKernels(kernels.device, "single", kernels.workspace))
            again = best_columns(Packed(rows.vectors[unsure]), columns, offset, k, plain)
            indices[unsure], values[unsure] = again[:2]
    return indices, values, log_sums


def share_of(logits: Array, log_sums: Array) -> Array:
    """Return ``exp(logits - log_sums)``, finite even where a far row's logits are mostly noise."""
    xp = module_of(logits)
    return xp.exp(xp.minimum(logits - log_sums, 30.0))


def _sum_columns(
    block: Block, offset: Array, targets: Targets, how: Arithmetic, epsilon: float
) -> np.ndarray:
    """Return ``log sum_i exp(offset[i] + (gain * x[i] . y[j] - cost[j]) / epsilon)``."""
    shift = offset.max()
    parts = (
        how.kernels.log_sum_exp(chunk.packed, block.packed, offset - shift, how.gain / epsilon)
        + (shift - chunk.costs / epsilon)
        for chunk in targets.chunks()
    )
    return np.concatenate([to_host(part) for part in parts])
