"""What ``--dry-run`` says of a retrieval job: its layout, passes, memory and traffic.

No cluster is started, and of a large file of vectors only the head is read.
"""

import math
import re
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple, Self

import numpy as np
from dask.utils import format_bytes

from hnn_dist import progress
from hnn_dist.cluster.resources import expected_resources
from hnn_dist.cluster.rows import Rows, read
from hnn_dist.cluster.runtime import FAN_IN
from hnn_dist.cluster.settings import ClusterOptions
from hnn_dist.data_warnings import collecting
from hnn_dist.io import npy
from hnn_dist.io.parquet import find_parts, open_part
from hnn_dist.io.streams import open_bytes, zip_members
from hnn_dist.io.vectors.load import ReadOptions, load_vectors
from hnn_dist.io.vectors.sparse import is_sparse_file
from hnn_dist.locations import Location, size_of
from hnn_dist.retrieval.engine import expected_passes, plan_matrix
from hnn_dist.settings import Settings

LARGE_BYTES = 64 << 20
"""A smaller file is read whole in a second or two."""

_ROWS, _SAMPLE_BYTES = 4096, 8 << 20
_HEADER = re.compile(rb"(\d+) \d+\s*\n")


class Outline(NamedTuple):
    """Some rows of one side, and about how many it has."""

    sample: Rows
    words: int

    @classmethod
    def of(cls, rows: Rows) -> Self:
        """Describe vectors that have been read whole."""
        return cls(rows, rows.shape[0])


def plan(
    source: Outline, target: Outline, settings: Settings, options: ClusterOptions, k: int = 10
) -> dict[str, Any]:
    """Describe a job that lists ``k`` targets, or raise ``InputError`` if it does not fit."""
    cluster, shape = expected_resources(options), (source.words, target.words)
    work, layout = plan_matrix(cluster, source.sample, target.sample, settings, k, shape)
    (m, n), d, precision = shape, work.dimension, work.kernels.precision
    blocks, passes = work.blocks(layout), expected_passes(settings, layout)
    rows_read = m * (1 if layout.holds_sources else passes + 1)
    rows_read += n * (cluster.workers if layout.holds_targets else (passes + 1) * blocks)
    kept = f"kept after {layout.tiles_from} passes" if layout.tiles_from else "kept between passes"
    return {
        "matrix": f"{m:,} x {n:,} words of {d} dimensions, in {precision} precision",
        "cluster": str(cluster),
        "blocks": f"{blocks:,} of up to {min(layout.block_rows, m):,} rows",
        "tiles": kept if layout.keeps_tiles else "recomputed in every pass",
        "passes": f"about {passes}, and the search",
        "memory a worker": f"{format_bytes(layout.peak_bytes)} of {format_bytes(cluster.memory)}",
        "bytes moved": {
            "from the store": format_bytes((8 * work.geometry.entries or 4 * d) * rows_read),
            "a pass, between workers": format_bytes(_traffic(blocks, cluster.workers) * 8 * n),
            "a pass, to and from the driver": format_bytes((1 + _root_values(blocks)) * 8 * n),
        },
    }


def _traffic(blocks: int, workers: int) -> int:
    """Count the vectors that cross between workers: the bias out, and the sums up the tree."""
    merged = blocks - _root_values(blocks)
    return workers - 1 + min(merged, round(merged * (1 - 1 / workers) * FAN_IN / (FAN_IN - 1)))


def _root_values(blocks: int) -> int:
    """Count the partial sums that the reduction tree sends to the driver."""
    while blocks > FAN_IN:
        blocks = math.ceil(blocks / FAN_IN)
    return blocks


def is_large(path: Location) -> bool:
    """Say whether a dry run reads only the head of these vectors."""
    with collecting(quiet=True):
        return sum(map(size_of, find_parts(path) or [path])) > LARGE_BYTES and not is_sparse_file(
            path
        )


def outline(path: Location, options: ReadOptions, words_file: Location | None) -> Outline:
    """Read and check the first rows of a large file, without the cache, or all of a small one."""
    if not is_large(path):  # or a pipe, whose head cannot be read twice
        return Outline.of(load_vectors(path, options, words_file=words_file, keep_zero=True).rows)
    limit = options.max_words or np.inf
    with TemporaryDirectory(prefix="hnn-dist-") as folder, collecting():
        head = replace(options, max_words=int(min(_ROWS, limit)), cache=Path(folder))
        sample = read(load_vectors(path, head, words_file=words_file, keep_zero=True).rows)
    words = len(sample) if len(sample) < _ROWS else int(min(_count(path, sample.shape[1]), limit))
    return Outline(sample, words)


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
