"""The one place where bytes become lines: encodings, line ends and the limit on a line.

A line ends at LF, CRLF or CR and nowhere else. ``str.splitlines`` and a bare ``str.split`` also
break at U+0085 and U+00A0, which real vocabularies have inside words.
"""

import codecs
import io
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from hnn_dist.errors import InputError
from hnn_dist.formats.io import limits
from hnn_dist.formats.io.streams import open_bytes
from hnn_dist.notes import excerpt, note

BLOCK_BYTES = 1 << 20

# UTF-32's little-endian mark starts with UTF-16's, so it comes first.
_WIDE = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_ESCAPED = re.compile("[\udc80-\udcff]+")
# The first half of an accented Latin letter. In Windows-1252 it is a capital that ends no word.
_CUT_LETTER = re.compile("[\udcc2\udcc3](?!\\S)")


class Decoder:
    """Decodes the pieces of one file: UTF-8, or Windows-1252 if most accents are not UTF-8."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._lead_of_utf8 = 0

    def decode(self, data: bytes) -> str:
        """Return valid text for a piece that holds whole lines."""
        try:
            text = data.decode()
        except UnicodeDecodeError as error:
            start = data.rfind(b"\n", 0, error.start) + 1
            return self._mend(data, data[start : error.end + 40].partition(b"\n")[0])
        self._lead_of_utf8 += len(data) - len(text)
        return text

    def _mend(self, data: bytes, line: bytes) -> str:
        escaped = data.decode(errors="surrogateescape")
        damaged = len(_ESCAPED.findall(escaped))
        self._lead_of_utf8 += len(data) - len(escaped) + len(_CUT_LETTER.findall(escaped)) - damaged
        if self._lead_of_utf8 < 0:
            example = f"{self._path}: {excerpt(line.decode('cp1252', 'replace'))}"
            note("text that is not UTF-8 was read as Windows-1252", example)
            return data.decode("cp1252", "replace")
        example = f"{self._path}: {excerpt(line)}"
        note("cut or invalid UTF-8 characters became U+FFFD", example, damaged)
        return data.decode(errors="replace")


def read_blocks(path: Path, *, wrap: bool = False, label: str = "") -> Iterator[str]:
    """Yield the text of a file in pieces of about 1 MB that hold whole lines, ended by LF.

    ``wrap`` breaks a line over the limit at a space, for corpora that are one long line.
    ``label`` names a progress bar.
    """
    with open_bytes(path, label=label) as stream:
        decoder = Decoder(path)
        for number, block in enumerate(line_blocks(path, stream, wrap=wrap)):
            if number == 0 and b"\0" in block[:1024]:
                raise InputError(
                    f"{path} is not text, or is UTF-16 with no byte-order mark: save it as UTF-8"
                )
            # Files that were joined end to end have a byte-order mark in the middle.
            yield decoder.decode(block).replace("\n\ufeff", "\n").removeprefix("\ufeff")


def read_lines(path: Path, *, wrap: bool = False, label: str = "") -> Iterator[str]:
    """Yield every line of a file, blank ones too, without its line end."""
    for block in read_blocks(path, wrap=wrap, label=label):
        yield from block[:-1].split("\n")


def read_text(path: Path, *, limit: int = limits.MAX_TABLE_CHARACTERS) -> str:
    """Return the whole text of a file of at most ``limit`` characters."""
    blocks, size = [], 0
    for block in read_blocks(path):
        size += len(block)
        if size > limit:
            raise InputError(f"{path} is over the limit of {limit:,} characters: check the path")
        blocks.append(block)
    return "".join(blocks)


def line_blocks(path: Path, stream: io.BufferedReader, *, wrap: bool = False) -> Iterator[bytes]:
    """Yield undecoded pieces of whole lines, ended by LF, in an encoding that extends ASCII.

    A line over the limit is refused, unless ``wrap`` breaks it.
    """
    rest = b""
    for chunk in _with_line_feeds(_narrow_chunks(path, stream)):
        if len(rest) + _first_line_length(chunk) > limits.MAX_LINE_BYTES:
            head, space, tail = rest.rpartition(b" ")
            if not wrap or not space:
                raise InputError(
                    f"{path} has a line of over {limits.MAX_LINE_BYTES >> 20} MB, which is the "
                    f"limit, starting {excerpt(rest, 30)}: check that it is a text file"
                )
            note("a very long line was broken at a space", str(path))
            yield head + b"\n"
            rest = tail
        end = chunk.rfind(b"\n") + 1
        if end:
            yield b"".join((rest, memoryview(chunk)[:end]))
            rest = b""
        rest += chunk[end:]
    if rest := rest.rstrip(b"\x1a"):  # The end-of-file mark of DOS.
        yield rest + b"\n"


def _first_line_length(chunk: bytes) -> int:
    end = chunk.find(b"\n")
    return len(chunk) if end < 0 else end


def _narrow_chunks(path: Path, stream: io.BufferedReader) -> Iterator[bytes]:
    head = stream.peek(4)
    if head.startswith(codecs.BOM_UTF8):
        stream.read(len(codecs.BOM_UTF8))
    chunks = iter(lambda: stream.read(BLOCK_BYTES), b"")
    wide = next((name for mark, name in _WIDE.items() if head.startswith(mark)), None)
    try:
        yield from (text.encode() for text in codecs.iterdecode(chunks, wide)) if wide else chunks
    except UnicodeError as error:
        raise InputError(f"{path} is damaged or cut short ({error}): save it again") from None


def _with_line_feeds(chunks: Iterable[bytes]) -> Iterator[bytes]:
    after_return = False
    for chunk in chunks:
        start = after_return and chunk.startswith(b"\n")
        after_return = chunk.endswith(b"\r")
        rest = chunk[start:]
        yield rest.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in rest else rest
