"""The one reader of tables. It finds the header, and in it or in the cells the wanted columns."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice, takewhile, zip_longest
from operator import itemgetter
from pathlib import Path

from hnn_dist.errors import InputError
from hnn_dist.formats.tables.cells import SAMPLE_LINES, Row, read_rows, to_number
from hnn_dist.notes import excerpt, note

# How far down a header may be, below titles and comments.
HEADER_ROWS = 10

# The usual headings of columns.
SOURCE = r"(source|src)([ _]?(word|term|id))?"
TARGET = r"(target|tgt|trg)([ _]?(word|term|id))?"
WORD = "words?|tokens?|vocab(ulary)?"
WEIGHT = "(weight|count|prob|score)s?|probability|p|freq(uency)?|conf(idence)?|sim(ilarity)?"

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
_COMMENT = re.compile(r"#+ (\S+:|\S+ [^\s\d])|```\w*$|sep=.?$")
_THOUSANDS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_MEASURES = ("rank", "distance", "score", "similarity", "probability")

Picked = tuple[int, Sequence[str]]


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
        self.descends = numbers == sorted(numbers, reverse=True)
        steps = {number - row for row, number in enumerate(numbers)}
        self.counts_rows = whole == len(self.cells) > 1 and steps in ({0}, {1})


@dataclass
class Table:
    """A file of rows, to be read once. Its layout is decided from its first lines.

    ``holds`` says for messages what a line must have. ``words`` and ``numbers`` give the headings
    of the wanted columns, as patterns. Without such headings, the words are the first columns of
    text, and the first number is in the first column of numbers.
    """

    path: Path
    holds: str
    words: Sequence[str]
    numbers: Sequence[str] = ()
    required: int = 0  # how many of the numbers every line must have
    strict: bool = False  # a line that does not fit is refused, not skipped
    ranked: bool = False  # the results of a search: of any size, and with any number of words

    def __post_init__(self) -> None:
        columns = len(self.words) + self.required
        rows, self.delimiter = read_rows(self.path, columns, stream=self.ranked)
        self.spaced = self.delimiter == " "
        self.sample = list(islice(rows, SAMPLE_LINES))
        self.header = self._take_header()
        if self.spaced and len(self.words) == 1:
            rows = self._join_phrases(rows)
        self._rows = chain(self.sample, rows)
        self._place_columns()

    def rows(self, more: Sequence[Column] | None = None) -> Iterator[Picked]:
        """Yield each line's number and its wanted cells, with "" for a number that it lacks.

        ``more`` picks ``spare`` columns to follow these, and then a line may be of any length.
        """
        if ignored := [column for column in self.spare if column not in (more or ())]:
            note("columns that are not needed were ignored", self.describe(ignored), len(ignored))
        places = [-1 if at is None else at for at in self.places] + [c.place for c in more or ()]
        pick = itemgetter(*places) if places[1:] else lambda cells: (cells[places[0]],)
        width, count = self._width, len(self.words)
        for line, cells in self._rows:
            if len(cells) == width and all(cells):
                cells.append("")
                yield line, pick(cells)
                continue
            picked, beyond = pick(cells + [""] * (width + 1)), cells[width:]
            # Between spaces, a line with too many words has a phrase on nobody knows which side.
            phrase = beyond and self.spaced and not any(map(_is_number, picked[count:]))
            if (phrase and more is None) or not all(picked[: count + self.required]):
                self.reject((line, cells))
                continue
            if beyond and more is None:
                note("cells beyond the last column were ignored", self.where((line, cells)))
            yield line, picked if more is None else (*picked, *beyond)

    def weight(self, row: Picked) -> float:
        """Return the first number of a row, or 1 if it has none."""
        if (text := row[1][len(self.words)]).isdecimal():
            return float(text)
        if not text:
            note("a line with no weight was given the weight 1", self.where(row))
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
        if self.strict and not _COMMENT.match(" ".join(row[1])):
            raise InputError(f"{self.where(row)} is not {self.holds}: correct or remove the line")
        note(f"lines that are not {self.holds} were skipped", self.where(row))

    def where(self, row: Picked) -> str:
        """Name a line in a message."""
        text = self.delimiter.join(row[1]).strip(self.delimiter).replace("\t", " ")
        return f"{self.path}, line {row[0]}: {excerpt(text)}"

    def describe(self, columns: Sequence[Column]) -> str:
        """Name columns in a message, each by its heading or its first cell."""
        names = (f"{c.place + 1} ({excerpt(c.heading or c.cells[0])})" for c in columns)
        return f"{self.path}: column {', '.join(names)}"

    @cached_property
    def _decimal_marks(self) -> str:
        """1,200 is a decimal only beside others that must be. Among counts, so is 1.200."""
        clear = "".join(cell for cell in self._numbers if not _THOUSANDS.fullmatch(cell))
        counts = self.delimiter == ";" or any(n.isdigit() and len(n) == 3 for n in self._numbers)
        return clear if counts else clear + "."

    def _take_header(self) -> list[str]:
        """Remove titles, comments and the header from the sample. Return the header, if any."""
        top = range(len(self.sample[:HEADER_ROWS]))
        named = (i for i in top if self._names_columns(self.sample[i][1]))
        start = next(chain(named, (i for i in top if not self._is_title(i))), 0)
        header = self.sample[start][1] if top and self._is_header(start) else []
        # A lexicon always has its header, which is no news.
        if start or (header and "rank" not in header):
            note("a title or header was skipped", self.where(self.sample[0]), start + bool(header))
        del self.sample[: start + bool(header)]
        return header

    def _find(self, header: list[str]) -> list[int | None]:
        """Return the column that is headed as each wanted one, or None."""
        # "score" is the vaguest heading, so any other that fits is preferred.
        names = sorted(enumerate(header), key=lambda each: each[1].lower() == "score")
        return [
            next((i for i, name in names if re.fullmatch(wanted, name, re.I)), None)
            for wanted in (*self.words, *self.numbers)
        ]

    def _names_columns(self, cells: list[str]) -> bool:
        """Say whether a row is surely the header. One heading alone may be a word of the list."""
        count = len(self.words)
        sure = count > 1 or any(re.fullmatch(WEIGHT, cell, re.I) for cell in cells)
        return sure and None not in self._find(cells)[:count]

    def _is_title(self, index: int) -> bool:
        """Say whether a row at the top is too short, is a comment, or stands off from a header."""
        line, cells = self.sample[index]
        filled = list(filter(None, cells))
        apart = any(below > line + 1 for below, _ in self.sample[index + 1 : index + 2])
        short = len(filled) < len(self.words) + self.required
        comment = bool(_COMMENT.match(" ".join(filled)))
        return short or comment or (apart and self._is_header(index + 1))

    def _is_header(self, index: int) -> bool:
        cells, count = self.sample[index][1], len(self.words)
        names = [cell.lower() for cell in cells if cell]
        below = [row for _, row in self.sample[index + 1 :]]
        if self.ranked and below and re.fullmatch(self.words[0], names[0]):
            return True
        if any(map(_is_number, names)):
            return False
        if self.required or self._names_columns(cells):
            return True
        if count == 1 and re.fullmatch(self.words[0], names[0]):
            return True
        columns = zip(cells, *below, strict=False)
        over_numbers = (name and all(map(_is_number, rest)) for name, *rest in columns)
        wide = len(names) > count and (self.numbers or not self.spaced)
        if wide and len(below) > 1 and any(over_numbers):
            return True
        return self._is_in_heading_words(index)

    def _is_in_heading_words(self, index: int) -> bool:
        """Say whether a row has only words like "translation", or only languages."""
        count, cells = len(self.words), self.sample[index][1]
        names, *following = (
            [cell.lower() for cell in row if cell][:count] for _, row in self.sample[index:][:2]
        )
        parts = list(map(_letters, names))
        known = all(_ANY_HEADING.fullmatch(p) or _LANGUAGE.fullmatch(p) for p in chain(*parts))
        # "from de" is a translation, and so is "word1 term1" above "word2 term2".
        kinds = {all(map(_LANGUAGE.fullmatch, each)) for each in parts}
        series = any(list(map(_letters, row)) == parts for row in following)
        if series or not (known and len(kinds) == 1 and len(set(names)) == count > 1):
            return False
        # "it es" is English and German, unless capitals or the file's name make codes of it.
        codes, stated = set(names), set(re.findall("[a-z]+", self.path.name.lower()))
        if codes <= _CODES_THAT_ARE_WORDS and not (codes <= stated or "".join(cells).isupper()):
            kind = "a first line that may be a header was read as data: if it is one, remove it"
            note(kind, self.where(self.sample[index]))
            return False
        return True

    def _join_phrases(self, rows: Iterator[Row]) -> Iterator[Row]:
        """Make one cell of the words between the numbers that start or end every line."""
        lines = [cells for _, cells in self.sample]
        last = min((len(list(takewhile(_is_number, cells[:0:-1]))) for cells in lines), default=0)
        first = int(len(lines) > 1 and all(_is_number(c[0]) and len(c) > last + 1 for c in lines))
        last = last or int(self.required and not first)

        def join(row: Row) -> Row:
            line, cells = row
            if (end := len(cells) - last) <= first + 1:
                return row
            return line, [*cells[:first], " ".join(cells[first:end]), *cells[end:]]

        self.sample = list(map(join, self.sample))
        return map(join, rows)

    def _place_words(self, columns: list[Column]) -> list[int]:
        """Numbers are names if there is too little text, or if whole ones start a list."""
        count, first = len(self.words), columns[0]
        names = [c for c in columns if not c.numeric and not c.measure]
        if sum(c.dense for c in names) < count:
            unsure = [first] if self.ranked else columns  # Later fractions in a ranking are scores.
            names = [c for c in columns if not c.measure or (c in unsure and not c.heading)]
        elif first.numeric and not first.measure:
            listed = not (self.numbers or first.counts_rows or first.descends)
            if listed or (self.ranked and (first.heading or not self.header)):
                names.insert(0, first)
        return [*(c.place for c in names), *[self._width] * count][:count]

    def _place_number(self, free: list[Column], end: int, named: bool) -> int | None:
        """Prefer numbers after the words. In a header that names the words, look for its name."""
        usual = [c for c in free if c.numeric and (c.dense or not self.spaced)]
        after = [c.place for c in usual if c.place >= end and (self.required or not named)]
        before = [c.place for c in usual if c.place < end and not c.heading and not c.counts_rows]
        return [*after, *before, end if self.required or self.strict else None][0]

    def _place_columns(self) -> None:
        """Set ``places``, the column of each wanted one or None, and the ``spare`` columns."""
        count, cells = len(self.words), list(zip_longest(*(row for _, row in self.sample)))
        if 0 < len(self.header) == len(cells) - 1 and Column(0, "", cells[0]).counts_rows:
            self.header = ["", *self.header] if self.header[0] else self.header  # as R writes it
        headings = enumerate(zip_longest(self.header, cells, fillvalue=""))
        columns = [Column(place, name, each) for place, (name, each) in headings if any(each)]
        self._width = max(len(cells), len(self.header))
        self.places = self._find(self.header)
        self.named = None not in self.places[:count]
        if not self.named:
            self.places[:count] = self._place_words(columns) if columns else range(count)
        if self.numbers and self.places[count] is None and not self.ranked:
            free = [c for c in columns if c.place not in self.places]
            end = max(place or 0 for place in self.places[:count]) + 1
            self.places[count] = self._place_number(free, end, self.named)
        used = [place for place in self.places if place is not None]
        if self.spaced and not self.ranked:
            columns = [c for c in columns if c.heading or (c.numeric and c.dense)]
            self._width = 1 + max(used + [c.place for c in columns])
        self._width = max(self._width, 1 + max(used))
        numbers = self.places[count : count + 1]
        self._numbers = next((c.cells for c in columns if c.place in numbers), [])
        self.spare = [c for c in columns if c.place not in used and (c.place or not c.counts_rows)]


def _letters(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", name) or [name]


def _is_number(cell: str) -> bool:
    return to_number(cell) is not None
