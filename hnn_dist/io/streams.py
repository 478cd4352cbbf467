"""Open a file or URL as a stream of decompressed bytes, whole or by byte range.

The limits on size are here too, so that a small file cannot expand until it fills the memory.
"""

import io
import re
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

from hnn_dist import progress
from hnn_dist.errors import InputError, StorageError
from hnn_dist.locations import Location, Url, size_of

# Text and vectors shrink 2 to 10 times. Any file may expand to ALLOWANCE bytes.
MAX_EXPANSION = 200
ALLOWANCE = 128 << 20
TABLE_ALLOWANCE = 8 << 20
"""For text that is kept as Python objects, which take 30 times its bytes."""
ROW_ALLOWANCE = 1 << 20

UNPACK = "if it is what you expect, unpack it first"
REWRITE = "if it is what you expect, write it with no compression and no encoding of repeats"

# How much of a file ``peek`` shows to the code that recognises its format.
HEAD_BYTES = 1 << 18

# A file with a higher compression ratio has its full size measured before it is read further.
_USUAL_EXPANSION = 16
_USUAL_BYTES = 1 << 20
_COMPRESSED_BYTES_PER_READ = 1 << 15

SAVE_VECTORS = "save vectors with `numpy.savez(FILE, vectors=matrix, words=list(names))`"
_SAVE = f"and {SAVE_VECTORS}, or a table as CSV"
_ZIP = re.compile(rb"PK(\x03\x04|\x05\x06)")
_COMPRESSED = rb"\x1f\x8b|BZh[1-9](1AY|\x17rE)|\xfd7zXZ|\x28\xb5\x2f\xfd"
_UNREADABLE = {
    _COMPRESSED + rb"|PK\x03\x04": "is compressed twice: unpack it once",
    rb".{257}ustar[\x00 ][0 ][0\x00]": "is a tar archive: unpack it with `tar xf`",
    rb"\xd0\xcf\x11\xe0\xa1\xb1": "is a spreadsheet: save it as CSV",
    rb"version https://git-lfs": "is a Git LFS pointer, not the data: run `git lfs pull`",
    rb"(?i)\s*<(!doctype html|html[ >][^\n]*<)": "is a web page, not data: download it again",
    rb"\xba\x16\x4f\x2f": (
        "is a fastText model, not a list of vectors: use the .vec file that was published or "
        "trained with it, or make one with `fasttext print-word-vectors MODEL < WORDS > OUT.vec`"
    ),
    rb"\x80[\x02\x03][]}(c]|\x80[\x04\x05]\x95|\x80\x02\x8a\x0a": (
        "is a Python pickle, which is never loaded: write a gensim model out with "
        "`save_word2vec_format`, or an array with `numpy.save`"
    ),
    rb"PAR1\x15": "is Parquet, which serves only as a plain file of vectors, a table or a corpus",
    rb"ARROW1\0|FEA1\0": f"is Arrow (Feather): open it with `pandas.read_feather`, {_SAVE}",
    rb"\xff{4}..\0\0\x10\0": f"is an Arrow stream: use `pyarrow.ipc.open_stream`, {_SAVE}",
    rb"SQLite format 3\0": f"is an SQLite database: query it with `sqlite3`, {_SAVE}",
    rb"I(xF[2I]|w(Fl|PQ|Sq)|x(Pq|SQ|PT|M[p2])|HN[fps]).[\0-\x40]\0\0": (
        f"is a FAISS index: get the matrix with `index.reconstruct_n`, and {SAVE_VECTORS}"
    ),
    rb"MATLAB \d\.\d MAT-file": f"is a MATLAB file: open it with `scipy.io.loadmat`, {_SAVE}",
    rb"RD[XA][23]\n|X\n\0\0\0": "is R data: save it with `write.csv`",
    rb"GGUF.\0\0\0": f"is a GGUF model: open it with `gguf.GGUFReader`, and {SAVE_VECTORS}",
}

# Ranges depend on the file alone, so that a job resumes on a cluster of any size.
USUAL_RANGES = 64
MIN_RANGE_BYTES = 1 << 20
MAX_RANGE_BYTES = 32 << 20
_SMALL_BUFFER = 1 << 14


def most_bytes(packed: int, allowance: int = ALLOWANCE) -> int:
    """Return the largest decompressed size that is accepted for ``packed`` compressed bytes."""
    return max(allowance, MAX_EXPANSION * packed)


def check_expansion(path: Location, unpacked: int, most: int, remedy: str = REWRITE) -> None:
    """Refuse a file whose actual or declared decompressed size is over ``most`` bytes."""
    if unpacked > most:
        raise InputError(
            f"{path} unpacks to over {MAX_EXPANSION} times its size, which is the limit: {remedy}"
        )


def check_rows(path: Location, rows: int) -> None:
    """Refuse a file with more rows than bytes. A row's name takes memory however short it is."""
    if rows > ROW_ALLOWANCE and path.is_file() and 0 < size_of(path) < rows:
        raise InputError(f"{path} has more rows than bytes, which is the limit: {REWRITE}")


def check_zip_member(path: Location, member: zipfile.ZipInfo) -> None:
    """Refuse bzip2 and LZMA in a zip: Python decompresses them in blocks of unbounded size."""
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise InputError(f"{path} is a zip archive whose method is not deflate: unpack it first")


class _CountingReader(io.RawIOBase):
    """Counts the compressed bytes that are read, which a pipe cannot tell."""

    name = ""

    def __init__(self, file: io.BufferedReader) -> None:
        self._file, self._position, self.peek = file, 0, file.peek

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        size = self._file.readinto(memoryview(buffer)[:_COMPRESSED_BYTES_PER_READ])
        self._position += size
        return size

    def tell(self) -> int:
        return self._position


@dataclass(eq=False)
class _LimitedReader(io.RawIOBase):
    """Reads decompressed bytes from ``source``, within the limit on expansion.

    ``look_ahead`` decompresses the whole file once and keeps nothing, so that one over the limit
    is refused before its reader has built objects from the first part.
    """

    path: Location
    source: Any
    packed_bytes: Callable[[], int] | None
    allowance: int
    advance: progress.Advance = lambda units: None
    look_ahead: Callable[[], None] | None = None
    produced: int = 0
    consumed: int = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        with _unpacking(self.path):
            size = self.source.readinto(buffer)
        position = self.packed_bytes() if self.packed_bytes else self.produced + size
        self.advance(position - self.consumed)
        self.produced, self.consumed = self.produced + size, position
        most = most_bytes(position, self.allowance)
        check_expansion(self.path, self.produced, most, UNPACK)
        if self.look_ahead and self.produced > max(_USUAL_BYTES, _USUAL_EXPANSION * position):
            self.look_ahead()
            self.look_ahead = None
        return size


def open_file(path: Location) -> io.BufferedReader:
    """Open a file without decompressing it. A failure becomes an ``InputError``."""
    try:
        return path.open("rb")
    except FileNotFoundError:
        raise InputError(f"{path} does not exist: check the path") from None
    except IsADirectoryError:
        raise InputError(f"{path} is a folder: name a file in it") from None
    except StorageError:
        raise
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}") from None


@contextmanager
def open_bytes(
    path: Location, *, member: str | None = None, label: str = "", allowance: int = ALLOWANCE
) -> Iterator[io.BufferedReader]:
    """Open a plain, gzip, bzip2, xz, Zstandard or zip file, recognised by its content.

    A zip archive must hold one file unless ``member`` picks one. ``label`` names a progress bar.
    The limit on expansion starts after ``allowance`` bytes.
    """
    with ExitStack() as stack:
        file = stack.enter_context(open_file(path))
        look_ahead = partial(_measure, path, member, allowance) if file.seekable() else None
        source, tell = _unpack(path, file, member)
        stack.enter_context(source)
        advance = stack.enter_context(progress.track(label, size_of(path) or None))
        stream: io.BufferedReader = io.BufferedReader(
            _LimitedReader(path, source, tell, allowance, advance, look_ahead), HEAD_BYTES
        )
        head = stream.peek(HEAD_BYTES)
        for signature, advice in _UNREADABLE.items():
            if re.match(signature, head, re.DOTALL):
                raise InputError(f"{path} {advice}")
        yield stream


def zip_members(path: Location) -> list[str]:
    """Return the files in a zip archive, or nothing if ``path`` is something else."""
    if not path.is_file():
        return []
    with open_file(path) as file, _unpacking(path):
        return _members(zipfile.ZipFile(file)) if _ZIP.match(file.peek(4)) else []


def _measure(path: Location, member: str | None, allowance: int) -> None:
    with open_file(path) as file:
        content = _LimitedReader(path, *_unpack(path, file, member), allowance)
        buffer = bytearray(_USUAL_BYTES)
        with content.source:
            while content.readinto(buffer):
                pass


def _unpack(path: Location, file: Any, member: str | None) -> tuple[Any, Callable[[], int] | None]:
    """Return the content, and if it is packed, a function that counts the packed bytes read."""
    with _unpacking(path):
        if _ZIP.match(head := file.peek(8)):
            archive = zipfile.ZipFile(file)
            chosen = archive.getinfo(member or _only_member(path, archive))
            check_zip_member(path, chosen)
            return archive.open(chosen), file.tell
        if not re.match(_COMPRESSED, head):
            return file, None
        from xopen import xopen  # imported here, to keep `lookup` quick to start

        packed: Any = _CountingReader(
            file
        )  # Given a name, xopen would trust its suffix over the content.
        return xopen(packed, "rb", threads=0), packed.tell


@contextmanager
def _unpacking(path: Location) -> Iterator[None]:
    try:
        yield
    except (InputError, MemoryError, StorageError):
        raise
    except RuntimeError as error:  # A password, or a compression method that Python lacks.
        raise InputError(f"{path} cannot be unpacked ({error}): unpack it first") from None
    except Exception as error:  # Each codec has classes of its own.
        raise InputError(
            f"{path} is damaged or cut short ({error}): copy or download it again"
        ) from None


def _members(archive: zipfile.ZipFile) -> list[str]:
    # The Finder adds hidden files to every archive that it makes.
    hidden = re.compile(r"__MACOSX/|(^|/)\.[^/]*$|/$")
    return [name for name in archive.namelist() if not hidden.search(name)]


def _only_member(path: Location, archive: zipfile.ZipFile) -> str:
    names = _members(archive)
    if "[Content_Types].xml" in names or "content.xml" in names:
        raise InputError(f"{path} is a spreadsheet or a document: save it as CSV")
    if any(name.endswith("/data.pkl") for name in names):
        raise InputError(f"{path} is a PyTorch pickle, which is never loaded: save it as .npy")
    # fastText ships a model and its vectors together.
    wanted = [name for name in names if name.endswith(".vec")] or names
    if len(wanted) != 1:
        listing = f" ({', '.join(names[:5])})" if names else ""
        raise InputError(f"{path} holds {len(names)} files{listing}: unpack the one you want")
    return wanted[0]


def open_to_seek(path: Location) -> io.BufferedReader:
    """Open a file for random access. A URL gets a small buffer, so that short reads are cheap."""
    return path.open("rb", _SMALL_BUFFER) if isinstance(path, Url) else open_file(path)


def split_range(start: int, stop: int, unit_bytes: int = 1) -> list[tuple[int, int]]:
    """Split a range of bytes, or of rows of ``unit_bytes``, into one range for each task."""
    wanted = min(max((stop - start) * unit_bytes // USUAL_RANGES, MIN_RANGE_BYTES), MAX_RANGE_BYTES)
    return list(pairwise([*range(start, stop, max(wanted // unit_bytes, 1)), stop]))


def is_plain_file(path: Location, head: bytes) -> bool:
    """Say whether a file is seekable and not compressed. ``head`` starts its content."""
    if not (path.is_file() and size_of(path)):
        return False
    with open_to_seek(path) as file:
        return file.seekable() and file.read(len(head)) == head
