"""The approximate mode's reductions, with all lists in one launch.

A list's block takes the tensor cores microseconds, so a loop over lists would spend its time in
Python, and be slower than an exact pass.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

import numpy as np

from hnn_dist.kernels.arrays import Array, module_for, module_of, to_host
from hnn_dist.kernels.gpu import launch, selfcheck
from hnn_dist.kernels.gpu.fused import unless_failing
from hnn_dist.kernels.gpu.launch import ListOperand
from hnn_dist.kernels.gpu.panels import Paneled, PanelLayout
from hnn_dist.kernels.gpu.reductions import CANDIDATE_BYTES, LOG2_E, merge
from hnn_dist.kernels.gpu.shapes import GROUP, LIST, LOWEST
from hnn_dist.kernels.inverted_lists import ListKernels, Probes
from hnn_dist.kernels.tiles import Packed, SampleSpec, SparseRows, TileKernels, slices

T = TypeVar("T")

_SLOT_BYTES = 64


@dataclass(frozen=True)
class FusedListKernels(ListKernels):
    """``scan`` gives its values in float32."""

    def scan(
        self, rows: Packed, columns: Packed, probes: Probes, offset: Array, k: int, scale: float
    ) -> tuple[Array, Array, Array]:
        result = self._fused(rows, columns, probes, offset, lambda lists: lists.scan(k, scale))
        return result or super().scan(rows, columns, probes, offset, k, scale)

    def column_mass(
        self,
        rows: Packed,
        columns: Packed,
        probes: Probes,
        offset: Array,
        scale: float,
        weights: Array,
        draw: SampleSpec | None = None,
        log_sums: Array | None = None,
    ) -> tuple[Array, SparseRows | None]:
        def fused(lists: _ListScan) -> tuple[Array, SparseRows | None]:
            known = lists.scan(0, scale)[2] if log_sums is None else log_sums
            return lists.mass(scale, weights, known), draw and lists.sample(scale, known, draw)

        result = self._fused(rows, columns, probes, offset, fused)
        return result or super().column_mass(
            rows, columns, probes, offset, scale, weights, draw, log_sums
        )

    def _fused(
        self,
        rows: Packed,
        columns: Packed,
        probes: Probes,
        offset: Array,
        work: Callable[["_ListScan"], T],
    ) -> T | None:
        def fused(a: Paneled, b: Paneled) -> T:
            check(a.layout)
            return work(_ListScan(a, b, probes, offset, self.tiles.workspace))

        return unless_failing("lists", rows, columns, fused)


@cache
def check(layout: PanelLayout) -> None:
    """Compare the programs with NumPy, on a long list and a short one."""
    xp, random = module_for("cuda"), np.random.default_rng(0)
    m, bounds = LIST.rows + 3, np.array([0, 9, 10]) * GROUP // 2
    (x, rows), (y, columns) = (selfcheck.vectors(random, size, layout) for size in (m, bounds[-1]))
    offset, who = np.linspace(-0.1, 0.1, len(y)), np.r_[:m, :m:2].astype(np.int32)
    probes = Probes(bounds, np.array([0, m, len(who)]), who, np.ones(len(who), np.float32))
    keys = [random.integers(2**31, size=len(side), dtype=np.int32) for side in (x, y)]
    plain, scale = ListKernels(TileKernels("cpu", "double")), selfcheck.SCALE
    _, values, log_sums = plain.scan(x, y, probes, offset, selfcheck.K, scale)
    _, sample = plain.column_mass(x, y, probes, offset, scale, np.ones(m), SampleSpec(0.05, *keys))
    assert sample
    probes = probes._replace(rows=xp.asarray(who), weights=xp.asarray(probes.weights))
    lists = _ListScan(rows, columns, probes, xp.asarray(offset), selfcheck.WORKSPACE)
    found = lists.scan(selfcheck.K, scale)
    selfcheck.compare(found[1], values)
    selfcheck.compare(found[2], log_sums)
    drawn = lists.sample(scale, found[2], SampleSpec(0.05, *map(xp.asarray, keys)))
    selfcheck.compare_samples(drawn, sample, (m, len(y)))


class _ListScan:
    """The probes of one block of rows."""

    def __init__(
        self, rows: Paneled, columns: Paneled, probes: Probes, offset: Array, workspace: int
    ) -> None:
        self.xp: Any = module_of(offset)
        self.rows, self.probes, self.offset, self.workspace = rows, probes, offset, workspace
        self.queries = ListOperand(rows, probes.rows, probes.starts)
        self.lists = ListOperand(
            columns, self.xp.arange(len(columns), dtype=np.int32), probes.bounds
        )
        self.most_groups = -(-int(np.diff(probes.bounds).max()) // GROUP)

    def mass(self, scale: float, weights: Array, log_sums: Array) -> Array:
        xp = self.xp
        share = xp.log(weights) - log_sums
        shares = share.astype(np.float32)[self.probes.rows] + xp.log(self.probes.weights)
        peaks, totals = launch.probe(self.lists, self.queries, shares / scale, scale * LOG2_E)
        return xp.exp(merge(peaks[None, :], totals[None, :]) + scale * self.offset)

    def sample(self, scale: float, log_sums: Array, draw: SampleSpec) -> SparseRows:
        row_shift = LOG2_E * (self.xp.log(self.probes.weights) - log_sums[self.probes.rows])
        return launch.draw(self.queries, self.lists, self.offset, scale * LOG2_E, row_shift, draw)

    def scan(self, k: int, scale: float) -> tuple[Array, Array, Array]:
        xp, m, who = self.xp, len(self.rows), self.probes.rows
        factor = scale * LOG2_E or 1.0
        peaks, totals = launch.probe(self.queries, self.lists, self.offset, factor)
        totals *= self.probes.weights

        by_row = xp.argsort(who, kind="stable")
        firsts = xp.searchsorted(who[by_row], xp.arange(m + 1, dtype=who.dtype))
        slots = xp.arange(int(xp.diff(firsts).max()))
        indices, values = xp.zeros((m, k), dtype=np.int64), xp.full((m, k), -np.inf, np.float32)
        log_sums = xp.full(m, -np.inf)
        row_bytes = _SLOT_BYTES * len(slots) + k * (8 * self.most_groups + CANDIDATE_BYTES * GROUP)
        for band in slices(m, self.workspace // row_bytes):
            places = firsts[band, None] + slots
            made = places < firsts[band.start + 1 : band.stop + 1, None]
            table = by_row[xp.minimum(places, len(who) - 1)]  # each row's probes, in list order
            best = xp.where(made, peaks[table], np.float32(LOWEST))
            if scale:
                log_sums[band] = merge(best.T, (totals[table] * made).T)
            if k:
                found, scores = self._top_k(band, xp.where(made, table, len(who)), best, k)
                indices[band, : found.shape[1]], values[band, : found.shape[1]] = found, scores
        return indices, values, log_sums

    def _top_k(self, band: slice, table: Array, peaks: Array, k: int) -> tuple[Array, Array]:
        """Narrow each row down to its k best lists, their k best groups, and those columns."""
        xp, each = self.xp, self.xp.arange(len(table))[:, None]
        # A slot with no probe falls in one more list, which is empty.
        host_bounds = np.append(self.probes.bounds, self.probes.bounds[-1])
        chosen = table[each, _best_in_order(peaks, k)]
        lists = xp.searchsorted(xp.asarray(self.probes.starts), chosen, side="right") - 1
        groups = _best_in_order(self._group_maxima(band, lists, host_bounds), k)

        bounds, lists = xp.asarray(host_bounds), lists[each, groups // self.most_groups]
        firsts = bounds[lists] + groups % self.most_groups * GROUP
        candidates = firsts[:, :, None] + xp.arange(GROUP)
        inside = (candidates < bounds[lists + 1][:, :, None]).reshape(len(table), -1)
        candidates = candidates.reshape(inside.shape) * inside
        scores = launch.pair_products(self.rows, self.lists.packed, each + band.start, candidates)
        scores += xp.where(inside, self.offset[candidates], -np.inf)
        best = each, launch.largest(scores, min(k, scores.shape[1]))
        return candidates[best], scores[best]

    def _group_maxima(self, band: slice, lists: Array, bounds: np.ndarray) -> Array:
        xp, flat = self.xp, lists.ravel()
        by_list = xp.argsort(flat)
        starts = to_host(xp.searchsorted(flat[by_list], xp.arange(len(bounds))))
        queries = ListOperand(
            self.rows, (by_list // lists.shape[1] + band.start).astype(np.int32), starts
        )
        found = xp.full((len(flat), self.most_groups), -np.inf, dtype=np.float32)
        launch.probe(queries, self.lists._replace(bounds=bounds), self.offset, 1.0, found)
        maxima = xp.empty_like(found)
        maxima[by_list] = found
        return maxima.reshape(len(lists), -1)


def _best_in_order(values: Array, k: int) -> Array:
    """Return the positions of each row's k largest, ascending, so that ties keep their order."""
    return module_of(values).sort(launch.largest(values, min(k, values.shape[1])), axis=1)
