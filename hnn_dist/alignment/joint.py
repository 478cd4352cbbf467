"""Mappings of several languages into one space, from the moments of their dictionaries."""

from collections.abc import Mapping, Sequence
from functools import reduce
from operator import add

import numpy as np
from scipy.linalg import eigh

from hnn_dist.alignment.linear import Moments, whitening
from hnn_dist.alignment.projection import Projection

Link = tuple[str, str]
"""The two languages of a dictionary."""


def together(moments: Mapping[Link, Moments]) -> dict[str, Projection]:
    """Fit all languages by multi-set CCA, scaling each direction by its correlation.

    For two languages that is :func:`linear.reweighted`. The space has as many dimensions as the
    language with the fewest.
    """
    scatters: dict[str, list[tuple[np.ndarray, int]]] = {}
    for (a, b), each in moments.items():
        scatters.setdefault(a, []).append((each.xx, each.count))
        scatters.setdefault(b, []).append((each.yy, each.count))
    whiten = {}
    for name, own in scatters.items():
        scatter, count = (reduce(add, parts) for parts in zip(*own, strict=True))
        whiten[name] = whitening(scatter, count) / np.sqrt(np.diag(scatter).mean() or 1.0)
    ends = np.cumsum([len(each) for each in whiten.values()])
    spans = {
        name: slice(end - len(whiten[name]), end) for name, end in zip(whiten, ends, strict=True)
    }
    products, width = np.zeros((ends[-1], ends[-1])), min(map(len, whiten.values()))
    for (a, b), each in moments.items():
        products[spans[a], spans[b]] = whiten[a].T @ each.xy @ whiten[b]
    leading = ends[-1] - width, ends[-1] - 1
    correlations, directions = eigh(products + products.T, subset_by_index=leading)
    weighted = (directions * correlations.clip(0))[:, ::-1]
    matrices = {name: whiten[name] @ weighted[span] for name, span in spans.items()}
    # Rounding decides an eigenvector's sign, which would then vary with the number of workers.
    first = next(iter(matrices.values()))
    signs = np.where(first.max(axis=0) >= -first.min(axis=0), 1, -1)
    return {name: _onto_sphere(matrix * signs) for name, matrix in matrices.items()}


def into(moments: Sequence[Moments]) -> Projection:
    """Map a new language into a fixed space: whiten, rotate, and restore that space's variances.

    The new language is ``x`` in each of the ``moments``.
    """
    total = reduce(add, moments)
    own, other = whitening(total.xx, total.count), whitening(total.yy, total.count)
    u, _, vt = np.linalg.svd(own.T @ total.xy @ other, full_matrices=False)
    return _onto_sphere(own @ u @ vt @ np.linalg.inv(other))


def _onto_sphere(matrix: np.ndarray) -> Projection:
    return Projection().then("linear", matrix).then("unit")
