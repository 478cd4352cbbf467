"""The arithmetic of Lanczos on one shard: sparse and dense products with a tall, narrow panel.

The formulas here run on NumPy and CuPy. Float32 panels on the CPU whose width is a multiple of 16
go to the compiled versions in :mod:`hnn_dist.kernels.cpu.sparse`.
"""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

from hnn_dist.kernels.arrays import Array, module_for, module_of, to_host
from hnn_dist.kernels.cpu import sparse as sparse_cpu
from hnn_dist.kernels.cpu.simd import LANES, aligned_empty, has_feature
from hnn_dist.kernels.gpu import sparse as sparse_gpu

Matrix: TypeAlias = Any
"""Compressed sparse rows, of SciPy or CuPy."""

# With fewer than 32 vector registers the dense kernel spills, and BLAS is faster.
_OWN_DENSE_KERNEL = has_feature("avx512f")


def to_device(matrix: sparse.csr_array, device: str) -> Matrix:
    """Return a float32 or float64 matrix in the form that :func:`add_product` takes."""
    index = sparse.get_index_dtype(maxval=max(matrix.nnz, *matrix.shape))
    parts = (
        matrix.data,
        matrix.indices.astype(index, copy=False),
        matrix.indptr.astype(index, copy=False),
    )
    narrow = sparse.csr_array(parts, shape=matrix.shape)
    return narrow if device == "cpu" else sparse_gpu.upload(narrow)


def zeros(shape: tuple[int, int], *, like: Array) -> Array:
    """Return a panel of zeros with the type and device of ``like``."""
    xp = module_of(like)
    if xp is not np:
        return xp.zeros(shape, dtype=like.dtype)
    panel = aligned_empty(shape, like.dtype)
    panel.fill(0)
    return panel


def add_product(out: Array, matrix: Matrix, panel: Array) -> None:
    """Add ``matrix @ panel`` to ``out``."""
    if matrix.nnz == 0:
        return
    arguments = (out, matrix.indptr, matrix.indices, matrix.data, panel)
    if module_of(panel) is not np:
        sparse_gpu.add_product(out, matrix, panel)
    elif _in_lanes(out, panel):
        sparse_cpu.add_sparse_product(*arguments)
    else:
        sparse_cpu.add_sparse_product_of_any_panel(*arguments)


def add_combination(out: Array, panels: Sequence[Array], coefficients: np.ndarray) -> None:
    """Add ``hstack(panels) @ coefficients`` to ``out``. The coefficients are in main memory."""
    factors = module_of(out).asarray(np.ascontiguousarray(coefficients, dtype=out.dtype))
    if _OWN_DENSE_KERNEL and _in_lanes(out, *panels):
        sparse_cpu.add_combination(out, panels, factors)
        return
    first = 0
    for panel in panels:
        out += panel @ factors[first : first + panel.shape[1]]
        first += panel.shape[1]


def inner_products(panels: Sequence[Array], other: Array) -> np.ndarray:
    """Return ``hstack(panels).T @ other`` in float64, in main memory."""
    if _OWN_DENSE_KERNEL and _in_lanes(other, *panels):
        return sparse_cpu.inner_products(panels, other)
    with np.errstate(over="ignore", invalid="ignore"):  # the solver tests what it receives
        products = module_of(other).concatenate([panel.T @ other for panel in panels])
    return to_host(products).astype(np.float64)


def warm_up(device: str) -> None:
    """Compile the usual kernels, or load them from the cache."""
    out, panel = module_for(device).ones((2, LANES, LANES), np.float32)
    add_product(out, to_device(sparse.eye_array(LANES, dtype="f4", format="csr"), device), panel)
    add_combination(out, [panel], inner_products([panel], panel))


def _in_lanes(*panels: Array) -> bool:
    return all(
        isinstance(panel, np.ndarray)
        and panel.dtype == np.float32
        and panel.shape[1] % LANES == 0
        and panel.flags.c_contiguous
        for panel in panels
    )
