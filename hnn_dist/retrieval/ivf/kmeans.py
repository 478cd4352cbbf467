"""The centres of the inverted lists, by Lloyd's algorithm on a sample that may be in shards."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from hnn_dist.kernels.arrays import module_for, to_host
from hnn_dist.kernels.geometry import Geometry, evenly, far_rows
from hnn_dist.kernels.tiles import TileKernels, slices
from hnn_dist.retrieval.exact.placed import Block, Order, row_numbers
from hnn_dist.retrieval.ivf.shards import Steps

_ROUNDS = 6
_BANDS = 8  # of a shard, so that their float64 copy is smaller than it


def fit_centres(on: Steps, count: int, geometry: Geometry, kernels: TileKernels) -> Any:
    """Return up to ``count`` centres, on the sphere if the metric is the cosine."""
    # A centre far from all others would upset every row's chances of probing those.
    near = on.block(_near_rows, on.shards(_costs))
    centres = on.block(_joined, on.shards(_first_centres, near, count))
    for _ in range(_ROUNDS):
        centres = on.block(_means, on.shards(_sums, near, centres, kernels), geometry, kernels)
    return centres


def assign(rows: Order, centres: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the nearest centre of each row, and the row's cost."""
    block = rows.load()
    return _nearest(block, centres, rows.kernels).astype(np.int32), to_host(block.costs)


def _costs(block: Block) -> tuple[np.ndarray, np.ndarray]:
    return row_numbers(block.span), to_host(block.costs)


def _near_rows(parts: Iterable[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    numbers, costs = map(np.concatenate, zip(*parts, strict=True))
    return numbers[~far_rows(costs)]


def _first_centres(block: Block, near: np.ndarray, count: int) -> np.ndarray:
    chosen = np.isin(row_numbers(block.span), near[evenly(len(near), count)])
    return to_host(block.packed.vectors)[chosen]


def _joined(parts: Iterable[np.ndarray]) -> np.ndarray:
    return np.concatenate(list(parts))


def _sums(block: Block, near: np.ndarray, centres: np.ndarray, kernels: TileKernels) -> np.ndarray:
    """Return each centre's sum of rows, with their number as one more column.

    In float64 the sums round to the same centres however the sample is cut.
    """
    vectors, counted = to_host(block.packed.vectors), np.isin(row_numbers(block.span), near)
    places = _nearest(block, centres, kernels), np.arange(len(block))
    members = csr_array((counted * 1.0, places), shape=(len(centres), len(block))).tocsc()
    sums = np.zeros((len(centres), vectors.shape[1] + 1))
    sums[:, -1] = members.sum(axis=1)
    for band in slices(len(block), len(block) // _BANDS + 256):
        sums[:, :-1] += members[:, band] @ vectors[band]
    return sums


def _means(parts: Iterable[np.ndarray], geometry: Geometry, kernels: TileKernels) -> np.ndarray:
    sums: Any = sum(parts)
    sums = sums[sums[:, -1] > 0]
    centres = (sums[:, :-1] / sums[:, -1:]).astype(kernels.dtype)
    return geometry.prepare(centres)[0] if geometry.centre is None else centres


def _nearest(block: Block, centres: np.ndarray, kernels: TileKernels) -> np.ndarray:
    offset = module_for(kernels.device).asarray(-0.5 * np.square(centres, dtype=np.float64).sum(1))
    return to_host(kernels.top_k(block.packed, kernels.pack(centres), offset, 1)[0][:, 0])
