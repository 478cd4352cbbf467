"""A linear mapping of each side, trained on the InfoNCE loss with hard and random negatives.

With ``a`` and ``b`` the mapped unit vectors, the source-to-target loss of the pair (i, j) is

    -log softmax_c((a[i] . b[c] + bias[c]) / temperature)[j],   c in {j} + negatives of i

where the negatives are the nearest targets of i and a few random ones, less its translations. The
nearest share the query's topic, so on their own they would teach the mapping to drop the directions
that tell topics apart. ``bias`` is HNN's, so that training does not correct for hubs which
retrieval will penalise anyway.

That loss trains the sources' matrix while the targets stay fixed, and the target-to-source loss
trains the targets' matrix. So a step maps only its own few queries, and the sides can run at once.
"""

from typing import NamedTuple

import numpy as np

from hnn_dist.kernels.arrays import Array, to_host
from hnn_dist.kernels.edges import EdgeKernels, Edges

_TEMPERATURE = 0.1
_EPOCHS, _BATCHES = 2, 32
# Two bounds on the learning rate: curvature falls as 1 / d, and few pairs are soon overfitted.
_RATE_PER_DIMENSION, _RATE_PER_PAIR = 1 / 12, 1 / 600
_RANDOM_NEGATIVES = 8
_RANDOM_WEIGHT = 3  # together they count for this many words, times the root of the vocabulary size


class Examples(NamedTuple):
    """The p training pairs in one direction, each with its negatives.

    Attributes
    ----------
    queries : (p,) int64
    candidates : (p, 1 + negatives) int32
        A query's positive, and then its negatives.
    offsets : (p, 1 + negatives) float32
        Each candidate's bias and any extra weight, or ``-inf`` to mask it.
    weights : (p,) float32
        They sum to 1, and give every query word the same total.
    """

    queries: Array
    candidates: Array
    offsets: Array
    weights: Array

    @classmethod
    def of(
        cls, pairs: np.ndarray, neighbors: np.ndarray, bias: np.ndarray, vocabulary_size: int
    ) -> "Examples":
        """Take the hard negatives from each query's ``neighbors``. ``bias`` is in cosine units.

        ``vocabulary_size`` counts the words that the candidates are a sample of.
        """
        queries, positives = pairs.T
        drawn = np.random.default_rng(0).integers(len(bias), size=(len(pairs), _RANDOM_NEGATIVES))
        candidates = np.column_stack([positives, neighbors[queries], drawn])
        offsets = bias[candidates].astype(np.float32)
        weight = _RANDOM_WEIGHT * np.sqrt(vocabulary_size) / _RANDOM_NEGATIVES
        offsets[:, -_RANDOM_NEGATIVES:] += _TEMPERATURE * np.log(weight)
        # A word's other translations must not serve as its negatives.
        keys = queries[:, None] * len(bias) + candidates
        offsets[:, 1:][np.isin(keys[:, 1:], keys[:, 0])] = -np.inf
        weights = 1 / np.bincount(queries)[queries]
        weights = (weights / weights.sum()).astype(np.float32)
        return cls(queries, candidates.astype(np.int32), offsets, weights)


def train(kernels: EdgeKernels, own: Array, other: Array, examples: Examples) -> np.ndarray:
    """Return the (d, d) correction of one side's mapping, by stochastic gradient descent.

    ``own`` and ``other`` are the two sides' unit vectors under that mapping, on the device. The
    correction starts as the identity, and early stopping is its only regularisation.
    """
    xp, count, dimension = kernels.pool.xp, len(examples.queries), own.shape[1]
    rng, on_device = np.random.default_rng(0), [xp.asarray(part) for part in examples]
    epochs = (np.array_split(rng.permutation(count), min(_BATCHES, count)) for _ in range(_EPOCHS))
    batches = [rows for epoch in epochs for rows in epoch]
    first_rate = _BATCHES * min(_RATE_PER_DIMENSION * dimension, _RATE_PER_PAIR * count)
    matrix = xp.eye(dimension, dtype=own.dtype)
    for step, rows in enumerate(batches):
        batch = Examples(*(part[rows] for part in on_device))
        rate = first_rate * (1 - step / len(batches))
        matrix += rate * negative_gradient(kernels, own, other, batch, matrix)
    return to_host(matrix)


def negative_gradient(
    kernels: EdgeKernels, own: Array, other: Array, batch: Examples, matrix: Array
) -> Array:
    """Return minus the gradient of a batch's loss by ``matrix``, times the temperature."""
    xp, (count, width) = kernels.pool.xp, batch.candidates.shape
    queries = own[batch.queries]
    mapped = queries @ matrix
    scales = xp.maximum(xp.einsum("ij,ij->i", mapped, mapped), 1e-12)[:, None] ** -0.5
    edges = Edges.of(xp.repeat(xp.arange(count), width), batch.candidates.ravel(), count)
    cosines = kernels.products(mapped, other, edges.rows, edges.columns).reshape(-1, width) * scales

    logits = cosines + batch.offsets
    residuals = xp.exp((logits - logits.max(axis=1, keepdims=True)) / _TEMPERATURE)
    residuals /= -residuals.sum(axis=1, keepdims=True)
    residuals[:, 0] += 1
    residuals *= xp.abs(residuals) > 1e-3  # the sparse product skips zeros
    residuals *= batch.weights[:, None] * scales

    # The scaling to length 1 removes the gradient's component along each mapped vector.
    by_vector = mapped * (-(residuals * cosines).sum(axis=1, keepdims=True) * scales)
    kernels.add_product(by_vector, edges, residuals.ravel(), other, slice(0, count))
    return queries.T @ by_vector
