"""Find a word as a person would: as written, then whatever its accents' form, then its case."""

from collections.abc import Sequence
from functools import cached_property, partial
from unicodedata import normalize

import numpy as np

from hnn_dist.data_warnings import excerpt

_composed = partial(normalize, "NFC")
# Python lowers İ to an i with a second dot.
_DOTTED_I = "İ".lower()
# A vocabulary is Turkish if more than this share of its words have a dotless i or a dotted I.
TURKISH_SHARE = 0.01
MOST_WORDS_IN_A_DICT = 300_000


class _HashTable:
    """Fills four times as fast as a large ``dict``, but a look-up takes several times as long."""

    def __init__(self, words: Sequence[str]) -> None:
        count = len(words)
        self._words, self._buckets = words, count + 1
        buckets = np.fromiter(map(hash, words), np.int64, count) % self._buckets
        self._positions = (np.sort(buckets * count + np.arange(count)) % max(count, 1)).data
        self._starts = np.bincount(buckets + 1, minlength=self._buckets + 1).cumsum().data

    def __reduce__(self) -> tuple:
        return _HashTable, (self._words,)  # another process has other hashes

    def get(self, word: str) -> int | None:
        bucket = hash(word) % self._buckets
        for position in self._positions[self._starts[bucket] : self._starts[bucket + 1]]:
            if self._words[position] == word:
                return position
        return None


_Index = dict[str, int] | _HashTable


def _first_positions(words: Sequence[str]) -> _Index:
    if len(words) > MOST_WORDS_IN_A_DICT:
        return _HashTable(words)
    return dict(zip(reversed(words), reversed(range(len(words))), strict=True))


class Vocabulary:
    """The positions of words. Where several words match, the earliest wins."""

    def __init__(self, words: Sequence[str]) -> None:
        self.words = words

    def find(self, word: str) -> int | None:
        """Return the position of ``word``, or None."""
        if (position := self._exact.get(word)) is not None:
            return position
        word = _composed(word)
        if (position := self._by_composed.get(word)) is not None:
            return position
        lower = word.lower()  # not casefold, which would take "Maße" for "Masse"
        plain = lower.replace(_DOTTED_I, "i")
        own = _turkish_lower(word) if self._turkish else lower
        for form in (plain,) if own == plain else (own, plain):
            for index in self._by_lower:
                if (position := index.get(form)) is not None:
                    return position
        return None

    def example(self) -> str:
        """Quote a typical word for a message. The first few are often punctuation."""
        return excerpt(self.words[min(len(self.words) // 2, 500)] if self.words else "")

    def suggest(self, word: str, count: int = 3) -> list[str]:
        """Return the words that are spelled most like ``word``, best first."""
        from rapidfuzz import fuzz, process  # a look-up that succeeds should not pay for it

        wanted = _composed(word).lower()
        near = process.extract(wanted, self._lower, scorer=fuzz.ratio, limit=count, score_cutoff=65)
        return [self.words[row] for _, _, row in near]

    @cached_property
    def _exact(self) -> _Index:
        return _first_positions(self.words)

    @cached_property
    def _composed_words(self) -> list[str]:
        return list(map(_composed, self.words))

    @cached_property
    def _lower(self) -> list[str]:
        return list(map(str.lower, self._composed_words))

    @cached_property
    def _by_composed(self) -> _Index:
        same = self._composed_words == self.words
        return self._exact if same else _first_positions(self._composed_words)

    @cached_property
    def _turkish(self) -> bool:
        """Say whether I is the capital of the dotless i, as in Turkish and Azerbaijani."""
        sample = self._composed_words[:10_000]
        return sum("ı" in word or "İ" in word for word in sample) > TURKISH_SHARE * len(sample)

    @cached_property
    def _by_lower(self) -> list[_Index]:
        same = self._lower == self._composed_words
        plain = self._by_composed if same else _first_positions(self._lower)
        if self._turkish:
            return [_first_positions(list(map(_turkish_lower, self._composed_words))), plain]
        return [plain]


def _turkish_lower(word: str) -> str:
    return word.replace("I", "ı").lower().replace(_DOTTED_I, "i")
