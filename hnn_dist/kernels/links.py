"""Word links in parallel sentences: the expectation step of the aligner.

A *cell* is a source position and a target position in one pair of sentences. A *pair* is a source
word and a target word that share some cell.
"""

from typing import NamedTuple

import numpy as np

from hnn_dist.kernels.cpu.simd import kernel

NULL_SHARE = 0.08
"""The prior probability that a word translates nothing."""

TENSION = 4.0
"""How fast the prior falls with a cell's distance from the diagonal."""

SURE = 0.25
"""A cell is a link when the product of the two directions' posteriors is above this."""


class Sentences(NamedTuple):
    """Sentence ``s`` is ``words[starts[s] : starts[s + 1]]``."""

    words: np.ndarray
    starts: np.ndarray


@kernel
def find_pairs(
    source: Sentences, target: Sentences, indptr: np.ndarray, indices: np.ndarray
) -> np.ndarray:
    """Return the position of each cell's pair in a sorted sparse pattern, source by target."""
    cells = np.empty(np.sum(np.diff(source.starts) * np.diff(target.starts)), np.int32)
    cell = 0
    for s in range(len(source.starts) - 1):
        for word in source.words[source.starts[s] : source.starts[s + 1]]:
            for other in target.words[target.starts[s] : target.starts[s + 1]]:
                low, count = indptr[word], indptr[word + 1] - indptr[word]
                while count > 1:  # a search with no branch to mispredict
                    half = count // 2
                    low += half * (indices[low + half] <= other)
                    count -= half
                cells[cell] = low
                cell += 1
    return cells


@kernel
def expected_links(
    source: Sentences,
    target: Sentences,
    cells: np.ndarray,
    translation: np.ndarray,
    source_null: np.ndarray,
    target_null: np.ndarray,
    decide: bool,
) -> np.ndarray:
    """Return how often each pair is linked: in expectation, or if ``decide``, for sure.

    ``translation[p]`` holds P(target word | source word) and P(source word | target word) for
    pair ``p``. The null arrays give the probability of each word where it translates nothing.
    """
    counts = np.zeros(len(translation), np.float32)
    first = 0
    for s in range(len(source.starts) - 1):
        left = source.words[source.starts[s] : source.starts[s + 1]]
        right = target.words[target.starts[s] : target.starts[s + 1]]
        pairs = cells[first : first + len(left) * len(right)].reshape(len(left), len(right))
        first += pairs.size
        agreed = _agreement(pairs, translation, source_null[left], target_null[right])
        for i in range(len(left)):
            for j in range(len(right)):
                counts[pairs[i, j]] += (agreed[i, j] > SURE) if decide else agreed[i, j]
    return counts


@kernel
def _agreement(
    pairs: np.ndarray, translation: np.ndarray, left_null: np.ndarray, right_null: np.ndarray
) -> np.ndarray:
    """Return the product of the two directions' posteriors for each cell of a sentence pair."""
    m, n = pairs.shape
    # exp(-t |x - y|) is the smaller ratio of exp(t x) and exp(t y): m + n exponentials, not m n.
    x, y = np.exp(TENSION * (np.arange(m) + 0.5) / m), np.exp(TENSION * (np.arange(n) + 0.5) / n)
    joint = np.empty((m, n))
    row_prior, row_mass = np.zeros(m), np.zeros(m)
    column_prior, column_mass = np.zeros(n), np.zeros(n)
    for i in range(m):
        for j in range(n):
            prior = min(x[i], y[j]) / max(x[i], y[j])
            forward = prior * translation[pairs[i, j], 0]
            backward = prior * translation[pairs[i, j], 1]
            joint[i, j] = forward * backward
            row_prior[i] += prior
            row_mass[i] += backward
            column_prior[j] += prior
            column_mass[j] += forward
    odds = NULL_SHARE / (1 - NULL_SHARE)
    for i in range(m):
        row = row_mass[i] + odds * row_prior[i] * left_null[i]
        for j in range(n):
            joint[i, j] /= row * (column_mass[j] + odds * column_prior[j] * right_null[j])
    return joint
