"""A block of vectors as a task sees it, and the order from which a task can make one."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from hnn_dist.cluster.rows import Portion
from hnn_dist.kernels.arrays import Array, module_for
from hnn_dist.kernels.geometry import Geometry
from hnn_dist.kernels.tiles import Packed, TileKernels, slices

# CuPy uploads through pinned memory of the same size, which it keeps.
_BAND_BYTES = {"cpu": 2 << 20, "cuda": 64 << 20}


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


class Order(NamedTuple):
    """A block's vectors, which are the rows ``span`` of their side, before they are read.

    It is a tuple for the same reason as its :class:`Portion`.
    """

    portion: Portion
    span: Any
    weights: np.ndarray | float
    geometry: Geometry
    kernels: TileKernels

    def part(self, some: slice) -> "Order":
        """Order a run of these rows, with no weights."""
        span = Portion([], self.span).part(some).span
        return self._replace(portion=self.portion.part(some), span=span, weights=1.0)

    def prepared(self) -> tuple[Array, Array]:
        """Read the vectors onto the device in bands; return them prepared, with their costs."""
        xp, count = module_for(self.kernels.device), self.portion.size
        width = self.portion.part(slice(0, 1)).read().shape[1]
        vectors, costs = xp.empty((count, width), self.kernels.dtype), xp.empty(count, np.float64)
        for band in slices(count, max(_BAND_BYTES[self.kernels.device] // (4 * width), 1)):
            rows = self.portion.part(band).read(xp).astype(vectors.dtype, copy=False)
            vectors[band], costs[band] = self.geometry.prepare(rows)
        return vectors, costs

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
            yield self.whole.part(span).load()


def row_numbers(span: Any) -> np.ndarray:
    """Return a span as an array."""
    return np.arange(span.start, span.stop) if isinstance(span, slice) else span
