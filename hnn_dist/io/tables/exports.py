"""Results in the forms that other tools read."""

import csv
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from hnn_dist.data_warnings import excerpt, warn_about_data
from hnn_dist.io.npy import write_blocks
from hnn_dist.io.tables.cells import FORMULA, quote
from hnn_dist.io.tables.lexicon import Entry

ROWS_AT_ONCE = 4096

# Leading zeros, more digits than a cell shows, and what looks like a decimal, a date or a time.
_REWRITTEN = re.compile(r"0\d+|\d{12,}|\d+([-.,:/]\d+)+|\d[\d.]*[eE][-+]?\d+")
_LINE_BREAK = re.compile(r"\r\n?|\n")


def write_npy(path: Path, count: int, rows: Callable[[slice], np.ndarray]) -> None:
    """Write a float32 matrix of ``count`` rows, asking ``rows`` for a slice at a time."""
    blocks = (rows(slice(start, start + ROWS_AT_ONCE)) for start in range(0, count, ROWS_AT_ONCE))
    write_blocks(path, blocks, rows(slice(1)).shape[1])


def on_one_line(words: Sequence[str]) -> Sequence[str]:
    """Return words for a format that has one on each line and no way to quote."""
    if not _LINE_BREAK.search("".join(words)):
        return words
    broken = list(filter(_LINE_BREAK.search, words))
    warn_about_data(
        "line breaks inside words were written as spaces", excerpt(broken[0]), len(broken)
    )
    return [_LINE_BREAK.sub(" ", word) for word in words]


def write_word_list(path: Path, words: Sequence[str]) -> None:
    """Write a word on each line."""
    path.write_bytes("\n".join([*words, ""]).encode())


def write_muse(path: Path, entries: Sequence[Entry]) -> None:
    """Write a pair on each line, separated by a space, or by a tab if any word holds a space.

    MUSE knows no quoting, so only a word that could not otherwise stand in its cell is quoted.
    """
    separator = "\t" if any(re.search(r"[ \t\r\n]", e.source + e.target) for e in entries) else " "
    with path.open("w", encoding="utf-8", newline="\n") as file:
        for entry in entries:
            pair = (
                quote(w) if re.search(r'[\t\r\n]|^".*"$', w) else w
                for w in (entry.source, entry.target)
            )
            file.write(separator.join(pair) + "\n")


def write_spreadsheet(path: Path, entries: Sequence[Entry], columns: Sequence[str]) -> None:
    """Write a lexicon in which a spreadsheet runs no word as a formula."""
    rows = (
        [_inert(source), rank, _inert(target), *(f"{v:.7g}" for v in values if v is not None)]
        for source, rank, target, *values in entries
    )
    write_csv(path, columns, rows)


def write_csv(path: Path, columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Write CSV that a spreadsheet opens as UTF-8."""
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(columns)
        writer.writerows(rows)


def as_text(word: str) -> str:
    """Put an apostrophe before a word that a spreadsheet would run, or rewrite as a number."""
    return "'" + word if _REWRITTEN.fullmatch(word) else _inert(word)


def _inert(word: str) -> str:
    return "'" + word if FORMULA.match(word) else word
