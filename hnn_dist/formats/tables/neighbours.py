"""Ranked lists that a search has already produced, here or in another tool."""

import csv
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

import numpy as np

from hnn_dist.errors import InputError
from hnn_dist.formats.io.streams import open_bytes
from hnn_dist.formats.io.text import read_lines
from hnn_dist.formats.tables.lexicon import COLUMNS, read_lexicon
from hnn_dist.formats.tables.reader import HEADER_ROWS
from hnn_dist.notes import collecting, excerpt, note

_SAMPLE = 200
_HEADING = re.compile(r"(source|src|query|word)([ _]?(id|word))?|q?id", re.IGNORECASE)
_MEASURES = frozenset({"rank", "score", "distance", "similarity", "probability"})
_SCORE = re.compile(r"[-+]?(\d*[.,]\d+|\d+(?=e))(e[-+]?\d+)?", re.IGNORECASE)
_WHOLE = re.compile(r"[-+]?\d+")


@dataclass(frozen=True)
class NeighbourLists:
    """``indices`` is (sources, depth): places in ``targets``, best first, or -1 past a list's end.

    ``numbered`` says that the file held row numbers, and that the names are those numbers.
    """

    sources: list[str]
    targets: list[str]
    indices: np.ndarray
    numbered: bool = False


def read_neighbours(path: Path, depth: int) -> NeighbourLists:
    """Read the best ``depth`` neighbours of each source.

    The file is a ``lexicon.tsv``; an ``.npy`` array of row numbers with a row for each source; or
    text whose lines hold a source and then one or more neighbours, with or without scores.
    """
    with open_bytes(path) as stream:
        head = stream.peek(256)[:256]
    if head.startswith(b"\x93NUMPY"):
        return _read_array(path, depth)
    with collecting(quiet=True):
        first = next(read_lines(path), "")
    if tuple(re.findall(r"\w+", first.lower())[:4]) == COLUMNS[:4]:
        entries = read_lexicon(path)
        return _gathered(path, ((e.source, e.rank, e.target) for e in entries), depth)
    return _gathered(path, _ranked(_rows(path)), depth)


def _read_array(path: Path, depth: int) -> NeighbourLists:
    try:
        array = np.load(path, mmap_mode="r", allow_pickle=False)
    except (ValueError, OSError) as error:
        raise InputError(f"{path} cannot be read ({error}): give a plain .npy file") from None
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


def _rows(path: Path) -> Iterator[list[str]]:
    """Yield a source and its neighbours from each line, without the ranks and scores."""
    lines = ((n, line) for n, line in enumerate(read_lines(path), 1) if line.strip(" \t,;"))
    sample = list(islice(lines, _SAMPLE))
    mark = next((m for m in "\t;," if 2 * sum(m in line for _, line in sample) > len(sample)), " ")
    top = [_cells(line, mark) for _, line in sample]
    start, header = _header(top)
    if start:
        note("a title or header was skipped", f"{path}: {excerpt(sample[0][1])}", start)
    named = [header.index(name) for name in ("source", "target") if name in header]
    measures = {i for i, name in enumerate(header) if name in _MEASURES}
    measures |= _score_columns(top[start:])
    for number, line in chain(sample[start:], lines):
        cells = dict(enumerate(_cells(line, mark)))
        columns = named if len(named) == 2 else [i for i in cells if i not in measures]
        source, *neighbours = [cells.get(i, "") for i in columns] or [""]
        if source and any(neighbours):
            yield [source, *filter(None, neighbours)]
        else:
            note("lines with no source or no neighbour were skipped", f"{path}, line {number}")


def _cells(line: str, mark: str) -> list[str]:
    cells = next(csv.reader([line], delimiter=mark)) if line.count('"') > 1 else line.split(mark)
    return [cell.strip(" \t") for cell in cells if cell or mark != " "]


def _header(rows: list[list[str]]) -> tuple[int, list[str]]:
    """Return the number of rows above the data, and the last of them if it names the columns."""
    for number, row in enumerate(rows[:HEADER_ROWS], 1):
        if {"source", "target"} <= set(names := [cell.lower() for cell in row]):
            return number, names
    titles = next((i for i, row in enumerate(rows) if any(row[1:]) and row[0] != "#"), 0)
    if len(rows) > titles + 1 and _HEADING.fullmatch(rows[titles][0]):
        return titles + 1, [cell.lower() for cell in rows[titles]]
    return titles, []


def _score_columns(rows: list[list[str]]) -> set[int]:
    """Whole numbers may be names, so in a column of scores most other cells are fractions."""
    scores = set()
    for column in range(1, max(map(len, rows), default=0)):
        cells = [row[column] for row in rows if len(row) > column and row[column]]
        fractions = [bool(_SCORE.fullmatch(cell)) for cell in cells if not _WHOLE.fullmatch(cell)]
        if 2 * sum(fractions) > len(fractions):
            scores.add(column)
    return scores


def _ranked(rows: Iterable[list[str]]) -> Iterator[tuple[str, int, str]]:
    listed: dict[str, int] = {}
    for source, *neighbours in rows:
        for neighbour in neighbours:
            listed[source] = listed.get(source, 0) + 1
            yield source, listed[source], neighbour


def _gathered(path: Path, ranked: Iterable[tuple[str, int, str]], depth: int) -> NeighbourLists:
    sources: dict[str, int] = {}
    targets: dict[str, int] = {}
    entries = (
        (sources.setdefault(source, len(sources)), rank - 1, targets.setdefault(name, len(targets)))
        for source, rank, name in ranked
        if 1 <= rank <= depth
    )
    rows, places, found = np.fromiter(entries, np.dtype((np.int64, 3))).T
    if not sources:
        raise InputError(f"{path} lists no neighbour: a line needs a source, then its neighbours")
    indices = np.full((len(sources), places.max() + 1), -1)
    indices[rows, places] = found
    return NeighbourLists(list(sources), list(targets), indices)
