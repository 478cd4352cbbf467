"""Vectors in word2vec's binary format: a text header, then each word, a space and its floats."""

import io
import re
from collections.abc import Iterator

import numpy as np

from hnn_dist.data_warnings import excerpt
from hnn_dist.errors import InputError
from hnn_dist.io.text import decode, stated_encoding
from hnn_dist.io.vectors.batches import Batch, batch_rows, note_count
from hnn_dist.locations import Location

MAX_WORD_BYTES = 64 << 10

_HEADER = re.compile(rb"(\d{1,30}) (\d{1,30}) ?\r?\n")
_NUMBER = rb"[ \t]++(?:[-+.,\deE]++|-?nan|-?inf)"
_NOT_ASCII_TEXT = re.compile(rb"[^\t\n\r -~]")


def is_binary(head: bytes) -> bool:
    """Say whether a file that starts with ``head`` is word2vec binary, as opposed to text."""
    header = _HEADER.match(head)
    if not header:
        return False
    dimension, body = int(header[2]), head[header.end() :].lstrip()
    # Words may be any bytes, and a row may be damaged. But floats all but never end a line with
    # two numbers in text.
    numbers, lines = (1, 1) if dimension == 1 else (2, 3)
    ending = re.compile(_NUMBER * numbers + rb"\s*$")
    if any(ending.search(line[-200:]) for line in body.splitlines()[:lines]):
        return False
    return bool(_NOT_ASCII_TEXT.search(body.partition(b" ")[2][: 4 * dimension + 256]))


def read_binary_vectors(path: Location, stream: io.BufferedReader) -> Iterator[Batch]:
    """Yield the rows of a file that :func:`is_binary` accepted."""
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
        yield Batch(names, rows, found + 1 + np.arange(len(rows)))
        found += len(rows)
        if len(rest) > MAX_WORD_BYTES + 4 * dimension + 2:
            raise InputError(
                f"{path}, row {found + 1}: no word and {dimension} binary floats start here. "
                "The file is damaged, or its header is wrong: download it again"
            )
    if rest.strip():
        fault = (found + 1, f"{excerpt(rest.split()[0])} is cut short")
        yield Batch([], np.empty((0, dimension), np.float32), np.arange(0), faults=[fault])
    note_count(path, promised, found)
