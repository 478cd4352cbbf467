"""The approximate mode's reductions, with all cells in one launch.

A cell's block takes the tensor cores microseconds, so a loop over cells would spend its time in
Python, and be slower than an exact pass.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from hnn_dist.kernels.arrays import Array, module_of, to_host
from hnn_dist.kernels.gpu import launch
from hnn_dist.kernels.gpu.fused import unless_failing
from hnn_dist.kernels.gpu.launch import Side
from hnn_dist.kernels.gpu.panels import Paneled
from hnn_dist.kernels.gpu.reductions import CANDIDATE_BYTES, LOG2_E, merge
from hnn_dist.kernels.gpu.shapes import GROUP, LOWEST
from hnn_dist.kernels.inverted_lists import CellKernels, Visits
from hnn_dist.kernels.tiles import Draw, Packed, SparseRows, slices

_SLOT_BYTES = 64


@dataclass(frozen=True)
class FusedCellKernels(CellKernels):
    """``scan`` gives its values in float32. A sample is left to the plain kernels."""

    def scan(
        self, rows: Packed, columns: Packed, visits: Visits, offset: Array, k: int, scale: float
    ) -> tuple[Array, Array, Array]:
        def fused(a: Paneled, b: Paneled) -> tuple[Array, Array, Array]:
            return _Tour(a, b, visits, offset, self.tiles.workspace).scan(k, scale)

        result = unless_failing("cells", rows, columns, fused)
        return result or super().scan(rows, columns, visits, offset, k, scale)

    def column_mass(
        self,
        rows: Packed,
        columns: Packed,
        visits: Visits,
        offset: Array,
        scale: float,
        weights: Array,
        draw: Draw | None = None,
    ) -> tuple[Array, SparseRows | None]:
        def fused(a: Paneled, b: Paneled) -> tuple[Array, None]:
            return _Tour(a, b, visits, offset, self.tiles.workspace).mass(scale, weights), None

        result = None if draw else unless_failing("cells", rows, columns, fused)
        return result or super().column_mass(rows, columns, visits, offset, scale, weights, draw)


class _Tour:
    """The visits of one block of rows."""

    def __init__(
        self, rows: Paneled, columns: Paneled, visits: Visits, offset: Array, workspace: int
    ) -> None:
        self.xp: Any = module_of(offset)
        self.rows, self.visits, self.offset, self.workspace = rows, visits, offset, workspace
        self.visitors = Side(rows, visits.rows, visits.starts)
        self.cells = Side(columns, self.xp.arange(len(columns), dtype=np.int32), visits.bounds)
        self.most_groups = -(-int(np.diff(visits.bounds).max()) // GROUP)

    def mass(self, scale: float, weights: Array) -> Array:
        xp = self.xp
        share = xp.log(weights) - self.scan(0, scale)[2]
        shares = share.astype(np.float32)[self.visits.rows] + xp.log(self.visits.weights)
        peaks, totals = launch.visit(self.cells, self.visitors, shares / scale, scale * LOG2_E)
        return xp.exp(merge(peaks[None, :], totals[None, :]) + scale * self.offset)

    def scan(self, k: int, scale: float) -> tuple[Array, Array, Array]:
        xp, m, who = self.xp, len(self.rows), self.visits.rows
        factor = scale * LOG2_E or 1.0
        peaks, totals = launch.visit(self.visitors, self.cells, self.offset, factor)
        totals *= self.visits.weights

        by_row = xp.argsort(who, kind="stable")
        firsts = xp.searchsorted(who[by_row], xp.arange(m + 1, dtype=who.dtype))
        slots = xp.arange(int(xp.diff(firsts).max()))
        indices, values = xp.zeros((m, k), dtype=np.int64), xp.full((m, k), -np.inf, np.float32)
        log_sums = xp.full(m, -np.inf)
        row_bytes = _SLOT_BYTES * len(slots) + k * (8 * self.most_groups + CANDIDATE_BYTES * GROUP)
        for band in slices(m, self.workspace // row_bytes):
            places = firsts[band, None] + slots
            made = places < firsts[band.start + 1 : band.stop + 1, None]
            table = by_row[xp.minimum(places, len(who) - 1)]  # each row's visits, in cell order
            best = xp.where(made, peaks[table], np.float32(LOWEST))
            if scale:
                log_sums[band] = merge(best.T, (totals[table] * made).T)
            if k:
                found, scores = self._top_k(band, xp.where(made, table, len(who)), best, k)
                indices[band, : found.shape[1]], values[band, : found.shape[1]] = found, scores
        return indices, values, log_sums

    def _top_k(self, band: slice, table: Array, peaks: Array, k: int) -> tuple[Array, Array]:
        """Narrow each row down to its k best cells, their k best groups, and those columns."""
        xp, each = self.xp, self.xp.arange(len(table))[:, None]
        # A slot with no visit falls in one more cell, which is empty.
        host_bounds = np.append(self.visits.bounds, self.visits.bounds[-1])
        chosen = table[each, _best_in_order(peaks, k)]
        cells = xp.searchsorted(xp.asarray(self.visits.starts), chosen, side="right") - 1
        groups = _best_in_order(self._group_maxima(band, cells, host_bounds), k)

        bounds, cells = xp.asarray(host_bounds), cells[each, groups // self.most_groups]
        firsts = bounds[cells] + groups % self.most_groups * GROUP
        candidates = firsts[:, :, None] + xp.arange(GROUP)
        inside = (candidates < bounds[cells + 1][:, :, None]).reshape(len(table), -1)
        candidates = candidates.reshape(inside.shape) * inside
        scores = launch.pair_products(self.rows, self.cells.packed, each + band.start, candidates)
        scores += xp.where(inside, self.offset[candidates], -np.inf)
        best = each, launch.largest(scores, min(k, scores.shape[1]))
        return candidates[best], scores[best]

    def _group_maxima(self, band: slice, cells: Array, bounds: np.ndarray) -> Array:
        xp, flat = self.xp, cells.ravel()
        by_cell = xp.argsort(flat)
        starts = to_host(xp.searchsorted(flat[by_cell], xp.arange(len(bounds))))
        visitors = Side(
            self.rows, (by_cell // cells.shape[1] + band.start).astype(np.int32), starts
        )
        found = xp.full((len(flat), self.most_groups), -np.inf, dtype=np.float32)
        launch.visit(visitors, self.cells._replace(bounds=bounds), self.offset, 1.0, found)
        maxima = xp.empty_like(found)
        maxima[by_cell] = found
        return maxima.reshape(len(cells), -1)


def _best_in_order(values: Array, k: int) -> Array:
    """Return the positions of each row's k largest, ascending, so that ties keep their order."""
    return module_of(values).sort(launch.largest(values, min(k, values.shape[1])), axis=1)
