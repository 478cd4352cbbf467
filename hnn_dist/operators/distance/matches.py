"""The result of a search."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Matches:
    """The best targets of some sources, best first.

    Attributes
    ----------
    rows : (q,) int64
        The sources' row numbers.
    indices : (q, k) int64
        The targets' row numbers.
    scores : (q, k) float
        ``bias[j] - D[i, j]``.
    probabilities : (q, k) float, or None
        The plan's entries, for ISF and HNN.
    """

    rows: np.ndarray
    indices: np.ndarray
    scores: np.ndarray
    probabilities: np.ndarray | None

    def head(self, count: int, k: int) -> "Matches":
        """Return the best ``k`` targets of the first ``count`` sources."""
        part = np.s_[:count, :k]
        probabilities = None if self.probabilities is None else self.probabilities[part]
        return Matches(self.rows[:count], self.indices[part], self.scores[part], probabilities)


def joined(blocks: Iterable[Matches]) -> Matches:
    """Return the blocks of one search as one result."""
    parts = list(blocks)
    probabilities = [part.probabilities for part in parts if part.probabilities is not None]
    return Matches(
        np.concatenate([part.rows for part in parts]),
        np.concatenate([part.indices for part in parts]),
        np.concatenate([part.scores for part in parts]),
        np.concatenate(probabilities) if probabilities else None,
    )
