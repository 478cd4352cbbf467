"""One-dimensional ``.npy`` files that pass between tasks, and that any thread may read.

``numpy.load`` parses the header with ``ast``. In CPython 3.11.7, among others, two threads doing
so can raise a ``SystemError`` if the garbage collector calls Python code, as it does under Dask
(https://github.com/python/cpython/issues/106905). These headers are simple enough to match.
"""

import re
from pathlib import Path

import numpy as np

from hnn_dist.formats.io.streams import replacing

_HEADER = re.compile(
    rb"\x93NUMPY\x01\x00..\{'descr': '([<>|][iuf][1248])', 'fortran_order': False, "
    rb"'shape': \((\d+),\),? ?\} *\n",
    re.DOTALL,
)
_MOST_HEADER_BYTES = 256


def write_array(path: Path, array: np.ndarray) -> None:
    """Replace the file, all at once or not at all."""
    with replacing(path) as draft, draft.open("wb") as file:
        np.save(file, array)


def map_array(path: Path) -> np.ndarray:
    """Map what :func:`write_array` wrote. A damaged or short file raises ``ValueError``."""
    with path.open("rb") as file:
        header = _HEADER.match(file.read(_MOST_HEADER_BYTES))
        if not header:
            raise ValueError(f"{path} has a damaged header")
        dtype, length = np.dtype(header[1].decode()), int(header[2])
        return np.memmap(file, dtype, mode="r", offset=header.end(), shape=(length,))
