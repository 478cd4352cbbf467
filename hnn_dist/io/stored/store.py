"""The HDF5 store of named vectors, and lock-free reading of the rows of any HDF5 matrix."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from hnn_dist.data_warnings import WarningCounts, collecting, repeat
from hnn_dist.io.files import atomic_write
from hnn_dist.io.stored import hdf5
from hnn_dist.io.stored.hdf5 import (
    check_version,
    open_hdf5,
    read_label,
    read_words,
    write_hdf5,
    write_words,
)

FORMAT_VERSION = 1
CHUNK_BYTES = 2 << 20


class StoredRows:
    """The rows of an uncompressed HDF5 matrix, as float32.

    h5py serves one thread at a time and its objects cannot be pickled. So it is asked once where
    the rows lie, and every read after that is a plain read of the file, with no state and no lock.
    """

    ndim = 2
    dtype = np.dtype(np.float32)

    def __init__(self, path: Path | str, dataset: str) -> None:
        self.path, self.dataset = Path(path).resolve(), dataset
        with open_hdf5(self.path, verify=False) as file:
            data = file[dataset]
            self.shape: tuple[int, int] = data.shape
            self._stored_type = np.dtype(data.dtype.str)
            self._chunk_rows, self._offsets = _layout(data)
        self._row_bytes = self.shape[1] * self._stored_type.itemsize

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return f"StoredRows({str(self.path)!r}, {self.dataset!r})"

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)

    def __getitem__(self, key: Any) -> np.ndarray:
        if isinstance(key, slice):
            start, stop, step = key.indices(len(self))
            rows = self._read(start, stop) if step == 1 else self._pick(np.r_[start:stop:step])
        else:
            rows = self._pick(np.asarray(key))
        return rows.astype(np.float32, copy=False)

    def _read(self, start: int, stop: int) -> np.ndarray:
        rows = np.empty((max(stop - start, 0), self.shape[1]), self._stored_type)
        with self.path.open("rb") as file:
            row = start
            while row < stop:
                chunk, inside = divmod(row, self._chunk_rows)
                piece = rows[row - start :][: self._chunk_rows - inside]
                file.seek(self._offsets[chunk] + inside * self._row_bytes)
                if file.readinto(piece.data) != piece.nbytes:
                    raise OSError(f"{self.path} was cut short while it was in use")
                row += len(piece)
        return rows

    def _pick(self, indices: np.ndarray) -> np.ndarray:
        if not indices.size:
            return np.empty((*indices.shape, self.shape[1]), self._stored_type)
        if indices.dtype.kind not in "iu" or not (
            -len(self) <= indices.min() <= indices.max() < len(self)
        ):
            raise IndexError(f"rows must be picked by integers below {len(self)}")
        chunk, inside = np.divmod(indices.astype(np.int64).ravel() % len(self), self._chunk_rows)
        mapped = np.memmap(self.path, mode="r")
        # A row starting at every byte of the file, so that one fancy index gathers from all chunks.
        starts = len(mapped) - self._row_bytes + 1
        windows = np.ndarray((starts,), f"V{self._row_bytes}", mapped, strides=(1,))
        rows = windows[self._offsets[chunk] + inside * self._row_bytes]
        return rows.view(self._stored_type).reshape(*indices.shape, -1)


def _layout(data: h5py.Dataset) -> tuple[int, np.ndarray]:
    """Return the rows in a chunk, and where in the file each chunk starts."""
    if data.chunks is None:
        return max(len(data), 1), np.array([data.id.get_offset() or 0], np.int64)
    if data.chunks[1] != data.shape[1] or data.id.get_create_plist().get_nfilters():
        raise ValueError(f"{data.name} must be uncompressed and chunked by whole rows")
    chunks: list[Any] = []
    data.id.chunk_iter(chunks.append)
    chunks.sort(key=lambda chunk: chunk.chunk_offset)
    return data.chunks[0], np.array([chunk.byte_offset for chunk in chunks], np.int64)


@dataclass(frozen=True)
class VectorStore:
    """Named vectors. ``fingerprint`` depends on the words and the values, not on the file."""

    words: list[str]
    rows: StoredRows
    fingerprint: str


class StoreWriter:
    """Appends named rows to a new store.

    Hashing and writing each pass over every byte, so they run on threads while the next rows are
    parsed.
    """

    def __init__(self, file: h5py.File, threads: Executor) -> None:
        self._file, self._threads = file, threads
        self._words: list[str] = []
        self._fingerprint, self._checksum = hashlib.sha256(), hdf5.Digest()
        self._pending: list[Future] = []

    def append(self, words: Sequence[str], rows: np.ndarray) -> None:
        """Add rows, which must not change afterwards."""
        rows = np.ascontiguousarray(rows, "<f4")
        count, width = rows.shape
        if not self._words:
            # A few rows should not take megabytes.
            chunk = min(max(CHUNK_BYTES // (4 * width), 1), max(4 * count, 64)), width
            self._data = self._file.create_dataset(
                "vectors", (0, width), "<f4", maxshape=(None, width), chunks=chunk
            )
        self._words += words
        self._wait()
        submit = self._threads.submit
        self._pending = [submit(self._fingerprint.update, rows.data), submit(self._write, rows)]

    def finish(self, found: WarningCounts) -> None:
        self._wait()
        self._fingerprint.update(write_words(self._file, "words", self._words)[:].data)
        texts = {"fingerprint": self._fingerprint.hexdigest(), "warnings": json.dumps(found)}
        self._file.attrs.update({name: np.bytes_(text) for name, text in texts.items()})
        self._file.attrs.update(format=np.bytes_("hnn_dist vectors"), format_version=FORMAT_VERSION)
        vectors = hdf5.entry(self._data, self._checksum.hexdigest())
        hdf5.add_checksums(self._file, {"vectors": vectors})

    def _write(self, rows: np.ndarray) -> None:
        start = len(self._data)
        self._data.resize(start + len(rows), axis=0)
        self._data[start:] = rows
        self._checksum.update(rows.data)

    def _wait(self) -> None:
        for each in self._pending:
            each.result()


@contextmanager
def create_store(path: Path, *, durable: bool = True) -> Iterator[StoreWriter]:
    """Write a store, which appears whole or not at all. It keeps the warnings of the block.

    Unless it is ``durable`` the disk is not waited for, and a power cut may leave it damaged.
    """
    with (
        atomic_write(path, durable=durable) as draft,
        write_hdf5(draft, "w", seal=False) as file,
        ThreadPoolExecutor(2, "hnn-dist-store") as threads,
        collecting(quiet=True) as found,
    ):
        writer = StoreWriter(file, threads)
        yield writer
        writer.finish(found)


def open_store(path: Path, *, verify: bool = True) -> VectorStore:
    """Open a store, and repeat the warnings that reading its source gave."""
    with open_hdf5(path, verify=verify) as file:
        check_version(path, file, FORMAT_VERSION)
        words = read_words(file, "words")
        store = VectorStore(words, StoredRows(path, "vectors"), read_label(file, "fingerprint"))
        repeat(json.loads(file.attrs["warnings"]))
    return store
