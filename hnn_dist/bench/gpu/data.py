"""Random inputs of any size."""

import numpy as np
from scipy import sparse

EPSILON = 1 / 30
_BLOCK = 1024
_NOISE = 0.9


def planted_pair(m: int, n: int, dimension: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return float32 unit vectors, (m, d) and (n, d), of which the rows i translate each other.

    Both sides add their own noise to shared vectors, so that translations have a cosine near 0.55.
    A falling spectrum and a common direction make some vectors hubs, as in real embeddings.
    A row does not depend on ``m`` or ``n``.
    """
    sides = np.empty((m, dimension), np.float32), np.empty((n, dimension), np.float32)
    for side, rows in enumerate(sides):
        for number, start in enumerate(range(0, len(rows), _BLOCK)):
            rows[start : start + _BLOCK] = _block(seed, number, side, dimension)[
                : len(rows) - start
            ]
    return sides


def _block(seed: int, number: int, side: int, dimension: int) -> np.ndarray:
    shared, noise = (
        np.random.default_rng([seed, number, stream]).random((_BLOCK, dimension), np.float32) - 0.5
        for stream in (0, 1 + side)
    )
    vectors = shared + _NOISE * noise
    vectors[:, 0] += 0.3
    vectors *= np.arange(1, dimension + 1, dtype=np.float32) ** -0.3
    return vectors / np.sqrt(np.einsum("ij,ij->i", vectors, vectors))[:, None]


def skewed_matrix(size: int, entries_a_row: int, seed: int) -> sparse.csr_array:
    """Return a float32 matrix whose first rows and columns are the fullest, like word counts."""
    random = np.random.default_rng(seed)
    count = size * entries_a_row
    rows, columns = ((size * random.random(count) ** 3).astype(np.int32) for _ in range(2))
    values = random.random(count, dtype=np.float32)
    return sparse.coo_array((values, (rows, columns)), shape=(size, size)).tocsr()
