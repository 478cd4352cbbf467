"""Read vectors in any format into the store, once, and write them as text."""

import errno
import re
from collections.abc import Generator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from hnn_dist import __version__
from hnn_dist.errors import InputError
from hnn_dist.formats.io import cache, npy
from hnn_dist.formats.io.rendering import LineRenderer
from hnn_dist.formats.io.streams import HEAD_BYTES, open_bytes, open_file, zip_members
from hnn_dist.formats.io.text import stated_encoding
from hnn_dist.formats.stored.store import VectorStore, create_store, open_store
from hnn_dist.formats.vectors.arrays import read_hdf5, read_npy, read_npz
from hnn_dist.formats.vectors.batches import BATCH_BYTES, Batch, Screen
from hnn_dist.formats.vectors.binary import is_binary, read_binary_vectors
from hnn_dist.formats.vectors.text import read_text_vectors
from hnn_dist.notes import excerpt
from hnn_dist.options import POSITIVE, option

_HDF5 = b"\x89HDF\r\n\x1a\n"
_OTHER_FORMATS = {
    rb"\xba\x16\x4f\x2f": (
        "is a fastText model, not a list of vectors: use the .vec file that was published or "
        "trained with it, or make one with `fasttext print-word-vectors MODEL < WORDS > OUT.vec`"
    ),
    rb"\x80[\x02-\x05]": (
        "is a Python pickle, which is never loaded: write a gensim model out with "
        "`save_word2vec_format`, or an array with `numpy.save`"
    ),
}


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
        help="Where parsed vectors are kept for later runs; workers must be able to read it. "
        "Without it, $HNN_DIST_CACHE or the user's cache folder.",
        metavar="DIR",
    )


def load_vectors(
    path: Path,
    options: ReadOptions,
    *,
    words_file: Path | None = None,
    keep_zero: bool = False,
) -> VectorStore:
    """Return the vectors of a file, parsing it only if the cache does not have it as it is now.

    Parameters
    ----------
    path
        word2vec text or binary, GloVe, ``.npy``, ``.npz`` or a store, recognised by content.
    words_file
        Names for the rows of an array, one a line. Without it they are ``0``, ``1``, ...
    keep_zero
        Keep zero vectors, which have a distance to others but no cosine.
    """
    inputs = [path, words_file] if words_file else [path]
    settings = (__version__, options.max_words, options.skip_bad_rows, keep_zero, stated_encoding())
    name = cache.entry_name(inputs, settings)
    folder = cache.cache_folder(options.cache) / "vectors"
    with suppress(InputError):  # An entry that is missing or damaged is made again.
        store = open_store(folder / name)
        cache.mark_used(folder / name)
        return store

    def parse_into(entry: Path) -> VectorStore:
        screen = Screen(path, options.max_words, options.skip_bad_rows, keep_zero)
        with create_store(entry) as writer, closing(_read(screen, words_file)) as batches:
            for words, rows in screen.apply(batches):
                writer.append(words, rows)
            if all(map(Path.is_file, inputs)) and cache.entry_name(inputs, settings) != name:
                raise InputError(f"{path} changed while it was read: wait until it is complete")
        cache.prune(entry)
        return open_store(entry)

    try:
        return parse_into(cache.writable(folder) / name)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT) or not path.is_file():
            raise
        return parse_into(cache.substitute(folder, error) / name)


def _read(screen: Screen, words_file: Path | None) -> Generator[Batch, None, None]:
    """Recognise the format of a file and yield its rows."""
    path = screen.path
    if arrays := [name for name in zip_members(path) if name.endswith(".npy")]:
        yield from read_npz(path, arrays, words_file)
        return
    with open_bytes(path, label=f"Reading {path.name}") as stream:
        head = stream.peek(HEAD_BYTES)
        for signature, advice in _OTHER_FORMATS.items():
            if re.match(signature, head):
                raise InputError(f"{path} {advice}")
        if head.startswith(npy.MAGIC):
            yield from read_npy(path, stream, words_file)
        elif head.startswith(_HDF5):
            _require_plain(path)
            yield from read_hdf5(path, words_file)
        elif words_file:
            raise InputError(f"{path} has its own words, so {words_file} cannot name its rows")
        elif is_binary(head):
            yield from read_binary_vectors(path, stream)
        else:
            yield from read_text_vectors(path, stream, past_faults=screen.skip_bad_rows)


def _require_plain(path: Path) -> None:
    if path.is_file():
        with open_file(path) as file:
            if file.read(len(_HDF5)) == _HDF5:
                return
    raise InputError(f"{path} is HDF5, which is read only as a plain file: unpack it first")


def write_vec(path: Path, words: Sequence[str], rows: Any) -> None:
    """Write word2vec text, to seven significant digits. ``rows`` is read a slice at a time."""
    if re.search("[\r\n]", "".join(words)):
        broken = next(word for word in words if re.search("[\r\n]", word))
        raise InputError(f"a .vec file cannot hold the line break in the word {excerpt(broken)}")
    renderer = LineRenderer(words, " ")
    step = max(BATCH_BYTES // (4 * rows.shape[1]), 1)
    with path.open("wb") as file:
        file.write(f"{len(words)} {rows.shape[1]}\n".encode())
        for start in range(0, len(words), step):
            block = rows[start : start + step]
            file.write(renderer.render(np.arange(start, start + len(block))[:, None], block))
