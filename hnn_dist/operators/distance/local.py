"""Search in this process, for a few queries that do not repay a cluster."""

from dataclasses import replace

import numpy as np

from hnn_dist.kernels.arrays import Rows
from hnn_dist.kernels.tiles import TileKernels
from hnn_dist.operators.distance import passes
from hnn_dist.operators.distance.geometry import Geometry
from hnn_dist.operators.distance.matches import Matches
from hnn_dist.operators.distance.passes import Arithmetic
from hnn_dist.operators.distance.placed import Order, Streamed

_CHUNK_BYTES = 4 << 20


class LocalIndex:
    """Searches with the plain kernels, so that nothing is imported or compiled.

    The first search streams the targets, which is quicker than loading them. A second shows that
    more are coming, and keeps them in memory.
    """

    def __init__(self, targets: Rows, geometry: Geometry) -> None:
        kernels, span = TileKernels(), slice(0, targets.shape[0])
        self._whole, self._searches = Order(targets, span, span, 1.0, geometry, kernels), 0
        chunk_rows = max(_CHUNK_BYTES // (4 * targets.shape[1]), 1)
        self._targets: passes.Targets = Streamed(self._whole, chunk_rows)
        self._how = Arithmetic(kernels, geometry.gain, noise=0.0)

    def search(
        self, queries: np.ndarray, bias: np.ndarray, k: int, epsilon: float | None
    ) -> Matches:
        """Return the best targets of ``queries``."""
        self._searches += 1
        if self._searches == 2:
            self._targets = self._whole.load()
        order = replace(self._whole, rows=queries, index=slice(None), span=slice(0, len(queries)))
        return passes.search(order, self._targets, self._how, bias, k, epsilon)
