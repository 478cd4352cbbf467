"""Estimate how many first choices an exact run would share, from a sample of the sources.

An approximate run errs in two ways. Its search may miss the best target under its own bias, which
an exact search of the sample shows. And its bias is not the exact one. So the targets between which
the sampled sources have the smallest margins are compared with every source, which for ISF and
CSLS gives their exact bias. HNN's biases depend on one another: its exact column sums are put into
the model of the plan, on which Sinkhorn's iteration is run again.
"""

from typing import NamedTuple

import numpy as np

SOURCES = 2000
TARGETS = 2000
DEPTH = 8
"""Targets that the exact search lists for a source."""

_RUNNERS_UP = 2


class Choices(NamedTuple):
    """For each sampled source, the run's first choice and then the exact search's best targets."""

    indices: np.ndarray
    scores: np.ndarray

    def agreement(self, change: np.ndarray | None, rounding: float) -> float:
        """Return the share of first choices that are the best after a ``change`` of the bias."""
        scores = self.scores if change is None else self.scores + change[self.indices]
        return float(np.mean(scores[:, 0] >= scores.max(axis=1) - rounding))

    def closest_targets(self) -> np.ndarray:
        """Return the targets involved in the smallest margins, in ascending order."""
        best = np.s_[:, 1 : 2 + _RUNNERS_UP]
        indices, scores = self.indices[best], self.scores[best]
        if indices.shape[1] < 2:
            return indices[:1, 0]
        margins = scores[:, :1] - scores[:, 1:]
        rows, ranks = np.unravel_index(np.argsort(margins, axis=None), margins.shape)
        pairs = np.column_stack([indices[rows, 0], indices[rows, ranks + 1]]).ravel()
        firsts = np.sort(np.unique(pairs, return_index=True)[1])
        return np.sort(pairs[firsts[:TARGETS]])
