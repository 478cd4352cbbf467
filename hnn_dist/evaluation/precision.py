"""Precision at k, counted as MUSE and VecMap count it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

CUTOFFS = (1, 5, 10)


@dataclass(frozen=True)
class Gold:
    """The right translations of the source words that can be scored.

    Attributes
    ----------
    pairs : (p, 2) int64
        Source and target rows.
    asked : int
        Source words of the test dictionary, with or without vectors, that are not seed words.
    """

    pairs: np.ndarray
    asked: int

    @cached_property
    def rows(self) -> np.ndarray:
        """The distinct source rows, ascending."""
        return np.unique(self.pairs[:, 0])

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
