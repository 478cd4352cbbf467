"""Tables of pairs: bilingual dictionaries, labelled pairs of ids and word-similarity sets."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import NamedTuple

import numpy as np

from hnn_dist.data_warnings import excerpt, gathered, warn_about_data
from hnn_dist.errors import InputError
from hnn_dist.io.tables.cells import Row, to_number
from hnn_dist.io.tables.columns import (
    ID,
    LABEL,
    NO_COLUMN,
    RANK,
    SCORE,
    SOURCE,
    TARGET,
    WEIGHT,
    Column,
)
from hnn_dist.io.tables.table import Source, Table, open_table
from hnn_dist.io.tables.vocabulary import Vocabulary

# A file looks swapped if this many times more of its pairs match the other way round.
SWAP_RATIO = 1.5
# A seed pair needs this share of the best weight of its source, and this probability.
LEAST_SHARE = 0.5
LEAST_PROBABILITY = 0.1
# What Moses and fast_align link a word to when it has no translation.
_NO_WORD = ("NULL", "<eps>")
_NO_PAIR = {"", *_NO_WORD}
# Between translations in one cell. It is not in 1,000 or km/h.
_OR = re.compile(r"\s*[;|]\s*|\s*,\s+|(?<=[^\W\d]),|\s+/\s+|(?<=\w{3})/(?=\w{3})")
_THOUSANDS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
TRUTH = dict.fromkeys(("true", "t", "yes", "y", "match", "correct"), 1) | dict.fromkeys(
    ("false", "f", "no", "n", "non-match", "nonmatch", "no match", "no_match", "incorrect"), 0
)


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


def pair_columns(table: Table) -> tuple[Column, list[Column]]:
    """Return the column of the sources, and those of the targets."""
    sources, targets = table.stated(SOURCE)[:1] or table.named(SOURCE), table.named(TARGET)
    if not (sources and targets):
        free = table.others(*sources, *targets, *table.named(WEIGHT), *table.named(LABEL))
        wanted = 2 - bool(sources) - bool(targets)
        names = [column for column in free if column.is_name]
        texts = [column for column in names if column.kind == "text"]
        # Whole numbers after two words are counts, but beside two ids they could be anything.
        counted = len(texts) == 2 and len(names) == 3
        counted = counted and (
            names[:2] == texts or (names[0].usual_place(ID) == 0 and names[0].is_number)
        )
        found = texts if counted else names if len(names) >= wanted else free
        if len(table.columns) == 2 and not table.named(WEIGHT):
            found = [column for column in table.columns if column not in sources + targets]
        if len(found) != wanted:
            raise table.unclear(SOURCE, TARGET)
        sources, targets = sources or found[:1], targets or found[-1:]
    unheaded = [c for c in table.others(*sources, *targets) if c.kind == "text" and not c.heading]
    if len(sources) > 1 or sources[0] in targets or (unheaded and not table.stated(TARGET)):
        raise table.unclear(SOURCE, TARGET)
    return sources[0], targets


def _weight_column(table: Table, words: list[Column], label: Column | None) -> Column | None:
    """Return the column of the weights of pairs, if there is one."""
    if found := table.named(WEIGHT):
        # A lexicon's scores only rank, and may be negative.
        only_ranks = table.named(RANK) and found[0].heading.lower() == "score"
        return None if only_ranks and not table.stated(WEIGHT) else table.pick(WEIGHT, ())
    if NO_COLUMN in WEIGHT.stated:
        return None
    free = [c for c in table.others(*words, label, *table.named(RANK)) if c.usual_place(ID) is None]
    numbers = [column for column in free if column.is_number]
    # A header that names the pair would name a weight too. Labels must never be passed over.
    is_named = bool(table.named(SOURCE) and table.named(TARGET))
    labels = [c for c in free if {_to_label(cell) for cell in c.cells} in ({0}, {0, 1})]
    is_unclear = numbers[1:] or any(re.search(r"[^\dV]", column.heading) for column in numbers)
    if (labels and not label and (is_named or labels != numbers)) or (is_unclear and not is_named):
        remedy = f"name the weights or labels with --weight-column, or give it `{NO_COLUMN}`"
        raise table.refusal("has columns that may be weights or labels of its pairs", remedy)
    return None if is_named or not numbers else numbers[0]


def _to_label(text: str) -> float | None:
    number = TRUTH.get(text.lower(), to_number(text))
    return None if number is None else number > 0


def to_weight(table: Table, column: Column, row: Row, text: str) -> float:
    """Parse a weight. 1,200 is a decimal only beside others that must be, as is 1.200 in counts."""
    weight = TRUTH.get(text.lower(), to_number(text))
    if _THOUSANDS.fullmatch(text):
        clear = (cell for cell in column.cells if not _THOUSANDS.fullmatch(cell))
        counts = (cell.isdigit() and len(cell) == 3 for cell in column.cells)
        if not any(text[-4] in cell for cell in clear) and (
            text[-4] == "," or table.delimiter == ";" or any(counts)
        ):
            weight = None
    if weight is None:
        raise InputError(
            f"{table.where(row)}: the weight {excerpt(text)} must be a number, written with no "
            "thousands separator"
        )
    return weight


def read_pairs(path: Source) -> list[Pair]:
    """Read a dictionary: a word and its translations in each row, and perhaps a weight or a label.

    Every weight is positive. A lexicon gives its first ranks, or all that have a probability.
    """
    return _read_dictionary(_open_pairs(path), weigh_ranks=True)


def _open_pairs(path: Source) -> Table:
    table = open_table(path, (SOURCE, TARGET, WEIGHT), 2)
    if len(table.columns) < 2 or not any(column.cells for column in table.columns):
        top = next(iter(table.records), None)
        found = f"{table.where(top)} is no pair" if top else f"{table.name} is empty"
        raise InputError(
            f"{found}: a dictionary needs a word and its translation on each line, separated by a "
            "space, a tab, a comma, a semicolon or bars"
        )
    return table


def _read_dictionary(table: Table, *, weigh_ranks: bool, seed: bool = False) -> list[Pair]:
    source, targets = pair_columns(table)
    words = [source, *targets]
    label = next((c for c in table.named(LABEL) if c not in words), None)
    label = None if NO_COLUMN in WEIGHT.stated else label
    weight, rank = _weight_column(table, words, label), next(iter(table.named(RANK)), None)
    if rank is None:
        table.warn_of_unused(*words, weight, label)
    with gathered():
        entries = list(_entries(table, words, weight, rank, label))
    if not entries:
        raise InputError(
            f"every pair of {table.name} has the weight 0, the label 0, NULL or an empty side: "
            "check its columns"
        )
    if rank and not label and (weight is None or not weigh_ranks):
        entries = _first_ranks(table, entries)
    pairs = [pair for pair, _ in entries]
    return _likely(table.name, pairs, ranked=bool(rank)) if seed and weight else pairs


def _entries(
    table: Table,
    words: list[Column],
    weights: Column | None,
    ranks: Column | None,
    labels: Column | None,
) -> Iterator[tuple[Pair, float]]:
    """Yield the pairs that are matches, each with its rank, or 0."""
    is_plain = len(words) == 2 and not (weights or ranks or labels)
    for row, cells in table.rows(words, (weights, ranks, labels)):
        if is_plain and cells and cells[0] not in _NO_PAIR and cells[1] not in _NO_PAIR:
            yield Pair(cells[0], cells[1]), 0
            continue
        if not (cells and cells[0] and any(cells[1:-3])):
            table.skip(row, "a pair of words")
            continue
        source, *targets, text, rank, label = cells
        if labels and not (is_match := _to_label(label)):
            if is_match is None and label:
                raise InputError(
                    f"{table.where(row)}: the label {excerpt(label)} must be 1 for a match or 0. "
                    f"To ignore the labels, give --weight-column `{NO_COLUMN}`"
                )
            warn_about_data(
                "pairs that are not labelled as matches were left out", table.where(row)
            )
            continue
        if weights and not text:
            raise InputError(
                f"{table.where(row)} has no weight: fill it in, or ignore the weights with "
                f"--weight-column {NO_COLUMN}"
            )
        weight = to_weight(table, weights, row, text) if weights else 1.0
        if weight < 0:
            raise InputError(
                f"{table.where(row)} has a negative weight: give counts or probabilities, not "
                "their logarithms, or remove the column"
            )
        for target in filter(None, targets):
            # In a list that is all in capitals, NULL is the German word.
            is_null = source in _NO_WORD or target in _NO_WORD
            if is_null and not ranks and (weights or not (source + target).isupper()):
                kind = "pairs with an aligner's NULL for a word were left out"
                warn_about_data(kind, table.where(row))
            elif weight:
                yield Pair(source, target, weight), (to_number(rank) or 0) if rank else 0
            else:
                warn_about_data("pairs of weight 0 were left out", table.where(row))


def _first_ranks(table: Table, entries: list[tuple[Pair, float]]) -> list[tuple[Pair, float]]:
    best: dict[str, float] = {}
    for pair, rank in entries:
        best[pair.source] = min(rank, best.get(pair.source, rank))
    kept = [(pair, rank) for pair, rank in entries if rank == best[pair.source]]
    if lower := len(entries) - len(kept):
        example = f"{table.name}: {lower:,} lines left out"
        warn_about_data("only the first rank of a lexicon was used", example)
    return kept


def _likely(path: object, pairs: list[Pair], *, ranked: bool) -> list[Pair]:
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
    path: Source,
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
    table = _open_pairs(path)
    path = table.name
    left, right = [], []
    for source, cell, _ in _read_dictionary(table, weigh_ranks=False, seed=seed):
        for word in alternatives(cell, targets, path):
            left.append(source)
            right.append(word)
    rows = np.column_stack([sources.find_all(left), targets.find_all(right)])
    known, has_source = (rows >= 0).all(axis=1), rows[:, 0] >= 0
    if len(unknown := np.flatnonzero(~known)):
        _refuse_swapped(path, left, right, int(known.sum()), sources, targets)
        example = excerpt(f"{left[unknown[0]]} {right[unknown[0]]}")
        if not known.any():
            raise InputError(
                f"{path} has no pair whose words both have vectors (its first is {example}): "
                f"the vectors have words like {sources.example()} and {targets.example()}. Check "
                "their form, the languages, and --max-words"
            )
        kind = "dictionary pairs with a word that has no vector were left out"
        warn_about_data(kind, f"{path}: {example}", len(unknown))
    pairs, found = rows[known], np.unique(rows[has_source, 0])
    pairs = pairs[np.sort(np.unique(pairs @ [len(targets.words), 1], return_index=True)[1])]
    count = len(found) + len(set(compress(left, (~has_source).tolist())))
    return MatchedPairs(pairs, count, np.setdiff1d(found, pairs[:, 0]))


def _refuse_swapped(
    path: object,
    left: list[str],
    right: list[str],
    forward: int,
    sources: Vocabulary,
    targets: Vocabulary,
) -> None:
    if SWAP_RATIO * forward >= len(left):
        return
    is_source = (sources.find_all(right) >= 0).tolist()
    backward = int((targets.find_all(list(compress(left, is_source))) >= 0).sum())
    if backward > SWAP_RATIO * forward + min(forward, 2):
        raise InputError(
            f"the columns of {path} look swapped: {forward:,} of its {len(left):,} pairs have "
            f"vectors as they stand, and {backward:,} the other way round. Put the source "
            "language first, or swap the two files of vectors"
        )


def read_similarities(path: Source) -> list[tuple[str, str, float]]:
    """Read two words and a score from each row."""
    table = open_table(path, (SOURCE, TARGET, SCORE), 3)
    if not any(column.is_number for column in table.columns) or len(table.columns) < 3:
        raise InputError(
            f"{table.name} is not a similarity set: a line needs two words and a score"
        )
    first, (second, *_) = pair_columns(table)
    scores = table.pick(SCORE, [c for c in table.others(first, second) if c.is_number])
    table.warn_of_unused(first, second, scores)
    entries = []
    with gathered():
        for row, cells in table.rows((first, second), (scores,)):
            if not (cells and all(cells)):
                table.skip(row, "two words and a score")
            elif (score := to_number(cells[2])) is None:
                raise InputError(f"{table.where(row)}: the score must be a number")
            else:
                entries.append((cells[0], cells[1], score))
    if not entries:
        raise InputError(f"{table.name} has no line with two words and a score")
    return entries
