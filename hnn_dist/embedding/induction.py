"""Grow a dictionary with the pairs that hubless retrieval induces.

The embedding itself is a poor guide: it has already merged the words of the dictionary, so they
say nothing of how the other words of two languages lie. The rows ``X V`` are not merged. They
describe each word by its own contexts alone, and a rotation fitted to the dictionary lines them up.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from hnn_dist.alignment.graph import NeighborGraph, Search
from hnn_dist.alignment.linear import Moments, procrustes
from hnn_dist.alignment.normalization import fit_normalization
from hnn_dist.embedding.dictionaries import language_rows

MOST_WORDS = 100_000
"""Pairs are sought among this many of a language's most frequent words, to bound the search."""

# Chosen on English and Spanish novels, by words held out of the seed dictionary.
VALUE_POWER = 0.5
_TEMPERATURE, _BALANCE, _FREQUENCY_POWER = 0.06, 0.9, 0.25


@dataclass(frozen=True)
class Induced:
    """One-to-one ``pairs`` (p, 2) of positions in the vocabularies of two languages."""

    source: str
    target: str
    pairs: np.ndarray


def mutual_matches(
    vectors: tuple[np.ndarray, np.ndarray],
    frequencies: tuple[np.ndarray, np.ndarray],
    known: np.ndarray,
    search: Search,
) -> np.ndarray:
    """Return the pairs of rows that choose each other under HNN, after a fit to ``known`` pairs."""
    x, y = (fit_normalization("unit,center,unit", side).apply(side) for side in vectors)
    rotation = procrustes(Moments.of(x, y, known)).source
    graph = NeighborGraph.of(rotation.apply(x[:MOST_WORDS]), y[:MOST_WORDS], "cosine", search)
    p, q = (side[:MOST_WORDS] ** _FREQUENCY_POWER for side in frequencies)
    kernel = graph.kernel(_TEMPERATURE * graph.contrast)
    source_bias, target_bias = kernel.hnn_biases(_BALANCE, (p, q))
    chosen = graph.forward.best(target_bias)
    mutual = np.flatnonzero(graph.backward.best(source_bias)[chosen] == np.arange(len(chosen)))
    # A word with no context has the zero vector, and is like nothing.
    mutual = mutual[vectors[0][mutual].any(axis=1) & vectors[1][chosen[mutual]].any(axis=1)]
    return np.column_stack([mutual, chosen[mutual]])


def extended(
    dictionary: sparse.csr_array, sizes: Mapping[str, int], induced: Iterable[Induced]
) -> sparse.csr_array:
    """Give each word its induced translation, unless the dictionary has one in that language."""
    rows, grown = language_rows(sizes), dictionary
    for each in induced:
        sides = [(rows[each.source], each.pairs[:, 0]), (rows[each.target], each.pairs[:, 1])]
        for (own, words), (other, translations) in (sides, sides[::-1]):
            new = np.diff(dictionary[own, other].indptr)[words] == 0
            where = (own.start + words[new], other.start + translations[new])
            grown = grown + sparse.csr_array((np.ones(new.sum(), np.float32), where), grown.shape)
    return grown
