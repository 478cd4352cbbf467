"""Sets of (source, target) pairs, and edits of top-k lists: remove, sort and prepend."""

from typing import NamedTuple

import numpy as np

from hnn_dist.retrieval.matches import EMPTY, Matches


class Pairs(NamedTuple):
    """Pairs of rows and their distances, each (p,), stably sorted by source."""

    sources: np.ndarray
    targets: np.ndarray
    distances: np.ndarray

    @classmethod
    def of(cls, pairs: np.ndarray, distances: np.ndarray | None = None) -> "Pairs":
        """Sort a (p, 2) array of pairs. The distances are 0 by default."""
        order = np.argsort(pairs[:, 0], kind="stable")
        known = np.zeros(len(pairs)) if distances is None else distances
        return cls(pairs[order, 0], pairs[order, 1], known[order])

    @property
    def rows(self) -> np.ndarray:
        """The pairs as a (p, 2) array."""
        return np.column_stack([self.sources, self.targets])

    @property
    def longest(self) -> int:
        """The most pairs that one source has."""
        return int(np.bincount(self.sources).max(initial=0))

    def reversed(self) -> "Pairs":
        """Return the pairs with sources and targets swapped."""
        return self.of(self.rows[:, ::-1], self.distances)

    def has(self, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Mark the pairs of (q,) sources and their (q, k) targets that are in this set."""
        keys = (sources.astype(np.int64)[:, None] << 32) + targets
        return np.isin(keys, (self.sources.astype(np.int64) << 32) + self.targets)

    def lists(self, sources: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the targets of (q,) sources, padded with -1, and their distances: (q, width)."""
        starts, stops = (self.sources.searchsorted(sources, side) for side in ("left", "right"))
        places = starts[:, None] + np.arange((stops - starts).max(initial=0))
        inside, places = places < stops[:, None], places.clip(max=len(self.sources) - 1)
        return np.where(inside, self.targets[places], -1), self.distances[places]


EMPTY_PAIRS = Pairs.of(np.empty((0, 2), np.int64))


def without(found: Matches, removed: np.ndarray) -> Matches:
    """Remove the matches that a (q, k) mask marks. Later ones move up, and the end is padded."""
    removed = removed | (found.indices < 0)
    emptied = found.mapped(lambda values, name: np.where(removed, EMPTY[name], values))
    return ordered_by(emptied, -removed.astype(np.int8))


def ordered_by(found: Matches, keys: np.ndarray) -> Matches:
    """Sort each list by (q, k) ``keys``, descending and stably."""
    order = np.argsort(-keys, axis=1, kind="stable")
    return found.mapped(lambda values, _: np.take_along_axis(values, order, 1))


def is_listed(indices: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Mark the entries of (q, k) ``indices`` that occur in the same row of (q, j) ``others``."""
    marks = np.zeros(indices.shape, bool)
    for column in others.T:
        marks |= indices == column[:, None]
    return marks


def prepended(found: Matches, front: Matches) -> Matches:
    """Put ``front`` before each list. A target that is in both moves up with its own values."""
    same = front.indices[:, :, None] == found.indices[:, None, :]
    listed, places = same.any(axis=2), same.argmax(axis=2)

    def both(values: np.ndarray, name: str) -> np.ndarray:
        own = np.take_along_axis(values, places, 1)
        return np.hstack([np.where(listed, own, getattr(front, name)), values], dtype=values.dtype)

    return without(found.mapped(both), np.hstack([np.zeros_like(listed), same.any(axis=1)]))
