"""What one task of a pass computes: a block of sources against every target.

Vectors of n values arrive and leave in main memory. All else stays on the device.
"""

from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any

import numpy as np

from hnn_dist.kernels import sampled
from hnn_dist.kernels.arrays import Array, module_for, module_of, to_host
from hnn_dist.kernels.tiles import Packed, SampleSpec, TileKernels, ranked
from hnn_dist.retrieval.exact.placed import Block, Order, Streamed, row_numbers
from hnn_dist.retrieval.matches import Matches
from hnn_dist.settings import Settings

Sources = Block | Order
Targets = Block | Streamed

SPARE_CANDIDATES = 8
"""Half precision finds this many more than it is asked for, and float32 then ranks them."""

SMALLEST_MASS = 1e-15
"""Column sums below this share of a row are not resolved, and are raised to it."""

_WORST_GUESS = 30.0  # at a row's log-sum; further off, float32 may have overflowed


@dataclass(frozen=True)
class Arithmetic:
    """What every task needs: the kernels, the geometry's gain, and a distance's rounding error.

    In a pass, every source may also go to no target, at the distance ``dustbin_cost``.
    """

    kernels: TileKernels
    gain: float
    noise: float
    dustbin_cost: float | None = None

    def offset(self, bias: np.ndarray, targets: Block) -> Array:
        """Return the part of ``bias - D`` that depends on the target alone."""
        return module_for(self.kernels.device).asarray(bias[targets.span]) - targets.costs

    def centred_offset(self, bias: np.ndarray, targets: Block) -> tuple[Array, float]:
        """Return the offset over the gain less its largest, and that: float32 suits small ones."""
        offset = self.offset(bias, targets) / self.gain
        shift = float(offset.max())
        return offset - shift, shift

    def dustbin_logits(self, block: Block, epsilon: float, shift: float = 0.0) -> Array | None:
        """Return each row's logit for the way out, where the offsets are lowered by ``shift``."""
        if self.dustbin_cost is None:
            return None
        return (block.costs - (self.dustbin_cost + self.gain * shift)) / epsilon


@dataclass(frozen=True)
class Ask:
    """What a pass is to do besides summing the columns.

    Attributes
    ----------
    draw : Draw, optional
        Sample the plan.
    k : int
        Search for so many targets of each source.
    levels : (m,) array, optional
        A guess at each source's log-sum, which saves some kernels a sweep.
    rough : Arithmetic, optional
        Quicker kernels than those that the vectors were packed for.
    """

    draw: SampleSpec | None = None
    k: int = 0
    log_normalizers: np.ndarray | None = None
    rough: Arithmetic | None = None


@dataclass(frozen=True)
class Share:
    """A block's share of the preference, with its rows' weights and any sample of its plan.

    If the rows were divided by a guess, they sum to ``excess``, not to 1. Of that, ``unmatched``
    takes the way out, and is not in ``mass``. ``log_sums`` include it.
    """

    mass: np.ndarray
    weights: Array
    sample: Any = None
    log_sums: Array = None
    excess: Array = 1.0
    unmatched: Array = None
    found: Matches | None = None
    sweeps: int = 1
    is_rough: bool = False

    def __sizeof__(self) -> int:
        found = vars(self.found).values() if self.found else ()
        arrays = *(self.sample or ()), *vars(self).values(), *found
        return sum(getattr(array, "nbytes", 0) for array in arrays)

    @property
    def totals(self) -> Array:
        return self.weights * self.excess


def log_of_mass(mass: Array, rows: int) -> Array:
    """Return the logarithm of column sums, finite even for a target that no source wants."""
    xp = module_of(mass)
    return xp.log(xp.maximum(mass, SMALLEST_MASS / rows))


def with_dustbin(log_sums: Array, dustbin_logits: Array | None) -> tuple[Array, Array]:
    """Return the rows' log-sums with any way out, and its share of each."""
    xp = module_of(log_sums)
    if dustbin_logits is None:
        return log_sums, xp.zeros(len(log_sums))
    log_normalizers = xp.logaddexp(log_sums, dustbin_logits)
    return log_normalizers, xp.exp(dustbin_logits - log_normalizers)


def mass_alone(*arguments: Any) -> np.ndarray:
    """Run a :func:`column_mass` whose results are only to be added up."""
    return column_mass(*arguments).mass


def found_by(share: Share) -> Matches | None:
    """Keep the matches of a pass, and let its sample go."""
    return share.found


def warm_up(order: Order, how: Arithmetic, settings: Settings) -> None:
    """Call every kernel that the method needs, on one vector."""
    block, bias = order.load(), np.zeros(1)
    search(block, block, how, bias, 1, 1.0)
    if settings.method == "hnn":
        kept = products(block, block, how) if how.kernels.device == "cpu" else None
        draw = SampleSpec(0.5, *np.zeros((2, 1), np.int32))
        for k in 0, 1:
            warm_rounds(column_mass(block, kept, block, how, bias, 1.0, Ask(draw, k)))


def warm_rounds(share: Share) -> None:
    """Call the kernels of a round on the sample of a pass over one target."""
    sample, ones = sampled.for_rounds(share.sample, 1), module_of(share.weights).ones(1)
    sample.add_columns(sample.row_sums(ones), ones, share.weights, share.weights)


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
    ask: Ask,
) -> Share:
    """Return the block's share of the preference, and what else is asked for."""
    block, scale = sources.load(), how.gain / epsilon
    xp = module_of(block.costs)
    if isinstance(targets, Streamed):  # the rows' sums need a sweep of their own
        log_sums = (
            how.kernels.log_sum_exp(
                block.packed, chunk.packed, how.offset(bias, chunk) / epsilon, scale
            )
            for chunk in targets.chunks()
        )
        log_normalizers, _ = with_dustbin(
            reduce(xp.logaddexp, log_sums), how.dustbin_logits(block, epsilon)
        )
        offset = xp.log(block.weights) - log_normalizers
        log_mass = _sum_columns(block, offset, targets, how, epsilon) + bias / epsilon
        return Share(np.exp(log_mass), block.weights, sweeps=2)
    rows, columns, draw = block.packed, targets.packed, ask.draw
    if ask.rough:
        how = ask.rough
        rows, columns = (how.kernels.pack(side.vectors) for side in (rows, columns))
    if draw is not None:
        draw = SampleSpec(
            draw.threshold, *map(xp.asarray, (draw.row_keys[block.span], draw.column_keys))
        )
    offset, shift = how.centred_offset(bias, targets)
    k = min(ask.k, len(columns))
    sweep = partial(
        how.kernels.sweep, rows, columns, scale * offset, scale, block.weights, kept=kept, draw=draw
    )
    dustbin_logits = how.dustbin_logits(block, epsilon, shift)
    sweep = partial(sweep, dustbin_logits=dustbin_logits, k=k and _with_spares(k, columns, how))
    swept, excess, sweeps = None, 1.0, 0
    if ask.log_normalizers is not None:
        log_normalizers = xp.asarray(ask.log_normalizers[block.span]) - scale * shift
        swept, sweeps = sweep(log_normalizers=log_normalizers), 1
        miss = with_dustbin(swept.log_sums, dustbin_logits)[0] - log_normalizers
        if bool((abs(miss) < _WORST_GUESS).all()):
            excess = xp.exp(miss)
        else:
            swept = None
    if swept is None:
        swept, sweeps = sweep(), sweeps + (1 if how.kernels.normalises else 2)
    found = None
    if k:
        own = swept.log_sums
        if dustbin_logits is not None and swept.values is not None:
            # Beside the way out, a far row's own sum may have vanished
            own = xp.maximum(own, scale * swept.values[:, 0].astype(np.float64))
        rough = swept.indices, swept.values, own
        indices, values, log_sums = _refined(rows, columns, offset, rough, k, how, scale)
        found = matches(block, indices, values + shift, log_sums + scale * shift, how, epsilon)
    log_normalizers, unmatched = with_dustbin(swept.log_sums, dustbin_logits)
    rows_sums = log_normalizers + scale * shift, excess, excess * unmatched
    return Share(
        to_host(swept.mass), block.weights, swept.sample, *rows_sums, found, sweeps, bool(ask.rough)
    )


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
        offset, shift = how.centred_offset(bias, chunk)
        found, scores, log_sum = best_columns(block.packed, chunk.packed, offset, k, how, scale)
        indices, values = ranked(
            xp.hstack([indices, found + chunk.span.start]), xp.hstack([values, scores + shift]), k
        )
        if scale:
            log_sums = xp.logaddexp(log_sums, log_sum + scale * shift)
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
) -> tuple[Array, Array, Array]:
    """Return each row's top ``k`` of ``product + offset``, ranked in at least float32.

    With ``scale``, the third result is each row's log-sum-exp of ``scale`` times those values.
    Without, it is None.
    """
    k = min(k, len(columns))
    wanted = _with_spares(k, columns, how)
    if scale:
        rough = how.kernels.top_k_and_log_sum_exp(rows, columns, offset, wanted, scale)
    else:
        rough = *how.kernels.top_k(rows, columns, offset, wanted), None
    return _refined(rows, columns, offset, rough, k, how, scale)


def _with_spares(k: int, columns: Packed, how: Arithmetic) -> int:
    return min(k + SPARE_CANDIDATES * (how.kernels.precision == "half"), len(columns))


def _refined(
    rows: Packed,
    columns: Packed,
    offset: Array,
    candidates: tuple[Array, Array, Array | None],
    k: int,
    how: Arithmetic,
    scale: Any,
) -> tuple[Array, Array, Any]:
    """Score a sweep's candidates again, and put the new scores into its log-sums too."""
    kernels, xp, (found, rough, log_sums) = how.kernels, module_of(offset), candidates
    # Scoring every precision the same way makes the result independent of the device.
    exact = kernels.pair_products(rows, columns, found) + offset[found]
    if log_sums is not None:
        shift = log_sums[:, None]
        gained = share_of(scale * exact, shift) - share_of(scale * rough, shift)
        log_sums = log_sums + xp.log1p(xp.maximum(gained.sum(axis=1), -0.999))
    indices, values = ranked(found, exact, k)
    if k < found.shape[1] < len(columns):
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
