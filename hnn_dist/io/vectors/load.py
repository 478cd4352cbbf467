"""Read vectors in any format into the store, once, and write them as text."""

import errno
import os
import re
from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from hnn_dist import __version__
from hnn_dist.data_warnings import collecting, excerpt, warn_about_data
from hnn_dist.errors import InputError
from hnn_dist.io import cache
from hnn_dist.io.identity import stamp
from hnn_dist.io.parquet import find_parts
from hnn_dist.io.rendering import LineRenderer
from hnn_dist.io.stored.store import VectorStore, create_store, open_store
from hnn_dist.io.text import stated_encoding
from hnn_dist.io.vectors.batches import Batch, Screen, Split, batch_rows
from hnn_dist.io.vectors.parquet import Columns, choose_columns, split_parquet
from hnn_dist.io.vectors.recognise import read_batches, split_file
from hnn_dist.locations import Location, locate
from hnn_dist.options import POSITIVE, build, option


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
        help="The length of a vector in files of raw float32 with no header, as LASER writes.",
        within=POSITIVE,
    )
    id_column: tuple[str, ...] = option(
        (),
        help="The ids in Parquet. Without it, the first column of strings or integers. Repeat it "
        "if the files differ.",
        metavar="NAME",
    )
    vector_column: tuple[str, ...] = option(
        (),
        help="The vectors in Parquet that has several list columns. Repeat it if the files differ.",
        metavar="NAME",
    )

    def unset(self) -> list[str]:
        """Name the unused options that came after 1.0.0, which its checkpoints do not name."""
        return [k for k in ("raw_dimension", "id_column", "vector_column") if not getattr(self, k)]

    def __repr__(self) -> str:
        """Checkpoints hash this."""
        shown = (f"{k}={v!r}" for k, v in vars(self).items() if k not in self.unset())
        return f"ReadOptions({', '.join(shown)})"


def read_vectors(
    path: str | os.PathLike[str],
    *,
    words: str | os.PathLike[str] | None = None,
    max_words: int | None = None,
    **options: Any,
) -> tuple[list[str], np.ndarray]:
    """Return the ids and the float32 vectors, (count, dimension), of a file or URL.

    It takes every format that the commands take. ``words`` is a file of names for the rows of a
    bare array. Further ``options`` are those of the commands, such as ``id_column``.
    """
    reading = build(ReadOptions, {"max_words": max_words, **options})
    store = load_vectors(
        locate(path), reading, words_file=locate(words) if words else None, keep_zero=True
    )
    return store.words, store.rows[:]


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
        word2vec text or binary, GloVe, CSV, Parquet or a folder of it, ``.npy``, ``.npz``,
        safetensors, ``.fvecs``, raw float32 or a store, recognised by content.
    words_file
        Names for the rows of an array, one a line. Without it they are ``0``, ``1``, ...
    keep_zero
        Keep zero vectors, which have a distance to others but no cosine.
    """
    parts = find_parts(path)
    inputs = [*(parts or [path]), *filter(None, [words_file])]
    settings = (__version__, replace(options, cache=None), keep_zero, stated_encoding())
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

    def read() -> Generator[Batch, None, None]:
        if parts:
            yield from _split_parts(path, parts, options, words_file).batches()
        else:
            yield from read_batches(path, words_file, options.raw_dimension, options.cache)

    def parse_into(entry: Path) -> VectorStore:
        screen = Screen(path, options.max_words, options.skip_bad_rows, keep_zero)
        batches = read()
        # Damage is found when an entry is opened, and costs only another reading.
        with create_store(entry, durable=False) as writer, closing(batches):
            for words, rows in screen.apply(batches):
                writer.append(words, rows)
            if versioned and cache.entry_name(inputs, settings) != name:
                raise InputError(f"{path} changed while it was read: wait until it is complete")
        cache.prune(entry)
        return open_store(entry, verify=False)

    try:
        return parse_into(cache.writable(folder) / name)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT) or not (parts or path.is_file()):
            raise
        return parse_into(cache.substitute(folder, error) / name)


def split_vectors(
    path: Location, options: ReadOptions, words_file: Location | None
) -> Split | None:
    """Cut a file into pieces for the workers to read, if its format allows."""
    parts = find_parts(path)
    return _split_parts(path, parts, options, words_file) if parts else split_file(path, words_file)


def has_text_ids(path: Location, options: ReadOptions) -> bool:
    """Say whether a file declares its ids to be strings, though they may look like integers."""
    with collecting(quiet=True):
        parts = find_parts(path)
        return bool(parts) and _columns(path, parts, options).text_ids


def _columns(path: Location, parts: list[Location], options: ReadOptions) -> Columns:
    return choose_columns(path, parts, options.id_column, options.vector_column)


def _split_parts(
    path: Location, parts: list[Location], options: ReadOptions, words_file: Location | None
) -> Split:
    return split_parquet(path, parts, _columns(path, parts, options), words_file)


def write_vec(path: Path, words: Sequence[str], rows: Any) -> None:
    """Write word2vec text, to seven significant digits. ``rows`` is read a slice at a time."""
    if re.search("[\r\n]", "".join(words)):
        broken = next(word for word in words if re.search("[\r\n]", word))
        raise InputError(f"a .vec file cannot hold the line break in the word {excerpt(broken)}")
    renderer = LineRenderer(_without_spaces(path, words), " ")
    step = batch_rows(path, rows.shape[1])
    with path.open("wb") as file:
        file.write(f"{len(words)} {rows.shape[1]}\n".encode())
        for start in range(0, len(words), step):
            block = rows[start : start + step]
            file.write(renderer.render(np.arange(start, start + len(block))[:, None], block))


def _without_spaces(path: Path, words: Sequence[str]) -> Sequence[str]:
    """gensim and MUSE end a word at its first space. Other words keep their names."""
    if " " not in "".join(words):
        return words
    names, taken = list(words), set(words)
    for row, word in enumerate(words):
        if " " in word:
            name = joined = word.replace(" ", "_")
            number = 1
            while name in taken:
                number += 1
                name = f"{joined}_{number}"
            taken.add(name)
            names[row] = name
            kind = "spaces in words were written as _"
            kind += ", with a number added where that word was taken" if number > 1 else ""
            warn_about_data(kind, f"{path.name}: {excerpt(word)} is {excerpt(name)}")
    return names
