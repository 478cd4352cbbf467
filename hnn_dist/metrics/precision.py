"""Precision at k, counted as MUSE and VecMap count it, and over all that a lexicon lists."""

from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hnn_dist.errors import InputError

CUTOFFS = (1, 5, 10)

no_rows = partial(np.empty, 0, np.int64)


@dataclass(frozen=True)
class Gold:
    """The right translations of the source words that can be scored.

    Attributes
    ----------
    pairs : (p, 2) int64
        Source and target rows.
    asked : int
        Source words of the test dictionary, with or without vectors, that are not seed words.
    unanswered : int64 array
        The rows of further test words, none of whose translations has a vector.
    seen : int64 array
        The source rows of the seed, which never count.
    """

    pairs: np.ndarray
    asked: int
    unanswered: np.ndarray = field(default_factory=no_rows)
    seen: np.ndarray = field(default_factory=no_rows)

    @cached_property
    def rows(self) -> np.ndarray:
        """The distinct source rows, ascending."""
        return np.unique(self.pairs[:, 0])

    @cached_property
    def known(self) -> np.ndarray:
        """The rows of all test words, whether or not they can be answered, ascending."""
        return np.union1d(self.rows, self.unanswered)

    @property
    def coverage(self) -> float:
        return len(self.rows) / self.asked

    def first_hits(self, indices: np.ndarray) -> np.ndarray:
        """Return the rank, from 1, of each word's first right translation, or infinity.

        ``indices`` is (len(rows), k): the targets retrieved for :attr:`rows`, best first.
        """
        word = np.searchsorted(self.rows, self.pairs[:, 0])
        pair, place = np.nonzero(indices[word] == self.pairs[:, 1:])
        ranks = np.full(len(self.rows), np.inf)
        np.minimum.at(ranks, word[pair], place + 1)
        return ranks

    def precision(self, indices: np.ndarray) -> dict[str, float]:
        """Return the percentage of words with a right translation in their top 1, 5 and 10."""
        ranks = self.first_hits(indices)
        return {str(k): float(100 * np.mean(ranks <= k)) for k in CUTOFFS}

    def right(self, first: np.ndarray) -> np.ndarray:
        """Say which of ``first``, the first choice of every source or -1, are right."""
        right = np.zeros(len(first), bool)
        right[self.pairs[first[self.pairs[:, 0]] == self.pairs[:, 1], 0]] = True
        return right

    def overall(self, first: np.ndarray) -> dict[str, Any]:
        """Score ``first``, the first choice of every source or -1, as a dictionary. In percent.

        ``known`` counts the rows of all test words. ``all`` also counts those of other words as
        wrong, which suits a test that is complete. Recall is over the ``answerable`` words.
        """
        right, answerable = int(self.right(first).sum()), len(self.rows)

        def scores(rows: np.ndarray) -> dict[str, float]:
            listed = int((rows >= 0).sum())
            return {
                "listed": listed,
                "precision": 100 * right / max(listed, 1),
                "recall": 100 * right / answerable,
                "f1": 200 * right / (listed + answerable),
            }

        known, every = scores(first[self.known]), scores(np.delete(first, self.seen))
        return {"right": right, "answerable": answerable, "known": known, "all": every}


def precision_at_k(neighbors: ArrayLike, gold: ArrayLike, k: int = 1) -> float:
    """Return the percentage of test sources that have a right target among their first ``k``.

    Parameters
    ----------
    neighbors : (sources, depth) integers
        Each source's target rows, best first, as in ``Matches.indices``.
    gold : (p, 2) or (sources,) integers
        Pairs of a source row and a right target row; a source may have several. Or one right
        target for each source, negative for a source that is not to be scored.
    """
    lists, pairs = as_neighbors(neighbors, k), np.asarray(gold)
    if pairs.dtype.kind in "iu" and pairs.shape == (len(lists),):
        pairs = np.column_stack([np.arange(len(lists)), pairs.astype(np.int64)])[pairs >= 0]
    if pairs.dtype.kind not in "iu" or pairs.shape[1:] != (2,) or not len(pairs):
        raise InputError("gold must be pairs of rows, (p, 2), or a target row for each source")
    if pairs.min() < 0 or pairs[:, 0].max() >= len(lists):
        raise InputError(f"gold has a negative row, or a source beyond the {len(lists)} lists")
    test = Gold(pairs, len(np.unique(pairs[:, 0])))
    return float(100 * np.mean(test.first_hits(lists[test.rows]) <= k))


def as_neighbors(neighbors: ArrayLike, k: int | None) -> np.ndarray:
    """Return the first ``k`` columns of checked lists of target rows, or all of them."""
    lists = np.asarray(neighbors)
    if lists.ndim != 2 or lists.dtype.kind not in "iu" or not lists.size:
        raise InputError("neighbors must be a matrix of target rows, with a row for each source")
    if k is not None and not 1 <= k <= lists.shape[1]:
        raise InputError(f"k must be from 1 to the lists' length, {lists.shape[1]}, not {k}")
    return lists[:, :k]
