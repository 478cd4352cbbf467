"""The distance matrix and the plan as lazy Dask arrays, for users who want entries."""

from typing import Any

import dask.array as da
import numpy as np

from hnn_dist.kernels.arrays import Rows
from hnn_dist.operators.distance.geometry import Geometry


def distance_matrix(
    sources: Rows, targets: Rows, geometry: Geometry, dtype: np.dtype, chunks: int
) -> Any:
    """Return ``D``, in tiles of ``chunks`` rows and columns."""
    meta = np.empty((0, 0), np.float32)
    x, y = (
        da.from_array(rows, chunks=(chunks, -1), name=False, getitem=_read, meta=meta).astype(dtype)
        for rows in (sources, targets)
    )
    return da.blockwise(
        geometry.distances, "ij", x, "id", y, "jd", concatenate=True, meta=meta.astype(dtype)
    )


def plan(distances: Any, bias: np.ndarray, epsilon: float) -> Any:
    """Return ``softmax_j((bias - D) / epsilon)``, tiled like ``distances``."""
    centred = da.from_array((bias - np.median(bias)).astype(distances.dtype), distances.chunks[1:])
    logits = (centred - distances) / distances.dtype.type(epsilon)
    powers = da.exp(logits - logits.max(axis=1, keepdims=True))
    return powers / powers.sum(axis=1, keepdims=True)


def _read(rows: Rows, index: tuple[slice, slice]) -> np.ndarray:
    return rows[index[0]][:, index[1]]
