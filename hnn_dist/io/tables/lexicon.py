"""Ranked matches: write and read a lexicon, and read the neighbour lists of other tools.

``lexicon.tsv`` has a line for each source and rank. Its cells are quoted as in CSV, but only those
that a CSV reader would otherwise misread. ``lexicon.parquet`` has the same columns, typed.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from hnn_dist.errors import InputError
from hnn_dist.io import npy
from hnn_dist.io.files import in_threads
from hnn_dist.io.parquet import FORMAT_VERSION, VERSION_KEY, find_parts
from hnn_dist.io.rendering import LineRenderer, character_bounds
from hnn_dist.io.streams import open_bytes
from hnn_dist.io.tables.cells import quote, to_number
from hnn_dist.io.tables.columns import RANK, SOURCE, TARGET, Role
from hnn_dist.io.tables.table import Table, open_table
from hnn_dist.locations import Location

COLUMNS = ("source", "rank", "target", "score", "probability", "distance", "confidence")
LINES_AT_ONCE = 1 << 16

_NEEDS_QUOTES = re.compile(r'^"|[\t\r\n]')
_MAY_NEED_QUOTES = re.compile(r'["\t\r\n]')

ROW_GROUP_SIZE = 1 << 19

_QUERY = Role(SOURCE.holds, SOURCE.option, (*SOURCE.headings, "word(_?id)?|id"))


class Entry(NamedTuple):
    """One line of a lexicon."""

    source: str
    rank: int
    target: str
    score: float
    probability: float | None
    distance: float | None = None
    confidence: float | None = None


def columns(with_probability: bool, with_confidence: bool = False) -> tuple[str, ...]:
    """Return the header of a lexicon."""
    return COLUMNS[: 4 + with_probability] + COLUMNS[5:] * with_confidence


def cell(word: str) -> str:
    """Return a word as a TSV cell, quoted only if it has to be."""
    return quote(word) if _NEEDS_QUOTES.search(word) else word


def _cells(words: list[str]) -> list[str]:
    """Quote words in place. One search of them all is far quicker than a search of each."""
    if marks := [found.start() for found in _MAY_NEED_QUOTES.finditer("".join(words))]:
        for row in np.unique(np.searchsorted(character_bounds(words), marks, "right") - 1):
            words[row] = cell(words[row])
    return words


class LexiconWriter:
    """Streams search results to a lexicon. Use it as a context manager."""

    def __init__(
        self,
        path: Path,
        source_words: Sequence[str],
        target_words: Sequence[str],
        with_probability: bool,
        with_confidence: bool = False,
    ) -> None:
        self._path, self._columns = path, columns(with_probability, with_confidence)
        self._words = source_words, target_words
        self._first_target = len(source_words)
        self._first_rank = len(source_words) + len(target_words)
        self._ranks = -1

    def __enter__(self) -> Self:
        self._file = self._path.open("wb")
        self._file.write("\t".join(self._columns).encode() + b"\n")
        return self

    def __exit__(self, *failure: object) -> None:
        self._file.close()

    def write(
        self,
        source_rows: slice | Sequence[int] | np.ndarray,
        target_indices: np.ndarray,
        scores: np.ndarray,
        *measures: np.ndarray | None,
    ) -> None:
        """Append the (r, k) results of r sources, best first.

        ``measures`` are the further columns, with None for any that the lexicon lacks. A place
        that the search left empty (a negative index or no finite score) is not written.
        """
        if isinstance(source_rows, slice):
            source_rows = range(self._first_target)[source_rows]
        sources, k = np.asarray(source_rows), target_indices.shape[1]
        if k > self._ranks:
            texts = chain(*self._words, map(str, range(1, k + 1)))
            self._renderer, self._ranks = LineRenderer(_cells(list(texts)), "\t"), k
        numbers = [scores, *(m for m in measures if m is not None)][: len(self._columns) - 3]
        step = max(LINES_AT_ONCE // max(k, 1), 1)

        def render(start: int) -> memoryview:
            part = slice(start, start + step)
            targets = target_indices[part].astype(np.int64)
            texts = (
                sources[part, None],
                self._first_rank + np.arange(k),
                self._first_target + targets,
            )
            cells = np.stack(np.broadcast_arrays(*texts), axis=-1).reshape(-1, 3)
            values = np.stack([column[part].ravel() for column in numbers], axis=-1)
            found = ((targets >= 0) & np.isfinite(scores[part])).ravel()
            if not found.all():
                cells, values = cells[found], values[found]
            return self._renderer.render(cells, values)

        self._file.writelines(in_threads(render, range(0, len(sources) if k else 0, step)))


def lexicon_in(folder: Location) -> Location | None:
    """Return the lexicon of an output folder, in either form, if it has one."""
    files = (folder / f"lexicon.{kind}" for kind in ("parquet", "tsv"))
    return next((file for file in files if file.exists()), None) if folder.is_dir() else None


def read_lexicon(path: Location) -> Iterator[Entry]:
    """Yield the entries of a lexicon, in the order of the file."""
    table = open_table(path, [Role(name, None, (name,)) for name in COLUMNS], 4)
    found = {column.heading.lower(): column for column in table.columns}
    if not found.keys() >= set(COLUMNS[:4]):
        raise InputError(f"{path} is not a lexicon: its header must be {', '.join(COLUMNS[:4])}")
    if any(column.cells for column in table.columns) and not found["target"].cells:
        raise table.refusal("has no targets", "export the lexicon again")
    for row, cells in table.rows((), [found.get(name) for name in COLUMNS]):
        source, rank, target, *texts = cells or [""] * len(COLUMNS)
        if not target and source == "Total":
            table.reject(row, "a whole line of a lexicon")
        try:
            values = [float(texts[0]), *(float(text) if text else None for text in texts[1:])]
            # This is much faster than Entry(...).
            yield tuple.__new__(Entry, (source, int(rank), target, *values))
        except ValueError:  # It may be a spreadsheet's decimal comma.
            place, values = to_number(rank), list(map(to_number, texts))
            wrong = any(text and value is None for text, value in zip(texts, values, strict=True))
            if place is None or values[0] is None or wrong:
                table.reject(row, "a whole line of a lexicon")
            else:
                yield Entry(source, int(place), target, values[0], *values[1:])


class ParquetLexiconWriter:
    """Streams search results to Parquet, a row group at a time. See :class:`LexiconWriter`.

    The ids of a side are written as integers if all of them are, unless ``as_text`` says otherwise.
    """

    def __init__(
        self,
        path: Path,
        source_words: Sequence[str],
        target_words: Sequence[str],
        with_probability: bool,
        as_text: Sequence[bool] = (False, False),
        with_confidence: bool = False,
    ) -> None:
        import pyarrow.parquet

        self._path, self._pa = path, pyarrow
        self._sources, self._targets = map(self._ids, (source_words, target_words), as_text)
        # Both string types are stored alike, and more readers know the plain one.
        source, target = (
            "string" if ids.type == "large_string" else ids.type
            for ids in (self._sources, self._targets)
        )
        names = columns(with_probability, with_confidence)
        types = source, "int32", target, *["float32"] * (len(names) - 3)
        metadata = {VERSION_KEY: str(FORMAT_VERSION)}
        self._schema = self._pa.schema(zip(names, types, strict=True), metadata)
        self._held: list[Any] = []

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            # With a Python file object, a full disk raises an OSError that has its errno.
            self._writer = self._pa.parquet.ParquetWriter(
                stack.enter_context(self._path.open("wb")),
                self._schema,
                use_dictionary=["source", "rank"],
                write_page_checksum=True,
            )
            stack.enter_context(self._writer)
            self._close = stack.pop_all()
        return self

    def __exit__(self, kind: Any, *failure: object) -> None:
        with self._close:
            if kind is None:
                self._flush()

    def write(
        self,
        source_rows: slice | Sequence[int] | np.ndarray,
        target_indices: np.ndarray,
        scores: np.ndarray,
        *measures: np.ndarray | None,
    ) -> None:
        """Append the (r, k) results of r sources, best first, but for the empty places."""
        if isinstance(source_rows, slice):
            source_rows = range(len(self._sources))[source_rows]
        found = (target_indices >= 0) & np.isfinite(scores)
        rows, places = np.nonzero(found)
        numbers = [scores, *(m for m in measures if m is not None)][: len(self._schema) - 3]
        arrays = [
            self._sources.take(np.asarray(source_rows, np.int64)[rows]),
            (places + 1).astype(np.int32),
            self._targets.take(target_indices[found]),
            *(column[found].astype(np.float32) for column in numbers),
        ]
        self._held.append(self._pa.table(arrays, self._schema.names).cast(self._schema))
        if sum(map(len, self._held)) >= ROW_GROUP_SIZE:
            self._flush()

    def _flush(self) -> None:
        if self._held:
            self._writer.write_table(self._pa.concat_tables(self._held), 2 * ROW_GROUP_SIZE)
            self._held = []

    def _ids(self, words: Sequence[str], as_text: bool) -> Any:
        texts = self._pa.array(words, "large_string")
        for integer in () if as_text else ("int64", "uint64"):
            with suppress(self._pa.ArrowInvalid):
                if (numbers := texts.cast(integer)).cast(texts.type) == texts:  # 007 is not 7
                    return numbers
        return texts


@dataclass(frozen=True)
class NeighbourLists:
    """The ranked neighbours of each source.

    ``indices`` is (sources, depth): positions in ``targets``, best first, or -1 past a list's end.
    ``numbered`` says that the file held row numbers, and that the names are those numbers.
    """

    sources: list[str]
    targets: list[str]
    indices: np.ndarray
    numbered: bool = False


def read_neighbours(path: Location, depth: int) -> NeighbourLists:
    """Read the best ``depth`` neighbours of each source.

    The file is a lexicon; an ``.npy`` array of row numbers with a row for each source; or
    text whose lines hold a source and then one or more neighbours, with or without scores.
    """
    if not find_parts(path):
        with open_bytes(path) as stream:
            head = stream.peek(256)[:256]
        if head.startswith(npy.MAGIC):
            return _read_array(path, depth)
    table = open_table(path, (_QUERY, TARGET, RANK), 2, ragged=True)
    return _as_lists(path, _ranked(table), depth)


def _read_array(path: Location, depth: int) -> NeighbourLists:
    array = npy.read_array(path)
    if array.dtype.kind not in "iu" or array.ndim not in (1, 2) or not array.size:
        raise InputError(
            f"{path} holds {array.dtype} of shape {array.shape}: give the neighbours' row numbers, "
            "as integers with a row for each source, not their distances"
        )
    numbers = np.array(array.reshape(len(array), -1)[:, :depth], np.int64)
    found = numbers >= 0
    if not found.any():
        raise InputError(f"{path} lists no neighbour: all its row numbers are negative")
    targets, numbers[found] = np.unique(numbers[found], return_inverse=True)
    names = [list(map(str, each)) for each in (range(len(numbers)), targets.tolist())]
    return NeighbourLists(names[0], names[1], np.maximum(numbers, -1), numbered=True)


def _ranked(table: Table) -> Iterator[tuple[str, int, str]]:
    sources, targets = table.stated(_QUERY) or table.named(_QUERY), table.named(TARGET)
    sources = sources or [c for c in table.columns if c.heading or not table.has_header]
    if not targets and sources:
        targets = [c for c in table.columns if c.place > sources[0].place and c.is_name]
        if len({column.kind for column in targets}) > 1:  # Whole numbers may be ranks or ids.
            raise table.unclear(SOURCE, TARGET)
    if not (sources and any(column.cells for column in targets)):
        return
    ranks = table.named(RANK)[:1] if len(targets) == 1 else []
    listed: dict[str, int] = {}
    from_zero = any("0" in column.cells for column in ranks)
    for row, cells in table.rows([sources[0], *targets], ranks or [None]):
        source, *neighbours, rank = cells or (row[1][0], *row[1][1:], "")
        if ranks:
            if (place := to_number(rank)) is None:
                table.reject(row, "a source, a rank and a neighbour")
            else:
                yield source, int(place) + from_zero, neighbours[0]
        elif not (source and any(neighbours)) or (cells is None and table.has_header):
            table.skip(row, "a source and a neighbour")
        else:
            for neighbour in filter(None, neighbours):
                listed[source] = listed.get(source, 0) + 1
                yield source, listed[source], neighbour


def by_row(ranked: Iterable[tuple[str, int, str]]) -> Iterator[tuple[int, str, int, str]]:
    """Put a row number before each (source, rank, target). Sources may share an id.

    Rows are numbered as they appear, and one starts where a source has a rank for the second time.
    """
    latest: dict[str, int] = {}
    ranks: list[int] = []  # of each row, as bits
    for source, rank, target in ranked:
        if (row := latest.get(source)) is None or ranks[row] >> rank & 1:
            row = latest[source] = len(ranks)
            ranks.append(0)
        ranks[row] |= 1 << rank
        yield row, source, rank, target


def _as_lists(path: Location, ranked: Iterable[tuple[str, int, str]], depth: int) -> NeighbourLists:
    sources: dict[int, str] = {}
    targets: dict[str, int] = {}

    def entries() -> Iterator[tuple[int, int, int]]:
        for row, source, rank, name in by_row(each for each in ranked if 1 <= each[1] <= depth):
            sources[row] = source
            yield row, rank - 1, targets.setdefault(name, len(targets))

    rows, places, found = np.fromiter(entries(), np.dtype((np.int64, 3))).T
    if not sources:
        raise InputError(f"{path} lists no neighbour: a line needs a source, then its neighbours")
    indices = np.full((len(sources), places.max() + 1), -1)
    indices[rows, places] = found
    return NeighbourLists(list(sources.values()), list(targets), indices)
