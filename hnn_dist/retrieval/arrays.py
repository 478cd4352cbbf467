"""Check the arrays, tensors, frames and ids that users pass in, and convert them."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, fields
from functools import cached_property, partial
from typing import Any

import numpy as np

from hnn_dist import csr
from hnn_dist.alignment.pairs import merged
from hnn_dist.cluster.rows import Rows, is_dask
from hnn_dist.errors import InputError
from hnn_dist.io.tables.columns import NO_COLUMN, ColumnOptions, naming_columns, stated_columns
from hnn_dist.io.tables.names import read_row_names
from hnn_dist.io.tables.table import frame_table
from hnn_dist.io.tables.vocabulary import TextIds, Vocabulary, are_numbers
from hnn_dist.io.vectors.batches import is_zero
from hnn_dist.io.vectors.tabular import frame_vectors, from_tensor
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
        A NumPy array, a memory map, a CSR array, or a Dask array whose blocks are whole rows.
    fingerprint : str or None
        Identifies the content of a file, for checkpoints.
    name : str
        What messages call these vectors.
    zero_words : mapping
        The zero rows that a fit has taken out, as in a model's ``Side``.
    """

    words: Sequence[str]
    rows: Rows
    fingerprint: str | None = None
    name: str = "vectors"
    zero_words: Mapping[int, str] = field(default_factory=dict)

    @cached_property
    def spelt(self) -> bool:
        return not are_numbers(self.words)

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary(self.words)


def pop_columns(options: dict[str, Any]) -> dict[str, Any]:
    """Take the keywords of ``naming_columns`` out of a function's ``options``."""
    return {each.name: options.pop(each.name, None) for each in fields(ColumnOptions)}


def has_columns(value: Any) -> bool:
    """Say whether a value is a frame of pandas, Polars or Arrow, without importing them."""
    return hasattr(type(value), "columns")  # a Series has its labels as attributes


def split_ids(name: str, given: Any, *, with_ids: bool) -> tuple[Any, Any]:
    """Return the ids and the matrix of a frame, a column of vectors or a mapping from ids to them.

    The ids are None for any other value, and for ids that only number the rows from 0.
    """
    if csr.is_sparse(given):  # one kind is also a mapping
        return None, given
    if is_dask(given) and hasattr(given, "iloc"):
        given = given.compute()
    is_column = not has_columns(given) and any(hasattr(given, a) for a in ("to_frame", "to_pylist"))
    if is_column and np.asarray(given[:1]).dtype.kind in "biuf":  # one vector
        return None, given
    if not (is_column or has_columns(given) or isinstance(given, Mapping)):
        return None, given
    if not len(given):
        return None, np.empty(0)
    index = given.index if hasattr(given, "iloc") else None
    if index is not None and _is_matrix(given) and stated_columns() == ColumnOptions():
        ids, rows = index.tolist(), given.to_numpy()  # far quicker than a column at a time
    else:
        if isinstance(given, Mapping):
            given = {key: to_array(name, vector) for key, vector in given.items()}
        elif index is not None:
            if is_column and hasattr(given.iloc[0], "detach"):
                given = given.map(partial(to_array, name))
            if not is_column:  # Arrow warns of headings of mixed types
                given = given.set_axis(list(map(str, given.columns)), axis=1)
            if hasattr(index, "step") and (index.start, index.step) != (0, 1):
                given = given.set_axis(index.to_numpy())  # or Arrow would drop it
        with naming_columns(id_column=None if with_ids else NO_COLUMN):
            ids, rows = frame_vectors(given, name)
    return None if ids == list(range(len(rows))) else ids, rows


def _is_matrix(frame: Any) -> bool:
    """Say whether a pandas frame is ``DataFrame(matrix)``, whose columns have no headings."""
    numbered = has_columns(frame) and hasattr(frame.columns, "step")
    return numbered and all(isinstance(t, np.dtype) and t.kind == "f" for t in set(frame.dtypes))


def as_ids(name: str, given: Any, count: int) -> list[str]:
    """Return the ids of ``count`` rows as text. A missing one is ``""``, and 12.0 is ``"12"``.

    They are a sequence, a column, a frame, or a mapping between ids and row numbers.
    """
    if has_columns(given):
        table = frame_table(given, name)[0]
        ids = read_row_names(given, count)
        is_text = any(c.kind == "text" and c.cells[0:1] == ids[:1] for c in table.columns)
        return TextIds(ids) if is_text and are_numbers(ids) else ids
    if isinstance(given, Mapping):
        rows = set(range(count))
        if set(given) == rows:
            given = [given[row] for row in range(count)]
        elif {each for each in given.values() if isinstance(each, int | np.integer)} == rows:
            given = sorted(given, key=given.__getitem__)
    if getattr(given, "ndim", 1) == 2 and given.shape[1] == 1:
        given = given[:, 0]
    if isinstance(given, set | frozenset) or getattr(given, "ndim", 1) != 1:
        raise InputError(f"{name} must be a list with one id for each vector, in their order")
    values = given.to_pylist() if hasattr(given, "to_pylist") else given
    values = values.tolist() if hasattr(values, "tolist") else list(values)
    if len(values) != count:
        raise InputError(f"{name} has {len(values)} names for {count} vectors")
    kinds = set(map(type, values))
    ids = list(map(str if kinds <= {str, int} else _id_text, values))
    is_text = any(issubclass(kind, str) for kind in kinds)
    return TextIds(ids) if is_text and are_numbers(ids) else ids


def _id_text(value: Any) -> str:
    if isinstance(value, float | np.floating) and value.is_integer():
        return str(int(value))
    is_missing = not isinstance(value, str) and str(value) in ("None", "nan", "<NA>", "NaT")
    return "" if is_missing else str(value)


def as_vectors(name: str, array: Any, client: Any = None, *, directions: bool) -> Rows:
    """Return a checked float32 copy of a NumPy, CuPy or SciPy sparse matrix, or of a tensor.

    A matrix that is mostly zero stays sparse. A dense Dask array stays lazy, and each block is
    checked where it is computed. With ``directions``, a row that is not zero is refused if float32
    loses its direction.
    """
    given = _as_matrix(name, array, client)
    if given.ndim == 2 and 0 in given.shape:
        raise InputError(f"{name} must have one vector a row, not the shape {given.shape}")
    return _converted(name, given, directions, check_distinct=True)


def as_queries(array: Any, dimension: int, client: Any = None, *, directions: bool) -> Rows:
    """Like :func:`as_vectors`, for any number of vectors: a matrix, one vector alone, or none."""
    given = _as_matrix("queries", array, client)
    if given.ndim == 1:
        given = given.reshape((1, -1) if given.shape[0] else (0, dimension))
    if given.ndim == 2 and given.shape[1] != dimension:
        raise InputError(f"queries have {given.shape[1]} dimensions; the model takes {dimension}")
    return _converted("queries", given, directions, check_distinct=False)


def _as_matrix(name: str, array: Any, client: Any) -> Any:
    """Return a Dask matrix whose blocks have known heights, a sparse one, or else a NumPy array."""
    if csr.is_sparse(array):
        return array
    if not is_dask(array):
        return to_array(name, array)
    if not (hasattr(array, "map_blocks") and hasattr(array, "blocks") and array.ndim == 2):
        return to_array(name, array.compute(scheduler=client))
    import dask

    if csr.is_sparse(array._meta):
        blocks = dask.compute(*array.rechunk({1: -1}).to_delayed().ravel(), scheduler=client)
        return csr.stacked(blocks)
    if np.isnan(array.shape).any():
        with dask.config.set(scheduler=client) if client else nullcontext():
            array = array.copy().compute_chunk_sizes()
    return array if array.size else np.empty(array.shape, array.dtype)


def to_array(name: str, array: Any) -> np.ndarray:
    """Return a dense array in main memory. A PyTorch tensor may be of any type, on any device."""
    if isinstance(array, list | tuple) and array and hasattr(array[0], "detach"):
        array = [to_array(name, each) for each in array]
    array = from_tensor(array)
    try:
        return to_host(array.toarray() if hasattr(array, "toarray") else array)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be a matrix of real numbers ({error})") from None


def _converted(name: str, given: Any, directions: bool, *, check_distinct: bool) -> Any:
    check = partial(_checked, name=name, directions=directions, check_distinct=check_distinct)
    if csr.is_sparse(given):
        return check(csr.canonical(name, given), keep_sparse=True)
    if isinstance(given, np.ndarray):
        return check(given)
    _require_real(name, given.dtype)
    return given.rechunk({1: -1}).map_blocks(check, meta=np.empty((0, 0), np.float32))


def _require_real(name: str, dtype: np.dtype) -> None:
    if not np.can_cast(dtype, np.float32, "same_kind"):
        raise InputError(f"{name} must be a matrix of real numbers, not of {dtype}")


def _require_distinct(name: str, given: np.ndarray, vectors: np.ndarray) -> None:
    """Refuse vectors whose differences are lost in rounding to float32."""
    rows = evenly(given.shape[0], 256)
    some = given[rows].astype(np.float64)
    # By rows first: to sum a whole sparse matrix, SciPy 1.15 makes a dense row.
    lost, spread = (
        abs(some - other).sum(axis=1).sum() for other in (vectors[rows], some[0 * rows])
    )
    if lost > 0.1 * spread > 0:
        raise InputError(
            f"{name} differ by less than float32 can hold: subtract any common mean from both "
            "sides, and scale them to a size near 1"
        )


def _checked(
    block: Any,
    block_info: Any = None,
    *,
    name: str,
    directions: bool,
    check_distinct: bool,
    keep_sparse: bool = False,
) -> np.ndarray:
    """Check a whole array, or the block of a Dask array that ``block_info`` describes."""
    first = block_info[0]["array-location"][0][0] if block_info else 0
    given = block if keep_sparse else to_array(name, block)
    _require_real(name, given.dtype)
    if given.ndim != 2:
        raise InputError(f"{name} must have one vector a row, not the shape {given.shape}")
    with np.errstate(over="ignore"):
        vectors = csr.in_float32(given) if keep_sparse else given.astype(np.float32, order="C")
    peaks = csr.peaks(vectors)
    if not (finite := np.isfinite(peaks)).all():
        raise InputError(
            f"row {first + finite.argmin()} of {name} holds NaN, infinity or a number too large "
            "for float32: remove it, or scale the vectors down"
        )
    small = np.flatnonzero(peaks < np.finfo(np.float32).tiny)
    if directions and len(lost := small[~is_zero(given[small])]):
        raise InputError(
            f"row {first + lost[0]} of {name} is too small for float32, and has no cosine: "
            "remove it, or scale the vectors up"
        )
    if check_distinct and first == 0 and given.shape[0]:
        _require_distinct(name, given, vectors)
    return vectors


def as_pairs(pairs: Any, sources: int, targets: int) -> np.ndarray:
    """Return a seed dictionary as distinct (source row, target row) pairs, in their order."""
    pairs = to_array("pairs", pairs)
    if pairs.ndim != 2 or pairs.shape[1] != 2 or not len(pairs) or pairs.dtype.kind not in "iu":
        raise InputError("pairs must be integers of shape (p, 2): a source row and a target row")
    outside = ((pairs < 0) | (pairs >= (sources, targets))).any(axis=1)
    if outside.any():
        raise InputError(
            f"pair {pairs[outside.argmax()].tolist()} is outside the {sources} sources "
            f"and {targets} targets"
        )
    return merged([pairs.astype(np.int64)])
