"""The edge contract on a GPU: nothing is gathered, and nothing is added atomically."""

from dataclasses import dataclass

import numpy as np

from hnn_dist.kernels.arrays import Array
from hnn_dist.kernels.edges import EdgeKernels, Edges
from hnn_dist.kernels.gpu import sparse


@dataclass(frozen=True)
class DeviceEdgeKernels(EdgeKernels):
    """Edges are compressed sparse rows already, so the sparse product takes them as they are."""

    def add_product(
        self, out: Array, edges: Edges, values: Array, panel: Array, band: slice
    ) -> None:
        starts = edges.starts[band.start : band.stop + 1]
        sparse.add_rows(out, starts, edges.columns, values, panel)

    def row_sums(self, edges: Edges, values: Array) -> Array:
        xp = self.pool.xp
        sums, first = xp.zeros((len(edges.starts) - 1, 1)), xp.zeros_like(edges.columns)
        sparse.add_rows(sums, edges.starts, first, values.astype(np.float64), xp.ones((1, 1)))
        return sums[:, 0]
