"""Read vectors at a URL in parallel: each worker parses and keeps its own pieces.

The driver receives only the words and each row's validation flags, and decides which rows to keep
by the same rules as for a local file.
"""

import hashlib
import json
from collections.abc import Generator, Iterator
from contextlib import closing
from itertools import compress, groupby
from operator import itemgetter

import numpy as np

from hnn_dist.cluster.rows import Blocks, Rows, from_blocks, scatter
from hnn_dist.cluster.runtime import Remote, Runtime, is_for_workers
from hnn_dist.data_warnings import WarningCounts, collecting, gathered, repeat
from hnn_dist.errors import InputError
from hnn_dist.io.stored.hdf5 import checksum
from hnn_dist.io.vectors.batches import Batch, Piece, RowValidator, Split
from hnn_dist.io.vectors.load import ReadOptions, split_vectors
from hnn_dist.locations import Location, Url

_Summary = tuple[list[Batch], WarningCounts, int, str]
"""Of one piece: its batches without their values, its warnings, its dimension and its checksum."""


def read_url(
    runtime: Runtime, url: Url, options: ReadOptions, names: Location | None, *, keep_zero: bool
) -> tuple[list[str], Rows, str] | None:
    """Return the words that are kept, their rows on the workers, and a fingerprint of both.

    Return None if the workers cannot reach or split the file, so that the driver must read it.
    """
    version = url.version()
    if not (is_for_workers(runtime, url) and (split := split_vectors(url, names))):
        return None
    result = _read(
        runtime, split, RowValidator(url, options.max_words, options.skip_bad_rows, keep_zero)
    )
    if url.is_file() and url.version() != version:
        raise InputError(f"{url} changed while it was read: wait until it is complete")
    return result


def _read(runtime: Runtime, split: Split, validator: RowValidator) -> tuple[list[str], Rows, str]:
    runtime, pieces = runtime.on_cores(), list(split.pieces)
    parsed: list[Remote] = []
    facts: list[tuple[int, str]] = []
    piece_of: list[int] = []  # each batch's

    def start() -> Iterator[Remote]:
        for home, piece in enumerate(pieces):
            parsed.append(runtime.submit(_parse, piece, home=home))
            yield runtime.submit(itemgetter(1), parsed[-1], home=home)

    def batches() -> Generator[Batch, None, None]:
        arrivals = runtime.in_order(start(), len(pieces), f"Reading {validator.path.name}")
        for found, notes, dimension, digest in arrivals:
            repeat(notes)
            piece_of.extend([len(facts)] * len(found))
            facts.append((dimension, digest))
            yield from found

    words: list[str] = []
    masks: list[np.ndarray] = []
    with gathered(), closing(batches()) as arriving:
        for batch, keep in validator.select(split.join(arriving)):
            words += compress(batch.words, keep.tolist())
            masks.append(keep)

    blocks, heights, fingerprint = [], [], hashlib.sha256(json.dumps(words).encode())
    for home, group in groupby(zip(piece_of, masks, strict=False), itemgetter(0)):
        if (keep := np.concatenate([mask for _, mask in group])).any():
            dimension, digest = facts[home]
            blocks.append(
                runtime.submit(_kept, parsed[home], keep, digest, validator.path, home=home)
            )
            heights.append(int(keep.sum()))
            fingerprint.update(digest.encode() + keep.tobytes())
    rows = from_blocks(Blocks(heights, blocks), dimension)
    scatter(runtime, rows)
    return words, rows, fingerprint.hexdigest()


def _parse(piece: Piece) -> tuple[np.ndarray, _Summary]:
    with collecting(quiet=True) as notes:
        batches = list(piece())
    rows = np.concatenate([batch.rows for batch in batches] or [np.empty((0, 0), np.float32)])
    return rows, ([batch.summary() for batch in batches], notes, rows.shape[1], checksum([rows]))


def _kept(
    parsed: tuple[np.ndarray, _Summary], keep: np.ndarray, digest: str, path: Location
) -> np.ndarray:
    """Select a piece's rows. It is parsed again if its worker is lost, and must not differ."""
    rows, (*_, found) = parsed
    if found != digest:
        raise InputError(f"{path} changed while the job ran: run it again")
    return rows if len(keep) == len(rows) and keep.all() else rows[np.flatnonzero(keep)]
