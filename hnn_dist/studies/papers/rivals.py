"""The two baselines of the TI-LSA paper. Each joins vectors that were made one language at a time.

``counts[i, j]`` is how often word ``i`` of the source language is aligned with word ``j`` of the
target language.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
from scipy import sparse

from hnn_dist.alignment.linear import Moments, cca
from hnn_dist.alignment.projection import unit
from hnn_dist.errors import InputError
from hnn_dist.tilsa.dictionaries import Links


def summed_counts(links: Sequence[Links], source: str, target: str) -> sparse.csr_array:
    """Add up the links between two languages, whichever way round each was given."""
    if any(each.source == each.target for each in links):
        raise InputError(f"a baseline takes no paraphrases: link {source} with {target}")
    return sparse.csr_array(sum(e.weights if e.source == source else e.weights.T for e in links))


def canonical_correlation(
    source: np.ndarray, target: np.ndarray, counts: sparse.csr_array
) -> tuple[np.ndarray, np.ndarray]:
    """Project both languages by CCA, as Faruqui and Dyer (2014) do.

    Each aligned target word is paired with the source word that it is aligned with most. Vectors
    are scaled to length 1, and centred on the mean of the paired ones.
    """
    aligned = np.flatnonzero(counts.sum(axis=0))
    pairs = np.column_stack([counts.argmax(axis=0)[aligned], aligned])
    x, y = unit(source), unit(target)
    x, y = x - x[pairs[:, 0]].mean(axis=0), y - y[pairs[:, 1]].mean(axis=0)
    mapping = cca(Moments.of(x, y, pairs))
    return mapping.source.apply(x), mapping.target.apply(y)


def robust_projection(
    source: np.ndarray, counts: sparse.csr_array, target_words: Sequence[str]
) -> np.ndarray:
    """Give the target words vectors in the source's own space, as Guo et al. (2015) do.

    An aligned word takes the mean of its translations' vectors, weighted by the counts. Any other
    takes the mean of the aligned words within one edit of it, and is zero if there is none.
    """
    projected = _averaging(counts.T) @ source
    spelt_alike = within_one_edit(target_words, counts.sum(axis=0) > 0)
    return (projected + _averaging(spelt_alike) @ projected).astype(np.float32)


def within_one_edit(words: Sequence[str], known: np.ndarray) -> sparse.csr_array:
    """Return the 0/1 matrix from each word not ``known`` to the known words one edit away."""
    index = defaultdict(list)
    for row in np.flatnonzero(known).tolist():
        for pattern in _patterns(words[row]):
            index[pattern].append(row)
    pairs = {
        (row, other)
        for row in np.flatnonzero(~known).tolist()
        for pattern in _patterns(words[row])
        for other in index.get(pattern, ())
    }
    where = np.array(list(pairs), np.int64).reshape(-1, 2).T
    return sparse.csr_array((np.ones(len(pairs)), tuple(where)), (len(words), len(words)))


def _patterns(word: str) -> Iterator[tuple[str, str]]:
    """Yield what stands around each letter and each gap. Words one edit apart share one."""
    for i in range(len(word) + 1):
        yield word[:i], word[i:]
        if i < len(word):
            yield word[:i], word[i + 1 :]


def _averaging(weights: sparse.sparray) -> sparse.csr_array:
    totals = weights.sum(axis=1)
    scaled = sparse.diags_array(1 / np.where(totals > 0, totals, 1)) @ weights
    return sparse.csr_array(scaled, dtype=np.float32)
