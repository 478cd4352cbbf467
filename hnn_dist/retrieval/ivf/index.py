"""An IVF index of one side: k-means centroids, inverted lists in shards, and the choice of probes.

The vectors stay on the workers, or in the store. The driver holds a few numbers for each row.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from hnn_dist.cluster.rows import Rows
from hnn_dist.cluster.runtime import Remote
from hnn_dist.kernels.arrays import Array, module_for, module_of, to_host
from hnn_dist.kernels.geometry import Geometry, evenly, far_rows
from hnn_dist.kernels.inverted_lists import LIST_STEP, ProbeCounts, Probes
from hnn_dist.kernels.select import choose_list_kernels
from hnn_dist.kernels.tiles import Packed, TileKernels, slices
from hnn_dist.retrieval.distances.blocks import Block, BlockSpec, row_numbers
from hnn_dist.retrieval.distances.layout import even_rows
from hnn_dist.retrieval.distances.matrix import Operands
from hnn_dist.retrieval.ivf.layout import list_count
from hnn_dist.retrieval.ivf.shards import Shards, Steps

_TRAINING_ROWS_A_LIST = 48
_KMEANS_ITERATIONS = 6
_BANDS = 8  # of a shard in k-means, so that a band's float64 copy is smaller than the shard
_GOLDEN = (math.sqrt(5) - 1) / 2


class CoarseQuantizer(NamedTuple):
    """Ranks the lists for a row ``x`` by ``x . centroid + centroid_bias``.

    ``bounds`` says where each list starts, and ``nprobe`` how many a row probes.
    """

    centroids: np.ndarray
    centroid_bias: np.ndarray
    bounds: np.ndarray
    nprobe: ProbeCounts


@dataclass(frozen=True)
class Shard:
    """A run of the vectors, sorted by list, from the position ``start``.

    ``members`` has the row at each position, or -1 for padding. A list may straddle two shards, so
    they are equally large however unequal the lists are.
    """

    packed: Packed
    members: Array
    start: int

    def __sizeof__(self) -> int:
        return self.packed.__sizeof__() + self.members.nbytes

    def load(self) -> "Shard":
        return self

    def arrange(self, values: np.ndarray) -> Array:
        """Return ``values[members]`` on the device. Padding takes the last value."""
        return module_of(self.members).asarray(values)[self.members]

    def select(self, probes: Probes) -> Probes:
        """Return the probes of this shard's lists, with positions relative to the shard."""
        bounds = np.clip(probes.bounds - self.start, 0, len(self.packed))
        first, last = np.flatnonzero(np.diff(bounds))[[0, -1]]
        starts = probes.starts[first : last + 2]
        some = slice(int(starts[0]), int(starts[-1]))
        return Probes(
            bounds[first : last + 2], starts - starts[0], probes.rows[some], probes.weights[some]
        )


@dataclass(frozen=True)
class ShardSpec:
    """A :class:`Shard` that has not been read yet. ``bands`` give its rows in ascending order."""

    bands: Sequence[BlockSpec]
    members: np.ndarray
    start: int
    dimension: int

    def load(self) -> Shard:
        kernels = self.bands[0].kernels
        xp = module_for(kernels.device)
        positions = xp.asarray(np.argsort(self.members)[(self.members < 0).sum() :])
        vectors = xp.zeros((len(self.members), self.dimension), dtype=kernels.dtype)
        for band in self.bands:
            some = band.prepared()[0]
            vectors[positions[: len(some)]], positions = some, positions[len(some) :]
        return Shard(kernels.pack(vectors), xp.asarray(self.members), self.start)


class _Lists(NamedTuple):
    """The centroids and means; each row's list and cost; where each list starts; the shards."""

    centroids: np.ndarray
    means: np.ndarray
    labels: np.ndarray
    costs: np.ndarray
    bounds: np.ndarray
    shards: Shards


class Index:
    """Clusters ``side``, one of the two of ``operands``, and puts its lists on the workers.

    The clustering starts at once and is awaited on first use, so that two sides can overlap.
    """

    def __init__(self, operands: Operands, side: Rows) -> None:
        self._operands, self._side, self._runtime = operands, side, operands.runtime
        count, lists = side.shape[0], list_count(side.shape[0])
        size = min(count, _TRAINING_ROWS_A_LIST * lists)
        sample = np.sort(np.random.default_rng(0).choice(count, size, replace=False))
        parts: list[Any] = [operands.spec(side, sample[part]) for part in self._split(size, 1)]
        if operands.layout.holds_targets:
            parts = self._runtime.map(BlockSpec.load, parts)
        arguments = lists, operands.geometry, operands.kernels
        self._centroids = self._as_shards(parts).run(fit_centroids, *arguments)
        self._assigned = self._runtime.map(_assign, self.blocks(), self._centroids)

    @property
    def shards(self) -> Shards:
        return self._lists.shards

    @property
    def labels(self) -> np.ndarray:
        """Each row's list."""
        return self._lists.labels

    @property
    def means(self) -> np.ndarray:
        """The mean of each list's vectors, along its centroid."""
        return self._lists.means

    def blocks(self, rows: np.ndarray | None = None) -> list[BlockSpec]:
        """Return all rows of the side, or some, as queries in blocks that fill the slots evenly."""
        count = self._side.shape[0] if rows is None else len(rows)
        size = even_rows(count, self._operands.layout.block_rows, self._runtime.slots)
        spans = [span if rows is None else rows[span] for span in slices(count, size)]
        return [self._operands.spec(self._side, span) for span in spans]

    def offset(self, bias: np.ndarray) -> np.ndarray:
        """Return what to add to a product to rank by ``bias - D``, and a last -inf for padding."""
        return np.append((bias - self._lists.costs) / self._operands.geometry.gain, -np.inf)

    def quantizer(self, offset: np.ndarray, nprobe: ProbeCounts) -> Remote:
        """Share a :class:`CoarseQuantizer` whose bias is each list's mean offset, less outliers."""
        centroids, _, labels, costs, bounds, _ = self._lists
        weights = np.where(far_rows(costs), 1e-100, 1.0)
        bias = np.bincount(labels, weights * offset[:-1]) / np.bincount(labels, weights)
        quantizer = CoarseQuantizer(centroids, bias.astype(centroids.dtype), bounds, nprobe)
        return self._runtime.share(quantizer)

    def share_probed(self, nprobe: ProbeCounts) -> float:
        """Return the share of the lists that a row probes."""
        return min(nprobe.total / len(self._lists.centroids), 1.0)

    @cached_property
    def _lists(self) -> _Lists:
        """Wait for the clustering, drop the empty lists, and start loading the shards."""
        centroids, *parts = self._runtime.gather([self._centroids, *self._assigned], "clustering")
        del self._centroids, self._assigned
        labels, costs, lengths = map(np.concatenate, zip(*parts, strict=True))
        used = np.bincount(labels, minlength=len(centroids)) > 0
        labels = (used.cumsum(dtype=np.int32) - 1)[labels]
        bounds, members = sort_into_lists(labels)
        specs = [
            (self._bands(members[part]), members[part], part.start, centroids.shape[1])
            for part in self._split(len(members), LIST_STEP)
        ]
        task = _load_shard if self._operands.layout.holds_targets else ShardSpec
        shards = self._as_shards(self._runtime.starmap(task, specs))
        centroids, shares = centroids[used], np.bincount(labels, lengths) / np.bincount(labels)
        means = centroids * shares[:, None].astype(centroids.dtype)
        return _Lists(centroids, means, labels, costs, bounds, shards)

    def _bands(self, members: np.ndarray) -> list[BlockSpec]:
        rows = np.sort(members[members >= 0])
        whole = len(rows) == self._side.shape[0]  # slices are read faster
        bands = slices(len(rows), self._operands.layout.block_rows)
        return [self._operands.spec(self._side, band if whole else rows[band]) for band in bands]

    def _split(self, count: int, step: int) -> list[slice]:
        """Split ``count`` positions into at most the layout's shards, at multiples of ``step``."""
        steps = count // step
        pieces = min(self._operands.layout.shards, steps)
        edges = [steps * i // pieces * step for i in range(pieces + 1)]
        return list(map(slice, edges, edges[1:]))

    def _as_shards(self, parts: Sequence[Any]) -> Shards:
        return Shards(self._runtime, parts, self._operands.layout.holds_targets)


def _load_shard(*fields: Any) -> Shard:
    return ShardSpec(*fields).load()


def sort_into_lists(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return where each padded list starts, and the row at each position, or -1.

    No list may be empty.
    """
    sizes = np.bincount(labels)
    bounds = np.concatenate([[0], np.cumsum(-(-sizes // LIST_STEP) * LIST_STEP)])
    positions = np.arange(len(labels)) + np.repeat(bounds[:-1] - (sizes.cumsum() - sizes), sizes)
    members = np.full(bounds[-1], -1, np.int32)
    members[positions] = np.argsort(labels, kind="stable")
    return bounds, members


def choose_probes(
    rows: Block | BlockSpec, quantizer: CoarseQuantizer, kernels: TileKernels
) -> Probes:
    """Return the lists that each row probes: its best, and an importance sample of the others."""
    block, xp, count = rows.load(), module_for(kernels.device), len(quantizer.centroids)
    # The random numbers are hashes of the row's and the list's numbers, whatever the blocks are.
    row_keys = (row_numbers(block.span) * _GOLDEN % 1 * 2**31).astype(np.int32)
    list_keys = (np.random.default_rng(0).random(count) * 2**31).astype(np.int32)
    centroids, bias = xp.asarray(quantizer.centroids), xp.asarray(quantizer.centroid_bias)
    lists = choose_list_kernels(kernels)
    parts = lists.choose(
        block.packed, centroids, bias, quantizer.nprobe, xp.asarray(row_keys), xp.asarray(list_keys)
    )
    return lists.by_list(list(parts), quantizer.bounds)


def fit_centroids(on: Steps, count: int, geometry: Geometry, kernels: TileKernels) -> Any:
    """Run Lloyd's algorithm on a sample in shards, for up to ``count`` centroids.

    With the cosine they have unit length. Outliers are left out, since a centroid far from all
    others would distort every row's probabilities of sampling a list.
    """
    inliers = on.block(_inliers, on.shards(_costs))
    centroids = on.block(_concatenated, on.shards(_initial_centroids, inliers, count))
    for _ in range(_KMEANS_ITERATIONS):
        sums = on.shards(_cluster_sums, inliers, centroids, kernels)
        centroids = on.block(_cluster_means, sums, geometry, kernels)
    return centroids


def _assign(rows: BlockSpec, centroids: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each row's nearest centroid, its cost, and its length in units of that centroid."""
    block, squares = rows.load(), np.square(centroids, dtype=np.float64).sum(axis=1)
    labels, values = _nearest(block, centroids, rows.kernels)
    lengths = values / np.maximum(squares[labels], 1e-300) + 0.5
    return labels.astype(np.int32), to_host(block.costs), lengths.clip(0, 2).astype(np.float32)


def _costs(block: Block) -> tuple[np.ndarray, np.ndarray]:
    return row_numbers(block.span), to_host(block.costs)


def _inliers(parts: Iterable[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    rows, costs = map(np.concatenate, zip(*parts, strict=True))
    return rows[~far_rows(costs)]


def _initial_centroids(block: Block, inliers: np.ndarray, count: int) -> np.ndarray:
    chosen = np.isin(row_numbers(block.span), inliers[evenly(len(inliers), count)])
    return to_host(block.packed.vectors)[chosen]


def _concatenated(parts: Iterable[np.ndarray]) -> np.ndarray:
    return np.concatenate(list(parts))


def _cluster_sums(
    block: Block, inliers: np.ndarray, centroids: np.ndarray, kernels: TileKernels
) -> np.ndarray:
    """Return the sum of each cluster's rows, with their number as one more column.

    In float64 the sums round to the same centroids however the sample is split.
    """
    vectors, counted = to_host(block.packed.vectors), np.isin(row_numbers(block.span), inliers)
    entries = _nearest(block, centroids, kernels)[0], np.arange(len(block))
    members = csr_array((counted * 1.0, entries), shape=(len(centroids), len(block))).tocsc()
    sums = np.zeros((len(centroids), vectors.shape[1] + 1))
    sums[:, -1] = members.sum(axis=1)
    for band in slices(len(block), len(block) // _BANDS + 256):
        sums[:, :-1] += members[:, band] @ vectors[band]
    return sums


def _cluster_means(
    parts: Iterable[np.ndarray], geometry: Geometry, kernels: TileKernels
) -> np.ndarray:
    sums = np.asarray(sum(parts))
    sums = sums[sums[:, -1] > 0]
    centroids = (sums[:, :-1] / sums[:, -1:]).astype(kernels.dtype)
    return geometry.prepare(centroids)[0] if geometry.centre is None else centroids


def _nearest(block: Block, centroids: np.ndarray, kernels: TileKernels) -> tuple[np.ndarray, ...]:
    offset = -0.5 * np.square(centroids, dtype=np.float64).sum(axis=1)
    offset = module_for(kernels.device).asarray(offset)
    best = kernels.top_k(block.packed, kernels.pack(centroids), offset, 1)
    return tuple(to_host(part[:, 0]) for part in best)
