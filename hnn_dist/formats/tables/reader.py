"""Small tables as people and spreadsheets save them: spaces, tabs, commas or semicolons."""

import csv
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple
from unicodedata import normalize

from hnn_dist.formats.io.text import read_text
from hnn_dist.notes import excerpt, note

SAMPLE_LINES = 1000
# How far down a header may be, below titles and comments.
HEADER_ROWS = 10


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_COLUMN_NAMES = _words("""
    source target src tgt trg from to word words term terms token tokens translation translations
    vocab vocabulary query first second left right lang language col column w l
""")
_LANGUAGES = _words("""
    en eng english de deu ger german deutsch es spa spanish español fr fra french français
    it ita italian italiano pt por portuguese português nl dutch ru rus russian zh chinese
    ja japanese ko korean ar arabic hi hindi tr turkish pl polish sv swedish da danish fi finnish
    cs czech el greek he hebrew hu hungarian ro romanian uk ukrainian vi vietnamese
""")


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


def read_table(path: Path, *, words: int, numbers: int = 0) -> Table:
    """Read a table whose rows have at least so many ``words`` and then so many ``numbers``."""
    text, columns = read_text(path), words + numbers
    sample = [line for line in text.split("\n", SAMPLE_LINES)[:SAMPLE_LINES] if line.strip()]
    delimiter = _find_delimiter(sample, columns)
    as_csv = delimiter not in " \t" or all(line.count('"') > 1 for line in sample[1:] or sample)
    records = _records(text, delimiter)
    rows = [Row(number, _split(line, delimiter, columns, as_csv)) for number, line in records]
    rows = _without_margin([row for row in rows if row.cells], columns)

    top = rows[:HEADER_ROWS]
    start = next((index for index in range(len(top)) if not _is_title(rows, index, columns)), 0)
    header = [cell.lower() for cell in rows[start].cells] if rows else []
    if header and _is_header(header, words, numbers):
        start += 1
    else:
        header = []
    table = Table(path, rows[start:], header, delimiter == " ")
    if start:
        note("a title or header was skipped", table.where(rows[0]), start)
    return table


def to_number(text: str) -> float | None:
    """Return the finite number that a cell holds, with a decimal point or comma, or None."""
    with suppress(ValueError):
        number = float(normalize("NFKC", text).replace(",", ".").replace("\N{MINUS SIGN}", "-"))
        return number if math.isfinite(number) and "_" not in text else None
    return None


def quote(word: str) -> str:
    """Return a cell that a CSV reader takes for ``word``, whatever it holds."""
    return '"' + word.replace('"', '""') + '"'


def _find_delimiter(lines: list[str], columns: int) -> str:
    """Return the delimiter that splits most lines, or a space if none splits half of them."""
    unquoted = [re.sub(r'"[^"\t]+"', "x", line.strip(" \t")) for line in lines]
    needed = max(columns - 1, 1)
    votes = {mark: sum(line.count(mark) >= needed for line in unquoted) for mark in "\t;,|"}
    best = max(votes, key=lambda mark: votes[mark])
    return best if votes[best] and 2 * votes[best] >= len(lines) else " "


def _records(text: str, delimiter: str) -> Iterator[tuple[int, str]]:
    """Yield numbered lines, keeping together the few that a quoted cell spreads over."""
    mark = re.escape(delimiter)
    broken = rf'(?:[^"\n]*{mark})?"\w[^"\n{mark}]*+(?:\n[^"\n{mark}]*+){{1,5}}"(?={mark}|\n)'
    number = 1
    for record in re.findall(rf"((?:{broken})?.*)\n", text):
        yield number, record
        number += 1 + record.count("\n")


def _split(line: str, delimiter: str, columns: int, as_csv: bool) -> list[str]:
    """Return the cells of a line. Unless ``as_csv``, needless quotes are part of a word."""
    if delimiter in " \t" and columns > 1:
        # Files that were joined or edited by hand mix the two. A tab binds less than a space.
        tabbed = "\t" in (line if delimiter == "\t" else line.strip(" \t"))
        delimiter = "\t" if tabbed else " "
    cells = line.split(delimiter)
    if '"' in line:
        # A quotation mark is also a word. It is one here if it does not pair up as in CSV.
        with suppress(csv.Error):
            reader = csv.reader([line], delimiter=delimiter, skipinitialspace=True, strict=True)
            parsed = next(reader)
            if len(parsed) >= columns and (as_csv or re.search(r'[\s",;]', "".join(parsed))):
                cells = parsed
    # A cell that is only a no-break space is a word; around other text such a space is padding.
    cells = [cell.strip() or cell.strip(" \t") for cell in cells]
    if delimiter == " ":
        return [cell for cell in cells if cell]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _without_margin(rows: list[Row], columns: int) -> list[Row]:
    """Drop columns on the left that are empty, or that number the rows."""
    while True:
        sample = rows[:SAMPLE_LINES]
        margin = [row.cells[0] for row in sample if len(row.cells) > columns]
        counting = any(
            tail == [str(first + n) for n in range(len(tail))]
            for tail in (margin, margin[1:])
            for first in (0, 1)
            if len(tail) > 1
        )
        # The rows of a bare array are named by number, and then so are their translations.
        counting &= not all(row.cells[1].isdigit() for row in sample[1:] if len(row.cells) > 1)
        if 2 * len(margin) <= len(sample) or (any(margin) and not counting):
            return rows
        rows = [
            Row(line, cells[1:] if len(cells) > columns or not cells[0] else cells)
            for line, cells in rows
        ]


def _is_title(rows: list[Row], index: int, columns: int) -> bool:
    """Say whether a row at the top is too short to be data, or is a comment."""
    cells = rows[index].cells
    text = " ".join(cells)
    comment = re.match(r"#+ (\S+:|\S+ [^\s\d])|```\w*$|sep=.?$", text)
    above_header = any(
        _is_header([cell.lower() for cell in row.cells], columns, 0)
        and row.line > rows[index].line + 1
        for row in rows[index + 1 : index + 2]
    )
    return len(cells) < columns or bool(comment) or above_header


def _is_header(cells: list[str], words: int, numbers: int) -> bool:
    if numbers:
        return all(to_number(cell) is None for cell in cells[words:])
    if {"source", "target"} <= set(cells):
        return True
    if words == 1:  # Any of the other headings is as likely to be the first word of a list.
        return cells[0] in ("word", "words", "token", "tokens", "vocab", "vocabulary")
    names = cells[:words]
    parts = [set(re.findall(r"[^\W\d_]+", name) or [name]) for name in names]
    known = all(each <= _COLUMN_NAMES | _LANGUAGES for each in parts)
    # Headings are of one kind: "from de" is a translation.
    alike = len({each <= _LANGUAGES for each in parts}) == 1
    return known and alike and len(set(names)) == words
