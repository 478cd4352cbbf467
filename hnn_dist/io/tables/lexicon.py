"""``lexicon.tsv``: the ranked translations of every source word.

Cells are quoted as in CSV, but only those that a CSV reader would otherwise misread.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from hnn_dist.errors import InputError
from hnn_dist.io.rendering import LineRenderer, character_bounds
from hnn_dist.io.tables.cells import quote, to_number
from hnn_dist.io.tables.header import SOURCE, TARGET
from hnn_dist.io.tables.reader import Table
from hnn_dist.io.threads import in_background, in_threads
from hnn_dist.locations import Location

COLUMNS = ("source", "rank", "target", "score", "probability", "distance", "confidence")
MEASURES = ("rank", "score", "probability")
LINES_AT_ONCE = 1 << 16

_NEEDS_QUOTES = re.compile(r'^"|[\t\r\n]')
_MAY_NEED_QUOTES = re.compile(r'["\t\r\n]')


class Entry(NamedTuple):
    """One line of a lexicon."""

    source: str
    rank: int
    target: str
    score: float
    probability: float | None
    distance: float | None = None
    confidence: float | None = None


def columns(with_probability: bool, with_confidence: bool = False) -> tuple[str, ...]:
    """Return the header of a lexicon."""
    return COLUMNS[: 4 + with_probability] + COLUMNS[5:] * with_confidence


def cell(word: str) -> str:
    """Return a word as a lexicon has it."""
    return quote(word) if _NEEDS_QUOTES.search(word) else word


def _cells(words: list[str]) -> list[str]:
    """Quote words in place. One search of them all is far quicker than a search of each."""
    if marks := [found.start() for found in _MAY_NEED_QUOTES.finditer("".join(words))]:
        for row in np.unique(np.searchsorted(character_bounds(words), marks, "right") - 1):
            words[row] = cell(words[row])
    return words


class LexiconWriter:
    """Streams search results to a lexicon. Use it as a context manager."""

    def __init__(
        self,
        path: Path,
        source_words: Sequence[str],
        target_words: Sequence[str],
        with_probability: bool,
        with_confidence: bool = False,
    ) -> None:
        self._path, self._columns = path, columns(with_probability, with_confidence)
        self._words = source_words, target_words
        self._first_target = len(source_words)
        self._first_rank = len(source_words) + len(target_words)
        self._ranks = -1

    def prepare(self, ranks: int) -> None:
        """Start to encode the words and so many ranks, which a first write would wait for."""
        texts = chain(*self._words, map(str, range(1, ranks + 1)))
        self._ranks = ranks
        self._renderer = in_background(lambda: LineRenderer(_cells(list(texts)), "\t"))

    def __enter__(self) -> Self:
        self._file = self._path.open("wb")
        self._file.write("\t".join(self._columns).encode() + b"\n")
        return self

    def __exit__(self, *failure: object) -> None:
        self._file.close()

    def write(
        self,
        source_rows: Any,
        target_indices: np.ndarray,
        scores: np.ndarray,
        *measures: np.ndarray | None,
    ) -> None:
        """Append the (r, k) results of r sources, best first.

        ``measures`` are the further columns, with None for any that the lexicon lacks. A place
        that the search left empty (a negative index or no finite score) is not written.
        """
        if isinstance(source_rows, slice):
            source_rows = range(self._first_target)[source_rows]
        sources, k = np.asarray(source_rows), target_indices.shape[1]
        if k > self._ranks:
            self.prepare(k)
        renderer = self._renderer.result()
        numbers = [scores, *(m for m in measures if m is not None)][: len(self._columns) - 3]
        step = max(LINES_AT_ONCE // max(k, 1), 1)

        def render(start: int) -> memoryview:
            part = slice(start, start + step)
            targets = target_indices[part].astype(np.int64)
            texts = (
                sources[part, None],
                self._first_rank + np.arange(k),
                self._first_target + targets,
            )
            cells = np.stack(np.broadcast_arrays(*texts), axis=-1).reshape(-1, 3)
            values = np.stack([column[part].ravel() for column in numbers], axis=-1)
            found = ((targets >= 0) & np.isfinite(scores[part])).ravel()
            if not found.all():
                cells, values = cells[found], values[found]
            return renderer.render(cells, values)

        self._file.writelines(in_threads(render, range(0, len(sources) if k else 0, step)))


def lexicon_in(folder: Location) -> Location | None:
    """Return the lexicon of an output folder, in either form, if it has one."""
    files = (folder / f"lexicon.{kind}" for kind in ("parquet", "tsv"))
    return next((file for file in files if file.exists()), None) if folder.is_dir() else None


def read_lexicon(path: Location) -> Iterator[Entry]:
    """Yield the entries of a lexicon, in the order of the file."""
    holds = "a whole line of a lexicon"
    measures = *MEASURES, *COLUMNS[5:]
    table = Table(path, holds, (SOURCE, TARGET), measures, required=2, strict=True, ranked=True)
    if not table.named or None in table.places[:4]:
        raise InputError(f"{path} is not a lexicon: its header must be {', '.join(COLUMNS[:4])}")
    for line, (source, target, rank, score, chance, distance, confidence) in table.rows():
        try:
            numbers = float(score), float(chance) if chance else None
            judged = (float(distance), float(confidence)) if confidence else (None, None)
            # This is much faster than Entry(...).
            yield tuple.__new__(Entry, (source, int(rank), target, *numbers, *judged))
        except ValueError:  # perhaps only as a spreadsheet writes numbers
            texts = score, chance, distance, confidence
            place, values = to_number(rank), list(map(to_number, texts))
            wrong = any(text and value is None for text, value in zip(texts, values, strict=True))
            if place is None or values[0] is None or wrong:
                table.reject((line, (source, rank, target, *filter(None, texts))))
            else:
                yield Entry(source, int(place), target, values[0], *values[1:])
