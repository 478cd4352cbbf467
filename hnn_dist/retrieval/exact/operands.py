"""How the two sides of a distance matrix get to the workers."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from hnn_dist.cluster.executor import Remote, Runtime
from hnn_dist.kernels.arrays import Rows
from hnn_dist.kernels.geometry import Geometry
from hnn_dist.kernels.tiles import TileKernels, slices
from hnn_dist.retrieval.exact.layout import Layout
from hnn_dist.retrieval.exact.placed import Order, Streamed


@dataclass(frozen=True)
class Operands:
    """Sources in blocks and targets whole, cut as ``layout`` says. It holds nothing itself."""

    runtime: Runtime
    sources: Rows
    targets: Rows
    geometry: Geometry
    kernels: TileKernels
    layout: Layout

    @property
    def spans(self) -> list[slice]:
        """The rows of each block of sources."""
        return slices(self.sources.shape[0], self.layout.block_rows)

    def load_blocks(self, weights: np.ndarray | None) -> list[Any]:
        """Start loading the sources, whose ``weights`` sum to 1; or order them, if none stay."""
        uniform = 1 / self.sources.shape[0]
        orders = [
            self.order(self.sources, span, uniform if weights is None else weights[span])
            for span in self.spans
        ]
        return self.runtime.map(Order.load, orders) if self.layout.holds_sources else orders

    def load_targets(self) -> Remote:
        """Have each worker load the targets, or tell it where to stream them from."""
        order = partial(self.order, self.targets, slice(0, self.targets.shape[0]))
        if self.layout.holds_targets:
            return self.runtime.on_each(Order.load, lambda: [order()])
        return self.runtime.on_each(Streamed, lambda: [order(), self.layout.chunk_rows])

    def queries(self, rows: np.ndarray) -> tuple[list[Any], list[Any]]:
        """Return the spans and the orders of some sources, cut so that every slot has work."""
        size = min(self.layout.block_rows, max(256, math.ceil(len(rows) / self.runtime.slots)))
        spans = [rows[part] for part in slices(len(rows), size)]
        return spans, [self.order(self.sources, span) for span in spans]

    def order(self, rows: Rows, span: Any, weights: np.ndarray | float = 1.0) -> Order:
        """Order ``rows[span]``, for a task to take as an argument."""
        portion = self.runtime.supply.portion(rows, span)
        return Order(portion, span, weights, self.geometry, self.kernels)
