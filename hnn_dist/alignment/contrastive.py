"""Train a mapping on the retrieval loss itself.

Each word of a pair should pick its partner out from its nearest wrong neighbours. With ``a`` and
``b`` the mapped unit vectors, the loss of pair (i, j) from the source's side is

    -log softmax_c((a[i] . b[c] + bias[c]) / temperature)[j],   c in {j} + rivals of i

and the same from the target's side. ``bias`` is the hubless one, so the mapping need not spend
itself on hubs that retrieval will put down anyway.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from hnn_dist.alignment.linear import Mapping, onto_sphere
from hnn_dist.kernels.tiles import slices

_RIVALS = 8
_TEMPERATURE = 0.06
_STEPS = 8
# The step is bounded twice: the loss's curvature falls as 1 / d, and few pairs are soon overfitted.
_RATE_A_DIMENSION, _RATE_A_PAIR = 1 / 20, 1 / 700
_MOMENTUM = 0.8


@dataclass(frozen=True)
class Contest:
    """One direction of the loss. Row r is a query, its partner in column 0, and its rivals."""

    queries: np.ndarray
    candidates: np.ndarray
    offsets: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(cls, pairs: np.ndarray, neighbors: np.ndarray, bias: np.ndarray) -> "Contest":
        """Set ``pairs`` (p, 2) against each query's ``neighbors``. ``bias`` is in cosine units."""
        queries, partners = pairs.T
        candidates = np.column_stack([partners, neighbors[queries, :_RIVALS]])
        offsets = bias[candidates].astype(np.float32)
        # A word's other translations are not its rivals.
        right = np.isin(queries[:, None] * len(bias) + candidates, queries * len(bias) + partners)
        offsets[:, 1:][right[:, 1:]] = -np.inf
        weights = 1 / np.bincount(queries)[queries]
        return cls(queries, candidates, offsets, (weights / weights.sum()).astype(np.float32))

    def pull(self, a: np.ndarray, b: np.ndarray) -> sparse.csr_array:
        """Return minus the loss's derivative by each ``a[i] . b[c]``, times the temperature."""
        logits = self.offsets.copy()
        for band in slices(len(logits), 64):  # the gathered rows stay in cache
            logits[band] += (b[self.candidates[band]] @ a[self.queries[band], :, None])[..., 0]
        shares = np.exp((logits - logits.max(axis=1, keepdims=True)) / _TEMPERATURE)
        shares /= -shares.sum(axis=1, keepdims=True)
        shares[:, 0] += 1
        rows, ranks = np.nonzero(np.abs(shares) > 1e-3)
        places = self.queries[rows], self.candidates[rows, ranks]
        return sparse.csr_array(
            (shares[rows, ranks] * self.weights[rows], places), (len(a), len(b))
        )


def train(x: np.ndarray, y: np.ndarray, forward: Contest, backward: Contest) -> Mapping:
    """Return a correction to the unit vectors ``x`` and ``y``, which are roughly aligned already.

    A few steps of gradient descent with momentum from the identity: stopping early is what keeps
    the mapping from learning the pairs by heart.
    """
    matrices = np.stack([np.eye(x.shape[1], dtype=np.float32)] * 2)
    rate = min(_RATE_A_DIMENSION * x.shape[1], _RATE_A_PAIR * len(forward.queries))
    velocity = np.zeros_like(matrices)
    for _ in range(_STEPS):
        velocity = _MOMENTUM * velocity + rate * descent(x, y, matrices, forward, backward)
        matrices += velocity
    return onto_sphere(*matrices)


def descent(
    x: np.ndarray, y: np.ndarray, matrices: np.ndarray, forward: Contest, backward: Contest
) -> np.ndarray:
    """Return minus the loss's gradient by both ``matrices`` (2, d, d), times the temperature."""
    (a, a_scale), (b, b_scale) = _directions(x @ matrices[0]), _directions(y @ matrices[1])
    pull = forward.pull(a, b) + backward.pull(b, a).T
    result = np.empty_like(matrices)
    sides = (x, a, a_scale, pull @ b), (y, b, b_scale, pull.T @ a)
    for side, (raw, mapped, scale, force) in enumerate(sides):
        force -= mapped * np.einsum("ij,ij->i", mapped, force)[:, None]
        force *= scale
        result[side] = raw.T @ force
    return result


def _directions(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Scale rows to length 1 in place; return them and the factors."""
    scale = 1 / np.sqrt(np.maximum(np.einsum("ij,ij->i", rows, rows), 1e-12))[:, None]
    rows *= scale
    return rows, scale
