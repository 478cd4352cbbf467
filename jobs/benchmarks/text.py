"""Synthetic text in any number of languages, drawn from one topic model."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

SENTENCE = 20
_ON_TOPIC = 0.6
_SENTENCES_A_BLOCK = 50_000


@dataclass(frozen=True)
class Topics:
    """A model of text over ``words`` concepts, which every language spells in its own way.

    Frequencies follow Zipf's law. A sentence has a topic, which gives 60% of its words. Topics
    have sizes that fall slowly, so the spectrum is flat and has no gap, like that of real text.
    """

    words: int
    topics: int
    seed: int = 0

    def spellings(self, language: int) -> np.ndarray:
        """Return each concept's word as bytes: the language's letter, and a number in base 26."""
        digits = len(np.base_repr(self.words - 1, 26))
        letters = np.arange(self.words)[:, None] // 26 ** np.arange(digits) % 26
        codes = np.column_stack([np.full(self.words, language), letters]) + ord("a")
        return codes.astype(np.uint8).view(f"S{digits + 1}").ravel()

    def text(self, language: int, tokens: int) -> Iterator[str]:
        """Yield blocks of sentences, with about ``tokens`` words and then every word once more."""
        rng = np.random.default_rng([self.seed, 1, language])
        spelled = np.strings.add(self.spellings(language), b" ")
        order, edges, starts = self._layout
        sentences = tokens // SENTENCE
        for first in range(0, sentences, _SENTENCES_A_BLOCK):
            shape = (min(_SENTENCES_A_BLOCK, sentences - first), SENTENCE)
            topic = np.searchsorted(starts, rng.random((shape[0], 1)), side="right") - 1
            draws = rng.random(shape)
            within = starts[topic] + draws * (starts[topic + 1] - starts[topic])
            draws = np.where(rng.random(shape) < _ON_TOPIC, within, draws)
            yield _lines(spelled[order[np.searchsorted(edges[1:-1], draws, side="right")]])
        yield _lines(spelled[np.resize(order, (-(-self.words // SENTENCE), SENTENCE))])

    @cached_property
    def topic_of(self) -> np.ndarray:
        """Each concept's topic."""
        sizes = np.arange(1, self.topics + 1) ** -0.5
        rng = np.random.default_rng([self.seed, 0])
        return rng.choice(self.topics, self.words, p=sizes / sizes.sum())

    @cached_property
    def _layout(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Concepts by topic, and where on [0, 1] each concept and each topic starts."""
        topic = self.topic_of
        order = np.argsort(topic, kind="stable")
        edges = np.concatenate([[0], np.cumsum(1 / (order + 10.0))])
        edges /= edges[-1]
        return order, edges, edges[np.searchsorted(topic[order], np.arange(self.topics + 1))]


def _lines(sentences: np.ndarray) -> str:
    characters = sentences.view(np.uint8)
    characters[:, -1] = ord("\n")
    return characters.tobytes().decode()
