"""Search in this process, for a few queries that do not repay a cluster."""

import numpy as np

from hnn_dist.cluster.rows import Portion
from hnn_dist.kernels.arrays import Rows
from hnn_dist.kernels.geometry import Geometry
from hnn_dist.kernels.tiles import TileKernels
from hnn_dist.retrieval.exact import passes
from hnn_dist.retrieval.exact.passes import Arithmetic
from hnn_dist.retrieval.exact.placed import Order, Streamed
from hnn_dist.retrieval.matches import Matches
from hnn_dist.settings import Settings

_CHUNK_BYTES = 4 << 20


class LocalIndex:
    """Searches with the plain kernels, so that nothing is imported or compiled.

    The first search streams the targets, which is quicker than loading them. A second shows that
    more are coming, and keeps them in memory.
    """

    def __init__(self, targets: Rows, geometry: Geometry, settings: Settings) -> None:
        self._targets, self._geometry, self._settings = targets, geometry, settings
        self._held: dict[TileKernels, passes.Targets] = {}

    def search(self, queries: np.ndarray, bias: np.ndarray, k: int) -> Matches:
        """Return the best targets of ``queries``, in the precision that they and the solve need."""
        settings, geometry = self._settings, self._geometry.covering(queries)
        geometry.require_solvable(settings)
        kernels = TileKernels("cpu", "single" if geometry.dtype(settings) == "f4" else "double")
        dimension = self._targets.shape[1]
        whole = _order(self._targets, geometry, kernels)
        if kernels not in self._held:
            self._held[kernels] = Streamed(whole, _CHUNK_BYTES // (4 * dimension))
        elif isinstance(self._held[kernels], Streamed):
            self._held[kernels] = whole.load()
        order = _order(queries, geometry, kernels)
        how = Arithmetic(kernels, geometry.gain, noise=0.0)
        return passes.search(order, self._held[kernels], how, bias, k, settings.temperature)


def _order(rows: Rows, geometry: Geometry, kernels: TileKernels) -> Order:
    span = slice(0, rows.shape[0])
    return Order(Portion([rows], span), span, 1.0, geometry, kernels)
