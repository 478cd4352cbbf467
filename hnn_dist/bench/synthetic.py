"""Two synthetic languages with known translations, clusters and hubs.

The vectors come from a two-level Gaussian mixture: a word is the sum of a field (a coarse cluster),
a topic within it and a component of its own. Each language shifts the topics a little, and adds
noise that grows with a word's frequency rank. Hubs come from words near a field's centre, from a
decaying spectrum, from topics of very unequal size and variance, and from words with no
translation, whose distribution over the topics differs between the languages.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from hnn_dist.kernels.tiles import slices

TRANSLATED = 0.6
"""The share of words that have a translation."""

_BAND = 8192
_FIELDS = 40
_WORDS_A_TOPIC = 60
_SHUFFLED = 1024
_BLAND = 0.02

# The lengths of a vector's parts and the decay of the spectrum. At 10,000 words they match real
# English and German in hub skewness, nearest cosines, passes and the recall of IVF search.
FIELD, TOPIC, OWN, SHIFT, NOISE, DECAY = 0.55, 0.3, 0.7, 0.25, 0.6, 0.45


@dataclass(frozen=True)
class Languages:
    """``words`` vectors a side. Language 1 is rotated, so a mapping has to be fitted."""

    words: int
    dimension: int = 300
    seed: int = 0

    def pairs(self) -> np.ndarray:
        """Return the translations as (source row, target row), by source."""
        rows = np.concatenate(
            [self._order(band) + band.start for band in slices(self.words, _BAND)]
        )
        translated = np.flatnonzero(self._translated())
        return np.column_stack([translated, np.argsort(rows)[translated]])

    def bands(self, language: int) -> Iterator[np.ndarray]:
        """Yield the float32 vectors of language 0 or 1, a few thousand at a time."""
        fields, centres, looseness, popularity = self._topics()
        rng = self._rng(1, language)
        centres += SHIFT * self._directions(rng, len(centres))
        taste = popularity * rng.lognormal(0, 1.2, len(centres))
        rotation = np.linalg.qr(rng.normal(size=(self.dimension,) * 2))[0].astype(np.float32)
        translated = self._translated()
        for band in slices(self.words, _BAND):
            count, has_pair = band.stop - band.start, translated[band]
            both, rng = self._rng(2, band.start), self._rng(3, language, band.start)
            topics = np.where(has_pair, _pick(both, popularity, count), _pick(rng, taste, count))
            own = self._directions(both, count)
            own[~has_pair] = self._directions(rng, count - int(has_pair.sum()))
            rarity = 0.6 + 0.6 * np.sqrt(np.arange(band.start, band.stop) / self.words)
            noise = (NOISE * rarity * both.lognormal(0, 0.4, count)).astype(np.float32)
            own = OWN * own + noise[:, None] * self._directions(rng, count)
            bland = rng.random(count) < _BLAND  # words near their field's centre become hubs
            detail = np.where(bland, np.float32(0.45), np.float32(1))[:, None]
            vectors = fields[topics] + detail * (centres[topics] + looseness[topics, None] * own)
            yield vectors[self._order(band)] @ rotation if language else vectors

    def _topics(self) -> tuple[np.ndarray, ...]:
        """Return each topic's field vector, its offset, its spread and its mixture weight."""
        rng, count = self._rng(0), max(self.words // _WORDS_A_TOPIC, 1)
        fields = self._directions(rng, _FIELDS)[_pick(rng, 1 / np.arange(3, _FIELDS + 3), count)]
        centres, looseness = self._directions(rng, count), rng.lognormal(0, 0.25, count)
        return (
            FIELD * fields,
            TOPIC * centres,
            looseness.astype(np.float32),
            rng.lognormal(0, 1, count),
        )

    def _translated(self) -> np.ndarray:
        return self._rng(4).random(self.words) < TRANSLATED

    def _order(self, band: slice) -> np.ndarray:
        """Return a local shuffle of a band, so that a translation has a similar frequency rank."""
        count = band.stop - band.start
        return np.argsort(np.arange(count) + _SHUFFLED * self._rng(5, band.start).random(count))

    def _directions(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """Return Gaussian vectors of length about 1, with a decaying spectrum."""
        spectrum = np.arange(1, self.dimension + 1, dtype=np.float32) ** np.float32(-DECAY)
        return rng.standard_normal((count, self.dimension), np.float32) * (
            spectrum / np.linalg.norm(spectrum)
        )

    def _rng(self, *stream: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, *stream])


def _pick(rng: np.random.Generator, weights: np.ndarray, count: int) -> np.ndarray:
    return rng.choice(len(weights), count, p=weights / weights.sum())
