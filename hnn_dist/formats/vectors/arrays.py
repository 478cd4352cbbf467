"""Vectors as arrays: ``.npy``, ``.npz`` and HDF5. Nothing is unpickled."""

import io
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from hnn_dist.errors import InputError
from hnn_dist.formats.io import limits
from hnn_dist.formats.io.npy import ArrayReader, read_array
from hnn_dist.formats.io.streams import open_bytes
from hnn_dist.formats.io.text import decode, stated_encoding
from hnn_dist.formats.stored import store
from hnn_dist.formats.tables.dictionary import read_row_names
from hnn_dist.formats.vectors.batches import BATCH_BYTES, Batch

_MATRIX_NAMES = ("vectors.npy", "embeddings.npy")
_WORD_NAMES = ("words.npy", "vocab.npy")


def read_npy(
    path: Path,
    stream: io.BufferedReader,
    words_file: Path | None,
    words: list[str] | None = None,
) -> Iterator[Batch]:
    """Yield the rows of an array, named by ``words_file``, else ``words``, else from 0."""
    array = ArrayReader(path, stream)
    _check_matrix(path, array.shape, array.dtype)
    count, dimension = array.shape
    if words_file:
        words = read_row_names(words_file, count)
    whole = array.whole() if array.by_columns else None
    blocks = (
        array.take((b - a) * dimension).reshape(-1, dimension) if whole is None else whole[a:b]
        for a, b in _spans(count, dimension)
    )
    yield from _named(path, blocks, count, words)


def read_npz(path: Path, members: list[str], words_file: Path | None) -> Iterator[Batch]:
    """Yield the rows of the matrix in an archive, named by its array of strings if it has one."""
    if "indptr.npy" in members or {"row.npy", "col.npy"} <= set(members):
        raise InputError(f"{path} holds a sparse matrix: vectors must be a dense array")
    headers = {}
    for member in members:
        with open_bytes(path, member=member) as stream:
            headers[member] = ArrayReader(path, stream)
    matrices = [name for name, header in headers.items() if len(header.shape) == 2]
    matrix = _choose(path, matrices or members, _MATRIX_NAMES)
    texts = [n for n, h in headers.items() if len(h.shape) == 1 and h.dtype.kind in "USO"]
    words = None
    if texts and not words_file:
        words = _read_strings(path, _choose(path, texts, _WORD_NAMES))
    with open_bytes(path, member=matrix, label=f"Reading {path.name}") as stream:
        yield from read_npy(path, stream, words_file, words)


def read_hdf5(path: Path, words_file: Path | None) -> Iterator[Batch]:
    """Yield the rows of a store."""
    with store.open_hdf5(path) as file:
        if "vectors" not in file or "format_version" not in file.attrs:
            raise InputError(
                f"{path} is HDF5 but not a store of vectors: save the matrix as .npy, or for a "
                "model run `hnn-dist export --format vec`"
            )
        store.check_version(path, file, store.FORMAT_VERSION)
        data = file["vectors"]
        _check_matrix(path, data.shape, data.dtype)
        if data.id.get_storage_size() * limits.MAX_EXPANSION < data.nbytes:
            raise InputError(f"{path} claims more vectors than it holds: write it again")
        if words_file:
            words = read_row_names(words_file, len(data))
        else:
            words = store.read_words(file, "words")
        blocks = (data[start:stop] for start, stop in _spans(*data.shape))
        yield from _named(path, blocks, len(data), words)


def _named(
    path: Path, blocks: Iterable[np.ndarray], count: int, words: list[str] | None
) -> Iterator[Batch]:
    if words is not None and len(words) != count:
        raise InputError(f"{path} has {count:,} vectors and {len(words):,} words: write it again")
    start = 0
    for block in blocks:
        stop = start + len(block)
        names = list(map(str, range(start, stop))) if words is None else words[start:stop]
        with np.errstate(over="ignore", invalid="ignore"):  # The screen reports such values.
            rows = np.ascontiguousarray(block, np.float32)
        yield Batch(names, rows, np.arange(start, stop))
        start = stop


def _spans(count: int, dimension: int) -> Iterator[tuple[int, int]]:
    step = max(BATCH_BYTES // (4 * dimension), 1)
    return ((start, min(start + step, count)) for start in range(0, count, step))


def _read_strings(path: Path, member: str) -> list[str]:
    array = read_array(path, member=member)
    if array.dtype.kind == "S":
        return [decode(path, word, stated_encoding() or "utf-8") for word in array.tolist()]
    # NumPy's strings may hold lone surrogates, which no output could.
    return [decode(path, word.encode(errors="surrogatepass")) for word in array.tolist()]


def _check_matrix(path: Path, shape: tuple[int, ...], dtype: np.dtype) -> None:
    if dtype.hasobject:
        raise InputError(
            f"{path} holds Python objects, and pickles are never loaded: save an array of floats"
        )
    if len(shape) != 2 or dtype.kind not in "fiub":
        raise InputError(
            f"{path} holds an array of {dtype} with shape {shape}: vectors must be a matrix of "
            "real numbers, one a row"
        )
    limits.check_shape(path, *shape)


def _choose(path: Path, members: list[str], preferred: tuple[str, ...]) -> str:
    chosen = [name for name in preferred if name in members][:1] or members
    if len(chosen) > 1:
        names = ", ".join(name.removesuffix(".npy") for name in members)
        wanted = preferred[0].removesuffix(".npy")
        raise InputError(f"{path} holds several arrays ({names}): call the one to use {wanted!r}")
    return chosen[0]
