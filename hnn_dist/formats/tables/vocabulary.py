"""Find a word as a person would: as written, then whatever its accents' form, then its case."""

from collections.abc import Sequence
from functools import cached_property, partial
from unicodedata import normalize

from rapidfuzz import fuzz, process

_composed = partial(normalize, "NFC")


class Vocabulary:
    """The positions of words. Where several words match, the earliest wins."""

    def __init__(self, words: Sequence[str]) -> None:
        self.words = words

    def find(self, word: str) -> int | None:
        """Return the position of ``word``, or None."""
        position = self._exact.get(word)
        if position is None:
            position = self._by_composed.get(_composed(word))
        if position is None:
            # Not casefold, which would take "Maße" for "Masse".
            position = self._by_lower.get(_composed(word).lower())
        return position

    def suggest(self, word: str, count: int = 3) -> list[str]:
        """Return the words that are spelled most like ``word``, best first."""
        wanted = _composed(word).lower()
        near = process.extract(wanted, self._lower, scorer=fuzz.ratio, limit=count, score_cutoff=65)
        return [self.words[row] for _, _, row in near]

    @cached_property
    def _exact(self) -> dict[str, int]:
        return _first_positions(self.words)

    @cached_property
    def _composed_words(self) -> list[str]:
        return list(map(_composed, self.words))

    @cached_property
    def _lower(self) -> list[str]:
        return list(map(str.lower, self._composed_words))

    @cached_property
    def _by_composed(self) -> dict[str, int]:
        same = self._composed_words == self.words
        return self._exact if same else _first_positions(self._composed_words)

    @cached_property
    def _by_lower(self) -> dict[str, int]:
        same = self._lower == self._composed_words
        return self._by_composed if same else _first_positions(self._lower)


def _first_positions(words: Sequence[str]) -> dict[str, int]:
    positions = reversed(range(len(words)))
    return dict(zip(reversed(words), positions, strict=True))
