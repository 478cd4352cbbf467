"""What one task of the exact matrix computes: a block of sources against every target.

Vectors of n values arrive and leave in main memory. All else stays on the device.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial, reduce

import numpy as np

from hnn_dist.kernels.arrays import Array, module_of, to_host
from hnn_dist.kernels.sparse_tiles import PackedSparse, sparse_products
from hnn_dist.kernels.tiles import Packed, SampleSpec, TileKernels, ranked, slices
from hnn_dist.retrieval.distances.blocks import (
    Block,
    BlockResult,
    BlockSpec,
    KernelConfig,
    row_numbers,
    softmax_terms,
    to_matches,
    warm_up_sketch,
)
from hnn_dist.retrieval.matches import Matches
from hnn_dist.settings import Settings

_SPARE_CANDIDATES = 8
"""Half precision finds this many more than it is asked for, and float32 then ranks them."""

_WORST_PREDICTION = 30.0  # of a row's log-normaliser; further off, float32 may have overflowed


@dataclass(frozen=True)
class StreamedTargets:
    """Targets that exceed a worker's memory: every task reads them a chunk at a time."""

    whole: BlockSpec
    chunk_rows: int

    def chunks(self) -> Iterator[Block]:
        for span in slices(self.whole.rows.shape[0], self.chunk_rows):
            yield self.whole.part(span).load()


Sources = Block | BlockSpec
Targets = Block | StreamedTargets


@dataclass(frozen=True)
class PassOptions:
    """What a pass does besides summing the columns.

    Attributes
    ----------
    sample : SampleSpec, optional
        Sample the plan, for a sketch.
    k : int
        Search for so many targets of each source.
    log_normalizers : (m,) array, optional
        Divide the rows by these predictions, which saves some kernels a second sweep.
    rough_kernels : TileKernels, optional
        Use a lower precision than the vectors were packed for.
    """

    sample: SampleSpec | None = None
    k: int = 0
    log_normalizers: np.ndarray | None = None
    rough_kernels: TileKernels | None = None


def block_pass(
    sources: Sources,
    tiles: Array | None,
    targets: Block,
    config: KernelConfig,
    bias: np.ndarray,
    epsilon: float,
    options: PassOptions,
) -> BlockResult:
    """Return the block's part of the column marginal, and what else the options ask for.

    ``tiles`` are the block's :func:`products`, if they are kept.
    """
    block, scale = sources.load(), config.gain / epsilon
    xp, rows, columns = module_of(block.costs), block.packed, targets.packed
    if options.rough_kernels:
        seed = options.rough_kernels.seed << 40 | int(row_numbers(block.span)[0])
        config = replace(config, kernels=replace(options.rough_kernels, seed=seed))
        rows, columns = config.kernels.pack(rows.vectors), config.kernels.pack(columns.vectors)
    sample = options.sample
    if sample is not None:
        keys = xp.asarray(sample.row_keys[block.span]), xp.asarray(sample.column_keys)
        sample = SampleSpec(sample.threshold, *keys)
    offset, shift = config.centred_offset(bias, targets)
    k = min(options.k, len(columns))
    sweep = partial(
        config.kernels.sweep,
        *(rows, columns, scale * offset, scale, block.weights),
        kept=tiles,
        draw=sample,
        k=_with_spares(k, columns, config) if k else 0,
    )

    swept, row_totals, sweeps = None, 1.0, 0
    if options.log_normalizers is not None:
        predicted = xp.asarray(options.log_normalizers[block.span]) - scale * shift
        swept, sweeps = sweep(log_normalizers=predicted), 1
        miss = swept.log_sums - predicted
        if bool((abs(miss) < _WORST_PREDICTION).all()):
            row_totals = xp.exp(miss)
        else:
            swept = None
    if swept is None:
        swept, sweeps = sweep(), sweeps + (1 if config.kernels.normalises else 2)

    matches = None
    if k:
        found = swept.indices, swept.values, swept.log_sums
        indices, values, log_sums = _rescored(rows, columns, offset, found, k, config, scale)
        values, log_sums = values + shift, log_sums + scale * shift
        matches = to_matches(block, indices, values, log_sums, config, epsilon)
    return BlockResult(
        to_host(swept.mass),
        block.weights,
        swept.sample,
        log_normalizers=swept.log_sums + scale * shift,
        row_totals=row_totals,
        matches=matches,
        sweeps=sweeps,
        is_rough=options.rough_kernels is not None and not k,
    )


def matches_of(result: BlockResult) -> Matches | None:
    """Keep the matches of a pass, so that its sample can be freed."""
    return result.matches


def rough_column_sums(
    sources: Sources,
    targets: Block,
    config: KernelConfig,
    bias: np.ndarray,
    epsilon: float,
    rough_kernels: TileKernels | None,
) -> np.ndarray:
    """Return :func:`column_sums` for targets that are held, perhaps in a lower precision."""
    options = PassOptions(rough_kernels=rough_kernels)
    return block_pass(sources, None, targets, config, bias, epsilon, options).column_sums


def column_sums(
    sources: Sources,
    tiles: Array | None,
    targets: Targets,
    config: KernelConfig,
    bias: np.ndarray,
    epsilon: float,
) -> np.ndarray:
    """Return only the block's part of the column marginal, (n,). The targets may be streamed."""
    if isinstance(targets, Block):
        return block_pass(sources, tiles, targets, config, bias, epsilon, PassOptions()).column_sums
    # No chunk has a whole row, so one sweep normalises the rows and a second sums the columns.
    block, scale = sources.load(), config.gain / epsilon
    xp = module_of(block.costs)
    parts = (
        config.kernels.log_sum_exp(
            block.packed, chunk.packed, config.target_terms(bias, chunk) / epsilon, scale
        )
        for chunk in targets.chunks()
    )
    offset = xp.log(block.weights) - reduce(xp.logaddexp, parts)
    return np.exp(_log_sum_columns(block, offset, targets, config, epsilon) + bias / epsilon)


def column_log_sums(
    sources: Sources, targets: Targets, config: KernelConfig, epsilon: float
) -> np.ndarray:
    """Return ``log sum_i weights[i] * exp(-D[i, j] / epsilon)`` over the block, (n,)."""
    block = sources.load()
    offset = module_of(block.costs).log(block.weights) - block.costs / epsilon
    return _log_sum_columns(block, offset, targets, config, epsilon)


def _log_sum_columns(
    block: Block, offset: Array, targets: Targets, config: KernelConfig, epsilon: float
) -> np.ndarray:
    """Return ``log sum_i exp(offset[i] + (gain * x[i] . y[j] - cost[j]) / epsilon)``."""
    shift, scale = offset.max(), config.gain / epsilon
    parts = (
        config.kernels.log_sum_exp(chunk.packed, block.packed, offset - shift, scale)
        + (shift - chunk.costs / epsilon)
        for chunk in targets.chunks()
    )
    return np.concatenate([to_host(part) for part in parts])


def column_nearest(sources: Sources, targets: Targets, config: KernelConfig, k: int) -> np.ndarray:
    """Return each target's distances to its ``k`` nearest sources of the block, (n, k)."""
    block, parts = sources.load(), []
    for chunk in targets.chunks():
        values = best_columns(chunk.packed, block.packed, -block.costs / config.gain, k, config)[1]
        distances = chunk.costs[:, None] - config.gain * values
        parts.append(to_host(distances.astype(config.kernels.dtype)))
    return np.concatenate(parts)


def merge_nearest(k: int, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return the ``k`` smallest of each row of two results of :func:`column_nearest`."""
    both = np.hstack([a, b])
    both.sort(axis=1)
    return both[:, :k].copy()


def search(
    sources: Sources,
    targets: Targets,
    config: KernelConfig,
    bias: np.ndarray,
    k: int,
    epsilon: float | None,
) -> Matches:
    """Return the block's best targets, with probabilities if ``epsilon`` is given."""
    block = sources.load()
    xp = module_of(block.costs)
    scale = config.gain / epsilon if epsilon else None
    indices = xp.empty((len(block), 0), dtype=np.int64)
    values = xp.empty((len(block), 0), dtype=np.float64)
    log_sums = xp.full(len(block), -np.inf)
    for chunk in targets.chunks():
        offset, shift = config.centred_offset(bias, chunk)
        found, scores, log_sum = best_columns(block.packed, chunk.packed, offset, k, config, scale)
        found = found + int(row_numbers(chunk.span)[0])
        indices, values = ranked(
            xp.hstack([indices, found]), xp.hstack([values, scores + shift]), k
        )
        if scale:
            log_sums = xp.logaddexp(log_sums, log_sum + scale * shift)
    return to_matches(block, indices, values, log_sums, config, epsilon)


def best_columns(
    rows: Packed,
    columns: Packed,
    offset: Array,
    k: int,
    config: KernelConfig,
    scale: float | None = None,
) -> tuple[Array, Array, Array]:
    """Return the indices and values of each row's top ``k`` of ``product + offset``.

    They are ranked in at least float32. The third result is each row's log-sum-exp of ``scale``
    times all its values, or None without a ``scale``.
    """
    k = min(k, len(columns))
    count = _with_spares(k, columns, config)
    if scale:
        found = config.kernels.top_k_and_log_sum_exp(rows, columns, offset, count, scale)
    else:
        found = *config.kernels.top_k(rows, columns, offset, count), None
    return _rescored(rows, columns, offset, found, k, config, scale)


def _with_spares(k: int, columns: Packed, config: KernelConfig) -> int:
    spares = _SPARE_CANDIDATES if config.kernels.precision == "half" else 0
    return min(k + spares, len(columns))


def _rescored(
    rows: Packed,
    columns: Packed,
    offset: Array,
    candidates: tuple[Array, Array, Array | None],
    k: int,
    config: KernelConfig,
    scale: float | None,
) -> tuple[Array, Array, Array]:
    """Score a kernel's candidates again in at least float32, and correct its log-sums too."""
    kernels, xp, (found, rough, log_sums) = config.kernels, module_of(offset), candidates
    # Scoring every precision the same way makes the result independent of the device.
    exact = kernels.pair_products(rows, columns, found) + offset[found]
    if log_sums is not None:
        shift = log_sums[:, None]
        gained = softmax_terms(scale * exact, shift) - softmax_terms(scale * rough, shift)
        log_sums = log_sums + xp.log1p(xp.maximum(gained.sum(axis=1), -0.999))
    indices, values = ranked(found, exact, k)
    if k < found.shape[1] < len(columns):
        # Where the spare candidates are all within rounding of the last, one may be missing.
        (unsure,) = xp.nonzero(values[:, -1] - rough[:, -1] < 6 * config.noise / config.gain)
        if len(unsure):
            plain = TileKernels(kernels.device, "single", kernels.workspace)
            some = Packed(rows.vectors[unsure])
            again = best_columns(some, columns, offset, k, replace(config, kernels=plain))
            indices[unsure], values[unsure] = again[:2]
    return indices, values, log_sums


def products(block: Block, targets: Block, config: KernelConfig) -> Array:
    """Return the block's inner products with all targets, to keep between passes."""
    return config.kernels.products(block.packed, targets.packed)


def dense_plan(
    block: Block, targets: Block, config: KernelConfig, bias: np.ndarray, epsilon: float
) -> tuple[Array, Array]:
    """Return the block's rows of the plan in float64, and their weights."""
    xp = module_of(block.costs)
    x, y = block.packed.vectors, targets.packed
    plan = sparse_products(x, y) if isinstance(y, PackedSparse) else x @ y.vectors.T
    plan = plan.astype(np.float64, copy=False)
    plan *= config.gain / epsilon
    plan += config.target_terms(bias, targets) / epsilon
    plan -= plan.max(axis=1, keepdims=True)
    xp.exp(plan, out=plan)
    plan /= plan.sum(axis=1, keepdims=True)
    return plan, block.weights


def rescale_plan(rows: tuple[Array, Array], factors: np.ndarray) -> tuple[Array, Array]:
    """Scale the columns of a :func:`dense_plan`, and normalise its rows again."""
    plan, weights = rows
    plan = plan * module_of(plan).asarray(factors)
    plan *= 1 / plan.sum(axis=1, keepdims=True)
    return plan, weights


def plan_column_sums(rows: tuple[Array, Array]) -> np.ndarray:
    plan, weights = rows
    return to_host(weights @ plan)


def warm_up(
    spec: BlockSpec, config: KernelConfig, settings: Settings, rough_kernels: TileKernels | None
) -> None:
    """Call every kernel that the method needs, on one vector, so that it is compiled."""
    block, bias = spec.load(), np.zeros(1)
    search(block, block, config, bias, 1, 1.0)
    if settings.method == "hnn":
        tiles = products(block, block, config) if config.kernels.device == "cpu" else None
        sample = SampleSpec(0.5, *np.zeros((2, 1), np.int32))
        for k in 0, 1:
            options = PassOptions(sample, k)
            warm_up_sketch(block_pass(block, tiles, block, config, bias, 1.0, options))
        if rough_kernels:
            rough_column_sums(block, block, config, bias, 1.0, rough_kernels)
