"""The operator ``(I + D1) X (I + D2)^T / 4`` of TI-LSA, sharded by rows over workers.

Each of its three sparse factors is cut into bands of rows, and so is each one's transpose, so no
partial sums cross the network. In a product a worker sends each peer just the rows of the block
that the peer's band reads, and multiplies its own rows while they travel. The languages lie one
after another, so a band of ``X`` reads only from the workers that hold its language.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import pairwise
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
from scipy import sparse

from hnn_dist.cluster.communicator import Communicator
from hnn_dist.embedding.svd.blocks import Block, Operator, Partition, Worker, own_rows
from hnn_dist.kernels import sparse as kernels

_ROW_COST = 4
"""What a row costs a product beyond its entries, in non-zeros."""

_ROW_BYTES = 128  # of a usual block

_READS_TO_ROUND = 16
"""Rounding a row of a block costs what some 16 reads of it then save."""

_STRIPS_A_THREAD = 4
"""Several strips a thread balance the load, which cache misses make uneven."""

_VECTOR_SLACK, _MATRIX_SLACK = 0.03, 0.2
"""The part of a worker's share by which a cut may move, to fall between two languages.

A cut through a language of ``X`` has all its rows of every block exchanged, which takes about as
long as their product.
"""

Reader = Callable[[], sparse.csr_array]


class SparseRows(Protocol):
    """A sparse matrix from which a worker can take a band of rows."""

    @property
    def row_sizes(self) -> np.ndarray:
        """The number of non-zeros in each row."""

    def band(self, start: int, stop: int) -> Reader:
        """Return a function that can be sent to a worker, and gives those rows there."""


class RowsInMemory:
    """The :class:`SparseRows` of a SciPy matrix in CSR or CSC form."""

    def __init__(self, matrix: Any) -> None:
        self._matrix = matrix
        self.row_sizes = (
            np.diff(matrix.indptr)
            if matrix.format == "csr"
            else np.bincount(matrix.indices, minlength=matrix.shape[0])
        )

    def band(self, start: int, stop: int) -> Reader:
        return self._matrix[start:stop].tocsr


class Cut(NamedTuple):
    """A worker's band of one factor, unread, and the row bounds of the block that it multiplies."""

    strips: list[Reader]
    source: tuple[int, ...]


@dataclass(frozen=True)
class Shard:
    """All that one worker needs of the operator. A factor of None does nothing."""

    left: tuple[int, ...]
    right: tuple[int, ...]
    forward: tuple[Cut | None, ...]
    backward: tuple[Cut | None, ...]

    def open(
        self, comm: Communicator, memory: float = np.inf, via_driver: bool = False
    ) -> Operator:
        """Read the bands. ``memory`` is the bytes that one worker may hold.

        Those of ``X`` are read ``via_driver`` if the worker cannot open their files.
        """
        worker = Worker(comm)

        def factors(first: Cut | None, core: Any, last: Cut | None) -> tuple[_Band, ...]:
            if via_driver:
                strips = comm.call(partial(_read, core.strips), on_driver=True)
                core = core._replace(strips=[strip.tocsr for strip in strips])
            return tuple(_Band(worker, cut) for cut in (first, core, last) if cut)

        forward, backward = factors(*self.forward), factors(*self.backward)
        held = worker.gather(sum(band.bytes for band in forward + backward)).sum()
        left, right = Partition(worker, self.left), Partition(worker, self.right)
        return Operator(left, right, forward, backward, memory * comm.size - held)


def _read(strips: list[Reader]) -> list[sparse.csr_array]:
    return [read() for read in strips]


@dataclass(frozen=True)
class InvariantMatrix:
    """``(I + D1) X (I + D2)^T / 4`` on the driver, ready to be sharded over any workers.

    Attributes
    ----------
    rows, columns : SparseRows
        ``X`` and its transpose.
    word_map, context_map : sparse matrices, optional
        None stands for the identity, so with neither the operator is ``X``: plain LSA.
    seams : sequence of int
        Where one diagonal block of ``X`` ends and the next begins.
    origin : optional
        All that a stored ``X`` was made from, as :meth:`Context.checkpoint` takes it.
    """

    rows: SparseRows
    columns: SparseRows
    word_map: Any = None
    context_map: Any = None
    seams: Sequence[int] = ()
    origin: object = None

    @classmethod
    def of(cls, matrix: Any, word_map: Any = None, context_map: Any = None) -> Self:
        """Take a float32 or float64 ``X`` that the driver holds."""
        matrix = sparse.csr_array(matrix)
        return cls(RowsInMemory(matrix), RowsInMemory(matrix.T), word_map, context_map)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows.row_sizes), len(self.columns.row_sizes)

    @property
    def nonzeros(self) -> int:
        return int(self.rows.row_sizes.sum())

    @property
    def identity(self) -> tuple:
        """What identifies the operator to a checkpoint."""
        maps = self.word_map, self.context_map
        return self.origin, [None if m is None else (m.indptr, m.indices, m.data) for m in maps]

    def with_dictionary(self, dictionary: sparse.csr_array | None) -> Self:
        """Return the operator in which one dictionary matrix is both ``D1`` and ``D2``."""
        return replace(self, word_map=dictionary, context_map=dictionary)

    def alone(self) -> Operator:
        """Return the whole operator, for this thread."""
        return self.shard(0, 1, 1).open(Communicator())

    def shard(self, rank: int, size: int, threads: int) -> Shard:
        """Return the part of one of ``size`` workers, in strips for its threads.

        Vectors are cut into equal rows and ``X`` into equal non-zeros, since the dense and the
        sparse work each end in a wait for the slowest worker.
        """
        left, right = (self._bounds(np.ones(length), size, _VECTOR_SLACK) for length in self.shape)
        strips = _STRIPS_A_THREAD * threads if threads > 1 else 1

        def cut(matrix: SparseRows, bounds: tuple[int, ...], source: tuple[int, ...]) -> Cut:
            rows = own_rows(bounds, rank)
            ends = np.add(balanced_bounds(matrix.row_sizes[rows] + _ROW_COST, strips), rows.start)
            return Cut([matrix.band(*pair) for pair in pairwise(ends.tolist())], source)

        def chain(after: Any, target: Any, core: SparseRows, before: Any, source: Any) -> tuple:
            bands = self._bounds(core.row_sizes + _ROW_COST, size, _MATRIX_SLACK)
            # Where each band is whole languages, the map before it delivers all that it reads.
            middle = bands if before and size > 1 and {*bands[1:-1]} <= {*self.seams} else source
            first = None if before is None else cut(before[1], middle, source)
            if after is None and bands != target:  # the rows have still to reach their owners
                after = (RowsInMemory(averaged(None, target[-1])),)
            last = None if after is None else cut(after[0], target, bands)
            return first, cut(core, bands, middle), last

        words, contexts = self._averages
        forward = chain(words, left, self.rows, contexts, right)
        return Shard(left, right, forward, chain(contexts, right, self.columns, words, left))

    @cached_property
    def _averages(self) -> list[tuple[SparseRows, SparseRows] | None]:
        """``(I + D) / 2`` and its transpose, for each map."""
        maps = zip((self.word_map, self.context_map), self.shape, strict=True)
        means = [None if each is None else averaged(each, size) for each, size in maps]
        return [None if m is None else (RowsInMemory(m), RowsInMemory(m.T.tocsr())) for m in means]

    def _bounds(self, costs: np.ndarray, parts: int, slack: float) -> tuple[int, ...]:
        """Cut rows into exactly ``parts`` ranges of about equal cost, at seams where near one."""
        totals = np.r_[0, np.cumsum(costs)]
        share = totals[-1] / parts
        bounds = np.searchsorted(totals, share * np.arange(parts))
        for seam in self.seams:
            bounds[np.abs(share * np.arange(parts) - totals[seam]) < slack * share] = seam
        return (0, *bounds[1:].tolist(), len(costs))


def averaged(dictionary: Any, size: int) -> sparse.csr_array:
    """Return ``(I + D) / 2``, where a dictionary of None is the identity."""
    identity = sparse.eye_array(size, dtype=np.float32, format="csr")
    return identity if dictionary is None else 0.5 * (identity + sparse.csr_array(dictionary))


def balanced_bounds(costs: np.ndarray, parts: int) -> tuple[int, ...]:
    """Cut positions into at most ``parts`` ranges, none empty, of about equal total cost."""
    middles = np.cumsum(costs) - costs / 2
    cuts = np.searchsorted(middles, costs.sum() * np.arange(1, parts) / parts)
    return tuple(np.unique([0, *cuts, len(costs)]).tolist())


class _Strip(NamedTuple):
    """Some rows of a band, split into the columns of local and of remote rows of a block."""

    rows: slice
    own: kernels.Matrix
    foreign: kernels.Matrix


class _Band:
    """A worker's rows of a sparse matrix, as a :data:`~hnn_dist.embedding.svd.blocks.Factor`."""

    def __init__(self, worker: Worker, cut: Cut) -> None:
        comm, own = worker.comm, own_rows(cut.source, worker.comm.rank)
        matrices = worker.map(lambda read: sparse.csr_array(read()), cut.strips)
        read = np.zeros(cut.source[-1], bool)
        for matrix in matrices if comm.size > 1 else ():
            read[matrix.indices] = True
        read[own] = False
        foreign = np.flatnonzero(read)
        ends = np.cumsum([0, *(matrix.shape[0] for matrix in matrices)]).tolist()

        def split(number: int) -> _Strip:
            matrix, matrices[number] = matrices[number], None  # so that it is not held twice
            near = matrix[:, own] if comm.size > 1 else matrix
            far = matrix[:, foreign] if len(foreign) else sparse.csr_array((matrix.shape[0], 1))
            parts = (kernels.to_device(part, comm.device) for part in (near, far))
            return _Strip(own_rows(ends, number), *parts)

        self._worker, self._height, self._foreign = worker, ends[-1], len(foreign)
        self._reads = sum(matrix.nnz for matrix in matrices)
        self._strips = worker.map(split, range(len(matrices)))
        self.bytes = sum(_bytes(strip.own) + _bytes(strip.foreign) for strip in self._strips)
        self.bytes += len(foreign) * _ROW_BYTES

        # Each worker sends its peers, once, the indices of their rows that it reads.
        starts = np.searchsorted(foreign, cut.source).tolist()
        counts = worker.gather(np.diff(starts))
        self._receives = {p: own_rows(starts, p) for p in range(comm.size) if counts[comm.rank, p]}
        asked = {p: ((n,), np.int64) for p, n in enumerate(counts[:, comm.rank].tolist()) if n}
        wanted = {
            peer: worker.xp.asarray(foreign[span] - cut.source[peer], np.int64)
            for peer, span in self._receives.items()
        }
        self._sends = comm.exchange(wanted, asked)()

    def rough(self, block: Block) -> Block:
        """Multiply by the block in half precision, if its rows are read often enough to gain."""
        return self(block, rough=self._reads >= _READS_TO_ROUND * (len(block) + self._foreign))

    def __call__(self, block: Block, *, rough: bool = False) -> Block:
        worker, width, dtype = self._worker, block.shape[1], block.dtype
        wait = worker.comm.exchange(
            {peer: block.take(rows, axis=0) for peer, rows in self._sends.items()},
            {p: ((span.stop - span.start, width), dtype) for p, span in self._receives.items()},
        )
        result = worker.empty((self._height, width), dtype)

        def multiply(panel: Block, *, own: bool) -> None:
            if rough:
                panel = kernels.rounded(panel, worker.map, worker.threads)

            def add(strip: _Strip) -> None:
                matrix = strip.own if own else strip.foreign
                kernels.add_product(result[strip.rows], matrix, panel, overwrite=own)

            worker.map(add, self._strips)

        multiply(block, own=True)
        foreign = worker.empty((self._foreign, width), dtype)
        for peer, rows in wait().items():
            foreign[self._receives[peer]] = rows
        if self._foreign:
            multiply(foreign, own=False)
        return result


def _bytes(matrix: kernels.Matrix) -> int:
    return matrix.data.nbytes + matrix.indices.nbytes + matrix.indptr.nbytes
