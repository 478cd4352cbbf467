"""What speaks for or against each target that a search found, beside its score."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from hnn_dist.retrieval.matches import Matches
from hnn_dist.retrieval.postprocess.spelling import Spellings, Words

DEPTH = 10
"""The targets of a list that compete. Any further ones are only rated."""

GEOMETRY, FREQUENCY = slice(0, 11), slice(11, 14)
"""Columns of the evidence. Those of the spelling follow."""

_RANK_OFFSET, _CROWD = 100, 5
_FAR = 30.0  # in units; one wild row must not rule a fit


@dataclass(frozen=True)
class Census:
    """What the lists of all sources say together.

    Attributes
    ----------
    unit : float
        The temperature of the plan, or a stand-in for a method that has none.
    nearest, likeliest : (n,) float32
        The least distance at which any source lists a target, and the highest log-chance.
    spellings : Spellings, or None for vectors that have no words
    """

    unit: float
    nearest: np.ndarray
    likeliest: np.ndarray
    spellings: Spellings | None

    @classmethod
    def of(cls, found: Matches, targets: int, epsilon: float | None, words: Words | None) -> Self:
        """Read the lists of all sources, which have their distances."""
        found = found.head(len(found.rows), DEPTH)
        assert found.distances is not None
        nearest, likeliest = (np.full(targets, none, np.float32) for none in (np.inf, -np.inf))
        listed, chances = found.indices.ravel(), log_chances(found).astype(np.float32)
        np.minimum.at(nearest, listed, found.distances.astype(np.float32).ravel())
        np.maximum.at(likeliest, listed, chances.ravel())
        spellings = Spellings.of(found.indices, np.exp(chances), words) if words else None
        return cls(epsilon or float(np.median(_units(found))), nearest, likeliest, spellings)

    def with_targets(self, count: int) -> Self:
        """Return the census with further targets, which no source lists."""
        more = np.full(count, np.inf, np.float32)
        nearest, likeliest = np.append(self.nearest, more), np.append(self.likeliest, -more)
        spellings = self.spellings and self.spellings.with_targets(count)
        return replace(self, nearest=nearest, likeliest=likeliest, spellings=spellings)

    def evidence(self, found: Matches, origins: np.ndarray, words: Words | None) -> np.ndarray:
        """Return (q, k, columns) for lists that have their distances. Empty places get zeros.

        ``origins`` are the queries' rows among the sources, or -1. ``words`` are the queries' and
        all the targets'. Without them there are only the columns of ``GEOMETRY``.
        """
        assert found.distances is not None
        filled, unit, chances = found.indices >= 0, self.unit, log_chances(found)
        distances, scores = (np.where(filled, a, 0) / unit for a in (found.distances, found.scores))
        places, shares = np.arange(scores.shape[1]), np.exp(chances)
        farther = (distances - self.nearest[found.indices] / unit).clip(0, _FAR)
        unlikelier = (self.likeliest[found.indices] - chances).clip(0, _FAR)
        crowd = distances[:, :_CROWD].sum(axis=1) / filled[:, :_CROWD].sum(axis=1).clip(1)
        columns = [
            *(distances, crowd[:, None], (scores - scores[:, :1]).clip(-_FAR, 0)),
            *(chances, shares, np.log1p(places), places == 0),
            *(farther, np.exp(-farther), unlikelier, np.exp(-unlikelier)),
        ]
        if words and self.spellings:
            ranks = np.where(origins < 0, len(self.nearest), origins)  # a new word is a rare one
            rarity = np.log(found.indices + _RANK_OFFSET)
            rarer = rarity - np.log(ranks + _RANK_OFFSET)[:, None]
            columns += rarity, rarer, abs(rarer)
            columns += self.spellings.evidence(words, found.indices, shares[:, :DEPTH], origins)
        evidence = np.stack(np.broadcast_arrays(*columns), axis=-1, dtype=np.float32)
        return evidence * filled[..., None]


def log_chances(found: Matches) -> np.ndarray:
    """Return the logarithms of the plan's entries, or of a softmax over the first targets."""
    if found.probabilities is not None:
        return np.log(found.probabilities.clip(np.exp(-_FAR), 1))
    logits = np.where(found.indices >= 0, found.scores / _units(found)[:, None], -1e30)
    return (logits - np.logaddexp.reduce(logits[:, :DEPTH], axis=1, keepdims=True)).clip(-_FAR, 0)


def _units(found: Matches) -> np.ndarray:
    """Return a temperature for each list, from the spread of its scores."""
    scores = found.scores[:, :DEPTH]
    last = np.where(np.isfinite(scores), scores, np.inf).min(axis=1)
    spreads = np.subtract(scores[:, 0], last, dtype=np.float64) / 5
    return np.where(spreads > 0, spreads, 1.0)
