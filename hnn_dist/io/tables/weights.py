"""A weight for each word: lines of ``word weight``, or a ``.npy`` with one number a row."""

from collections.abc import Sequence

import numpy as np

from hnn_dist.data_warnings import excerpt, warn_about_data
from hnn_dist.errors import InputError
from hnn_dist.io.npy import read_array
from hnn_dist.io.tables.header import WEIGHT, WORD
from hnn_dist.io.tables.reader import Table
from hnn_dist.io.tables.vocabulary import Vocabulary
from hnn_dist.locations import Location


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
