"""Dictionaries, word lists and similarity sets."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hnn_dist.errors import InputError
from hnn_dist.formats.io.text import read_text
from hnn_dist.formats.tables.cells import to_number
from hnn_dist.formats.tables.reader import SCORE, SOURCE, TARGET, WEIGHT, WORD, Table
from hnn_dist.formats.tables.vocabulary import Vocabulary
from hnn_dist.notes import excerpt, gathered, note

# A file looks swapped if this many times more of its pairs match the other way round.
SWAP_RATIO = 1.5


class Pair(NamedTuple):
    """An entry of a dictionary. ``weight`` is its count or probability, and 1 if it has none."""

    source: str
    target: str
    weight: float = 1.0


@dataclass(frozen=True)
class MatchedPairs:
    """The entries of a dictionary whose words both have vectors.

    ``pairs`` has shape (p, 2) and holds distinct pairs of positions, in the order of the file.
    ``source_count`` is the number of distinct source words in the file, found or not.
    """

    pairs: np.ndarray
    source_count: int


def read_pairs(path: Path) -> list[Pair]:
    """Read a dictionary: a word and its translation on each line, and perhaps a weight."""
    with gathered():
        table = Table(path, "a pair of words", (SOURCE, TARGET), (WEIGHT, "rank", SCORE))
        rows = list(table.rows())
        if not rows:
            top = table.sample[:1]
            found = f"{table.where(top[0])} is no pair" if top else f"{path} is empty"
            raise InputError(
                f"{found}: a dictionary needs a word and its translation on each line, separated "
                "by a space, a tab, a comma or a semicolon"
            )
    return [Pair(row[1][0], row[1][1], table.weight(row)) for row in rows]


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
    matched: dict[tuple[int, int], None] = {}
    distinct: set[int | str] = set()
    unknown = []
    for entry in entries:
        source, target = sources.find(entry.source), targets.find(entry.target)
        distinct.add(entry.source if source is None else source)
        if source is None or target is None:
            unknown.append(entry)
        else:
            matched[source, target] = None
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
    return MatchedPairs(np.array(list(matched), np.int64), len(distinct))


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
    words = [cells[0] for _, cells in Table(path, "a word", (WORD,)).rows()]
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
    words = (r"w(ord)?[ _]?1", r"w(ord)?[ _]?2")
    with gathered():
        table = Table(path, "two words and a score", words, (SCORE,), required=1)
        entries = []
        for line, (first, second, text) in table.rows():
            if (score := to_number(text)) is None:
                where = table.where((line, (first, second, text)))
                raise InputError(f"{where}: the score must be a number")
            entries.append((first, second, score))
        if not entries:
            raise InputError(f"{path} is not a similarity set: a line needs two words and a score")
    return entries
