"""One side's vectors in inverted lists, as tasks see them, and which of the lists a row probes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hnn_dist.kernels.arrays import Array, module_for, module_of, to_host
from hnn_dist.kernels.inverted_lists import LIST_STEP, ProbeCounts, Probes
from hnn_dist.kernels.select import choose_list_kernels
from hnn_dist.kernels.tiles import Packed, TileKernels
from hnn_dist.retrieval.exact.placed import Block, Order, row_numbers

_SAMPLE_A_LIST = 48
_GOLDEN = (math.sqrt(5) - 1) / 2


class Guide(NamedTuple):
    """What rows choose their probes by: the product with a list's centre, plus its ``lift``."""

    centres: np.ndarray
    lift: np.ndarray
    bounds: np.ndarray
    nprobe: ProbeCounts


@dataclass(frozen=True)
class Shard:
    """A stretch of the vectors in the order of their lists, from the place ``start``.

    ``members`` has the row at each place, or -1 for padding. A list may straddle two shards, so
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
        """Return the values of the members. The last value is the padding's."""
        return module_of(self.members).asarray(values)[self.members]

    def own(self, probes: Probes) -> Probes:
        """Return the probes of the lists that are here, in places of this shard."""
        bounds = np.clip(probes.bounds - self.start, 0, len(self.packed))
        first, last = np.flatnonzero(np.diff(bounds))[[0, -1]]
        starts = probes.starts[first : last + 2]
        some = slice(int(starts[0]), int(starts[-1]))
        return Probes(
            bounds[first : last + 2], starts - starts[0], probes.rows[some], probes.weights[some]
        )


@dataclass(frozen=True)
class ShardOrder:
    """Where a shard's vectors are: ``bands`` give its rows in ascending order."""

    bands: Sequence[Order]
    members: np.ndarray
    start: int
    dimension: int

    def load(self) -> Shard:
        kernels = self.bands[0].kernels
        xp = module_for(kernels.device)
        places = xp.asarray(np.argsort(self.members)[(self.members < 0).sum() :])
        vectors = xp.zeros((len(self.members), self.dimension), dtype=kernels.dtype)
        for band in self.bands:
            some = band.prepared()[0]
            vectors[places[: len(some)]], places = some, places[len(some) :]
        return Shard(kernels.pack(vectors), xp.asarray(self.members), self.start)


def list_count(vectors: int) -> int:
    """Finer lists find more for the same number of pairs, but each probe has a fixed cost."""
    return max(1, min(round(2.5 * math.sqrt(vectors)), vectors // (2 * LIST_STEP)))


def probe_counts(effort: float) -> tuple[ProbeCounts, ProbeCounts]:
    """Return the lists that a row probes in a pass of the solver, and in a survey."""
    best, sampled, wide_best, wide_sampled = (math.ceil(effort * n) for n in (6, 18, 72, 80))
    return ProbeCounts(best, sampled), ProbeCounts(wide_best, wide_sampled)


def sample_size(vectors: int) -> int:
    """Return the number of rows to fit the centres on."""
    return min(vectors, _SAMPLE_A_LIST * list_count(vectors))


def sort_into_lists(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return where each list starts, and the row at each place, or -1. No list may be empty."""
    sizes = np.bincount(labels)
    bounds = np.concatenate([[0], np.cumsum(-(-sizes // LIST_STEP) * LIST_STEP)])
    places = np.arange(len(labels)) + np.repeat(bounds[:-1] - (sizes.cumsum() - sizes), sizes)
    members = np.full(bounds[-1], -1, np.int32)
    members[places] = np.argsort(labels, kind="stable")
    return bounds, members


def choose_probes(rows: Block | Order, guide: Guide, kernels: TileKernels) -> Probes:
    """Return the lists that each row is to probe."""
    block, xp, count = rows.load(), module_for(kernels.device), len(guide.centres)
    # The dice are hashes of the row's and the list's numbers, so the blocks do not affect them.
    row_keys = (row_numbers(block.span) * _GOLDEN % 1 * 2**31).astype(np.int32)
    list_keys = (np.random.default_rng(0).random(count) * 2**31).astype(np.int32)
    centres, lift, *keys = map(xp.asarray, (guide.centres, guide.lift, row_keys, list_keys))
    parts = choose_list_kernels(kernels).choose(block.packed, centres, lift, guide.nprobe, *keys)
    who, probed, weights = (xp.concatenate(part) for part in zip(*parts, strict=True))
    by_list = xp.argsort(probed.astype(np.uint16 if count < 2**16 else np.int32), kind="stable")
    starts = np.concatenate([[0], to_host(xp.bincount(probed, minlength=count)).cumsum()])
    return Probes(guide.bounds, starts, who[by_list], weights[by_list])
