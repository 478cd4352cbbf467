"""Vectors as a table, the way spreadsheets, pandas and R save one: CSV and its relatives."""

import io
import re
from collections.abc import Iterator
from itertools import groupby, islice
from statistics import mode

import numpy as np

from hnn_dist.data_warnings import excerpt
from hnn_dist.errors import InputError
from hnn_dist.io.streams import check_rows
from hnn_dist.io.tables.cells import Row, Sheet, to_number
from hnn_dist.io.tables.dictionary import read_row_names
from hnn_dist.io.tables.reader import (
    WORD,
    Column,
    Wanted,
    find_columns,
    take_header,
    warn_about_columns,
)
from hnn_dist.io.text import decode, line_blocks, vector_encoding
from hnn_dist.io.vectors.batches import Batch, as_float32, batch_rows, renamed
from hnn_dist.locations import Location

SAMPLE_ROWS = 50

_LIST = re.compile(r"(?=.*[.\[{])[\[{]?\s*-?\.?\d[\d.e+-]*([,\s]+-?\.?\d[\d.e+-]*)+\s*[\]}]?", re.I)
# Stands before and after the values of a list, to keep other numbers apart from them.
_BRACKET = "\0"


def read_table(
    path: Location, stream: io.BufferedReader, words_file: Location | None
) -> Iterator[Batch]:
    """Yield the rows of a table, named by ``words_file``, else by their column, else from 0."""
    blocks = line_blocks(path, stream, vector_encoding(stream.peek(4)))
    sheet = Sheet(path, (decode(path, block) for block in blocks), 2, SAMPLE_ROWS, exported=True)
    if any(_LIST.fullmatch(cell) for _, cells in sheet.sample for cell in cells):
        sheet.rewrite(_spread_lists)
    width = mode(len(cells) for _, cells in reversed(sheet.sample or [(0, [])]))
    header = take_header(sheet, Wanted([WORD], required=width // 2))
    sample = [row for row in sheet.sample if len(row[1]) == width]
    # R leaves out the heading of its row names.
    word, values = _place(sheet, find_columns([*[""] * (width - len(header)), *header], sample))
    if words_file:
        batches = list(_batches(sheet, width, None, values))
        names = read_row_names(words_file, sum(len(b.words) + len(b.faults) for b in batches))
        yield from renamed(names, batches)
    elif word is None and sheet.spaced and not header:
        raise InputError(
            f"{path} has numbers where each row's word should be: save a bare matrix as .npy, or "
            "name its rows with a list of words"
        )
    else:
        yield from _batches(sheet, width, word, values)


def _spread_lists(cells: list[str]) -> list[str]:
    spread: list[str] = []
    for cell in cells:
        listed = _LIST.fullmatch(cell)
        spread += [_BRACKET, *re.findall(r"[^\s,\[\]{}]+", cell), _BRACKET] if listed else [cell]
    return spread


def _vector_columns(columns: list[Column]) -> list[Column]:
    """The vector is the longest run of columns of numbers."""
    runs = [list(run) for numeric, run in groupby(columns, lambda c: c.numeric) if numeric]
    values = max(runs, key=len, default=[])
    # Headings such as dim_0, dim_1 give the order. Any other beside them is a count or a label.
    stems = [re.sub(r"\d[\d.]*", "0", column.heading) for column in values]
    if stems and "0" in (stem := mode(stems)) and 2 * stems.count(stem) > len(stems) > 2:
        values = values[stems.index(stem) : len(stems) - stems[::-1].index(stem)]
        values.sort(key=lambda c: [*map(int, re.findall(r"\d+", c.heading))])
    # Whole numbers in front are ids, unless all are whole and these have signs.
    if values and values[0] is columns[0] and not values[0].measure:
        signed = "-" in "".join(values[0].cells) and not values[-1].measure
        return values if signed else values[1:]
    return values


def _place(sheet: Sheet, columns: list[Column]) -> tuple[int | None, list[int]]:
    """Return the column of the word, which is the first text or else an id, and the vector's."""
    values = _vector_columns(columns)
    others = [c for c in columns if c not in values and c.cells[0] != _BRACKET]
    word = min(others, key=lambda column: (column.numeric, column.counts_rows), default=None)
    # A word that ends in a fraction is followed by another separator than the numbers are.
    if not values or (word and all(re.search(r"\s-?\d*\.\d+$", cell) for cell in word.cells)):
        start = sheet.where(sheet.sample[0]) if sheet.sample else sheet.path
        raise InputError(
            f"{start} does not hold vectors. A row must be a word and then numbers, separated by "
            "spaces, tabs or commas"
        )
    ignored = [column for column in others if column is not word]
    warn_about_columns("columns beside the words and vectors were ignored", sheet.path, ignored)
    return word.place if word else None, [column.place for column in values]


def _batches(sheet: Sheet, width: int, word: int | None, places: list[int]) -> Iterator[Batch]:
    rows: Iterator[tuple[int, Row]] = enumerate(sheet)
    # As text and then as a Python float, a value takes many times its four bytes.
    while block := list(islice(rows, batch_rows(sheet.path, len(places)) // 16 + 1)):
        check_rows(sheet.path, block[-1][0])
        words, vectors, lines, faults = [], [], [], []
        for number, (line, cells) in block:
            name = str(number) if word is None else "".join(cells[word : word + 1])
            try:
                vectors.append(_parse(cells, width, places))
            except ValueError as problem:
                faults.append((line, f"{excerpt(name)} has {problem}"))
            else:
                words.append(name.strip(" ") or name)
                lines.append(line)
        matrix = as_float32(np.array(vectors).reshape(-1, len(places)))
        yield Batch(words, matrix, np.array(lines, np.int64), "line", faults)


def _parse(cells: list[str], width: int, places: list[int]) -> list:
    if len(cells) > width:
        raise ValueError(f"{len(cells):,} cells where {width:,} are expected")
    texts = [cells[place] for place in places if place < len(cells)]
    if (count := len(texts) - texts.count(_BRACKET)) < len(places):
        raise ValueError(f"{count:,} values where {len(places):,} are expected")
    try:
        return list(map(float, texts))
    except ValueError:  # It may be a decimal comma.
        numbers = list(map(to_number, texts))
    if None in numbers:
        raise ValueError(f"{excerpt(texts[numbers.index(None)])} where a number should be")
    return numbers
