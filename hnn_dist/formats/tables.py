"""Small tables as people and spreadsheets save them: spaces, tabs, commas or semicolons."""

import csv
import math
import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from hnn_dist.formats.notes import Notes, excerpt
from hnn_dist.formats.text import read_text

SAMPLE_LINES = 1000
# How far down a header may be, below titles and comments.
HEADER_ROWS = 10

_COLUMN_NAMES = """
    source target src tgt trg from to word words term terms token tokens translation translations
    vocab vocabulary query first second left right w1 w2 l1 l2 lang language a b
"""
_LANGUAGES = """
    en eng english de deu ger german deutsch es spa spanish español fr fra french français
    it ita italian italiano pt por portuguese português nl dutch ru rus russian zh chinese
    ja japanese ko korean ar arabic hi hindi tr turkish pl polish sv swedish da danish fi finnish
    cs czech el greek he hebrew hu hungarian ro romanian uk ukrainian vi vietnamese
"""
_HEADINGS = frozenset((_COLUMN_NAMES + _LANGUAGES).split())


class Row(NamedTuple):
    line: int
    cells: list[str]


@dataclass(frozen=True)
class Table:
    """The rows of a file, without blank lines, titles, the header and a column of row numbers.

    ``spaced`` says that only spaces separate the cells, so that a phrase looks like several.
    ``header`` is in lower case, and empty if there is none.
    """

    path: Path
    rows: list[Row]
    header: list[str]
    spaced: bool

    def where(self, row: Row) -> str:
        return f"{self.path}, line {row.line}: {excerpt(' '.join(row.cells))}"


def read_table(path: Path, notes: Notes, *, words: int, numbers: int = 0) -> Table:
    """Read a table whose rows have at least so many ``words`` and then so many ``numbers``."""
    texts = read_text(path, notes).split("\n")
    lines = [(number, text) for number, text in enumerate(texts, 1) if text.strip(" \t")]
    columns = words + numbers
    delimiter = _find_delimiter([text for _, text in lines[:SAMPLE_LINES]], columns)
    rows = [Row(number, _split(text, delimiter, columns)) for number, text in lines]
    rows = _without_margin([row for row in rows if row.cells], columns)

    start, header = _find_start(rows, words, numbers)
    if delimiter != " " and columns > 1 and not header:
        # A line above the first delimiter is a title, however many words it has.
        first = next(number for number, text in lines if delimiter in text)
        titles = sum(row.line < first for row in rows[:HEADER_ROWS])
        start = max(
            start, titles if delimiter != "\t" or titles == 1 < len(rows[0].cells) - 1 else 0
        )
    table = Table(path, rows[start:], header, delimiter == " ")
    if start:
        notes.add("a title or header was skipped", table.where(rows[0]), start)
    return table


def to_number(text: str) -> float | None:
    """Return the finite number that a cell holds, with a decimal point or comma, or None."""
    with suppress(ValueError):
        number = float(text.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
        return number if math.isfinite(number) and "_" not in text else None
    return None


def quote(word: str) -> str:
    """Return a cell that a CSV reader takes for ``word``, whatever it holds."""
    return '"' + word.replace('"', '""') + '"'


def _find_delimiter(lines: list[str], columns: int) -> str:
    """Return the delimiter that splits most lines, or a space if none splits half of them."""
    unquoted = [re.sub(r'"[^"\t]+"', "x", line) for line in lines]
    needed = max(columns - 1, 1)
    votes = {mark: sum(line.count(mark) >= needed for line in unquoted) for mark in "\t;,|"}
    best = max(votes, key=lambda mark: votes[mark])
    return best if votes[best] and 2 * votes[best] >= len(lines) else " "


def _split(line: str, delimiter: str, columns: int) -> list[str]:
    if delimiter in " \t":
        # Files that were joined or edited by hand mix the two.
        spaces = " " if columns > 1 or delimiter == " " else "\t"
        delimiter = "\t" if "\t" in line.strip(" \t") or line.startswith("\t") else spaces
        if line.endswith("\t") and spaces == " " and line.count("\t") >= columns - 1:
            delimiter = "\t" if len(line.split()) != columns else delimiter
    cells = line.split(delimiter)
    if '"' in line:
        # A quotation mark is also a word. It is one here if it does not pair up as in CSV.
        with suppress(csv.Error):
            parsed = next(
                csv.reader([line], delimiter=delimiter, skipinitialspace=True, strict=True)
            )
            cells = parsed if len(parsed) >= columns else cells
    cells = [cell.strip(" \t") for cell in cells]
    cells = [cell.strip() or cell for cell in cells]
    if delimiter == " ":
        return [cell for cell in cells if cell]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _without_margin(rows: list[Row], columns: int) -> list[Row]:
    """Drop columns on the left that are empty, or that number the rows."""
    while True:
        width = Counter(len(row.cells) for row in rows[:SAMPLE_LINES]).most_common(1)
        if not width or width[0][0] <= columns:
            return rows
        margin = [row.cells[0] for row in rows[:SAMPLE_LINES] if len(row.cells) > columns]
        counts = ([str(start + n) for n in range(len(margin))] for start in (0, 1))
        if any(margin) and not any(
            margin == count or margin[1:] == count[:-1] != [] for count in counts
        ):
            return rows
        rows = [
            Row(row.line, row.cells[1:]) if len(row.cells) > columns or not row.cells[0] else row
            for row in rows
        ]


def _find_start(rows: list[Row], words: int, numbers: int) -> tuple[int, list[str]]:
    """Return the index of the first row of data, and the header above it."""
    top = [[cell.lower() for cell in row.cells] for row in rows[:HEADER_ROWS]]
    if numbers:
        scored = (any(to_number(cell) is not None for cell in cells[words:]) for cells in top)
        start = next((index for index, found in enumerate(scored) if found), 0)
        return start, top[start - 1] if start else []
    for index, cells in enumerate(top[: len(rows) - 1]):
        if _is_header(cells, words):
            return index + 1, cells
        if len(cells) == words and not cells[0].startswith("#") and not _has_gap(rows, index):
            break
    return 0, []


def _has_gap(rows: list[Row], index: int) -> bool:
    return rows[index + 1].line > rows[index].line + 1


def _is_header(cells: list[str], words: int) -> bool:
    if {"source", "target"} <= set(cells):
        return True
    names = cells[:words]
    parts = [part for name in names for part in re.findall(r"[^\W\d_]+\d?", name) or [name]]
    known = all(part in _HEADINGS or part.rstrip("12") in _HEADINGS for part in parts)
    if words == 1:  # Any of the other headings is as likely to be the first word of a list.
        return names[0] in ("word", "words", "token", "tokens", "term", "vocab", "vocabulary")
    return known and len(set(names)) == words
