"""Sinkhorn's half-steps on some rows of a sparse sample of the plan. All sums repeat to the bit."""

from importlib import import_module

import numpy as np

from hnn_dist.kernels.arrays import Array, module_of
from hnn_dist.kernels.tiles import SparseRows


class CompiledSample:
    """In main memory, where both sums of a row are taken while it is in the cache."""

    def __init__(self, rows: SparseRows) -> None:
        self._rows, self._kernels = rows, import_module("hnn_dist.kernels.cpu.sampled")

    def row_sums(self, factors: Array) -> Array:
        """Return ``sample @ factors``."""
        return self._kernels.row_sums(*self._rows, factors)

    def add_columns(self, out: Array, factors: Array, weights: Array) -> None:
        """Add ``weights / row_sums(factors) @ sample`` to ``out``, but no empty row."""
        self._kernels.add_columns(out, *self._rows, factors, weights)


class DeviceSample:
    """The same on a GPU. It holds the transpose too, because atomic sums would not repeat."""

    def __init__(self, rows: SparseRows, columns: int) -> None:
        parts = rows.values, rows.columns, rows.starts.astype(np.int32)
        shape = len(rows.starts) - 1, columns
        self._matrix = import_module("cupyx.scipy.sparse").csr_matrix(parts, shape=shape)
        self._transpose = self._matrix.T.tocsr()
        self._add_product = import_module("hnn_dist.kernels.gpu.sparse").add_product

    def row_sums(self, factors: Array) -> Array:
        sums = module_of(factors).zeros((self._matrix.shape[0], 1))
        self._add_product(sums, self._matrix, factors[:, None])
        return sums[:, 0]

    def add_columns(self, out: Array, factors: Array, weights: Array) -> None:
        sums = self.row_sums(factors)
        shares = weights / module_of(sums).where(sums > 0, sums, 1.0)
        self._add_product(out[:, None], self._transpose, shares[:, None])


def for_rounds(rows: SparseRows, columns: int) -> CompiledSample | DeviceSample:
    """Prepare a sample of so many columns, on the device where it is."""
    return CompiledSample(rows) if module_of(rows.values) is np else DeviceSample(rows, columns)
