"""Read the wanted columns of a table, whose layout is inferred from its first lines.

1. :mod:`~hnn_dist.io.tables.cells` finds the delimiter, and splits lines into cells.
2. :func:`take_header` removes the titles and the header.
3. :class:`Table` finds each wanted column: by its heading, or else by its contents.

Parquet has its cells and its header already, and needs only the third step.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, takewhile, zip_longest
from operator import itemgetter

from hnn_dist.data_warnings import excerpt, warn_about_data
from hnn_dist.errors import InputError
from hnn_dist.io.parquet import find_parts, read_cells
from hnn_dist.io.tables.cells import Picked, Row, Sheet, is_number, to_number
from hnn_dist.io.text import read_blocks
from hnn_dist.locations import Location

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

_THOUSANDS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
# Of the four or five scores in a phrase table, the third is that of the target given the source.
_MOSES_SCORES = re.compile(r"^(?:\d[\d.e-]* ){2}(\d[\d.e-]*)(?: \d[\d.e-]*){1,2}$")
_MEASURES = ("rank", "distance", "score", "similarity", "probability", "confidence")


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
    # A lexicon always has its header, which needs no warning.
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


class Column:
    """What the first lines of a table show of one of its columns."""

    def __init__(self, place: int, heading: str, cells: Sequence[str]) -> None:
        self.place, self.heading, self.cells = place, heading, list(filter(None, cells))
        numbers = [number for number in map(to_number, self.cells) if number is not None]
        whole = sum(cell.lstrip("+-").isdigit() for cell in self.cells)
        self.dense = 2 * len(self.cells) > len(cells)
        self.numeric = 2 * len(numbers) > len(self.cells)
        # Whole numbers may be names, so in a column of scores most other cells are fractions.
        fractions = 2 * (len(numbers) - whole) > len(self.cells) - whole
        self.measure = fractions or heading.lower() in _MEASURES
        self.labels = 4 * len(set(self.cells)) <= len(self.cells)
        self.descends = numbers == sorted(numbers, reverse=True)
        steps = {number - row for row, number in enumerate(numbers)}
        self.counts_rows = whole == len(self.cells) > 1 and steps in ({0}, {1})


def find_columns(header: list[str], sample: list[Row]) -> list[Column]:
    """Return the columns that are not empty."""
    cells = zip_longest(*(row for _, row in sample))
    headed = enumerate(zip_longest(header, cells, fillvalue=""))
    return [Column(place, name, each) for place, (name, each) in headed if any(each)]


def warn_about_columns(kind: str, path: Location, columns: Sequence[Column]) -> None:
    """Warn of any columns, naming each by its heading or its first cell."""
    if columns:
        names = (f"{c.place + 1} ({excerpt(c.heading or c.cells[0])})" for c in columns)
        warn_about_data(kind, f"{path}: column {', '.join(names)}", len(columns))


class Table(Sheet):
    """The wanted columns of a file, to be read once.

    Parameters
    ----------
    holds
        What a line must have, for messages.
    words, numbers, required, ranked
        The wanted columns: see :class:`~hnn_dist.io.tables.reader.Wanted`.
    strict
        Refuse a line that does not fit. Otherwise it is skipped, with a warning.

    Attributes
    ----------
    places
        The column of each wanted word and then of each wanted number, or None.
    named
        Whether the header names all the columns of words.
    spare
        The other columns, but for one that numbers the rows.
    """

    def __init__(
        self,
        path: Location,
        holds: str,
        words: Sequence[str],
        numbers: Sequence[str] = (),
        *,
        required: int = 0,
        ranked: bool = False,
        strict: bool = False,
    ) -> None:
        self.holds, self.strict, self._count = holds, strict, len(words)
        self.wanted = Wanted(words, numbers, required, ranked)
        if parts := find_parts(path):
            self.header, rows = read_cells(path, parts)
            self.take_cells(path, rows)
        else:
            super().__init__(path, read_blocks(path, verbatim=True), len(words) + required)
            self.header = take_header(self, self.wanted)
        if self.spaced and len(words) == 1:
            self._join_phrases()
        if self.delimiter == "|":
            self.rewrite(lambda cells: [_MOSES_SCORES.sub(r"\1", cell) for cell in cells])
        self._width = max([len(self.header), *(len(cells) for _, cells in self.sample)])
        columns = find_columns(self.header, self.sample)
        if self._lacks_first_heading(columns):
            self.header = ["", *self.header]
            columns = find_columns(self.header, self.sample)
        self._place(columns)

    def rows(self, more: Sequence[Column] | None = None) -> Iterator[Picked]:
        """Yield each line's number and its wanted cells, with "" for a number that it lacks.

        ``more`` picks ``spare`` columns to follow these, and then a line may be of any length.
        """
        ignored = [column for column in self.spare if column not in (more or ())]
        warn_about_columns("columns that are not needed were ignored", self.path, ignored)
        places = [-1 if at is None else at for at in self.places] + [c.place for c in more or ()]
        pick = itemgetter(*places) if places[1:] else lambda cells: (cells[places[0]],)
        width, count = self._width, self._count
        for line, cells in self:
            if len(cells) == width and all(cells):
                cells.append("")
                yield line, pick(cells)
                continue
            picked, beyond = pick(cells + [""] * (width + 1)), cells[width:]
            # Between spaces, too many words mean a phrase, which could belong to either side.
            phrase = beyond and self.spaced and not any(map(is_number, picked[count:]))
            if (phrase and more is None) or not all(picked[: count + self.wanted.required]):
                self.reject((line, cells))
                continue
            if beyond and more is None:
                warn_about_data(
                    "cells beyond the last column were ignored", self.where((line, cells))
                )
            yield line, picked if more is None else (*picked, *beyond)

    def weight(self, row: Picked) -> float:
        """Return the first number of a row, or 1 if it has none."""
        if (text := row[1][self._count]).isdecimal():
            return float(text)
        if not text:
            warn_about_data("a line with no weight was given the weight 1", self.where(row))
        weight = to_number(text or "1")
        if weight is None or (_THOUSANDS.fullmatch(text) and text[-4] not in self._decimal_marks):
            raise InputError(
                f"{self.where(row)}: the weight {excerpt(text)} must be a number, written with "
                "no thousands separator"
            )
        return weight

    def reject(self, row: Picked) -> None:
        """Skip or refuse a line that is not as ``holds`` says."""
        if not "".join(row[1]).strip(" \t"):
            return
        if self.strict and not COMMENT.match(" ".join(row[1])):
            raise InputError(f"{self.where(row)} is not {self.holds}: correct or remove the line")
        warn_about_data(f"lines that are not {self.holds} were skipped", self.where(row))

    @cached_property
    def _decimal_marks(self) -> str:
        """1,200 is a decimal only beside others that must be. Among counts, so is 1.200."""
        weights = ["".join(cells[self.places[self._count] :][:1]) for _, cells in self.sample]
        clear = "".join(cell for cell in weights if not _THOUSANDS.fullmatch(cell))
        counts = self.delimiter == ";" or any(n.isdigit() and len(n) == 3 for n in weights)
        return clear if counts else clear + "."

    def _join_phrases(self) -> None:
        """Make one cell of the words between the numbers that start or end every line."""
        lines = [cells for _, cells in self.sample]
        last = min((len(list(takewhile(is_number, cells[:0:-1]))) for cells in lines), default=0)
        first = int(len(lines) > 1 and all(is_number(c[0]) and len(c) > last + 1 for c in lines))
        last = last or int(self.wanted.required and not first)

        def join(cells: list[str]) -> list[str]:
            if (end := len(cells) - last) <= first + 1:
                return cells
            return [*cells[:first], " ".join(cells[first:end]), *cells[end:]]

        self.rewrite(join)

    def _lacks_first_heading(self, columns: list[Column]) -> bool:
        """R gives its column of row numbers no heading, not even an empty one."""
        if len(self.header) != self._width - 1 or len(columns) < 2 or not columns[0].heading:
            return False
        first, second = columns[:2]
        return first.counts_rows or (all(map(str.isdigit, first.cells)) and not second.numeric)

    def _place(self, columns: list[Column]) -> None:
        """Take the columns that the header names, and look in the cells for those it does not."""
        count, wanted = self._count, self.wanted
        self.places = wanted.find(self.header)
        self.named = None not in self.places[:count]
        if not self.named:
            self.places[:count] = self._place_words(columns) if columns else range(count)
        if wanted.numbers and self.places[count] is None and not wanted.ranked:
            self.places[count] = self._place_number(columns)
        used = [place for place in self.places if place is not None]
        if self.spaced and not wanted.ranked:
            # Further words on some lines are phrases, and make no column.
            columns = [c for c in columns if c.heading or (c.numeric and c.dense)]
            self._width = 1 + max(used + [c.place for c in columns])
        self._width = max(self._width, 1 + max(used))
        self.spare = [c for c in columns if c.place not in used and (c.place or not c.counts_rows)]

    def _place_words(self, columns: list[Column]) -> list[int]:
        """The words are the first columns of text, but numbers may be names too."""
        first, wanted = columns[0], self.wanted
        names = [c for c in columns if not c.numeric and not c.measure]
        if self._count == 2 and not wanted.ranked and sum(c.dense for c in names) > 2:
            # Between the two words may stand one of a few labels, such as a part of speech.
            names[1:] = sorted(names[1:], key=lambda c: c.labels or not c.dense)
        if sum(c.dense for c in names) < self._count:
            # There is too little text. Even fractions may be ids, but not late in a ranking.
            unsure = [first] if wanted.ranked else columns
            names = [c for c in columns if not c.measure or (c in unsure and not c.heading)]
        elif first.numeric and not first.measure:
            # Whole numbers in front are ids, unless they may be counts or row numbers.
            listed = not (wanted.numbers or first.counts_rows or first.descends)
            if (listed or wanted.ranked) and (first.heading or not self.header):
                names.insert(0, first)
        return [*(c.place for c in names), *[self._width] * self._count][: self._count]

    def _place_number(self, columns: list[Column]) -> int | None:
        """The number is the first column of numbers after the words, or else one before them."""
        end = max(place or 0 for place in self.places[: self._count]) + 1
        free = [c for c in columns if c.place not in self.places]
        found = [c for c in free if c.numeric and (c.dense or not self.spaced)]
        if self.header:
            # Under a header, a column with no heading is an index, and one that counts is a rank.
            found = [c for c in found if c.heading or c.place >= end]
            found.sort(key=lambda column: column.counts_rows)
        before = [c for c in found if c.place < end and not c.counts_rows]
        after = [c for c in found if c.place >= end]
        if self.header and not self.wanted.required:
            # An id may stand before the words, and a header that names them would name a weight.
            before, after = [], [] if self.named else after
        needed = end if self.wanted.required or self.strict else None
        return next((c.place for c in after + before), needed)
