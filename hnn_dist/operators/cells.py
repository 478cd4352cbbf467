"""One side's vectors sorted into cells by k-means, and which cells a row of the other visits."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array

from hnn_dist.kernels.arrays import Array, module_for, module_of, to_host
from hnn_dist.kernels.cells import CELL_STEP, Visits
from hnn_dist.kernels.tiles import Packed, TileKernels, slices
from hnn_dist.operators.placed import Block, Order, row_numbers

_SAMPLE_A_CELL = 48
_LLOYD_ROUNDS = 6
_BAND = 16384

# The second-best cells of a row are sampled, one in this many.
_STRIDE = 6


@dataclass(frozen=True)
class Cells:
    """Vectors sorted by cell. ``places[j]`` is where row ``j`` went, and ``members`` the inverse."""

    packed: Packed
    centres: Packed
    bounds: np.ndarray
    labels: Array
    places: Array
    members: Array
    costs: Array

    def __sizeof__(self) -> int:
        return self.packed.__sizeof__() + 32 * len(self.packed)

    def arrange(self, values: Array, filler: float) -> Array:
        """Return one value a row in the order of the cells, with ``filler`` as the padding."""
        arranged = module_of(values).full(len(self.packed), filler, dtype=values.dtype)
        arranged[self.places] = values
        return arranged


@dataclass(frozen=True)
class Itinerary:
    """How many cells a row visits.

    It visits its ``best`` cells, one in six of the ``near`` that rank next, and ``far`` cells at
    even steps among the rest. Each sampled visit counts for those skipped, so sums are unbiased.
    """

    best: int
    near: int = 0
    far: int = 0

    @property
    def visits(self) -> int:
        return self.best + math.ceil(self.near / _STRIDE) + self.far


def cell_count(vectors: int) -> int:
    """Finer cells find more for the same number of pairs, but each visit has a fixed cost."""
    return max(1, min(round(2.5 * math.sqrt(vectors)), vectors // (2 * CELL_STEP)))


def sample_rows(vectors: int) -> np.ndarray:
    """Return the rows to fit the centres on."""
    size = min(vectors, _SAMPLE_A_CELL * cell_count(vectors))
    return np.sort(np.random.default_rng(0).choice(vectors, size, replace=False))


def fit_centres(sample: Order, count: int) -> np.ndarray:
    """Run Lloyd's algorithm on a sample, on the sphere if the metric is the cosine."""
    block = sample.load()
    vectors = to_host(block.packed.vectors)
    centres = vectors[np.linspace(0, len(vectors) - 1, count).astype(np.int64)]
    for _ in range(_LLOYD_ROUNDS):
        labels = _nearest(block, centres, sample.kernels)
        sizes = np.bincount(labels, minlength=count)
        shares = (1 / sizes[labels]).astype(vectors.dtype), (labels, np.arange(len(labels)))
        centres = (csr_array(shares, shape=(count, len(labels))) @ vectors)[sizes > 0]
        count = len(centres)
        if sample.geometry.centre is None:
            centres = sample.geometry.prepare(centres)[0]
    return centres


def assign(rows: Order, centres: np.ndarray) -> np.ndarray:
    """Return the nearest centre of each row."""
    return _nearest(rows.load(), centres, rows.kernels)


def sort_into_cells(whole: Order, centres: np.ndarray, labels: list[np.ndarray]) -> Cells:
    """Read every vector into its place, a band at a time. Empty cells are dropped."""
    kernels, xp = whole.kernels, module_for(whole.kernels.device)
    used, cells, sizes = np.unique(np.concatenate(labels), return_inverse=True, return_counts=True)
    bounds = np.concatenate([[0], np.cumsum(-(-sizes // CELL_STEP) * CELL_STEP)])
    order = np.argsort(cells, kind="stable")
    places, members = np.empty(len(cells), np.int64), np.zeros(bounds[-1], np.int64)
    places[order] = np.arange(len(cells)) + (bounds[:-1] - (sizes.cumsum() - sizes))[cells[order]]
    members[places] = np.arange(len(cells))
    vectors = xp.zeros((int(bounds[-1]), centres.shape[1]), dtype=kernels.dtype)
    costs = xp.empty(len(cells))
    for band in slices(len(cells), _BAND):
        vectors[xp.asarray(places[band])], costs[band] = replace(whole, index=band).prepared()
    indexes = map(xp.asarray, (cells, places, members))
    return Cells(kernels.pack(vectors), kernels.pack(centres[used]), bounds, *indexes, costs)


def plan_visits(
    block: Block, cells: Cells, offset: Array, itinerary: Itinerary, kernels: TileKernels
) -> Visits:
    """Choose each row's cells by the product with the centre plus the cell's mean ``offset``."""
    xp, count = module_of(offset), len(cells.centres)
    lift = xp.bincount(cells.labels, offset) / xp.bincount(cells.labels)
    best, ranked = min(itinerary.best, count), min(itinerary.best + itinerary.near, count)
    order, _ = kernels.top_k(block.packed, cells.centres, lift, ranked)
    # A hash of the row's number starts its samples, so they do not depend on the blocks.
    luck = xp.asarray(row_numbers(block.span))[:, None] * 2654435761 % 2**32 >> 8
    ranks = xp.arange(ranked)
    weights = xp.where((ranks + luck) % _STRIDE == 0, np.float32(_STRIDE), np.float32(0))
    weights[:, :best] = 1
    if itinerary.far and ranked < count:
        step = math.ceil(count / itinerary.far)
        far = luck // _STRIDE % step + step * xp.arange(itinerary.far)
        fresh = (far < count) & ~(far[:, :, None] == order[:, None, :]).any(axis=2)
        order, weights = xp.hstack([order, far]), xp.hstack([weights, fresh * np.float32(step)])
    rows, slots = xp.nonzero(weights)
    visited = order[rows, slots].astype(np.uint16 if count < 2**16 else np.int32)  # radix sort
    by_cell = xp.argsort(visited, kind="stable")
    starts = np.concatenate([[0], to_host(xp.bincount(visited, minlength=count)).cumsum()])
    counts = weights[rows, slots].astype(np.float32)
    return Visits(cells.bounds, starts, rows[by_cell].astype(np.int32), counts[by_cell])


def _nearest(block: Block, centres: np.ndarray, kernels: TileKernels) -> np.ndarray:
    offset = module_for(kernels.device).asarray(-0.5 * np.square(centres, dtype=np.float64).sum(1))
    return to_host(kernels.top_k(block.packed, kernels.pack(centres), offset, 1)[0][:, 0])
