"""Bilingual dictionaries, word lists, word weights and word-similarity sets."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hnn_dist.data_warnings import excerpt, gathered, warn_about_data
from hnn_dist.errors import InputError
from hnn_dist.io.npy import read_array
from hnn_dist.io.parquet import find_parts
from hnn_dist.io.tables.cells import Picked, to_number
from hnn_dist.io.tables.reader import (
    SOURCE,
    TARGET,
    WEIGHT,
    WORD,
    Column,
    Table,
    warn_about_columns,
)
from hnn_dist.io.tables.vocabulary import Vocabulary
from hnn_dist.io.text import read_text
from hnn_dist.locations import Location

# A file looks swapped if this many times more of its pairs match the other way round.
SWAP_RATIO = 1.5
# A seed pair needs this share of the best weight of its source, and this probability.
LEAST_SHARE = 0.5
LEAST_PROBABILITY = 0.1
# What Moses and fast_align link a word to when it has no translation.
_NO_WORD = ("NULL", "<eps>")
# Between translations in one cell. It is not in 1,000 or km/h.
_OR = re.compile(r"\s*[;|]\s*|\s*,\s+|(?<=[^\W\d]),|\s+/\s+|(?<=\w{3})/(?=\w{3})")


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
    ``unanswered`` holds the sources that have a vector while none of their translations has.
    """

    pairs: np.ndarray
    source_count: int
    unanswered: np.ndarray


def read_pairs(path: Location) -> list[Pair]:
    """Read a dictionary: a word and its translations on each line, and perhaps a weight.

    Every weight is positive. A lexicon gives its first ranks, or all that have a probability.
    """
    return _read_dictionary(path, weigh_ranks=True)


def _read_dictionary(path: Location, *, weigh_ranks: bool, seed: bool = False) -> list[Pair]:
    with gathered():
        table = Table(path, "a pair of words", (SOURCE, TARGET), (WEIGHT, "rank"))
        _, _, weight, rank = table.places
        if weight is not None and rank is not None and table.header[weight].lower() == "score":
            weight = None  # A lexicon's scores only rank, and may be negative.
        rows = list(table.rows(None if table.spaced else _further_translations(table)))
        if not rows:
            top = table.sample[:1]
            found = f"{table.where(top[0])} is no pair" if top else f"{path} is empty"
            raise InputError(
                f"{found}: a dictionary needs a word and its translation on each line, separated "
                "by a space, a tab, a comma, a semicolon or bars"
            )
        if rank is not None and (weight is None or not weigh_ranks):
            rows = _first_ranks(table, rows)
        pairs = list(_pairs(table, rows, weighted=weight is not None))
        if not pairs:
            raise InputError(f"every pair of {path} has the weight 0 or NULL: check its columns")
    return _likely(path, pairs, ranked=rank is not None) if seed and weight is not None else pairs


def _further_translations(table: Table) -> list[Column]:
    """Return the columns after the target that are headed like it, or that vary as words do."""
    target = table.places[1] or 0
    stem = "".join(table.header[target : target + 1]).rstrip("0123456789 _").lower()
    found = []
    for column in table.spare:
        words = {cell for cell in column.cells if " " not in cell}
        varied = not column.heading and 4 * len(words) > 3 * len(column.cells)
        alike = stem and column.heading.lower().startswith(stem)
        if column.place > target and not column.numeric and (varied or alike):
            found.append(column)
    warn_about_columns("further columns of words were read as translations", table.path, found)
    return found


def _first_ranks(table: Table, rows: list[Picked]) -> list[Picked]:
    ranks = [to_number(cells[3]) or 0 for _, cells in rows]
    best: dict[str, float] = {}
    for (_, cells), rank in zip(rows, ranks, strict=True):
        best[cells[0]] = min(rank, best.get(cells[0], rank))
    kept = [row for row, rank in zip(rows, ranks, strict=True) if rank == best[row[1][0]]]
    if lower := len(rows) - len(kept):
        warn_about_data(
            "only the first rank of a lexicon was used", f"{table.path}: {lower:,} lines left out"
        )
    return kept


def _pairs(table: Table, rows: list[Picked], *, weighted: bool) -> Iterator[Pair]:
    for row in rows:
        source, first, _, _, *others = row[1]
        weight = table.weight(row) if weighted else 1.0
        if weight < 0:
            raise InputError(
                f"{table.where(row)} has a negative weight: give counts or probabilities, not "
                "their logarithms, or remove the column"
            )
        for target in filter(None, (first, *others)):
            # In a list that is all in capitals, NULL is the German word.
            if (source in _NO_WORD or target in _NO_WORD) and (
                weighted or not (source + target).isupper()
            ):
                warn_about_data(
                    "pairs with an aligner's NULL for a word were left out", table.where(row)
                )
            elif weight:
                yield Pair(source, target, weight)
            else:
                warn_about_data("pairs of weight 0 were left out", table.where(row))


def _likely(path: Location, pairs: list[Pair], *, ranked: bool) -> list[Pair]:
    """Drop the low-weight pairs, since a mapping takes every seed pair to be correct."""
    best: dict[str, float] = {}
    for source, _, weight in pairs:
        best[source] = max(weight, best.get(source, 0))
    probabilities = not ranked and 0.5 <= max(best.values()) <= 1
    floor = LEAST_PROBABILITY if probabilities else 0
    least = {source: max(LEAST_SHARE * weight, floor) for source, weight in best.items()}
    unlikely = [pair for pair in pairs if pair.weight < least[pair.source]]
    if unlikely:
        example = f"{path}: {excerpt('{} {} {:g}'.format(*unlikely[0]))}"
        warn_about_data("improbable translations were left out of the seed", example, len(unlikely))
    return [pair for pair in pairs if pair.weight >= least[pair.source]]


def alternatives(cell: str, words: Vocabulary, where: object) -> list[str]:
    """Read a cell such as ``haus, heim`` as several translations, unless it is a word itself."""
    parts = [] if cell.isalpha() else list(filter(None, _OR.split(cell)))
    known = len(parts) > 1 and any(words.find(part) is not None for part in parts)
    if not known or words.find(cell) is not None:
        return [cell]
    warn_about_data("a cell was split into several translations", f"{where}: {excerpt(cell)}")
    return parts


def match_dictionary(
    path: Location,
    source_words: Sequence[str] | Vocabulary,
    target_words: Sequence[str] | Vocabulary,
    *,
    seed: bool = True,
) -> MatchedPairs:
    """Read a dictionary and find its words. Refuse one that is empty, useless or swapped.

    Of a lexicon only the first ranks count. A ``seed`` also loses its improbable translations.
    Pass a :class:`Vocabulary` to index the same words only once for several dictionaries.
    """
    sources, targets = (
        words if isinstance(words, Vocabulary) else Vocabulary(words)
        for words in (source_words, target_words)
    )
    entries = [
        Pair(source, word, weight)
        for source, cell, weight in _read_dictionary(path, weigh_ranks=False, seed=seed)
        for word in alternatives(cell, targets, path)
    ]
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
                f"the vectors have words like {sources.example()} and {targets.example()}. Check "
                "their form, the languages, and --max-words"
            )
        kind = "dictionary pairs with a word that has no vector were left out"
        warn_about_data(kind, f"{path}: {example}", len(unknown))
    pairs = np.array(list(matched), np.int64)
    found = np.array([source for source in distinct if isinstance(source, int)])
    return MatchedPairs(pairs, len(distinct), np.setdiff1d(found, pairs[:, 0]))


def _refuse_swapped(
    path: Location, entries: list[Pair], forward: int, sources: Vocabulary, targets: Vocabulary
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


def read_word_list(path: Location) -> list[str]:
    """Read a word or phrase from each line, or from the first column of a table."""
    words = [cells[0] for _, cells in Table(path, "a word", (WORD,)).rows()]
    if not words:
        raise InputError(f"{path} is empty: a word list needs a word on each line")
    return words


def read_row_names(path: Location, count: int) -> list[str]:
    """Read names for the ``count`` rows of an array.

    A file with just that many lines is taken as it stands, but for a column of counts or of row
    numbers, so a name may be a sentence. Any other is read as a word list.
    """
    names = _row_names(path, count)
    if "\ufeff" not in "".join(names):
        return names
    # It is the mark of a file that was joined on, unless the name needs it to be distinct.
    taken = {"", *names}
    return [name if (bare := name.removeprefix("\ufeff")) in taken else bare for name in names]


def _row_names(path: Location, count: int) -> list[str]:
    lines = [] if find_parts(path) else read_text(path, verbatim=True).split("\n")[:-1]
    while len(lines) > count and not lines[-1].strip(" \t"):
        lines.pop()
    if len(lines) == count:
        counted = [re.fullmatch(r"([^ \t]+)[ \t,;]\d+ *", line) for line in lines]
        if all(counted) and len({match[1] for match in counted if match}) == count > 1:
            return [match[1] for match in counted if match]
        numbered = (re.match(r'"?(\d+)"?[\t,;]', line) for line in lines)
        steps = {int(match[1]) - row if match else None for row, match in enumerate(numbered)}
        if count == 1 or steps not in ({0}, {1}):
            return [line.strip(" \t") or line for line in lines]
    words = read_word_list(path)
    if len(words) != count:
        raise InputError(
            f"{path} has {len(words):,} words for {count:,} vectors: it needs one line a vector"
        )
    return words


def read_similarities(path: Location) -> list[tuple[str, str, float]]:
    """Read two words and a score from each line. The score is the first column of numbers."""
    words = (r"w(ord)?[ _]?1", r"w(ord)?[ _]?2")
    with gathered():
        table = Table(path, "two words and a score", words, ("scores?|sim(ilarity)?",), required=1)
        entries = []
        for line, (first, second, text) in table.rows():
            if (score := to_number(text)) is None:
                where = table.where((line, (first, second, text)))
                raise InputError(f"{where}: the score must be a number")
            entries.append((first, second, score))
        if not entries:
            raise InputError(f"{path} is not a similarity set: a line needs two words and a score")
    return entries


def read_weights(path: Location, words: Sequence[str]) -> np.ndarray:
    """Return the weight of each of ``words``. One that the file lacks gets the smallest."""
    if path.suffix.lower() == ".npy":
        return read_array(path)
    vocabulary, weights = Vocabulary(words), np.zeros(len(words))
    holds = "a word and a positive number, such as 1200 or 0.5"
    table = Table(path, holds, (WORD,), (WEIGHT,), required=1, strict=True)
    for entry in table.rows():
        if (weight := table.weight(entry)) <= 0:
            table.reject(entry)
        elif (row := vocabulary.find(entry[1][0])) is not None:
            weights[row] += weight
    missing = np.flatnonzero(weights == 0)
    if len(missing) == len(words):
        raise InputError(
            f"{path} has no word of the vectors, which have words like {vocabulary.example()}: "
            "check that it is for this side"
        )
    if len(missing):
        example = f"{path}: {excerpt(words[missing[0]])}"
        warn_about_data("a word with no weight gets the smallest one", example, len(missing))
        weights[missing] = weights[weights > 0].min()
    return weights
