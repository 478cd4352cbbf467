"""Read vectors in any format: recognise it by content, validate the rows, and cache them.

To add a format, write a generator of :class:`Batch` and give it a branch in :func:`read_batches`.
"""

import errno
import os
import re
from collections.abc import Generator
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from hnn_dist import __version__
from hnn_dist.csr import is_sparse
from hnn_dist.data_warnings import collecting, warn_about_data
from hnn_dist.errors import InputError
from hnn_dist.io import cache, npy
from hnn_dist.io.cache import local_copy
from hnn_dist.io.files import stamp
from hnn_dist.io.parquet import find_parts
from hnn_dist.io.stored.store import VectorStore, create_store, open_store
from hnn_dist.io.streams import HEAD_BYTES, SAVE_VECTORS, is_plain_file, open_bytes, zip_members
from hnn_dist.io.tables.columns import ID, VECTOR, InputOptions
from hnn_dist.io.text import encoding_of, stated_encoding
from hnn_dist.io.vectors import arrays
from hnn_dist.io.vectors.batches import Batch, RowValidator, Split
from hnn_dist.io.vectors.sparse import is_sparse_file, read_sparse
from hnn_dist.io.vectors.tabular import parquet_columns, read_delimited, split_parquet
from hnn_dist.io.vectors.word2vec import (
    is_binary,
    is_plain,
    read_binary_vectors,
    read_text_vectors,
    split_text,
)
from hnn_dist.locations import Location, locate
from hnn_dist.options import POSITIVE, build, option

_JSON = re.compile(r'\s*(\[\s*)?(\{\s*"[^"\n]*"\s*:|\[(\s*-?\d+\.[\de+-]+|"[^"\n]+"),)')
_CONTROL = re.compile(r"[\0-\x08\x0e-\x19\x1b-\x1f]")
_ENDS_IN_NUMBER = re.compile(r'[\s,;|"][-+]?[\d.]+(e[-+]?\d+)?[\s,;"\]]*$', re.IGNORECASE)


@dataclass(frozen=True)
class ReadOptions:
    """How files of vectors are read."""

    max_words: int | None = option(
        None, help="Keep only the first N words of each file of vectors.", within=POSITIVE
    )
    skip_bad_rows: bool = option(
        False, help="Leave out rows that are damaged or hold NaN, with a warning."
    )
    cache: Path | None = option(
        None,
        help="Where parsed vectors are kept for later runs. Without it, $HNN_DIST_CACHE or the "
        "user's cache folder.",
        metavar="DIR",
    )
    raw_dimension: int | None = option(
        None,
        help="The length of a vector in files of raw floats with no header, as LASER writes.",
        within=POSITIVE,
    )
    raw_dtype: Literal["float16", "float32", "float64"] = option(
        "float32", help="The type of the values in files of raw floats."
    )


def read_vectors(
    path: str | os.PathLike[str],
    *,
    words: str | os.PathLike[str] | None = None,
    max_words: int | None = None,
    id_column: str | None = None,
    vector_column: str | None = None,
    encoding: str | None = None,
    **options: Any,
) -> tuple[list[str], np.ndarray]:
    """Read a file of vectors, in any format that the commands take.

    Parameters
    ----------
    path : str or path-like
        A file or URL: word2vec text or binary, GloVe, CSV, Parquet or a folder of it, ``.npy``,
        ``.npz``, safetensors, ``.fvecs`` or raw float32. The format is recognised by content.
    words : str or path-like, optional
        A file of ids for the rows of a bare array, one a line. Without it they are "0", "1", ...
    max_words : int, optional
        Keep only this many rows, from the start.
    id_column, vector_column : str, optional
        The columns of a table that hold the ids and the vectors.
    encoding : str, optional
        The encoding of a text file that is not UTF-8.
    **options
        ``skip_bad_rows``, ``raw_dimension``, ``raw_dtype`` and ``cache``, as for the commands.

    Returns
    -------
    ids : list of str
        One for each row. Only a file of word vectors keeps just the first of a repeated word.
    vectors : ndarray of float32, shape (len(ids), dimension)
        As in the file: they are not normalised, and zero vectors are kept. A file of
        ``scipy.sparse.save_npz`` gives a ``csr_array``, if under a tenth of it is non-zero.
    """
    options |= {"id_column": id_column, "vector_column": vector_column, "encoding": encoding}
    stated = InputOptions.taken_from(options)
    reading = build(ReadOptions, options | {"max_words": max_words})
    words_file = locate(words) if words else None
    with stated.applied():
        store = load_vectors(locate(path), reading, words_file=words_file, keep_zero=True)
    return store.words, store.rows if is_sparse(store.rows) else np.array(store.rows)


def load_vectors(
    path: Location,
    options: ReadOptions,
    *,
    words_file: Location | None = None,
    keep_zero: bool = False,
) -> VectorStore:
    """Return the vectors of a file, parsing it only if the cache does not have it as it is now.

    Parameters
    ----------
    path
        A store, or any format that :func:`read_vectors` lists.
    words_file
        Names for the rows of an array, one a line. Without it they are ``0``, ``1``, ...
    keep_zero
        Keep the zero vectors of a vocabulary, which have a distance to others but no cosine.
    """
    parts = find_parts(path)
    inputs = [*(parts or [path]), *filter(None, [words_file])]
    stated = stated_encoding(), ID.stated, VECTOR.stated
    settings = (__version__, replace(options, cache=None), keep_zero, stated)
    name = cache.entry_name(inputs, settings)
    versioned = all(each.is_file() and stamp(each) for each in inputs)  # unlike a pipe
    folder = cache.cache_folder(options.cache) / "vectors"
    try:
        store = open_store(folder / name)
    except InputError:
        if os.path.exists(folder / name):  # noqa: PTH110 (Path.exists raises in a closed folder)
            warn_about_data("a damaged entry of the cache was made again", str(folder / name))
    else:
        cache.mark_used(folder / name)
        return store
    validator = RowValidator(path, options.max_words, options.skip_bad_rows, keep_zero)
    if is_sparse_file(path):
        return read_sparse(validator, words_file)

    def read() -> Generator[Batch, None, None]:
        if parts:
            yield from split_parquet(path, parts, words_file).batches()
        else:
            yield from read_batches(path, words_file, options)

    def parse_into(entry: Path) -> VectorStore:
        batches = read()
        # No fsync: a damaged entry fails its checksums when opened, and is parsed again.
        with create_store(entry, durable=False) as writer, closing(batches):
            for words, rows in validator.apply(batches):
                writer.append(words, rows)
            with collecting(quiet=True):
                now = [*(find_parts(path) or [path]), *filter(None, [words_file])]
            if versioned and cache.entry_name(now, settings) != name:
                raise InputError(f"{path} changed while it was read: wait until it is complete")
        cache.prune(entry)
        return open_store(entry, verify=False)

    try:
        return parse_into(cache.writable(folder) / name)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT) or not (parts or path.is_file()):
            raise
        return parse_into(cache.substitute(folder, error) / name)


def split_vectors(path: Location, words_file: Location | None) -> Split | None:
    """Cut a file into pieces for the workers to read, if its format allows."""
    parts = find_parts(path)
    return split_parquet(path, parts, words_file) if parts else split_file(path, words_file)


def has_text_ids(path: Location) -> bool:
    """Say whether a file declares its ids to be strings, though they may look like integers."""
    with collecting(quiet=True):
        if parts := find_parts(path):
            ids = parquet_columns(path, parts).ids
            return ids is not None and ids.kind == "text"
    return arrays.has_strings(path, [name for name in zip_members(path) if name.endswith(".npy")])


def split_file(path: Location, words_file: Location | None) -> Split | None:
    """Cut a plain ``.npy`` or text file into pieces. Any other can only be read from its start."""
    if zip_members(path):
        return None
    with open_bytes(path) as stream:
        if not is_plain_file(path, head := stream.peek(HEAD_BYTES)):
            return None
        if head.startswith(npy.MAGIC):
            return arrays.split_npy(path, stream, words_file)
    # Byte ranges can be cut at LF only in UTF-8 that has no bare CR line ends.
    by_bytes = encoding_of(head).startswith("utf-8") and not re.search(rb"\r[^\n]", head)
    if words_file or not by_bytes or head.count(b"\n") < 2 or is_binary(head):
        return None
    sample = _as_text(head)
    plain = sample is not None and not _JSON.match(sample) and _is_word_vectors(sample)
    return split_text(path, head) if plain else None


def read_batches(
    path: Location, words_file: Location | None, options: ReadOptions
) -> Generator[Batch, None, None]:
    """Yield the rows of a file in any format but Parquet.

    A URL in a format that needs a real file is first copied to the cache.
    """
    if members := [name for name in zip_members(path) if name.endswith(".npy")]:
        yield from arrays.read_npz(path, members, words_file)
        return

    def plain(kind: str) -> Path:
        if not is_plain_file(path, head):
            raise InputError(
                f"{path} is {kind} data, which is read only as a plain file: unpack it first"
            )
        return copies.enter_context(local_copy(path, options.cache))

    with open_bytes(path, label=f"Reading {path.name}") as stream, ExitStack() as copies:
        head = stream.peek(HEAD_BYTES)
        sample = _as_text(head)
        if head.startswith(npy.MAGIC):
            yield from arrays.read_npy(path, stream, words_file)
        elif head.startswith(b"\x89HDF\r\n\x1a\n"):
            yield from arrays.read_hdf5(plain("HDF5"), words_file)
        elif head[4:9] == b"\0\0\0\0{":
            yield from arrays.read_safetensors(plain("safetensors"), words_file)
        elif is_binary(head):
            _refuse_names(path, words_file)
            yield from read_binary_vectors(path, stream)
        elif sample is not None and _JSON.match(sample):
            raise InputError(
                f"{path} is JSON or JSON Lines: open it with `pandas.read_json` (with `lines=True` "
                f"for an object on each line), and {SAVE_VECTORS}"
            )
        elif sample is not None and _is_word_vectors(sample):
            _refuse_names(path, words_file)
            yield from read_text_vectors(path, stream)
        elif sample is not None:
            yield from read_delimited(path, stream, words_file)
        elif dimension := arrays.fvecs_dimension(head):
            yield from arrays.read_floats(plain(".fvecs"), dimension, words_file, "float32", lead=1)
        elif dimension := options.raw_dimension:
            yield from arrays.read_floats(plain("raw"), dimension, words_file, options.raw_dtype)
        else:
            raise InputError(
                f"{path} is binary, in no format that is known here. If it is raw float32, as "
                "LASER writes, give the length of a vector with --raw-dimension; if it is UTF-16 "
                "text, give --encoding; otherwise save the matrix as .npy"
            )


def _is_word_vectors(sample: str) -> bool:
    """TSV with no header looks like GloVe. It is a table if an option numbers its columns."""
    numbered = any(name[:1].isdigit() for name in ID.stated + VECTOR.stated)
    return is_plain(sample.encode()) and not (numbered and "\t" in sample.partition("\n")[0])


def _as_text(head: bytes) -> str | None:
    """Return the whole lines of ``head``, or None for binary data. A word may hold any byte."""
    sample = head.decode(encoding_of(head), "replace").removeprefix("\ufeff")
    sample = sample.replace("\r\n", "\n").replace("\r", "\n")
    if _CONTROL.search(sample, 0, 4096):
        lines = sample.strip().split("\n", 25)[:25]
        if 2 * sum(bool(_ENDS_IN_NUMBER.search(line[-99:])) for line in lines) <= len(lines):
            return None
    return sample if len(head) < HEAD_BYTES else sample[: sample.rfind("\n") + 1]


def _refuse_names(path: Location, words_file: Location | None) -> None:
    if words_file:
        raise InputError(f"{path} has its own words, so {words_file} cannot name its rows")
