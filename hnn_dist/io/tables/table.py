"""One kind of table for CSV, TSV, Parquet and data frames, and the rule that picks its columns.

An option names a column; else its heading does; else there is only one that it could be. Otherwise
the table is refused, with its columns and the option: see :meth:`Table.pick`.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice, takewhile, zip_longest
from operator import itemgetter
from statistics import mode
from typing import Any

from hnn_dist.data_warnings import excerpt, warn_about_data
from hnn_dist.errors import InputError
from hnn_dist.io import parquet
from hnn_dist.io.tables.cells import (
    COMMENT,
    HEADER_ROWS,
    SAMPLE_ROWS,
    Row,
    find_header,
    is_number,
    split_rows,
)
from hnn_dist.io.tables.columns import NO_COLUMN, WHOLE, Column, Role, kind_of
from hnn_dist.io.text import read_table_blocks
from hnn_dist.locations import Location

Source = Any
"""A file, a folder of Parquet, a frame or column of pandas, Polars or Arrow, or a mapping."""

_SHOWN_COLUMNS = 8
_ROWS_AT_ONCE = 1 << 14
_FENCE = ["```"]  # ends a table that was pasted from Markdown
# Of the four or five scores in a phrase table, the third is that of the target given the source.
_MOSES_SCORES = re.compile(r"(?:\d[\d.e-]* ){2}(\d[\d.e-]*)(?: \d[\d.e-]*){1,2}")


@dataclass(frozen=True)
class Table:
    """Columns, and rows of text that can be read once.

    Attributes
    ----------
    name
        The file or the argument, for messages.
    columns
        Those that are not empty, as the first rows show them.
    records
        The number and the cells of each row below the header.
    delimiter
        That of a text file. It is empty for Parquet and frames.
    """

    name: object
    columns: list[Column]
    records: Iterable[Row]
    delimiter: str = ""

    @property
    def has_header(self) -> bool:
        return any(column.heading for column in self.columns)

    def named(self, role: Role) -> list[Column]:
        """Return the columns that the role's option names, or else those with its best heading."""
        if found := self.stated(role):
            return found
        if NO_COLUMN in role.stated:
            return []
        places = {column: column.usual_place(role) for column in self.columns}
        best = min((place for place in places.values() if place is not None), default=-1)
        # An option may be meant for another table of the command, but not if it is needed here.
        if best < 0 and role.stated and self.has_header and role.option != "weight_column":
            raise self.lacks(role)
        return [column for column, place in places.items() if place == best]

    def stated(self, role: Role) -> list[Column]:
        """Return the columns that the role's option names, by heading or by number from 1."""
        return [column for name in role.stated for column in self.called(name)]

    def called(self, name: str) -> list[Column]:
        """Return the column with a heading or a number, or those in a range ``FIRST:LAST``."""
        found = [column for column in self.columns if column.heading == name]
        found = found or [column for column in self.columns if str(column.place + 1) == name]
        if not found and len(ends := name.split(":")) == 2:
            first, last = map(self.called, ends)
            if first and last:
                return [c for c in self.columns if first[0].place <= c.place <= last[0].place]
        return found

    def pick(self, role: Role, possible: Sequence[Column]) -> Column:
        """Return the column that an option or a heading names, else the only ``possible`` one."""
        found = self.stated(role)[:1] or self.named(role) or possible
        if len(found) != 1 or found[0].kind == "null":
            raise self.unclear(role)
        return found[0]

    def others(self, *used: Column | None) -> list[Column]:
        """Return the columns that are not ``used``, without an index of row numbers."""
        taken = set(used)
        free = [column for column in self.columns if column not in taken]
        if self.has_header:
            first = min((c.place for c in self.columns if not c.is_unnamed), default=-1)
            return [
                c
                for c in free
                if not (c.is_unnamed and c.is_number and (c.heading or c.place < first))
            ]
        has_text = any(column.kind == "text" for column in self.columns)
        return [c for c in free if not (has_text and c is self.columns[0] and c.counts_rows)]

    def refusal(self, problem: str, remedy: str) -> InputError:
        """Return an error that shows the columns."""
        shown = list(map(str, self.columns))
        if len(shown) > _SHOWN_COLUMNS:
            shown[_SHOWN_COLUMNS - 2 : -2] = ["..."]
        return InputError(f"{self.name} {problem}. Its columns are {', '.join(shown)}: {remedy}")

    def unclear(self, *roles: Role) -> InputError:
        what, flags = " and ".join(r.holds for r in roles), " and ".join(r.flag for r in roles)
        remedy = f"give a heading or a number with {flags}"
        return self.refusal(f"does not make clear which column holds {what}", remedy)

    def lacks(self, role: Role) -> InputError:
        names = " or ".join(map(repr, role.stated))
        remedy = f"name one with {role.flag}, which may be repeated if the files differ"
        return self.refusal(f"has no column called {names}", remedy)

    def warn_of_unused(self, *used: Column | None) -> None:
        if unused := self.others(*used):
            example = f"{self.name}: column {', '.join(map(str, unused[:_SHOWN_COLUMNS]))}"
            warn_about_data("columns that are not needed were ignored", example, len(unused))

    def rows(
        self, names: Sequence[Column], values: Sequence[Column | None] = ()
    ) -> Iterator[tuple[Row, list[str] | None]]:
        """Yield each row with its cells of ``names`` and then of ``values``, "" if it lacks one.

        A row that is longer than the table has None. An id that pandas wrote as 12.0 becomes 12.
        """
        width = self.columns[-1].place + 1
        places = [column.place if column else width for column in (*names, *values)]
        floats = [n for n, c in enumerate(names) if c.kind == "integer" and "." in "".join(c.cells)]
        pick, padding = itemgetter(*places, width), [""] * (width + 1)
        for row in self.records:
            if self.delimiter and len(row[1]) > width:
                yield row, None
                continue
            *picked, _ = pick(row[1] + padding)
            for n in floats:
                picked[n] = whole[1] if (whole := WHOLE.fullmatch(picked[n])) else picked[n]
            yield row, picked

    def where(self, row: Row) -> str:
        """Name a row in a message."""
        text = (self.delimiter.strip() or " ").join(row[1]).strip(self.delimiter)
        return f"{self.name}, {'line' if self.delimiter else 'row'} {row[0]}: {excerpt(text)}"

    def skip(self, row: Row, holds: str) -> None:
        warn_about_data(f"lines that are not {holds} were skipped", self.where(row))

    def reject(self, row: Row, holds: str) -> None:
        """Refuse a row that is not as ``holds`` says, unless it is blank or a comment."""
        if (text := " ".join(row[1])).strip(" \t") and not COMMENT.match(text):
            raise InputError(f"{self.where(row)} is not {holds}: correct or remove the line")


def open_table(source: Source, roles: Sequence[Role], least: int, *, ragged: bool = False) -> Table:
    """Open any table. The other arguments concern text, as in :func:`text_table`."""
    if not isinstance(source, Location):
        return frame_table(source)[0]
    if parts := parquet.find_parts(source):
        return parquet_table(source, parts)
    return text_table(source, read_table_blocks(source), roles, least, ragged=ragged)


def text_table(
    path: Location,
    blocks: Iterator[str],
    roles: Sequence[Role],
    least: int,
    *,
    ragged: bool = False,
    sampled: int = SAMPLE_ROWS,
    rows_wanted: int | None = None,
) -> Table:
    """Read delimited text whose rows have ``least`` cells, and whose header may name ``roles``.

    Between spaces, words beyond those of most rows make no column, unless rows are ``ragged``.
    If the number of ``rows_wanted`` is known, it tells whether the first row is a header.
    """
    delimiter, records = split_rows(path, blocks, least)
    sample = list(islice(records, sampled))

    def is_named(cells: list[str]) -> bool:
        found = {next((cell for cell in cells if role.heads(cell)), None) for role in roles}
        stated = any(name in cells for role in roles for name in role.stated if not name.isdigit())
        return (len(found - {None}) > 1 or stated) and not any(map(is_number, cells))

    usual = mode(len(cells) for _, cells in reversed(sample)) if sample else 0
    is_vectors = any(role.option == "vector_column" for role in roles)
    start, headed = find_header(
        sample, max(least, usual // 2 + 1) if is_vectors else least, is_named
    )
    if roles[0].option == "text_column":  # A corpus is taken for a table only by its header.
        found = (n for n, (_, c) in enumerate(sample) if c[1:] and any(map(roles[0].heads, c)))
        start, headed = next(found, 0), True
    elif sample and (least == 1 or ragged) and roles[0].heads(sample[start][1][0]):
        headed = headed or (len(sample) > 1 and not any(map(is_number, sample[start][1])))
    if rows_wanted is not None:
        records = iter(rest := list(records))
        extra = sum(cells != _FENCE for _, cells in sample + rest) - rows_wanted
        if extra == 0 and not (headed and is_named(sample[start][1])):
            start, headed = 0, False
        elif 0 < extra <= HEADER_ROWS and any(map(roles[0].heads, sample[extra - 1][1])):
            start, headed = extra - 1, True
    header = sample[start][1] if headed else []
    if start:
        example = f"{path}, line {sample[0][0]}: {excerpt(' '.join(filter(None, sample[0][1])))}"
        warn_about_data("titles above a table were skipped", example, start)
    del sample[: start + headed]
    # Files that were joined repeat their header.
    again = [header, [f"\ufeff{header[0]}", *header[1:]], _FENCE] if header[1:] else []
    rows: Iterator[Row] = (row for row in chain(sample, records) if row[1] not in again)
    if delimiter == " " and roles[0].option == "id_column" and not is_vectors:
        rows = _join_phrases(sample, rows, least)
    elif delimiter == "|" and sample and any(map(_MOSES_SCORES.fullmatch, sample[0][1])):
        rows = ((line, _moses_pair(cells)) for line, cells in rows)
    sample = list(islice(rows, sampled))
    shown = [cells for _, cells in sample]
    if shown and (is_vectors or (delimiter == " " and not ragged)):
        width = mode(map(len, reversed(shown))) if is_vectors else _spaced_width(shown, least)
        shown = [cells for cells in shown if len(cells) <= max(width, len(header))]
    # R gives its column of row names no heading, not even an empty one.
    if header and header[0] and shown and all(len(cells) == len(header) + 1 for cells in shown):
        header = ["", *header] if is_vectors or all(c[0].isdigit() for c in shown) else header
    columns = []
    for place, (heading, each) in enumerate(zip_longest(header, zip_longest(*shown), fillvalue="")):
        if (cells := list(filter(None, each))) or heading:
            columns.append(Column(place, heading, kind_of(cells) if cells else "null", cells))
    return Table(path, columns, chain(sample, rows), delimiter)


def _spaced_width(rows: list[list[str]], least: int) -> int:
    """Return the number of cells of the rows that hold no phrase."""
    plain = [cells for cells in rows if len(cells) >= least and all(map(is_number, cells[least:]))]
    return mode(map(len, plain if 4 * len(plain) > len(rows) else rows))


def _moses_pair(cells: list[str]) -> list[str]:
    return [_MOSES_SCORES.sub(r"\1", cell) for cell in filter(None, cells)][:3]


def _join_phrases(sample: list[Row], rows: Iterable[Row], least: int) -> Iterator[Row]:
    """Make one cell of the words between the numbers that start or end every line."""
    lines = [cells for _, cells in sample]
    last = min((len(list(takewhile(is_number, cells[:0:-1]))) for cells in lines), default=0)
    first = int(len(lines) > 1 and all(is_number(c[0]) and len(c) > last + 1 for c in lines))
    last = last or int(least > 1 and not first)
    for line, cells in rows:
        end = max(len(cells) - last, first + 1)
        yield line, [*cells[:first], " ".join(cells[first:end]), *cells[end:]]


def parquet_table(path: Location, parts: Sequence[Location], sampled: int = SAMPLE_ROWS) -> Table:
    """Describe Parquet by the schema and the first rows of its first part."""
    part = parquet.first_with_rows(path, parts)
    with parquet.open_part(part) as file:
        types = list(parquet.fields(file.schema_arrow))
        flat = [name for name, held in types if not _is_nested(held)]
        group = next(n for n in range(file.num_row_groups) if file.metadata.row_group(n).num_rows)
        first = next(parquet.read_columns(part, file, flat, sampled, [group])) if flat else []

    def batches() -> Iterator[dict[str, Any]]:
        for part in parts:
            with parquet.open_part(part) as file:
                for arrays in parquet.read_columns(part, file, flat, _ROWS_AT_ONCE):
                    yield dict(zip(flat, arrays, strict=True))

    return _arrow_table(path, types, dict(zip(flat, first, strict=True)), batches())


def is_frame(value: Any) -> bool:
    """Say whether this is a frame or a column of pandas, Polars or Arrow."""
    # The type is asked, since a Series has its labels as attributes.
    return any(hasattr(type(value), name) for name in ("columns", "to_frame", "to_pylist"))


def frame_table(frame: Source, name: str = "the frame") -> tuple[Table, dict[str, Any]]:
    """Describe a frame, a column or a mapping of pairs. Also return its Arrow arrays by heading."""
    import pyarrow as pa

    try:
        if isinstance(frame, Mapping):
            frame = {"source": list(frame), "target": list(frame.values())}
        elif isinstance(frame, pa.Array | pa.ChunkedArray):
            frame = {"values": frame}
        elif hasattr(frame, "to_frame"):
            frame = frame.to_frame()
        if hasattr(frame, "iloc"):  # An index that only counts rows is no column, unless named.
            frame = pa.Table.from_pandas(frame, preserve_index=True if frame.index.name else None)
        whole = pa.table(frame)
    except (pa.ArrowException, TypeError, ValueError) as error:
        raise InputError(f"{name} is not a table with one type in each column: {error}") from None
    arrays = [column.combine_chunks() for column in whole.columns]
    found = dict(parquet.flat_columns(whole.schema.names, arrays))
    flat = {heading: array for heading, array in found.items() if not _is_nested(array.type)}
    first = {heading: array[:SAMPLE_ROWS] for heading, array in flat.items()}
    return _arrow_table(name, list(parquet.fields(whole.schema)), first, [flat]), found


def _is_nested(held: Any) -> bool:
    return bool(getattr(held, "storage_type", held).num_fields)


def _arrow_table(
    name: object,
    types: list[tuple[str, Any]],
    first: dict[str, Any],
    batches: Iterable[dict[str, Any]],
) -> Table:
    columns = []
    for place, (heading, held) in enumerate(types):
        cells = list(filter(None, parquet.as_text(first[heading]))) if heading in first else []
        kind, shown = parquet.kind(held), kind_of(cells[:50])
        # Doubles may be ids, and text may be lists.
        is_other = (kind, shown) in (("float", "integer"), ("text", "floats"))
        columns.append(Column(place, heading, kind_of(cells) if is_other else kind, cells))

    def records() -> Iterator[list[str]]:
        for batch in batches:
            texts = [parquet.as_text(batch[h]) if h in batch else () for h, _ in types]
            yield from ([cell or "" for cell in row] for row in zip_longest(*texts))

    return Table(name, columns, enumerate(records()))
