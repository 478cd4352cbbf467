"""What every reader of vectors yields, and the checks that all formats share."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any

import numpy as np

from hnn_dist.csr import is_sparse
from hnn_dist.data_warnings import excerpt, warn_about_data
from hnn_dist.errors import InputError
from hnn_dist.io.streams import check_rows
from hnn_dist.locations import Location

BATCH_BYTES = 4 << 20
MAX_DIMENSION = 65_536


@dataclass(frozen=True)
class Batch:
    """Consecutive rows of a file.

    Attributes
    ----------
    words, rows
        The ids, and their float32 vectors of shape (len(words), dimension).
    places, unit
        Where each row is in the file, for messages, and what that counts: "row" or "line".
    faults
        The place of each row that could not be parsed, and what is wrong with it.
    path
        The file, if the input is a folder of parts.
    length
        The number of lines that were read, blank ones included.
    is_vocabulary
        Whether the file is one of word vectors, where a word counts and its position does not.
    """

    words: list[str]
    rows: np.ndarray
    places: np.ndarray
    unit: str = "row"
    faults: list[tuple[int, str]] = field(default_factory=list)
    path: Location | None = None
    length: int = 0
    is_vocabulary: bool = False

    def summary(self) -> "Batch":
        """Reduce each row to what validation needs: NaN if not finite, 0 if zero, else 1."""
        marks = np.where(np.isfinite(self.rows).all(axis=1), ~is_zero(self.rows), np.nan)
        return replace(self, rows=marks.astype(np.float32)[:, None])


Piece = Callable[[], Iterable[Batch]]
"""Reads some of a file, in any process."""


@dataclass(frozen=True)
class Split:
    """A file in pieces that can be read in parallel.

    ``join`` takes the batches of all pieces in order, and completes each with what depends on the
    others or on another file, such as the numbers of its lines.
    """

    pieces: Iterable[Piece]
    join: Callable[[Iterable[Batch]], Iterator[Batch]] = iter

    def batches(self) -> Iterator[Batch]:
        return self.join(batch for piece in self.pieces for batch in piece())


def renamed(names: Sequence[str], batches: Iterable[Batch]) -> Iterator[Batch]:
    """Replace words that are row numbers by the ``names`` of those rows."""
    return (replace(batch, words=[names[int(row)] for row in batch.words]) for batch in batches)


@dataclass(frozen=True)
class RowValidator:
    """Refuses or drops bad rows, and stops at a limit.

    A vocabulary also loses its zero vectors and repeated words. Other rows keep their places.
    """

    path: Location
    max_words: int | None
    skip_bad_rows: bool
    keep_zero: bool

    def apply(self, batches: Iterable[Batch]) -> Iterator[tuple[list[str], np.ndarray]]:
        """Yield the words and rows to keep."""
        for batch, keep in self.select(batches):
            if keep.any():
                rows = batch.rows if keep.all() else batch.rows[keep]
                yield list(compress(batch.words, keep.tolist())), rows

    def select(self, batches: Iterable[Batch]) -> Iterator[tuple[Batch, np.ndarray]]:
        """Yield each batch and a mask of the rows to keep. Rows past ``max_words`` are ignored."""
        seen: set[str] = set()
        count = kept = 0
        for batch in batches:
            count += len(batch.words) + len(batch.faults)
            check_rows(self.path, count)
            bad = ~np.isfinite(batch.rows).all(axis=1)
            zero = is_zero(batch.rows) & (not self.keep_zero)
            repeated = _repeats(batch.words, ~(bad | zero), seen)
            keep = ~(bad | zero | repeated) if batch.is_vocabulary else ~bad
            kept += int(keep.sum())

            end = np.inf
            if self.max_words and kept >= self.max_words:
                end = batch.places[keep][self.max_words - kept - 1]
            wanted = batch.places <= end
            self._report_faults(batch, bad & wanted, end)
            if batch.is_vocabulary:
                of_zero, of_repeats = "were left out", "words keep their first vector"
            else:
                of_zero, of_repeats = "cannot be matched", "ids stand for their first row in pairs"
            self._report(batch, zero & wanted, f"zero vectors have no direction and {of_zero}")
            self._report(batch, repeated & wanted, f"repeated {of_repeats}")

            yield batch, keep & wanted
            if end < np.inf:
                return
        if not kept:
            raise InputError(f"{self.path} holds no usable vectors: check the path and the file")

    def _report_faults(self, batch: Batch, bad: np.ndarray, end: float) -> None:
        faults = [fault for fault in batch.faults if fault[0] <= end]
        for row in np.flatnonzero(bad):
            problem = "has NaN, or values that are infinite or beyond the range of float32"
            faults.append((batch.places[row], f"{excerpt(batch.words[row])} {problem}"))
        if not faults:
            return
        place, problem = min(faults)
        example = f"{batch.path or self.path}, {batch.unit} {place}: {problem}"
        if not self.skip_bad_rows:
            raise InputError(f"{example}. Mend the file, or leave out such rows: --skip-bad-rows")
        warn_about_data("damaged rows were left out", example, len(faults))

    def _report(self, batch: Batch, rows: np.ndarray, kind: str) -> None:
        if rows.any():
            first = rows.argmax()
            where = f"{batch.path or self.path}, {batch.unit} {batch.places[first]}"
            warn_about_data(kind, f"{where}: {excerpt(batch.words[first])}", rows.sum())


def _repeats(words: list[str], usable: np.ndarray, seen: set[str]) -> np.ndarray:
    """Mark the usable words that came before, and add the others to ``seen``."""
    repeated = np.zeros(len(words), bool)
    fresh = set(compress(words, usable.tolist()))
    if len(fresh) == usable.sum() and seen.isdisjoint(fresh):
        seen |= fresh
        return repeated
    for row in np.flatnonzero(usable):
        repeated[row] = words[row] in seen
        seen.add(words[row])
    return repeated


def batch_rows(path: Location, dimension: int) -> int:
    """Return how many rows make a batch. Refuse a dimension that only a wrong file has."""
    if not 0 < dimension <= MAX_DIMENSION:
        raise InputError(
            f"{path} has vectors of {dimension:,} dimensions, and the limit is 1 to "
            f"{MAX_DIMENSION:,}: check that it holds one vector a row"
        )
    return max(BATCH_BYTES // (4 * dimension), 1)


def is_zero(rows: Any) -> np.ndarray:
    """Mark the zero vectors. Their values are tested, since a squared norm may underflow."""
    if is_sparse(rows):
        return np.diff(rows.indptr) == 0
    zero = rows[:, 0] == 0
    zero[zero] = ~rows[zero].any(axis=1)
    return zero


def as_float32(values: np.ndarray) -> np.ndarray:
    """Return rows in float32. One that overflows, or underflows to zero, becomes non-finite."""
    with np.errstate(over="ignore", invalid="ignore"):
        rows = np.ascontiguousarray(values, np.float32)
    if values.dtype.itemsize > 4 and (zero := is_zero(rows)).any():
        rows[zero & values.any(axis=1)] = np.nan
    return rows


def check_row_count(path: Location, promised: int, found: int) -> None:
    """Warn if a file that was read to its end does not hold the rows that its header promised."""
    example = f"{path}: the header says {promised:,} and the file has {found:,}"
    if found < promised:
        warn_about_data("fewer rows than the header promises: the file may be cut short", example)
    elif found > promised:
        warn_about_data("more rows than the header promises: all were read", example)
