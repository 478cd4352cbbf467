"""Look a word up: exactly, then after Unicode normalisation (NFC), then ignoring case."""

import re
from collections.abc import Iterable, Sequence
from functools import cached_property, partial
from itertools import repeat
from unicodedata import normalize

import numpy as np

from hnn_dist.data_warnings import excerpt

_composed = partial(normalize, "NFC")
# Python lowers İ to an i with a second dot.
_DOTTED_I = "İ".lower()
# A vocabulary is Turkish if more than this share of its words have a dotless i or a dotted I.
TURKISH_SHARE = 0.01


class TextIds(list[str]):
    """Ids that were given as strings, and stay strings even if they all look like integers."""


def typed_like(model: Sequence[str], ids: Iterable[str]) -> list[str]:
    """Return ``ids`` as :class:`TextIds` if ``model`` is one, and else as a plain list."""
    return TextIds(ids) if isinstance(model, TextIds) else list(ids)


def are_numbers(ids: Sequence[str]) -> bool:
    """Say whether ids are whole numbers, such as row numbers, whose spelling means nothing."""
    return all("".join(some).replace("-", "").isdigit() for some in (ids[:100], ids))


def are_words(ids: Sequence[str]) -> bool:
    """Say whether ids are a language's words, not keys or titles: most have no digit or space."""
    some = ids[:: max(len(ids) // 1000, 1)]
    return 2 * sum(not re.search(r"[\d\s]", each) for each in some) > len(some)


def _first_positions(words: Sequence[str]) -> dict[str, int]:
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

    def find_all(self, words: Sequence[str]) -> np.ndarray:
        """Return :meth:`find` for each word, with -1 for None."""
        positions = np.fromiter(map(self._exact.get, words, repeat(-1)), np.int64, len(words))
        places = np.flatnonzero(positions < 0).tolist()
        others = [index for index in self._by_lower if index is not self._exact] if places else []
        for place in places:
            word = words[place]
            if others or not (word.isascii() and word.islower()):  # else it has no other form
                position = self.find(word)
                positions[place] = -1 if position is None else position
        return positions

    def example(self) -> str:
        """Quote a typical word for a message. The first few are often punctuation."""
        return excerpt(self.words[min(len(self.words) // 2, 500)] if self.words else "")

    def suggest(self, word: str, count: int = 3) -> list[str]:
        """Return the words that are spelled most like ``word``, best first."""
        from rapidfuzz import fuzz, process  # imported here, to keep `lookup` quick to start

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
    def _turkish(self) -> bool:
        """Say whether I is the capital of the dotless i, as in Turkish and Azerbaijani."""
        sample = self._composed_words[:10_000]
        return sum("ı" in word or "İ" in word for word in sample) > TURKISH_SHARE * len(sample)

    @cached_property
    def _by_lower(self) -> list[dict[str, int]]:
        same = self._lower == self._composed_words
        plain = self._by_composed if same else _first_positions(self._lower)
        if self._turkish:
            return [_first_positions(list(map(_turkish_lower, self._composed_words))), plain]
        return [plain]


def _turkish_lower(word: str) -> str:
    return word.replace("I", "ı").lower().replace(_DOTTED_I, "i")
