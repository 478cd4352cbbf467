"""The one place where bytes become lines: encodings, line ends and the limit on a line.

A line ends at LF, CRLF or CR and nowhere else. ``str.splitlines`` and a bare ``str.split`` also
break at U+0085 and U+00A0, which real vocabularies have inside words.
"""

import codecs
import io
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from itertools import chain
from typing import Any

from hnn_dist.data_warnings import excerpt, warn_about_data
from hnn_dist.errors import InputError
from hnn_dist.io.streams import ALLOWANCE, TABLE_ALLOWANCE, open_bytes, open_to_seek
from hnn_dist.locations import Location
from hnn_dist.options import build, option

BLOCK_BYTES = 1 << 20
SAMPLE_BYTES = 1 << 16
MAX_LINE_BYTES = 16 << 20

_REMEDY = "name its encoding with --encoding, or save it as UTF-8"
_stated: ContextVar[str | None] = ContextVar("encoding", default=None)


def _codec(name: Any) -> str:
    try:
        "a".encode(name)  # Unlike a look-up, this refuses codecs such as hex.
    except LookupError:
        raise ValueError("name an encoding, such as utf-8, utf-16, cp1252 or gbk") from None
    return codecs.lookup(name).name


@dataclass(frozen=True)
class TextOptions:
    """How text is read."""

    encoding: str | None = option(
        None,
        help="The encoding of every text input, vectors included, such as cp1252. Without it, "
        "vectors are UTF-8 and the encoding of other text is detected.",
        parse=_codec,
        metavar="NAME",
    )


@contextmanager
def decoding(name: str | None) -> Iterator[None]:
    """Read all text inside the block in this encoding. None changes nothing."""
    token = _stated.set(build(TextOptions, {"encoding": name}).encoding or _stated.get())
    try:
        yield
    finally:
        _stated.reset(token)


def stated_encoding() -> str | None:
    """Return Python's name for the encoding that :func:`decoding` set, if it did."""
    return _stated.get()


def vector_encoding(head: bytes) -> str:
    """Return the stated encoding, else that of a byte-order mark, else UTF-8. It is not guessed."""
    # UTF-32's little-endian mark starts with UTF-16's, so it comes first.
    names = ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be")
    marked = (name for name in names if head.startswith("\ufeff".encode(name)))
    return stated_encoding() or next(marked, "utf-8")


def decode(path: Location, data: bytes, encoding: str = "utf-8") -> str:
    """Decode whole lines. Invalid bytes only warn, since tools truncate words mid-character."""
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data[data.rfind(b"\n", 0, error.start) + 1 : error.end + 40].partition(b"\n")[0]
    text = data.decode(encoding, "replace")
    kind = f"cut or invalid {encoding.upper()} became U+FFFD; for another encoding, set --encoding"
    warn_about_data(
        kind, f"{path}: {excerpt(line)}", text.count("\ufffd") - data.count("\ufffd".encode())
    )
    return text


def strip_boms(lines: str) -> str:
    """Remove the byte-order marks that concatenated files have at the starts of lines."""
    return lines.replace("\n\ufeff", "\n").removeprefix("\ufeff")


def read_blocks(
    path: Location,
    *,
    wrap: bool = False,
    label: str = "",
    verbatim: bool = False,
    kept: bool = True,
) -> Iterator[str]:
    """Yield the text of a file in pieces of about 1 MB that hold whole lines, ended by LF.

    ``wrap`` breaks a line over the limit at a space, for corpora that are one long line.
    ``label`` names a progress bar. Byte-order marks are removed, unless ``verbatim``.
    Text that is ``kept`` in memory has the stricter limit on expansion.
    """
    allowance = TABLE_ALLOWANCE if kept else ALLOWANCE
    with open_bytes(path, label=label, allowance=allowance) as stream:
        for number, block in enumerate(line_blocks(path, stream, stated_encoding(), wrap=wrap)):
            if number == 0 and b"\0" in block[:1024]:
                raise InputError(f"{path} is not text, or lacks a byte-order mark: {_REMEDY}")
            text = decode(path, block)
            yield text if verbatim else strip_boms(text)


def read_lines(path: Location) -> Iterator[str]:
    """Yield every line of a file, blank ones too, without its line end."""
    for block in read_blocks(path):
        yield from block[:-1].split("\n")


def read_text(path: Location, *, limit: int = 1 << 30, verbatim: bool = False) -> str:
    """Return the whole text of a file of at most ``limit`` characters."""
    blocks, size = [], 0
    for block in read_blocks(path, verbatim=verbatim):
        size += len(block)
        if size > limit:
            raise InputError(f"{path} is over the limit of {limit:,} characters: check the path")
        blocks.append(block)
    return "".join(blocks)


def line_blocks(
    path: Location,
    stream: io.BufferedReader,
    encoding: str | None,
    *,
    wrap: bool = False,
    mark: bytes = codecs.BOM_UTF8,
) -> Iterator[bytes]:
    """Yield pieces of whole lines in unchecked UTF-8, ended by LF. No ``encoding`` means any.

    A line over the limit is refused, unless ``wrap`` breaks it. A ``mark`` is removed from the
    first line only: real vocabularies have words that start with U+FEFF.
    """
    chunks = iter(lambda: stream.read(BLOCK_BYTES), b"")
    rest = b""
    for chunk in _with_line_feeds(
        _transcoded(path, chunks, encoding) if encoding else _detected(path, chunks, stream)
    ):
        first_end = chunk.find(b"\n")
        if len(rest) + (len(chunk) if first_end < 0 else first_end) > MAX_LINE_BYTES:
            head, space, tail = rest.rpartition(b" ")
            if not wrap or not space:
                raise InputError(
                    f"{path} has a line of over {MAX_LINE_BYTES >> 20} MB, which is the "
                    "limit: check that it is a text file"
                )
            warn_about_data("a very long line was broken at a space", str(path))
            yield head + b"\n"
            rest = tail
        if end := chunk.rfind(b"\n") + 1:
            yield b"".join((rest, memoryview(chunk)[:end])).removeprefix(mark)
            rest = mark = b""
        rest += chunk[end:]
    if rest := rest.rstrip(b"\x1a").removeprefix(mark):  # DOS's end-of-file mark.
        yield rest + b"\n"


def _detected(
    path: Location, chunks: Iterator[bytes], stream: io.BufferedReader
) -> Iterator[bytes]:
    """Yield UTF-8, detecting the encoding with chardet from the first text that is not ASCII."""
    line = 1
    for chunk in chunks:
        if chunk.isascii():
            line += _count_lines(chunk)
            yield chunk
            continue
        import chardet

        chunk += stream.read(4)  # Its only non-ASCII character may be cut by its end.
        ascii_bytes = len(re.split(rb"[\x80-\xff]", chunk, maxsplit=1)[0])
        encoding = chardet.detect(
            chunk[ascii_bytes // 256 * 256 :],
            max_bytes=SAMPLE_BYTES,
            encoding_era=chardet.EncodingEra.MODERN_WEB,
            prefer_superset=True,
        )["encoding"]
        if not encoding:
            raise InputError(f"{path} is not text: check the path, or {_REMEDY}")
        if not encoding.lower().startswith("utf"):
            warn_about_data(
                f"text was read as {encoding}, which is a guess; --encoding overrules it", str(path)
            )
        yield from _transcoded(path, chain([chunk], chunks), encoding, line)


def _transcoded(
    path: Location, chunks: Iterable[bytes], encoding: str, line: int = 1
) -> Iterator[bytes]:
    if codecs.lookup(encoding).name.startswith("utf-8"):
        yield from chunks
        return
    try:
        decoder = codecs.getincrementaldecoder(encoding)()
        for chunk in chunks:
            with suppress(UnicodeError):
                if not codecs.utf_8_decode(chunk)[0].isascii() and encoding == stated_encoding():
                    warn_about_data(
                        "a file that looks like UTF-8 was read as --encoding says", str(path)
                    )
            yield (chunk := decoder.decode(chunk).encode())
            line += _count_lines(chunk)
        yield decoder.decode(b"", final=True).encode()
    except UnicodeError as error:
        if isinstance(error, UnicodeDecodeError):
            line += error.object[: error.start].decode(encoding, "replace").count("\n")
        raise InputError(
            f"{path}, line {line}: the text is cut short, or is not {encoding}: {_REMEDY}"
        ) from None


def _count_lines(chunk: bytes) -> int:
    """Count LF with NumPy, which is faster than ``bytes.count`` but unwanted by ``--help``."""
    import numpy as np

    return int(np.count_nonzero(np.frombuffer(chunk, np.uint8) == ord("\n")))


def _with_line_feeds(chunks: Iterable[bytes]) -> Iterator[bytes]:
    after_return = False
    for chunk in chunks:
        start = after_return and chunk.startswith(b"\n")
        after_return = chunk.endswith(b"\r")
        rest = chunk[start:]
        yield rest.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in rest else rest


def lines_between(path: Location, start: int, stop: int) -> Iterator[bytes]:
    """Yield blocks of the lines that start in a range of UTF-8, as :func:`line_blocks` does."""
    with open_to_seek(path) as file:
        file.seek(first := max(start - 1, 0))
        text = file.read(stop - first)
        if start:
            text = text.partition(b"\n")[2]
        if text and not text.endswith(b"\n"):
            text += file.readline(MAX_LINE_BYTES + 1)
    mark = b"" if start else codecs.BOM_UTF8
    return line_blocks(path, io.BufferedReader(io.BytesIO(text)), "utf-8", mark=mark)
