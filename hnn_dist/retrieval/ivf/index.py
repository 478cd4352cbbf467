"""One side in inverted lists, as the driver sees it: a few numbers a row, and no vectors."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from hnn_dist.cluster.executor import Remote
from hnn_dist.kernels.arrays import Rows
from hnn_dist.kernels.geometry import far_rows
from hnn_dist.kernels.inverted_lists import LIST_STEP, ProbeCounts
from hnn_dist.kernels.tiles import slices
from hnn_dist.retrieval.exact.layout import even_rows
from hnn_dist.retrieval.exact.operands import Operands
from hnn_dist.retrieval.exact.placed import Order
from hnn_dist.retrieval.ivf import kmeans
from hnn_dist.retrieval.ivf.inverted_lists import (
    Guide,
    Shard,
    ShardOrder,
    list_count,
    sample_size,
    sort_into_lists,
)
from hnn_dist.retrieval.ivf.shards import Shards


class _Directory(NamedTuple):
    centres: np.ndarray
    labels: np.ndarray
    costs: np.ndarray
    bounds: np.ndarray
    shards: Shards


class Index:
    """Clusters ``rows``, a side of ``operands``, and puts the lists on the workers in shards.

    The clustering starts at once and is awaited on first use, so that two sides can overlap.
    """

    def __init__(self, operands: Operands, rows: Rows) -> None:
        self._operands, self._rows, self._runtime = operands, rows, operands.runtime
        count, layout = rows.shape[0], operands.layout
        sample = np.sort(np.random.default_rng(0).choice(count, sample_size(count), replace=False))
        parts: list[Any] = [operands.order(rows, sample[s]) for s in self._cut(len(sample), 1)]
        if layout.holds_targets:
            parts = self._runtime.map(Order.load, parts)
        arguments = list_count(count), operands.geometry, operands.kernels
        self._centres = self._as_shards(parts).run(kmeans.fit_centres, *arguments)
        self._assigned = self._runtime.map(kmeans.assign, self.blocks(), self._centres)

    @property
    def shards(self) -> Shards:
        return self._directory.shards

    def blocks(self, numbers: np.ndarray | None = None) -> list[Any]:
        """Order all rows of the side, or some, in blocks that fill the slots evenly."""
        count = self._rows.shape[0] if numbers is None else len(numbers)
        size = even_rows(count, self._operands.layout.block_rows, self._runtime.slots)
        spans = [span if numbers is None else numbers[span] for span in slices(count, size)]
        return [self._operands.order(self._rows, span) for span in spans]

    def offset(self, bias: np.ndarray) -> np.ndarray:
        """Return what to add to a product to rank by ``bias - D``, and last the padding's."""
        return np.append((bias - self._directory.costs) / self._operands.geometry.gain, -np.inf)

    def guide(self, offset: np.ndarray, nprobe: ProbeCounts) -> Remote:
        """Share what rows choose their probes by. A far row has no say in its list's lift."""
        centres, labels, costs, bounds, _ = self._directory
        shares = np.where(far_rows(costs), 1e-100, 1.0)
        lift = np.bincount(labels, shares * offset[:-1]) / np.bincount(labels, shares)
        return self._runtime.share(Guide(centres, lift.astype(centres.dtype), bounds, nprobe))

    def share_probed(self, nprobe: ProbeCounts) -> float:
        """Return the share of the lists that a row probes."""
        return min(nprobe.total / len(self._directory.centres), 1.0)

    @cached_property
    def _directory(self) -> _Directory:
        """Wait for every row's list, and start loading the shards. Empty lists are dropped."""
        centres, *parts = self._runtime.gather([self._centres, *self._assigned], "clustering")
        del self._centres, self._assigned
        labels, costs = map(np.concatenate, zip(*parts, strict=True))
        used = np.bincount(labels, minlength=len(centres)) > 0
        labels = (used.cumsum(dtype=np.int32) - 1)[labels]
        bounds, members = sort_into_lists(labels)
        orders = [
            (self._bands(members[part]), members[part], part.start, centres.shape[1])
            for part in self._cut(len(members), LIST_STEP)
        ]
        task = _load_shard if self._operands.layout.holds_targets else ShardOrder
        shards = self._as_shards(self._runtime.starmap(task, orders))
        return _Directory(centres[used], labels, costs, bounds, shards)

    def _bands(self, members: np.ndarray) -> list[Any]:
        numbers = np.sort(members[members >= 0])
        whole = len(numbers) == self._rows.shape[0]  # slices are read faster
        bands = slices(len(numbers), self._operands.layout.block_rows)
        return [self._operands.order(self._rows, b if whole else numbers[b]) for b in bands]

    def _cut(self, count: int, step: int) -> list[slice]:
        """Cut into the layout's shards, at multiples of ``step``; into fewer if there are few."""
        steps = count // step
        pieces = min(self._operands.layout.shards, steps)
        edges = [steps * i // pieces * step for i in range(pieces + 1)]
        return list(map(slice, edges, edges[1:]))

    def _as_shards(self, parts: Sequence[Any]) -> Shards:
        return Shards(self._runtime, parts, self._operands.layout.holds_targets)


def _load_shard(*order: Any) -> Shard:
    return ShardOrder(*order).load()
