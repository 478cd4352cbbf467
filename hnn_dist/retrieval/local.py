"""Exact search in this process, for a few queries that do not repay starting a cluster."""

import numpy as np

from hnn_dist.cluster.rows import Portion
from hnn_dist.kernels.arrays import Rows
from hnn_dist.kernels.geometry import Geometry
from hnn_dist.kernels.tiles import TileKernels
from hnn_dist.retrieval.distances.blocks import BlockSpec, KernelConfig
from hnn_dist.retrieval.exact import tasks
from hnn_dist.retrieval.matches import Matches
from hnn_dist.settings import Settings

_CHUNK_BYTES = 4 << 20


class LocalIndex:
    """Searches with the NumPy kernels, so that neither Dask nor Numba is imported.

    The first search streams the targets, which is quicker than loading them. From the second on
    they are kept in memory.
    """

    def __init__(self, targets: Rows, geometry: Geometry, settings: Settings) -> None:
        self._targets, self._geometry, self._settings = targets, geometry, settings
        self._held: dict[TileKernels, tasks.Targets] = {}

    def search(self, queries: np.ndarray, bias: np.ndarray, k: int) -> Matches:
        """Return the best targets of ``queries``, in the precision that they and the solve need."""
        settings, geometry = self._settings, self._geometry.covering(queries)
        geometry.require_solvable(settings)
        kernels = TileKernels("cpu", "single" if geometry.dtype(settings) == "f4" else "double")
        targets = _whole(self._targets, geometry, kernels)
        if kernels not in self._held:
            chunk_rows = _CHUNK_BYTES // (4 * self._targets.shape[1])
            self._held[kernels] = tasks.StreamedTargets(targets, chunk_rows)
        elif isinstance(self._held[kernels], tasks.StreamedTargets):
            self._held[kernels] = targets.load()
        sources = _whole(queries, geometry, kernels)
        config = KernelConfig(kernels, geometry.gain, noise=0.0)
        return tasks.search(sources, self._held[kernels], config, bias, k, settings.temperature)


def _whole(rows: Rows, geometry: Geometry, kernels: TileKernels) -> BlockSpec:
    span = slice(0, rows.shape[0])
    return BlockSpec(Portion([rows], span), span, 1.0, geometry, kernels)
