"""Tall, narrow matrices cut by rows over the workers, and the contract of a linear operator.

A solver combines blocks and asks for their inner products. Only those products, which are small,
come to the driver; every other method returns before its work has run.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise
from typing import Any, Protocol, TypeVar

import numpy as np

from hnn_dist.kernels import sparse as kernels
from hnn_dist.kernels.arrays import Array, module_for, to_host

T = TypeVar("T")


class Executor(Protocol):
    """The part of a runtime that blocks need."""

    device: Any

    def map(self, function: Callable[..., Any], parts: Iterable[Any], *args: Any) -> list[Any]: ...

    def gather(self, remotes: Sequence[Any]) -> list[Any]: ...

    def reduce(self, merge: Callable[[T, T], T], remotes: Sequence[Any]) -> T: ...


@dataclass(frozen=True)
class Block:
    """Some vectors of a :class:`Partition`, as one piece of rows for each of its ranges."""

    pieces: list[Any]
    width: int


@dataclass(frozen=True)
class Product:
    """A block whose last step has not run, so that the next task can include it.

    Piece ``i`` is ``finish(*arguments[i])``, a new array.
    """

    finish: Callable[..., Array]
    arguments: list[list[Any]]
    width: int


@dataclass(frozen=True)
class Partition:
    """The vectors of one length. Piece ``i`` holds rows ``bounds[i]`` to ``bounds[i + 1]``."""

    executor: Executor
    bounds: tuple[int, ...]

    @property
    def size(self) -> int:
        return self.bounds[-1]

    def place(self, array: np.ndarray) -> Block:
        """Send the columns of an array to the workers."""
        parts = [np.array(array[start:stop], order="C") for start, stop in pairwise(self.bounds)]
        return Block(self.executor.map(_place, parts, self.executor.device), array.shape[1])

    def random(self, width: int, dtype: np.dtype, seed: int) -> Block:
        """Return uniform noise in columns of about unit length, whatever the bounds."""
        ranges = [range(start, stop) for start, stop in pairwise(self.bounds)]
        details = (self.size, width, dtype, seed, self.executor.device)
        return Block(self.executor.map(_random, ranges, *details), width)

    def combine(self, blocks: Sequence[Block], coefficients: np.ndarray) -> Block:
        """Return ``hstack(blocks) @ coefficients``."""
        pieces = self.executor.map(_combine, self._by_piece(blocks), coefficients)
        return Block(pieces, coefficients.shape[1])

    def subtract(
        self, product: Product, blocks: Sequence[Block] = (), coefficients: Any = None
    ) -> Block:
        """Return ``product - hstack(blocks) @ coefficients``; with no blocks, the product."""
        parts = [list(pair) for pair in zip(product.arguments, self._by_piece(blocks), strict=True)]
        pieces = self.executor.map(_subtract, parts, product.finish, coefficients)
        return Block(pieces, product.width)

    def inner(self, blocks: Sequence[Block], other: Block) -> np.ndarray:
        """Return ``hstack(blocks).T @ other`` in float64. This is a round trip."""
        terms = self.executor.map(_inner, self._by_piece([*blocks, other]))
        return self.executor.reduce(np.add, terms)

    def collect(self, blocks: Sequence[Block], dtype: np.dtype, width: int) -> np.ndarray:
        """Return the first ``width`` columns of ``hstack(blocks)`` in the driver's memory."""
        result = np.empty((self.size, width), dtype)
        first = 0
        for block in blocks:
            pieces = block.pieces
            if self.executor.device != "cpu":
                pieces = self.executor.map(to_host, pieces)
            for start, piece in zip(self.bounds, self.executor.gather(pieces), strict=False):
                target = result[start : start + len(piece), first : first + block.width]
                target[:] = piece[:, : target.shape[1]]
            first += block.width
        return result

    def _by_piece(self, blocks: Sequence[Block]) -> list[list[Any]]:
        return [[block.pieces[i] for block in blocks] for i in range(len(self.bounds) - 1)]


class Operator(Protocol):
    """A real matrix ``A``, known only by its products. They keep the type of the block.

    Attributes
    ----------
    left, right : Partition
        Where the columns and the rows of ``A`` lie. Its shape is ``(left.size, right.size)``.
    memory : float
        Bytes that a solver's blocks may take, on all workers together.
    """

    left: Partition
    right: Partition
    memory: float

    def multiply(self, block: Block) -> Product:
        """Return ``A @ block``."""

    def multiply_transposed(self, block: Block) -> Product:
        """Return ``A.T @ block``."""


class LocalOperator:
    """An array, a SciPy matrix or a ``LinearOperator`` as an :class:`Operator`, with no cluster."""

    def __init__(self, matrix: Any) -> None:
        self._matrix, self._transpose = matrix, matrix.T
        self.left, self.right = (Partition(_Inline(), (0, size)) for size in matrix.shape)
        self.memory = np.inf

    def multiply(self, block: Block) -> Product:
        return Product(_local_product, [[self._matrix, *block.pieces]], block.width)

    def multiply_transposed(self, block: Block) -> Product:
        return Product(_local_product, [[self._transpose, *block.pieces]], block.width)


def times(operator: Operator, array: np.ndarray, width: int) -> np.ndarray:
    """Return ``A @ array`` in the driver's memory, multiplying ``width`` columns at a time."""
    blocks = []
    for first in range(0, array.shape[1], width):
        columns = array[:, first : first + width]
        padded = np.pad(columns, ((0, 0), (0, width - columns.shape[1])))
        blocks.append(operator.left.subtract(operator.multiply(operator.right.place(padded))))
    return operator.left.collect(blocks, array.dtype, array.shape[1])


class _Inline:
    """Runs each task at once, in this thread."""

    device = "cpu"

    def map(self, function: Callable[..., Any], parts: Iterable[Any], *args: Any) -> list[Any]:
        return [function(part, *args) for part in parts]

    def gather(self, remotes: Sequence[Any]) -> list[Any]:
        return list(remotes)

    def reduce(self, merge: Callable[[T, T], T], remotes: Sequence[Any]) -> T:
        return reduce(merge, remotes)


def _local_product(matrix: Any, panel: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):  # the solver tests what it receives
        return np.array(matrix @ panel, dtype=panel.dtype, order="C")


def _place(rows: np.ndarray, device: str) -> Array:
    return module_for(device).asarray(rows)


def _random(rows: range, size: int, width: int, dtype: np.dtype, seed: int, device: str) -> Array:
    generator = np.random.Generator(np.random.PCG64(seed).advance(rows.start * width))
    bound = np.sqrt(3 / size)
    return _place(generator.uniform(-bound, bound, (len(rows), width)).astype(dtype), device)


def _combine(panels: list[Array], coefficients: np.ndarray) -> Array:
    result = kernels.zeros((len(panels[0]), coefficients.shape[1]), like=panels[0])
    kernels.add_combination(result, panels, coefficients)
    return result


def _subtract(part: list[Any], finish: Callable[..., Array], coefficients: np.ndarray) -> Array:
    arguments, panels = part
    result = finish(*arguments)
    if panels:
        kernels.add_combination(result, panels, -coefficients)
    return result


def _inner(panels: list[Array]) -> np.ndarray:
    return kernels.inner_products(panels[:-1], panels[-1])
