"""Vectors as arrays: ``.npy``, ``.npz``, HDF5, safetensors, ``.fvecs`` and raw float32."""

import io
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from hnn_dist.errors import InputError
from hnn_dist.formats.io import limits
from hnn_dist.formats.io.npy import ArrayReader, read_array
from hnn_dist.formats.io.streams import open_bytes
from hnn_dist.formats.io.text import decode, stated_encoding
from hnn_dist.formats.stored import store
from hnn_dist.formats.tables.dictionary import read_row_names
from hnn_dist.formats.vectors.batches import BATCH_BYTES, Batch, as_float32
from hnn_dist.notes import note

_MATRIX_NAMES = ("vectors", "embeddings")
_WORD_NAMES = ("words", "vocab", "ids")
_ID_NAME = re.compile(r"(.*_)?(ids?|keys?|words|vocab|names|index)\.npy", re.IGNORECASE)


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
    """Yield the rows of the matrix in an archive, named by its strings or ids if it has any."""
    if "indptr.npy" in members or {"row.npy", "col.npy"} <= set(members):
        raise InputError(f"{path} holds a sparse matrix: vectors must be a dense array")
    headers = {}
    for member in members:
        with open_bytes(path, member=member) as stream:
            headers[member] = ArrayReader(path, stream)
    matrices = [name for name, header in headers.items() if len(header.shape) == 2]
    matrix = _choose(path, matrices or members, _MATRIX_NAMES)
    lists = {name: header for name, header in headers.items() if len(header.shape) == 1}
    texts = [name for name, header in lists.items() if header.dtype.kind in "USO"]
    whole = [
        name
        for name, header in lists.items()
        if header.dtype.kind in "iu" and header.shape == headers[matrix].shape[:1]
    ]
    named = texts or list(filter(_ID_NAME.fullmatch, whole))
    words = None
    if named and not words_file:
        words = _read_strings(path, _choose(path, named, _WORD_NAMES))
    elif whole and not words_file:
        note(
            "an array of integers was ignored; to name the rows, call it ids", f"{path}: {whole[0]}"
        )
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
        words = None if words_file else store.read_words(file, "words")
        yield from _sliced(path, data, data.shape, words_file, words)


def read_safetensors(path: Path, words_file: Path | None) -> Iterator[Batch]:
    """Yield the rows of the matrix in a safetensors file."""
    import ml_dtypes  # noqa: F401 (it gives NumPy the bfloat16 in which models are published)
    import safetensors

    try:
        with safetensors.safe_open(path, "numpy") as file:
            shapes = {name: tuple(file.get_slice(name).get_shape()) for name in file.keys()}  # noqa: SIM118
            matrices = [name for name, shape in shapes.items() if len(shape) == 2]
            name = _choose(path, matrices or list(shapes), _MATRIX_NAMES)
            data = file.get_slice(name)
            kind = data.get_dtype()
            _check_matrix(path, shapes[name], np.dtype("c8" if kind.startswith("C") else "f4"))
            yield from _sliced(path, data, shapes[name], words_file)
    except (safetensors.SafetensorError, TypeError, AttributeError) as error:
        raise InputError(
            f"{path} is safetensors, but is damaged or of an unusual type ({error}): copy it "
            "again, or save the matrix as .npy"
        ) from None


def fvecs_dimension(head: bytes) -> int | None:
    """Return the dimension of ``.fvecs`` data, in which it stands before every row as an int32."""
    numbers = np.frombuffer(head, "<u4", len(head) // 4)
    dimension = int(numbers[0]) if len(numbers) else 0
    repeats = 0 < dimension < len(numbers) and (numbers[:: dimension + 1] == dimension).all()
    # .ivecs has the same layout. Its integers lack the exponent of a float.
    return dimension if repeats and (numbers >> 27).any() else None


def read_floats(
    path: Path, dimension: int, words_file: Path | None, *, lead: int = 0
) -> Iterator[Batch]:
    """Yield rows of little-endian float32, each after ``lead`` numbers that are no part of it."""
    limits.check_shape(path, 0, dimension)
    count, rest = divmod(path.stat().st_size, 4 * (lead + dimension))
    if rest:
        raise InputError(
            f"{path} does not hold whole rows of {dimension:,} float32: it is cut short, or has "
            "another dimension or type"
        )
    rows = np.memmap(path, "<f4", "r", shape=(count, lead + dimension))[:, lead:]
    yield from _sliced(path, rows, rows.shape, words_file)


def _sliced(
    path: Path,
    data: Any,
    shape: tuple[int, ...],
    words_file: Path | None,
    words: list[str] | None = None,
) -> Iterator[Batch]:
    if words_file:
        words = read_row_names(words_file, shape[0])
    return _named(path, (data[start:stop] for start, stop in _spans(*shape)), shape[0], words)


def _named(
    path: Path, blocks: Iterable[np.ndarray], count: int, words: list[str] | None
) -> Iterator[Batch]:
    if words is not None and len(words) != count:
        raise InputError(f"{path} has {count:,} vectors and {len(words):,} words: write it again")
    start = 0
    for block in blocks:
        stop = start + len(block)
        names = list(map(str, range(start, stop))) if words is None else words[start:stop]
        yield Batch(names, as_float32(block), np.arange(start, stop))
        start = stop


def _spans(count: int, dimension: int) -> Iterator[tuple[int, int]]:
    step = max(BATCH_BYTES // (4 * dimension), 1)
    return ((start, min(start + step, count)) for start in range(0, count, step))


def _read_strings(path: Path, member: str) -> list[str]:
    array = read_array(path, member=member)
    if array.dtype.kind == "S":
        return [decode(path, word, stated_encoding() or "utf-8") for word in array.tolist()]
    # NumPy's strings may hold lone surrogates, which no output could.
    return [decode(path, str(word).encode(errors="surrogatepass")) for word in array.tolist()]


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
    names = {member.removesuffix(".npy"): member for member in members}
    chosen = [name for name in preferred if name in names][:1] or list(names)
    if len(chosen) != 1:
        listing = ", ".join(chosen[:8]) + ", ..." * (len(chosen) > 8)
        raise InputError(
            f"{path} holds {'several' if chosen else 'no'} arrays ({listing}): save the one to use "
            f"alone, or call it {preferred[0]!r}"
        )
    return names[chosen[0]]
