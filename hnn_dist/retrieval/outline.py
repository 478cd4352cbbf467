"""The size of a large file of vectors, and the cost of reading it, from its head."""

import re
import time
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple, Self

import numpy as np

from hnn_dist import progress
from hnn_dist.data_warnings import collecting
from hnn_dist.io import npy
from hnn_dist.io.parquet import find_parts, open_part
from hnn_dist.io.streams import open_bytes, zip_members
from hnn_dist.io.vectors.load import ReadOptions, load_vectors
from hnn_dist.kernels.arrays import Rows
from hnn_dist.locations import Location, size_of

LARGE_BYTES = 64 << 20
"""A smaller file is read whole in a second or two."""

_ROWS, _SAMPLE_BYTES = 4096, 8 << 20
_HEADER = re.compile(rb"(\d+) \d+\s*\n")


class Outline(NamedTuple):
    """Some rows of one side, about how many it has, and one core's seconds to read them all."""

    sample: Rows
    words: int
    seconds: float = 0.0

    @classmethod
    def of(cls, rows: Rows) -> Self:
        """Describe vectors that have been read."""
        return cls(rows, rows.shape[0])


def is_large(path: Location) -> bool:
    with collecting(quiet=True):
        return sum(map(size_of, find_parts(path) or [path])) > LARGE_BYTES


def outline(path: Location, options: ReadOptions, words_file: Location | None) -> Outline:
    """Read and check the first rows of a large file, without the cache, or all of a small one."""
    if not is_large(path):  # or a pipe, which has no head to read twice
        return Outline.of(load_vectors(path, options, words_file=words_file, keep_zero=True).rows)
    limit = options.max_words or np.inf
    with TemporaryDirectory(prefix="hnn-dist-") as folder:
        for rows in 1, int(min(_ROWS, limit)):  # the first loads the reader's code
            started = time.process_time()
            head = replace(options, max_words=rows, cache=Path(folder))
            with collecting(quiet=rows == 1):
                sample = load_vectors(path, head, words_file=words_file, keep_zero=True).rows[:]
    seconds = time.process_time() - started
    words = len(sample) if len(sample) < _ROWS else int(min(_count(path, sample.shape[1]), limit))
    return Outline(np.array(sample), words, seconds * words / len(sample))


def _count(path: Location, dimension: int) -> float:
    """Return the number of rows that a file declares, or else that its size suggests."""
    with collecting(quiet=True):
        parts = find_parts(path)
    if parts:
        return sum(map(_rows_of_part, parts))
    if len(zip_members(path)) > 1:
        return size_of(path) / (4 * dimension)
    with progress.watching() as watch, open_bytes(path, label=f"sampling {path.name}") as stream:
        if stream.peek(8).startswith(npy.MAGIC):
            return npy.ArrayReader(path, stream).shape[0]
        head = stream.read(_SAMPLE_BYTES)
        share = watch.works[-1].share or 1.0
    is_text = sum(map(head.count, b"0123456789")) > len(head) / 8  # of random bytes, a 25th
    rows = max(map(head.count, b"\r\n")) if is_text else len(head) / (4 * dimension)
    # `head -n` cuts a file short and leaves its header.
    declared = int(header[1]) if (header := _HEADER.match(head)) else 0
    return declared if 0.7 < declared * share / max(rows, 1) < 1.4 else rows / share


def _rows_of_part(part: Location) -> int:
    with open_part(part) as file:
        return file.metadata.num_rows
