"""Open a file as plain bytes, whatever it is packed in, and replace a file in one step."""

import errno
import io
import os
import re
import tempfile
import uuid
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from hnn_dist import progress
from hnn_dist.errors import InputError, StorageError
from hnn_dist.locations import Location, Url, size_of

# How much of a file ``peek`` shows to the code that recognises its format.
HEAD_BYTES = 1 << 18

# Text and vectors shrink 2 to 10 times. Small files are let off, as they can do little harm.
MAX_EXPANSION = 200
EXPANSION_ALLOWANCE = 128 << 20

SAVE_VECTORS = "save vectors with `numpy.savez(FILE, vectors=matrix, words=list(names))`"
_SAVE = f"and {SAVE_VECTORS}, or a table as CSV"
_ZIP = re.compile(rb"PK(\x03\x04|\x05\x06)")
_UNREADABLE = {
    rb"\x1f\x8b|BZh[1-9]1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|PK\x03\x04": (
        "is compressed twice: unpack it once"
    ),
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


class _Unpacked(io.RawIOBase):
    """The content of ``file`` as ``source`` yields it, with its failures and its size checked."""

    def __init__(self, path: Location, file: Any, source: Any, advance: progress.Advance) -> None:
        self._path, self._file, self._source, self._advance = path, file, source, advance
        self._produced = self._consumed = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        with _unpacking(self._path):
            size = self._source.readinto(buffer)
        self._produced += size
        if self._file.seekable():
            position = self._file.tell()
            self._advance(position - self._consumed)
            self._consumed = position
            if self._produced > max(EXPANSION_ALLOWANCE, MAX_EXPANSION * position):
                raise InputError(
                    f"{self._path} unpacks to over {MAX_EXPANSION} times its size, which "
                    "is the limit: if it is what you expect, unpack it first"
                )
        return size


def open_file(path: Location) -> io.BufferedReader:
    """Open a user's file as it is stored."""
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
    path: Location, *, member: str | None = None, label: str = ""
) -> Iterator[io.BufferedReader]:
    """Open a plain, gzip, bzip2, xz, Zstandard or zip file, recognised by its content.

    A zip archive must hold one file unless ``member`` picks one. ``label`` names a progress bar.
    """
    with ExitStack() as stack:
        file = stack.enter_context(open_file(path))
        source = stack.enter_context(_unpack(path, file, member))
        advance = stack.enter_context(progress.track(label, size_of(path) or None))
        stream: io.BufferedReader = io.BufferedReader(
            _Unpacked(path, file, source, advance), HEAD_BYTES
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


@contextmanager
def replacing(path: Location, *, durable: bool = True) -> Iterator[Path]:
    """Give a temporary name that becomes ``path`` if the block succeeds.

    The file is then on the disk, unless it need not be ``durable``: no later run relies on it.
    The draft of a URL is local, and is uploaded.
    """
    if isinstance(path, Url):
        with tempfile.TemporaryDirectory(prefix="hnn-dist-") as folder:
            yield Path(folder, "draft")
            path.upload(Path(folder, "draft"))
        return
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.part")
    try:
        yield draft
        if durable:
            sync(draft)
        draft.replace(path)
        if durable:
            sync(path.parent)
    except OSError as error:
        if error.errno and error.filename in (None, str(draft)):
            error.filename = str(path)
        raise
    finally:
        if os.path.lexists(draft):
            draft.unlink()


def sync(path: Path) -> None:
    """Wait until a file, or a folder's list of names, is on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno != errno.EINVAL:  # Some network file systems cannot sync a folder.
            raise
    finally:
        os.close(descriptor)


def _unpack(path: Location, file: Any, member: str | None) -> Any:
    with _unpacking(path):
        if _ZIP.match(file.peek(4)):
            archive = zipfile.ZipFile(file)
            return archive.open(member or _only_member(path, archive))
        from xopen import xopen  # a look-up should not pay for it

        file.raw.name = ""  # Given a name, xopen trusts its suffix over the content.
        return xopen(file, "rb", threads=0)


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
