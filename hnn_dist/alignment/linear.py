"""Linear mappings with a closed form, fitted to paired rows ``x`` and ``y`` of shape (p, d)."""

import numpy as np


def procrustes(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return the orthogonal ``W`` that minimises ``|x W - y|``."""
    u, _, vt = np.linalg.svd(x.T.astype(np.float64) @ y, full_matrices=False)
    return u @ vt


def least_squares(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return the ``W`` that minimises ``|x W - y|``; the smallest, if several do."""
    return np.linalg.lstsq(x.astype(np.float64), y, rcond=1e-6)[0]
