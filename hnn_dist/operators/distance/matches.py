"""What reductions and searches return."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np


class Survey(NamedTuple):
    """What some rows met in the lists that they probed: their best columns, those columns'
    ``bias - D``, and an estimate of ``log sum exp((bias - D) / epsilon)``."""

    indices: np.ndarray
    scores: np.ndarray
    log_sums: np.ndarray


class Forward(NamedTuple):
    """HNN's last step: the sources' survey under ``bias``, the ``source_bias`` that makes their
    rows sum to their weights, and the columns' sums under that."""

    surveys: Sequence[Any]
    bias: np.ndarray
    source_bias: np.ndarray
    column_log_sums: np.ndarray


class Candidates(NamedTuple):
    """What a solve leaves on the workers for the search.

    After an approximate one, ``reverse`` is the targets' :class:`Survey`, in blocks, and
    ``forward`` is HNN's :class:`Forward`. After an exact one, it is each block's :class:`Matches`.
    """

    reverse: Sequence[Any]
    forward: Any = None


class Columns(NamedTuple):
    """A value for each target, and the near pairs that were met if it is an estimate."""

    values: np.ndarray
    candidates: Candidates | None = None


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
