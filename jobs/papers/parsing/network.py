"""One hidden layer that scores the actions in a state, in the manner of Chen and Manning (2014).

A word enters as an embedding of its tag, beside a learnt linear map of its frozen vector.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse, special

from jobs.papers.parsing.transitions import CHILD_SLOTS, WORD_SLOTS

TAG_WIDTH, WORD_WIDTH, RELATION_WIDTH, HIDDEN = 16, 24, 8, 128
DROPOUT = 0.2

Weights = dict[str, np.ndarray]


class Batch(NamedTuple):
    """Some states: (b, slots) rows of the vectors, of the tags and of the relations."""

    words: np.ndarray
    tags: np.ndarray
    relations: np.ndarray


def initial_weights(
    dimension: int, tags: int, relations: int, actions: int, rng: np.random.Generator
) -> Weights:
    """Draw weights for vectors of unit length. With ``dimension`` 0 the parser sees no words."""
    inputs = WORD_SLOTS * (TAG_WIDTH + WORD_WIDTH) + CHILD_SLOTS * RELATION_WIDTH
    shapes_and_scales = {
        "words": ((dimension, WORD_WIDTH), 0.1),
        "tags": ((tags, TAG_WIDTH), 0.3),
        "relations": ((relations, RELATION_WIDTH), 0.3),
        "hidden": ((inputs, HIDDEN), (2 / inputs) ** 0.5),
        "hidden_bias": ((HIDDEN,), 0.0),
        "output": ((HIDDEN, actions), HIDDEN**-0.5),
        "output_bias": ((actions,), 0.0),
    }
    return {
        name: scale * rng.standard_normal(shape, np.float32)
        for name, (shape, scale) in shapes_and_scales.items()
    }


def scores(weights: Weights, projected: np.ndarray, batch: Batch) -> np.ndarray:
    """Return (b, actions) logits. ``projected`` is ``vectors @ weights["words"]``."""
    return _layers(weights, projected, batch)[1] @ weights["output"] + weights["output_bias"]


def gradients(
    weights: Weights,
    vectors: np.ndarray,
    batch: Batch,
    actions: np.ndarray,
    rng: np.random.Generator,
) -> tuple[float, Weights]:
    """Return the mean cross-entropy of the right ``actions`` under dropout, and its gradient."""
    count, dtype = len(actions), weights["hidden"].dtype
    used, places = np.unique(batch.words, return_inverse=True)
    batch, vectors = batch._replace(words=places.reshape(count, -1)), vectors[used]
    inputs, hidden = _layers(weights, vectors @ weights["words"], batch)
    gate = (hidden > 0) & (rng.random(hidden.shape, np.float32) >= DROPOUT)
    slopes = gate.astype(dtype) / (1 - DROPOUT)
    hidden *= slopes
    log_p = special.log_softmax(hidden @ weights["output"] + weights["output_bias"], axis=1)

    right = np.arange(count), actions
    d_logits = np.exp(log_p)
    d_logits[right] -= 1
    d_logits /= count
    d_hidden = (d_logits @ weights["output"].T) * slopes
    ends = [WORD_SLOTS * WORD_WIDTH, WORD_SLOTS * (WORD_WIDTH + TAG_WIDTH)]
    d_words, d_tags, d_relations = (d_hidden @ w.T for w in np.split(weights["hidden"], ends))
    return -float(log_p[right].mean()), {
        "words": vectors.T @ _summed(batch.words, d_words, len(vectors)),
        "tags": _summed(batch.tags, d_tags, len(weights["tags"])),
        "relations": _summed(batch.relations, d_relations, len(weights["relations"])),
        "hidden": inputs.T @ d_hidden,
        "hidden_bias": d_hidden.sum(axis=0),
        "output": hidden.T @ d_logits,
        "output_bias": d_logits.sum(axis=0),
    }


class Adam:
    """Kingma and Ba's optimiser, with their default decay rates. It updates in place."""

    def __init__(self, weights: Weights) -> None:
        self._weights, self._steps = weights, 0
        self._means = {name: np.zeros_like(values) for name, values in weights.items()}
        self._squares = {name: np.zeros_like(values) for name, values in weights.items()}

    def step(self, gradient: Weights, rate: float) -> None:
        self._steps += 1
        rate *= (1 - 0.999**self._steps) ** 0.5 / (1 - 0.9**self._steps)
        for name, slope in gradient.items():
            mean, square = self._means[name], self._squares[name]
            # The tiny terms keep a dead unit's averages from decaying into slow subnormal numbers.
            mean += 0.1 * (slope - mean) + 1e-20
            square += 0.001 * (slope * slope - square) + 1e-20
            self._weights[name] -= rate * mean / (np.sqrt(square) + 1e-8)


def _layers(weights: Weights, projected: np.ndarray, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
    """Return the inputs and the hidden layer."""
    tables = projected, weights["tags"], weights["relations"]
    parts = (table.take(rows, axis=0) for table, rows in zip(tables, batch, strict=True))
    inputs = np.hstack([part.reshape(len(part), -1) for part in parts])
    return inputs, np.maximum(inputs @ weights["hidden"] + weights["hidden_bias"], 0)


def _summed(rows: np.ndarray, slopes: np.ndarray, size: int) -> np.ndarray:
    """Add each slot's slope to the row of the table that it was taken from."""
    ones = np.ones(rows.size, slopes.dtype)
    selector = sparse.csc_array((ones, rows.ravel(), np.arange(rows.size + 1)), (size, rows.size))
    return selector @ slopes.reshape(rows.size, -1)
