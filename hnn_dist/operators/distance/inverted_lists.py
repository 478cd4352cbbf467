"""One side's vectors sorted into cells by k-means, and which cells a row of the other visits."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array

from hnn_dist.kernels.arrays import Array, module_for, module_of, to_host
from hnn_dist.kernels.inverted_lists import CELL_STEP, CellKernels, Itinerary, Visits
from hnn_dist.kernels.tiles import Packed, TileKernels, slices
from hnn_dist.operators.distance.placed import Block, Order, row_numbers

_SAMPLE_A_CELL = 48
_LLOYD_ROUNDS = 6
_BAND = 16384

_GOLDEN = (math.sqrt(5) - 1) / 2


@dataclass(frozen=True)
class Cells:
    """Vectors sorted by cell. Row ``j`` went to ``places[j]``; ``members`` is the inverse."""

    packed: Packed
    centres: Array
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
    centres, cells, places, members = map(xp.asarray, (centres[used], cells, places, members))
    return Cells(kernels.pack(vectors), centres, bounds, cells, places, members, costs)


def plan_visits(
    block: Block, cells: Cells, offset: Array, itinerary: Itinerary, kernels: CellKernels
) -> Visits:
    """Choose each row's cells by the product with the centre plus the cell's mean ``offset``."""
    xp, count = module_of(offset), len(cells.centres)
    lift = (xp.bincount(cells.labels, offset) / xp.bincount(cells.labels)).astype(np.float32)
    # The dice are hashes of the row's and the cell's numbers, so the blocks do not affect them.
    row_keys = xp.asarray((row_numbers(block.span) * _GOLDEN % 1 * 2**31).astype(np.int32))
    cell_keys = xp.asarray((np.random.default_rng(0).random(count) * 2**31).astype(np.int32))
    parts = kernels.choose(block.packed, cells.centres, lift, itinerary, row_keys, cell_keys)
    rows, visited, weights = (xp.concatenate(part) for part in zip(*parts, strict=True))
    by_cell = xp.argsort(visited.astype(np.uint16 if count < 2**16 else np.int32), kind="stable")
    starts = np.concatenate([[0], to_host(xp.bincount(visited, minlength=count)).cumsum()])
    return Visits(cells.bounds, starts, rows[by_cell], weights[by_cell])


def _nearest(block: Block, centres: np.ndarray, kernels: TileKernels) -> np.ndarray:
    offset = module_for(kernels.device).asarray(-0.5 * np.square(centres, dtype=np.float64).sum(1))
    return to_host(kernels.top_k(block.packed, kernels.pack(centres), offset, 1)[0][:, 0])
