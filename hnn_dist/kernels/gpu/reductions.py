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
from hnn_dist.kernels.gpu.shapes import GROUP, WORD, TileShape
from hnn_dist.kernels.tiles import Draw, SparseRows, slices

LOG2_E = math.log2(math.e)

# Bytes of temporary arrays for one item, with the intermediates that CuPy makes.
_CHUNK_BYTES = 32
CANDIDATE_BYTES = 48
_WORD_BYTES = 16
_MARKED_WORD_BYTES = 16 * WORD
_ENTRY_BYTES = 80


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

    def column_mass(self, offset: Array, scale: float, weights: Array, normaliser: Array) -> Array:
        """Sum ``weights[i] * exp(L[i, j] - normaliser[i])`` over the rows; no weight is negative.

        This is the same sweep with the two sides exchanged. Its terms are at most the weights, so
        it needs no running maximum.
        """
        share = self.xp.log2(weights.astype(np.float64)) - normaliser * LOG2_E
        sweep = Sweep(self.columns, self.rows, self.shape, share, scale * LOG2_E)
        lift = (offset * LOG2_E).astype(np.float32)
        mass = self.xp.empty(len(self.columns), dtype=np.float64)
        for band in self._bands(len(self.columns), _CHUNK_BYTES * sweep.chunks):
            totals = sweep.partials(band)
            sweep.run(band, lift=lift[band], totals=totals)
            mass[band] = totals.sum(axis=0, dtype=np.float64)
        return mass

    def sample(self, offset: Array, scale: float, normaliser: Array, draw: Draw) -> SparseRows:
        """Mark the drawn entries with one bit each in a sweep, then compute those alone."""
        xp = self.xp
        sweep = Sweep(
            self.rows, self.columns, self.shape.roomier(), offset * LOG2_E, scale * LOG2_E
        )
        lift = (31 - math.log2(draw.threshold) - normaliser * LOG2_E).astype(np.float32)
        row_keys = (draw.row_keys & 0x7FFFFFFF).astype(np.int32)
        column_keys = xp.zeros(sweep.width, dtype=np.int32)
        column_keys[: len(self.columns)] = draw.column_keys & 0x7FFFFFFF
        words = sweep.width // WORD
        expected = min(len(self.columns), math.ceil(1 / draw.threshold))
        row_bytes = _WORD_BYTES * words + _MARKED_WORD_BYTES * min(words, expected)
        parts = []
        for band in self._bands(len(self.rows), row_bytes + _ENTRY_BYTES * expected):
            marks = xp.empty((band.stop - band.start, words), dtype=np.int32)
            sweep.run(
                band, lift=lift[band], marks=marks, row_keys=row_keys[band], column_keys=column_keys
            )
            i, j = _marked(marks)
            i += band.start
            products = pair_products(self.rows, self.columns, i, j)
            plan = xp.exp(offset[j] - normaliser[i] + products * float(scale))
            counts = xp.diff(xp.searchsorted(i, xp.arange(band.start, band.stop + 1)))
            values = xp.maximum(plan, draw.threshold).astype(np.float32)
            parts.append((counts, j.astype(np.int32), values))
        counts, indices, values = (xp.concatenate(part) for part in zip(*parts, strict=True))
        starts = xp.concatenate([xp.zeros(1, dtype=np.int64), xp.cumsum(counts)])
        return SparseRows(starts, indices, values)

    def top_k(self, offset: Array, k: int, scale: float | None = None) -> tuple[Array, ...]:
        """Return the columns and values, and with ``scale`` the log-sum-exp from the same sweep.

        A row's k best columns lie in the k groups whose maxima are largest. The sweep therefore
        keeps only those maxima, at a cost that does not depend on the data, and the columns of
        the k best groups are scored again in float32.
        """
        xp, m = self.xp, len(self.rows)
        shape = self.shape if scale is None else self.shape.roomier()
        sweep = Sweep(self.rows, self.columns, shape, offset, 1.0)
        groups = sweep.width // GROUP
        kept = min(k, groups)
        exact_offset = sweep.padded(offset)
        indices = xp.empty((m, k), dtype=np.int64)
        values = xp.empty((m, k), dtype=np.float32)
        total = xp.empty(m, dtype=np.float64)
        row_bytes = 4 * groups + CANDIDATE_BYTES * kept * GROUP + _CHUNK_BYTES * sweep.chunks
        for band in self._bands(m, row_bytes):
            maxima = xp.empty((band.stop - band.start, groups), dtype=np.float32)
            if scale is None:
                sweep.run(band, maxima=maxima)
            else:
                factor = float(scale) * LOG2_E
                peaks, totals = sweep.partials(band), sweep.partials(band)
                sweep.run(band, maxima=maxima, peaks=peaks, totals=totals, factor=factor)
                total[band] = merge(peaks, totals)
            each = xp.arange(len(maxima))[:, None]
            chosen = xp.sort(largest(maxima, kept), axis=1)  # so that ties go to the lower column
            rough = maxima[each, chosen].astype(np.float64)
            del maxima
            candidates, scores = self._score_groups(chosen, band, exact_offset)
            best = each, largest(scores, k)
            indices[band], values[band] = candidates[best], scores[best]
            if scale is not None and not self.rows.layout.split:
                exact = scores.reshape(*chosen.shape, GROUP).max(axis=2).astype(np.float64)
                total[band] = _exchange(total[band], rough * scale, exact * scale)
        return (indices, values) if scale is None else (indices, values, total)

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

    def _score_groups(self, groups: Array, band: slice, offset: Array) -> tuple[Array, Array]:
        """Return the columns of each row's groups, and their values in float32."""
        xp = self.xp
        candidates = groups[:, :, None] * GROUP + xp.arange(GROUP, dtype=np.int32)
        candidates = candidates.reshape(len(groups), -1)
        scores = offset[candidates]
        candidates = xp.minimum(candidates, len(self.columns) - 1)  # the padding's offset is -inf
        owners = xp.arange(band.start, band.stop)[:, None]
        scores += pair_products(self.rows, self.columns, owners, candidates)
        return candidates, scores

    def _bands(self, count: int, row_bytes: int) -> list[slice]:
        size = self.workspace // row_bytes
        return slices(count, size - size % self.shape.rows or size)


def merge(peaks: Array, totals: Array) -> Array:
    """Return the natural log-sum-exp from each chunk's peak and total."""
    xp = module_of(peaks)
    top = peaks.max(axis=0)
    totals *= xp.exp2(peaks - top)
    return (xp.log2(totals.sum(axis=0, dtype=np.float64)) + top) / LOG2_E


def _exchange(total: Array, old: Array, new: Array) -> Array:
    """Replace some terms of each row's log-sum-exp.

    The best columns dominate the sum. With their float32 values in it, half precision leaves
    almost no trace in the probabilities.
    """
    xp = module_of(total)
    base = xp.maximum(total, np.finfo(np.float32).min)[:, None]
    rest = xp.maximum(1 - xp.exp(old - base).sum(axis=1), 0.0)
    return total + xp.log(rest + xp.exp(new - base).sum(axis=1))


def _marked(marks: Array) -> tuple[Array, Array]:
    """Return the row and column of each set bit, in row-major order."""
    xp = module_of(marks)
    rows, words = xp.nonzero(marks)
    which, bits = xp.nonzero((marks[rows, words][:, None] >> xp.arange(WORD, dtype=np.int32)) & 1)
    return rows[which], words[which] * WORD + bits
