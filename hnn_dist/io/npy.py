"""``.npy`` arrays: streamed, read whole or mapped, by any thread. Nothing is unpickled.

``numpy.load`` parses the header with ``ast``. In CPython 3.11.7, among others, two threads doing
so can raise a ``SystemError`` if the garbage collector calls Python code, as it does under Dask
(https://github.com/python/cpython/issues/106905). Headers are simple enough to match.
"""

import math
import re
from collections.abc import Iterable
from pathlib import Path
from typing import IO

import numpy as np

from hnn_dist.errors import InputError
from hnn_dist.io.files import atomic_write
from hnn_dist.io.streams import check_rows, open_bytes
from hnn_dist.locations import Location

MAGIC = b"\x93NUMPY"

_PIECE_BYTES = 4 << 20
_MOST_HEADER_BYTES = 1 << 16
_HEADER = re.compile(
    rb"(?=.*descr.: *(?:['\"]([<>|=]?[A-Za-z]\d*)['\"\[]|\[))"
    rb"(?=.*fortran_order.: *(True|False))(?=.*shape.: *\(([\dL, ]*)\)).*\n",
    re.DOTALL,
)


class ArrayReader:
    """The array at the start of a stream, read from first value to last."""

    def __init__(self, path: Location, stream: IO[bytes]) -> None:
        self._path, self._stream = path, stream
        start = stream.read(8)
        if not start.startswith(MAGIC):
            raise InputError(f"{path} is not a .npy array: save it with numpy.save")
        length = int.from_bytes(stream.read(2 if start[6:7] == b"\x01" else 4), "little")
        header = _HEADER.match(stream.read(min(length, _MOST_HEADER_BYTES)))
        try:
            if not header or header.end() != length:
                raise TypeError
            self.dtype = np.dtype((header[1] or b"V").decode())  # A list describes records.
        except TypeError:
            raise InputError(f"{path} has a damaged header: save it again") from None
        self.by_columns = header[2] == b"True"
        self.shape = tuple(map(int, re.findall(rb"\d+", header[3])))
        self.size = math.prod(self.shape)

    def take(self, count: int) -> np.ndarray:
        """Read the next values. Memory follows what the file holds, and not what it claims."""
        if self.dtype.hasobject or not self.dtype.itemsize:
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

    def whole(self) -> np.ndarray:
        return self.take(self.size).reshape(self.shape, order="F" if self.by_columns else "C")


def read_array(path: Location, *, member: str | None = None) -> np.ndarray:
    """Read a user's array, which may be compressed, piped or a ``member`` of an ``.npz``."""
    with open_bytes(path, member=member) as stream:
        array = ArrayReader(path, stream).whole()
    check_rows(path, len(array) if array.ndim else 1)
    return array


def write_array(path: Path, array: np.ndarray, *, durable: bool = False) -> None:
    """Replace the file, all at once or not at all."""
    array = np.ascontiguousarray(array)
    with atomic_write(path, durable=durable) as draft, draft.open("wb") as file:
        # numpy.save would report a full disk as a short write, with no errno.
        np.lib.format.write_array_header_1_0(file, np.lib.format.header_data_from_array_1_0(array))
        file.write(array.data)


def write_blocks(path: Path, blocks: Iterable[np.ndarray], width: int) -> int:
    """Write float32 rows as they come, and count them. NumPy's header has room for any count."""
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
