"""Edits of ranked lists: strike pairs out, and put others first."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hnn_dist.retrieval.matches import EMPTY, Matches


class Pairs(NamedTuple):
    """Pairs of rows with their distances. They are sorted by source, and else keep their order."""

    sources: np.ndarray
    targets: np.ndarray
    distances: np.ndarray

    @classmethod
    def of(cls, pairs: np.ndarray, distances: np.ndarray | None = None) -> "Pairs":
        order = np.argsort(pairs[:, 0], kind="stable")
        known = np.zeros(len(pairs)) if distances is None else distances
        return cls(pairs[order, 0], pairs[order, 1], known[order])

    @property
    def rows(self) -> np.ndarray:
        return np.column_stack([self.sources, self.targets])

    @property
    def longest(self) -> int:
        """The most pairs that one source has."""
        return int(np.bincount(self.sources).max(initial=0))

    def reversed(self) -> "Pairs":
        return self.of(self.rows[:, ::-1], self.distances)

    def lists(self, sources: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the targets of each of some sources, padded with -1, and their distances."""
        starts, stops = (self.sources.searchsorted(sources, side) for side in ("left", "right"))
        places = starts[:, None] + np.arange((stops - starts).max(initial=0))
        inside, places = places < stops[:, None], places.clip(max=len(self.sources) - 1)
        return np.where(inside, self.targets[places], -1), self.distances[places]


def merged(parts: Sequence[np.ndarray]) -> np.ndarray:
    """Return the distinct pairs of several dictionaries, in their order."""
    pairs = np.concatenate([np.empty((0, 2), np.int64), *parts])
    return pairs[np.sort(np.unique(pairs, axis=0, return_index=True)[1])]


def among(pairs: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Mark the (p, 2) pairs that are also in ``others``."""
    keys = np.array([1 << 32, 1])
    return np.isin(pairs @ keys, others @ keys)


def without(found: Matches, struck: np.ndarray) -> Matches:
    """Return the lists less the places that ``struck`` marks. The others move up."""
    struck = struck | (found.indices < 0)
    emptied = found.mapped(lambda values, name: np.where(struck, EMPTY[name], values))
    return ordered_by(emptied, -struck.astype(np.int8))


def ordered_by(found: Matches, merits: np.ndarray) -> Matches:
    """Return the lists with their largest ``merits`` first. Ties keep their order."""
    order = np.argsort(-merits, axis=1, kind="stable")
    return found.mapped(lambda values, _: np.take_along_axis(values, order, 1))


def is_listed(indices: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Mark the places whose target is in the same row of ``others``."""
    marks = np.zeros(indices.shape, bool)
    for column in others.T:
        marks |= indices == column[:, None]
    return marks


def led_by(found: Matches, leaders: Matches) -> Matches:
    """Put ``leaders`` in front. One that was listed already keeps the figures that it had."""
    same = leaders.indices[:, :, None] == found.indices[:, None, :]
    listed, places = same.any(axis=2), same.argmax(axis=2)

    def both(values: np.ndarray, name: str) -> np.ndarray:
        own = np.take_along_axis(values, places, 1)
        return np.hstack(
            [np.where(listed, own, getattr(leaders, name)), values], dtype=values.dtype
        )

    return without(found.mapped(both), np.hstack([np.zeros_like(listed), same.any(axis=1)]))
