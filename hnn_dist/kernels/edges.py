"""Arithmetic on listed pairs of a row and a column, and the search that lists the near ones.

:class:`EdgeKernels` is the reference. The tuned CPU and GPU versions subclass it and pass the same
tests.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from hnn_dist.kernels.arrays import Array, module_of
from hnn_dist.kernels.pool import DevicePool
from hnn_dist.kernels.tiles import TileKernels, slices

_GATHERED_BYTES = 64 << 20


class Edges(NamedTuple):
    """Distinct pairs sorted by row, in int32. Row ``i`` has ``starts[i]:starts[i + 1]``."""

    starts: Array
    rows: Array
    columns: Array

    @classmethod
    def of(cls, rows: Array, columns: Array, count: int) -> "Edges":
        """Index pairs that are sorted already, for ``count`` rows."""
        xp = module_of(rows)
        starts = xp.searchsorted(rows, xp.arange(count + 1, dtype=rows.dtype))
        return cls(*(part.astype(np.int32) for part in (starts, rows, columns)))


class Pattern(NamedTuple):
    """A sparsity pattern ``ahead`` and its transpose ``behind``, of the entries ``order``."""

    ahead: Edges
    behind: Edges
    order: Array

    @classmethod
    def of(cls, rows: Array, columns: Array, shape: tuple[int, int]) -> tuple["Pattern", Array]:
        """Return the pattern of some pairs, and the place of each of them in ``ahead``."""
        xp, (m, n) = module_of(rows), shape
        keys, places = xp.unique(rows.astype(np.int64) * n + columns, return_inverse=True)
        rows, columns = keys // n, keys % n
        order = xp.argsort(columns * m + rows)
        behind = Edges.of(columns[order], rows[order], n)
        return cls(Edges.of(rows, columns, m), behind, order), places


@dataclass(frozen=True)
class EdgeKernels:
    """The plain kernels. Arguments and results are arrays on the pool's device."""

    pool: DevicePool

    def products(self, x: Array, y: Array, rows: Array, columns: Array) -> Array:
        """Return ``x[rows[e]] . y[columns[e]]``."""
        result = self.pool.xp.empty(len(rows), dtype=x.dtype)
        for band in slices(len(rows), _GATHERED_BYTES // x[0].nbytes):
            result[band] = (x[rows[band]] * y[columns[band]]).sum(axis=1)
        return result

    def add_product(
        self, out: Array, edges: Edges, values: Array, panel: Array, band: slice
    ) -> None:
        """Add the rows ``band`` of ``S @ panel`` to ``out``. ``S`` has ``values`` at ``edges``."""
        starts = edges.starts[band.start : band.stop + 1]
        some = slice(int(starts[0]), int(starts[-1]))
        parts = values[some], edges.columns[some], starts - some.start
        out += sparse.csr_array(parts, shape=(len(out), len(panel))) @ panel

    def row_sums(self, edges: Edges, values: Array) -> Array:
        """Return the float64 sum of each row of that ``S``."""
        return self.pool.xp.bincount(edges.rows, values, len(edges.starts) - 1)

    def nearest(self, tiles: TileKernels, x: Array, y: Array, costs: Array, k: int) -> Array:
        """Return each row's ``k`` columns of least ``costs[j] - x[i] . y[j]``, in any order.

        They are as exact as the precision of ``tiles``.
        """
        columns, k = tiles.pack(y), min(k, y.shape[0])
        return self.pool.fill(
            self.pool.xp.empty((x.shape[0], k), dtype=np.int32),
            lambda band: tiles.top_k(tiles.pack(x[band]), columns, -costs, k)[0],
        )

    def nearest_both_ways(
        self, tiles: TileKernels, x: Array, y: Array, costs: tuple[Array, Array], k: int
    ) -> tuple[Array, Array]:
        """Return :meth:`nearest` for the rows and for the columns, given the costs of each.

        The farther half of a list may be less exact.
        """
        return self.nearest(tiles, x, y, costs[1], k), self.nearest(tiles, y, x, costs[0], k)
