"""Which format a file of vectors is in, by its content."""

import re
from collections.abc import Generator
from pathlib import Path

from hnn_dist.errors import InputError
from hnn_dist.formats.io import npy
from hnn_dist.formats.io.streams import HEAD_BYTES, SAVE_VECTORS, open_bytes, open_file, zip_members
from hnn_dist.formats.io.text import vector_encoding
from hnn_dist.formats.vectors import arrays
from hnn_dist.formats.vectors.batches import Batch
from hnn_dist.formats.vectors.binary import is_binary, read_binary_vectors
from hnn_dist.formats.vectors.delimited import read_table
from hnn_dist.formats.vectors.text import is_plain, read_text_vectors

_JSON = re.compile(r'\s*(\[\s*)?(\{\s*"[^"\n]*"\s*:|\[(\s*-?\d+\.[\de+-]+|"[^"\n]+"),)')
_CONTROL = re.compile(r"[\0-\x08\x0e-\x19\x1b-\x1f]")
_ENDS_IN_NUMBER = re.compile(r'[\s,;|"][-+]?[\d.]+(e[-+]?\d+)?[\s,;"\]]*$', re.IGNORECASE)


def read_batches(
    path: Path, words_file: Path | None, raw_dimension: int | None
) -> Generator[Batch, None, None]:
    """Yield the rows of a file in any format."""
    if members := [name for name in zip_members(path) if name.endswith(".npy")]:
        yield from arrays.read_npz(path, members, words_file)
        return
    with open_bytes(path, label=f"Reading {path.name}") as stream:
        head = stream.peek(HEAD_BYTES)
        sample = _as_text(head)
        if head.startswith(npy.MAGIC):
            yield from arrays.read_npy(path, stream, words_file)
        elif head.startswith(b"\x89HDF\r\n\x1a\n"):
            yield from arrays.read_hdf5(_plain(path, head, "HDF5"), words_file)
        elif head[4:9] == b"\0\0\0\0{":
            yield from arrays.read_safetensors(_plain(path, head, "safetensors"), words_file)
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
            yield from arrays.read_floats(
                _plain(path, head, ".fvecs"), dimension, words_file, lead=1
            )
        elif raw_dimension:
            yield from arrays.read_floats(_plain(path, head, "raw"), raw_dimension, words_file)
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


def _refuse_names(path: Path, words_file: Path | None) -> None:
    if words_file:
        raise InputError(f"{path} has its own words, so {words_file} cannot name its rows")


def _plain(path: Path, head: bytes, kind: str) -> Path:
    if path.is_file():
        with open_file(path) as file:
            if file.read(len(head)) == head:
                return path
    raise InputError(f"{path} is {kind} data, which is read only as a plain file: unpack it first")
