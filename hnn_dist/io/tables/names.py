"""Tables with one name in each row: the names of an array's rows, word lists and word weights."""

import csv
import io
import re
from collections.abc import Sequence

import numpy as np

from hnn_dist.data_warnings import excerpt, warn_about_data
from hnn_dist.errors import InputError
from hnn_dist.io.npy import read_array
from hnn_dist.io.parquet import find_parts
from hnn_dist.io.tables.columns import ID, NO_COLUMN, RANK, WEIGHT, WORD, Column, Role
from hnn_dist.io.tables.dictionary import to_weight
from hnn_dist.io.tables.table import Source, Table, open_table, text_table
from hnn_dist.io.tables.vocabulary import Vocabulary
from hnn_dist.io.text import read_text
from hnn_dist.locations import Location

# A name beside a whole number. With a space before it, the number could be part of the name.
_NUMBERED = re.compile(r'"?\d+"?[,;](?!\d{3}\b).+|(".*"|[^,;]+)[,;]\d+ *')
_COUNTED = re.compile(r"[^ ]+ \d{1,18} *")
_CSV_CELL = re.compile(r'[^",]*|"(?=.*(,|""))([^"]|"")*"')
_HEADER = re.compile(r'("?\w[\w .:-]{0,30}"?)?([\t,;] ?"?\w[\w .:-]{0,30}"?)+[\t,;]*')
_NAME = Role(
    "the names", "id_column", (*WORD.headings, "ids?|key|names?|title|text|sentence|label|x|0")
)


def read_row_names(source: Source, count: int) -> list[str]:
    """Read the names of the ``count`` rows of an array.

    Each line is a whole name, unless the file is a table: it has a header of several columns, or
    every line has a tab, or a comma or semicolon beside a whole number.
    """
    if not isinstance(source, Location) or find_parts(source):
        return _names_in(open_table(source, (ID,), 1), count)
    text = read_text(source)
    lines = text.replace("\r", " ").split("\n")[:-1]
    while len(lines) > count and not lines[-1].strip(" \t"):
        lines.pop()
    if len(lines) != count:
        lines = [line for line in lines if line.strip(" \t")]
    if len(lines) == count + 1 and (lines[0] == str(count) or _NAME.heads(lines[0].strip('" '))):
        del lines[0]
        text = "\n".join([*lines, ""])
    if len(lines) > count and _NAME.heads(lines[0]):  # one column, with line breaks in quotes
        rows = [cells for cells in csv.reader(io.StringIO(text, None)) if cells][1:]
        if len(rows) == count and not any(cells[1:] for cells in rows):
            return [cells[0] for cells in rows]
    if not ID.stated and _may_have_counts(lines):
        raise InputError(
            f"{source} has lines such as {excerpt(lines[0])}, whose numbers descend as counts do: "
            f"give --id-column 1 to leave them out, or `{NO_COLUMN}` to keep whole lines"
        )
    headed = len(lines) > count and any(map(_HEADER.fullmatch, lines[:10]))
    columned = all("\t" in line.strip() for line in lines) or all(map(_NUMBERED.fullmatch, lines))
    by_number = any(name.isdigit() for name in ID.stated)
    if (headed or by_number or (columned and count > 1)) and NO_COLUMN not in ID.stated:
        table = text_table(source, iter([text]), (ID, WEIGHT), 1, rows_wanted=count)
        return _names_in(table, count)
    if all(map(_CSV_CELL.fullmatch, lines)):  # one column, quoted only where CSV needs it
        lines = [line[1:-1].replace('""', '"') if line[:1] == '"' else line for line in lines]
    names = _counted(source, [line.strip(" \t") or line for line in lines], count)
    if "\ufeff" not in text:
        return names
    # It is the mark of a file that was joined on, unless the name needs it to be distinct.
    taken = {"", *names}
    return [name if (bare := name.removeprefix("\ufeff")) in taken else bare for name in names]


def _may_have_counts(lines: list[str]) -> bool:
    """Say whether lines are a vocabulary as fairseq or GloVe writes one, most frequent first."""
    if len(lines) < 8 or not all(map(_COUNTED.fullmatch, lines)):
        return False
    words, counts = zip(*(line.split(" ")[:2] for line in lines), strict=True)
    return len(set(words)) == len(words) and list(counts) == sorted(counts, key=int, reverse=True)


def _names_in(table: Table, count: int) -> list[str]:
    if not table.columns:
        return _counted(table.name, [], count)
    column = _name_column(table, ID)
    numbers = [c for c in table.columns if c is not column and c.kind == "integer"]
    rows = []
    for row, cells in table.rows([column], numbers):
        if cells is None:
            table.reject(row, "a name")
        else:
            rows.append(cells)
    names = _counted(table.name, [cells[0] for cells in rows], count)
    for place, numbered in enumerate(numbers, 1):
        stated = [int(cells[place]) if cells[place].isdecimal() else -1 for cells in rows]
        is_order = sorted(stated) in ([*range(count)], [*range(1, count + 1)])
        is_index = table.has_header and numbered.is_unnamed
        if is_order and stated != sorted(stated) and not (is_index or table.stated(ID)):
            raise table.refusal(
                f"has row numbers that are out of order in column {numbered.place + 1}",
                "sort it by them, or if its lines are in the order of the vectors give --id-column",
            )
    return names


def _counted(name: object, names: list[str], count: int) -> list[str]:
    if len(names) != count:
        advice = ", so remove its first line if that is a header" if len(names) == count + 1 else ""
        raise InputError(
            f"{name} has {len(names):,} words for {count:,} vectors: it needs one line a "
            f"vector{advice}"
        )
    return names


def _name_column(table: Table, role: Role) -> Column:
    """Numbers after a name, or in descending order before it, are counts. Others may be ids."""
    possible = [column for column in table.others() if column.is_name] or table.columns
    if not table.has_header and len(texts := [c for c in possible if c.kind == "text"]) == 1:
        before = [c for c in possible if c.place < texts[0].place]
        values = [[int(cell) for cell in c.cells if cell.isdecimal()] for c in before]
        if all(each == sorted(each, reverse=True) for each in values):
            possible = texts
    return table.pick(role, possible)


def read_word_list(source: Source, known: Vocabulary | None = None) -> list[str]:
    """Read a word or phrase from each line, or from one column of a table.

    Lines are whole names if ``known`` has one with a separator in it, such as ``Apollo 11``.
    """
    if isinstance(source, Location) and not find_parts(source):
        text = read_text(source)
        lines = [line.strip(" \t") for line in re.split("[\r\n]", text) if line.strip(" \t")]
        divisible = filter(re.compile(r"[,;|\t].|. \d+$").search, lines)
        if known and any(known.find(line) is not None for line in divisible):
            return lines
        table = text_table(source, iter([text]), (WORD, WEIGHT), 1)
    else:
        table = open_table(source, (WORD,), 1)
    if not any(column.cells for column in table.columns):
        raise InputError(f"{table.name} is empty: a word list needs a word on each line")
    column, words = _name_column(table, WORD), []
    table.warn_of_unused(column)
    for row, cells in table.rows([column]):
        if cells and cells[0]:
            words.append(cells[0])
        else:
            table.skip(row, "a word")
    return words


def read_weights(source: Source, words: Sequence[str]) -> np.ndarray:
    """Return the weight of each of ``words``. One that the table lacks gets the smallest."""
    if isinstance(source, Location) and source.suffix.lower() == ".npy":
        return read_array(source)
    table = open_table(source, (WORD, WEIGHT), 2)
    path, holds = table.name, "a word and a positive number, such as 1200 or 0.5"
    if len(table.columns) < 2:
        raise InputError(f"{path} holds no weights: each line needs {holds}")
    free = table.others(*table.named(WEIGHT), *table.named(RANK))
    texts = [column for column in free if column.kind == "text"]
    names = table.pick(WORD, texts[:1] if len(table.columns) == 2 and texts else texts or free[:1])
    numbers = [c for c in table.columns if c is not names]
    if numbers[1:]:
        numbers = [c for c in table.others(names, *table.named(RANK)) if c.is_number]
    column = table.pick(WEIGHT, numbers)
    table.warn_of_unused(names, column)
    vocabulary, weights = Vocabulary(words), np.zeros(len(words))
    for row, cells in table.rows([names], [column]):
        if not (cells and all(cells)) or (weight := to_weight(table, column, row, cells[1])) <= 0:
            table.reject(row, holds)
        elif (place := vocabulary.find(cells[0])) is not None:
            weights[place] += weight
    if len(set(words)) < len(words):  # Rows with the same label have the same weight.
        weights = weights[[vocabulary.find(word) or 0 for word in words]]
    missing = np.flatnonzero(weights == 0)
    if len(missing) == len(words):
        raise InputError(
            f"{path} has no word of the vectors, which have words like {vocabulary.example()}: "
            "check that it is for this side"
        )
    if len(missing):
        example = f"{path}: {excerpt(words[missing[0]])}"
        warn_about_data("a word with no weight gets the smallest one", example, len(missing))
        weights[missing] = weights[weights > 0].min()
    return weights
