"""Ranges of bytes in a URL, of which each worker reads its own."""

import codecs
import io
from collections.abc import Iterator
from itertools import pairwise

from hnn_dist.io.streams import open_file
from hnn_dist.io.text import MAX_LINE_BYTES, line_blocks
from hnn_dist.locations import Location, Url, size_of

# The cut depends on the file alone, so that a job resumes on a cluster of any size.
USUAL_PIECES = 64
LEAST_BYTES = 1 << 20
MOST_BYTES = 32 << 20
_SMALL_BUFFER = 1 << 14


def open_to_seek(path: Location) -> io.BufferedReader:
    """Open a file so that a header, a footer or a line's end fetches little more than itself."""
    return path.open("rb", _SMALL_BUFFER) if isinstance(path, Url) else open_file(path)


def cut(start: int, stop: int, unit_bytes: int = 1) -> list[tuple[int, int]]:
    """Cut a range of bytes, or of rows of ``unit_bytes``, into ranges that each suit one task."""
    wanted = min(max((stop - start) * unit_bytes // USUAL_PIECES, LEAST_BYTES), MOST_BYTES)
    return list(pairwise([*range(start, stop, max(wanted // unit_bytes, 1)), stop]))


def is_plain_file(path: Location, head: bytes) -> bool:
    """Say whether a file whose content starts with ``head`` can be read from the middle."""
    if not (path.is_file() and size_of(path)):
        return False
    with open_to_seek(path) as file:
        return file.seekable() and file.read(len(head)) == head


def lines_between(path: Location, start: int, stop: int) -> Iterator[bytes]:
    """Yield blocks of the lines that start in a range of UTF-8, as :func:`line_blocks` does."""
    with open_to_seek(path) as file:
        file.seek(first := max(start - 1, 0))
        text = file.read(stop - first)
        if start:
            text = text.partition(b"\n")[2]
        if text and not text.endswith(b"\n"):
            text += file.readline(MAX_LINE_BYTES + 1)
    mark = b"" if start else codecs.BOM_UTF8
    return line_blocks(path, io.BufferedReader(io.BytesIO(text)), "utf-8", mark=mark)
