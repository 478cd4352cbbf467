"""The tile contract for sparse vectors, in SciPy. Only the making of products differs."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from hnn_dist.csr import in_columns, reduce_rows
from hnn_dist.kernels.arrays import Array
from hnn_dist.kernels.tiles import Packed, TileKernels, slices

_GATHERED_BYTES = 32 << 20


@dataclass(frozen=True)
class PackedSparse(Packed):
    """CSR vectors. When first used as columns, they get an inverted index."""

    def __len__(self) -> int:
        return self.vectors.shape[0]

    def __sizeof__(self) -> int:
        return 2 * (self.vectors.data.nbytes + self.vectors.indices.nbytes) + 8 * len(self)

    @cached_property
    def postings(self) -> Any:
        """The transpose, as CSR: for each dimension, the vectors that have it."""
        return self.aligned(self.vectors).T.tocsr()

    def aligned(self, rows: Any) -> Any:
        """Return CSR rows whose dimensions are numbered as those of :attr:`postings`."""
        return rows if self._used is None else in_columns(rows, self._used)

    @cached_property
    def _used(self) -> np.ndarray | None:
        """The dimensions in use, if they are few among very many, as those of hashed terms are."""
        few = self.vectors.shape[1] > 2 * self.vectors.nnz
        return np.unique(self.vectors.indices) if few else None


@dataclass(frozen=True)
class SparseKernels(TileKernels):
    """Single and double precision on the CPU. A ``dimension`` counts a row's stored entries."""

    def packed_bytes(self, count: int, dimension: int) -> int:
        """Count the vectors, their transpose, and the starts of its lists."""
        return count * (dimension * (2 * self.dtype.itemsize + 16) + 8)

    def pack(self, vectors: Array) -> PackedSparse:
        return PackedSparse(vectors.astype(self.dtype, copy=False))

    def products(self, rows: Packed, columns: Any) -> np.ndarray:
        result = np.empty((len(rows), len(columns)), self.dtype)
        for band in self._cut(rows, columns):
            result[band] = sparse_products(rows.vectors[band], columns)
        return result

    def pair_products(self, rows: Packed, columns: Packed, indices: Array) -> np.ndarray:
        result, k = np.empty(indices.shape, self.dtype), indices.shape[1]
        entries = sum(side.vectors.nnz // max(len(side), 1) + 1 for side in (rows, columns))
        for band in slices(len(rows), min(self.workspace, _GATHERED_BYTES) // (32 * k * entries)):
            left = rows.vectors[np.arange(band.start, band.stop).repeat(k)]
            terms = left * columns.vectors[indices[band].ravel()]
            result[band] = reduce_rows(np.add, terms, terms.data.astype(np.float64)).reshape(-1, k)
        return result

    def _bands(
        self, rows: Packed, columns: Any, offset: Array, scale: float, kept: Array | None = None
    ) -> Iterator[tuple[slice, Array]]:
        offset = offset.astype(self.dtype)
        for band in self._cut(rows, columns):
            some = rows.vectors[band]
            tile = sparse_products(some, columns) if kept is None else kept[band].copy()
            tile *= float(scale)
            tile += offset
            yield band, tile

    def _cut(self, rows: Packed, columns: Packed) -> list[slice]:
        return slices(len(rows), self.workspace // self.least_workspace(len(columns)))


def sparse_products(rows: Any, columns: PackedSparse) -> np.ndarray:
    """Return the inner products of CSR ``rows`` with all ``columns``, as a dense tile."""
    return (columns.aligned(rows) @ columns.postings).toarray()
