"""Precision at k, counted as MUSE and VecMap count it, and over all that a lexicon lists."""

from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np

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
