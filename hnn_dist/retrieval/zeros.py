"""Zero rows, which have no cosine. They keep their places, but take no part in a fit or a search.

A fit sees only the other rows, the fitted ones, and numbers them from 0. A model converts between
those numbers and the user's. ``zero`` is always the sorted user's numbers of the zero rows.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from hnn_dist.cluster.rows import Rows, is_dask, read, scan, scatter
from hnn_dist.csr import is_sparse
from hnn_dist.io.stored.store import map_copy, region_of
from hnn_dist.io.vectors.batches import is_zero
from hnn_dist.kernels.tiles import slices
from hnn_dist.retrieval.matches import Matches

if TYPE_CHECKING:
    from hnn_dist.cluster.runtime import Runtime

NO_ZEROS = np.empty(0, np.int64)

_BAND_ROWS = 1 << 14


def find_zeros(runtime: "Runtime | None", rows: Any) -> np.ndarray:
    """Return the numbers of the zero rows. A Dask array is scanned on the workers, if any."""
    marks: Iterable[np.ndarray]
    if region := region_of(rows):  # mapped anew for each band, so that no page stays resident
        marks = (is_zero(np.asarray(region.map())[each]) for each in slices(len(rows), _BAND_ROWS))
    elif isinstance(rows, np.ndarray) or is_sparse(rows):
        marks = [is_zero(rows)]
    else:
        if runtime:
            scatter(runtime, rows)
        marks = scan(runtime, is_zero, rows)
    return np.flatnonzero(np.concatenate([np.zeros(0, bool), *marks]))


def deleted(rows: Any, numbers: np.ndarray) -> Rows:
    """Return (n, d) vectors without some rows. Those of a file stay on disk."""
    if not len(numbers):
        return rows
    kept = np.delete(np.arange(rows.shape[0]), numbers)
    if region_of(rows) and len(kept):
        bands = (read(rows, kept[band]) for band in slices(len(kept), _BAND_ROWS))
        return map_copy(bands, (len(kept), rows.shape[1]))
    return rows[kept] if is_dask(rows) else read(rows, kept)


def to_fitted(rows: np.ndarray, zero: np.ndarray) -> np.ndarray:
    """Convert the user's row numbers to fitted ones. A zero row gets -1."""
    return np.where(np.isin(rows, zero), -1, rows - zero.searchsorted(rows))


def to_given(rows: np.ndarray, zero: np.ndarray) -> np.ndarray:
    """Convert fitted row numbers to the user's. Padding stays -1."""
    return rows + (zero - np.arange(len(zero))).searchsorted(rows, "right") if len(zero) else rows


def spread(values: Any, zero: np.ndarray, fill: float, axis: int = 0) -> Any:
    """Insert ``fill`` for the zero rows among the values of the fitted ones, NumPy's or Dask's.

    Sparse vectors get empty rows.
    """
    if is_sparse(values):
        places = zero - np.arange(len(zero))
        starts = np.insert(values.indptr, places, values.indptr[places])
        shape = len(starts) - 1, values.shape[1]
        return type(values)((values.data, values.indices, starts), shape, copy=True)
    return np.insert(values, zero - np.arange(len(zero)), fill, axis) if len(zero) else values


def with_zero_sources(
    blocks: Iterable[Matches], asked: np.ndarray, zero: np.ndarray
) -> Iterator[Matches]:
    """Add empty lists to a search of the fitted rows among ``asked``, or if none is, of any one."""
    empty = np.isin(asked, zero)
    places, start, done = (np.cumsum(~empty) - 1).clip(0), 0, 0
    for block in blocks:
        span = slice(start, int(places.searchsorted(done + len(block.rows))))
        lists = replace(block.take(places[span] - done), rows=asked[span])
        yield lists.emptied(empty[span])
        start, done = span.stop, done + len(block.rows)
