"""Vectors in Parquet: a list column of numbers, and a column of ids."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import compress
from statistics import mode
from typing import Any

import numpy as np

from hnn_dist.data_warnings import excerpt, warn_about_data
from hnn_dist.errors import InputError
from hnn_dist.io.parquet import (
    arrow,
    as_text,
    cut_groups,
    first_with_rows,
    is_unnamed_index,
    kind,
    open_part,
    read_columns,
)
from hnn_dist.io.tables.dictionary import read_row_names
from hnn_dist.io.vectors.batches import Batch, Piece, Split, as_float32, batch_rows, renamed
from hnn_dist.locations import Location

SAMPLE_ROWS = 1000


@dataclass(frozen=True)
class VectorColumns:
    """Where the vectors and the ids are. With no column of ``ids``, the rows are numbered."""

    vectors: str
    dimension: int
    ids: str | None
    text_ids: bool


def choose_columns(
    path: Location, parts: Sequence[Location], id_names: Sequence[str], vector_names: Sequence[str]
) -> VectorColumns:
    """Take the first of the names that the file has. With none, go by the types of its columns."""
    part = first_with_rows(path, parts)
    with open_part(part) as file:
        kinds = {field.name: kind(field.type) for field in file.schema_arrow}
        listing = ", ".join(f"{field.name} ({field.type})" for field in [*file.schema_arrow][:8])
        listing += ", ..." * (len(kinds) > 8)

        def having(*wanted: str) -> list[str]:
            return [name for name, held in kinds.items() if held in wanted]

        def named(names: Sequence[str], fitting: list[str], what: str) -> list[str]:
            found = [name for name in names if name in fitting][:1]
            if names and not found:
                raise InputError(
                    f"{path} has no {what} called {' or '.join(map(repr, names))}: name one of "
                    f"its columns, which are {listing}"
                )
            return found

        # Lists of integers beside one of floats are tokens or labels.
        lists = named(vector_names, having("floats", "integers"), "list column of numbers")
        lists = lists or having("floats") or having("integers")
        if len(lists) != 1:
            raise InputError(
                f"{path} has several list columns of numbers ({', '.join(lists)}): choose one "
                "with --vector-column"
                if lists
                else f"{path} has no list column of numbers, but {listing}: write each vector as "
                "one list, as pandas' `list(matrix)` and Spark's `vector_to_array` do"
            )
        candidates = sorted(having("text", "integer"), key=is_unnamed_index)
        if (index := _range_index(file)) and index["name"] in id_names:
            candidates, id_names = [], ()
        ids = named(id_names, candidates, "column of strings or integers") or candidates[:1]
        dimension = _usual_length(part, file, lists[0])
    ignored = [name for name in kinds if name not in lists + ids and not is_unnamed_index(name)]
    if ignored and not id_names:
        source = f"the ids are {ids[0]!r}" if ids else "the rows are numbered"
        example = f"{path}: {', '.join(ignored)}; {source}, unless --id-column names another"
        warn_about_data("columns beside the words and vectors were ignored", example, len(ignored))
    column = next(iter(ids), None)
    return VectorColumns(lists[0], dimension, column, column in having("text"))


def split_parquet(
    path: Location, parts: Sequence[Location], columns: VectorColumns, words_file: Location | None
) -> Split:
    """Cut the parts between row groups. A list of words takes the place of any ids."""
    if not words_file:
        return Split(_pieces(parts, columns))
    count = 0
    for part in parts:
        with open_part(part) as file:
            count += file.metadata.num_rows
    numbered = VectorColumns(columns.vectors, columns.dimension, None, False)
    names = read_row_names(words_file, count)
    return Split(_pieces(parts, numbered, indexed=False), partial(renamed, names))


def _pieces(
    parts: Sequence[Location], columns: VectorColumns, *, indexed: bool = True
) -> Iterator[Piece]:
    before = 0
    for part in parts:
        with open_part(part) as file:
            sizes = [file.metadata.row_group(i).num_rows for i in range(file.num_row_groups)]
            index, runs = _range_index(file) if indexed else None, cut_groups(file)
        starts = np.cumsum([0, *sizes])
        numbers = range(before, before + starts[-1])
        # An index from 0 with no name only counts the rows of its own part.
        if index and (index["name"] or (index["start"], index["step"]) != (0, 1)):
            stated = range(index["start"], index["stop"], index["step"])
            numbers = stated if len(stated) == len(numbers) else numbers
        for groups in runs:
            yield partial(_read, part, columns, groups, int(starts[groups[0]]), numbers)
        before += int(starts[-1])


def _read(
    part: Location, columns: VectorColumns, groups: list[int], first: int, numbers: range
) -> Iterator[Batch]:
    names = [columns.vectors, *([columns.ids] if columns.ids else [])]
    step = batch_rows(part, columns.dimension)
    with open_part(part) as file:
        for lists, *ids in read_columns(part, file, names, step, groups):
            if kind(lists.type) not in ("floats", "integers", "nulls"):
                raise InputError(f"{part} has {lists.type} in {names[0]!r}: write it as numbers")
            stop = first + len(lists)
            words = as_text(ids[0]) if ids else [*map(str, numbers[first:stop])]
            yield _batch(part, words, lists, columns.dimension, first)
            first = stop


def _batch(part: Location, words: list[Any], lists: Any, dimension: int, first: int) -> Batch:
    lists, lengths = _lists_and_lengths(lists)
    usable = lengths == dimension
    if None in words:
        usable &= [word is not None for word in words]
    faults = []
    for row in np.flatnonzero(~usable).tolist():
        if words[row] is None:
            problem = "the id is null"
        elif lengths[row] < 0:
            problem = f"{excerpt(words[row])} has null for its vector"
        else:
            count = f"{lengths[row]:,} values where {dimension:,} are expected"
            problem = f"{excerpt(words[row])} has {count}"
        faults.append((first + row, problem))
    rows = np.empty((0, dimension), np.float32)
    if usable.any():
        values = (lists.filter(usable) if faults else lists).flatten()
        if arrow("Parquet").types.is_decimal(values.type):
            values = values.cast("float64")
        # A null among the values becomes NaN, which RowValidator reports.
        rows = as_float32(values.to_numpy(zero_copy_only=False).reshape(-1, dimension))
    words = list(compress(words, usable.tolist())) if faults else words
    return Batch(words, rows, first + np.flatnonzero(usable), faults=faults, path=part)


def _lists_and_lengths(column: Any) -> tuple[Any, np.ndarray]:
    """Return a column as plain lists, and their lengths, with -1 for a null."""
    lists = getattr(column, "storage", column)
    if lists.null_count == len(lists):
        return lists, np.full(len(lists), -1)
    return lists, lists.value_lengths().fill_null(-1).to_numpy()


def _usual_length(part: Location, file: Any, name: str) -> int:
    for (column,) in read_columns(part, file, [name], SAMPLE_ROWS):
        lengths = _lists_and_lengths(column)[1]
        if lengths.max(initial=0) > 0:
            batch_rows(part, dimension := mode(lengths[lengths > 0].tolist()))  # or refuse it
            return dimension
    raise InputError(f"{part} has only nulls and empty lists in {name!r}: write it again")


def _range_index(file: Any) -> dict[str, Any] | None:
    """pandas keeps an index of evenly spaced integers in the metadata, and not in a column."""
    indexes = (file.schema_arrow.pandas_metadata or {}).get("index_columns", ())
    return next((index for index in indexes if isinstance(index, dict)), None)
