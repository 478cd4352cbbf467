"""A weight for each word: lines of ``word weight``, or a ``.npy`` with one number a row."""

import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from hnn_dist.errors import InputError
from hnn_dist.formats.notes import Notes, excerpt
from hnn_dist.formats.text import read_lines
from hnn_dist.formats.vocabulary import Vocabulary


def read_weights(path: Path, words: Sequence[str], notes: Notes) -> np.ndarray:
    """Return the weight of each of ``words``. One that the file lacks gets the smallest."""
    if path.suffix.lower() == ".npy":
        return _read_array(path)
    vocabulary, weights = Vocabulary(words), np.zeros(len(words))
    for word, weight in _entries(path, notes):
        row = vocabulary.find(word)
        if row is not None:
            weights[row] += weight
    missing = np.flatnonzero(weights == 0)
    if len(missing) == len(words):
        raise InputError(f"{path} has no word of the vectors: check that it is for this side")
    if len(missing):
        example = f"{path}: {excerpt(words[missing[0]])}"
        notes.add("a word with no weight gets the smallest one", example, len(missing))
        weights[missing] = weights[weights > 0].min()
    return weights


def _entries(path: Path, notes: Notes) -> Iterator[tuple[str, float]]:
    """Yield the word and the weight of each line. The first weight shows what separates them."""
    separator, first = "", True
    for number, line in enumerate(read_lines(path, notes), 1):
        text = line.replace("\t", " ").strip(" ")
        if not text:
            continue
        separator = separator or _separator(text)
        word, _, value = text.rpartition(separator or " ")
        weight = _number(value.replace(",", ".") if separator == ";" else value)
        if word and 0 < weight < math.inf:
            yield _unquoted(word.rstrip(" ")), weight
        elif not first or separator:  # a first line with no number is a header
            raise InputError(
                f"{path}, line {number}: expected a word and a positive number, not "
                f"{excerpt(line)}: correct or remove the line"
            )
        first = False


def _separator(text: str) -> str:
    """Return the character before the number that ends a line, or nothing if none does."""
    found = re.search(r'.([;, ]) *"?[-+.]*\d[-+.,\deE]*"?$', text)
    return found[1] if found else ""


def _number(text: str) -> float:
    try:
        return float(text.strip(' "'))
    except ValueError:
        return math.nan


def _unquoted(word: str) -> str:
    return word[1:-1].replace('""', '"') if len(word) > 2 and word[0] == word[-1] == '"' else word


def _read_array(path: Path) -> np.ndarray:
    try:
        return np.asarray(np.load(path, allow_pickle=False))
    except (OSError, ValueError, EOFError) as error:
        raise InputError(f"cannot read {path} ({error}): save it with numpy.save") from None
