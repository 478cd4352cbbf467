"""Sparse vectors, and the operations in which they differ from dense ones.

Past the input checks they are a SciPy ``csr_array`` with sorted, distinct indices and no stored
zero. Nothing here takes memory in proportion to their width. SciPy is imported only when needed.
"""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from hnn_dist.errors import InputError

DENSE_BYTES = 1 << 30
"""The most memory that is spent on making sparse vectors dense, for a step that needs them so."""

_DENSE_SHARE = 0.1
"""With this share of non-zeros, a dense product is as fast, and the rows only five times larger."""


def is_sparse(rows: Any) -> bool:
    sparse = sys.modules.get("scipy.sparse")
    return sparse is not None and sparse.issparse(rows)


def to_sparse(rows: Any) -> Any:
    """Return dense or CSR rows as CSR."""
    from scipy.sparse import csr_array

    return rows if is_sparse(rows) else csr_array(rows)


def to_dense(rows: Any) -> Any:
    """Return sparse rows as a NumPy array, and any others as they are."""
    return rows.toarray() if is_sparse(rows) else rows


def canonical(name: object, matrix: Any) -> Any:
    """Return a CSR copy of any SciPy sparse matrix, with the values of its ``toarray()``."""
    from scipy.sparse import csr_array

    if matrix.ndim != 2 or matrix.dtype.kind not in "biuf":
        raise InputError(
            f"{name} must be a matrix of real numbers with one vector a row, not of "
            f"{matrix.dtype} in the shape {matrix.shape}"
        )
    try:
        rows = matrix.copy()
        if hasattr(rows, "check_format"):
            rows.check_format(full_check=True)  # the kernels trust every index
    except ValueError as error:
        raise InputError(f"{name} is not a valid sparse matrix ({error}): make it again") from None
    rows = csr_array(rows)
    rows.sum_duplicates()
    rows.eliminate_zeros()
    return rows


def in_float32(rows: Any) -> Any:
    """Return CSR rows as vectors are held: in float32, and dense unless they are mostly zero."""
    from scipy.sparse import csr_array, get_index_dtype

    index = get_index_dtype(maxval=max(rows.nnz, *rows.shape))
    with np.errstate(over="ignore"):
        parts = rows.data.astype(np.float32), rows.indices.astype(index), rows.indptr.astype(index)
    rows = csr_array(parts, shape=rows.shape)
    rows.eliminate_zeros()
    return rows.toarray() if rows.nnz >= _DENSE_SHARE * rows.shape[0] * rows.shape[1] else rows


def dense_bytes(*sides: Any) -> int:
    """Return the size of dense copies of those ``sides`` that are sparse."""
    return sum(4 * rows.shape[0] * rows.shape[1] for rows in sides if is_sparse(rows))


def require_small(size: int, step: str, remedy: str) -> None:
    """Refuse a ``step`` that would take ``size`` bytes to work on sparse vectors as dense ones."""
    if size > DENSE_BYTES:
        raise InputError(
            f"{step} needs dense vectors, and these sparse ones would take {size / 1e9:,.1f} GB: "
            f"{remedy}"
        )


def densified(rows: Any, step: str) -> Any:
    """Return :func:`to_dense` for a ``step`` that has no sparse form, if the result is small."""
    require_small(dense_bytes(rows), step, "reduce their dimension, as by a truncated SVD")
    return to_dense(rows)


def stacked(pieces: Sequence[Any]) -> Any:
    """Return blocks of rows end to end. They are sparse if any block is."""
    if not any(map(is_sparse, pieces)):
        return np.concatenate(pieces)
    from scipy.sparse import vstack

    return vstack(list(map(to_sparse, pieces)), format="csr")


def with_values(rows: Any, values: np.ndarray) -> Any:
    """Return CSR rows with other stored values. They share their indices with ``rows``."""
    return type(rows)((values, rows.indices, rows.indptr), shape=rows.shape)


def reduce_rows(ufunc: np.ufunc, rows: Any, values: np.ndarray) -> np.ndarray:
    """Reduce ``values``, one for each stored entry, within each CSR row. An empty row gives 0."""
    result, filled = np.zeros(rows.shape[0], values.dtype), np.diff(rows.indptr) > 0
    result[filled] = ufunc.reduceat(values, rows.indptr[:-1][filled])
    return result


def peaks(rows: Any) -> np.ndarray:
    """Return each dense or CSR row's largest absolute value, or NaN if it holds one."""
    if is_sparse(rows):
        return reduce_rows(np.maximum, rows, np.abs(rows.data))
    return np.maximum(rows.max(axis=1, initial=0), -rows.min(axis=1, initial=0))


def in_columns(rows: Any, columns: np.ndarray) -> Any:
    """Return ``rows[:, columns]`` for ascending ``columns``."""
    places = columns.searchsorted(rows.indices)
    kept = np.append(columns, -1)[places] == rows.indices
    starts = np.append(0, kept.cumsum())[rows.indptr]
    parts = rows.data[kept], places[kept].astype(np.int32), starts.astype(rows.indptr.dtype)
    return type(rows)(parts, shape=(rows.shape[0], len(columns)))
