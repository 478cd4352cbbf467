"""The dictionary matrix ``D``, which serves as both ``D1`` and ``D2`` when contexts are words."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import accumulate

import numpy as np
from scipy import sparse


@dataclass(frozen=True)
class Links:
    """Translation weights between the words of two languages, or paraphrases within one.

    ``weights[i, j]`` is the count or weight, 0 or more, that joins word ``i`` of ``source`` and
    word ``j`` of ``target``.
    """

    source: str
    target: str
    weights: sparse.csr_array


def language_rows(sizes: Mapping[str, int]) -> dict[str, slice]:
    """Return where each language's words lie when the vocabularies are stacked in order."""
    ends = accumulate(sizes.values())
    return {name: slice(end - sizes[name], end) for name, end in zip(sizes, ends, strict=True)}


def dictionary_matrix(sizes: Mapping[str, int], links: Iterable[Links]) -> sparse.csr_array:
    """Return ``D``, in which each word has a distribution over each language that it is linked to.

    A link holds in both directions, and the weights of the same pair of words add up.
    """
    blocks = {(a, b): sparse.csr_array((sizes[a], sizes[b])) for a in sizes for b in sizes}
    for each in links:
        blocks[each.source, each.target] += each.weights
        blocks[each.target, each.source] += each.weights.T
    rows = [[_distributions(blocks[a, b]) for b in sizes] for a in sizes]
    return sparse.block_array(rows, format="csr", dtype=np.float32)


def coverage(
    dictionary: sparse.csr_array, frequencies: Mapping[str, np.ndarray]
) -> dict[str, dict[str, float]]:
    """Return the percentage of each language's words, and of its tokens, that have a link."""
    linked = np.diff(dictionary.indptr) > 0
    rows = language_rows({name: len(counts) for name, counts in frequencies.items()})
    return {
        name: {
            "words": 100 * float(linked[rows[name]].mean()),
            "tokens": 100 * float(counts[linked[rows[name]]].sum() / counts.sum()),
        }
        for name, counts in frequencies.items()
    }


def _distributions(block: sparse.csr_array) -> sparse.csr_array:
    block = sparse.csr_array(block, dtype=np.float64, copy=True)
    block.eliminate_zeros()
    block.data /= np.repeat(block.sum(axis=1), np.diff(block.indptr))
    return block
