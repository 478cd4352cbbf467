"""``.npy`` arrays: streamed, read whole or memory-mapped. Nothing is unpickled."""

import io
import math
import threading
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import IO

import numpy as np

from hnn_dist.errors import InputError
from hnn_dist.io.files import atomic_write
from hnn_dist.io.streams import check_rows, open_bytes
from hnn_dist.locations import Location

MAGIC = np.lib.format.MAGIC_PREFIX

_PIECE_BYTES = 4 << 20
_MAX_HEADER_BYTES = 1 << 16
# NumPy parses headers with ast. Before CPython 3.11.8, two threads that do so at once can raise a
# SystemError (https://github.com/python/cpython/issues/106905).
_parsing = threading.RLock()


class ArrayReader:
    """Reads a ``.npy`` array from a stream, in order.

    ``numpy.load`` can neither read part of a compressed or piped array, nor refuse a false shape
    before it allocates the memory.
    """

    def __init__(self, path: Location, stream: IO[bytes]) -> None:
        self._path, self._stream = path, stream
        self.shape, self.by_columns, self.dtype, self.header_bytes = _read_header(path, stream)
        self.size = math.prod(self.shape)

    def take(self, count: int) -> np.ndarray:
        """Read the next ``count`` values. Memory grows with the bytes found, not those claimed."""
        if self.dtype.kind in "OV" or not self.dtype.itemsize:
            raise InputError(
                f"{self._path} holds Python objects or records, and pickles are never loaded: "
                "save numbers as an array of floats, and words as numpy.array(words, dtype=str)"
            )
        data, size = bytearray(), int(count) * self.dtype.itemsize
        while len(data) < size:
            piece = self._stream.read(min(size - len(data), _PIECE_BYTES))
            if not piece:
                raise InputError(f"{self._path} is cut short: copy or download it again")
            data += piece
        return np.frombuffer(data, self.dtype).astype(self.dtype.newbyteorder("="), copy=False)

    def __getitem__(self, rows: slice) -> np.ndarray:
        """Read the next rows of a matrix. A stream cannot go back, so only their count matters."""
        return self.take((rows.stop - rows.start) * self.shape[1]).reshape(-1, self.shape[1])

    def check_end(self) -> None:
        """Refuse data after the array, which repeated calls of ``numpy.save`` leave."""
        if self._stream.read(1):
            raise InputError(
                f"{self._path} has more data after its array, as when several are appended to one "
                "file: join them with numpy.concatenate, and save them once"
            )

    def whole(self) -> np.ndarray:
        return self.take(self.size).reshape(self.shape, order="F" if self.by_columns else "C")


def _read_header(path: Location, stream: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype, int]:
    """Return the shape, whether the order is Fortran's, the dtype, and where the values start."""
    start = stream.read(8)
    if not start.startswith(MAGIC):
        raise InputError(f"{path} is not a .npy array: save it with numpy.save")
    # The bytes are read here, as NumPy would read any length that a damaged file claims.
    start += stream.read(2 if start[6:7] == b"\x01" else 4)
    length = int.from_bytes(start[8:], "little")
    header = io.BytesIO(length.to_bytes(4, "little") + stream.read(min(length, _MAX_HEADER_BYTES)))
    with _parsing, suppress(Exception):  # It evaluates the text, so any error is possible.
        shape, by_columns, dtype = np.lib.format.read_array_header_2_0(header)
        if min(shape, default=0) >= 0:
            return shape, by_columns, dtype, len(start) + length
    raise InputError(f"{path} has a damaged header: save it again")


def read_array(path: Location, *, member: str | None = None) -> np.ndarray:
    """Read a user's array, which may be compressed, piped or a ``member`` of an ``.npz``."""
    with open_bytes(path, member=member) as stream:
        reader = ArrayReader(path, stream)
        array = reader.whole()
        reader.check_end()
    check_rows(path, len(array) if array.ndim else 1)
    return array


def write_array(path: Path, array: np.ndarray, *, durable: bool = False) -> None:
    """Write a ``.npy`` file atomically."""
    array = np.ascontiguousarray(array)
    with atomic_write(path, durable=durable) as draft, draft.open("wb") as file:
        # numpy.save would report a full disk as a short write, with no errno.
        np.lib.format.write_array_header_1_0(file, np.lib.format.header_data_from_array_1_0(array))
        file.write(array.data)


def write_blocks(path: Path, blocks: Iterable[np.ndarray], width: int) -> int:
    """Write (rows, ``width``) blocks as one float32 matrix, and return the number of rows.

    The header is written again at the end: NumPy pads it to hold any count.
    """
    header, count = {"descr": "<f4", "fortran_order": False}, 0
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header | {"shape": (0, width)})
        for block in blocks:
            file.write(np.ascontiguousarray(block, "<f4").data)
            count += len(block)
        file.seek(0)
        np.lib.format.write_array_header_1_0(file, header | {"shape": (count, width)})
    return count


def map_array(path: Path) -> np.ndarray:
    """Map what :func:`write_array` wrote. A damaged or short file raises ``ValueError``."""
    with path.open("rb") as file:
        array = ArrayReader(path, file)
        if array.dtype.kind not in "iuf":
            raise ValueError(f"{path} does not hold numbers")
        return np.memmap(file, array.dtype, mode="r", offset=file.tell(), shape=array.shape)
