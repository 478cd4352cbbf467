"""The reranker's features of each (query, candidate) pair: geometry, frequency and spelling.

The spelling features are string similarities and affix associations. Words with a common prefix or
suffix tend to have translations with a common prefix or suffix. That association is counted in the
model's own top-k lists, so it needs no dictionary and works across scripts.
"""

import unicodedata
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from hnn_dist.retrieval.matches import Matches

WordLists = tuple[Sequence[str], Sequence[str]]
"""The words of the queries, and those of all targets."""

RERANK_DEPTH = 10
"""The candidates of a list that are reranked. Later ones only get a confidence."""

GEOMETRY, FREQUENCY = slice(0, 11), slice(11, 14)
"""Columns of the features. The spelling features follow them."""

_RANK_OFFSET = 100  # added to a frequency rank before its logarithm is taken
_NEIGHBOURS = 5  # the local density is the mean distance of this many candidates
_CLIP = 30.0  # in units of the temperature, so that an outlier cannot dominate the fit

_AFFIXES = slice(3), slice(5), slice(-2, None)
_COUNTED_SOURCES = 100_000
_NEGLIGIBLE, _SMOOTHING = 0.02, 0.3  # as shares of one source's probability mass
_ANY = np.zeros((1, 1), np.uint64)


@dataclass(frozen=True)
class AffixCounts:
    """Soft co-occurrence counts of source and target affixes, over the most frequent sources.

    Attributes
    ----------
    keys : (e,) uint64
        Ascending. The hash of a source affix is in the high half, and that of a target affix in the
        low half. 0 stands for any affix, and a source's row plus 1 for that source alone.
    masses : (e,) float32
        The summed probability of the matches between words with those affixes.
    shared : (n,) bool
        The targets that are also source words.
    """

    keys: np.ndarray
    masses: np.ndarray
    shared: np.ndarray

    @classmethod
    def of(cls, lists: np.ndarray, probabilities: np.ndarray, words: WordLists) -> Self:
        """Count over the (m, k) top-k lists of all sources."""
        lists = lists[:_COUNTED_SOURCES]
        masses = (probabilities[:_COUNTED_SOURCES] - _NEGLIGIBLE).clip(0)
        rows, places = np.nonzero(masses)
        listed, picks = np.unique(lists[rows, places], return_inverse=True)
        left = _hashes([*map(_folded, words[0][: len(lists)])])[:, rows]
        right = _hashes([_folded(words[1][j]) for j in listed.tolist()])[:, picks]
        sides = [(_ANY, _ANY)]
        for a, b in zip(left, right, strict=True):  # one kind of affix at a time, to save memory
            sides += (a, b), (a, _ANY), (_ANY, b), (_row_keys(rows), b)
        counted = [_summed(*np.broadcast_arrays(_key(*s), masses[rows, places])) for s in sides]
        keys, totals = _summed(*map(np.concatenate, zip(*counted, strict=True)))
        shared = np.fromiter(map(set(words[0]).__contains__, words[1]), bool)
        return cls(keys, totals, shared)

    def features(
        self, words: WordLists, lists: np.ndarray, probabilities: np.ndarray, origins: np.ndarray
    ) -> list[np.ndarray]:
        """Return the spelling features of (q, k) ``lists``, as columns that broadcast to (q, k).

        ``probabilities`` are those of the reranked candidates. ``origins`` (q,) are the queries'
        rows among the fitted sources, or -1.
        """
        from rapidfuzz.distance import Indel, JaroWinkler, Levenshtein, Prefix
        from rapidfuzz.process import cpdist

        depth = probabilities.shape[1]
        listed, places = np.unique(lists.ravel(), return_inverse=True)
        sides = [*map(_folded, words[0])], [_folded(words[1][j]) for j in listed.tolist()]
        picks = np.arange(len(lists)).repeat(lists.shape[1]), places
        first, second = (np.array(s, object)[p].tolist() for s, p in zip(sides, picks, strict=True))
        edits, common, *others = (
            cpdist(first, second, scorer=kind.normalized_similarity).reshape(lists.shape)
            for kind in (Levenshtein, Indel, JaroWinkler, Prefix)
        )
        own, lengths = (np.log1p([*map(len, side)]) for side in sides)
        longer = lengths[places].reshape(lists.shape) - own[:, None]
        same = (edits == 1) & (lists >= 0)
        columns = [edits, common, common**2, *others, longer, abs(longer), same]
        columns += same[:, :depth].any(axis=1)[:, None], self.shared[lists] & ~same

        for left, right in zip(_hashes(sides[0]), _hashes(sides[1])[:, places], strict=True):
            a, b = left[:, None], right.reshape(lists.shape)
            same_affix = np.einsum("ijk,ik->ij", b[:, :, None] == b[:, None, :depth], probabilities)
            own_mass = self._mass(_row_keys(origins)[:, None], b)
            observed = (self._mass(a, b) - own_mass).clip(0)  # leave the query itself out
            expected = self._mass(a, _ANY) * self._mass(_ANY, b) / self._mass(_ANY, _ANY).clip(1)
            pmi = np.log((observed + _SMOOTHING) / (expected + _SMOOTHING))
            columns += pmi, np.log(same_affix + 0.01)
        return columns

    def _mass(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        keys = _key(left, right)
        if not len(self.keys):
            return np.zeros(keys.shape)
        slots = self.keys.searchsorted(keys).clip(max=len(self.keys) - 1)
        return np.where(self.keys[slots] == keys, self.masses[slots], 0)


@dataclass(frozen=True)
class FeatureStatistics:
    """Statistics over the top-k lists of all sources, which the features of one list refer to.

    Attributes
    ----------
    temperature : float
        The unit of distances: ``epsilon``, or for NN and CSLS an estimate from the scores' spread.
    min_distance, max_log_probability : (n,) float32
        For each target, over the sources that list it.
    affixes : AffixCounts, or None for vectors that have no words
    """

    temperature: float
    min_distance: np.ndarray
    max_log_probability: np.ndarray
    affixes: AffixCounts | None

    @classmethod
    def of(cls, found: Matches, n: int, epsilon: float | None, words: WordLists | None) -> Self:
        """Summarise the lists of all sources, with their distances, over ``n`` targets."""
        found = found.head(len(found.rows), RERANK_DEPTH)
        assert found.distances is not None
        nearest, likeliest = np.full(n, np.inf, np.float32), np.full(n, -np.inf, np.float32)
        listed, logs = found.indices.ravel(), log_probabilities(found).astype(np.float32)
        np.minimum.at(nearest, listed, found.distances.astype(np.float32).ravel())
        np.maximum.at(likeliest, listed, logs.ravel())
        affixes = AffixCounts.of(found.indices, np.exp(logs), words) if words else None
        return cls(epsilon or float(np.median(_temperatures(found))), nearest, likeliest, affixes)

    def with_targets(self, count: int) -> Self:
        """Return the statistics with ``count`` more targets, which no source lists."""
        more, affixes = np.full(count, np.inf, np.float32), self.affixes
        return replace(
            self,
            min_distance=np.append(self.min_distance, more),
            max_log_probability=np.append(self.max_log_probability, -more),
            affixes=affixes and replace(affixes, shared=np.pad(affixes.shared, (0, count))),
        )

    def features(self, found: Matches, origins: np.ndarray, words: WordLists | None) -> np.ndarray:
        """Return (q, k, f) float32 features of lists that have distances. Padding gets zeros.

        ``origins`` (q,) are the queries' rows among the fitted sources, or -1. Without ``words``
        there are only the columns of ``GEOMETRY``.
        """
        assert found.distances is not None
        filled, unit, logs = found.indices >= 0, self.temperature, log_probabilities(found)
        distances, scores = (np.where(filled, a, 0) / unit for a in (found.distances, found.scores))
        ranks, probabilities = np.arange(scores.shape[1]), np.exp(logs)
        # How far this query is behind the candidate's best source.
        farther = (distances - self.min_distance[found.indices] / unit).clip(0, _CLIP)
        unlikelier = (self.max_log_probability[found.indices] - logs).clip(0, _CLIP)
        near = slice(_NEIGHBOURS)
        density = distances[:, near].sum(axis=1) / filled[:, near].sum(axis=1).clip(1)
        columns = [
            *(distances, density[:, None], (scores - scores[:, :1]).clip(-_CLIP, 0)),
            *(logs, probabilities, np.log1p(ranks), ranks == 0),
            *(farther, np.exp(-farther), unlikelier, np.exp(-unlikelier)),
        ]
        if words and self.affixes:
            rows = np.where(origins < 0, len(self.min_distance), origins)  # a new word is rare
            rarity = np.log(found.indices + _RANK_OFFSET)
            rarer = rarity - np.log(rows + _RANK_OFFSET)[:, None]
            columns += rarity, rarer, abs(rarer)
            top = probabilities[:, :RERANK_DEPTH]
            columns += self.affixes.features(words, found.indices, top, origins)
        features = np.stack(np.broadcast_arrays(*columns), axis=-1, dtype=np.float32)
        return features * filled[..., None]


def log_probabilities(found: Matches) -> np.ndarray:
    """Return (q, k) logs of the transport plan's entries, or of a softmax over the top scores."""
    if found.probabilities is not None:
        return np.log(found.probabilities.clip(np.exp(-_CLIP), 1))
    logits = np.where(found.indices >= 0, found.scores / _temperatures(found)[:, None], -1e30)
    totals = np.logaddexp.reduce(logits[:, :RERANK_DEPTH], axis=1, keepdims=True)
    return (logits - totals).clip(-_CLIP, 0)


def _temperatures(found: Matches) -> np.ndarray:
    """Return a temperature for each list, from the spread of its scores."""
    scores = found.scores[:, :RERANK_DEPTH]
    last = np.where(np.isfinite(scores), scores, np.inf).min(axis=1)
    spreads = np.subtract(scores[:, 0], last, dtype=np.float64) / 5
    return np.where(spreads > 0, spreads, 1.0)


def _folded(word: str) -> str:
    """Return the first 64 characters, case-folded and without accents."""
    word = word[:64].casefold()
    if word.isascii():
        return word
    return "".join(c for c in unicodedata.normalize("NFKD", word) if not unicodedata.combining(c))


def _hashes(words: Sequence[str]) -> np.ndarray:
    """Return the hashes of each kind of affix, (kinds, words) uint64."""
    rows = [
        [zlib.crc32(word[affix].encode(errors="replace"), kind) for word in words]
        for kind, affix in enumerate(_AFFIXES, 1)
    ]
    return np.array(rows, np.uint64)


def _row_keys(rows: np.ndarray) -> np.ndarray:
    return np.where(rows < 0, 2**32 - 1, rows + 1).astype(np.uint64)


def _summed(keys: np.ndarray, masses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct keys, ascending, and the total mass of each."""
    distinct, slots = np.unique(keys.ravel(), return_inverse=True)
    return distinct, np.bincount(slots, masses.ravel()).astype(np.float32)


def _key(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return left << np.uint64(32) | right
