"""The compiled half-step on a sparse sample."""

import numpy as np

from hnn_dist.formats.io.jit import jit


@jit(fastmath={"reassoc", "contract"})
def column_mass(
    starts: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    factors: np.ndarray,
    weights: np.ndarray,
) -> np.ndarray:
    """See :func:`hnn_dist.kernels.sampled.column_mass`."""
    mass = np.zeros(len(factors))
    for i in range(len(weights)):
        row, entries = columns[starts[i] : starts[i + 1]], values[starts[i] : starts[i + 1]]
        total = 0.0
        for e in range(len(row)):
            total += entries[e] * factors[np.uint32(row[e])]  # unsigned: no wrap-around test
        share = weights[i] / total
        for e in range(len(row)):
            mass[np.uint32(row[e])] += entries[e] * share
    return mass * factors
