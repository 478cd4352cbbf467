"""A weight for each word: lines of ``word weight``, or a ``.npy`` with one number a row."""

import csv
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from hnn_dist.errors import InputError
from hnn_dist.formats.io.text import read_lines
from hnn_dist.formats.tables.vocabulary import Vocabulary
from hnn_dist.notes import excerpt, note


def read_weights(path: Path, words: Sequence[str]) -> np.ndarray:
    """Return the weight of each of ``words``. One that the file lacks gets the smallest."""
    if path.suffix.lower() == ".npy":
        return _read_array(path)
    vocabulary, weights = Vocabulary(words), np.zeros(len(words))
    for word, weight in _entries(path):
        row = vocabulary.find(word)
        if row is not None:
            weights[row] += weight
    missing = np.flatnonzero(weights == 0)
    if len(missing) == len(words):
        raise InputError(f"{path} has no word of the vectors: check that it is for this side")
    if len(missing):
        example = f"{path}: {excerpt(words[missing[0]])}"
        note("a word with no weight gets the smallest one", example, len(missing))
        weights[missing] = weights[weights > 0].min()
    return weights


def _entries(path: Path) -> Iterator[tuple[str, float]]:
    lines = ((n, line) for n, line in enumerate(read_lines(path), 1) if line.strip(" \t,"))
    for position, (number, line) in enumerate(lines):
        entry = _entry(line)
        if entry is None and position == 0:  # a header
            continue
        if entry is None or not 0 < entry[1] < math.inf:
            raise InputError(
                f"{path}, line {number}: {excerpt(line)} is not a word, then a space, tab or "
                "comma, then a positive number such as 1200 or 0.5: correct or remove the line"
            )
        yield entry


def _entry(line: str) -> tuple[str, float] | None:
    with suppress(ValueError):
        word, weight = line.replace("\t", " ").strip(" ").rsplit(" ", 1)
        return word.rstrip(" "), float(weight)
    with suppress(ValueError, csv.Error):
        word, weight = next(csv.reader([line.rstrip(",")]))
        # "york 1,000" and "york;0,5" would split in the middle of their number.
        if not re.search(r"[ \t;][\d.]+$", word):
            return word, float(weight)
    return None


def _read_array(path: Path) -> np.ndarray:
    try:
        return np.asarray(np.load(path, allow_pickle=False))
    except (OSError, ValueError, EOFError) as error:
        raise InputError(f"cannot read {path} ({error}): save it with numpy.save") from None
