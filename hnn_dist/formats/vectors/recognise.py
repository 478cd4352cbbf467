"""Which format a file of vectors is in, by its content; and for others, how to convert it."""

import io
import re
from collections.abc import Generator, Iterator
from pathlib import Path

from hnn_dist.errors import InputError
from hnn_dist.formats.io import npy
from hnn_dist.formats.io.streams import HEAD_BYTES, open_bytes, open_file, zip_members
from hnn_dist.formats.io.text import vector_encoding
from hnn_dist.formats.vectors import arrays
from hnn_dist.formats.vectors.batches import Batch
from hnn_dist.formats.vectors.binary import is_binary, read_binary_vectors
from hnn_dist.formats.vectors.delimited import find_layout, read_table
from hnn_dist.formats.vectors.text import read_text_vectors

_SAVE = "save it with `numpy.savez(FILE, vectors=matrix, words=list(names))`"
_OTHER_FORMATS = {
    rb"\xba\x16\x4f\x2f": (
        "is a fastText model, not a list of vectors: use the .vec file that was published or "
        "trained with it, or make one with `fasttext print-word-vectors MODEL < WORDS > OUT.vec`"
    ),
    rb"\x80[\x02\x03][]}(c]|\x80[\x04\x05]\x95|\x80\x02\x8a\x0a": (
        "is a Python pickle, which is never loaded: write a gensim model out with "
        "`save_word2vec_format`, or an array with `numpy.save`"
    ),
    rb"PAR1\x15": f"is Parquet: open it with `pandas.read_parquet`, and {_SAVE}",
    rb"ARROW1\0|FEA1\0": f"is Arrow (Feather): open it with `pandas.read_feather`, and {_SAVE}",
    rb"\xff{4}..\0\0\x10\0": f"is an Arrow stream: use `pyarrow.ipc.open_stream`, and {_SAVE}",
    rb"SQLite format 3\0": f"is an SQLite database: query it with `sqlite3`, and {_SAVE}",
    rb"I(xF[2I]|wFl|wPQ|xPq|xM[p2]|HN[fps]).[\0-\x40]\0\0": (
        f"is a FAISS index: get the matrix with `index.reconstruct_n`, and {_SAVE}"
    ),
    rb"MATLAB \d\.\d MAT-file": f"is a MATLAB file: open it with `scipy.io.loadmat`, and {_SAVE}",
    rb"RD[XA][23]\n|X\n\0\0\0": "is R data: save the matrix with `write.csv`",
    rb"GGUF.\0\0\0": f"is a GGUF model: open it with `gguf.GGUFReader`, and {_SAVE}",
}
_JSON = re.compile(r'\s*(\[\s*)?(\{\s*"[^"\n]*"\s*:|\[(\s*-?\d+\.[\de+-]+|"[^"\n]+"),)')
_CONTROL = re.compile(r"[\0-\x08\x0e-\x19\x1b-\x1f]")
_ENDS_IN_NUMBER = re.compile(r'[\s,;|"][-+]?[\d.]+(e[-+]?\d+)?[\s,;"\]]*$', re.IGNORECASE)
_COUNTS = re.compile(r"\s*\d+[ \t]+\d+[ \t]*[\r\n]")


def read_batches(
    path: Path, words_file: Path | None, *, past_faults: bool, raw_dimension: int | None
) -> Generator[Batch, None, None]:
    """Yield the rows of a file in any format."""
    if members := [name for name in zip_members(path) if name.endswith(".npy")]:
        yield from arrays.read_npz(path, members, words_file)
        return
    with open_bytes(path, label=f"Reading {path.name}") as stream:
        head = stream.peek(HEAD_BYTES)
        for signature, advice in _OTHER_FORMATS.items():
            if re.match(signature, head, re.DOTALL):
                raise InputError(f"{path} {advice}")
        if head.startswith(npy.MAGIC):
            yield from arrays.read_npy(path, stream, words_file)
        elif head.startswith(b"\x89HDF\r\n\x1a\n"):
            yield from arrays.read_hdf5(_plain(path, head, "HDF5"), words_file)
        elif head[4:9] == b"\0\0\0\0{":
            yield from arrays.read_safetensors(_plain(path, head, "safetensors"), words_file)
        elif is_binary(head):
            _refuse_names(path, words_file)
            yield from read_binary_vectors(path, stream)
        elif (sample := _as_text(head)) is not None:
            yield from _read_text(path, stream, sample, words_file, past_faults)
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


def _read_text(
    path: Path, stream: io.BufferedReader, sample: str, words_file: Path | None, past_faults: bool
) -> Iterator[Batch]:
    if _JSON.match(sample):
        raise InputError(
            f"{path} is JSON or JSON Lines: open it with `pandas.read_json` (with `lines=True` for "
            f"an object on each line), and {_SAVE}"
        )
    if not _COUNTS.match(sample) and (layout := find_layout(sample)):
        return read_table(path, stream, layout, words_file)
    _refuse_names(path, words_file)
    return read_text_vectors(path, stream, past_faults=past_faults)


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
