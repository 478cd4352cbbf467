"""One side's vectors in inverted lists, by k-means, and which of them a row probes."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array

from hnn_dist.kernels.arrays import Array, module_for, module_of, to_host
from hnn_dist.kernels.inverted_lists import LIST_STEP, ListKernels, ProbeCounts, Probes
from hnn_dist.kernels.tiles import Packed, TileKernels, slices
from hnn_dist.operators.distance.geometry import evenly, far_rows
from hnn_dist.operators.distance.placed import Block, Order, row_numbers

_SAMPLE_A_LIST = 48
_LLOYD_ROUNDS = 6
_BAND = 16384

_GOLDEN = (math.sqrt(5) - 1) / 2


@dataclass(frozen=True)
class InvertedLists:
    """Vectors sorted by list. Row ``j`` went to ``places[j]``; ``members`` is the inverse.

    ``shares`` weigh the rows in their list's means. A far row has next to none.
    """

    packed: Packed
    centres: Array
    bounds: np.ndarray
    labels: Array
    places: Array
    members: Array
    costs: Array
    shares: Array

    def __sizeof__(self) -> int:
        return self.packed.__sizeof__() + 40 * len(self.packed)

    def arrange(self, values: Array, filler: float) -> Array:
        """Return one value a row in the order of the lists, with ``filler`` as the padding."""
        arranged = module_of(values).full(len(self.packed), filler, dtype=values.dtype)
        arranged[self.places] = values
        return arranged


def list_count(vectors: int) -> int:
    """Finer lists find more for the same number of pairs, but each probe has a fixed cost."""
    return max(1, min(round(2.5 * math.sqrt(vectors)), vectors // (2 * LIST_STEP)))


def probe_counts(effort: float) -> tuple[ProbeCounts, ProbeCounts]:
    """Return the lists that a row probes in a pass of the solver, and in a survey."""
    best, sampled, wide_best, wide_sampled = (math.ceil(effort * n) for n in (6, 18, 72, 80))
    return ProbeCounts(best, sampled), ProbeCounts(wide_best, wide_sampled)


def sample_size(vectors: int) -> int:
    return min(vectors, _SAMPLE_A_LIST * list_count(vectors))


def sample_rows(vectors: int) -> np.ndarray:
    """Return the rows to fit the centres on."""
    return np.sort(np.random.default_rng(0).choice(vectors, sample_size(vectors), replace=False))


def fit_centres(sample: Order, count: int) -> np.ndarray:
    """Run Lloyd's algorithm on a sample, on the sphere if the metric is the cosine."""
    block = sample.load()
    # A centre far from all others would upset every row's chances of probing those.
    vectors, near = to_host(block.packed.vectors), np.flatnonzero(~far_rows(to_host(block.costs)))
    centres = vectors[near[evenly(len(near), count)]]
    for _ in range(_LLOYD_ROUNDS):
        labels = _nearest(block, centres, sample.kernels)[near]
        sizes = np.bincount(labels, minlength=count)
        shares = (1 / sizes[labels]).astype(vectors.dtype), (labels, near)
        centres = (csr_array(shares, shape=(count, len(vectors))) @ vectors)[sizes > 0]
        count = len(centres)
        if sample.geometry.centre is None:
            centres = sample.geometry.prepare(centres)[0]
    return centres


def assign(rows: Order, centres: np.ndarray) -> np.ndarray:
    """Return the nearest centre of each row."""
    return _nearest(rows.load(), centres, rows.kernels)


def sort_into_lists(whole: Order, centres: np.ndarray, labels: list[np.ndarray]) -> InvertedLists:
    """Read every vector into its place, a band at a time. Empty lists are dropped."""
    kernels, xp = whole.kernels, module_for(whole.kernels.device)
    used, lists, sizes = np.unique(np.concatenate(labels), return_inverse=True, return_counts=True)
    bounds = np.concatenate([[0], np.cumsum(-(-sizes // LIST_STEP) * LIST_STEP)])
    order = np.argsort(lists, kind="stable")
    places, members = np.empty(len(lists), np.int64), np.zeros(bounds[-1], np.int64)
    places[order] = np.arange(len(lists)) + (bounds[:-1] - (sizes.cumsum() - sizes))[lists[order]]
    members[places] = np.arange(len(lists))
    vectors = xp.zeros((int(bounds[-1]), centres.shape[1]), dtype=kernels.dtype)
    costs = xp.empty(len(lists))
    for band in slices(len(lists), _BAND):
        vectors[xp.asarray(places[band])], costs[band] = replace(whole, index=band).prepared()
    shares = xp.asarray(np.where(far_rows(to_host(costs)), 1e-100, 1.0))
    centres, lists, places, members = map(xp.asarray, (centres[used], lists, places, members))
    return InvertedLists(
        kernels.pack(vectors), centres, bounds, lists, places, members, costs, shares
    )


def choose_probes(
    block: Block, lists: InvertedLists, offset: Array, nprobe: ProbeCounts, kernels: ListKernels
) -> Probes:
    """Choose each row's lists by the product with the centre plus the list's mean ``offset``."""
    xp, count = module_of(offset), len(lists.centres)
    lift = xp.bincount(lists.labels, lists.shares * offset) / xp.bincount(
        lists.labels, lists.shares
    )
    lift = lift.astype(kernels.tiles.dtype)
    # The dice are hashes of the row's and the list's numbers, so the blocks do not affect them.
    row_keys = xp.asarray((row_numbers(block.span) * _GOLDEN % 1 * 2**31).astype(np.int32))
    list_keys = xp.asarray((np.random.default_rng(0).random(count) * 2**31).astype(np.int32))
    parts = kernels.choose(block.packed, lists.centres, lift, nprobe, row_keys, list_keys)
    rows, probed, weights = (xp.concatenate(part) for part in zip(*parts, strict=True))
    by_list = xp.argsort(probed.astype(np.uint16 if count < 2**16 else np.int32), kind="stable")
    starts = np.concatenate([[0], to_host(xp.bincount(probed, minlength=count)).cumsum()])
    return Probes(lists.bounds, starts, rows[by_list], weights[by_list])


def _nearest(block: Block, centres: np.ndarray, kernels: TileKernels) -> np.ndarray:
    offset = module_for(kernels.device).asarray(-0.5 * np.square(centres, dtype=np.float64).sum(1))
    return to_host(kernels.top_k(block.packed, kernels.pack(centres), offset, 1)[0][:, 0])
