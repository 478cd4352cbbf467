"""Parquet, as one file or as a folder of parts. pyarrow is imported when a part is opened."""

import json
import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

import numpy as np

from hnn_dist.data_warnings import warn_about_data
from hnn_dist.errors import InputError, StorageError
from hnn_dist.io.streams import (
    TABLE_ALLOWANCE,
    check_expansion,
    check_rows,
    most_bytes,
    open_to_seek,
    split_range,
)
from hnn_dist.locations import BUFFER_BYTES, Location, Url, size_of

FORMAT_VERSION = 1
VERSION_KEY = b"hnn_dist.format_version"
"""In the metadata of the files that are written here."""

# The first page or the footer follows the mark, which alone could be the start of a word.
_MAGIC = b"PAR1\x15"
_SUFFIXES = (".parquet", ".parq", ".pq")
_NO_DATA = re.compile(r"[._][^=]*|(README|LICENSE).*|.*(\.json|\.crc|_\$folder\$)")
_TRANSACTION = re.compile(r"-tid-(\d+)-")
_VALUE_BYTES = 8

Chunk = tuple[int, Any, Any]
"""A column in one row group: the group's number, the column's schema, and the chunk's metadata."""


@dataclass(frozen=True, repr=False)
class _Listed(Url):
    """A URL with the type, size and ETag from its folder's listing, which saves a request each."""

    details: dict[str, Any] = field(compare=False)

    def info(self) -> dict[str, Any]:
        return self.details


def find_parts(path: Location) -> list[Location]:
    """Return the Parquet files that ``path`` is or holds, in order. There may be none."""
    if path.is_file():
        return [path] if _is_parquet(path) else []
    parts: list[Location] = []
    others: list[Location] = []
    for file in _files(path) if path.is_dir() else ():
        (parts if file.suffix.lower() in _SUFFIXES or _is_parquet(file) else others).append(file)
    if parts and others:
        warn_about_data(
            "files that are not Parquet were left out of a folder", str(others[0]), len(others)
        )
    return parts


def _files(folder: Location) -> Iterator[Location]:
    """Walk through hive partitions too, with part-10 after part-9."""
    entries = _list(folder)
    names = {entry.name for entry in entries}
    if names & {"_delta_log", ".hoodie"} or {"metadata", "data"} <= names:
        raise InputError(
            f"{folder} is a Delta, Hudi or Iceberg table, whose files include deleted rows: export "
            "it as plain Parquet"
        )
    if "_temporary" in names and "_SUCCESS" not in names:
        raise InputError(
            f"{folder} is still being written, or its job failed, so parts may be missing: wait "
            "for _SUCCESS, or remove _temporary to read those that are there"
        )
    stale = _uncommitted(folder, names)
    for entry in sorted(entries, key=lambda entry: _in_number_order(entry.name)):
        if not _NO_DATA.fullmatch(entry.name) and entry.name not in stale:
            yield from _files(entry) if entry.is_dir() else [entry]


def _list(folder: Location) -> list[Location]:
    if not isinstance(folder, Url):
        return [*folder.iterdir()]
    with folder.reached() as (system, path):
        found = {each["name"].rstrip("/"): each for each in system.ls(path, detail=True)}
    found.pop(path.rstrip("/"), None)
    return [_Listed((folder / n.rpartition("/")[2]).address, each) for n, each in found.items()]


def _uncommitted(folder: Location, names: set[str]) -> set[str]:
    """Return the parts that Databricks has replaced, or has written and never committed."""
    added, removed = set(), set()
    for name in (name for name in names if name.startswith("_committed_")):
        try:
            commit = json.loads((folder / name).read_bytes())
            added.update(commit.get("added", ()))
            removed.update(commit.get("removed", ()))
        except (ValueError, AttributeError, TypeError):
            raise InputError(f"{folder / name} is damaged: copy the folder again") from None
    marked = {n.rpartition("_")[2] for n in names if n.startswith(("_started_", "_committed_"))}
    written = {name for name in names if marked.intersection(_TRANSACTION.findall(name))}
    if unfinished := written - added - removed:
        kind = "parts of a write that was not committed were left out"
        warn_about_data(kind, str(folder / min(unfinished)), len(unfinished))
    return unfinished | removed


def _in_number_order(name: str) -> list[Any]:
    return [int(run) if odd % 2 else run for odd, run in enumerate(re.split(r"(\d+)", name))]


def _is_parquet(file: Location) -> bool:
    with open_to_seek(file) as stream:
        return stream.read(len(_MAGIC)) == _MAGIC


@contextmanager
def open_part(part: Location, **options: Any) -> Iterator[Any]:
    """Give a ``ParquetFile`` that reads a few pages at a time. Damage becomes an ``InputError``."""
    import pyarrow as pa
    import pyarrow.parquet

    with open_to_seek(part) as stream:
        try:
            file = pa.parquet.ParquetFile(
                stream,
                buffer_size=BUFFER_BYTES,
                pre_buffer=False,
                page_checksum_verification=True,
                **options,
            )
            version = (file.metadata.metadata or {}).get(VERSION_KEY, b"1")
            if not version.isdigit() or int(version) > FORMAT_VERSION:
                raise InputError(
                    f"{part} has format version {version.decode(errors='replace')}, and this "
                    f"release reads up to {FORMAT_VERSION}: upgrade hnn_dist"
                )
            yield file
        except (StorageError, MemoryError):
            raise
        except (pa.ArrowException, OSError, UnicodeError) as error:
            cause = " ".join(str(error).split())
            raise InputError(f"{part} is damaged or cut short ({cause}): copy it again") from None


def read_columns(
    part: Location, file: Any, names: Sequence[str], rows: int, groups: Sequence[int] | None = None
) -> Iterator[list[Any]]:
    """Yield the named columns of an open part, or of some of its row groups, ``rows`` at a time."""
    if not file.metadata.num_rows:  # Its columns may have no type, or be missing.
        return
    present = [name for name, _ in fields(file.schema_arrow)]
    for name in names:
        if present.count(name) != 1:
            raise InputError(
                f"{part} must have one column called {name!r}, as every part of its folder must: "
                "write it again, or move it away"
            )
    check_rows(part, file.metadata.num_rows)
    most = most_bytes(size := size_of(part))
    chunks = list(_chunks(file, names, groups))
    stated = (
        max(chunk.total_uncompressed_size, chunk.num_values * max(leaf.length, _VALUE_BYTES))
        for _, leaf, chunk in chunks
    )
    check_expansion(part, sum(stated), most)
    # The footer counts a repeated string once, so only decoding shows what the repeats take.
    room, unpacked = most_bytes(size, TABLE_ALLOWANCE), 0
    rows = min(rows, room // _longest_repeat(part, chunks, room // rows) or 1)
    for batch in file.iter_batches(rows, groups, names, use_threads=False):
        found = dict(flat_columns(batch.schema.names, batch.columns))
        columns = [found[name] for name in names]
        unpacked += sum(map(_decoded_bytes, columns))
        check_expansion(part, unpacked, most)
        yield columns


def _chunks(file: Any, names: Sequence[str], groups: Sequence[int] | None) -> Iterator[Chunk]:
    starts = tuple(f"{name}." for name in names)
    for place, leaf in enumerate(file.schema):
        if f"{leaf.path}.".startswith(starts):
            for group in groups or range(file.num_row_groups):
                yield group, leaf, file.metadata.row_group(group).column(place)


def _longest_repeat(part: Location, chunks: list[Chunk], harmless: int) -> int:
    """Return an upper bound on the bytes of a dictionary- or delta-encoded string.

    Column chunks of at most ``harmless`` bytes are skipped.
    """
    longest, to_measure = 1, []
    for group, leaf, chunk in chunks:
        size, encodings = chunk.total_uncompressed_size, " ".join(chunk.encodings)
        if leaf.physical_type != "BYTE_ARRAY" or size <= harmless:
            continue
        if "DELTA_BYTE_ARRAY" in encodings or leaf.path != leaf.name:
            longest = max(longest, size)
        elif "DICTIONARY" in encodings and chunk.num_values:
            to_measure.append((group, leaf.name))
    if to_measure:
        with open_part(part, read_dictionary=list({name for _, name in to_measure})) as file:
            for group, name in to_measure:  # Reading one row loads the whole dictionary.
                first = next(file.iter_batches(1, [group], [name], use_threads=False)).column(0)
                if hasattr(first, "dictionary"):
                    longest = max(longest, _lengths(first.dictionary).max(initial=0))
    return int(longest)


def _lengths(strings: Any) -> np.ndarray:
    from pyarrow import compute

    return compute.binary_length(strings).fill_null(0).to_numpy()


def _decoded_bytes(column: Any) -> int:
    """Return a column's size in bytes, with dictionary-encoded strings expanded."""
    if not hasattr(column, "dictionary") or kind(column.type) != "text":
        return column.nbytes
    return int(_lengths(column.dictionary)[column.indices.drop_null().to_numpy()].sum())


def first_with_rows(path: Location, parts: Sequence[Location]) -> Location:
    """Return the first part that has rows. Its schema is taken for that of all."""
    for part in parts:
        with open_part(part) as file:
            if file.metadata.num_rows:
                return part
    raise InputError(f"{path} is empty: its Parquet has no rows. Check the path")


def cut_groups(file: Any) -> list[list[int]]:
    """Split the row groups of an open part into one run for each task."""
    groups = map(file.metadata.row_group, range(file.num_row_groups))
    starts = [0, *accumulate(max(group.total_byte_size, 1) for group in groups)]
    runs = (
        range(*(bisect_left(starts, end) for end in span)) for span in split_range(0, starts[-1])
    )
    return [list(run) for run in runs if run]


def fields(schema: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the name and type of each column. A record gives its fields, as ``translation.en``."""
    for each in schema:
        if kind(each.type) == "record":
            yield from fields(each.type, f"{prefix}{each.name}.")
        else:
            yield prefix + each.name, each.type


def flat_columns(names: Sequence[str], arrays: Sequence[Any]) -> Iterator[tuple[str, Any]]:
    """Yield named Arrow arrays, with records expanded as in :func:`fields`."""
    for name, array in zip(names, arrays, strict=True):
        if kind(array.type) == "record":
            yield from flat_columns([f"{name}.{each.name}" for each in array.type], array.flatten())
        else:
            yield name, array


def kind(held: Any) -> str:
    """Say what a type holds: "text", "integer", "float", "null", or the plural for a list."""
    from pyarrow import types

    held = getattr(held, "storage_type", held)
    if types.is_dictionary(held):
        return kind(held.value_type)
    if types.is_struct(held):
        return "record"
    if hasattr(held, "value_type"):
        return kind(held.value_type).removesuffix("s") + "s"
    if types.is_integer(held) or (types.is_decimal(held) and not held.scale):
        return "integer"
    if types.is_floating(held) or types.is_decimal(held):
        return "float"
    return "text" if "string" in str(held) or "binary" in str(held) else str(held)


def as_text(column: Any) -> list[str | None]:
    """Return the values of a column as they are spelt in a text file, and None for a null."""
    import pyarrow as pa

    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if isinstance(column, pa.ExtensionArray):  # such as UUID, which is stored as bytes
        return [None if value is None else str(value) for value in column.to_pylist()]
    try:
        return column.cast(pa.large_string()).to_numpy(zero_copy_only=False).tolist()
    except pa.ArrowInvalid:  # bytes that are no text, such as a hash
        return [None if value is None else value.hex() for value in column.to_pylist()]
