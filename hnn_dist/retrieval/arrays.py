"""Check the arrays and data frames that users pass in, and convert them to float32 rows."""

import sys
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from hnn_dist.alignment.pairs import merged
from hnn_dist.cluster.rows import Rows, is_dask
from hnn_dist.errors import InputError
from hnn_dist.io.tables.vocabulary import Vocabulary
from hnn_dist.kernels.arrays import to_host
from hnn_dist.kernels.geometry import evenly


@dataclass(frozen=True)
class Vectors:
    """Vectors that have been read and checked. ``fit`` and ``Model`` take them without a copy.

    Attributes
    ----------
    words : sequence of str
        The id of each row.
    rows : (n, d) float32
        A NumPy array, a memory map, or a Dask array whose blocks are whole rows.
    fingerprint : str or None
        Identifies the content of a file, for checkpoints.
    spelt : bool
        False if the ids are only row numbers, so that their spelling means nothing.
    name : str
        What messages call these vectors.
    """

    words: Sequence[str]
    rows: Rows
    fingerprint: str | None = None
    spelt: bool = True
    name: str = "vectors"

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary(self.words)


def is_pandas(value: Any) -> bool:
    """Say whether a value is a pandas frame or series, without importing pandas."""
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, pandas.DataFrame | pandas.Series)


def frame_ids(vectors: Any) -> list[Any] | None:
    """Return the index of a frame, or of a series of vectors, unless it only numbers the rows."""
    if not is_pandas(vectors) or (vectors.ndim == 1 and not _holds_vectors(vectors)):
        return None
    ids = vectors.index.tolist()
    return None if ids == list(range(len(ids))) else ids


def as_vectors(name: str, array: Any, client: Any = None, *, directions: bool) -> Rows:
    """Return a checked float32 copy of a NumPy, CuPy or SciPy sparse matrix, or of a frame.

    A Dask array stays lazy, and each block is checked where it is computed. With ``directions``, a
    zero row is refused, because it has no cosine.
    """
    given = _as_matrix(name, array, client)
    if given.ndim == 2 and not given.size:
        raise InputError(f"{name} must have one vector a row, not the shape {given.shape}")
    return _converted(name, given, directions, check_distinct=True)


def as_queries(array: Any, dimension: int, client: Any = None, *, directions: bool) -> Rows:
    """Like :func:`as_vectors`, for any number of vectors: a matrix, one vector alone, or none."""
    given = _as_matrix("queries", array, client)
    if given.ndim == 1:
        given = given[None] if len(given) else given.reshape(0, dimension)
    if given.ndim == 2 and given.shape[1] != dimension:
        raise InputError(f"queries have {given.shape[1]} dimensions; the model takes {dimension}")
    return _converted("queries", given, directions, check_distinct=False)


def _as_matrix(name: str, array: Any, client: Any) -> Any:
    """Return a Dask matrix whose blocks have known heights, or else a NumPy array."""
    if not is_dask(array):
        return _dense(name, array)
    if not (hasattr(array, "map_blocks") and hasattr(array, "blocks") and array.ndim == 2):
        return _dense(name, array.compute(scheduler=client))
    if np.isnan(array.shape).any():
        import dask

        with dask.config.set(scheduler=client) if client else nullcontext():
            array = array.copy().compute_chunk_sizes()
    return array if array.size else np.empty(array.shape, array.dtype)


def _dense(name: str, array: Any) -> np.ndarray:
    if is_pandas(array):
        array = _frame_values(name, array)
    try:
        return to_host(array.toarray() if hasattr(array, "toarray") else array)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be a matrix of real numbers ({error})") from None


def _frame_values(name: str, frame: Any) -> Any:
    """Return the numbers of a frame whose columns are dimensions, or of one column of vectors."""
    if frame.ndim == 1:
        return frame.tolist() if _holds_vectors(frame) else frame.to_numpy()
    if frame.shape[1] == 1 and _holds_vectors(frame.iloc[:, 0]):
        return frame.iloc[:, 0].tolist()
    if others := [column for column, dtype in frame.dtypes.items() if dtype.kind not in "biuf"]:
        raise InputError(
            f"the column {others[0]!r} of {name} does not hold real numbers: make the ids the "
            "index with set_index, and pass only the dimensions, or one column of vectors"
        )
    if all(isinstance(dtype, np.dtype) for dtype in frame.dtypes):
        return frame.to_numpy()
    return frame.to_numpy(np.float64, na_value=np.nan)  # nullable columns would give objects


def _holds_vectors(series: Any) -> bool:
    return series.dtype.kind == "O" and len(series) > 0 and np.ndim(series.iloc[0]) == 1


def _converted(name: str, given: Any, directions: bool, *, check_distinct: bool) -> Any:
    check = partial(_checked, name=name, directions=directions, check_distinct=check_distinct)
    if isinstance(given, np.ndarray):
        return check(given)
    _require_real(name, given.dtype)
    return given.rechunk({1: -1}).map_blocks(check, meta=np.empty((0, 0), np.float32))


def _require_real(name: str, dtype: np.dtype) -> None:
    if not np.can_cast(dtype, np.float32, "same_kind"):
        raise InputError(f"{name} must be a matrix of real numbers, not of {dtype}")


def _require_distinct(name: str, given: np.ndarray, vectors: np.ndarray) -> None:
    """Refuse vectors whose differences are lost in rounding to float32."""
    rows = evenly(len(given), 256)
    some = given[rows].astype(np.float64)
    if np.abs(some - vectors[rows]).sum() > 0.1 * np.abs(some - some[0]).sum() > 0:
        raise InputError(
            f"{name} differ by less than float32 can hold: subtract any common mean from both "
            "sides, and scale them to a size near 1"
        )


def _checked(
    block: Any, block_info: Any = None, *, name: str, directions: bool, check_distinct: bool
) -> np.ndarray:
    """Check a whole array, or the block of a Dask array that ``block_info`` describes."""
    first = block_info[0]["array-location"][0][0] if block_info else 0
    given = _dense(name, block)
    _require_real(name, given.dtype)
    if given.ndim != 2:
        raise InputError(f"{name} must have one vector a row, not the shape {given.shape}")
    with np.errstate(over="ignore"):
        vectors = given.astype(np.float32, order="C")
    peaks = np.maximum(vectors.max(axis=1, initial=0), -vectors.min(axis=1, initial=0))
    if not (finite := np.isfinite(peaks)).all():
        raise InputError(
            f"row {first + finite.argmin()} of {name} holds NaN, infinity or a number too large "
            "for float32: remove it, or scale the vectors down"
        )
    if directions and (zero := peaks < np.finfo(np.float32).tiny).any():
        raise InputError(
            f"row {first + zero.argmax()} of {name} is zero, or too small for float32, and has "
            "no cosine: remove it, or scale the vectors up"
        )
    if check_distinct and first == 0 and len(given):
        _require_distinct(name, given, vectors)
    return vectors


def as_pairs(pairs: Any, sources: int, targets: int) -> np.ndarray:
    """Return a seed dictionary as distinct (source row, target row) pairs, in their order."""
    pairs = to_host(pairs)
    if pairs.ndim != 2 or pairs.shape[1] != 2 or not len(pairs) or pairs.dtype.kind not in "iu":
        raise InputError("pairs must be integers of shape (p, 2): a source row and a target row")
    outside = ((pairs < 0) | (pairs >= (sources, targets))).any(axis=1)
    if outside.any():
        raise InputError(
            f"pair {pairs[outside.argmax()].tolist()} is outside the {sources} sources "
            f"and {targets} targets"
        )
    return merged([pairs.astype(np.int64)])
