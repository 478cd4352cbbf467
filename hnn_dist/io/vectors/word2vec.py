"""Word vectors as text (word2vec, fastText ``.vec``, GloVe) and in word2vec's binary format.

:func:`parse_row` defines the text format. The compiled scanner reads the ordinary rows of a large
file to the same values, and hands every other row to it.
"""

import codecs
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain, islice, pairwise, takewhile
from pathlib import Path
from statistics import mode
from typing import Any, NamedTuple

import numpy as np

from hnn_dist.csr import densified
from hnn_dist.data_warnings import excerpt, warn_about_data
from hnn_dist.errors import InputError
from hnn_dist.io.files import in_threads
from hnn_dist.io.rendering import LineRenderer
from hnn_dist.io.streams import HEAD_BYTES, split_range
from hnn_dist.io.tables.cells import numbers_the_columns
from hnn_dist.io.text import (
    BLOCK_BYTES,
    decode,
    line_blocks,
    lines_between,
    stated_encoding,
    with_line_feeds,
)
from hnn_dist.io.vectors.batches import (
    MAX_DIMENSION,
    Batch,
    Split,
    batch_rows,
    check_row_count,
    is_zero,
)
from hnn_dist.locations import Location, size_of

# Python reads this many blocks in less time than Numba takes to start.
BLOCKS_BEFORE_COMPILING = 12
SAMPLE_LINES = 25

_HEADER = re.compile(rb"\s*(\d{1,30})[ \t]+(\d{1,30})[ \t]*\r?\n")
_DECIMAL = re.compile(rb"[-+]?(\d*\.\d+|\d+\.|[\d.]+e[-+]\d+)(e[-+]?\d+)?", re.IGNORECASE)
# The text before a line's numbers is several cells, a decimal or quoted: a sign of a table.
_NOT_A_WORD = re.compile(
    rb'.*(\t|[\s,;|]-?\d*[.,]\d+[\s,;|].*|\w[,;|]("?\[?-?\d*\.\d+)?$)|".+"$|-?\d*\.\d+(e\S+)?$'
)
# pandas writes no header, and quotes just the words that hold a space or a quotation mark.
_QUOTED = re.compile(r'"(?=.*( |"").*")(?=.*[^"])([^"]|"")+"')

MAX_WORD_BYTES = 64 << 10

_BINARY_HEADER = re.compile(rb"(\d{1,30}) (\d{1,30}) ?\r?\n")
_NUMBER = rb"[ \t]++(?:[-+.,\deE]++|-?nan|-?inf)"
_NOT_ASCII_TEXT = re.compile(rb"[^\t\n\r -~]")


class _Parsed(NamedTuple):
    """The rows of one block, whose ``length`` lines are counted from 0. Each word ends with LF."""

    words: bytes
    rows: np.ndarray
    lines: np.ndarray
    faults: list[tuple[int, str]]
    length: int


def is_plain(sample: bytes) -> bool:
    """Say whether lines are as word2vec or GloVe writes them. Others are read as a table."""
    lines = _first_lines(sample)
    if _HEADER.match(sample) or not lines:
        return True
    dimension = mode(map(_count_values, lines))
    for line, below in pairwise(lines):
        cells, under = (re.split(r"\t| +", each.decode("latin-1")) for each in (line, below))
        if any(map(_DECIMAL.fullmatch, line.split())):
            break
        if (len(cells) >= dimension > 2 * _count_values(line)) or numbers_the_columns(cells, under):
            return False  # It has a header.
    words = (line.rsplit(None, dimension)[0].lstrip() for line in lines)
    return dimension > 0 and 2 * sum(bool(_NOT_A_WORD.match(word)) for word in words) <= len(lines)


def read_text_vectors(path: Location, stream: io.BufferedReader) -> Iterator[Batch]:
    """Yield the rows of a file that :func:`is_plain` accepted."""
    blocks = (with_line_feeds(block, b"\n") for block in line_blocks(path, stream))
    first = next(blocks, b"")
    dimension, header = _layout(path, first)
    parsed = _parse_blocks(chain([first[len(header) :]], blocks), dimension)
    return _numbered(path, header, first, (_batch(path, each) for each in parsed))


def split_text(path: Location, head: bytes) -> Split:
    """Cut a plain file of UTF-8 whose lines end in LF or CRLF into ranges of whole lines."""
    text = head.removeprefix(codecs.BOM_UTF8)
    dimension, header = _layout(path, text if len(head) < HEAD_BYTES else text[: text.rfind(b"\n")])
    size = size_of(path)
    compiled = size > BLOCKS_BEFORE_COMPILING * BLOCK_BYTES
    # The first range must begin where a line does, and a byte-order mark is part of its line.
    spans = split_range(head.index(header) + len(header), size)
    pieces = [partial(_read_range, path, span, dimension, compiled) for span in spans]
    return Split(pieces, partial(_numbered, path, header, text))


def _layout(path: Location, start: bytes) -> tuple[int, bytes]:
    """Return the dimension, and the header if there is one."""
    if header := _HEADER.match(start):
        dimension = int(header[2])
    elif lines := _first_lines(start):
        dimension = mode(map(_count_values, lines))
    else:
        raise InputError(f"{path} is empty: check the path, or download it again")
    batch_rows(path, dimension)  # only to refuse a wrong dimension
    return dimension, header[0] if header else b""


def _read_range(
    path: Location, span: tuple[int, int], dimension: int, compiled: bool
) -> Iterator[Batch]:
    for block in lines_between(path, *span):
        yield _batch(
            path, parse_block(with_line_feeds(block, b"\n"), compiled, dimension=dimension)
        )


def _batch(path: Location, parsed: _Parsed) -> Batch:
    words = decode(path, parsed.words).split("\n")[:-1]
    return Batch(words, parsed.rows, parsed.lines, "line", parsed.faults, length=parsed.length)


def _numbered(
    path: Location, header: bytes, start: bytes, batches: Iterable[Batch]
) -> Iterator[Batch]:
    """Make line numbers count from the start of the file, and check the header's row count."""
    # With tabs and no count of words, it is a table of records, and each row keeps its place.
    is_vocabulary = bool(header) or b"\t" not in start.partition(b"\n")[0].strip()
    line, found = 1 + header.count(b"\n"), 0
    for batch in batches:
        faults = [(line + offset, problem) for offset, problem in batch.faults]
        words = batch.words
        if not header and '"' in "".join(words):
            words = [w[1:-1].replace('""', '"') if _QUOTED.fullmatch(w) else w for w in words]
        places = line + batch.places
        yield replace(batch, words=words, places=places, faults=faults, is_vocabulary=is_vocabulary)
        line += batch.length
        found += len(batch.words) + len(faults)
    if header:
        check_row_count(path, int(header.split()[0]), found)


def parse_row(line: bytes, dimension: int) -> tuple[bytes, list[float]]:
    """Split a line into its word, which may hold spaces, and its last ``dimension`` numbers.

    Raises ``ValueError`` with what is wrong.
    """
    word, *fields = line.rsplit(None, dimension)
    if len(fields) == dimension - 1 and line[:1].isspace() and _is_number(word):
        # The word is itself blank. Tokenisers do make such words.
        word, fields = line[: line.index(word) - 1] or b" ", [word, *fields]
    else:
        word = word.lstrip()
    # A decimal inside the word means a row that is too long, or two rows that have run together.
    if len(fields) == dimension and not any(map(_DECIMAL.fullmatch, word.split(None, 64)[1:])):
        with suppress(ValueError):
            return word, list(map(float, fields))
    raise ValueError(_diagnose(line, dimension))


@np.errstate(over="ignore")  # RowValidator reports such a value as infinite.
def parse_block(block: bytes, compiled: bool, *, dimension: int) -> _Parsed:
    """Parse whole lines into words and (rows, dimension) float32, with Numba if ``compiled``."""
    most = len(block) // (2 * dimension + 1) + 1
    rows, lines = np.empty((most, dimension), np.float32), np.empty(most, np.int64)
    if compiled:
        from hnn_dist.io.compiled import scan_rows

        text, scanned = np.frombuffer(block, np.uint8), np.empty(len(block), np.uint8)
    words, faults = [], []
    at = line = count = 0
    while at < len(block):
        if compiled:
            at, plain, used = scan_rows(text, at, rows[count:], scanned)
            words.append(scanned[:used].tobytes())
            lines[count : count + plain] = np.arange(line, line + plain)
            line, count = line + plain, count + plain
        if at == len(block):
            break
        end = block.index(b"\n", at)
        try:
            if block[at:end].strip():
                word, rows[count] = parse_row(block[at:end], dimension)
                words.append(word + b"\n")
                lines[count], count = line, count + 1
        except ValueError as problem:
            faults.append((line, str(problem)))
        at, line = end + 1, line + 1
    if len(zero := np.flatnonzero(is_zero(rows[:count]))):
        texts = block.split(b"\n")
        # A row that underflowed float32 is reported as bad, and not as a zero vector.
        rows[[row for row in zero if any(parse_row(texts[lines[row]], dimension)[1])]] = np.nan
    return _Parsed(b"".join(words), rows[:count], lines[:count], faults, line)


def _parse_blocks(blocks: Iterator[bytes], dimension: int) -> Iterator[_Parsed]:
    """Parse blocks in order: a small file in Python, a large one compiled and on threads."""
    head = list(islice(blocks, BLOCKS_BEFORE_COMPILING + 1))
    compiled = len(head) > BLOCKS_BEFORE_COMPILING
    parse = partial(parse_block, compiled=compiled, dimension=dimension)
    yield from in_threads(parse, chain(head, blocks)) if compiled else map(parse, head)


def _first_lines(block: bytes) -> list[bytes]:
    return list(islice(filter(bytes.strip, block.split(b"\n")), SAMPLE_LINES))


def _count_values(line: bytes) -> int:
    """Return how many numbers end a line, after its first field."""
    return len(list(takewhile(_is_number, line.rsplit(None, MAX_DIMENSION + 1)[:0:-1])))


def _diagnose(line: bytes, dimension: int) -> str:
    word, *fields = line.split(None, 2 * MAX_DIMENSION)
    wrong = [text for text in fields[-dimension:] if not _is_number(text)]
    if wrong and len(fields) >= dimension:
        return f"{excerpt(word)} has {excerpt(wrong[-1])} where a number should be"
    return f"{excerpt(word)} has {len(fields):,} values where {dimension:,} are expected"


def _is_number(text: bytes) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True


def write_vec(path: Path, words: Sequence[str], rows: Any) -> None:
    """Write word2vec text, to seven significant digits. ``rows`` is read a slice at a time."""
    if re.search("[\r\n]", "".join(words)):
        broken = next(word for word in words if re.search("[\r\n]", word))
        raise InputError(f"a .vec file cannot hold the line break in the word {excerpt(broken)}")
    rows = densified(rows, "a .vec file")
    renderer = LineRenderer(_without_spaces(path, words), " ")
    step = batch_rows(path, rows.shape[1])
    with path.open("wb") as file:
        file.write(f"{len(words)} {rows.shape[1]}\n".encode())
        for start in range(0, len(words), step):
            block = rows[start : start + step]
            file.write(renderer.render(np.arange(start, start + len(block))[:, None], block))


def _without_spaces(path: Path, words: Sequence[str]) -> Sequence[str]:
    """Replace spaces with ``_``, keeping words distinct. gensim and MUSE split at a space."""
    if " " not in "".join(words):
        return words
    names, taken = list(words), set(words)
    for row, word in enumerate(words):
        if " " in word:
            name = joined = word.replace(" ", "_")
            number = 1
            while name in taken:
                number += 1
                name = f"{joined}_{number}"
            taken.add(name)
            names[row] = name
            kind = "spaces in words were written as _"
            kind += ", with a number added where that word was taken" if number > 1 else ""
            warn_about_data(kind, f"{path.name}: {excerpt(word)} is {excerpt(name)}")
    return names


def is_binary(head: bytes) -> bool:
    """Say whether a file that starts with ``head`` is word2vec binary, as opposed to text."""
    header = _BINARY_HEADER.match(head)
    if not header:
        return False
    dimension, body = int(header[2]), head[header.end() :].lstrip()
    # Words may be any bytes, and a row may be damaged. But raw floats almost never spell two
    # decimal numbers at the end of a line.
    numbers, lines = (1, 1) if dimension == 1 else (2, 3)
    ending = re.compile(_NUMBER * numbers + rb"\s*$")
    if any(ending.search(line[-200:]) for line in body.splitlines()[:lines]):
        return False
    return bool(_NOT_ASCII_TEXT.search(body.partition(b" ")[2][: 4 * dimension + 256]))


def read_binary_vectors(path: Location, stream: io.BufferedReader) -> Iterator[Batch]:
    """Yield the rows of word2vec binary: a text header, then each word, a space and its floats."""
    promised, dimension = map(int, stream.readline().split())
    size = 4 * dimension * batch_rows(path, dimension)
    # The second branch takes the unfinished row at the end of a chunk.
    record = re.compile(
        rb"\n?([^ \n]{0,%d}+) (.{%d})|(.+)" % (MAX_WORD_BYTES, 4 * dimension), re.DOTALL
    )
    encoding, found, rest = stated_encoding() or "utf-8", 0, b""
    while chunk := stream.read(size):
        words, values, rests = map(list, zip(*record.findall(rest + chunk), strict=True))
        if rest := rests[-1]:
            del words[-1], values[-1]
        rows = np.frombuffer(b"".join(values), "<f4").reshape(-1, dimension)
        names = decode(path, b"\n".join([*words, b""]), encoding).split("\n")[:-1]
        yield Batch(names, rows, found + 1 + np.arange(len(rows)), is_vocabulary=True)
        found += len(rows)
        if len(rest) > MAX_WORD_BYTES + 4 * dimension + 2:
            raise InputError(
                f"{path}, row {found + 1}: no word and {dimension} binary floats start here. "
                "The file is damaged, or its header is wrong: download it again"
            )
    if rest.strip():
        fault = (found + 1, f"{excerpt(rest.split()[0])} is cut short")
        yield Batch([], np.empty((0, dimension), np.float32), np.arange(0), faults=[fault])
    check_row_count(path, promised, found)
