"""What speaks for or against each target that a search found, beside its score."""

import unicodedata
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from hnn_dist.operators.distance.matches import Matches

DEPTH = 10
"""The targets of a list that compete. Any further ones are only rated."""

GEOMETRY, FREQUENCY = slice(0, 11), slice(11, 13)
"""Columns of the evidence. Those of the spelling follow."""

_ENDING, _BUCKETS, _COUNTED = 2, 509, 50_000
_RANK_OFFSET, _CROWD = 100, 5
_FAR = 30.0  # in units; one wild row must not rule a fit

Words = tuple[Sequence[str], Sequence[str]]


class Asker(NamedTuple):
    """The frequency ranks and the spellings of some lists' sources."""

    ranks: np.ndarray
    words: Sequence[str]


@dataclass(frozen=True)
class Census:
    """What the lists of all sources say together.

    Attributes
    ----------
    unit : float
        The temperature of the plan, or a stand-in for a method that has none.
    nearest, likeliest : (n,) float32
        The least distance at which any source lists a target, and the highest log-chance.
    endings : (b, b) float16
        How much more often than by chance a source's ending goes with its first choice's. It tells
        the forms of one word apart, in any script. Empty for vectors that have no words.
    """

    unit: float
    nearest: np.ndarray
    likeliest: np.ndarray
    endings: np.ndarray

    @classmethod
    def of(cls, found: Matches, targets: int, epsilon: float | None, words: Words | None) -> Self:
        """Read the lists of all sources, which have their distances."""
        found = found.head(len(found.rows), DEPTH)
        assert found.distances is not None
        nearest, likeliest = (np.full(targets, none, np.float32) for none in (np.inf, -np.inf))
        listed, chances = found.indices.ravel(), log_chances(found).astype(np.float32)
        np.minimum.at(nearest, listed, found.distances.astype(np.float32).ravel())
        np.maximum.at(likeliest, listed, chances.ravel())
        pairs = np.column_stack([found.rows, found.indices[:, 0]])[:_COUNTED]
        endings = _affinities(pairs, words) if words else np.empty((0, 0), np.float16)
        return cls(epsilon or float(np.median(_units(found))), nearest, likeliest, endings)

    def with_targets(self, count: int) -> Self:
        """Return the census with further targets, which no source lists."""
        more = np.full(count, np.inf, np.float32)
        nearest, likeliest = np.append(self.nearest, more), np.append(self.likeliest, -more)
        return replace(self, nearest=nearest, likeliest=likeliest)

    def evidence(self, found: Matches, asker: Asker | None, targets: Sequence[str]) -> np.ndarray:
        """Return (q, k, columns) for lists that have their distances. Empty places get zeros."""
        assert found.distances is not None
        filled, unit, chances = found.indices >= 0, self.unit, log_chances(found)
        distances, scores = (np.where(filled, a, 0) / unit for a in (found.distances, found.scores))
        places = np.arange(scores.shape[1])
        farther = (distances - self.nearest[found.indices] / unit).clip(0, _FAR)
        unlikelier = (self.likeliest[found.indices] - chances).clip(0, _FAR)
        crowd = distances[:, :_CROWD].sum(axis=1) / filled[:, :_CROWD].sum(axis=1).clip(1)
        columns = [
            *(distances, crowd[:, None], (scores - scores[:, :1]).clip(-_FAR, 0)),
            *(chances, np.exp(chances), np.log1p(places), places == 0),
            *(farther, np.exp(-farther), unlikelier, np.exp(-unlikelier)),
        ]
        if asker:
            rarer = np.log((found.indices + _RANK_OFFSET) / (asker.ranks[:, None] + _RANK_OFFSET))
            columns += rarer, abs(rarer), *self._spelling(asker.words, targets, found.indices)
        evidence = np.stack(np.broadcast_arrays(*columns), axis=-1, dtype=np.float32)
        return evidence * filled[..., None]

    def _spelling(self, words: Sequence[str], targets: Sequence[str], lists: np.ndarray) -> list:
        from rapidfuzz.distance import Indel, JaroWinkler, Levenshtein, Prefix
        from rapidfuzz.process import cpdist

        listed, places = np.unique(lists.ravel(), return_inverse=True)
        sides = words, [targets[j] for j in listed.tolist()]
        picks = np.arange(len(words)).repeat(lists.shape[1]), places
        plain, ends, lengths = [], [], []
        for side, pick in zip(sides, picks, strict=True):
            plain.append(np.array(list(map(_plain, side)), object)[pick].tolist())
            ends.append(_endings(side)[pick])
            lengths.append(np.fromiter(map(len, side), float)[pick])
        edits, shared, *others = (
            cpdist(plain[0], plain[1], scorer=kind.normalized_similarity)
            for kind in (Levenshtein, Indel, JaroWinkler, Prefix)
        )
        longer = np.log((lengths[1] + 1) / (lengths[0] + 1))
        columns = edits, edits == 1, shared, shared**2, *others, longer, abs(longer)
        return [each.reshape(lists.shape) for each in (*columns, self.endings[*ends])]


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


def _plain(word: str) -> str:
    """Return the start of a name, in lower case and without accents."""
    word = word[:64].casefold()
    if word.isascii():
        return word
    return "".join(c for c in unicodedata.normalize("NFKD", word) if not unicodedata.combining(c))


def _endings(words: Iterable[str]) -> np.ndarray:
    codes = (zlib.crc32(word[-_ENDING:].encode(errors="replace")) for word in words)
    return np.fromiter(codes, np.int64) % _BUCKETS


def _affinities(pairs: np.ndarray, words: Words) -> np.ndarray:
    ends = (
        _endings(side[i] for i in rows) for side, rows in zip(words, pairs.T.tolist(), strict=True)
    )
    counts = np.zeros((_BUCKETS, _BUCKETS))
    np.add.at(counts, tuple(ends), 1)
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / len(pairs)
    # A first choice must not vouch for itself, and rare endings say little.
    return np.log(((counts - 1).clip(0) + 2) / (expected + 2)).astype(np.float16)
