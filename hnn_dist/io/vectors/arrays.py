"""Vectors as arrays: ``.npy``, ``.npz``, HDF5, safetensors, ``.fvecs`` and raw floats."""

import io
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from hnn_dist.data_warnings import warn_about_data
from hnn_dist.errors import InputError
from hnn_dist.io.npy import ArrayReader, read_array
from hnn_dist.io.stored import hdf5, store
from hnn_dist.io.streams import open_bytes, open_to_seek, split_range
from hnn_dist.io.tables.names import read_row_names
from hnn_dist.io.text import decode, stated_encoding
from hnn_dist.io.vectors.batches import Batch, Split, as_float32, batch_rows, renamed
from hnn_dist.locations import Location, size_of

MAX_ARRAYS = 256
# The middle 80% of an embedding's values span about 4 powers of two, and misread bytes 20 or more.
MAX_OCTAVES = 12

_ID_NAME = re.compile(r"(.*_)?(ids?|keys?|words|vocab|names|index)\.npy", re.IGNORECASE)


def read_npy(
    path: Location, stream: io.BufferedReader, names: Location | list[str] | None
) -> Iterator[Batch]:
    """Yield the rows of a ``.npy`` array. One that is stored by columns is held whole."""
    array = ArrayReader(path, stream)
    whole = array.by_columns or array.dtype.hasobject
    yield from _batches(path, array.whole() if whole else array, array.shape, names)
    array.check_end()


def split_npy(path: Location, stream: io.BufferedReader, names: Location | None) -> Split | None:
    """Cut a plain ``.npy`` file into ranges of rows, if it holds numbers row by row."""
    array = ArrayReader(path, stream)
    if array.by_columns or len(array.shape) != 2 or array.dtype.kind not in "biuf":
        return None
    count, dimension = array.shape
    batch_rows(path, dimension)  # only to refuse a wrong dimension
    if array.header_bytes + array.size * array.dtype.itemsize != size_of(path):
        return None  # It is cut short or too long, though perhaps not within --max-words.
    pieces = [partial(_read_rows, path, *span) for span in split_range(0, count, 4 * dimension)]
    return Split(pieces, partial(renamed, read_row_names(names, count)) if names else iter)


def _read_rows(path: Location, start: int, stop: int) -> Iterator[Batch]:
    with open_to_seek(path) as file:
        array = ArrayReader(path, file)
        file.seek(start * array.shape[1] * array.dtype.itemsize, io.SEEK_CUR)
        rows = as_float32(array[start:stop])
    yield Batch(list(map(str, range(start, stop))), rows, np.arange(start, stop))


def read_npz(path: Location, members: list[str], words_file: Location | None) -> Iterator[Batch]:
    """Yield the rows of the matrix in an archive, named by its strings or ids if it has any."""
    if "indptr.npy" in members or {"row.npy", "col.npy"} <= set(members):
        raise InputError(f"{path} holds parts of a sparse matrix: write it with save_npz")
    if len(members) > MAX_ARRAYS:
        raise InputError(f"{path} holds {len(members):,} arrays: save the vectors as one matrix")
    headers = {}
    for member in members:
        with open_bytes(path, member=member) as stream:
            headers[member] = ArrayReader(path, stream)
    matrix = _choose_matrix(path, {name: header.shape for name, header in headers.items()})
    lists = {name: header for name, header in headers.items() if len(header.shape) == 1}
    texts = [name for name, header in lists.items() if header.dtype.kind in "USO"]
    length = headers[matrix].shape[:1]
    whole = [name for name, h in lists.items() if h.dtype.kind in "iu" and h.shape == length]
    names: Location | list[str] | None = words_file
    if not names and (named := texts or list(filter(_ID_NAME.fullmatch, whole))):
        names = _read_strings(path, _choose(path, named, ("words", "vocab", "ids")))
    elif not names and whole:
        warn_about_data(
            "an array of integers was ignored; to name rows, call it ids", f"{path}: {whole[0]}"
        )
    with open_bytes(path, member=matrix, label=f"Reading {path.name}") as stream:
        yield from read_npy(path, stream, names)


def has_strings(path: Location, members: list[str]) -> bool:
    """Say whether an archive has a list of strings, which :func:`read_npz` takes for the ids."""
    for member in members[:MAX_ARRAYS]:
        with open_bytes(path, member=member) as stream:
            array = ArrayReader(path, stream)
        if len(array.shape) == 1 and array.dtype.kind in "US":
            return True
    return False


def read_hdf5(path: Path, words_file: Location | None) -> Iterator[Batch]:
    """Yield the rows of a store."""
    with hdf5.open_hdf5(path) as file:
        if "vectors" not in file or "format_version" not in file.attrs:
            raise InputError(
                f"{path} is HDF5 but not a store of vectors: save the matrix as .npy, or for a "
                "model run `hnn-dist export --format vec`"
            )
        hdf5.check_version(path, file, store.FORMAT_VERSION)
        data = file["vectors"]
        yield from _batches(path, data, data.shape, words_file or hdf5.read_words(file, "words"))


def read_safetensors(path: Path, words_file: Location | None) -> Iterator[Batch]:
    """Yield the rows of the matrix in a safetensors file."""
    import ml_dtypes  # noqa: F401 (it gives NumPy the bfloat16 in which models are published)
    import safetensors

    try:
        with safetensors.safe_open(path, "numpy") as file:
            shapes = {name: tuple(file.get_slice(name).get_shape()) for name in file.keys()}  # noqa: SIM118
            name = _choose_matrix(path, shapes)
            yield from _batches(path, file.get_slice(name), shapes[name], words_file)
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
    path: Path, dimension: int, words_file: Location | None, dtype: str, *, lead: int = 0
) -> Iterator[Batch]:
    """Yield rows of little-endian ``dtype``, each after ``lead`` numbers that are no part of it."""
    stored = np.dtype(dtype).newbyteorder("<")
    count, rest = divmod(path.stat().st_size, stored.itemsize * (lead + dimension))
    remedy = "give its type with --raw-dtype (float16, float32 or float64), or save it as .npy"
    if rest:
        raise InputError(
            f"{path} does not hold whole rows of {dimension:,} {dtype}: it is cut short, or has "
            f"another dimension or type. Check --raw-dimension, {remedy}"
        )
    rows = np.memmap(path, stored, "r", shape=(count, lead + dimension))[:, lead:]
    with np.errstate(invalid="ignore"):
        sample = rows[: batch_rows(path, dimension)]
        octaves = np.frexp(sample[np.isfinite(sample) & (sample != 0)])[1]
    if not lead and len(octaves) and np.ptp(np.percentile(octaves, [10, 90])) > MAX_OCTAVES:
        raise InputError(f"{path} has values that no vectors have, if read as {dtype}: {remedy}")
    return _batches(path, rows, rows.shape, words_file)


def _batches(
    path: Location, data: Any, shape: tuple[int, ...], names: Location | list[str] | None
) -> Iterator[Batch]:
    """Yield one slice of ``data`` after another, named by a file or a list, or else from 0."""
    advice = "vectors must be a matrix of real numbers, one a row"
    if len(shape) != 2:
        raise InputError(f"{path} holds an array with shape {shape}: {advice}")
    count, step = shape[0], batch_rows(path, shape[1])
    words = read_row_names(names, count) if isinstance(names, Location) else names
    if words is not None and len(words) != count:
        raise InputError(f"{path} has {count:,} vectors and {len(words):,} words: write it again")
    for start in range(0, count, step):
        stop = min(start + step, count)
        rows = data[start:stop]
        if not np.can_cast(rows.dtype, np.float32, "same_kind"):
            raise InputError(f"{path} holds an array of {rows.dtype}: {advice}")
        named = words[start:stop] if words else list(map(str, range(start, stop)))
        yield Batch(named, as_float32(rows), np.arange(start, stop))


def _read_strings(path: Location, member: str) -> list[str]:
    array = read_array(path, member=member)
    if array.dtype.kind == "S":
        return [decode(path, word, stated_encoding() or "utf-8") for word in array.tolist()]
    # NumPy's strings may hold lone surrogates, which no output could.
    return [decode(path, str(word).encode(errors="surrogatepass")) for word in array.tolist()]


def _choose_matrix(path: Location, shapes: dict[str, tuple[int, ...]]) -> str:
    matrices = [name for name, shape in shapes.items() if len(shape) == 2]
    return _choose(path, matrices or list(shapes), ("vectors", "embeddings"))


def _choose(path: Location, members: list[str], preferred: tuple[str, ...]) -> str:
    names = {member.removesuffix(".npy"): member for member in members}
    chosen = [name for name in preferred if name in names][:1] or list(names)
    if len(chosen) != 1:
        listing = ", ".join(chosen[:8]) + ", ..." * (len(chosen) > 8)
        raise InputError(
            f"{path} holds {'several' if chosen else 'no'} arrays ({listing}): save the one to use "
            f"alone, or call it {preferred[0]!r}"
        )
    return names[chosen[0]]
