"""Which format a file of vectors is in, by its content."""

import re
from collections.abc import Generator
from contextlib import ExitStack
from pathlib import Path

from hnn_dist.errors import InputError
from hnn_dist.io import npy
from hnn_dist.io.ranges import is_plain_file
from hnn_dist.io.streams import HEAD_BYTES, SAVE_VECTORS, open_bytes, zip_members
from hnn_dist.io.text import vector_encoding
from hnn_dist.io.transfer import local_copy
from hnn_dist.io.vectors import arrays
from hnn_dist.io.vectors.batches import Batch, Split
from hnn_dist.io.vectors.binary import is_binary, read_binary_vectors
from hnn_dist.io.vectors.delimited import read_table
from hnn_dist.io.vectors.text import is_plain, read_text_vectors, split_text
from hnn_dist.locations import Location

_JSON = re.compile(r'\s*(\[\s*)?(\{\s*"[^"\n]*"\s*:|\[(\s*-?\d+\.[\de+-]+|"[^"\n]+"),)')
_CONTROL = re.compile(r"[\0-\x08\x0e-\x19\x1b-\x1f]")
_ENDS_IN_NUMBER = re.compile(r'[\s,;|"][-+]?[\d.]+(e[-+]?\d+)?[\s,;"\]]*$', re.IGNORECASE)


def split_file(path: Location, words_file: Location | None) -> Split | None:
    """Cut a plain ``.npy`` or text file into pieces. Any other can only be read from its start."""
    if zip_members(path):
        return None
    with open_bytes(path) as stream:
        if not is_plain_file(path, head := stream.peek(HEAD_BYTES)):
            return None
        if head.startswith(npy.MAGIC):
            return arrays.split_npy(path, stream, words_file)
    # Only then does a byte 10 always end a line, and the last line of the head end at one.
    by_bytes = vector_encoding(head).startswith("utf-8") and not re.search(rb"\r[^\n]", head)
    if words_file or not by_bytes or head.count(b"\n") < 2 or is_binary(head):
        return None
    sample = _as_text(head)
    plain = sample is not None and not _JSON.match(sample) and is_plain(sample.encode())
    return split_text(path, head) if plain else None


def read_batches(
    path: Location, words_file: Location | None, raw_dimension: int | None, cache: Path | None
) -> Generator[Batch, None, None]:
    """Yield the rows of a file in any format but Parquet.

    A URL in a format that needs a real file is first copied to the ``cache``.
    """
    if members := [name for name in zip_members(path) if name.endswith(".npy")]:
        yield from arrays.read_npz(path, members, words_file)
        return

    def plain(kind: str) -> Path:
        if not is_plain_file(path, head):
            raise InputError(
                f"{path} is {kind} data, which is read only as a plain file: unpack it first"
            )
        return copies.enter_context(local_copy(path, cache))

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
        elif sample is not None and is_plain(sample.encode()):
            _refuse_names(path, words_file)
            yield from read_text_vectors(path, stream)
        elif sample is not None:
            yield from read_table(path, stream, words_file)
        elif dimension := arrays.fvecs_dimension(head):
            yield from arrays.read_floats(plain(".fvecs"), dimension, words_file, lead=1)
        elif raw_dimension:
            yield from arrays.read_floats(plain("raw"), raw_dimension, words_file)
        else:
            raise InputError(
                f"{path} is binary, in no format that is known here. If it is raw float32, as "
                "LASER writes, give the length of a vector with --raw-dimension; if it is UTF-16 "
                "text, give --encoding; otherwise save the matrix as .npy"
            )


def _as_text(head: bytes) -> str | None:
    """Return the whole lines of ``head``, or None for binary data. A word may hold any byte."""
    sample = head.decode(vector_encoding(head), "replace").removeprefix("\ufeff")
    sample = sample.replace("\r\n", "\n").replace("\r", "\n")
    if _CONTROL.search(sample, 0, 4096):
        lines = sample.strip().split("\n", 25)[:25]
        if 2 * sum(bool(_ENDS_IN_NUMBER.search(line[-99:])) for line in lines) <= len(lines):
            return None
    return sample if len(head) < HEAD_BYTES else sample[: sample.rfind("\n") + 1]


def _refuse_names(path: Location, words_file: Location | None) -> None:
    if words_file:
        raise InputError(f"{path} has its own words, so {words_file} cannot name its rows")
