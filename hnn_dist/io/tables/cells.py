"""Text into rows of cells, as people and spreadsheets separate, quote and pad them."""

import csv
import io
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from unicodedata import normalize

from hnn_dist.data_warnings import excerpt
from hnn_dist.errors import InputError
from hnn_dist.io.text import strip_boms
from hnn_dist.locations import Location

SAMPLE_LINES = 1000
MAX_COLUMNS = 1 << 17

Row = tuple[int, list[str]]
"""The number of a line, and its cells."""
Picked = tuple[int, Sequence[str]]

# NumPy prints an array over many lines, which would outvote the lines that have a delimiter.
_QUOTED_LIST = re.compile(r'"\[[-+.,\de\s]+\]"')
_LEXICON_HEADER = re.compile(r"^[\t,;]*source([\t,;])rank\1target\1score", re.MULTILINE | re.I)


class Sheet:
    """The rows of some text that are not empty, to be read once. The first are the ``sample``.

    Most rows have at least ``columns`` cells. Text that a program ``exported`` is plain CSV. Any
    other may have been typed, so its quotes may be words, and its tabs may be mixed with spaces.
    """

    unit = "line"

    def __init__(
        self,
        path: Location,
        blocks: Iterator[str],
        columns: int,
        sampled: int = SAMPLE_LINES,
        *,
        exported: bool = False,
    ) -> None:
        head = next(blocks, "").removeprefix("\ufeff")
        lines = _QUOTED_LIST.sub('"x"', strip_boms(head)).split("\n", sampled)[:sampled]
        lines = [line for line in lines if line.strip(" \t,;")]
        blocks = chain([head], blocks)
        lexicon = _LEXICON_HEADER.search("\n".join(lines))
        mark = lexicon[1] if lexicon else _find_delimiter(lines, columns)
        self.path, self.delimiter, self.spaced = path, mark, mark == " "
        if lexicon or exported:
            # In a lexicon, a space at either end of a cell is part of a word. So is U+FEFF.
            self._rest = _csv_rows(path, blocks, mark, padded=not lexicon)
        else:
            as_csv = mark not in " \t" or all(line.count('"') > 1 for line in lines[1:] or lines)
            typed = _lines(map(strip_boms, blocks), mark)
            rows = ((n, _split(line, mark, columns, as_csv)) for n, line in typed)
            self._rest = (row for row in rows if row[1])
        self.sample = list(map(self._unless_too_wide, islice(self._rest, sampled)))

    def _unless_too_wide(self, row: Row) -> Row:
        """Every column of the sample is examined, and a long line may have millions."""
        if len(row[1]) > MAX_COLUMNS:
            raise InputError(
                f"{self.path}, line {row[0]} has over {MAX_COLUMNS:,} cells, which is the limit: "
                "check that it is a table, with a row on each line"
            )
        return row

    def take_cells(self, path: Location, rows: Iterable[list[str]]) -> None:
        """Start from cells that need no splitting, in rows that count from 0."""
        self.path, self.delimiter, self.spaced, self.unit = path, "\t", False, "row"
        self._rest = enumerate(rows)
        self.sample = list(islice(self._rest, SAMPLE_LINES))

    def __iter__(self) -> Iterator[Row]:
        return chain(self.sample, self._rest)

    def rewrite(self, change: Callable[[list[str]], list[str]]) -> None:
        """Change the cells of every row."""
        self.sample = [(line, change(cells)) for line, cells in self.sample]
        self._rest = ((line, change(cells)) for line, cells in self._rest)

    def where(self, row: Picked) -> str:
        """Name a line in a message."""
        text = self.delimiter.join(row[1]).strip(self.delimiter).replace("\t", " ")
        return f"{self.path}, {self.unit} {row[0]}: {excerpt(text)}"


def to_number(text: str) -> float | None:
    """Return the finite number that a cell holds, with a decimal point or comma, or None."""
    plain = normalize("NFKC", text).replace(",", ".").replace("\N{MINUS SIGN}", "-")
    try:
        number = float(plain[:-1]) / 100 if plain.endswith("%") else float(plain)
    except ValueError:
        return None
    return number if math.isfinite(number) and "_" not in text else None


def is_number(text: str) -> bool:
    return to_number(text) is not None


def quote(word: str) -> str:
    """Return a cell that a CSV reader takes for ``word``, whatever it holds."""
    return '"' + word.replace('"', '""') + '"'


def _csv_rows(
    path: Location, blocks: Iterable[str], delimiter: str, *, padded: bool
) -> Iterator[Row]:
    lines = chain.from_iterable(io.StringIO(block, newline="\n") for block in blocks)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=padded, strict=padded)
    try:
        for cells in filter(any, reader):
            while not cells[-1]:
                cells.pop()
            yield reader.line_num, cells
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: {error}; check its quotes") from None


def _find_delimiter(lines: list[str], columns: int) -> str:
    """Return the delimiter that splits most lines, or a space if none splits half of them."""
    # Marks inside quotes, decimal commas and marks that are words separate nothing.
    masked = r'"[^"\t]+"|(?<=[^,;] )-?\d+,\d+(?!\S)|^[,;|] '
    plain = [re.sub(masked, "x", line.strip(" \t")) for line in lines]
    needed = max(columns - 1, 1)
    votes = {mark: sum(line.count(mark) >= needed for line in plain) for mark in "\t;,|"}
    best = max(votes, key=lambda mark: votes[mark])
    return best if votes[best] and 2 * votes[best] >= len(lines) else " "


def _lines(blocks: Iterable[str], delimiter: str) -> Iterator[tuple[int, str]]:
    """Yield numbered lines, keeping together the few that a quoted cell spreads over."""
    mark = re.escape(delimiter)
    broken = rf'(?:[^"\n]*{mark})?"\w[^"\n{mark}]*+(?:\n[^"\n{mark}]*+){{1,5}}"(?={mark}|\n)'
    pattern, number = rf"((?:{broken})?.*)\n", 1
    for block in blocks:
        quoted = '"' in block
        for line in re.findall(pattern, block) if quoted else block.split("\n")[:-1]:
            yield number, line
            number += 1 + line.count("\n")


def _split(line: str, delimiter: str, columns: int, as_csv: bool) -> list[str]:
    """Return the cells of a line. Unless ``as_csv``, needless quotes are part of a word."""
    if delimiter == " " and line.isprintable() and '"' not in line:
        return line.split()
    if delimiter in " \t" and columns > 1:
        # Files that were joined or edited by hand mix the two. A line with a tab splits at tabs.
        tabbed = "\t" in (line if delimiter == "\t" else line.strip(" \t"))
        phrase = delimiter == "\t" and not tabbed and None in map(to_number, line.split()[columns:])
        delimiter = "\t" if tabbed or phrase else " "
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
    while cells and not cells[-1]:
        cells.pop()
    return list(filter(None, cells)) if delimiter == " " else cells
