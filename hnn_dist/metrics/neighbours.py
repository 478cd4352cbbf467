"""A glimpse of a space that several languages share: some words and their nearest."""

from collections.abc import Mapping, Sequence
from itertools import product

import numpy as np

from hnn_dist.alignment.projection import unit

CANDIDATES = 20_000
"""Neighbours come from this many of a language's most frequent words, to bound the cost."""

_QUERIES, _NEIGHBOURS, _LANGUAGES = 10, 4, 5


def sample_neighbours(
    rows: np.ndarray, scales: np.ndarray, words: Mapping[str, Sequence[str]]
) -> dict[str, dict[str, dict[str, list[str]]]]:
    """Return ``found[language][word][other]``: the nearest words in ``other``, by cosine.

    The vectors are ``rows * scales``, one language after another. Words go from frequent to rare.
    """
    parts = np.split(rows, np.cumsum([len(each) for each in words.values()]))[:_LANGUAGES]
    scales = scales.astype(np.float32)
    units = {name: unit(v[:CANDIDATES] * scales) for name, v in zip(words, parts, strict=False)}
    found: dict[str, dict[str, dict[str, list[str]]]] = {name: {} for name in units}
    for (language, own), (other, candidates) in product(units.items(), repeat=2):
        ranks = np.geomspace(max(len(own) / 200, 1), max(len(own) / 4, 1), _QUERIES)
        queries = np.unique(ranks.astype(int)) - 1
        for row, cosines in zip(queries, own[queries] @ candidates.T, strict=True):
            if other == language:
                cosines[row] = 0
            best = np.argsort(-cosines)[:_NEIGHBOURS]
            nearest = [words[other][j] for j in best if cosines[j] > 1e-3]
            found[language].setdefault(words[language][row], {})[other] = nearest
    return found
