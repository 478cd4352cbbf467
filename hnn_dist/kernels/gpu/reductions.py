"""The reductions of the tile contract, built from the Triton programs.

Each cuts its rows into bands whose temporary arrays fit the workspace, and merges the programs'
float32 partial sums in float64. Nothing is added atomically, so every result is reproducible.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from hnn_dist.kernels.arrays import Array, module_of
from hnn_dist.kernels.gpu.launch import Sweep, largest, pair_products
from hnn_dist.kernels.gpu.panels import Paneled
from hnn_dist.kernels.gpu.sample import Sampler
from hnn_dist.kernels.gpu.shapes import GROUP, LOWEST, TileShape
from hnn_dist.kernels.tiles import SampleSpec, Swept, slices

LOG2_E = math.log2(math.e)

# Bytes of temporary arrays for one item, with the intermediates that CuPy makes.
_CHUNK_BYTES = 32
CANDIDATE_BYTES = 48


@dataclass(frozen=True)
class Reductions:
    """The reductions over ``rows @ columns.T``; ``TileKernels`` documents them."""

    rows: Paneled
    columns: Paneled
    shape: TileShape
    workspace: int

    @property
    def xp(self) -> Any:
        return module_of(self.rows.vectors)

    def log_sum_exp(self, offset: Array, scale: float) -> Array:
        sweep = Sweep(self.rows, self.columns, self.shape, offset * LOG2_E, scale * LOG2_E)
        result = self.xp.empty(len(self.rows), dtype=np.float64)
        for band in self._bands(len(self.rows), _CHUNK_BYTES * sweep.chunks):
            peaks, totals = sweep.partials(band), sweep.partials(band)
            sweep.run(band, peaks=peaks, totals=totals)
            result[band] = merge(peaks, totals)
        return result

    def sweep(
        self,
        offset: Array,
        scale: float,
        weights: Array,
        log_normalizers: Array,
        draw: SampleSpec | None,
        k: int,
    ) -> Swept:
        """Take the sums of the rows and of the columns, the sample and the top k in one product.

        Each block of rows writes its own column sums: at a million words a side that is 31 GB,
        a band at a time, or 20 ms of an H100's memory.
        """
        xp, n = self.xp, len(self.columns)
        search = _Search(self, offset / scale, k, scale) if k else None
        exponents = offset * LOG2_E, scale * LOG2_E
        sweep = search.sweep if search else Sweep(self.rows, self.columns, self.shape, *exponents)
        sampler = Sampler(self.rows, self.columns, sweep, offset, scale, draw) if draw else None
        # Weights of at most 1 leave float32's range to the exponentials.
        unit = xp.maximum(xp.abs(weights).max().astype(np.float64), np.finfo(np.float64).tiny)
        weights = (weights / unit).astype(np.float32)
        mass, log_sums = xp.zeros(n, dtype=np.float64), xp.empty(len(self.rows), dtype=np.float64)
        row_bytes = _CHUNK_BYTES * sweep.chunks + 4 * sweep.width // self.shape.rows
        row_bytes += sum(part.row_bytes for part in (search, sampler) if part)
        for band in self._bands(len(self.rows), row_bytes):
            totals, masses, row_shift = (
                sweep.partials(band),
                sweep.masses(band),
                _row_shift(log_normalizers[band]),
            )
            arrays = {"weights": weights[band], "totals": totals, "masses": masses}
            arrays |= search.arrays(band) if search else {}
            arrays |= sampler.arrays(band) if sampler else {}
            sweep.run(band, row_shift=row_shift, **arrays)
            mass += masses.sum(axis=0, dtype=np.float64)[:n]
            sums = totals.sum(axis=0, dtype=np.float64)
            log_sums[band] = (xp.log2(sums) - row_shift) / LOG2_E
            if sampler:
                if (excess := sampler.excess(sums)) is not None:
                    sweep.run(
                        band, row_shift=_row_shift(log_normalizers[band] + xp.log(excess)), **arrays
                    )
                sampler.collect(band, arrays, log_normalizers, excess, self.workspace)
            if search:
                search.collect(band, arrays["maxima"], summed=True)
            del masses, arrays
        found = (search.indices, search.values) if search else ()
        return Swept(unit * mass, log_sums, sampler.rows_drawn() if sampler else None, *found)

    def top_k(self, offset: Array, k: int, scale: float | None = None) -> tuple[Array, ...]:
        """Return the columns and values, and with ``scale`` the log-sum-exp from the same sweep."""
        search = _Search(self, offset, k, scale or 1.0)
        sweep = search.sweep
        log_sums = None if scale is None else self.xp.empty(len(self.rows), dtype=np.float64)
        for band in self._bands(len(self.rows), search.row_bytes + _CHUNK_BYTES * sweep.chunks):
            arrays = search.arrays(band)
            if log_sums is None:
                sweep.run(band, **arrays)
            else:
                peaks, totals = sweep.partials(band), sweep.partials(band)
                sweep.run(band, peaks=peaks, totals=totals, **arrays)
                log_sums[band] = merge(peaks, totals)
            search.collect(band, arrays.pop("maxima"), summed=scale is not None)
        return (search.indices, search.values) + (() if scale is None else (log_sums,))

    def narrow_top_k(self, offset: Array, k: int) -> tuple[Array, Array]:
        """Select from whole rows of float32 products."""
        xp, offset = self.xp, offset.astype(np.float32)
        indices = xp.empty((len(self.rows), k), dtype=np.int64)
        values = xp.empty((len(self.rows), k), dtype=np.float32)
        for band in self._bands(len(self.rows), 8 * len(self.columns) + CANDIDATE_BYTES * k):
            scores = xp.ascontiguousarray(self.rows.vectors[band] @ self.columns.vectors.T)
            scores += offset
            indices[band] = best = largest(scores, k)
            values[band] = scores[xp.arange(len(best))[:, None], best]
        return indices, values

    def _bands(self, count: int, row_bytes: int) -> list[slice]:
        size = self.workspace // row_bytes
        return slices(count, size - size % self.shape.rows or size)


class _Search:
    """Each row's top k of ``product + offset``, from a sweep whose sums are of ``scale`` times it.

    A row's k best columns lie in the k groups whose maxima are largest. The sweep therefore keeps
    only those maxima, at a cost that does not depend on the data, and the columns of the k best
    groups are scored again in float32.
    """

    def __init__(self, over: Reductions, offset: Array, k: int, scale: float) -> None:
        self.xp, self.rows, self.columns, self.scale = over.xp, over.rows, over.columns, scale
        self.sweep = Sweep(over.rows, over.columns, over.shape, offset, 1.0)
        self.offset, self.groups = self.sweep.padded(offset), self.sweep.width // GROUP
        self.k, self.kept = k, min(k, self.groups)
        self.row_bytes = 4 * self.groups + CANDIDATE_BYTES * self.kept * GROUP
        self.indices = self.xp.empty((len(over.rows), k), dtype=np.int64)
        self.values = self.xp.empty((len(over.rows), k), dtype=np.float32)

    def arrays(self, band: slice) -> dict[str, Any]:
        """Return the arguments that make the sweep search."""
        maxima = self.xp.empty((band.stop - band.start, self.groups), dtype=np.float32)
        return {"maxima": maxima, "groups": self.groups, "factor": float(self.scale) * LOG2_E}

    def collect(self, band: slice, maxima: Array, *, summed: bool) -> None:
        """Rank the band's candidates.

        If the sweep ``summed`` too, a group's best keeps the value that went into the sum. The
        caller can then exchange it for a better one, which takes half precision's error out.
        """
        xp, each = self.xp, self.xp.arange(len(maxima))[:, None]
        chosen = xp.sort(largest(maxima, self.kept), axis=1)  # so that ties go to the lower column
        candidates = chosen[:, :, None] * GROUP + xp.arange(GROUP, dtype=np.int32)
        candidates = candidates.reshape(len(chosen), -1)
        scores = self.offset[candidates]
        candidates = xp.minimum(candidates, len(self.columns) - 1)  # the padding's offset is -inf
        scores += pair_products(self.rows, self.columns, each + band.start, candidates)
        if summed and not self.rows.layout.split:
            groups, rough = scores.reshape(*chosen.shape, GROUP), maxima[each, chosen][:, :, None]
            is_best = groups == groups.max(axis=2, keepdims=True)
            scores = xp.where(is_best, rough, groups).reshape(scores.shape)
        best = each, largest(scores, self.k)
        self.indices[band], self.values[band] = candidates[best], scores[best]


def _row_shift(log_normalizers: Array) -> Array:
    """Return minus the log-normalisers in base 2, finite for a row of masked columns too."""
    return module_of(log_normalizers).minimum(-LOG2_E * log_normalizers, -LOWEST).astype(np.float32)


def merge(peaks: Array, totals: Array) -> Array:
    """Return the natural log-sum-exp from each chunk's peak and total."""
    xp = module_of(peaks)
    top = peaks.max(axis=0)
    totals *= xp.exp2(peaks - top)
    return (xp.log2(totals.sum(axis=0, dtype=np.float64)) + top) / LOG2_E
