"""``lexicon.tsv``: the ranked translations of every source word.

Cells are quoted as in CSV, but only those that a CSV reader would otherwise misread.
"""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from hnn_dist.errors import InputError
from hnn_dist.formats.io.rendering import LineRenderer, character_bounds
from hnn_dist.formats.io.threads import in_threads
from hnn_dist.formats.tables.cells import quote, to_number
from hnn_dist.formats.tables.header import SOURCE, TARGET
from hnn_dist.formats.tables.reader import Table
from hnn_dist.locations import Location

COLUMNS = ("source", "rank", "target", "score", "probability")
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
    ) -> None:
        self._path, self._with_probability = path, with_probability
        self._words = _cells([*source_words, *target_words])
        self._first_target = len(source_words)
        self._ranks = 0

    def __enter__(self) -> Self:
        self._file = self._path.open("wb")
        self._file.write("\t".join(COLUMNS[: 4 + self._with_probability]).encode() + b"\n")
        return self

    def __exit__(self, *failure: object) -> None:
        self._file.close()

    def write(
        self,
        source_rows: Any,
        target_indices: np.ndarray,
        scores: np.ndarray,
        probabilities: np.ndarray | None = None,
    ) -> None:
        """Append the (r, k) results of r sources, best first.

        A place that the search left empty (a negative index or no finite score) is not written.
        """
        if isinstance(source_rows, slice):
            source_rows = range(self._first_target)[source_rows]
        sources, k = np.asarray(source_rows), target_indices.shape[1]
        if k > self._ranks:
            self._ranks = k
            self._renderer = LineRenderer([*self._words, *map(str, range(1, k + 1))], "\t")
        numbers: Any = [scores, probabilities] if self._with_probability else [scores]
        step = max(LINES_AT_ONCE // max(k, 1), 1)

        def render(start: int) -> memoryview:
            part = slice(start, start + step)
            targets = target_indices[part].astype(np.int64)
            columns = (
                sources[part, None],
                len(self._words) + np.arange(k),
                self._first_target + targets,
            )
            cells = np.stack(np.broadcast_arrays(*columns), axis=-1).reshape(-1, 3)
            values = np.stack([column[part].ravel() for column in numbers], axis=-1)
            found = ((targets >= 0) & np.isfinite(scores[part])).ravel()
            if not found.all():
                cells, values = cells[found], values[found]
            return self._renderer.render(cells, values)

        self._file.writelines(in_threads(render, range(0, len(sources) if k else 0, step)))


def read_lexicon(path: Location) -> Iterator[Entry]:
    """Yield the entries of a lexicon, in the order of the file."""
    holds = "a whole line of a lexicon"
    table = Table(path, holds, (SOURCE, TARGET), MEASURES, required=2, strict=True, ranked=True)
    if not table.named or None in table.places[:4]:
        raise InputError(f"{path} is not a lexicon: its header must be {', '.join(COLUMNS[:4])}")
    for line, (source, target, rank, score, chance) in table.rows():
        try:
            entry = source, int(rank), target, float(score), float(chance) if chance else None
            yield tuple.__new__(Entry, entry)  # much faster than Entry(...)
        except ValueError:  # perhaps only as a spreadsheet writes numbers
            place, value, probability = map(to_number, (rank, score, chance))
            if place is None or value is None or (chance and probability is None):
                table.reject((line, (source, rank, target, score, chance)))
            else:
                yield Entry(source, int(place), target, value, probability)
