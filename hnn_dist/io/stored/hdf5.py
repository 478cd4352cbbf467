"""Open HDF5 files safely, and keep a checksum of every dataset and attribute in them.

The HDF5 library trusts every size in a file, so a damaged one is checked before it is read.
Checksums are XXH3, which is about as fast as reading memory.
"""

import io
import json
import math
import struct
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import xxhash

from hnn_dist.errors import InputError
from hnn_dist.io.streams import MAX_EXPANSION, check_expansion, most_bytes, open_file

_HEAP = b"GCOL\x01"
_HEADER = 16  # bytes, of a global heap and of each object in it

DAMAGE = (OSError, KeyError, OverflowError, RuntimeError, TypeError, ValueError)
"""What h5py raises for a damaged file."""

Digest = xxhash.xxh3_64

_BAND_BYTES = 1 << 20


@contextmanager
def open_hdf5(path: Path, *, verify: bool = True) -> Iterator[h5py.File]:
    """Open an HDF5 file and verify it. Damage found in the block becomes an ``InputError``."""
    stream = open_file(path)
    try:
        with guarded(stream) as file:
            if verify:
                check_datasets(path, file)
                verify_checksums(file)
            yield file
    except InputError:
        raise
    except DAMAGE as error:
        raise InputError(
            f"{path} is damaged, or was not written by hnn-dist ({error}): write it again"
        ) from None


@contextmanager
def write_hdf5(
    path: Path, mode: str, *, seal: bool = True, alignment: int = 1
) -> Iterator[h5py.File]:
    """Open an HDF5 file to write it, and with ``seal`` add checksums when the block ends.

    Whatever takes ``alignment`` bytes or more starts at a multiple of that.

    A full disk is an ``OSError`` with its ``errno``. HDF5's own driver would fail again on
    closing, and hide the cause behind a ``RuntimeError``.
    """
    access = "w+b" if mode == "w" else "r+b"
    # Tracking their order lets attributes be over 64 kB.
    options = {"alignment_threshold": alignment, "alignment_interval": alignment}
    with (
        path.open(access) as raw,
        h5py.File(raw, mode, rdcc_nbytes=0, track_order=True, **options) as file,
    ):
        yield file
        if seal:
            add_checksums(file)


def read_label(file: h5py.File, name: str) -> str:
    """Return a text attribute, or "" if there is none. It may be a string or bytes."""
    text = file.attrs.get(name, "")
    return text.decode(errors="replace") if isinstance(text, bytes) else str(text)


def check_version(path: Path, file: h5py.File, newest: int) -> None:
    """Refuse a stored file whose layout this release does not know."""
    version = file.attrs["format_version"]
    if not isinstance(version, int | np.integer) or not 1 <= version <= newest:
        raise InputError(
            f"{path} has format version {version}, and this release reads up to {newest}: "
            "upgrade hnn_dist"
        )


def write_words(group: h5py.Group, name: str, words: Sequence[str]) -> h5py.Dataset:
    """Store words as the bytes of a JSON array, which holds any text and loads at once."""
    text = json.dumps(list(words), separators=(",", ":"))
    return group.create_dataset(name, data=np.frombuffer(text.encode(), np.uint8))


def read_words(group: h5py.Group, name: str) -> list[str]:
    """Return the words that :func:`write_words` stored."""
    return json.loads(group[name][:].tobytes())


@contextmanager
def guarded(stream: io.BufferedReader) -> Iterator[h5py.File]:
    """Open ``stream`` as HDF5, refusing damaged strings that would hang or crash the library."""
    # Rows are read once, so a chunk cache would only add a copy.
    with _CheckedHeaps(stream.detach(), 1 << 16) as raw, h5py.File(raw, "r", rdcc_nbytes=0) as file:
        for name in file.attrs:
            # A string whose type is damaged passes for a sequence, and reading it crashes HDF5.
            if file.attrs.get_id(name).get_type().get_class() == h5py.h5t.VLEN:
                raise ValueError(f"the attribute {name} is not a string")
        yield file


class _CheckedHeaps(io.BufferedReader):
    """A file for h5py, which raises ``OSError`` at a damaged global heap.

    Strings are kept in such heaps, which have no checksum. HDF5 walks one by the sizes of its
    objects, and at a size of zero it loops for ever and cannot be interrupted.
    """

    def readinto(self, buffer: Any) -> int:
        count = super().readinto(buffer)
        if bytes(buffer[: len(_HEAP)]) == _HEAP:
            end = self.tell()
            self._walk(end - count)
            self.seek(end)
        return count

    def _walk(self, start: int) -> None:
        if (stop := start + self._header(start)[1]) > self.seek(0, io.SEEK_END):
            raise OSError("a heap of strings is longer than the file")
        at = start + _HEADER
        while at + _HEADER <= stop:
            index, size = self._header(at)
            # Object 0 is the free space, whose size includes its header.
            step = _HEADER + -(-size // 8) * 8 if index else size
            if not _HEADER <= step <= stop - at:
                raise OSError("a string has an impossible length")
            at += step

    def _header(self, at: int) -> tuple[int, int]:
        self.seek(at)
        return struct.unpack("<H6xQ", self.read(_HEADER).ljust(_HEADER, b"\xff"))


def check_datasets(path: Path, file: h5py.File) -> None:
    """Refuse datasets that the file is too small to hold, or that lie in other files."""
    links: dict[str, Any] = {}
    file.visititems_links(links.__setitem__)
    sizes = []
    for name, link in links.items():
        if not isinstance(link, h5py.HardLink):
            raise ValueError(f"{name} is a link")
        if isinstance(data := file[name], h5py.Dataset):
            if data.external or data.is_virtual or data.dtype.hasobject:
                raise ValueError(f"{name} is not a plain array")
            chunk = math.prod(data.chunks or [0])
            sizes.append(max(math.prod(data.shape), chunk) * data.dtype.itemsize)
    remedy = "it is damaged, or was compressed by another tool. Write it again"
    check_expansion(path, sum(sizes), most_bytes(path.stat().st_size), remedy)


def checksum(arrays: Iterable[np.ndarray]) -> str:
    """Return a digest of the arrays' values, taken as one run of bytes."""
    digest = Digest()
    for array in arrays:
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()


def add_checksums(file: h5py.File, filled: Mapping[str, str] | None = None) -> None:
    """Record, in the attribute ``checksums``, each dataset and ``@attribute`` not yet there.

    ``filled`` has the :func:`entry` of some datasets, which need not be read back.
    """
    recorded = _recorded(file) | dict(filled or {})
    names = [f"@{name}" for name in file.attrs if name not in ("checksums", "format_version")]
    file.visititems(lambda name, item: names.append(name) if hasattr(item, "dtype") else None)
    added = {name: _describe(file, name) for name in names if name not in recorded}
    file.attrs["checksums"] = np.bytes_(json.dumps(recorded | added))


def fill(data: h5py.Dataset, bands: Iterable[np.ndarray]) -> str:
    """Write a dataset in order, a block of rows at a time, and return its :func:`entry`."""

    def written() -> Iterator[np.ndarray]:
        start = 0
        for band in bands:
            data[start : start + len(band)] = band
            start += len(band)
            yield band.astype(data.dtype, copy=False)

    return entry(data, checksum(written()))


def entry(data: h5py.Dataset, digest: str) -> str:
    """Return what is recorded of a dataset: its dtype, its shape and its :func:`checksum`."""
    return f"{data.dtype.str} {data.shape} {digest}"


def verify_checksums(file: h5py.File) -> None:
    """Raise ``ValueError`` if a recorded checksum fails. Files of 1.0.0 record none."""
    for name, expected in _recorded(file).items():
        if _describe(file, name) != expected:
            raise ValueError(f"{name.lstrip('@')} does not match its checksum")


def _recorded(file: h5py.File) -> dict[str, str]:
    return json.loads(file.attrs.get("checksums", "{}"))


def _describe(file: h5py.File, name: str) -> str:
    if name.startswith("@"):
        return xxhash.xxh3_64_hexdigest(str(np.asarray(file.attrs[name[1:]]).tolist()).encode())
    data = file[name]
    if data.nbytes > MAX_EXPANSION * data.id.get_storage_size():
        return "unwritten"  # A damaged shape could claim more rows than can ever be read.
    bands: Iterable[slice | tuple[()]] = [()]
    if data.nbytes > _BAND_BYTES:
        step = max(_BAND_BYTES * len(data) // data.nbytes, 1)
        bands = (slice(start, start + step) for start in range(0, len(data), step))
    return entry(data, checksum(data[band] for band in bands))
