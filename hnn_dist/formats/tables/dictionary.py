"""Dictionaries, word lists and similarity sets."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import mode
from typing import NamedTuple

import numpy as np

from hnn_dist.errors import InputError
from hnn_dist.formats.io.text import read_text
from hnn_dist.formats.tables.reader import Row, Table, read_table, to_number
from hnn_dist.formats.tables.vocabulary import Vocabulary
from hnn_dist.notes import excerpt, gathered, note

# A file looks swapped if this many times more of its pairs match the other way round.
SWAP_RATIO = 1.5
_WEIGHT_HEADINGS = ("probability", "weight", "count")


class Pair(NamedTuple):
    """An entry of a dictionary. ``weight`` is its count or probability, and 1 if it has none."""

    source: str
    target: str
    weight: float = 1.0


@dataclass(frozen=True)
class MatchedPairs:
    """The entries of a dictionary whose words both have vectors.

    ``pairs`` has shape (p, 2) and holds distinct pairs of positions, in the order of the file.
    ``weights`` has the weight of each one's first entry. ``source_count`` is the number of distinct
    source words in the file, found or not.
    """

    pairs: np.ndarray
    source_count: int
    weights: np.ndarray


def read_pairs(path: Path) -> list[Pair]:
    """Read a dictionary: a word and its translation on each line, and perhaps a weight."""
    with gathered():
        table = read_table(path, words=2)
        source, target, weight = _columns(table)
        widest = max(len(table.header), 3 if weight else 2) if table.spaced else math.inf
        rows = []
        for row in table.rows:
            cells = row.cells
            if max(source, target) < len(cells) <= widest and cells[source] and cells[target]:
                rows.append(row)
            else:
                note("lines that are not a pair of words were skipped", table.where(row))
        if not rows:
            found = f"{table.where(table.rows[0])} is no pair" if table.rows else f"{path} is empty"
            raise InputError(
                f"{found}: a dictionary needs a word and its translation on each line, separated "
                "by a space, a tab, a comma or a semicolon"
            )
    weights = _weights(table, rows, weight) if weight else [1.0] * len(rows)
    return [
        Pair(row.cells[source], row.cells[target], value)
        for row, value in zip(rows, weights, strict=True)
    ]


def _weights(table: Table, rows: list[Row], column: int) -> list[float]:
    texts = [row.cells[column] if column < len(row.cells) else "1" for row in rows]
    # 1,200 is a decimal only in the company of others that cannot be thousands.
    unclear = all(re.fullmatch(r"[1-9]\d{0,2},\d{3}", text) for text in texts if "," in text)
    weights = []
    for row, text in zip(rows, texts, strict=True):
        weight = to_number(text)
        if weight is None or (unclear and "," in text):
            raise InputError(
                f"{table.where(row)}: the weight {excerpt(text)} must be a number, written with "
                "no thousands separator"
            )
        weights.append(weight)
    return weights


def _columns(table: Table) -> tuple[int, int, int | None]:
    """Return the columns of the source, the target and the weight."""
    header = table.header
    if "source" in header and "target" in header:
        weight = next((header.index(name) for name in _WEIGHT_HEADINGS if name in header), None)
        return header.index("source"), header.index("target"), weight
    weighted = sum(len(row.cells) > 2 and to_number(row.cells[2]) is not None for row in table.rows)
    return 0, 1, 2 if 2 * weighted > len(table.rows) else None


def match_dictionary(
    path: Path,
    source_words: Sequence[str] | Vocabulary,
    target_words: Sequence[str] | Vocabulary,
) -> MatchedPairs:
    """Read a dictionary and find its words. Refuse one that is empty, useless or swapped.

    Pass a :class:`Vocabulary` to index the same words only once for several dictionaries.
    """
    sources, targets = (
        words if isinstance(words, Vocabulary) else Vocabulary(words)
        for words in (source_words, target_words)
    )
    entries = read_pairs(path)
    matched: dict[tuple[int, int], float] = {}
    distinct: set[int | str] = set()
    unknown = []
    for entry in entries:
        source, target = sources.find(entry.source), targets.find(entry.target)
        distinct.add(entry.source if source is None else source)
        if source is None or target is None:
            unknown.append(entry)
        else:
            matched.setdefault((source, target), entry.weight)
    if unknown:
        _refuse_swapped(path, entries, len(entries) - len(unknown), sources, targets)
        example = excerpt(f"{unknown[0].source} {unknown[0].target}")
        if not matched:
            raise InputError(
                f"{path} has no pair whose words both have vectors (its first is {example}): "
                "check the languages, and --max-words"
            )
        kind = "dictionary pairs with a word that has no vector were left out"
        note(kind, f"{path}: {example}", len(unknown))
    weights = np.array(list(matched.values()))
    return MatchedPairs(np.array(list(matched), np.int64), len(distinct), weights)


def _refuse_swapped(
    path: Path, entries: list[Pair], forward: int, sources: Vocabulary, targets: Vocabulary
) -> None:
    if SWAP_RATIO * forward >= len(entries):
        return
    backward = sum(
        sources.find(entry.target) is not None and targets.find(entry.source) is not None
        for entry in entries
    )
    if backward > SWAP_RATIO * forward + min(forward, 2):
        raise InputError(
            f"the columns of {path} look swapped: {forward:,} of its {len(entries):,} pairs have "
            f"vectors as they stand, and {backward:,} the other way round. Put the source "
            "language first, or swap the two files of vectors"
        )


def read_word_list(path: Path) -> list[str]:
    """Read a word or phrase from each line, or from the first column of a table."""
    table = read_table(path, words=1)
    if table.spaced:
        counted = all(len(row.cells) > 1 and row.cells[-1].isdigit() for row in table.rows)
        words = [" ".join(row.cells[:-1] if counted else row.cells) for row in table.rows]
    else:
        words = [row.cells[0] for row in table.rows if row.cells[0]]
        wide = [row for row in table.rows if None in map(to_number, row.cells[1:])]
        if wide:
            note("only the first column of a word list was read", table.where(wide[0]), len(wide))
    if not words:
        raise InputError(f"{path} is empty: a word list needs a word on each line")
    return words


def read_row_names(path: Path, count: int) -> list[str]:
    """Read names for the ``count`` rows of an array.

    A file with just that many lines is taken as it stands, but for a column of counts, so a name
    may be a sentence. Any other is read as a word list.
    """
    lines = read_text(path).split("\n")[:-1]
    while len(lines) > count and not lines[-1].strip(" \t"):
        lines.pop()
    if len(lines) == count:
        counted = [re.fullmatch(r"([^ \t]+)[ \t,;]\d+ *", line) for line in lines]
        if all(counted) and len({match[1] for match in counted if match}) == count > 1:
            return [match[1] for match in counted if match]
        return [line.strip(" \t") or line for line in lines]
    words = read_word_list(path)
    if len(words) != count:
        raise InputError(
            f"{path} has {len(words):,} words for {count:,} vectors: it needs one line a vector"
        )
    return words


def read_similarities(path: Path) -> list[tuple[str, str, float]]:
    """Read two words and a score from each line. The score is the first column of numbers."""
    with gathered():
        table = read_table(path, words=2, numbers=1)
        numeric = [_number_columns(row) for row in table.rows]
        column = mode([min(columns) for columns in numeric if columns] or [2])
        entries = []
        for row, columns in zip(table.rows, numeric, strict=True):
            if column in columns and all(row.cells[:2]):
                entries.append((row.cells[0], row.cells[1], columns[column]))
            elif columns or len(row.cells) <= column:
                note("lines that are not two words and a score were skipped", table.where(row))
            else:
                raise InputError(f"{table.where(row)}: the score must be a number")
        if not entries:
            raise InputError(f"{path} is not a similarity set: a line needs two words and a score")
    return entries


def _number_columns(row: Row) -> dict[int, float]:
    numbers = enumerate(map(to_number, row.cells[2:]), 2)
    return {column: number for column, number in numbers if number is not None}
