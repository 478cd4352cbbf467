"""Vectors as arrays: ``.npy``, ``.npz`` and HDF5. Nothing is unpickled."""

import io
import math
import tokenize
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hnn_dist.errors import InputError
from hnn_dist.formats.io import limits
from hnn_dist.formats.io.streams import HEAD_BYTES, open_bytes
from hnn_dist.formats.io.text import Decoder
from hnn_dist.formats.stored import store
from hnn_dist.formats.tables.dictionary import read_row_names
from hnn_dist.formats.vectors.batches import BATCH_BYTES, Batch

_MATRIX_NAMES = ("vectors.npy", "embeddings.npy")
_WORD_NAMES = ("words.npy", "vocab.npy")


@dataclass(frozen=True)
class _Header:
    shape: tuple[int, ...]
    by_columns: bool
    dtype: np.dtype


def read_npy(
    path: Path,
    stream: io.BufferedReader,
    words_file: Path | None,
    words: list[str] | None = None,
) -> Iterator[Batch]:
    """Yield the rows of an array, named by ``words_file``, else ``words``, else from 0."""
    header = _read_header(path, stream)
    _check_matrix(path, header.shape, header.dtype)
    if words_file:
        words = read_row_names(words_file, header.shape[0])
    yield from _named(path, _row_blocks(path, stream, header), header.shape[0], words)


def read_npz(path: Path, members: list[str], words_file: Path | None) -> Iterator[Batch]:
    """Yield the rows of the matrix in an archive, named by its array of strings if it has one."""
    if "indptr.npy" in members or {"row.npy", "col.npy"} <= set(members):
        raise InputError(f"{path} holds a sparse matrix: vectors must be a dense array")
    headers = {}
    for member in members:
        with open_bytes(path, member=member) as stream:
            headers[member] = _read_header(path, stream)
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
        step = _rows_per_batch(data.shape[1], data.dtype)
        blocks = (data[start : start + step] for start in range(0, len(data), step))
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


def _row_blocks(path: Path, stream: io.BufferedReader, header: _Header) -> Iterator[np.ndarray]:
    count, dimension = header.shape
    step = _rows_per_batch(dimension, header.dtype)
    if header.by_columns:
        whole = _read_values(path, stream, count * dimension, header.dtype).reshape(dimension, -1).T
        yield from (whole[start : start + step] for start in range(0, count, step))
        return
    for start in range(0, count, step):
        size = min(step, count - start) * dimension
        yield _read_values(path, stream, size, header.dtype).reshape(-1, dimension)


def _rows_per_batch(dimension: int, dtype: np.dtype) -> int:
    return max(BATCH_BYTES // (dimension * dtype.itemsize), 1)


def _read_header(path: Path, stream: io.BufferedReader) -> _Header:
    # Parsed from a copy of the head, so that a length in the file cannot size an allocation.
    head = io.BytesIO(stream.peek(HEAD_BYTES))
    npy = np.lib.format
    try:
        old = npy.read_magic(head) == (1, 0)
        header = _Header(*(npy.read_array_header_1_0 if old else npy.read_array_header_2_0)(head))
    except (ValueError, TypeError, SyntaxError, tokenize.TokenError) as error:
        raise InputError(f"{path} has a damaged header ({error}): save it again") from None
    stream.read(head.tell())
    return header


def _read_values(path: Path, stream: io.BufferedReader, count: int, dtype: np.dtype) -> np.ndarray:
    """Read in pieces, so that memory follows what the file holds and not what it claims."""
    data, size = bytearray(), count * dtype.itemsize
    while len(data) < size:
        piece = stream.read(min(size - len(data), BATCH_BYTES))
        if not piece:
            raise InputError(f"{path} is cut short: copy or download it again")
        data += piece
    return np.frombuffer(data, dtype)


def _read_strings(path: Path, member: str) -> list[str]:
    with open_bytes(path, member=member) as stream:
        header = _read_header(path, stream)
        if header.dtype.hasobject or not header.dtype.itemsize:
            raise InputError(
                f"{path} holds its words as Python objects, and pickles are never loaded: "
                "save them as numpy.array(words, dtype=str)"
            )
        words = _read_values(path, stream, math.prod(header.shape), header.dtype).tolist()
    if header.dtype.kind == "U":
        if not any(map(_has_surrogates, words)):
            return words
        words = [word.encode(errors="surrogatepass") for word in words]
    return list(map(Decoder(path).decode, words))


def _has_surrogates(word: str) -> bool:
    return not word.isprintable() and any("\ud800" <= letter <= "\udfff" for letter in word)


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
