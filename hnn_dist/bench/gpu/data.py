"""Random inputs of any size, which a worker can make for itself."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

EPSILON = 1 / 30
_BLOCK = 1024
_NOISE = 0.9


@dataclass(frozen=True)
class Planted:
    """One side of a matching problem: unit vectors, of which row i translates the other's row i.

    Both sides add their own noise to shared vectors, so that translations have a cosine near 0.55.
    A falling spectrum and a common direction make some vectors hubs, as in real embeddings.
    A row does not depend on ``count``.
    """

    count: int
    dimension: int
    seed: int
    side: int

    @property
    def shape(self) -> tuple[int, int]:
        return self.count, self.dimension

    def __getitem__(self, index: Any) -> np.ndarray:
        rows = np.arange(self.count)[index]
        result = np.empty((len(rows), self.dimension), dtype=np.float32)
        order = np.argsort(rows // _BLOCK, kind="stable")
        blocks, firsts = np.unique(rows[order] // _BLOCK, return_index=True)
        for block, places in zip(blocks, np.split(order, firsts[1:]), strict=False):
            result[places] = self._block(block)[rows[places] % _BLOCK]
        return result

    def _block(self, number: int) -> np.ndarray:
        shared, noise = (
            np.random.default_rng([self.seed, number, stream]).random(
                (_BLOCK, self.dimension), dtype=np.float32
            )
            - np.float32(0.5)
            for stream in (0, 1 + self.side)
        )
        vectors = shared + _NOISE * noise
        vectors[:, 0] += 0.3
        vectors *= np.arange(1, self.dimension + 1, dtype=np.float32) ** -0.3
        return vectors / np.sqrt(np.einsum("ij,ij->i", vectors, vectors))[:, None]


def planted_pair(m: int, n: int, dimension: int, seed: int) -> tuple[Planted, Planted]:
    return Planted(m, dimension, seed, 0), Planted(n, dimension, seed, 1)


def skewed_matrix(size: int, entries_a_row: int, seed: int) -> sparse.csr_array:
    """Return a float32 matrix whose first rows and columns are the fullest, like word counts."""
    random = np.random.default_rng(seed)
    count = size * entries_a_row
    rows, columns = ((size * random.random(count) ** 3).astype(np.int32) for _ in range(2))
    values = random.random(count, dtype=np.float32)
    return sparse.coo_array((values, (rows, columns)), shape=(size, size)).tocsr()
