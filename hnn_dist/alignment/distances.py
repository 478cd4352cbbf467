"""Distances and nearest neighbours between two sets of vectors that fit on one device."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from hnn_dist.kernels.arrays import Array, to_host
from hnn_dist.kernels.edges import EdgeKernels
from hnn_dist.kernels.geometry import Geometry
from hnn_dist.kernels.pool import ALONE, DevicePool
from hnn_dist.kernels.select import choose_kernels
from hnn_dist.kernels.sparse_tiles import PackedSparse, sparse_products
from hnn_dist.kernels.tiles import Precision, TileKernels
from hnn_dist.settings import Metric, Settings

_SEARCH = Settings(method="nn")
_PAIRS_FOR_HALF = 10**7  # a smaller job would compile half precision only for this search
_WORKSPACE = {"cpu": 32 << 20, "cuda": 512 << 20}


class Nearest(NamedTuple):
    """Each query's nearest vectors and their distances: (queries, k), nearest first."""

    indices: np.ndarray
    distances: np.ndarray

    def scores(self, bias: np.ndarray, rows: slice | np.ndarray = slice(None)) -> np.ndarray:
        """Return ``bias[j] - D[i, j]`` for the listed pairs of some queries."""
        return bias[self.indices[rows]] - self.distances[rows]

    def best(self, bias: np.ndarray, rows: slice | np.ndarray = slice(None)) -> np.ndarray:
        """Return the highest-scoring neighbour of some queries under a bias."""
        ranks = self.scores(bias, rows).argmax(axis=1)
        return self.indices[rows][np.arange(len(ranks)), ranks]


class _Points(NamedTuple):
    """Vectors and per-row terms with ``D[i, j] = costs[i] + costs[j] - gain * x[i] . y[j]``."""

    vectors: Array
    costs: Array

    def take(self, rows: slice | np.ndarray) -> "_Points":
        return _Points(self.vectors[rows], self.costs[rows])


@dataclass(frozen=True)
class PairwiseDistances:
    """The (m, n) distance matrix ``D``, evaluated on demand within one task.

    *Candidates* are an (m, k) int32 array of target rows, on the device.
    """

    pool: DevicePool
    geometry: Geometry
    sources: _Points
    targets: _Points

    @classmethod
    def of(
        cls, sources: Array, targets: Array, metric: Metric, pool: DevicePool = ALONE
    ) -> "PairwiseDistances":
        """Prepare vectors that are on the pool's device, in a precision that can rank them."""
        geometry = Geometry.of(metric, sources, targets)
        geometry.require_solvable(_SEARCH)
        dtype, xp = geometry.dtype(_SEARCH), pool.xp

        def prepared(rows: Array) -> _Points:
            if geometry.is_sparse:
                return _Points(*geometry.prepare(rows.astype(dtype, copy=False)))
            side = _Points(xp.empty(rows.shape, dtype=dtype), xp.empty(len(rows), dtype=np.float64))

            def write(band: slice) -> None:
                some = rows[band].astype(dtype, copy=False)
                side.vectors[band], side.costs[band] = geometry.prepare(some)

            pool.bands(write, len(rows))
            return side

        return cls(pool, geometry, prepared(sources), prepared(targets))

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.sources.costs), len(self.targets.costs)

    @cached_property
    def kernels(self) -> EdgeKernels:
        """The kernels for sparse sets of pairs on this device."""
        if self.pool.device == "cuda":
            from hnn_dist.kernels.gpu.edges import DeviceEdgeKernels

            return DeviceEdgeKernels(self.pool)
        from hnn_dist.kernels.cpu.edges import CompiledEdgeKernels

        return CompiledEdgeKernels(self.pool)

    def transposed(self) -> "PairwiseDistances":
        """Return the distances from the targets to the sources."""
        return replace(self, sources=self.targets, targets=self.sources)

    def select_sources(self, rows: np.ndarray) -> "PairwiseDistances":
        """Return some rows of ``D``."""
        return replace(self, sources=self.sources.take(rows))

    def dense(self) -> Array:
        """Return all of ``D`` as an array on the device. Use it only for few sources."""
        (x, x_costs), (y, y_costs), xp = self.sources, self.targets, self.pool.xp
        result = xp.empty(self.shape, dtype=x.dtype)

        def write(band: slice) -> None:
            sparse = self.geometry.is_sparse
            tile = sparse_products(x, PackedSparse(y[band])) if sparse else x @ y[band].T
            tile *= -self.geometry.gain
            tile += x_costs.astype(x.dtype)[:, None]
            tile += y_costs[band].astype(x.dtype)
            xp.maximum(tile, 0, out=result[:, band])

        self.pool.bands(write, len(y_costs))
        return result

    def candidates(self, k: int) -> Array:
        """Return each source's ``k`` nearest targets, up to the rounding of half precision."""
        x, y = self.sources, self.targets
        costs = y.costs / self.geometry.gain
        return self.kernels.nearest(self._tiles, x.vectors, y.vectors, costs, k)

    def candidates_both_ways(self, k: int) -> tuple[Array, Array]:
        """Return :meth:`candidates`, and those of :meth:`transposed`."""
        x, y = self.sources, self.targets
        costs = x.costs / self.geometry.gain, y.costs / self.geometry.gain
        return self.kernels.nearest_both_ways(self._tiles, x.vectors, y.vectors, costs, k)

    def nearest_among(self, candidates: Array, k: int) -> Nearest:
        """Rank each source's candidates exactly, and keep ``k``. Ties go to the lower row."""
        (x, x_costs), y_costs, xp = self.sources, self.targets.costs, self.pool.xp
        kernels, tiles = self.kernels, self._tiles if self.geometry.is_sparse else None

        def products_of(band: slice, columns: Array) -> Array:
            y = self.targets.vectors
            if tiles:
                return tiles.pair_products(tiles.pack(x[band]), tiles.pack(y), columns)
            rows = xp.repeat(xp.arange(band.start, band.stop, dtype=np.int32), columns.shape[1])
            return kernels.products(x, y, rows, columns.ravel()).reshape(columns.shape)

        def rank(band: slice) -> tuple[np.ndarray, np.ndarray]:
            columns = xp.sort(candidates[band], axis=1)
            products = products_of(band, columns)
            distances = x_costs[band, None] + y_costs[columns] - self.geometry.gain * products
            order = xp.argsort(distances, axis=1, kind="stable")[:, :k]
            columns, distances = (xp.take_along_axis(a, order, 1) for a in (columns, distances))
            return to_host(columns).astype(np.int64), to_host(distances).astype(x.dtype)

        indices, distances = zip(*self.pool.bands(rank, len(x_costs)), strict=True)
        return Nearest(np.concatenate(indices), np.concatenate(distances))

    @property
    def _tiles(self) -> TileKernels:
        precision: Precision = "half" if math.prod(self.shape) >= _PAIRS_FOR_HALF else "single"
        if self.sources.vectors.dtype == np.float64:
            precision = "double"
        device = self.pool.device
        return choose_kernels(device, precision, _WORKSPACE[device], self.geometry.is_sparse)
