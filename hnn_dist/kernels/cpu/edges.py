"""The edge contract, compiled: nothing is gathered, and one product serves both searches."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from hnn_dist.io.jit import jit
from hnn_dist.kernels.arrays import Array
from hnn_dist.kernels.cpu import simd
from hnn_dist.kernels.cpu.dots import int8_noise
from hnn_dist.kernels.cpu.fused import BAND, operand, pad, scratch
from hnn_dist.kernels.cpu.products import CHUNK, STRIDE, fetch, multiply
from hnn_dist.kernels.cpu.simd import LANES, inlined, kernel, load, splat
from hnn_dist.kernels.edges import EdgeKernels, Edges
from hnn_dist.kernels.geometry import evenly, near_gap
from hnn_dist.kernels.tiles import TileKernels, slices

_BLOCKS = 16  # of each side, and so the most threads that a search can use
_LONGEST_LIST = 4 * LANES  # a bit for each place, in one integer
_AHEAD = 2  # pairs between asking the memory for a vector and using it
_SAMPLED_ROWS, _SAMPLED_COLUMNS = 32, 1024
_DEVIATIONS = 8

_summing = jit(fastmath={"reassoc", "contract"})


class _Lists(NamedTuple):
    """A block of vectors, and the nearest that each has met so far, in no order."""

    panels: np.ndarray
    scales: np.ndarray
    first: int
    costs: np.ndarray
    indices: np.ndarray
    distances: np.ndarray
    farthest: np.ndarray


@dataclass(frozen=True)
class CompiledEdgeKernels(EdgeKernels):
    """For C-contiguous float32 or float64 arrays in main memory."""

    def products(
        self, x: np.ndarray, y: np.ndarray, rows: np.ndarray, columns: np.ndarray
    ) -> np.ndarray:
        result = np.empty(len(rows), dtype=x.dtype)
        _products(x, y, rows, columns, result)
        return result

    def add_product(
        self, out: np.ndarray, edges: Edges, values: np.ndarray, panel: np.ndarray, band: slice
    ) -> None:
        add = _add_narrow_product if panel.shape[1] < LANES else _add_product
        add(out, edges.starts[band.start :], edges.columns, values, panel)

    def nearest(
        self, tiles: TileKernels, x: np.ndarray, y: np.ndarray, costs: np.ndarray, k: int
    ) -> np.ndarray:
        return super().nearest(_narrowed(tiles, x, y, costs)[0], x, y, costs, k)

    def nearest_both_ways(
        self,
        tiles: TileKernels,
        x: np.ndarray,
        y: np.ndarray,
        costs: tuple[np.ndarray, np.ndarray],
        k: int,
    ) -> tuple[np.ndarray, np.ndarray]:
        if tiles.precision != "half" or k % LANES or k > min(_LONGEST_LIST, len(x), len(y)):
            return super().nearest_both_ways(tiles, x, y, costs, k)
        tiles, noise = _narrowed(tiles, x, y, costs[1])
        rows, columns = self._blocks(tiles, x, costs[0], k), self._blocks(tiles, y, costs[1], k)
        few, many = sorted((rows, columns), key=len)
        # In a round no two threads share a block, so the lists need no lock and no merging.
        for turn in range(len(many)):
            partners = (many[turn:] + many[:turn])[: len(few)]
            self.pool.map(lambda a, b: _meet(a, b, scratch(BAND)[0]), few, partners)

        def joined(blocks: list[_Lists], a: np.ndarray, b: np.ndarray, costs: np.ndarray) -> Array:
            """Search again where rounding may have kept out one of the nearer half."""
            found = np.vstack([block.indices for block in blocks])
            unsure = np.flatnonzero(np.hstack([_is_crowded(block, noise) for block in blocks]))
            if len(unsure):
                found[unsure] = self.nearest(tiles, a[unsure], b, costs, k)
            return found

        return joined(rows, x, y, costs[1]), joined(columns, y, x, costs[0])

    def _blocks(
        self, tiles: TileKernels, vectors: np.ndarray, costs: np.ndarray, k: int
    ) -> list[_Lists]:
        def empty(span: slice) -> _Lists:
            count = span.stop - span.start
            return _Lists(
                *operand(tiles.pack(vectors[span])),
                span.start,
                pad(costs[span], np.float32, np.inf),
                np.zeros((count, k), dtype=np.int32),
                np.full((count, k), np.inf, dtype=np.float32),
                pad(np.full(count, np.inf), np.float32, np.inf),
            )

        return self.pool.map(empty, slices(len(vectors), -(-len(vectors) // _BLOCKS)))


def _narrowed(
    tiles: TileKernels, x: np.ndarray, y: np.ndarray, costs: np.ndarray
) -> tuple[TileKernels, float]:
    """Put int8 in the place of half precision where it is faster. Return its error too, or 0."""
    if tiles.precision != "half":
        return tiles, 0.0
    rows, columns = evenly(len(x), _SAMPLED_ROWS), evenly(len(y), _SAMPLED_COLUMNS)
    gap = near_gap(costs[columns] - x[rows] @ y[columns].T, 8)
    reach = math.prod(math.sqrt(np.einsum("ij,ij->i", side, side).max()) for side in (x, y))
    noise = int8_noise(x.shape[1], reach, gap)
    return (replace(tiles, precision="int8"), noise) if noise < math.inf else (tiles, 0.0)


def _is_crowded(block: _Lists, noise: float) -> np.ndarray:
    """Mark the lists of which over half is within rounding of the farthest."""
    near = block.farthest[: len(block.distances), None] - _DEVIATIONS * noise
    return (block.distances > near).mean(axis=1) > 0.5


@kernel
def _meet(a: _Lists, b: _Lists, tile: np.ndarray) -> None:
    """Offer every pair of two blocks to the lists of both its vectors."""
    for top in range(0, len(a.indices), len(tile)):
        height = min(len(tile), len(a.indices) - top)
        for left in range(0, len(b.costs), CHUNK):
            width = min(CHUNK, len(b.costs) - left)
            multiply(a.panels, a.scales, None, top, height, b.panels, b.scales, left, width, tile)
            for i in range(top, top + height):
                at = (i - top) * STRIDE - left
                for start in range(left, left + width, LANES):
                    line = load(b.costs, start) + splat(a.costs[i]) - load(tile, at + start)
                    ahead = simd.greater(splat(a.farthest[i]), line)
                    behind = simd.greater(load(b.farthest, start), line)
                    while ahead:
                        j = start + simd.lowest_bit(ahead)
                        ahead &= ahead - 1
                        distance = b.costs[j] + a.costs[i] - tile[i - top, j - left]
                        if distance < a.farthest[i]:
                            _admit(a.indices, a.distances, a.farthest, i, b.first + j, distance)
                    while behind:
                        j = start + simd.lowest_bit(behind)
                        behind &= behind - 1
                        distance = b.costs[j] + a.costs[i] - tile[i - top, j - left]
                        _admit(b.indices, b.distances, b.farthest, j, a.first + i, distance)


@inlined
def _admit(
    indices: np.ndarray,
    distances: np.ndarray,
    farthest: np.ndarray,
    i: int,
    index: int,
    distance: float,
) -> None:
    """Put a vector in the place of the farthest of list ``i``. No branch depends on the data."""
    k, nearer = indices.shape[1], 0
    for lane in range(0, k, LANES):
        nearer |= simd.greater(splat(farthest[i]), load(distances, i * k + lane)) << lane
    place = simd.lowest_bit(~nearer)
    indices[i, place], distances[i, place] = index, distance
    peak = load(distances, i * k)
    for lane in range(LANES, k, LANES):
        peak = simd.maximum(load(distances, i * k + lane), peak)
    farthest[i] = simd.largest(peak)


@_summing
def _products(
    x: np.ndarray, y: np.ndarray, rows: np.ndarray, columns: np.ndarray, out: np.ndarray
) -> None:
    for edge in range(len(out)):
        fetch(y, columns[min(edge + _AHEAD, len(out) - 1)])
        i, j, total = np.uint64(rows[edge]), np.uint64(columns[edge]), x.dtype.type(0)
        for k in range(x.shape[1]):
            total += x[i, k] * y[j, k]
        out[edge] = total


@_summing
def _add_product(
    out: np.ndarray, starts: np.ndarray, columns: np.ndarray, values: np.ndarray, panel: np.ndarray
) -> None:
    """Zeros are skipped, and four rows are added at once so that their loads overlap."""
    factors, rows = np.empty(len(panel) + 3, out.dtype), np.empty(len(panel) + 3, np.uint64)
    for i in range(len(out)):
        count = 0
        for edge in range(starts[i], starts[i + 1]):
            factors[count], rows[count] = values[edge], columns[edge]
            count += values[edge] != 0
        for spare in range(count, count + 3):
            factors[spare], rows[spare] = 0, rows[0]
        for e in range(0, count, 4):
            a, b, c, d = factors[e], factors[e + 1], factors[e + 2], factors[e + 3]
            p, q, r, s = rows[e], rows[e + 1], rows[e + 2], rows[e + 3]
            for k in range(out.shape[1]):
                out[i, k] += a * panel[p, k] + b * panel[q, k] + c * panel[r, k] + d * panel[s, k]


@kernel
def _add_narrow_product(
    out: np.ndarray, starts: np.ndarray, columns: np.ndarray, values: np.ndarray, panel: np.ndarray
) -> None:
    """A vectorised loop along so short a row would be all prologue and remainder."""
    width = out.shape[1]
    fours = width - width % 4
    for i in range(len(out)):
        edges = range(np.uint64(starts[i]), np.uint64(starts[i + 1]))
        if fours:
            for edge in edges:
                value, at = values[edge], columns[edge] * width
                for k in range(0, LANES - 4, 4):  # a fixed count, so that it is unrolled
                    if k < fours:
                        simd.add_four(out, i * width + k, value, panel, at + k)
        for k in range(fours, width):
            total = out[i, k]
            for edge in edges:
                total += values[edge] * panel[np.uint64(columns[edge]), k]
            out[i, k] = total
