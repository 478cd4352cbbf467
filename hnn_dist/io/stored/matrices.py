"""Sparse matrices: SciPy's ``.npz`` files, and the parts on disk from which workers load shards."""

import logging
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from operator import add
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from hnn_dist.errors import InputError
from hnn_dist.io.npy import ArrayReader, map_array, write_array
from hnn_dist.io.stored.hdf5 import checksum
from hnn_dist.io.streams import check_expansion, check_zip_member, most_bytes, open_file
from hnn_dist.locations import Location, size_of

log = logging.getLogger("hnn_dist")

PARTS_FOLDER = "matrix.v1"
"""The name of a folder of parts, which carries the version of their layout."""

CHUNK_ENTRIES = 1 << 24
MAX_SIDE = 2**31 - 1
_ARRAYS = ("data", "indices", "indptr")


@dataclass(frozen=True)
class Part:
    """A CSR block of ``rows`` rows, whose top left corner is at ``(row, column)`` of a matrix.

    It is stored as three ``.npy`` files named after ``stem``. Only a part that a later run may
    resume from has a ``checksum``.
    """

    stem: str
    row: int
    rows: int
    column: int
    checksum: str | None = None

    @classmethod
    def write(
        cls, stem: Path, matrix: sparse.csr_array, row: int, column: int, *, durable: bool = False
    ) -> "Part":
        arrays = [getattr(matrix, name) for name in _ARRAYS]
        for name, array in zip(_ARRAYS, arrays, strict=True):
            write_array(Path(f"{stem}.{name}"), array, durable=durable)
        return cls(str(stem), row, matrix.shape[0], column, checksum(arrays) if durable else None)

    def verify(self) -> None:
        """Raise ``OSError`` or ``ValueError`` unless the files hold what was written."""
        arrays = self._arrays()
        if self.checksum and checksum(arrays) != self.checksum:
            raise ValueError(f"{self.stem} does not match its checksum")

    def _arrays(self) -> list[np.ndarray]:
        return [map_array(Path(f"{self.stem}.{name}")) for name in _ARRAYS]

    def open(self, start: int, stop: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Memory-map the CSR data, local indices and indptr for matrix rows ``start:stop``."""
        data, indices, indptr = self._arrays()
        starts = indptr[np.clip(np.arange(start, stop + 1) - self.row, 0, self.rows)]
        entries = slice(starts[0], starts[-1])
        return data[entries], indices[entries], (starts - starts[0]).astype(np.int64)


@dataclass(frozen=True)
class StoredMatrix:
    """A sparse matrix that is the sum of its ``parts``, in a folder that the workers can read.

    ``row_sizes`` counts the stored entries of each row, and ``width`` is the number of columns.
    """

    parts: tuple[Part, ...]
    row_sizes: np.ndarray
    width: int

    def band(self, start: int, stop: int) -> Callable[[], sparse.csr_array]:
        """Return a function that reads some rows, and can be sent to a worker."""
        parts = [part for part in self.parts if part.row < stop and start < part.row + part.rows]
        return partial(_read_band, parts, start, stop, self.width)

    def is_intact(self) -> bool:
        """Say whether every part is still on disk as it was written, and warn if not."""
        try:
            for part in self.parts:
                part.verify()
        except (OSError, ValueError) as error:
            log.warning("ignoring the damaged counts (%s)", error)
            return False
        return True


def _read_band(parts: Sequence[Part], start: int, stop: int, width: int) -> sparse.csr_array:
    if not parts:
        return sparse.csr_array((stop - start, width), dtype=np.float32)
    if any(first.row + first.rows > second.row for first, second in pairwise(parts)):
        halves = parts[: len(parts) // 2], parts[len(parts) // 2 :]
        return add(*(_read_band(half, start, stop, width) for half in halves))
    data, columns, starts = zip(*(part.open(start, stop) for part in parts), strict=True)
    indices, indptr = np.concatenate(columns), np.sum(starts, axis=0)
    for part, own in zip(
        parts, np.split(indices, np.cumsum([len(c) for c in columns])), strict=False
    ):
        own += part.column
    indptr = indptr.astype(sparse.get_index_dtype(maxval=len(indices)))
    return sparse.csr_array((np.concatenate(data), indices, indptr), shape=(stop - start, width))


def checked(matrix: Any, name: object) -> sparse.csr_array:
    """Validate a real, finite matrix, and return it as CSR, in float32 if that loses nothing."""
    if len(matrix.shape) != 2 or matrix.dtype.kind not in "biuf":
        raise InputError(
            f"{name} holds {matrix.dtype} in the shape {matrix.shape}: it must be a matrix of "
            "real numbers"
        )
    if matrix.dtype not in (np.float32, np.float64):
        matrix = matrix.astype(np.float64)
    rows = sparse.csr_array(matrix)
    _require_finite(rows, name, 0, transposed=False)
    return _narrowed(rows)


def check_map(
    name: object, shape: Sequence[int], matrix: object, matrix_shape: Sequence[int], side: int
) -> None:
    """Refuse a dictionary matrix that does not fit the rows (side 0) or the columns (side 1)."""
    size = matrix_shape[side]
    if tuple(shape) != (size, size):
        lines, kind = [("rows", "word"), ("columns", "context")][side]
        raise InputError(
            f"{name} has the shape {' x '.join(map(str, shape))}, and {matrix} has {size} "
            f"{lines}: the {kind} map must be {size} x {size}"
        )


def read_shape(path: Location) -> tuple[int, int]:
    """Return the shape of the matrix in a file that ``scipy.sparse.save_npz`` wrote."""
    with _archive(path) as archive:
        rows, columns = map(int, archive["shape"])
    if not (0 < rows <= MAX_SIDE and 0 < columns <= MAX_SIDE):
        raise InputError(f"{path} is {rows:,} x {columns:,}: each side must be 1 to {MAX_SIDE:,}")
    return rows, columns


def count_entries(path: Location) -> int:
    """Return the number of stored entries, from the file's headers alone."""
    with _archive(path) as archive:
        return _member(path, archive, "data").size


def read_matrix(path: Location) -> sparse.csr_array:
    """Read a whole ``.npz`` matrix."""
    return checked(read_unchecked(path), path)


def read_unchecked(path: Location) -> Any:
    """Read an ``.npz`` matrix in its own layout and type. Only its indices are checked."""
    shape = read_shape(path)
    with _archive(path), open_file(path) as file:
        matrix = sparse.load_npz(file)
        if hasattr(matrix, "check_format"):
            matrix.check_format(full_check=True)
    return matrix.reshape(shape)


def store_matrix(path: Location, folder: Path) -> tuple[StoredMatrix, StoredMatrix]:
    """Copy an ``.npz`` matrix into parts, a chunk at a time. Return it and its transpose."""
    shape = read_shape(path)
    folder.mkdir(parents=True, exist_ok=True)
    parts: tuple[list[Part], list[Part]] = ([], [])
    sizes = [np.zeros(size, np.int64) for size in shape]
    for number, (chunk, first, transposed) in enumerate(_chunks(path, shape)):
        _require_finite(chunk, path, first, transposed=transposed)
        chunk = _narrowed(chunk)
        terms = [(chunk, first, 0), (chunk.T.tocsr(), 0, first)][:: -1 if transposed else 1]
        for side, (term, row, column) in enumerate(terms):
            parts[side].append(Part.write(folder / f"{number}.{side}", term, row, column))
            sizes[side][row : row + term.shape[0]] += np.diff(term.indptr)
    return (
        StoredMatrix(tuple(parts[0]), sizes[0], shape[1]),
        StoredMatrix(tuple(parts[1]), sizes[1], shape[0]),
    )


def _chunks(path: Location, shape: tuple[int, int]) -> Iterator[tuple[sparse.csr_array, int, bool]]:
    """Yield CSR chunks, each with its first row's index and whether it is transposed."""
    with _archive(path) as archive:
        layout = archive["format"].astype(str).item()
        if layout in ("csr", "csc"):
            height, width = shape if layout == "csr" else shape[::-1]
            indptr = archive["indptr"].astype(np.int64)
            data, indices = _member(path, archive, "data"), _member(path, archive, "indices")
            if len(indptr) != height + 1 or indptr[0] or (np.diff(indptr) < 0).any():
                raise ValueError("its row pointers do not fit its shape")
            cuts = np.searchsorted(indptr, np.arange(0, max(indptr[-1], 1), CHUNK_ENTRIES))
            for start, stop in pairwise(np.unique([*cuts, height]).tolist()):
                starts = indptr[start : stop + 1] - indptr[start]
                parts = (_real(data.take(starts[-1])), indices.take(starts[-1]), starts)
                chunk = sparse.csr_array(parts, shape=(stop - start, width))
                chunk.check_format(full_check=True)  # the kernels trust every index
                yield chunk, start, layout == "csc"
        elif layout == "coo" and "row" in archive:
            data, rows, columns = (_member(path, archive, name) for name in ("data", "row", "col"))
            for start in range(0, data.size, CHUNK_ENTRIES):
                count = min(CHUNK_ENTRIES, data.size - start)
                where = (rows.take(count), columns.take(count))
                yield sparse.csr_array((_real(data.take(count)), where), shape), 0, False
        else:
            yield read_matrix(path), 0, False


def _member(path: Location, archive: Any, name: str) -> ArrayReader:
    return ArrayReader(path, archive.zip.open(f"{name}.npy"))


@contextmanager
def _archive(path: Location) -> Iterator[Any]:
    damage = (ValueError, TypeError, KeyError, EOFError, zipfile.BadZipFile, zlib.error)
    try:
        with open_file(path) as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            _check_sizes(path, zipfile.ZipFile(file))
            yield archive
    except InputError:
        raise
    except (*damage, NotImplementedError) as error:
        raise InputError(
            f"{path} is damaged, or is not a sparse matrix of real numbers ({error}): write it "
            "with scipy.sparse.save_npz"
        ) from None


def _check_sizes(path: Location, archive: zipfile.ZipFile) -> None:
    """Refuse members that are too large or truncated, before NumPy allocates their memory."""
    members = archive.infolist()
    unpacked, most = sum(each.file_size for each in members), most_bytes(size_of(path))
    check_expansion(path, unpacked, most)
    for member in members:
        check_zip_member(path, member)
        if member.filename.endswith(".npy"):
            with archive.open(member) as stream:
                array = ArrayReader(path, stream)
            if array.size * array.dtype.itemsize > member.file_size:
                raise InputError(f"{path} is cut short: copy or download it again")


def _real(values: np.ndarray) -> np.ndarray:
    if values.dtype.kind not in "biuf":
        raise ValueError(f"it holds {values.dtype}")
    return values if values.dtype == np.float32 else values.astype(np.float64, copy=False)


def _narrowed(rows: sparse.csr_array) -> sparse.csr_array:
    """Use the smallest types that lose nothing, since a product reads every byte."""
    with np.errstate(over="ignore"):
        single = rows.data.astype(np.float32, copy=False)
    data = single if single is rows.data or np.array_equal(single, rows.data) else rows.data
    index = sparse.get_index_dtype(maxval=max(rows.nnz, *rows.shape))
    positions = (each.astype(index, copy=False) for each in (rows.indices, rows.indptr))
    return sparse.csr_array((data, *positions), shape=rows.shape)


def _require_finite(rows: sparse.csr_array, name: object, first: int, *, transposed: bool) -> None:
    finite = np.isfinite(rows.data)
    if not finite.all():
        entry = int(finite.argmin())
        where = (first + np.searchsorted(rows.indptr, entry, side="right") - 1, rows.indices[entry])
        row, column = where[::-1] if transposed else where
        raise InputError(
            f"{name} has {str(rows.data[entry]).replace('nan', 'NaN')} in row {row}, column "
            f"{column} (from 0): every entry must be finite"
        )
