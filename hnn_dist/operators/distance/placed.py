"""A block of vectors as a task sees it, and the order from which a task can make one."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hnn_dist.kernels.arrays import Array, Rows, module_for
from hnn_dist.kernels.tiles import Packed, TileKernels, slices
from hnn_dist.operators.distance.geometry import Geometry


@dataclass(frozen=True)
class Block:
    """Packed vectors on the device.

    ``span`` says which rows they are, ``costs`` is their own term of the distance, and
    ``weights`` their share of the marginal.
    """

    span: Any
    packed: Packed
    costs: Array
    weights: Array

    def __len__(self) -> int:
        return len(self.packed)

    def __sizeof__(self) -> int:
        return self.packed.__sizeof__() + self.costs.nbytes + self.weights.nbytes

    def load(self) -> "Block":
        return self

    def chunks(self) -> Iterator["Block"]:
        yield self


@dataclass(frozen=True)
class Order:
    """Where a block's vectors are: ``rows[index]``, which are the rows ``span`` of their side."""

    rows: Rows
    index: Any
    span: Any
    weights: np.ndarray | float
    geometry: Geometry
    kernels: TileKernels

    def prepared(self) -> tuple[Array, Array]:
        """Read the vectors onto the device; return them prepared, with their costs."""
        xp = module_for(self.kernels.device)
        return self.geometry.prepare(xp.asarray(self.rows[self.index], dtype=self.kernels.dtype))

    def load(self) -> Block:
        vectors, costs = self.prepared()
        weights = module_for(self.kernels.device).asarray(np.full(len(vectors), self.weights))
        return Block(self.span, self.kernels.pack(vectors), costs, weights)


@dataclass(frozen=True)
class Streamed:
    """Targets that exceed a worker's memory: every task reads them a chunk at a time."""

    whole: Order
    chunk_rows: int

    def chunks(self) -> Iterator[Block]:
        for span in slices(self.whole.span.stop, self.chunk_rows):
            yield replace(self.whole, index=span, span=span).load()


def row_numbers(span: Any) -> np.ndarray:
    """Return a span as an array."""
    return np.arange(span.start, span.stop) if isinstance(span, slice) else span
