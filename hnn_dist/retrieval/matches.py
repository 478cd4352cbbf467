"""What reductions and searches return."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

EMPTY = {
    "indices": -1,
    "scores": -np.inf,
    "probabilities": 0.0,
    "distances": np.inf,
    "confidences": 0.0,
}
"""What each array of :class:`Matches` holds in a place that has no target."""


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
        The targets' row numbers. -1 marks an empty place, as of a source that has no match.
    scores : (q, k) float
        ``bias[j] - D[i, j]``.
    probabilities : (q, k) float, or None
        The plan's entries, for ISF and HNN.
    distances, confidences : (q, k) float, or None
        ``D[i, j]`` and the chance that a match is right, for a model that has confidences.
    """

    rows: np.ndarray
    indices: np.ndarray
    scores: np.ndarray
    probabilities: np.ndarray | None
    distances: np.ndarray | None = None
    confidences: np.ndarray | None = None

    def head(self, count: int, k: int) -> "Matches":
        """Return the best ``k`` targets of the first ``count`` sources."""
        return self.mapped(lambda values, _: values[:count, :k], self.rows[:count])

    def mapped(self, function: Callable[[Any, str], Any], rows: Any = None) -> "Matches":
        """Return ``function(array, name)`` of each (q, k) array, for the same or other ``rows``."""
        arrays = {name: getattr(self, name) for name in EMPTY}
        changed: Any = {n: None if a is None else function(a, n) for n, a in arrays.items()}
        return Matches(self.rows if rows is None else rows, **changed)


def joined(blocks: Iterable[Matches]) -> Matches:
    """Return the blocks of one search as one result, as wide as the widest."""
    parts = list(blocks)
    width = max(part.indices.shape[1] for part in parts)

    def widened(values: np.ndarray, name: str) -> np.ndarray:
        more = width - values.shape[1]
        return np.pad(values, ((0, 0), (0, more)), constant_values=EMPTY[name]) if more else values

    return parts[0].mapped(
        lambda _, name: np.concatenate([widened(getattr(part, name), name) for part in parts]),
        np.concatenate([part.rows for part in parts]),
    )


def row_levels(found: Matches, epsilon: float) -> np.ndarray:
    """Return ``epsilon * log sum_j exp((bias[j] - D[i, j]) / epsilon)``, from a plain search."""
    assert found.probabilities is not None
    return found.scores[:, 0] - epsilon * np.log(found.probabilities[:, 0], dtype=np.float64)
