"""Tall, narrow matrices whose rows are partitioned over workers, and linear operators on them.

A block is a plain array that holds one worker's rows of some vectors. Combining blocks is local,
and an inner product is one all-reduce.
"""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Self, TypeAlias, TypeVar

import numpy as np
import scipy
from threadpoolctl import threadpool_info

from hnn_dist.cluster.communicator import Communicator
from hnn_dist.kernels import sparse as kernels
from hnn_dist.kernels.arrays import Array, module_for, to_host
from hnn_dist.kernels.cpu.simd import aligned_empty
from hnn_dist.kernels.pool import DevicePool

T = TypeVar("T")

Block: TypeAlias = Array
Factor: TypeAlias = Callable[[Block], Block]
"""Gives a matrix times a block, as a new block of the same type.

It may have a method ``rough`` that is faster, because it rounds the block to half precision.
"""


class Worker:
    """One rank of a communicator, with its thread pool. Constructing it is a collective call."""

    def __init__(self, comm: Communicator) -> None:
        self.comm, self.xp = comm, module_for(comm.device)
        self.threads = comm.threads if comm.device == "cpu" else 1
        self._pool = ThreadPoolExecutor(self.threads)
        self._same_lapack = comm.size == 1 or len(set(self.gather(_lapack_mark()))) == 1

    def map(self, function: Callable[[Any], T], items: Iterable[Any]) -> list[T]:
        """Return ``function`` of each item, using all the threads."""
        return list((self._pool.map if self.threads > 1 else map)(function, items))

    def bands(self, height: int) -> list[slice]:
        """Cut rows into bands that stay in a core's cache, or that fill a card."""
        return DevicePool(self.comm.device).cut(height)

    def empty(self, shape: tuple[int, int], dtype: np.dtype) -> Block:
        return aligned_empty(shape, dtype) if self.xp is np else self.xp.empty(shape, dtype)

    def gather(self, value: Any) -> np.ndarray:
        """All-gather a small array: return every worker's, stacked in order of rank."""
        stack = np.zeros((self.comm.size, *np.shape(value)), np.asarray(value).dtype)
        stack[self.comm.rank] = value
        return self.comm.sum(stack)

    def broadcast(self, *arrays: np.ndarray, on_device: bool = False) -> tuple[np.ndarray, ...]:
        """Broadcast rank 0's version of a factorisation that all workers have computed.

        Different processors or LAPACK builds may give an eigenvector opposite signs, and the
        workers would then build inconsistent bases. Identical ones need no message. Nothing is
        assumed of GPUs, which matters if it was computed ``on_device``.
        """
        if self._same_lapack and not (on_device and self.xp is not np):
            return arrays
        return tuple(self.comm.sum(array * (self.comm.rank == 0)) for array in arrays)


@dataclass(frozen=True)
class Partition:
    """A partition of vectors by rows: rank ``i`` holds ``bounds[i]`` to ``bounds[i + 1]``."""

    worker: Worker
    bounds: tuple[int, ...]

    @property
    def size(self) -> int:
        return self.bounds[-1]

    @property
    def rows(self) -> slice:
        """This worker's rows."""
        return own_rows(self.bounds, self.worker.comm.rank)

    @property
    def height(self) -> int:
        """The number of this worker's rows."""
        return self.rows.stop - self.rows.start

    def place(self, array: np.ndarray) -> Block:
        """Copy this worker's rows of some vectors to its device."""
        block = self.worker.empty(array.shape, array.dtype)
        block[...] = self.worker.xp.asarray(array)
        return block

    def collect(self, blocks: Sequence[Block], width: int | None = None) -> np.ndarray:
        """Return the first ``width`` columns of ``hstack(blocks)`` in main memory."""
        step = blocks[0].shape[1]
        result = np.empty((len(blocks[0]), width or step * len(blocks)), blocks[0].dtype)

        def fill(rows: slice) -> None:
            for block, first in zip(blocks, range(0, result.shape[1], step), strict=False):
                target = result[rows, first : first + step]
                target[:] = to_host(block[rows])[:, : target.shape[1]]

        self.worker.map(fill, self.worker.bands(len(result)))
        return result

    def random(self, width: int, dtype: np.dtype, seed: int) -> Block:
        """Return uniform noise in columns of about unit length, the same for any partition."""
        rows, bound = self.rows, np.sqrt(3 / self.size)
        generator = np.random.Generator(np.random.PCG64(seed).advance(rows.start * width))
        return self.place(generator.uniform(-bound, bound, (self.height, width)).astype(dtype))

    def combine(
        self, blocks: Sequence[Block], coefficients: np.ndarray, onto: Block | None = None
    ) -> Block:
        """Return ``hstack(blocks) @ coefficients``, or add it to ``onto`` and return that."""
        shape = (len(blocks[0]), coefficients.shape[1])
        result = self.worker.empty(shape, blocks[0].dtype) if onto is None else onto

        def add(rows: slice) -> None:
            parts = [each[rows] for each in blocks]
            kernels.add_combination(result[rows], parts, coefficients, overwrite=onto is None)

        self.worker.map(add, self._strips())
        return result

    def rotate(self, blocks: Sequence[Block], coefficients: np.ndarray) -> list[Block]:
        """Overwrite the first blocks with ``hstack(blocks) @ coefficients``, and return those.

        A band of rows is finished at a time, so the blocks are read once and none is allocated.
        """
        worker, (height, width), dtype = self.worker, blocks[0].shape, blocks[0].dtype
        factors, count = np.ascontiguousarray(coefficients, dtype), coefficients.shape[1]

        def turn(rows: slice) -> None:
            parts = [each[rows] for each in blocks]
            turned = worker.empty((len(parts[0]), count), dtype)
            kernels.add_combination(turned, parts, factors, overwrite=True)
            for part, first in zip(parts, range(0, count, width), strict=False):
                part[...] = turned[:, first : first + width]

        worker.map(turn, worker.bands(height))
        return list(blocks[: count // width])

    def inner(self, blocks: Sequence[Block], other: Block) -> np.ndarray:
        """Return ``hstack(blocks).T @ other`` in float64, with the same bits on every worker."""
        terms = self.worker.map(
            lambda rows: kernels.inner_products([each[rows] for each in blocks], other[rows]),
            self._strips(),
        )
        return self.worker.comm.sum(np.sum(terms, axis=0))

    def _strips(self) -> list[slice]:
        height, threads = self.height, self.worker.threads
        return [slice(*pair) for pair in pairwise(np.arange(threads + 1) * height // threads)]


@dataclass(frozen=True)
class Operator:
    """A real matrix ``A``, given by its products with one worker's rows of a block.

    Attributes
    ----------
    left, right : Partition
        Of the left and the right singular vectors. The shape is ``(left.size, right.size)``.
    forward, backward : tuple of Factor
        The factors of ``A`` and of its transpose, in the order in which they are applied.
    memory : float
        Bytes that a solver's blocks may take, on all workers together.
    """

    left: Partition
    right: Partition
    forward: tuple[Factor, ...]
    backward: tuple[Factor, ...]
    memory: float = np.inf

    @classmethod
    def of(cls, matrix: Any) -> Self:
        """Wrap an array, a SciPy matrix or a ``LinearOperator`` for a single worker."""
        worker = Worker(Communicator())
        left, right = (Partition(worker, (0, size)) for size in matrix.shape)
        return cls(left, right, (_times(matrix),), (_times(matrix.T),))

    @property
    def shape(self) -> tuple[int, int]:
        return self.left.size, self.right.size

    @property
    def T(self) -> Self:
        return type(self)(self.right, self.left, self.backward, self.forward, self.memory)

    @property
    def tall(self) -> Self:
        """``A``, or its transpose if that has more rows."""
        return self.T if self.left.size < self.right.size else self

    @property
    def rough(self) -> Self:
        """``A``, whose products may be those of a block in half precision."""
        sides = self.forward, self.backward
        forward, backward = (tuple(getattr(f, "rough", f) for f in side) for side in sides)
        return replace(self, forward=forward, backward=backward)

    def scaled(self, number: float) -> Self:
        """Return ``number * A``. The block is scaled first, so that no product leaves the range."""
        first = (lambda block: block * number,)
        return replace(self, forward=first + self.forward, backward=first + self.backward)

    def __matmul__(self, block: Block) -> Block:
        for factor in self.forward:
            block = factor(block)
        return block


def own_rows(bounds: Sequence[int], rank: int) -> slice:
    return slice(bounds[rank], bounds[rank + 1])


def _times(matrix: Any) -> Factor:
    def multiply(block: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore", invalid="ignore"):  # the solver tests what it receives
            return np.array(matrix @ block, dtype=block.dtype, order="C")

    return multiply


def _lapack_mark() -> int:
    """Return a number that differs where LAPACK may round differently."""
    libraries = {
        (each["version"], each.get("architecture"))
        for each in threadpool_info()
        if each["user_api"] == "blas"
    }
    processor = np.show_config("dicts")["SIMD Extensions"]
    facts = (np.__version__, scipy.__version__, processor, sorted(map(str, libraries)))
    return int.from_bytes(hashlib.sha256(repr(facts).encode()).digest()[:6])
