"""A sparse product that reads the panel by rows. This has never run on a GPU.

CuPy hands cuSPARSE a transposed copy of the panel, in which an entry of the matrix needs 32
scattered numbers. Here it needs one row of 128 bytes. Nothing is added atomically.
"""

import logging
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np
from scipy import sparse

from hnn_dist.kernels.arrays import Array, module_for, module_of, to_host
from hnn_dist.kernels.gpu import launch

log = logging.getLogger("hnn_dist.kernels.gpu")

LONGEST_PIECE = 512
"""A frequent word has a thousand times the entries of a usual one, so long rows are cut up."""


def upload(matrix: sparse.csr_array) -> Any:
    """Return CuPy's form of a matrix, with the ``pieces`` of its rows if any is long."""
    canonical = sparse.csr_matrix(matrix, copy=True)
    canonical.sum_duplicates()
    held = import_module("cupyx.scipy.sparse").csr_matrix(canonical)
    counts = -(-np.diff(canonical.indptr) // LONGEST_PIECE)
    if counts.max(initial=0) > 1:
        firsts, number = np.append(0, np.cumsum(counts)), np.arange(counts.sum())
        starts = np.repeat(canonical.indptr[:-1] - LONGEST_PIECE * firsts[:-1], counts)
        starts = np.append(starts + LONGEST_PIECE * number, canonical.nnz)
        parts = (starts, firsts, number, np.ones(len(number)))
        like = (held.indptr, held.indptr, held.indices, held.data)
        xp = module_for("cuda")
        held.pieces = [xp.asarray(a, dtype=b.dtype) for a, b in zip(parts, like, strict=True)]
    return held


def add_product(out: Array, matrix: Any, panel: Array) -> None:
    """Add ``matrix @ panel`` to ``out``."""
    if not hasattr(matrix, "pieces"):
        add_rows(out, matrix.indptr, matrix.indices, matrix.data, panel)
        return
    starts, firsts, numbers, ones = matrix.pieces
    partial = module_of(out).zeros((len(starts) - 1, out.shape[1]), dtype=out.dtype)
    add_rows(partial, starts, matrix.indices, matrix.data, panel)
    add_rows(out, firsts, numbers, ones, partial)


def add_rows(out: Array, starts: Array, indices: Array, values: Array, panel: Array) -> None:
    """Add the product of compressed rows and ``panel``, by cuSPARSE if the program cannot."""
    # Triton makes one binary for a width of 1, one for multiples of 16 and one for the rest.
    like = 1 if panel.shape[1] == 1 else 35 if panel.shape[1] % 16 else 48
    variant = (values.dtype, indices.dtype, panel.dtype, like)
    if out.flags.c_contiguous and out.dtype == panel.dtype and works(*variant):
        launch.add_rows(out, starts, indices, values, module_of(panel).ascontiguousarray(panel))
        return
    some = slice(int(starts[0]), int(starts[-1]))
    parts = values[some].astype(panel.dtype), indices[some].copy(), starts - some.start
    shape = len(out), len(panel)
    out += import_module("cupyx.scipy.sparse").csr_matrix(parts, shape=shape) @ panel


@cache
def works(stored: np.dtype, index: np.dtype, dtype: np.dtype, width: int) -> bool:
    """Compare one compiled variant with SciPy, since a compiler's mistake would be silent."""
    xp, rng = module_for("cuda"), np.random.default_rng(0)
    matrix = sparse.random_array((37, 300), density=0.25, format="csr", dtype=stored, rng=rng)
    panel = rng.random((300, width)).astype(dtype)
    parts = (matrix.indptr.astype(index), matrix.indices.astype(index), matrix.data, panel)
    out = xp.ones((37, width), dtype=dtype)
    try:
        launch.add_rows(out, *map(xp.asarray, parts))
        if np.allclose(to_host(out), 1 + matrix @ panel, rtol=100 * np.finfo(dtype).eps, atol=0):
            return True
        problem = "its result is wrong"
    except launch.LaunchError as error:
        problem = str(error)
    log.warning("the GPU's sparse kernel is unavailable (%s); cuSPARSE takes its place", problem)
    return False
