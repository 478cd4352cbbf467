"""Vectors as text: word2vec, fastText ``.vec`` and GloVe.

:func:`parse_row` defines the format. The compiled scanner reads the plain rows of a large file to
the same values, and hands every other row to it.
"""

import io
import os
import re
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, islice, takewhile
from pathlib import Path

import numpy as np

from hnn_dist.errors import InputError
from hnn_dist.formats.io import limits
from hnn_dist.formats.io.text import decode, line_blocks, vector_encoding
from hnn_dist.formats.vectors.batches import Batch, is_zero, note_count
from hnn_dist.notes import excerpt

# Python reads this many blocks in less time than Numba takes to start.
BLOCKS_BEFORE_COMPILING = 12
# One thread reads and stores for all the others, and cannot feed more than this.
MAX_THREADS = 8
SAMPLE_LINES = 25

_HEADER = re.compile(rb"\s*(\d{1,30})[ \t]+(\d{1,30})[ \t]*\n")
_DECIMAL = re.compile(rb"[-+]?(\d*\.\d+|\d+\.|[\d.]+e[-+]\d+)(e[-+]?\d+)?", re.IGNORECASE)


@dataclass
class _Parsed:
    """The rows of one block. Lines are counted from the start of the block."""

    rows: np.ndarray
    lines: np.ndarray
    words: list[bytes] = field(default_factory=list)
    faults: list[tuple[int, str]] = field(default_factory=list)
    count: int = 0
    line: int = 0

    def add(self, words: bytes, count: int) -> None:
        """Accept ``count`` rows that are in place. Each of the words ends with a line feed."""
        self.lines[self.count : self.count + count] = np.arange(self.line, self.line + count)
        self.words.append(words)
        self.count += count
        self.line += count


def read_text_vectors(
    path: Path, stream: io.BufferedReader, *, past_faults: bool
) -> Iterator[Batch]:
    """Yield the rows of a text file. Without ``past_faults`` a batch ends at its first fault."""
    blocks = line_blocks(path, stream, vector_encoding(stream.peek(4)))
    first = next(blocks, b"")
    line, promised = 1, None
    if header := _HEADER.match(first):
        promised, dimension = int(header[1]), int(header[2])
        line += header[0].count(b"\n")
        first = first[header.end() :]
    else:
        dimension = _infer_dimension(path, first)
    limits.check_shape(path, promised or 0, dimension)

    found = 0
    parse = partial(parse_block, dimension=dimension, past_faults=past_faults)
    for parsed in _parse_blocks(parse, chain([first], blocks)):
        words = decode(path, b"".join(parsed.words)).split("\n")[:-1]
        faults = [(line + offset, problem) for offset, problem in parsed.faults]
        places = line + parsed.lines[: parsed.count]
        yield Batch(words, parsed.rows[: parsed.count], places, "line", faults)
        line += parsed.line
        found += parsed.count + len(faults)
    if promised is not None:
        note_count(path, promised, found)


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


def parse_block(block: bytes, compiled: bool, *, dimension: int, past_faults: bool) -> _Parsed:
    """Parse whole lines."""
    most = len(block) // (2 * dimension + 1) + 1
    parsed = _Parsed(np.empty((most, dimension), np.float32), np.empty(most, np.int64))
    if compiled:
        from hnn_dist.formats.io.compiled import scan_rows

        text, words = np.frombuffer(block, np.uint8), np.empty(len(block), np.uint8)
    at = 0
    while at < len(block) and (past_faults or not parsed.faults):
        if compiled:
            at, count, used = scan_rows(text, at, parsed.rows[parsed.count :], words)
            parsed.add(words[:used].tobytes(), count)
        if at < len(block):
            at = _parse_line(block, at, parsed)
    if len(zero := np.flatnonzero(is_zero(parsed.rows[: parsed.count]))):
        lines = block.split(b"\n")
        for row in zero:
            if any(parse_row(lines[parsed.lines[row]], dimension)[1]):
                parsed.rows[row] = np.nan  # Too small for float32, which is not the same as 0.
    return parsed


def _parse_line(block: bytes, at: int, parsed: _Parsed) -> int:
    if blank := re.compile(rb"\s*\n").match(block, at):
        parsed.line += blank[0].count(b"\n")
        return blank.end()
    end = block.index(b"\n", at)
    try:
        word, values = parse_row(block[at:end], parsed.rows.shape[1])
    except ValueError as problem:
        parsed.faults.append((parsed.line, str(problem)))
        parsed.line += 1
    else:
        with np.errstate(over="ignore"):  # The screen reports it as infinite.
            parsed.rows[parsed.count] = values
        parsed.add(word + b"\n", 1)
    return end + 1


def _parse_blocks(
    parse: Callable[[bytes, bool], _Parsed], blocks: Iterable[bytes]
) -> Iterator[_Parsed]:
    """Parse on threads, a few blocks ahead, and yield the results in order."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    threads = min(cores or 1, MAX_THREADS)
    blocks = iter(blocks)
    head = list(islice(blocks, BLOCKS_BEFORE_COMPILING + 1))
    if len(head) <= BLOCKS_BEFORE_COMPILING:
        yield from (parse(block, False) for block in head)
        return
    yield parse(head[0], True)
    pending: deque[Future[_Parsed]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for block in chain(head[1:], blocks):
            pending.append(pool.submit(parse, block, True))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def _infer_dimension(path: Path, block: bytes) -> int:
    """Return the number of values that most of the first rows have."""
    lines = block.lstrip().split(b"\n", SAMPLE_LINES)[:SAMPLE_LINES]
    rows = [fields for line in lines if (fields := line.rsplit(None, limits.MAX_DIMENSION + 1))]
    if not rows:
        raise InputError(f"{path} is empty: check the path, or download it again")
    widths = Counter(len(list(takewhile(_is_number, fields[:0:-1]))) for fields in rows)
    dimension = widths.most_common(1)[0][0]
    if dimension == 0:
        raise InputError(
            f"{path} does not hold vectors: it starts {excerpt(lines[0])}. A row must be a word "
            "and then numbers, separated by spaces, tabs or commas"
        )
    if all(_DECIMAL.fullmatch(fields[0]) for fields in rows):
        raise InputError(
            f"{path} has numbers where each row's word should be: save a bare matrix as .npy"
        )
    return dimension


def _diagnose(line: bytes, dimension: int) -> str:
    word, *fields = line.split(None, 2 * limits.MAX_DIMENSION)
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
