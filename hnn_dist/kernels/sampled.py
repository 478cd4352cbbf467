"""One Sinkhorn half-step on a sparse sample of the plan."""

import numpy as np

from hnn_dist.kernels.arrays import Array, module_of
from hnn_dist.kernels.tiles import SparseRows


def column_mass(sample: SparseRows, factors: Array, weights: Array) -> Array:
    """Scale the columns by ``factors`` and each row to sum to its weight; sum the columns."""
    if module_of(factors) is np:
        from hnn_dist.kernels.cpu.sampled import column_mass as compiled

        return compiled(*sample, factors, weights)
    return plain_column_mass(sample, factors, weights)


def plain_column_mass(sample: SparseRows, factors: Array, weights: Array) -> Array:
    """The reference, for NumPy and CuPy."""
    xp = module_of(factors)
    rows = xp.searchsorted(sample.starts, xp.arange(len(sample.values)), side="right") - 1
    values = sample.values * factors[sample.columns]
    sums = xp.bincount(rows, values, minlength=len(weights))
    return xp.bincount(sample.columns, values * weights[rows] / sums[rows], minlength=len(factors))
