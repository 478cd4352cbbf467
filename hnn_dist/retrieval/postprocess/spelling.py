"""Evidence from the words themselves: how alike two are, and how their pieces go together.

Words that start alike tend to have translations that start alike, and so it is with endings. That
is counted in a model's own lists, so it needs no dictionary and holds across scripts.
"""

import unicodedata
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

Words = tuple[Sequence[str], Sequence[str]]

_PIECES = slice(3), slice(5), slice(-2, None)
_COUNTED = 100_000  # sources
_SLIGHT, _SMOOTHING = 0.02, 0.3  # of a source's mass
_ANY = np.zeros((1, 1), np.uint64)


@dataclass(frozen=True)
class Spellings:
    """What the lists of the most frequent sources say.

    Attributes
    ----------
    keys, masses : (e,) uint64 and float32
        The hashes of a source's piece and of a target's, ascending, and the plan's mass between
        such words. A hash of 0 stands for any piece, and a source's row plus 1 for that source.
    shared : (n,) bool
        The targets that are source words too.
    """

    keys: np.ndarray
    masses: np.ndarray
    shared: np.ndarray

    @classmethod
    def of(cls, lists: np.ndarray, chances: np.ndarray, words: Words) -> Self:
        """Read the (m, k) lists of all sources."""
        lists, masses = lists[:_COUNTED], (chances[:_COUNTED] - _SLIGHT).clip(0)
        rows, places = np.nonzero(masses)
        listed, picks = np.unique(lists[rows, places], return_inverse=True)
        left = _hashes([*map(_plain, words[0][: len(lists)])])[:, rows]
        right = _hashes([_plain(words[1][j]) for j in listed.tolist()])[:, picks]
        sides = (left, right), (left, _ANY), (_ANY, right), (_row_keys(rows), right)
        every = np.concatenate([*(_key(*each) for each in sides), 0 * left[:1]])
        keys, slots = np.unique(every.ravel(), return_inverse=True)
        totals = np.bincount(slots, np.tile(masses[rows, places], len(every))).astype(np.float32)
        shared = np.fromiter(map(set(words[0]).__contains__, words[1]), bool)
        return cls(keys, totals, shared)

    def with_targets(self, count: int) -> Self:
        return replace(self, shared=np.pad(self.shared, (0, count)))

    def evidence(
        self, words: Words, lists: np.ndarray, chances: np.ndarray, origins: np.ndarray
    ) -> list[np.ndarray]:
        """Return (q, k) columns for the ``lists`` of some words. ``chances`` are of the first few.

        ``origins`` are the words' rows among the sources, or -1.
        """
        from rapidfuzz.distance import Indel, JaroWinkler, Levenshtein, Prefix
        from rapidfuzz.process import cpdist

        listed, places = np.unique(lists.ravel(), return_inverse=True)
        sides = [*map(_plain, words[0])], [_plain(words[1][j]) for j in listed.tolist()]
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
        columns += same[:, : chances.shape[1]].any(axis=1)[:, None], self.shared[lists] & ~same

        for left, right in zip(_hashes(sides[0]), _hashes(sides[1])[:, places], strict=True):
            a, b = left[:, None], right.reshape(lists.shape)
            kin = b[:, :, None] == b[:, None, : chances.shape[1]]
            family = np.einsum("ijk,ik->ij", kin, chances)
            mine = self._mass(_row_keys(origins)[:, None], b)
            together = (self._mass(a, b) - mine).clip(0)  # no word vouches for itself
            chance = self._mass(a, _ANY) * self._mass(_ANY, b) / self._mass(_ANY, _ANY).clip(1)
            columns += (
                np.log((together + _SMOOTHING) / (chance + _SMOOTHING)),
                np.log(family + 0.01),
            )
        return columns

    def _mass(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        keys = _key(left, right)
        if not len(self.keys):
            return np.zeros(keys.shape)
        slots = self.keys.searchsorted(keys).clip(max=len(self.keys) - 1)
        return np.where(self.keys[slots] == keys, self.masses[slots], 0)


def _plain(word: str) -> str:
    """Return the start of a name, in lower case and without accents."""
    word = word[:64].casefold()
    if word.isascii():
        return word
    return "".join(c for c in unicodedata.normalize("NFKD", word) if not unicodedata.combining(c))


def _hashes(words: Sequence[str]) -> np.ndarray:
    """Return a row for each kind of piece."""
    rows = [
        [zlib.crc32(word[piece].encode(errors="replace"), kind) for word in words]
        for kind, piece in enumerate(_PIECES, 1)
    ]
    return np.array(rows, np.uint64)


def _row_keys(rows: np.ndarray) -> np.ndarray:
    return np.where(rows < 0, 2**32 - 1, rows + 1).astype(np.uint64)


def _key(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return left << np.uint64(32) | right
