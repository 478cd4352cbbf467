"""Delimited text into a header and rows of cells. Python's ``csv`` module parses the quotes."""

import csv
import io
import math
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import chain
from unicodedata import normalize

from hnn_dist.errors import InputError
from hnn_dist.io.text import MAX_LINE_BYTES, strip_boms
from hnn_dist.locations import Location

SAMPLE_ROWS = 1000
MAX_COLUMNS = 1 << 17
# How far down a header may be, below titles and comments.
HEADER_ROWS = 10

Row = tuple[int, list[str]]
"""The number of a line, and its cells."""

MISSING = {"", "nan", "-nan", "inf", "-inf", "na", "n/a", "#n/a"}
COMMENT = re.compile(r"#+ (\S+:|\S+ [^\s\d])|```\w*$|sep=.?$")
FORMULA = re.compile(r"'*(\s*[=+\-@]|[\t\r])")
"""Text that a spreadsheet would run. In an exported lexicon it has one more apostrophe."""

_HEAD_LINES = 20_000  # enough for the sampled rows, even if their cells have line breaks
_BRACKETED = re.compile(r"[\[{]+ *-?\.?\d[-+.,\deE ]*[\]}]+")
_QUOTED = re.compile(r'(?<![^\n\t,;| ])"(?![\t ])(?:[^"]|"")++"(?![^\n\t,;| ])')
# Decimal commas, and marks that are words, separate nothing.
_NO_DELIMITER = re.compile(r"(?<=[^,;] )-?\d+,\d+(?!\S)|^[,;|] ")
_LEXICON_HEADER = re.compile(r"^[\t,;]*source([\t,;])rank\1target\1score.*", re.MULTILINE | re.I)
_HEADING_WORD = re.compile(
    "source|src|target|tgt|trg|id|words?|tokens?|from|to|terms?|translations?|query|first|second|"
    "left|right|lang(uage)?|col(umn)?|w|l"
)
_LANGUAGE = re.compile(
    "en|eng|english|de|deu|ger|german|deutsch|es|spa|spanish|español|fr|fra|french|français|it|ita|"
    "italian|italiano|pt|por|portuguese|português|nl|dutch|ru|rus|russian|zh|chinese|ja|japanese|"
    "ko|korean|ar|arabic|hi|hindi|tr|turkish|pl|polish|sv|swedish|da|danish|fi|finnish|cs|czech|el|"
    "greek|he|hebrew|hu|hungarian|ro|romanian|uk|ukrainian|vi|vietnamese"
)
_CODES_THAT_ARE_WORDS = {"ar", "da", "de", "el", "es", "fi", "he", "hi", "it", "ja", "por", "vi"}
_INDEX_HEADING = re.compile("|words?|tokens?|vocab|ids?|term|lemma|name|key|label|index", re.I)
_LIST = re.compile(r"(?=.*[.\[{])[\[{\s]*-?\.?\d[\d.e+-]*([,\s]+[-.\d][\d.e+-]*)++[\]}\s]*", re.I)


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


def is_list(text: str) -> bool:
    """Say whether a cell is a list of numbers, as Python, NumPy, JSON or PostgreSQL prints one."""
    return bool(_LIST.fullmatch(text))


def quote(word: str) -> str:
    """Return a cell that a CSV reader takes for ``word``, whatever it holds."""
    return '"' + word.replace('"', '""') + '"'


def split_rows(path: Location, blocks: Iterator[str], least: int) -> tuple[str, Iterator[Row]]:
    """Return the delimiter and the rows that are not empty. Most have ``least`` cells or more."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))
    first = next(blocks, "")
    blocks = chain([first], blocks)
    head = "\n".join(re.split(r"\r\n?|\n", first[: 1 << 20], maxsplit=_HEAD_LINES)[:_HEAD_LINES])
    head = _BRACKETED.sub("x", _QUOTED.sub('"x"', head))
    lines = [line for line in head.split("\n", SAMPLE_ROWS)[:SAMPLE_ROWS] if line.strip(" \t,;")]
    if lexicon := _LEXICON_HEADER.search("\n".join(lines[:HEADER_ROWS])):
        return lexicon[1], _lexicon_rows(path, blocks, lexicon[1])
    plain = [_NO_DELIMITER.sub("x", line.strip(" \t")) for line in lines]
    votes = {mark: sum(line.count(mark) >= max(least - 1, 1) for line in plain) for mark in "\t;|,"}
    best = max(votes, key=votes.__getitem__)
    delimiter = best if votes[best] and 2 * votes[best] >= len(lines) else " "
    as_csv = delimiter not in " \t" or all(line.count('"') > 1 for line in lines[1:] or lines)
    texts = chain.from_iterable(io.StringIO(strip_boms(block), newline=None) for block in blocks)
    return delimiter, _rows(path, texts, delimiter, least, as_csv)


def _lexicon_rows(path: Location, blocks: Iterable[str], delimiter: str) -> Iterator[Row]:
    """Read what was written here. A space or U+FEFF at either end of a cell is part of a word."""
    lines = chain.from_iterable(io.StringIO(block, newline="") for block in blocks)
    reader = csv.reader(lines, delimiter=delimiter)
    try:
        for cells in filter(any, reader):
            while not cells[-1]:
                cells.pop()
            if delimiter != "\t":
                cells = [c[1:] if c[:1] == "'" and FORMULA.match(c[1:]) else c for c in cells]
            yield reader.line_num, cells
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: {error}; check its quotes") from None


def _rows(
    path: Location, lines: Iterator[str], delimiter: str, least: int, as_csv: bool
) -> Iterator[Row]:
    """Split lines. Unless ``as_csv``, quotes that a CSV writer would not need are part of words."""
    ahead: deque[str] = deque()  # lines that were read in search of a closing quote

    def from_here(line: str) -> Iterator[str]:
        yield line
        yield from ahead
        for later in lines:
            ahead.append(later)
            yield later

    number = 0
    while line := ahead.popleft() if ahead else next(lines, ""):
        number, mark, text = number + 1, delimiter, line[:-1]
        first, _, second = text.partition(mark)
        if first.isalnum() and second.isalnum():  # most lines of a dictionary
            yield number, [first, second]
            continue
        if mark in " \t" and least > 1:
            # Files that were joined or edited by hand mix the two. One with a tab splits at tabs.
            tabbed = "\t" in (text if mark == "\t" else text.strip(" \t"))
            phrase = mark == "\t" and not tabbed and not all(map(is_number, text.split()[least:]))
            mark = "\t" if tabbed or phrase else " "
        if text.count(mark) > MAX_COLUMNS:
            raise InputError(
                f"{path}, line {number} has over {MAX_COLUMNS:,} cells, which is the limit: check "
                "that it is a table, with a row on each line"
            )
        if text[-1:] in "]}" and '"' not in text:
            line = _BRACKETED.sub(r'"\g<0>"', line)
        cells, further = text.split(mark), 0
        if '"' in line:
            # A quotation mark is also a word. It is one here if it does not pair up as in CSV.
            reader = csv.reader(from_here(line), delimiter=mark, skipinitialspace=True, strict=True)
            with suppress(csv.Error):
                parsed = next(reader)
                needed = as_csv or re.search(r'[\s",;]', "".join(parsed))
                swallows = mark in " \t" and any(
                    "\n" in cell and (cell[0] == mark or "\t" in cell) for cell in parsed
                )
                if len(parsed) >= least and needed and not swallows:
                    cells, further = parsed, reader.line_num - 1
        # A cell that is only a no-break space is a word; around other text such a space is padding.
        cells = [cell.strip() or cell.strip(" \t") for cell in cells if cell or mark != " "]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            yield number, cells
        for _ in range(further):
            ahead.popleft()
        number += further


def find_header(
    rows: list[Row], least: int, is_named: Callable[[list[str]], bool]
) -> tuple[int, bool]:
    """Return how many rows are titles or comments, and whether the next one is a header.

    Data has ``least`` cells or more. ``is_named`` recognises the headings of the wanted columns.
    """
    top = range(min(len(rows), HEADER_ROWS))
    for place in top:
        set_off = place and rows[place][0] > rows[place - 1][0] + 1 and len(rows[place][1]) >= least
        if is_named(rows[place][1]) or (set_off and least > 1 and _is_header(rows[place:])):
            return place, True
    for place in top:
        filled = list(filter(None, rows[place][1]))
        is_data = any("." in cell and (is_number(cell) or is_list(cell)) for cell in filled[1:])
        if (len(filled) >= least or is_data) and not COMMENT.match(" ".join(filled)):
            return place, _is_header(rows[place:])
    return 0, False


def _is_header(rows: list[Row]) -> bool:
    """Say whether the first row is pandas' or R's header, text over numbers, or heading words."""
    cells, *below = (cells for _, cells in rows)
    names = list(filter(None, cells))
    corner = below and not cells[0] and all(row[0].isdigit() for row in below)
    if corner or names[:2] == ["V1", "V2"] or (below and numbers_the_columns(cells, below[0])):
        return True
    if any(is_number(name) or is_list(name) for name in names):
        return False
    full = [row for row in below if len(row) >= len(cells)]
    for name, *values in zip(cells, *full, strict=False) if 2 * len(full) > len(below) else ():
        values = [value for value in values if value.lower() not in MISSING]
        if name and 2 * sum(is_number(v) or is_list(v) for v in values) > len(values):
            return True
    parts = [re.findall(r"[^\W\d_]+", name.lower()) or [name] for name in names[:2]]
    # "from de" and "it es" are translations, and so is "word1 term1" above "word2 term2".
    known = all(_HEADING_WORD.fullmatch(p) or _LANGUAGE.fullmatch(p) for p in chain(*parts))
    known &= len({all(map(_LANGUAGE.fullmatch, each)) for each in parts}) == 1
    series = below and [re.findall(r"[^\W\d_]+", cell.lower()) for cell in below[0][:2]] == parts
    return known and not series and len(set(names)) > 1 and not set(names) <= _CODES_THAT_ARE_WORDS


def numbers_the_columns(cells: list[str], below: list[str]) -> bool:
    """Say whether a row is the 0, 1, 2... with which pandas heads columns that have no names."""
    if not (cells[0] or below[0]):  # a margin
        return len(below) > 1 and numbers_the_columns(cells[1:], below[1:])
    heads = [float(cell) for cell in cells if re.fullmatch(r"\d+(\.0*)?", cell)]
    if len(heads) < 2 or heads not in ([*range(len(heads))], [*range(1, len(heads) + 1)]):
        return False
    names = [cell for cell in cells if not is_number(cell)]
    if len(names) + len(heads) < len(cells):
        return False
    if any(map(_INDEX_HEADING.fullmatch, names)):
        return True
    # A few small numbers after a word, or any above other whole numbers, may well be data.
    unusual = len(heads) > 3 or (not names and heads[0] == 0)
    return unusual and not all(cell.lstrip("+-").isdigit() for cell in below[len(names) :])
