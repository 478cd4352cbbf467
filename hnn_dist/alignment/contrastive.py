"""A linear mapping of each side, trained on the InfoNCE loss with hard negatives.

With ``a`` and ``b`` the mapped unit vectors, the source-to-target loss of the pair (i, j) is

    -log softmax_c((a[i] . b[c] + bias[c]) / temperature)[j],   c in {j} + negatives of i

where the negatives are the nearest targets of i that are not its translations. The target-to-source
loss is added to it. ``bias`` is HNN's, so that training does not correct for hubs which retrieval
will penalise anyway.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from hnn_dist.kernels.arrays import Array, module_of, to_host
from hnn_dist.kernels.edges import EdgeKernels, Edges, Pattern
from hnn_dist.kernels.geometry import unit
from hnn_dist.kernels.pool import DevicePool

_NEGATIVES = 8
_TEMPERATURE = 0.06
_STEPS = 8
# Two bounds on the learning rate: curvature falls as 1 / d, and few pairs are soon overfitted.
_RATE_PER_DIMENSION, _RATE_PER_PAIR = 1 / 20, 1 / 700
_MOMENTUM = 0.8


class InfoNCEBatch(NamedTuple):
    """The p training pairs in one direction, each with its hard negatives.

    Attributes
    ----------
    queries, candidates : (1 + negatives, p) int64
        Column r compares one query with its positive, in row 0, and with its negatives.
    offsets : (1 + negatives, p) float32
        Each candidate's bias, or ``-inf`` to mask it.
    weights : (p,) float32
        They sum to 1, and give every query word the same total.
    """

    queries: np.ndarray
    candidates: np.ndarray
    offsets: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(cls, pairs: np.ndarray, neighbors: np.ndarray, bias: np.ndarray) -> "InfoNCEBatch":
        """Take the negatives from each query's ``neighbors``. ``bias`` is in cosine units."""
        queries, positives = pairs.T
        candidates = np.vstack([positives, neighbors[queries, :_NEGATIVES].T])
        offsets = bias[candidates].astype(np.float32)
        # A word's other translations must not serve as its negatives.
        is_gold = np.isin(queries * len(bias) + candidates[1:], queries * len(bias) + positives)
        offsets[1:][is_gold] = -np.inf
        weights = 1 / np.bincount(queries)[queries]
        queries = np.broadcast_to(queries, candidates.shape)
        return cls(queries, candidates, offsets, (weights / weights.sum()).astype(np.float32))


@dataclass(frozen=True)
class InfoNCELoss:
    """The loss in both directions, on the device.

    Attributes
    ----------
    x, y : (m, d) and (n, e) arrays
        The unit vectors before the mapping.
    pattern : Pattern
        The distinct (source, target) pairs of both batches, so that each cosine is computed once.
    batches : two tuples
        For each direction: the index in ``pattern`` of every candidate, the offsets, the weights,
        and the inverse of that index.
    """

    kernels: EdgeKernels
    x: Array
    y: Array
    pattern: Pattern
    batches: list[tuple[Array, Array, Array, Edges]]

    @classmethod
    def of(
        cls, kernels: EdgeKernels, x: Array, y: Array, forward: InfoNCEBatch, backward: InfoNCEBatch
    ) -> "InfoNCELoss":
        """Build the loss for unmapped vectors ``x`` and ``y``, which are on the kernels' device."""
        pool, xp = kernels.pool, kernels.pool.xp
        rows = xp.asarray(np.append(forward.queries, backward.candidates))
        columns = xp.asarray(np.append(forward.candidates, backward.queries))
        pattern, places = Pattern.of(rows, columns, (len(x), len(y)))
        batches = []
        for each, part in (
            (forward, places[: forward.offsets.size]),
            (backward, places[forward.offsets.size :]),
        ):
            order = xp.argsort(part, kind="stable")
            entries = Edges.of(part[order], order, len(pattern.order))
            offsets, weights = xp.asarray(each.offsets), xp.asarray(each.weights)
            batches.append((part.reshape(offsets.shape), offsets, weights, entries))
        return cls(kernels, _unit_rows(pool, x), _unit_rows(pool, y), pattern, batches)

    def negative_gradient(self, left: Array, right: Array) -> tuple[Array, Array]:
        """Return minus the gradient with respect to each side's matrix, times the temperature.

        ``left`` is (d, r) and ``right`` is (e, r), with r = min(d, e).
        """
        kernels, (ahead, behind, order) = self.kernels, self.pattern
        pool, xp = kernels.pool, kernels.pool.xp
        a, b = self._buffers
        a_scale, b_scale = self._map(self.x, left, a), self._map(self.y, right, b)
        cosines, scales = xp.empty((2, len(order)), dtype=a.dtype)

        def compare(band: slice) -> None:
            some = slice(int(ahead.starts[band.start]), int(ahead.starts[band.stop]))
            i, j = ahead.rows[some], ahead.columns[some]
            scales[some] = a_scale[i] * b_scale[j]
            cosines[some] = kernels.products(a, b, i, j) * scales[some]

        pool.bands(compare, len(a))
        gradients = sum(
            pool.map(lambda batch: _cosine_gradients(kernels, cosines, *batch), self.batches)
        )
        radial, across = gradients * cosines, (gradients * scales).astype(a.dtype)
        by_left = self._matrix_gradient(self.x, a, a_scale, b, ahead, across, radial)
        return by_left, self._matrix_gradient(
            self.y, b, b_scale, a, behind, across[order], radial[order]
        )

    def _matrix_gradient(
        self,
        raw: Array,
        own: Array,
        scale: Array,
        other: Array,
        edges: Edges,
        across: Array,
        radial: Array,
    ) -> Array:
        """Back-propagate from the cosines to one side's matrix, where ``own = raw @ matrix``.

        ``across`` weighs the ``other`` side's vectors. ``radial`` gives the component along each
        vector itself, which the normalisation to length 1 removes.
        """
        pool = self.kernels.pool
        back = (-self.kernels.row_sums(edges, radial) * scale**2).astype(own.dtype)

        def moment(band: slice) -> Array:
            by_vector = own[band] * back[band, None]
            self.kernels.add_product(by_vector, edges, across, other, band)
            return raw[band].T @ by_vector

        return sum(pool.each(moment, pool.cut(len(own))))

    @cached_property
    def _buffers(self) -> list[Array]:
        """Arrays for the mapped vectors, reused at every step to avoid page faults."""
        xp, width = self.kernels.pool.xp, min(self.x.shape[1], self.y.shape[1])
        return [xp.empty((len(rows), width), dtype=rows.dtype) for rows in (self.x, self.y)]

    def _map(self, rows: Array, matrix: Array, mapped: Array) -> Array:
        """Write ``rows @ matrix`` to ``mapped``, and return the inverse of each row's length."""
        pool, xp = self.kernels.pool, self.kernels.pool.xp

        def squares(band: slice) -> Array:
            some = xp.matmul(rows[band], matrix, out=mapped[band])
            return xp.einsum("ij,ij->i", some, some)

        return xp.maximum(xp.concatenate(pool.bands(squares, len(rows))), 1e-12) ** -0.5


def train(loss: InfoNCELoss, left: np.ndarray, right: np.ndarray) -> list[np.ndarray]:
    """Return the two sides' matrices after training, starting from ``left`` and ``right``.

    Each is multiplied by a correction, which starts as the identity and takes a few steps of
    gradient descent with momentum. Early stopping is the only regularisation.
    """
    xp, pairs = loss.kernels.pool.xp, len(loss.batches[0][2])
    starts = [xp.asarray(matrix, dtype=loss.x.dtype) for matrix in (left, right)]
    matrices, velocities = [each.copy() for each in starts], [0.0, 0.0]
    rate = min(_RATE_PER_DIMENSION * left.shape[1], _RATE_PER_PAIR * pairs)
    for _ in range(_STEPS):
        for side, gradient in enumerate(loss.negative_gradient(*matrices)):
            velocities[side] = _MOMENTUM * velocities[side] + rate * (starts[side].T @ gradient)
            matrices[side] += starts[side] @ velocities[side]
    return [to_host(matrix) for matrix in matrices]


def _unit_rows(pool: DevicePool, rows: Array) -> Array:
    """The loss ignores a vector's length, and at length 1 no square can overflow."""
    return pool.fill(pool.xp.empty_like(rows), lambda band: unit(rows[band]))


def _cosine_gradients(
    kernels: EdgeKernels,
    cosines: Array,
    places: Array,
    offsets: Array,
    weights: Array,
    entries: Edges,
) -> Array:
    """Return minus the derivative of one direction's loss by each cosine, times the temperature."""
    xp = module_of(cosines)
    logits = cosines[places] + offsets
    residuals = xp.exp((logits - logits.max(axis=0)) / _TEMPERATURE)
    residuals /= -residuals.sum(axis=0)
    residuals[0] += 1
    residuals *= weights * (xp.abs(residuals) > 1e-3)  # the sparse product skips zeros
    return kernels.row_sums(entries, residuals.ravel()[entries.columns])
