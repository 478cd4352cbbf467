"""The arithmetic of Lanczos on one shard: sparse and dense products with a tall, narrow panel.

The formulas here run on NumPy and CuPy. Float32 panels on the CPU whose width is a multiple of 16
go to the compiled versions in :mod:`hnn_dist.kernels.cpu.sparse`.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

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

_CONVERTS_HALVES = has_feature("f16c") or has_feature("fp-armv8")
_CACHE_BYTES = 1 << 20  # a panel that fits in a core's own cache gains nothing from rounding


class HalfPanel(NamedTuple):
    """A panel that is ``unit`` times some float16 numbers, which are viewed as uint16."""

    bits: np.ndarray
    unit: float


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


def rounded(panel: Array, each: Callable[..., list], parts: int) -> Array | HalfPanel:
    """Round a panel to 11 bits if that speeds up :func:`add_product`, or else return it.

    A row of 32 is then one cache line. ``each(function, items)`` maps over so many ``parts``.
    """
    if not (_CONVERTS_HALVES and _in_lanes(panel) and panel.nbytes > _CACHE_BYTES):
        return panel
    bits, pieces = aligned_empty(panel.shape, np.uint16), np.array_split(panel, parts)
    unit = 2.0 ** (math.frexp(max(each(sparse_cpu.largest_magnitude, pieces)))[1] - 15)
    pairs = zip(np.array_split(bits, parts), pieces, strict=True)
    each(lambda pair: sparse_cpu.round_to_half(*pair, 1 / unit), pairs)
    return HalfPanel(bits, unit)


def add_product(
    out: Array, matrix: Matrix, panel: Array | HalfPanel, *, overwrite: bool = False
) -> None:
    """Add ``matrix @ panel`` to ``out``, or ``overwrite`` that."""
    arguments = (out, matrix.indptr, matrix.indices, matrix.data)
    if isinstance(panel, HalfPanel):
        sparse_cpu.add_sparse_product(*arguments, *panel, overwrite)
        return
    if _in_lanes(out, panel):
        sparse_cpu.add_sparse_product(*arguments, panel, 1.0, overwrite)
        return
    if overwrite:
        out.fill(0)
    if matrix.nnz == 0:
        return
    if module_of(panel) is np:
        sparse_cpu.add_sparse_product_of_any_panel(*arguments, panel)
    else:
        sparse_gpu.add_product(out, matrix, panel)


def add_combination(
    out: Array, panels: Sequence[Array], coefficients: np.ndarray, *, overwrite: bool = False
) -> None:
    """Add ``hstack(panels) @ coefficients``, which are in main memory, to ``out``.

    With ``overwrite``, what ``out`` held is ignored.
    """
    factors = module_of(out).asarray(np.ascontiguousarray(coefficients, dtype=out.dtype))
    if _OWN_DENSE_KERNEL and _in_lanes(out, *panels):
        sparse_cpu.add_combination(out, panels, _aligned(factors), overwrite)
        return
    if overwrite:
        out.fill(0)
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
    height = _CACHE_BYTES // (4 * LANES) + 1
    out, panel = module_for(device).ones((2, height, LANES), np.float32)
    identity = to_device(sparse.eye_array(height, dtype="f4", format="csr"), device)
    add_product(out, identity, panel)
    add_product(out, identity, rounded(panel, lambda *call: list(map(*call)), 1))
    add_combination(out, [panel], inner_products([panel], panel))


def _aligned(array: np.ndarray) -> np.ndarray:
    copy = aligned_empty(array.shape, array.dtype)
    copy[...] = array
    return copy


def _in_lanes(*panels: Array) -> bool:
    return all(
        isinstance(panel, np.ndarray)
        and panel.dtype == np.float32
        and panel.shape[1] % LANES == 0
        and panel.flags.c_contiguous
        for panel in panels
    )
