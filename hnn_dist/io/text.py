"""Bytes into lines of text. Text is UTF-8, unless a byte-order mark or ``--encoding`` says not.

``str.splitlines`` and a bare ``str.split`` are never used on it: they also break at U+0085 and
U+00A0, which real vocabularies have inside words.
"""

import codecs
import io
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from itertools import chain
from typing import Any

from hnn_dist.data_warnings import excerpt, warn_about_data
from hnn_dist.errors import InputError
from hnn_dist.io.streams import HEAD_BYTES, TABLE_ALLOWANCE, open_bytes, open_to_seek
from hnn_dist.locations import Location
from hnn_dist.options import build, option

BLOCK_BYTES = 1 << 20
SMALL_TABLE_BYTES = 4 << 20
FEW_BAD_CHARACTERS = 16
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
        "text is UTF-8, and only the encoding of a small table is detected.",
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


def encoding_of(head: bytes) -> str:
    """Return the stated encoding, else that of a byte-order mark, else UTF-8."""
    # UTF-32's little-endian mark starts with UTF-16's, so it comes first.
    names = ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be")
    marked = (name for name in names if head.startswith("\ufeff".encode(name)))
    return stated_encoding() or next(marked, "utf-8")


def _count_beyond_ascii(data: bytes, encoding: str = "utf-8") -> tuple[int, int]:
    """Return the numbers of valid and of invalid characters that are not ASCII."""
    valid = data.decode(encoding, "ignore")
    invalid = len(data.decode(encoding, "replace")) - len(valid)
    return len(valid) - len(valid.encode("ascii", "ignore")), invalid


def decode(path: Location, data: bytes, encoding: str = "utf-8") -> str:
    """Decode whole lines. A few bad bytes are replaced, since tools cut words mid-character.

    Many mean another encoding, and are refused unless the user has stated this one.
    """
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data[data.rfind(b"\n", 0, error.start) + 1 : error.end + 40].partition(b"\n")[0]
    valid, invalid = _count_beyond_ascii(data, encoding)
    if invalid > max(valid, FEW_BAD_CHARACTERS) and not stated_encoding():
        raise InputError(f"{path} is not UTF-8, as in {excerpt(line)}: {_REMEDY}")
    kind = f"cut or invalid {encoding.upper()} became U+FFFD; for another encoding, set --encoding"
    warn_about_data(kind, f"{path}: {excerpt(line)}", invalid)
    return data.decode(encoding, "replace")


def strip_boms(lines: str) -> str:
    """Remove the byte-order marks that concatenated files have at the starts of lines."""
    return lines.replace("\n\ufeff", "\n").removeprefix("\ufeff")


def read_blocks(path: Location, *, wrap: bool = False, label: str = "") -> Iterator[str]:
    """Yield a file of sentences in pieces of about 1 MB that hold whole lines, ended by LF.

    ``wrap`` is as in :func:`line_blocks`. ``label`` names a progress bar.
    """
    with open_bytes(path, label=label) as stream:
        for block in line_blocks(path, stream, wrap=wrap):
            yield strip_boms(_decode_text(path, with_line_feeds(block, b" ")))


def read_table_blocks(path: Location) -> Iterator[str]:
    """Yield a table in pieces of whole lines, with its carriage returns.

    A spreadsheet may have saved it in any encoding, which chardet finds if the table is small.
    """
    with open_bytes(path, allowance=TABLE_ALLOWANCE) as stream:
        blocks, start = line_blocks(path, stream), b""
        while len(start) <= SMALL_TABLE_BYTES and (block := next(blocks, b"")):
            start += block
        valid, invalid = _count_beyond_ascii(start)
        if invalid > valid and len(start) <= SMALL_TABLE_BYTES and not stated_encoding():
            import chardet

            era = chardet.EncodingEra.MODERN_WEB
            # Its models see only the start of what it is given, and ASCII tells them nothing.
            telling = b"\n".join(line for line in start.split(b"\n") if not line.isascii())
            found = chardet.detect(
                telling, max_bytes=len(telling), encoding_era=era, prefer_superset=True
            )
            if not (encoding := found["encoding"] or ""):
                raise InputError(f"{path} is not text: check the path, or {_REMEDY}")
            warn_about_data(f"a table was read as {encoding}; --encoding overrules it", str(path))
            start = decode(path, start, encoding).encode()
        for block in filter(None, chain([start], blocks)):
            yield _decode_text(path, block)


def read_text(path: Location, *, limit: int = 1 << 30) -> str:
    """Return the whole text of a small file, of at most ``limit`` characters."""
    blocks, size = [], 0
    for block in read_table_blocks(path):
        size += len(block)
        if size > limit:
            raise InputError(f"{path} is over the limit of {limit:,} characters: check the path")
        blocks.append(block.replace("\r\n", "\n"))
    return "".join(blocks)


def _decode_text(path: Location, block: bytes) -> str:
    if block.count(b"\0", 0, 1024) > min(len(block), 1024) // 8:
        raise InputError(f"{path} is not text, or lacks a byte-order mark: {_REMEDY}")
    return decode(path, block)


def with_line_feeds(block: bytes, lone_return: bytes) -> bytes:
    """Replace CRLF by LF, and any other CR by ``lone_return``."""
    return block.replace(b"\r\n", b"\n").replace(b"\r", lone_return) if b"\r" in block else block


def line_blocks(
    path: Location, stream: io.BufferedReader, *, wrap: bool = False, at_start: bool = True
) -> Iterator[bytes]:
    """Yield pieces of whole lines in unchecked UTF-8, ended by LF.

    A line is what ``wc -l`` counts: CR ends one only in a file that has no LF. A line over the
    limit is refused, unless ``wrap`` breaks it at a space. A byte-order mark counts only
    ``at_start`` of a file: real vocabularies have words that start with U+FEFF.
    """
    head = stream.peek(HEAD_BYTES) if at_start else b""
    encoding = encoding_of(head) if at_start else "utf-8"
    start = head.decode(encoding, "ignore")  # in UTF-16, other characters hold these bytes too
    line_end = b"\r" if "\r" in start and "\n" not in start else None
    chunks = iter(lambda: stream.read(BLOCK_BYTES), b"")
    if not encoding.startswith("utf-8"):
        valid, invalid = _count_beyond_ascii(head[: head.rfind(b"\n") + 1])
        if valid and not invalid:  # The option holds for every input, and may be meant for another.
            warn_about_data("a file that looks like UTF-8 was read as --encoding says", str(path))
        chunks = map(str.encode, codecs.iterdecode(chunks, encoding))
    rest, mark = b"", codecs.BOM_UTF8 if at_start else b""
    try:
        for chunk in chunks:
            chunk = chunk.replace(line_end, b"\n") if line_end else chunk
            first_end = chunk.find(b"\n")
            if len(rest) + (len(chunk) if first_end < 0 else first_end) > MAX_LINE_BYTES:
                words, space, rest = rest.rpartition(b" ")
                if not wrap or not space:
                    raise InputError(
                        f"{path} has a line of over {MAX_LINE_BYTES >> 20} MB, which is the "
                        "limit: check that it is a text file"
                    )
                warn_about_data("a very long line was broken at a space", str(path))
                yield words + b"\n"
            if end := chunk.rfind(b"\n") + 1:
                yield b"".join((rest, memoryview(chunk)[:end])).removeprefix(mark)
                rest = mark = b""
            rest += chunk[end:]
    except UnicodeError:
        raise InputError(f"{path} is cut short, or is not {encoding}: {_REMEDY}") from None
    if rest := rest.rstrip(b"\x1a").removeprefix(mark):  # DOS's end-of-file mark.
        yield rest + b"\n"


def lines_between(path: Location, start: int, stop: int) -> Iterator[bytes]:
    """Yield blocks of the lines that start in a range of UTF-8, as :func:`line_blocks` does."""
    with open_to_seek(path) as file:
        file.seek(first := max(start - 1, 0))
        text = file.read(stop - first)
        if start:
            text = text.partition(b"\n")[2]
        if text and not text.endswith(b"\n"):
            text += file.readline(MAX_LINE_BYTES + 1)
    text = text if start else text.removeprefix(codecs.BOM_UTF8)
    return line_blocks(path, io.BufferedReader(io.BytesIO(text)), at_start=False)
