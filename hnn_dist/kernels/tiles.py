"""Reductions over the inner products of two sets of vectors: the contract and its reference.

With ``rows`` of shape (m, d) and ``columns`` of shape (n, d), every reduction is over

    L[i, j] = scale * rows[i] . columns[j] + offset[j]

and none holds ``L`` whole. An offset of ``-inf`` masks its column. A *sweep* evaluates all of ``L``
once. :class:`TileKernels` runs on NumPy and CuPy; the tuned CPU and GPU versions subclass it and
pass the same tests.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from hnn_dist.kernels.arrays import Array, module_for, module_of

Precision = Literal["int8", "half", "single", "double"]


@dataclass(frozen=True)
class Packed:
    """Vectors on the device, with the copy that a tuned kernel reads, if it needs one."""

    vectors: Array
    panels: Array | None = None
    scales: Array | None = None

    def __len__(self) -> int:
        return len(self.vectors)

    def __sizeof__(self) -> int:
        return sum(a.nbytes for a in (self.vectors, self.panels, self.scales) if a is not None)


class SampleSpec(NamedTuple):
    """Specifies a sparse, unbiased sample of a matrix ``P`` whose rows sum to about 1.

    Entry (i, j) is kept when ``P[i, j] > threshold * u[i, j]``, with the value
    ``max(P[i, j], threshold)``. The uniform number ``u[i, j]`` is the 31 low bits of
    ``(row_keys[i] | 1) * column_keys[j]`` over 2**31, so the sample does not depend on the tiling.
    With a sum of the keys, rows with near keys would draw the same columns, and the sample would
    be a ring whose slow modes the plan does not have.
    """

    threshold: float
    row_keys: Array
    column_keys: Array


class SparseRows(NamedTuple):
    """Compressed sparse rows: int64 starts, int32 columns and float32 values."""

    starts: Array
    columns: Array
    values: Array


class Swept(NamedTuple):
    """The reductions of one sweep, with ``E[i, j] = exp(L[i, j] - log_normalizers[i])``.

    Attributes
    ----------
    mass : (n,) float64
        ``sum_i weights[i] * E[i, j]``.
    log_sums : (m,) float64
        ``log sum_j exp(L[i, j])``, whatever the normalisers.
    sample : SparseRows or None
        Drawn from ``E``.
    indices, values : (m, k) or None
        Each row's best columns and their ``L / scale``, as :meth:`TileKernels.top_k` gives them.
    """

    mass: Array
    log_sums: Array
    sample: SparseRows | None = None
    indices: Array | None = None
    values: Array | None = None


@dataclass(frozen=True)
class TileKernels:
    """The plain kernels. Arguments and results are arrays on the device.

    ``workspace`` bounds the bytes of temporary tiles in one call. In int8, vectors can be
    multiplied only if they were packed under one ``seed``, and each seed has its own rounding.
    A sweep then computes the plan's entries above ``large_entry`` again in float32: they are few,
    and have most of the error of its sums.
    """

    device: str = "cpu"
    precision: Precision = "single"
    workspace: int = 64 << 20
    seed: int = 0
    large_entry: float = 1 / 500

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(np.float64 if self.precision == "double" else np.float32)

    @property
    def normalises(self) -> bool:
        """Whether :meth:`sweep` holds whole rows, and so needs no guess at their sums."""
        return True

    def packed_bytes(self, count: int, dimension: int) -> int:
        """Return the size of what :meth:`pack` gives for ``count`` vectors."""
        return count * dimension * self.dtype.itemsize

    def kept_bytes(self, rows: int, columns: int) -> int | None:
        """Return the size of what :meth:`products` gives, or None if keeping it gains nothing."""
        return rows * columns * self.dtype.itemsize

    def least_workspace(self, columns: int) -> int:
        """Return the smallest workspace that serves a call with so many columns."""
        return _LIVE_TILES * columns * self.dtype.itemsize

    def pack(self, vectors: Array) -> Packed:
        """Move vectors to the device, in the form that the other methods take."""
        xp = module_for(self.device)
        return Packed(xp.ascontiguousarray(xp.asarray(vectors, dtype=self.dtype)))

    def products(self, rows: Packed, columns: Packed) -> Array:
        """Return all inner products, in a layout that only ``kept=`` needs to understand."""
        return rows.vectors @ columns.vectors.T

    def log_sum_exp(self, rows: Packed, columns: Packed, offset: Array, scale: float) -> Array:
        """Return ``log sum_j exp(L[i, j])`` for each row, in float64."""
        xp = module_of(offset)
        result = xp.empty(len(rows), dtype=np.float64)
        for band, tile in self._bands(rows, columns, offset, scale):
            peak, total = _exponentiate(tile)
            with np.errstate(divide="ignore"):  # a row of masked columns gives -inf
                result[band] = peak + xp.log(total)
        return result

    def sweep(
        self,
        rows: Packed,
        columns: Packed,
        offset: Array,
        scale: float,
        weights: Array,
        *,
        log_normalizers: Array | None = None,
        kept: Array | None = None,
        draw: SampleSpec | None = None,
        k: int = 0,
    ) -> Swept:
        """Return all that a pass of HNN needs, from one product.

        ``log_normalizers`` are a guess at the rows' log-sum-exp, to within 60. Without them the
        true ones are taken, so that ``E`` is the transport plan. ``kept`` is the result of
        :meth:`products`, to use in their place.
        """
        xp = module_of(offset)
        mass, log_sums = xp.zeros(len(columns), dtype=np.float64), xp.empty(len(rows))
        entries, best = [], []
        for band, tile in self._bands(rows, columns, offset / scale, 1.0, kept):
            if k:
                best.append(_take_best(tile.copy(), k))
            peak, total = _exponentiate(tile, scale)
            with np.errstate(divide="ignore"):  # a row of masked columns gives -inf
                log_sums[band] = peak + xp.log(total)
            if log_normalizers is not None:
                total = xp.exp(xp.clip(log_normalizers[band] - peak, -80, 80))
            tile /= xp.maximum(total, 1e-35).astype(tile.dtype)[:, None]
            mass += weights[band].astype(tile.dtype) @ tile
            if draw is not None:
                entries.append(sample_tile(tile, draw, band))
        sample = None
        if draw is not None:
            counts, indices, values = map(xp.concatenate, zip(*entries, strict=True))
            starts = xp.concatenate([xp.zeros(1, dtype=np.int64), xp.cumsum(counts)])
            sample = SparseRows(starts, indices, values)
        return Swept(mass, log_sums, sample, *map(xp.concatenate, zip(*best, strict=True)))

    def top_k(self, rows: Packed, columns: Packed, offset: Array, k: int) -> tuple[Array, Array]:
        """Return the int64 columns and the values of each row's ``k <= n`` largest ``L``.

        The scale is 1. Both results are (m, k), best first; ties go to the lower column. Masked
        columns come last, with the value ``-inf`` and any valid index.
        """
        xp = module_of(offset)
        indices = xp.empty((len(rows), k), dtype=np.int64)
        values = xp.empty((len(rows), k), dtype=self.dtype)
        for band, tile in self._bands(rows, columns, offset, 1.0):
            indices[band], values[band] = _take_best(tile, k)
        return indices, values

    def top_k_and_log_sum_exp(
        self, rows: Packed, columns: Packed, offset: Array, k: int, scale: float
    ) -> tuple[Array, Array, Array]:
        """Return :meth:`top_k`, and the log-sum-exp of ``scale`` times the same values."""
        ones = module_of(offset).ones(len(rows))
        swept = TileKernels.sweep(self, rows, columns, offset * scale, scale, ones, k=k)
        return swept.indices, swept.values, swept.log_sums

    def pair_products(self, rows: Packed, columns: Packed, indices: Array) -> Array:
        """Return ``rows[i] . columns[indices[i, r]]``, never in half precision."""
        xp = module_of(indices)
        result = xp.empty(indices.shape, dtype=self.dtype)
        row_bytes = indices.shape[1] * columns.vectors[0].nbytes
        for band in slices(len(rows), self.workspace // (2 * row_bytes)):
            chosen = columns.vectors[indices[band]]
            chosen *= rows.vectors[band, None, :]
            result[band] = chosen.sum(axis=2)
        return result

    def _bands(
        self, rows: Packed, columns: Packed, offset: Array, scale: float, kept: Array | None = None
    ) -> Iterator[tuple[slice, Array]]:
        """Yield ``L`` in bands of whole rows, each free to be overwritten."""
        offset = offset.astype(self.dtype)
        for band in slices(len(rows), self.workspace // self.least_workspace(len(columns))):
            tile = rows.vectors[band] @ columns.vectors.T if kept is None else kept[band].copy()
            tile *= float(scale)
            tile += offset
            yield band, tile


_LIVE_TILES = 5  # the tile, the one before it, and a sample's keys, thresholds and mask


def slices(count: int, size: int) -> list[slice]:
    """Cut ``range(count)`` into pieces of ``size`` (at least 1); the last may be shorter."""
    size = max(size, 1)
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


def ranked(indices: Array, values: Array, k: int) -> tuple[Array, Array]:
    """Return each row's ``k`` largest values and their indices. Ties keep their order."""
    xp = module_of(values)
    order = xp.argsort(-values, axis=1, kind="stable")[:, :k]
    return xp.take_along_axis(indices, order, axis=1), xp.take_along_axis(values, order, axis=1)


def _take_best(tile: Array, k: int) -> tuple[Array, Array]:
    """Return the columns and values of each row's ``k`` largest, and strike them out."""
    xp = module_of(tile)
    each = xp.arange(len(tile))
    indices, values = xp.empty((len(tile), k), np.int64), xp.empty((len(tile), k), tile.dtype)
    for rank in range(k):  # k readings beat a partition on a GPU, and settle ties
        best = tile.argmax(axis=1)
        indices[:, rank], values[:, rank] = best, tile[each, best]
        tile[each, best] = -np.inf
    return indices, values


def _exponentiate(tile: Array, scale: float = 1.0) -> tuple[Array, Array]:
    """Replace ``tile`` with ``exp(scale * tile - peak)``; return each row's peak and sum."""
    xp = module_of(tile)
    peak = xp.maximum(tile.max(axis=1), np.finfo(tile.dtype).min)
    tile -= peak[:, None]
    if scale != 1:
        tile *= float(scale)
    xp.exp(tile, out=tile)
    return scale * peak.astype(np.float64), tile.sum(axis=1, dtype=np.float64)


def sample_tile(plan: Array, draw: SampleSpec, band: Any) -> tuple[Array, Array, Array]:
    """Draw from the rows ``band`` of the plan: each row's count, then columns and values."""
    xp = module_of(plan)
    keys = (draw.row_keys[band, None] | 1) * draw.column_keys
    keys &= 0x7FFFFFFF
    level = keys.astype(np.float32)
    level *= draw.threshold / 2**31
    chosen = plan > level
    i, j = xp.nonzero(chosen)
    values = xp.maximum(plan[i, j], draw.threshold).astype(np.float32)
    return chosen.sum(axis=1), j.astype(np.int32), values
