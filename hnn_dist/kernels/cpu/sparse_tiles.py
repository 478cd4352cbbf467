"""The fused CPU sweeps for sparse vectors, on products that are made a band of rows at a time.

A row's products come from the inverted lists of its own entries, so they cost little more than
reading them back would. They are not kept between passes.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from hnn_dist.kernels.arrays import Array
from hnn_dist.kernels.cpu.fused import BAND, FusedKernels
from hnn_dist.kernels.cpu.products import CHUNK, PANEL, STRIDE
from hnn_dist.kernels.cpu.simd import aligned_empty, kernel
from hnn_dist.kernels.sparse_tiles import SparseKernels
from hnn_dist.kernels.tiles import Packed, SampleSpec, SparseRows, Swept, slices

_DENSE = FusedKernels("cpu", "single", 0)


@dataclass(frozen=True)
class FusedSparseKernels(SparseKernels):
    """Single precision."""

    def kept_bytes(self, rows: int, columns: int) -> None:
        return None

    def least_workspace(self, columns: int) -> int:
        return _DENSE.least_workspace(columns) + _DENSE.kept_bytes(PANEL, columns)

    def log_sum_exp(
        self, rows: Packed, columns: Packed, offset: np.ndarray, scale: float
    ) -> np.ndarray:
        return self.sweep(rows, columns, offset, scale, np.zeros(len(rows))).log_sums

    def top_k(
        self, rows: Packed, columns: Packed, offset: np.ndarray, k: int
    ) -> tuple[np.ndarray, np.ndarray]:
        return self.top_k_and_log_sum_exp(rows, columns, offset, k, 1.0)[:2]

    def top_k_and_log_sum_exp(
        self, rows: Packed, columns: Packed, offset: np.ndarray, k: int, scale: float
    ) -> tuple[Array, Array, Array]:
        swept = self.sweep(rows, columns, offset * scale, scale, np.zeros(len(rows)), k=k)
        return swept.indices, swept.values, swept.log_sums

    def sweep(
        self,
        rows: Packed,
        columns: Any,
        offset: np.ndarray,
        scale: float,
        weights: np.ndarray,
        *,
        log_normalizers: np.ndarray | None = None,
        kept: np.ndarray | None = None,
        draw: SampleSpec | None = None,
        k: int = 0,
    ) -> Swept:
        n = len(columns)
        height = min(BAND, max(self.workspace // self.least_workspace(n), 1) * PANEL)
        tiles = aligned_empty((-(-n // CHUNK), height, STRIDE), np.float32)
        left, right = _arrays(columns.aligned(rows.vectors)), _arrays(columns.postings)
        mass, parts = np.zeros(n), []
        for band in slices(len(rows), height):
            _multiply(left[0][band.start : band.stop + 1], *left[1:], *right, tiles)
            swept = _DENSE.sweep(
                _without_vectors(band.stop - band.start),
                _without_vectors(n),
                offset,
                scale,
                weights[band],
                log_normalizers=None if log_normalizers is None else log_normalizers[band],
                kept=tiles,
                draw=draw and draw._replace(row_keys=draw.row_keys[band]),
                k=k,
            )
            mass += swept.mass
            parts.append(swept[1:])
        log_sums, samples, *best = zip(*parts, strict=True)
        sample = _stacked(samples) if draw else None
        return Swept(mass, np.concatenate(log_sums), sample, *map(np.vstack, best if k else ()))


def _without_vectors(count: int) -> Packed:
    """Stand for so many vectors in a dense sweep that is given their products."""
    empty = np.empty((count, 0), np.float32)
    return Packed(empty, np.empty((0, 0, PANEL), np.float32), np.empty(0, np.float32))


def _arrays(rows: Any) -> SparseRows:
    """Return CSR's arrays in the types of one compiled signature."""
    parts = (rows.indptr, np.int64), (rows.indices, np.int32), (rows.data, np.float32)
    return SparseRows(*(np.require(array, dtype, ["C", "W"]) for array, dtype in parts))


def _stacked(samples: tuple[SparseRows, ...]) -> SparseRows:
    starts, columns, values = zip(*samples, strict=True)
    counts = np.concatenate([[0], *map(np.diff, starts)])
    return SparseRows(counts.cumsum(), np.concatenate(columns), np.concatenate(values))


@kernel
def _multiply(
    starts: np.ndarray,
    terms: np.ndarray,
    values: np.ndarray,
    list_starts: np.ndarray,
    listed: np.ndarray,
    listed_values: np.ndarray,
    tiles: np.ndarray,
) -> None:
    """Write some rows' products with all columns to ``tiles``, (chunks, rows, ``STRIDE``)."""
    line = np.zeros(len(tiles) * CHUNK, np.float32)
    for row in range(len(starts) - 1):
        for entry in range(starts[row], starts[row + 1]):
            term, value = terms[entry], values[entry]
            for at in range(np.uint64(list_starts[term]), np.uint64(list_starts[term + 1])):
                line[np.uint32(listed[at])] += value * listed_values[at]
        for chunk in range(len(tiles)):
            out, sums = tiles[chunk, row], line[chunk * CHUNK :]
            for j in range(CHUNK):
                out[j], sums[j] = sums[j], 0.0
