"""The HDF5 store of named vectors, and memory maps of the matrices in HDF5 files."""

import hashlib
import json
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import h5py
import numpy as np

from hnn_dist.data_warnings import WarningCounts, collecting, repeat
from hnn_dist.errors import InputError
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

_BAND_BYTES = 8 << 20
_FIRST_ROW = 4096  # where a store's vectors start, after HDF5's own records


@dataclass(frozen=True)
class FileRegion:
    """Where a little-endian float32 matrix lies in a file. Any process can map it from this."""

    path: Path
    offset: int
    shape: tuple[int, int]

    def map(self) -> np.memmap:
        """Return a read-only memory map, whose :func:`region_of` is this."""
        if self.path.stat().st_size < self.offset + 4 * self.shape[0] * self.shape[1]:
            raise self.cut_short()
        array: Any = np.memmap(self.path, "<f4", "r", self.offset, self.shape)
        array.region = self  # views and copies do not inherit it
        return array

    def cut_short(self) -> InputError:
        return InputError(f"{self.path} was cut short while it was in use: write it again")


def region_of(array: Any) -> FileRegion | None:
    """Return the place of a whole matrix that this module mapped, or None for any other array."""
    return array if isinstance(array, FileRegion) else getattr(array, "region", None)


def read_rows(array: Any, span: slice | np.ndarray = slice(None)) -> np.ndarray:
    """Return ``array[span]``, of a NumPy array or a :class:`FileRegion`.

    A mapped file is opened again for each read. So its pages do not stay in this process's
    resident memory, and if it has been cut short the result is an error and not ``SIGBUS``.
    """
    if (region := region_of(array)) is None:
        return array[span]
    if not isinstance(span, slice) or span.step not in (None, 1):
        return np.require(np.asarray(region.map())[span], requirements="W")
    (start, stop, _), width = span.indices(region.shape[0]), region.shape[1]
    rows = np.empty((max(stop - start, 0), width), "<f4")
    with region.path.open("rb") as file:
        file.seek(region.offset + 4 * width * start)
        if file.readinto(rows.data) != rows.nbytes:
            raise region.cut_short()
    return rows


def map_matrix(path: Path, data: h5py.Dataset) -> np.ndarray:
    """Map a dataset of the file at ``path`` into memory, as float32.

    If it is not one run of float32, as in large stores of earlier releases, a copy is mapped.
    """
    if not data.size:
        return np.empty(data.shape, np.float32)
    count, width = data.shape
    if (offset := _offset(data)) is not None and data.dtype == "<f4":
        return FileRegion(path.resolve(), offset, (count, width)).map()
    step = max(_BAND_BYTES // (4 * width), 1)
    return map_copy((data[i : i + step] for i in range(0, count, step)), (count, width))


def map_copy(bands: Iterable[np.ndarray], shape: tuple[int, int]) -> np.memmap:
    """Write rows to a temporary file and map it. The file is deleted once it is out of use."""
    with tempfile.NamedTemporaryFile(prefix="hnn-dist-", suffix=".f32", delete=False) as file:
        region = FileRegion(Path(file.name), 0, shape)
        weakref.finalize(region, region.path.unlink, missing_ok=True)
        for band in bands:
            file.write(np.ascontiguousarray(band, "<f4").data)
    return region.map()


def _offset(data: h5py.Dataset) -> int | None:
    """Return where a dataset starts in its file, or None if there are gaps between its chunks."""
    if data.chunks is None:
        return data.id.get_offset()
    if data.chunks[1] != data.shape[1] or data.id.get_create_plist().get_nfilters():
        raise ValueError(f"{data.name} must be uncompressed and chunked by whole rows")
    chunks: list[Any] = []
    data.id.chunk_iter(chunks.append)
    row_bytes = data.shape[1] * data.dtype.itemsize
    starts = {chunk.byte_offset - chunk.chunk_offset[0] * row_bytes for chunk in chunks}
    return starts.pop() if len(starts) == 1 and len(chunks) * data.chunks[0] >= len(data) else None


@dataclass(frozen=True)
class VectorStore:
    """Words and a read-only memory map of their vectors. ``fingerprint`` is a hash of both."""

    words: list[str]
    rows: np.ndarray
    fingerprint: str


class StoreWriter:
    """Appends named rows to a new store.

    A contiguous dataset can be mapped, but its size must be known first. So the rows go straight to
    the place in the file where HDF5 will put it, and it is declared last. Hashing and writing run
    on threads while the next rows are parsed.
    """

    def __init__(self, file: h5py.File, raw: IO[bytes], threads: Executor) -> None:
        self._file, self._raw, self._threads = file, raw, threads
        self._width = 0
        raw.seek(_FIRST_ROW)
        self._words: list[str] = []
        self._fingerprint, self._checksum = hashlib.sha256(), hdf5.Digest()
        self._pending: list[Future] = []

    def append(self, words: Sequence[str], rows: np.ndarray) -> None:
        """Add rows, which must not change afterwards."""
        rows = np.ascontiguousarray(rows, "<f4")
        self._width = rows.shape[1]
        self._words += words
        self._wait()
        submit = self._threads.submit
        self._pending = [submit(self._fingerprint.update, rows.data), submit(self._write, rows)]

    def finish(self, found: WarningCounts) -> None:
        self._wait()
        data = self._declare()
        self._fingerprint.update(write_words(self._file, "words", self._words)[:].data)
        texts = {"fingerprint": self._fingerprint.hexdigest(), "warnings": json.dumps(found)}
        self._file.attrs.update({name: np.bytes_(text) for name, text in texts.items()})
        self._file.attrs.update(format=np.bytes_("hnn_dist vectors"), format_version=FORMAT_VERSION)
        vectors = hdf5.entry(data, self._checksum.hexdigest())
        hdf5.add_checksums(self._file, {"vectors": vectors})

    def _declare(self) -> h5py.Dataset:
        """Make the rows that have been written the dataset ``vectors``."""
        count, row_bytes = len(self._words), 4 * self._width
        data = self._file.create_dataset("vectors", (count, self._width), "<f4")
        # Writing allocates it. A tiny one is not aligned, so all of it is written again.
        again = count if data.nbytes < _FIRST_ROW else 1
        self._raw.flush()
        self._raw.seek(_FIRST_ROW)
        data[:again] = np.frombuffer(self._raw.read(again * row_bytes), "<f4").reshape(again, -1)
        if again < count and data.id.get_offset() != _FIRST_ROW:
            raise RuntimeError(f"HDF5 {h5py.version.hdf5_version} did not align the vectors")
        return data

    def _write(self, rows: np.ndarray) -> None:
        self._raw.write(rows.data)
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
        write_hdf5(draft, "w", seal=False, alignment=_FIRST_ROW) as file,
        draft.open("r+b") as raw,
        ThreadPoolExecutor(2, "hnn-dist-store") as threads,
        collecting(quiet=True) as found,
    ):
        writer = StoreWriter(file, raw, threads)
        yield writer
        writer.finish(found)


def open_store(path: Path, *, verify: bool = True) -> VectorStore:
    """Open a store, and repeat the warnings that reading its source gave."""
    with open_hdf5(path, verify=verify) as file:
        check_version(path, file, FORMAT_VERSION)
        words = read_words(file, "words")
        rows = map_matrix(path, file["vectors"])
        store = VectorStore(words, rows, read_label(file, "fingerprint"))
        repeat(json.loads(file.attrs["warnings"]))
    return store
