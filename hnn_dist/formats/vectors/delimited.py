"""Vectors as a table, the way spreadsheets, pandas and R save one: CSV and its relatives."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import groupby, islice
from pathlib import Path
from statistics import mode

import numpy as np

from hnn_dist.errors import InputError
from hnn_dist.formats.io import limits
from hnn_dist.formats.io.text import decode, line_blocks, vector_encoding
from hnn_dist.formats.tables.dictionary import read_row_names
from hnn_dist.formats.vectors.batches import Batch, as_float32
from hnn_dist.notes import excerpt, note

SAMPLE_ROWS = 30
BATCH_VALUES = 1 << 17

_NUMBER = re.compile(r" *[-+−]?((\d+[.,]?\d*|[.,]\d+)(e[-+−]?\d+)?|nan|inf) *", re.IGNORECASE)
_FRACTION = re.compile(r" *[-+−]?\d*([.,]\d+|[.,]?\d*e[-+]\d+)+ *", re.IGNORECASE)
_LIST = re.compile(r"\s*\[\s*-?[\d.][^\]]*[\s,][^\]]*\]\s*|-?\d[\d.e+-]*(, ?-?\d[\d.e+-]*)+")
_HEADING = re.compile(r"|words?|ids?|token|term|lemma|name|key|label|index", re.IGNORECASE)


@dataclass(frozen=True)
class Layout:
    """Where a table has its words, if it has any, and its numbers.

    ``titles`` counts the rows above the data. ``listed`` says that one cell holds a whole vector.
    ``respelt`` turns a locale's decimal comma and minus sign into Python's.
    """

    delimiter: str
    width: int
    word: int | None
    values: slice
    dimension: int
    listed: bool
    respelt: dict[int, str]
    titles: int = 0

    def split(self, row: list[str]) -> list[str]:
        """Return the texts of a row's values."""
        cells = row[self.values]
        if self.listed:
            return re.findall(r"[^\s,\[\]]+", "".join(cells))
        return [cell.translate(self.respelt) for cell in cells] if self.respelt else cells


def find_layout(sample: str) -> Layout | None:
    """Return the layout of the table that starts with these lines. GloVe's own needs none."""
    for delimiter in "\t;,| ":
        rows: list[list[str]] = []
        with suppress(csv.Error):
            reader = csv.reader(io.StringIO(sample, newline=""), delimiter=delimiter)
            rows += islice(filter(None, map(_trimmed, reader)), SAMPLE_ROWS)
        # The first row may be a header of numbers, and a title has none.
        body = [row for row in rows[1:] or rows if any(map(_holds_numbers, row))]
        layout = _find_columns(delimiter, body) if 2 * len(body) >= max(len(rows), 1) else None
        if not layout:
            continue
        titles = next((n for n, row in enumerate(rows) if _is_data(layout, row, rows[-1])), 0)
        if delimiter == " " and not (titles and len(rows[titles - 1]) >= layout.dimension > 3):
            return None
        plain = Layout("\t", layout.width, 0, slice(1, layout.width), layout.width - 1, False, {})
        if layout == plain and not titles and not re.match(r'("[^"\t]+"\t.*\s+){2}', sample):
            return None
        return replace(layout, titles=titles)
    return None


def read_table(
    path: Path, stream: io.BufferedReader, layout: Layout, words_file: Path | None
) -> Iterator[Batch]:
    """Yield the rows of a table, named by ``words_file``, else by their column, else from 0."""
    limits.check_shape(path, 0, layout.dimension)
    if not words_file:
        yield from _batches(path, stream, layout)
        return
    batches = list(_batches(path, stream, replace(layout, word=None)))
    words = read_row_names(words_file, sum(len(each.words) + len(each.faults) for each in batches))
    for batch in batches:
        yield replace(batch, words=[words[int(number)] for number in batch.words])


def _find_columns(delimiter: str, rows: list[list[str]]) -> Layout | None:
    """The vector is a column of lists, else the longest run of columns of numbers."""
    width = mode(map(len, reversed(rows)))
    columns = list(zip(*(row for row in rows if len(row) == width), strict=True))
    used = [n for n, cells in enumerate(columns) if any(cells)]
    numeric = {n for n in used if _most(_NUMBER.fullmatch, columns[n])}
    lists = [n for n in used if n not in numeric and _most(_LIST.fullmatch, columns[n])]
    runs = [list(run) for is_number, run in groupby(used, numeric.__contains__) if is_number]
    values = lists[:1] or max(runs, key=len, default=[])
    if not lists and values[:1] == used[:1] and not _most(_FRACTION.fullmatch, columns[used[0]]):
        values = values[1:]  # Whole numbers in front are ids.
    if width == 1 and "[" not in columns[0][0]:
        return None
    others = [n for n in used if n not in values]
    if not values or (not lists and len(values) < len(others)):
        return None
    word = min(others, key=numeric.__contains__, default=None)
    if word is not None and _most(re.compile(r"\s-?\d*\.\d+$").search, columns[word]):
        return None  # The word is followed by another separator than the numbers are.
    text = "".join(cell for n in values for cell in columns[n])
    marks = {"−": "-"} if "." in text else {"−": "-", ",": "."}
    respelt = {ord(mark): plain for mark, plain in marks.items() if mark in text}
    layout = Layout(
        delimiter, width, word, slice(values[0], values[-1] + 1), 0, bool(lists), respelt
    )
    return replace(layout, dimension=mode(len(layout.split(row)) for row in rows))


def _is_data(layout: Layout, row: list[str], typical: list[str]) -> bool:
    cells = layout.split(row)
    if 2 * sum(map(bool, map(_NUMBER.fullmatch, cells))) <= layout.dimension:
        return False
    # pandas heads the columns with their numbers.
    heads = [float(cell) for cell in cells if re.fullmatch(r" *\d+(\.\d*)?([eE]\+?\d+)? *", cell)]
    if heads not in ([*range(len(cells))], [*range(1, len(cells) + 1)]):
        return True
    if _HEADING.fullmatch("".join(row[layout.word :][:1]) if layout.word is not None else ""):
        return False
    return layout.dimension <= 3 or not any(map(_FRACTION.fullmatch, layout.split(typical)))


def _batches(path: Path, stream: io.BufferedReader, layout: Layout) -> Iterator[Batch]:
    rows = enumerate(_data_rows(path, stream, layout))
    while block := list(islice(rows, BATCH_VALUES // layout.dimension)):
        words, vectors, lines, faults = [], [], [], []
        for number, (line, row) in block:
            word = str(number) if layout.word is None else "".join(row[layout.word :][:1])
            try:
                vectors.append(_parse(layout, row))
            except ValueError as problem:
                faults.append((line, f"{excerpt(word)} has {problem}"))
            else:
                words.append(word.strip(" ") or word)
                lines.append(line)
        matrix = as_float32(np.array(vectors).reshape(-1, layout.dimension))
        yield Batch(words, matrix, np.array(lines, np.int64), "line", faults)


def _data_rows(
    path: Path, stream: io.BufferedReader, layout: Layout
) -> Iterator[tuple[int, list[str]]]:
    """Yield each row below the header with the number of its last line."""
    blocks = line_blocks(path, stream, vector_encoding(stream.peek(4)))
    lines = (line for block in blocks for line in io.StringIO(decode(path, block)))
    reader = csv.reader(lines, delimiter=layout.delimiter)
    unused = {*range(layout.width)} - {layout.word, *range(layout.width)[layout.values]}
    try:
        for number, row in enumerate(filter(None, map(_trimmed, reader)), -layout.titles):
            if number < 0:
                note("a title or header was skipped", f"{path}, line {reader.line_num}")
                continue
            if number == 0 and (ignored := [n for n, c in enumerate(row) if n in unused and c]):
                example = f"{path}, column {ignored[0] + 1}: {excerpt(row[ignored[0]])}"
                note("columns beside the words and vectors were ignored", example, len(ignored))
            yield reader.line_num, row
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: {error}; check its quotes") from None


def _parse(layout: Layout, row: list[str]) -> list[float]:
    cells = layout.split(row)
    if len(row) > layout.width:
        raise ValueError(f"{len(row):,} cells where {layout.width:,} are expected")
    if len(cells) != layout.dimension:
        raise ValueError(f"{len(cells):,} values where {layout.dimension:,} are expected")
    try:
        return list(map(float, cells))
    except ValueError:
        wrong = next((cell for cell in cells if "," in cell or not _NUMBER.fullmatch(cell)), "")
        raise ValueError(f"{excerpt(wrong)} where a number should be") from None


def _trimmed(row: list[str]) -> list[str]:
    while row and not row[-1].strip(" "):
        row.pop()
    return row


def _holds_numbers(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell) or _LIST.fullmatch(cell))


def _most(matches: Callable[[str], object], cells: tuple[str, ...]) -> bool:
    return 2 * sum(map(bool, map(matches, cells))) > len(cells)
