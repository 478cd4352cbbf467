"""Text into rows of cells, as people and spreadsheets separate, quote and pad them."""

import csv
import io
import math
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from unicodedata import normalize

from hnn_dist.errors import InputError
from hnn_dist.formats.io.text import read_blocks, read_text

SAMPLE_LINES = 1000

Row = tuple[int, list[str]]
"""The number of a line, and its cells."""

_LEXICON_HEADER = re.compile(r"^[\t,;]*source([\t,;])rank\1target\1score", re.MULTILINE | re.I)


def read_rows(path: Path, columns: int, *, stream: bool) -> tuple[Iterator[Row], str]:
    """Return the rows that are not empty, and their delimiter. Most have ``columns`` cells."""
    blocks = read_blocks(path) if stream else iter([read_text(path)])
    head = next(blocks, "")
    sample = head.split("\n", SAMPLE_LINES)[:SAMPLE_LINES]
    blocks = chain([head], blocks)
    if lexicon := _LEXICON_HEADER.search("\n".join(sample)):
        return _exact_rows(path, blocks, lexicon[1]), lexicon[1]
    sample = [line for line in sample if line.strip(" \t,;")]
    delimiter = _find_delimiter(sample, columns)
    as_csv = delimiter not in " \t" or all(line.count('"') > 1 for line in sample[1:] or sample)
    rows = ((n, _split(line, delimiter, columns, as_csv)) for n, line in _lines(blocks, delimiter))
    return (row for row in rows if row[1]), delimiter


def to_number(text: str) -> float | None:
    """Return the finite number that a cell holds, with a decimal point or comma, or None."""
    try:
        number = float(normalize("NFKC", text).replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        return None
    return number if math.isfinite(number) and "_" not in text else None


def quote(word: str) -> str:
    """Return a cell that a CSV reader takes for ``word``, whatever it holds."""
    return '"' + word.replace('"', '""') + '"'


def _exact_rows(path: Path, blocks: Iterable[str], delimiter: str) -> Iterator[Row]:
    """Read a lexicon as plain CSV, in which a space at the end of a cell is part of a word."""
    lines = chain.from_iterable(io.StringIO(block, newline="\n") for block in blocks)
    reader = csv.reader(lines, delimiter=delimiter)
    try:
        for cells in filter(any, reader):
            yield reader.line_num, cells
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: {error}. Write it again") from None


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
        # Files that were joined or edited by hand mix the two. A tab binds less than a space.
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
