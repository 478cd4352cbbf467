"""Vectors in a table (CSV, TSV, Parquet or a frame): a column of lists, or columns of numbers."""

import io
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress, islice
from statistics import mode
from string import ascii_lowercase
from typing import Any

import numpy as np

from hnn_dist.data_warnings import excerpt, warn_about_data
from hnn_dist.errors import InputError
from hnn_dist.io.parquet import as_text, cut_groups, first_with_rows, kind, open_part, read_columns
from hnn_dist.io.streams import check_rows
from hnn_dist.io.tables.cells import to_number
from hnn_dist.io.tables.columns import ID, LABEL, MEASURE, NO_COLUMN, VECTOR, Column
from hnn_dist.io.tables.names import read_row_names
from hnn_dist.io.tables.table import Source, Table, frame_table, is_frame, parquet_table, text_table
from hnn_dist.io.text import decode, line_blocks
from hnn_dist.io.vectors.batches import Batch, Piece, Split, as_float32, batch_rows, renamed
from hnn_dist.locations import Location

SAMPLE_ROWS = 50

_TOKENS = re.compile(r".*(ids|mask|tokens|labels)", re.IGNORECASE)
_TOTAL = re.compile(r"((grand )?totals?|sum|summe|gesamt)?:?", re.IGNORECASE)
_VALUE = re.compile(r"[^\s,\[\]{}]+")


@dataclass(frozen=True)
class VectorColumns:
    """Where the vectors and the ids are. With no column of ``ids``, the rows are numbered."""

    values: list[Column]
    ids: Column | None

    @property
    def are_lists(self) -> bool:
        return not self.values[0].is_number and len(self.values) == 1


def choose_columns(table: Table, *, with_ids: bool = True) -> VectorColumns:
    """Pick the vectors, and the ids unless the rows are named in some other way."""
    for role in (VECTOR, ID) if with_ids else (VECTOR,):
        is_wanted = role.stated and NO_COLUMN not in role.stated and table.has_header
        if is_wanted and not table.stated(role):
            raise table.lacks(role)
    values = _value_columns(table)
    if not with_ids or NO_COLUMN in ID.stated:
        return VectorColumns(values, None)
    others = [
        c
        for c in table.others(*values)
        if c.is_name and not (c.is_number and LABEL.heads(c.heading))
    ]
    possible = others or [c for c in table.columns if c.is_unnamed and c not in values and c.cells]
    if not (possible or table.named(ID)):
        return VectorColumns(values, None)
    ids = table.pick(ID, possible)
    if ids in values or (not table.named(ID) and 4 * len(set(ids.cells)) <= len(ids.cells)):
        remedy = f"name the ids with --id-column, or give it `{NO_COLUMN}` to number the rows"
        raise table.refusal(f"has no clear ids: column {ids.place + 1} mostly repeats", remedy)
    if not table.stated(ID):
        table.warn_of_unused(ids, *values)
    return VectorColumns(values, ids)


def _value_columns(table: Table) -> list[Column]:
    if stated := next(filter(None, map(table.called, VECTOR.stated)), None):
        return stated
    lists = [column for column in table.columns if column.kind in ("floats", "integers")]
    # The values of Spark's own type of vector may be those of a sparse one.
    headings = {column.heading for column in table.columns}
    lists = [c for c in lists if c.heading.rpartition(".")[0] + ".type" not in headings]
    if lists:
        # Lists of integers beside one of floats are tokens or labels.
        floats = [column for column in lists if column.kind == "floats"]
        return [
            table.pick(VECTOR, floats or [c for c in lists if not _TOKENS.fullmatch(c.heading)])
        ]
    ids = table.stated(ID)[:1] or [c for c in table.columns if ID.heads(c.heading)]
    series = defaultdict(list)  # of headings such as dim_0, dim_1, which also give the order
    for column in table.others(*ids):
        if numbered := re.fullmatch(r"(\D*)(\d+)(\.0)?(\D*)", column.heading):
            series[numbered[1], numbered[4]].append((int(numbered[2]), column.place, column))
    runs = [run for run in series.values() if run[1:] and any(c.is_number for *_, c in run)]
    if runs[1:]:
        raise table.unclear(VECTOR)
    if runs:
        return [column for *_, column in sorted(runs[0])]
    values = [c for c in table.others(*ids) if c.is_number and not MEASURE.heads(c.heading)]
    texts = [column for column in table.columns if column.kind == "text"]
    # A word that ends in a fraction is followed by another separator than the numbers are.
    if len(values) < 2 or any(all(re.search(r"\s-?\d*\.\d+$", x) for x in c.cells) for c in texts):
        raise table.refusal(
            "does not hold vectors",
            "a row needs numbers, in columns or in one list, as pandas' `list(matrix)` and Spark's "
            "`vector_to_array` write them",
        )
    first, all_whole = values[0], all(column.kind == "integer" for column in values)
    if first is table.columns[0] and first.kind == "integer" and not (ids or texts):
        if not all_whole:
            del values[0]
        elif len(set(first.cells)) == len(first.cells) and "-" not in "".join(first.cells):
            raise table.unclear(ID, VECTOR)
    # Whole numbers at either end of fractions may be counts or classes.
    has_odd_end = not all_whole and any(
        c.kind == "integer"
        and (len(c.cells) > 3 or len(values) > 3)
        and "." not in "".join(c.cells)
        for c in (values[0], values[-1])
    )
    between = [c for c in texts if values[0].place < c.place < values[-1].place]
    # Under headings that are no series, as in price,x,y,z, any of the columns may be no part of it.
    letters = [column.heading.lower() for column in values if not column.is_unnamed]
    is_series = max(map(len, letters), default=1) == 1 and "".join(letters) in ascii_lowercase
    if has_odd_end or between or not is_series:
        raise table.unclear(VECTOR)
    return values


def read_delimited(
    path: Location, stream: io.BufferedReader, words_file: Location | None
) -> Iterator[Batch]:
    """Yield the rows of a text table, named by ``words_file``, else by their ids, else from 0."""
    blocks = (decode(path, block) for block in line_blocks(path, stream))
    table = text_table(path, blocks, (ID, VECTOR), 1, sampled=SAMPLE_ROWS)
    columns = choose_columns(table, with_ids=not words_file)
    batches = _text_batches(path, table, columns)
    if words_file:
        held = list(batches)
        count = sum(len(batch.words) + len(batch.faults) for batch in held)
        return renamed(read_row_names(words_file, count), held)
    if columns.ids is None and table.delimiter == " " and not (table.has_header or ID.stated):
        raise InputError(
            f"{path} has numbers where each row's word should be: save a bare matrix as .npy, or "
            "name its rows with a list of words"
        )
    return batches


def _text_batches(path: Location, table: Table, columns: VectorColumns) -> Iterator[Batch]:
    ids, listed = [columns.ids] if columns.ids else [], columns.are_lists
    dimension = _usual_length(path, columns.values[0].cells) if listed else len(columns.values)
    rows, total = enumerate(table.rows(ids, columns.values)), np.zeros(dimension)
    # As text and then as a Python float, a value takes many times its four bytes.
    while block := list(islice(rows, batch_rows(path, dimension) // 16 + 1)):
        check_rows(path, block[-1][0])
        words, vectors, lines, faults = [], [], [], []
        for number, (row, cells) in block:
            name = (cells or row[1])[0] if ids else str(number)
            try:
                if cells is None:
                    raise ValueError(f"{len(row[1]):,} cells, which is more than the other rows")
                texts = cells[len(ids) :]
                vector = _parse(_VALUE.findall(texts[0]) if listed else texts, dimension)
            except ValueError as problem:
                faults.append((row[0], f"{excerpt(name)} has {problem}"))
                continue
            if number > 1 and _TOTAL.fullmatch(name) and np.allclose(vector, total, 1e-2, 1e-2):
                warn_about_data("a row of column totals was left out", table.where(row))
                continue
            total += np.nan_to_num(vector, posinf=0, neginf=0)
            words.append(name)
            vectors.append(vector)
            lines.append(row[0])
        matrix = as_float32(np.array(vectors).reshape(-1, dimension))
        yield Batch(words, matrix, np.array(lines, np.int64), "line", faults)


def _parse(texts: list[str], dimension: int) -> np.ndarray:
    """Raises ``ValueError`` with what is wrong."""
    while texts and not texts[-1]:
        texts.pop()
    if len(texts) != dimension:
        raise ValueError(f"{len(texts):,} values where {dimension:,} are expected")
    try:
        return np.array(texts, float)
    except ValueError:  # It may be a decimal comma.
        numbers = list(map(to_number, texts))
    if None in numbers:
        raise ValueError(f"{excerpt(texts[numbers.index(None)])} where a number should be")
    return np.array(numbers)


def _usual_length(path: Any, lists: Any) -> int:
    """Return the length of most lists, which are texts or an Arrow array."""
    if isinstance(lists, list):
        if any("..." in text for text in lists):
            raise InputError(
                f"{path} has vectors that NumPy abbreviated with '...', so most values are lost: "
                "save them again as Parquet, or convert each with tolist() first"
            )
        lengths = [len(_VALUE.findall(text)) for text in lists]
    else:
        lengths = _as_lists(lists)[1].tolist()
    if max(lengths, default=0) <= 0:
        raise InputError(f"{path} has only nulls and empty lists for its first vectors")
    batch_rows(path, dimension := mode(n for n in lengths if n > 0))  # or refuse it
    return dimension


def parquet_columns(
    path: Location, parts: Sequence[Location], *, with_ids: bool = True
) -> VectorColumns:
    """Pick the columns of Parquet. Its ids may also be an index that is only in the metadata."""
    with open_part(first_with_rows(path, parts)) as file:
        index = _range_index(file)
    table = parquet_table(path, parts)
    by_index = index and index["name"] and index["name"] in ID.stated
    return choose_columns(table, with_ids=with_ids and not by_index)


def split_parquet(path: Location, parts: Sequence[Location], words_file: Location | None) -> Split:
    """Cut the parts between row groups. A list of words takes the place of any ids."""
    columns = parquet_columns(path, parts, with_ids=not words_file)
    first, dimension = columns.values[0], len(columns.values)
    if columns.are_lists and first.cells:
        dimension = _usual_length(path, first.cells)
    elif columns.are_lists:
        with open_part(part := first_with_rows(path, parts)) as file:
            dimension = _usual_length(
                part, next(read_columns(part, file, [first.heading], 1000))[0]
            )
    # Every task gets the columns, and needs none of their first cells.
    values = [replace(column, cells=()) for column in columns.values]
    columns = VectorColumns(values, columns.ids and replace(columns.ids, cells=()))
    indexed = not words_file and NO_COLUMN not in ID.stated
    pieces = _pieces(parts, columns, dimension, indexed)
    if not words_file:
        return Split(pieces)
    count = 0
    for part in parts:
        with open_part(part) as file:
            count += file.metadata.num_rows
    return Split(pieces, partial(renamed, read_row_names(words_file, count)))


def _pieces(
    parts: Sequence[Location], columns: VectorColumns, dimension: int, indexed: bool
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
            yield partial(_read, part, columns, dimension, groups, int(starts[groups[0]]), numbers)
        before += int(starts[-1])


def _range_index(file: Any) -> dict[str, Any] | None:
    """pandas keeps an index of evenly spaced integers in the metadata, and not in a column."""
    indexes = (file.schema_arrow.pandas_metadata or {}).get("index_columns", ())
    return next((index for index in indexes if isinstance(index, dict)), None)


def _read(
    part: Location,
    columns: VectorColumns,
    dimension: int,
    groups: list[int],
    first: int,
    numbers: range,
) -> Iterator[Batch]:
    names = [column.heading for column in (*columns.values, columns.ids) if column]
    with open_part(part) as file:
        for arrays in read_columns(part, file, names, batch_rows(part, dimension), groups):
            stop = first + len(arrays[0])
            words = _ids(part, arrays.pop()) if columns.ids else [*map(str, numbers[first:stop])]
            yield _batch(part, words, arrays, dimension, first)
            first = stop


def frame_vectors(frame: Source, name: str = "the frame") -> tuple[list[Any] | None, np.ndarray]:
    """Return the ids of a frame or a column, in their own type, and its (n, d) float32 vectors.

    The ids are None if it has none. Values are not checked: a null among them becomes NaN.
    """
    table, arrays = frame_table(frame, name)
    columns = choose_columns(table)
    values = [arrays[column.heading] for column in columns.values]
    dimension = len(values)
    if columns.are_lists:
        dimension = _usual_length(name, columns.values[0].cells or values[0][:1000])
    ids = _ids(name, arrays[columns.ids.heading]) if columns.ids else None
    batch = _batch(name, ids or [*map(str, range(len(values[0])))], values, dimension, 0)
    if batch.faults:
        raise InputError("{}, row {}: {}".format(name, *batch.faults[0]))
    is_whole = columns.ids and columns.ids.kind == "integer"
    return list(map(int, ids or ())) if is_whole else ids, batch.rows


def from_tensor(value: Any) -> Any:
    """Return a PyTorch tensor in a form that NumPy takes, and any other value as it is."""
    if not hasattr(type(value), "detach"):
        return value
    tensor = value.detach().cpu()
    tensor = tensor.to_dense() if hasattr(tensor, "to_dense") else tensor
    dtype = str(getattr(tensor, "dtype", ""))
    return tensor.float() if "float8" in dtype or "bfloat" in dtype else tensor


def as_array(given: Any) -> np.ndarray:
    """Return an array, a column of vectors or a PyTorch tensor of any type as a NumPy array."""
    array = np.asarray(from_tensor(given))
    return frame_vectors(given)[1] if array.dtype == object and is_frame(given) else array


def _ids(path: object, array: Any) -> list[Any]:
    """Return ids as text. A merge in pandas may have turned whole numbers into floats."""
    if kind(array.type) == "float" and not hasattr(array.type, "scale"):
        values = array.drop_null().to_numpy()
        if (values % 1).any() or (abs(values) > 2 ** (np.finfo(values.dtype).nmant + 1)).any():
            raise InputError(f"{path} has ids that are inexact floats: convert them to text")
        array = array.cast("int64", safe=False)
    elif kind(array.type).endswith("s"):
        raise InputError(f"{path} has lists for its ids: name another column with --id-column")
    return as_text(array)


def _batch(part: Any, words: list[Any], arrays: list[Any], dimension: int, first: int) -> Batch:
    """Convert Arrow arrays: one of lists or of text, or one of numbers for each dimension."""
    import pyarrow as pa

    try:
        if arrays[1:] or kind(arrays[0].type) in ("float", "integer"):
            matrix = np.stack([_numbers(array) for array in arrays], axis=1)
            arrays = [pa.FixedSizeListArray.from_arrays(matrix.ravel(), dimension)]
        elif kind(arrays[0].type) == "text":
            texts = [text and _VALUE.findall(text) for text in as_text(arrays[0])]
            arrays = [pa.array([text or None for text in texts], pa.list_(pa.string()))]
        lists, lengths = _as_lists(arrays[0])
        usable = lengths == dimension
        if None in words:
            usable &= [word is not None for word in words]
        rows = np.empty((0, dimension), np.float32)
        if usable.any():
            values = (lists if usable.all() else lists.filter(usable)).flatten()
            rows = as_float32(_numbers(values).reshape(-1, dimension))
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise InputError(f"{part} has vectors that are not numbers ({error})") from None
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
    words = list(compress(words, usable.tolist())) if faults else words
    return Batch(words, rows, first + np.flatnonzero(usable), faults=faults, path=part)


def _numbers(array: Any) -> np.ndarray:
    """Return an Arrow array as numbers. A null becomes NaN, which RowValidator reports."""
    is_plain = kind(array.type) in ("float", "integer") and not hasattr(array.type, "scale")
    return (array if is_plain else array.cast("float64")).to_numpy(zero_copy_only=False)


def _as_lists(column: Any) -> tuple[Any, np.ndarray]:
    """Return a column as plain lists, and their lengths, with -1 for a null."""
    lists = getattr(column, "storage", column)
    if lists.null_count == len(lists) or not hasattr(lists, "value_lengths"):
        return lists, np.full(len(lists), -1)
    lengths = lists.value_lengths().fill_null(-1).to_numpy()
    if not hasattr(lists.type.value_type, "value_type"):
        return lists, lengths
    if (lengths > 1).any():
        raise InputError("each row of the vectors is a matrix: pool it into one vector first")
    import pyarrow as pa

    # Each vector has the shape (1, d), as a model returns it for a batch of one.
    places = pa.array(np.cumsum(lengths == 1) - 1, mask=lengths != 1)
    return _as_lists(lists.flatten().take(places))
