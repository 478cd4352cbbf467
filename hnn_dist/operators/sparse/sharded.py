"""The operator ``(I + D1) X (I + D2)^T / 4`` of TI-LSA, sharded over the workers.

``X`` and its transpose are each cut into bands of rows with equal non-zeros, so both products
gather and no partial sums cross the network. A product is two rounds of tasks. In the first, each
shard applies one dictionary to the columns that it touches, then its band of ``X``. In the second,
the owner of each piece of the result applies the other dictionary. A task waits only for the
pieces that it reads.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Protocol

import numpy as np
from scipy import sparse

from hnn_dist.kernels import sparse as kernels
from hnn_dist.kernels.arrays import Array
from hnn_dist.operators.sparse.blocks import Block, Partition, Product
from hnn_dist.runtime.executor import Remote, Runtime

_ROW_COST = 4
"""What a row costs a product beyond its entries, in non-zeros."""


class SparseRows(Protocol):
    """A sparse matrix from which a worker can take a band of rows."""

    @property
    def row_sizes(self) -> np.ndarray:
        """The number of non-zeros in each row."""

    def band(self, start: int, stop: int) -> Callable[[], sparse.csr_array]:
        """Return a function that can be sent to a worker, and gives those rows there."""


class RowsInMemory:
    """The :class:`SparseRows` of a SciPy matrix in CSR or CSC form."""

    def __init__(self, matrix: Any) -> None:
        self._matrix = matrix
        by_rows = matrix.format == "csr"
        self.row_sizes = (
            np.diff(matrix.indptr)
            if by_rows
            else np.bincount(matrix.indices, minlength=matrix.shape[0])
        )

    def band(self, start: int, stop: int) -> Callable[[], sparse.csr_array]:
        return _Sent(self._matrix[start:stop])


@dataclass(frozen=True)
class _Sent:
    rows: Any

    def __call__(self) -> sparse.csr_array:
        return sparse.csr_array(self.rows)


class ShardedMatrix:
    """``X`` on the workers. Several operators can share it.

    Parameters
    ----------
    rows, columns : SparseRows
        ``X`` and its transpose.
    """

    def __init__(self, runtime: Runtime, rows: SparseRows, columns: SparseRows) -> None:
        self.runtime = runtime
        self.shape = (len(rows.row_sizes), len(columns.row_sizes))
        self.nonzeros = int(rows.row_sizes.sum())
        self.forward, self.backward = _Shards(runtime, rows), _Shards(runtime, columns)

    @classmethod
    def from_scipy(cls, runtime: Runtime, matrix: Any) -> "ShardedMatrix":
        """Shard a float32 or float64 matrix that the driver holds."""
        matrix = sparse.csr_array(matrix)
        return cls(runtime, RowsInMemory(matrix), RowsInMemory(matrix.T))


class InvariantOperator:
    """``(I + D1) X (I + D2)^T / 4`` as an :class:`~hnn_dist.operators.sparse.blocks.Operator`.

    A map of None stands for the identity, so with neither the operator is ``X``: plain LSA.
    """

    def __init__(
        self, matrix: ShardedMatrix, word_map: Any = None, context_map: Any = None
    ) -> None:
        runtime = matrix.runtime
        self.left, self.right = (
            Partition(runtime, balanced_bounds(np.ones(size), runtime.slots))
            for size in matrix.shape
        )
        words = _average_with_identity(word_map, self.left.size)
        contexts = _average_with_identity(context_map, self.right.size)
        self._forward = _Chain(runtime, self.left, words, matrix.forward, contexts, self.right)
        self._backward = _Chain(runtime, self.right, contexts, matrix.backward, words, self.left)
        held = matrix.forward.bytes + matrix.backward.bytes
        self.memory = float(runtime.memory * runtime.workers - held)

    def multiply(self, block: Block) -> Product:
        return self._forward.apply(block)

    def multiply_transposed(self, block: Block) -> Product:
        return self._backward.apply(block)


def warm_up(runtime: Runtime) -> None:
    """Have every worker compile the kernels of Lanczos, or load them from its cache."""
    runtime.wait(runtime.map(kernels.warm_up, [runtime.device] * runtime.workers))


def balanced_bounds(costs: np.ndarray, parts: int) -> tuple[int, ...]:
    """Cut positions into at most ``parts`` ranges, none empty, of about equal total cost."""
    middles = np.cumsum(costs) - costs / 2
    cuts = np.searchsorted(middles, costs.sum() * np.arange(1, parts) / parts)
    return tuple(np.unique([0, *cuts, len(costs)]).tolist())


@dataclass(frozen=True)
class _Shard:
    """A band of rows, cut down to the range of columns that it touches."""

    matrix: kernels.Matrix
    columns: range

    def __sizeof__(self) -> int:
        return _bytes(self.matrix)


class _Shards:
    def __init__(self, runtime: Runtime, rows: SparseRows) -> None:
        self.bounds = balanced_bounds(rows.row_sizes + _ROW_COST, runtime.slots)
        self.remotes = [
            runtime.submit(_load_shard, rows.band(start, stop), runtime.device, home=i)
            for i, (start, stop) in enumerate(pairwise(self.bounds))
        ]
        facts = runtime.gather(runtime.map(_describe, self.remotes))
        self.columns = [columns for columns, _ in facts]
        self.bytes = sum(size for _, size in facts)


@dataclass(frozen=True)
class _Mixer:
    """Some rows of a map, cut by columns to match the pieces that they read."""

    rows: int
    terms: list[kernels.Matrix]

    def __sizeof__(self) -> int:
        return sum(map(_bytes, self.terms))


class _Chain:
    """``after @ X @ before.T``, from blocks of ``source`` to blocks of ``target``."""

    def __init__(
        self,
        runtime: Runtime,
        target: Partition,
        after: sparse.csr_array,
        shards: _Shards,
        before: sparse.csr_array,
        source: Partition,
    ) -> None:
        self._runtime, self._shards = runtime, shards.remotes
        outputs = [range(start, stop) for start, stop in pairwise(target.bounds)]
        self._before = _place_mixers(runtime, before.T.tocsr(), shards.columns, source.bounds)
        self._after = _place_mixers(runtime, after, outputs, shards.bounds)

    def apply(self, block: Block) -> Product:
        inputs = _with_pieces(self._before, block.pieces)
        parts = [[shard, *each] for shard, each in zip(self._shards, inputs, strict=True)]
        bands = self._runtime.map(_multiply_shard, parts)
        return Product(_mix, _with_pieces(self._after, bands), block.width)


def _average_with_identity(dictionary: Any, size: int) -> sparse.csr_array:
    identity = sparse.eye_array(size, dtype=np.float32, format="csr")
    return identity if dictionary is None else 0.5 * (identity + sparse.csr_array(dictionary))


def _place_mixers(
    runtime: Runtime, matrix: sparse.csr_array, wanted: list[range], bounds: tuple[int, ...]
) -> list[tuple[Remote, list[int]]]:
    """Return a mixer for each range of rows, and which of the pieces in ``bounds`` it reads."""
    shared = runtime.share(matrix)
    mixers = []
    for home, rows in enumerate(wanted):
        touched = matrix.indices[matrix.indptr[rows.start] : matrix.indptr[rows.stop]]
        # A mixer of zeros still reads one piece, to learn the width and type of the block.
        reads = np.flatnonzero(np.histogram(touched, np.subtract(bounds, 0.5))[0]).tolist() or [0]
        spans = [range(bounds[i], bounds[i + 1]) for i in reads]
        mixers.append((runtime.submit(_cut, shared, rows, spans, runtime.device, home=home), reads))
    return mixers


def _with_pieces(mixers: list[tuple[Remote, list[int]]], pieces: list[Remote]) -> list[list[Any]]:
    return [[mixer, *(pieces[i] for i in reads)] for mixer, reads in mixers]


def _load_shard(read: Callable[[], sparse.csr_array], device: str) -> _Shard:
    band = read()
    columns = range(band.indices.min(), band.indices.max() + 1) if band.nnz else range(1)
    indices = band.indices - columns.start if columns.start else band.indices
    trimmed = sparse.csr_array((band.data, indices, band.indptr), (band.shape[0], len(columns)))
    return _Shard(kernels.to_device(trimmed, device), columns)


def _describe(shard: _Shard) -> tuple[range, int]:
    return shard.columns, _bytes(shard.matrix)


def _cut(matrix: sparse.csr_array, rows: range, spans: list[range], device: str) -> _Mixer:
    band = matrix[rows.start : rows.stop]
    return _Mixer(len(rows), [kernels.to_device(band[:, s.start : s.stop], device) for s in spans])


def _mix(mixer: _Mixer, *panels: Array) -> Array:
    result = kernels.zeros((mixer.rows, panels[0].shape[1]), like=panels[0])
    for term, panel in zip(mixer.terms, panels, strict=True):
        kernels.add_product(result, term, panel)
    return result


def _multiply_shard(part: list[Any]) -> Array:
    shard, mixer, *panels = part
    mixed = _mix(mixer, *panels)
    result = kernels.zeros((shard.matrix.shape[0], mixed.shape[1]), like=mixed)
    kernels.add_product(result, shard.matrix, mixed)
    return result


def _bytes(matrix: kernels.Matrix) -> int:
    return matrix.data.nbytes + matrix.indices.nbytes + matrix.indptr.nbytes
