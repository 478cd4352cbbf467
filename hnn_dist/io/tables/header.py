"""Where the data of a table starts: below any titles, and below its header if it has one."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

from hnn_dist.data_warnings import warn_about_data
from hnn_dist.io.tables.cells import Row, Sheet, is_number

# How far down a header may be, below titles and comments.
HEADER_ROWS = 10

# The usual headings of columns.
SOURCE = r"(source|src)([ _]?(word|term|id))?"
TARGET = r"(target|tgt|trg)([ _]?(word|term|id))?"
WORD = "words?|tokens?|vocab(ulary)?"
WEIGHT = (
    r"(weight|count|score)s?|(translation[ _])?prob(s|ability)?|p(\(.+\))?|freq(uency)?|"
    "conf(idence)?|sim(ilarity)?"
)
COMMENT = re.compile(r"#+ (\S+:|\S+ [^\s\d])|```\w*$|sep=.?$")

_ANY_HEADING = re.compile(
    f"{SOURCE}|{TARGET}|{WORD}|from|to|terms?|translations?|query|first|second|left|right|"
    "lang(uage)?|col(umn)?|w|l"
)
_LANGUAGE = re.compile(
    "en|eng|english|de|deu|ger|german|deutsch|es|spa|spanish|español|fr|fra|french|français|it|ita|"
    "italian|italiano|pt|por|portuguese|português|nl|dutch|ru|rus|russian|zh|chinese|ja|japanese|"
    "ko|korean|ar|arabic|hi|hindi|tr|turkish|pl|polish|sv|swedish|da|danish|fi|finnish|cs|czech|el|"
    "greek|he|hebrew|hu|hungarian|ro|romanian|uk|ukrainian|vi|vietnamese"
)
_CODES_THAT_ARE_WORDS = {"ar", "da", "de", "el", "es", "fi", "he", "hi", "it", "ja", "por", "vi"}
_INDEX_HEADING = re.compile(f"|{WORD}|ids?|term|lemma|name|key|label|index", re.IGNORECASE)


@dataclass(frozen=True)
class Wanted:
    """The columns that a kind of table has: ``words`` and ``numbers`` give their headings."""

    words: Sequence[str]
    numbers: Sequence[str] = ()
    required: int = 0  # how many numbers every line must have
    ranked: bool = False  # the results of a search, with any number of words on a line

    def find(self, header: list[str]) -> list[int | None]:
        """Return the column that is headed as each wanted one, or None."""
        # "score" is the vaguest heading, so any other that fits is preferred.
        names = sorted(enumerate(header), key=lambda each: each[1].lower() == "score")
        return [
            next((i for i, name in names if re.fullmatch(wanted, name, re.I)), None)
            for wanted in (*self.words, *self.numbers)
        ]

    def are_named_by(self, cells: list[str]) -> bool:
        """Say whether a row is surely the header. One heading alone may be a word of the list."""
        sure = len(self.words) > 1 or any(re.fullmatch(WEIGHT, cell, re.I) for cell in cells)
        return sure and None not in self.find(cells)[: len(self.words)]


def take_header(sheet: Sheet, wanted: Wanted) -> list[str]:
    """Remove titles, comments and the header from the sample. Return the header, if any."""
    rows, top = sheet.sample, range(min(len(sheet.sample), HEADER_ROWS))
    named = (i for i in top if wanted.are_named_by(rows[i][1]))
    start = next(chain(named, (i for i in top if not _is_title(sheet, wanted, rows[i:]))), 0)
    header = rows[start][1] if rows and _is_header(sheet, wanted, rows[start:]) else []
    # A lexicon always has its header, which is no news.
    if start or (header and "rank" not in header):
        warn_about_data("a title or header was skipped", sheet.where(rows[0]), start + bool(header))
    del rows[: start + bool(header)]
    return header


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


def _is_title(sheet: Sheet, wanted: Wanted, rows: list[Row]) -> bool:
    """Say whether the first row is too short, is a comment, or stands off from a header."""
    line, cells = rows[0]
    filled = list(filter(None, cells))
    if len(filled) < len(wanted.words) + wanted.required or COMMENT.match(" ".join(filled)):
        return True
    return len(rows) > 1 and rows[1][0] > line + 1 and _is_header(sheet, wanted, rows[1:])


def _is_header(sheet: Sheet, wanted: Wanted, rows: list[Row]) -> bool:
    """Say whether the first row is a header. The first rule that applies decides."""
    cells, *below = (cells for _, cells in rows)
    names, count = list(filter(None, cells)), len(wanted.words)
    leads = bool(re.fullmatch(wanted.words[0], names[0], re.I))
    if below and ((leads and wanted.ranked) or numbers_the_columns(cells, below[0])):
        return True
    # pandas and R leave the corner above their row numbers empty, and R names columns V1, V2...
    corner = below and not cells[0] and all(row[0].isdigit() for row in below)
    if corner or names[:2] == ["V1", "V2"]:
        return True
    if any(map(is_number, names)):
        return False
    if wanted.required or wanted.are_named_by(cells) or (leads and count == 1):
        return True
    # Text over a column of numbers, unless it may be the end of a phrase.
    if len(names) > count and len(below) > 1 and (wanted.numbers or not sheet.spaced):
        columns = zip(cells, *below, strict=False)
        if any(name and all(map(is_number, rest)) for name, *rest in columns):
            return True
    return count > 1 and _is_in_heading_words(sheet, rows, count)


def _is_in_heading_words(sheet: Sheet, rows: list[Row], count: int) -> bool:
    """Say whether the first row has only words like "translation", or only languages."""
    names, *following = ([cell.lower() for cell in row if cell][:count] for _, row in rows[:2])
    parts = list(map(_letters, names))
    known = all(_ANY_HEADING.fullmatch(p) or _LANGUAGE.fullmatch(p) for p in chain(*parts))
    # "from de" is a translation, and so is "word1 term1" above "word2 term2".
    mixed = len({all(map(_LANGUAGE.fullmatch, each)) for each in parts}) > 1
    series = any(list(map(_letters, row)) == parts for row in following)
    if not known or mixed or series or len(set(names)) < count:
        return False
    # "it es" is English and German, unless capitals or the file's name make codes of it.
    codes, stated = set(names), set(re.findall("[a-z]+", sheet.path.name.lower()))
    if codes <= _CODES_THAT_ARE_WORDS and not (codes <= stated or "".join(rows[0][1]).isupper()):
        kind = "a first line that may be a header was read as data: if it is one, remove it"
        warn_about_data(kind, sheet.where(rows[0]))
        return False
    return True


def _letters(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", name) or [name]
