"""What a task receives and returns: blocks of vectors, the kernels' settings, and partial sums.

With prepared vectors, ``bias[j] - D[i, j] = gain * (x[i] . y[j] + offset[j]) - cost(x[i])``. The
kernels work on ``product + offset``, which is called a *value* here.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hnn_dist.cluster.rows import RowSlice, Span, read, sliced, subspan
from hnn_dist.kernels import sampled
from hnn_dist.kernels.arrays import Array, module_for, module_of, to_host
from hnn_dist.kernels.geometry import Geometry
from hnn_dist.kernels.tiles import Packed, SparseRows, TileKernels, slices
from hnn_dist.retrieval.matches import Matches

# CuPy uploads through pinned memory of the same size, which it keeps.
_BAND_BYTES = {"cpu": 2 << 20, "cuda": 64 << 20}

_SMALLEST_SUM = 1e-15
"""Column sums below this share of one row's weight are not resolved, and are raised to it."""


@dataclass(frozen=True)
class Block:
    """The rows ``span`` of one side, packed on the device.

    ``costs`` is each row's own term of the distance, and ``weights`` its marginal.
    """

    span: Span
    packed: Packed
    costs: Array
    weights: Array

    def __len__(self) -> int:
        return len(self.packed)

    def __sizeof__(self) -> int:
        return self.packed.__sizeof__() + self.costs.nbytes + self.weights.nbytes

    def load(self) -> "Block":
        return self

    def chunks(self) -> Iterator["Block"]:
        yield self


class BlockSpec(NamedTuple):
    """A :class:`Block` that has not been read yet.

    It is a tuple so that Dask finds the futures inside ``rows``.
    """

    rows: RowSlice
    span: Span
    weights: np.ndarray | float
    geometry: Geometry
    kernels: TileKernels

    def part(self, some: slice) -> "BlockSpec":
        """Return a slice of these rows, with unit weights."""
        return self._replace(
            rows=sliced(self.rows, some), span=subspan(self.span, some), weights=1.0
        )

    def prepared(self) -> tuple[Array, Array]:
        """Read the vectors onto the device in bands; return them prepared, with their costs."""
        if self.geometry.is_sparse:
            return self.geometry.prepare(read(self.rows).astype(self.kernels.dtype, copy=False))
        xp, (count, width) = module_for(self.kernels.device), self.rows.shape
        vectors, costs = xp.empty((count, width), self.kernels.dtype), xp.empty(count, np.float64)
        for band in slices(count, max(_BAND_BYTES[self.kernels.device] // (4 * width), 1)):
            rows = read(self.rows, band, xp).astype(vectors.dtype, copy=False)
            vectors[band], costs[band] = self.geometry.prepare(rows)
        return vectors, costs

    def load(self) -> Block:
        vectors, costs = self.prepared()
        weights = module_for(self.kernels.device).asarray(np.full(len(costs), self.weights))
        return Block(self.span, self.kernels.pack(vectors), costs, weights)


@dataclass(frozen=True)
class KernelConfig:
    """What every task needs besides the vectors.

    Attributes
    ----------
    gain : float
        The factor of the inner product in the distance.
    noise : float
        The typical rounding error of a distance.
    """

    kernels: TileKernels
    gain: float
    noise: float

    def target_terms(self, bias: np.ndarray, targets: Block) -> Array:
        """Return the part of ``bias - D`` that depends on the target alone."""
        return module_for(self.kernels.device).asarray(bias[targets.span]) - targets.costs

    def centred_offset(self, bias: np.ndarray, targets: Block) -> tuple[Array, float]:
        """Return the offset less its maximum, for accuracy in float32, and that maximum."""
        offset = self.target_terms(bias, targets) / self.gain
        shift = float(offset.max())
        return offset - shift, shift


@dataclass(frozen=True)
class BlockResult:
    """What one pass computes for a block of b sources.

    Attributes
    ----------
    column_sums : (n,) float64, in main memory
        The block's part of the column marginal.
    weights : (b,) array
        The sources' marginal.
    sample : SparseRows or None
        The block's rows of the sketch.
    log_normalizers : (b,) array or None
        Each row's log-sum-exp.
    row_totals : (b,) array or 1
        What each row of the plan sums to: 1, unless it was divided by a predicted normaliser.
    matches : Matches or None
        The best targets, if the pass also searched.
    sweeps : int
        How many times the kernels evaluated each pair.
    is_rough : bool
        Whether they did so in too low a precision for the solve to end.
    """

    column_sums: np.ndarray
    weights: Array
    sample: SparseRows | None = None
    log_normalizers: Array = None
    row_totals: Array = 1.0
    matches: Matches | None = None
    sweeps: int = 1
    is_rough: bool = False

    def __sizeof__(self) -> int:
        matches = vars(self.matches).values() if self.matches is not None else ()
        arrays = *(self.sample or ()), *vars(self).values(), *matches
        return sum(getattr(array, "nbytes", 0) for array in arrays)


def row_numbers(span: Span) -> np.ndarray:
    """Return a span as an array."""
    return np.arange(span.start, span.stop) if isinstance(span, slice) else span


def log_of_marginal(column_sums: Array, m: int) -> Array:
    """Return the logarithm of the column marginal of ``m`` sources, finite even where it is 0."""
    xp = module_of(column_sums)
    return xp.log(xp.maximum(column_sums, _SMALLEST_SUM / m))


def softmax_terms(logits: Array, log_sums: Array) -> Array:
    """Return ``exp(logits - log_sums)``, finite even where an outlier's logits are mostly noise."""
    xp = module_of(logits)
    return xp.exp(xp.minimum(logits - log_sums, 30.0))


def to_matches(
    block: Block,
    indices: Array,
    values: Array,
    log_sums: Array,
    config: KernelConfig,
    epsilon: float | None,
) -> Matches:
    """Turn ranked values (b, k) into scores and, given ``epsilon``, probabilities, on the host."""
    xp, dtype = module_of(values), config.kernels.dtype
    scores = to_host((config.gain * values - block.costs[:, None]).astype(dtype))
    probabilities = None
    if epsilon:
        logits = xp.minimum(config.gain / epsilon * values - log_sums[:, None], 0.0)
        probabilities = to_host(xp.exp(logits).astype(dtype))
    return Matches(row_numbers(block.span), to_host(indices), scores, probabilities)


def warm_up_sketch(result: BlockResult) -> None:
    """Compile the kernels that iterate on a sketch, with the result of a pass over one target."""
    assert result.sample is not None
    sample, ones = sampled.for_rounds(result.sample, 1), module_of(result.weights).ones(1)
    sample.add_columns(sample.row_sums(ones), ones, result.weights)
