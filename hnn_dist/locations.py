"""A path or a URL. :class:`Url` is the part of ``pathlib`` that readers use, on top of fsspec.

Unlike ``universal_pathlib.UPath``, it prints without its credentials and takes them out of the
backends' exceptions. It is no ``os.PathLike``, so it cannot be mistaken for a local file. fsspec is
imported when the first one is used.
"""

import errno
import glob
import hashlib
import io
import os
import posixpath
import re
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from http import HTTPStatus
from pathlib import Path, PurePosixPath
from typing import Any, Self, TypeVar
from urllib.parse import quote, unquote

from hnn_dist.errors import InputError, StorageError, keep_verbatim

# The bytes of one request. With fewer, the latency of requests limits the throughput.
BUFFER_BYTES = 8 << 20
_WHOLE_BYTES = 1 << 16  # A smaller file is fetched in one request.
HIDDEN = "***"
# Seconds to wait before each further attempt, after a web server's passing failure.
PAUSES = (0.2, 1.0, 4.0)

T = TypeVar("T")

# fsspec chains file systems, as in simplecache::s3://bucket/key or zip://member::s3://bucket/key.
_URL = re.compile(r"((?:\w+::)*([a-zA-Z][\w+.-]+)://)(.*?)(\?.*|::.*)?", re.DOTALL)
URL_START = r"(?:\w+::)*[a-zA-Z][\w+.-]+://"
_PASSWORD = re.compile(r"[^/@:\[]*:(?!:|\d+(?:/|$))")  # and not a port
_IN_TEXT = re.compile(r"(?i:https?)?://[^\s?]*(\?(?!\*{3})\S.*)?")
_KEYS_IN_BUCKET = re.compile(r"\b(s3a?|gc?s)://[^/]*:\S*@")
_SENT_AS_IT_IS = "%/:?#[]@!$&'()*+,;="
_VERSION_KEYS = re.compile(r"etag|generation|md5|digest|mtime|modif|updated|created", re.IGNORECASE)
# What changes when a link of S3, CloudFront, Google or Azure is signed again. The rest of a query
# may choose the file, and a server's ETags need not differ between its files.
_SIGNING = re.compile(
    r"(?i)(?<=[?&])(x-(amz|goog)-[\w-]+|signature|expires|policy|key-pair-id|awsaccesskeyid"
    r"|googleaccessid|sig|s[etv]|sk(t|e|v|oid|tid))=[^&]*"
)


def without_credentials(value: str) -> str:
    """Return a URL, or an argument that ends in one, with its login and its query hidden."""
    before, separator, rest = value.partition("://")
    rest, mark, query = rest.partition("?")
    pieces = [before]
    for piece in rest.split("://") if separator else ():  # a chain has several
        if _PASSWORD.match(piece) and "@" in piece:
            piece = HIDDEN + piece[piece.rindex("@") :]
        elif _PASSWORD.match(piece) and "@" in query and "::" not in piece:
            piece = HIDDEN  # The ? is part of the password.
        elif pieces[-1].lower().endswith(("http", "https")):
            # A name alone is a token on the web, but elsewhere a user or an Azure container.
            piece = re.sub(r"^[^/]+(?=@)", HIDDEN, piece)
        pieces.append(piece)
    return "://".join(pieces) + (mark and f"?{HIDDEN}")


def redact(text: object) -> str:
    """Return another library's message with the credentials of its URLs hidden.

    Nothing shows where a query ends in running text, so the rest of its line goes with it. Our own
    messages print a :class:`Url`, which leaves nothing to hide.
    """
    return _IN_TEXT.sub(lambda url: without_credentials(url[0]), str(text))


@dataclass(frozen=True, order=True, repr=False)
class Url:
    """A file or a folder in any storage that fsspec knows. It can be sent to a worker."""

    address: str

    def __str__(self) -> str:
        return without_credentials(self.address)

    def __repr__(self) -> str:
        return f"Url({str(self)!r})"

    def __truediv__(self, name: str) -> "Url":
        start, _, path, end = self._parts
        path = f"{path.rstrip('/')}/{name}"
        return Url(f"{start}{posixpath.normpath(path) if name.startswith('.') else path}{end}")

    @property
    def _parts(self) -> tuple[str, ...]:
        """What comes before the path, the protocol, the path, and what follows it."""
        match = _URL.fullmatch(self.address)
        assert match
        return match.groups("")

    @property
    def on_web(self) -> bool:
        """Whether this is HTTP, which has files but no folders."""
        return self._parts[1] in ("http", "https")

    @property
    def name(self) -> str:
        return Url(str(self))._parts[2].rstrip("/").rpartition("/")[2]

    @property
    def stem(self) -> str:
        return PurePosixPath(self.name).stem

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.name).suffix

    @property
    def parent(self) -> "Url":
        start, _, path, end = self._parts
        return Url(f"{start}{path.rstrip('/').rpartition('/')[0] or path}{end}")

    def absolute(self) -> Self:
        return self

    resolve = absolute

    @contextmanager
    def reached(self) -> Iterator[tuple[Any, str]]:
        """Yield fsspec's file system and the path in it. Errors in the block are redacted."""
        import fsspec

        address, mark, query = self.address.partition("?")
        options = {}
        if web := re.search(r"(https?)://", address):
            query = query.replace("::", "%3A%3A")  # which fsspec would take for a chain
            if query:  # A signature covers the exact text, so only what cannot be sent is quoted.
                tail, query = (quote(x, _SENT_AS_IT_IS) for x in (address[web.start() :], query))
                address = address[: web.start()] + tail
            options[web[1]] = {
                "encoded": bool(query),
                "headers": {"Accept-Encoding": "identity"},  # or ranges may be of gzipped bytes
                "client_kwargs": {"trust_env": True, "requote_redirect_url": False},
            }
        with self._explained():
            try:
                system, path = fsspec.url_to_fs(address + mark + query, **options)
            except (ImportError, ValueError) as error:
                raise InputError(self._unsupported(error)) from None
            system.invalidate_cache()  # Other machines write here too.
            yield system, path

    def info(self) -> dict[str, Any]:
        """Return what the storage knows of the file, or nothing if there is none."""
        with suppress(FileNotFoundError), self.reached() as (system, path):
            return _retried(system.info, path)
        return {}

    def exists(self) -> bool:
        return bool(self.info())

    def is_file(self) -> bool:
        return self.info().get("type") == "file"

    def is_dir(self) -> bool:
        return self.info().get("type") == "directory"

    def version(self) -> str | None:
        """Return what changes when the file is replaced. None if the storage does not say."""
        info = self.info()
        marks = sorted((key, str(info[key])) for key in filter(_VERSION_KEYS.search, info))
        known = repr((_SIGNING.sub("", self.address), info.get("size"), marks))
        return hashlib.sha256(known.encode()).hexdigest() if marks else None

    def iterdir(self) -> Iterator["Url"]:
        with self.reached() as (system, path):
            found = {name.rstrip("/") for name in system.ls(path, detail=False)}
        return (self / name.rpartition("/")[2] for name in sorted(found - {path.rstrip("/")}))

    def open(self, mode: str = "rb", buffering: int = BUFFER_BYTES) -> io.BufferedReader:
        """Open the file to read it. Each request fetches at least ``buffering`` bytes."""
        assert mode == "rb"
        info = self.info()
        if not info or info["type"] == "directory":
            code = errno.EISDIR if info else errno.ENOENT
            raise OSError(code, os.strerror(code), str(self))  # which becomes its subclass
        known = {"size": info["size"]} if self.on_web and info.get("partial", True) else {}
        with self.reached() as (system, path):
            if 0 < (info["size"] or 0) <= _WHOLE_BYTES:  # Given no range, s3fs asks for the size.
                file: Any = io.BytesIO(_retried(partial(system.cat_file, start=0), path))
            else:
                file = _retried(partial(system.open, cache_type="none", **known), path)
            return io.BufferedReader(_Bytes(self, system, file), buffering)

    def read_bytes(self) -> bytes:
        with self.reached() as (system, path):
            return _retried(system.cat_file, path)

    def mkdir(self, *, parents: bool, exist_ok: bool) -> None:
        """Do nothing: a folder appears with its first file, and a bucket is never made."""

    def upload(self, file: Path) -> None:
        """Store a local file here. In an object store it appears whole or not at all."""
        self._put(lambda system, path: system.put_file(str(file), path))

    def write_bytes(self, content: bytes, *, exclusive: bool = False) -> None:
        """Store a small file. If ``exclusive``, one that is there raises ``FileExistsError``."""
        mode = "create" if exclusive else "overwrite"
        try:
            self._put(lambda system, path: system.pipe_file(path, content, mode=mode))
        except StorageError as error:
            if exclusive and self.exists():
                raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), str(self)) from None
            if not (exclusive and re.search(r"(?i)not ?implemented", str(error))):
                raise
            self.write_bytes(content)  # This server has no conditional writes.

    def replace(self, target: "Location") -> None:
        """Move a file within its storage. An object store copies it, then deletes it."""
        assert isinstance(target, Url)
        with self.reached() as (_, source):
            target._put(lambda system, path: system.mv(source, path))
        _require_gone(self)

    def _put(self, write: Callable[[Any, str], object]) -> None:
        with self.reached() as (system, path):
            try:
                with self._explained():
                    write(system, path)
            except FileNotFoundError:  # This storage has real folders.
                system.makedirs(path.rpartition("/")[0], exist_ok=True)
                write(system, path)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        """Convert a backend's exceptions, which quote the address, to ours with no credentials."""
        try:
            yield
        except (InputError, StorageError, MemoryError):
            raise
        except Exception as error:
            raise self._explanation(error) from None

    def _explanation(self, error: BaseException) -> Exception:
        text = str(error)
        if re.search(r"specified (bucket|container) does not exist", text):
            return InputError(f"the bucket of {self} does not exist: check its name")
        if "support range requests" in text:
            return InputError(f"{self} is on a server that sends no parts of files: download it")
        if isinstance(error, FileNotFoundError | NotADirectoryError):
            # Over HTTP, fsspec calls every failure a missing file.
            cause = error.__cause__ if self.on_web else None
            if not cause or getattr(cause, "status", None) == HTTPStatus.NOT_FOUND:
                return FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(self))
            error, text = cause, str(cause)
        text = self._redacted(text) or type(error).__name__
        remedy = "try again later" if _may_pass(error) else "check the endpoint and the credentials"
        return StorageError(f"{self}: {text.rstrip('.')}; {remedy}")

    def _unsupported(self, error: Exception) -> str:
        if isinstance(error, ImportError) and re.search(r"\bs3a?://", self.address):
            return f"{self} needs s3fs: pip install s3fs"
        if isinstance(error, ImportError) and self.on_web:
            return f"{self} needs aiohttp: pip install aiohttp"
        return f"{self} cannot be opened: {self._redacted(str(error))}"

    def _redacted(self, text: str) -> str:
        """Hide this URL's credentials in a message that quotes all or part of the address."""
        query = self.address.partition("?")[2]
        text = text.replace(self.address, str(self))
        return redact(text.replace(f"?{query}", f"?{HIDDEN}") if query else text)


Location = Path | Url


def _retried(request: Callable[..., T], *arguments: Any) -> T:
    """Repeat a request that a web server fails for now. Object stores' clients do so themselves."""
    for pause in PAUSES:
        try:
            return request(*arguments)
        except Exception as error:
            # Over HTTP, fsspec calls every failure a missing file.
            if not (_may_pass(error) or _may_pass(error.__cause__)):
                raise
        time.sleep(pause)
    return request(*arguments)


def _may_pass(error: BaseException | None) -> bool:
    """Say whether an error of aiohttp is a busy server or a broken connection."""
    broken = "ClientPayloadError", "ServerDisconnectedError", "ClientOSError"
    busy = getattr(error, "status", None) in (408, 429, 500, 502, 503, 504)
    return busy or type(error).__name__ in broken


def locate(value: str | os.PathLike[str] | Url) -> Location:
    """Return a :class:`Url` for ``protocol://...``, and a path for ``file://`` and all else."""
    if isinstance(value, Url):
        return value
    # The paths of universal-pathlib and cloudpathlib print as their URL.
    text = str(value)
    keep_verbatim(without_credentials(text))
    if not (match := _URL.fullmatch(text)):
        if (shown := without_credentials(text)) != text:
            raise InputError(f"{shown!r} is neither a path nor a URL: check how it starts")
        return Path(value).expanduser()
    if HIDDEN in text:
        raise InputError(f"{Url(text)} was recorded without its credentials: give the whole URL")
    if _KEYS_IN_BUCKET.search(text):
        raise InputError(
            f"{Url(text)} has keys in it, where they do not work: put them in the environment, "
            "as AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY are for S3"
        )
    return Path(unquote(text[7:]).removeprefix("localhost")) if match[1] == "file://" else Url(text)


def split_files(text: str) -> list[str]:
    """Split ``FILE,FILE`` at its commas, but for those that belong to a URL with credentials.

    Such a URL ends only before another URL, or before a local file that exists.
    """
    names = []
    for part in re.split(rf",(?={URL_START}[^?&]*(?:\?|$))", text):
        pieces: list[str] = part.split(",")
        after: list[str] = []
        if without_credentials(part) != part:
            while len(pieces) > 1 and _is_local_file(pieces[-1]):
                after.insert(0, pieces.pop())
            pieces = [",".join(pieces)]
        names += pieces + after
    return names


def _is_local_file(name: str) -> bool:
    with suppress(OSError, RuntimeError):  # whose messages would quote the name
        return Path(name).expanduser().is_file()
    return False


def size_of(path: Location) -> int:
    """Return the bytes in a file, or 0 for a pipe or a server that does not say."""
    return (path.info().get("size") or 0) if isinstance(path, Url) else path.stat().st_size


def remove(path: Location) -> None:
    """Delete a file, or a folder with all that is in it, if it is there."""
    if isinstance(path, Url):
        with suppress(FileNotFoundError), path.reached() as (system, inside):
            if glob.has_magic(inside):  # fsspec would delete whatever matches.
                raise InputError(f"cannot write to {path}: choose a name without *, ? or [")
            system.rm(inside, recursive=True)
            _require_gone(path)
    elif path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def _require_gone(url: Url) -> None:
    """Verify a deletion: S3 reports a refusal inside a successful reply, which s3fs ignores."""
    if holds_files(url):
        raise StorageError(
            f"{url} could not be deleted: writing results needs that right (s3:DeleteObject on "
            "S3), so grant it or choose another --out"
        )


def holds_files(path: Location) -> bool:
    """Say whether this is a file, or has one inside. Some object stores keep empty folders."""
    if isinstance(path, Path):
        return path.is_file() or any(files for _, _, files in os.walk(path))
    with suppress(FileNotFoundError), path.reached() as (system, inside):
        found = system.find(inside, detail=True).values()
        return any(each["type"] != "directory" for each in found)
    return False


def contents(folder: Location) -> list[Location]:
    """Return what is in a folder, in order of name. A missing one holds nothing."""
    with suppress(FileNotFoundError, NotADirectoryError):
        return sorted(folder.iterdir(), key=lambda path: path.name)
    return []


class _Bytes(io.RawIOBase):
    """An open fsspec file, whose exceptions are converted and redacted."""

    def __init__(self, url: Url, system: Any, file: Any) -> None:
        self._url, self._file = url, file
        self._system = system  # An archive's file system closes its files when it is collected.

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return bool(getattr(self._file, "size", True)) and self._file.seekable()

    def tell(self) -> int:
        return self._file.tell()

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        return self._file.seek(offset, whence)

    def readinto(self, buffer: Any) -> int:
        with self._url._explained():
            return _retried(self._file.readinto, buffer)

    def readall(self) -> bytes:
        with self._url._explained():
            return _retried(self._file.read)

    def close(self) -> None:
        self._file.close()
        super().close()
