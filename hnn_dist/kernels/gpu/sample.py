"""The sample of a sweep: from the words that the program marks to compressed sparse rows."""

import math
from typing import Any

import numpy as np

from hnn_dist.kernels.arrays import Array, module_of
from hnn_dist.kernels.gpu.launch import Sweep, pair_products
from hnn_dist.kernels.gpu.panels import Paneled
from hnn_dist.kernels.gpu.shapes import WORD
from hnn_dist.kernels.tiles import SampleSpec, SparseRows, slices

CROWDED = 32
"""The most that a band's sample may hold, in multiples of what rows that sum to 1 would give."""

# Bytes of temporary arrays for one item, with the intermediates that CuPy makes.
_LIST_BYTES = 32
_WORD_BYTES = 96
_ENTRY_BYTES = 96


class Sampler:
    """Collects the entries that a sweep samples from the plan, a band of rows at a time."""

    def __init__(
        self,
        rows: Paneled,
        columns: Paneled,
        sweep: Sweep,
        offset: Array,
        scale: float,
        draw: SampleSpec,
    ) -> None:
        self.xp: Any = module_of(offset)
        self.rows, self.columns, self.offset, self.scale = rows, columns, offset, float(scale)
        self.threshold, (self.lists, self.places) = float(draw.threshold), sweep.lists
        self.row_keys = (draw.row_keys & 0x7FFFFFFF | 1).astype(np.int32)
        self.column_keys = self.xp.zeros(sweep.width, dtype=np.int32)
        self.column_keys[: len(columns)] = draw.column_keys & 0x7FFFFFFF
        words = min(sweep.width // WORD, math.ceil(CROWDED / self.threshold))
        # Half as much again leaves a third of the workspace for turning words into entries.
        self.row_bytes = (
            3 * (self.lists * (8 * self.places + _LIST_BYTES) + _WORD_BYTES * words) // 2
        )
        self.lengths = self.xp.zeros(len(rows) + 1, dtype=np.int64)
        self.entries = [(self.xp.empty(0, dtype=np.int32), self.xp.empty(0, dtype=np.float32))]

    def arrays(self, band: slice) -> dict[str, Any]:
        """Return the arguments that make the sweep draw. Little of ``marks`` is ever touched."""
        lists = (band.stop - band.start) * self.lists
        return {
            "marks": self.xp.empty(lists * self.places, dtype=np.int64),
            "counts": self.xp.empty(lists, dtype=np.int32),
            "rate": 2**31 / self.threshold,
            "row_keys": self.row_keys[band],
            "column_keys": self.column_keys,
        }

    def excess(self, sums: Array) -> Array | None:
        """Return by how much to raise each row's threshold, if these sums would crowd the band.

        Normalisers far too low would sample every pair. A higher threshold is still unbiased.
        """
        xp = self.xp
        if float(xp.minimum(sums, len(self.columns) * self.threshold).mean()) <= CROWDED:
            return None
        return xp.maximum(sums / CROWDED, 1.0)

    def collect(
        self,
        band: slice,
        arrays: dict[str, Any],
        log_normalizers: Array,
        excess: Array | None,
        room: int,
    ) -> None:
        """Compute the band's marked entries in float32. ``room`` is the workspace."""
        xp, (owners, items) = self.xp, self._words(arrays["marks"], arrays["counts"])
        for part in slices(len(items), room // (3 * WORD * _ENTRY_BYTES)):
            which, bits = xp.nonzero((items[part, None] >> xp.arange(WORD)) & 1)
            within, j = owners[part][which], (items[part][which] >> WORD) * WORD + bits
            i = within + band.start
            products = pair_products(self.rows, self.columns, i, j)
            plan = xp.exp(self.offset[j] - log_normalizers[i] + products * self.scale)
            least = self.threshold * (1.0 if excess is None else excess[within])
            self.entries.append((j.astype(np.int32), xp.maximum(plan, least).astype(np.float32)))
            starts = xp.searchsorted(i, xp.arange(band.start, band.stop + 1))
            self.lengths[band.start + 1 : band.stop + 1] += xp.diff(starts)

    def rows_drawn(self) -> SparseRows:
        columns, values = map(self.xp.concatenate, zip(*self.entries, strict=True))
        return SparseRows(self.xp.cumsum(self.lengths), columns, values)

    def _words(self, marks: Array, counts: Array) -> tuple[Array, Array]:
        """Return the row of each item in the lists and the item, in row-major order."""
        xp, ends = self.xp, self.xp.cumsum(counts, dtype=np.int64)
        numbers = xp.arange(int(ends[-1]))
        if not len(numbers):
            return numbers, numbers
        lists = xp.searchsorted(ends, numbers, side="right")
        items = marks[lists * self.places + numbers - (ends - counts)[lists]]
        owners = lists // self.lists
        order = xp.argsort(owners << WORD | items >> WORD)
        return owners[order], items[order]
