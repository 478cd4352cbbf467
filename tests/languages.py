"""Two made-up languages whose right dictionary is known."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from hnn_dist.alignment.distances import Nearest


@dataclass
class Languages:
    """Source ``i`` means target ``truth[i]``."""

    x: np.ndarray
    y: np.ndarray
    truth: np.ndarray

    def pairs(self, rows):
        rows = np.arange(len(self.x))[rows]
        return np.column_stack([rows, self.truth[rows]])

    def precision(self, source, target, rows=slice(None)):
        """Return nearest-neighbour P@1 after two projections."""
        nearest = cdist(source.apply(self.x[rows]), target.apply(self.y), "cosine").argmin(axis=1)
        return 100 * np.mean(nearest == self.truth[rows])


def languages(
    count=800, d=24, *, noise=0.3, stretch=0.0, rotate=True, shuffle=0.5, untranslated=0.0, seed=0
):
    """Each side is the meanings plus noise, stretched along its own axes and rotated.

    ``shuffle`` is how far a word's rank moves between the sides, as a share of the vocabulary.
    A word's chance of having no translation grows with its rank, up to ``untranslated``.
    """
    rng = np.random.default_rng(seed)
    meanings = rng.standard_normal((count, d))
    alone = np.random.default_rng([seed, 1]).random(count) < np.linspace(0, untranslated, count)

    def side():
        rows = meanings + noise * rng.standard_normal((count, d))
        rows[alone] = rng.standard_normal((alone.sum(), d))
        rows = rows * np.exp(stretch * rng.standard_normal(d))
        return (rows @ rotation(d, rng) if rotate else rows).astype(np.float32)

    order = np.argsort(np.arange(count) + shuffle * count * rng.uniform(-1, 1, count))
    return Languages(side(), side()[order], np.argsort(order))


def topical(count=700, d=32, *, sides=2, noise=0.15, seed=0):
    """Sides whose words lie in topics of unequal size, so that their shapes can be matched.

    Row ``i`` means the same on every side.
    """
    rng = np.random.default_rng(seed)
    topics = rng.standard_normal((40, d)) * np.geomspace(1.5, 0.5, d)
    meanings = topics[rng.zipf(1.3, count) % 40] + 0.7 * rng.standard_normal((count, d))
    noisy = meanings + noise * rng.standard_normal((sides, count, d))
    return [(rows @ rotation(d, rng)).astype(np.float32) for rows in noisy]


def rotation(d, rng):
    return np.linalg.qr(rng.standard_normal((d, d)))[0]


def dense_search(metric="cosine"):
    def search(queries, vectors, k):
        distances = cdist(queries, vectors, metric)
        indices = np.argsort(distances, axis=1)[:, :k]
        return Nearest(indices, np.take_along_axis(distances, indices, axis=1))

    return search
