"""What is checked before the HDF5 library reads a file, since it trusts every size in one."""

import io
import math
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py

from hnn_dist.io import limits

_HEAP = b"GCOL\x01"
_HEADER = 16  # bytes, of a global heap and of each object in it

DAMAGE = (OSError, KeyError, OverflowError, RuntimeError, TypeError, ValueError)
"""What h5py raises for a damaged file."""


@contextmanager
def guarded(stream: io.BufferedReader) -> Iterator[h5py.File]:
    """Take over a stream, and give its HDF5 file, whose attributes can then be read safely."""
    # Rows pass once, so a cache of chunks would only copy them.
    with _CheckedHeaps(stream.detach(), 1 << 16) as raw, h5py.File(raw, "r", rdcc_nbytes=0) as file:
        for name in file.attrs:
            # A string whose type is damaged passes for a sequence, and reading it crashes HDF5.
            if file.attrs.get_id(name).get_type().get_class() == h5py.h5t.VLEN:
                raise ValueError(f"the attribute {name} is not a string")
        yield file


class _CheckedHeaps(io.BufferedReader):
    """A file for h5py, which raises ``OSError`` at a damaged global heap.

    Strings are kept in such heaps, which have no checksum. HDF5 walks one by the sizes of its
    objects, and at a size of zero it loops for ever, deaf to signals.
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
    limits.check_expansion(path, sum(sizes), limits.most_bytes(path.stat().st_size), remedy)
