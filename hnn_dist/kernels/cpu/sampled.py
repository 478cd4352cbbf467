"""The compiled loops of :class:`hnn_dist.kernels.sampled.CompiledSample`."""

import numpy as np

from hnn_dist.io.jit import jit

_loop = jit(fastmath={"reassoc", "contract"})


@_loop
def _dot(row: np.ndarray, entries: np.ndarray, factors: np.ndarray) -> float:
    total = 0.0
    for e in range(len(row)):
        total += entries[e] * factors[np.uint32(row[e])]  # unsigned: no wrap-around test
    return total


@_loop
def row_sums(
    starts: np.ndarray, columns: np.ndarray, values: np.ndarray, factors: np.ndarray
) -> np.ndarray:
    sums = np.empty(len(starts) - 1)
    for i in range(len(sums)):
        sums[i] = _dot(
            columns[starts[i] : starts[i + 1]], values[starts[i] : starts[i + 1]], factors
        )
    return sums


@_loop
def add_columns(
    out: np.ndarray,
    starts: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    factors: np.ndarray,
    weights: np.ndarray,
) -> None:
    for i in range(len(weights)):
        row, entries = columns[starts[i] : starts[i + 1]], values[starts[i] : starts[i + 1]]
        share = weights[i] / _dot(row, entries, factors)
        for e in range(len(row)):
            out[np.uint32(row[e])] += entries[e] * share
