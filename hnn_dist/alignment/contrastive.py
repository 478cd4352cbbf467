"""Train a mapping on the retrieval loss itself.

Each word of a pair should pick its partner out from its nearest wrong neighbours. With ``a`` and
``b`` the mapped unit vectors, the loss of pair (i, j) from the source's side is

    -log softmax_c((a[i] . b[c] + bias[c]) / temperature)[j],   c in {j} + rivals of i

and the same from the target's side. ``bias`` is the hubless one, so the mapping need not spend
itself on hubs that retrieval will put down anyway.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from hnn_dist.kernels.arrays import Array, module_of, to_host
from hnn_dist.kernels.edges import EdgeKernels, Edges, Pattern
from hnn_dist.kernels.geometry import unit
from hnn_dist.kernels.pool import DevicePool

_RIVALS = 8
_TEMPERATURE = 0.06
_STEPS = 8
# The step is bounded twice: the loss's curvature falls as 1 / d, and few pairs are soon overfitted.
_RATE_A_DIMENSION, _RATE_A_PAIR = 1 / 20, 1 / 700
_MOMENTUM = 0.8


class Contest(NamedTuple):
    """One direction of the loss. Column r is a query, its partner in row 0, and its rivals."""

    queries: np.ndarray
    candidates: np.ndarray
    offsets: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(cls, pairs: np.ndarray, neighbors: np.ndarray, bias: np.ndarray) -> "Contest":
        """Set ``pairs`` (p, 2) against each query's ``neighbors``. ``bias`` is in cosine units."""
        queries, partners = pairs.T
        candidates = np.vstack([partners, neighbors[queries, :_RIVALS].T])
        offsets = bias[candidates].astype(np.float32)
        # A word's other translations are not its rivals.
        right = np.isin(queries * len(bias) + candidates[1:], queries * len(bias) + partners)
        offsets[1:][right] = -np.inf
        weights = 1 / np.bincount(queries)[queries]
        queries = np.broadcast_to(queries, candidates.shape)
        return cls(queries, candidates, offsets, (weights / weights.sum()).astype(np.float32))


@dataclass(frozen=True)
class Loss:
    """Both contests on the device, with each pair of words that meet in them listed once.

    Attributes
    ----------
    contests : two tuples
        Each has its pairs' places in the ``pattern``, its offsets and its weights, and for each
        place the entries that are there.
    """

    kernels: EdgeKernels
    x: Array
    y: Array
    pattern: Pattern
    contests: list[tuple[Array, Array, Array, Edges]]

    @classmethod
    def of(
        cls, kernels: EdgeKernels, x: Array, y: Array, forward: Contest, backward: Contest
    ) -> "Loss":
        """Take the vectors before any mapping, which are on the kernels' device."""
        pool, xp = kernels.pool, kernels.pool.xp
        rows = xp.asarray(np.append(forward.queries, backward.candidates))
        columns = xp.asarray(np.append(forward.candidates, backward.queries))
        pattern, places = Pattern.of(rows, columns, (len(x), len(y)))
        contests = []
        for each, part in (
            (forward, places[: forward.offsets.size]),
            (backward, places[forward.offsets.size :]),
        ):
            order = xp.argsort(part, kind="stable")
            entries = Edges.of(part[order], order, len(pattern.order))
            offsets, weights = xp.asarray(each.offsets), xp.asarray(each.weights)
            contests.append((part.reshape(offsets.shape), offsets, weights, entries))
        return cls(kernels, _directions(pool, x), _directions(pool, y), pattern, contests)

    def descent(self, left: Array, right: Array) -> tuple[Array, Array]:
        """Return minus the gradient by each side's matrix, times the temperature.

        Both have as many columns as the narrower side has dimensions.
        """
        kernels, (ahead, behind, order) = self.kernels, self.pattern
        pool, xp = kernels.pool, kernels.pool.xp
        a, b = self._room
        a_scale, b_scale = self._map(self.x, left, a), self._map(self.y, right, b)
        cosines, scales = xp.empty((2, len(order)), dtype=a.dtype)

        def compare(band: slice) -> None:
            some = slice(int(ahead.starts[band.start]), int(ahead.starts[band.stop]))
            i, j = ahead.rows[some], ahead.columns[some]
            scales[some] = a_scale[i] * b_scale[j]
            cosines[some] = kernels.products(a, b, i, j) * scales[some]

        pool.bands(compare, len(a))
        pulls = sum(pool.map(lambda contest: _pulls(kernels, cosines, *contest), self.contests))
        radial, across = pulls * cosines, (pulls * scales).astype(a.dtype)
        by_left = self._by_matrix(self.x, a, a_scale, b, ahead, across, radial)
        return by_left, self._by_matrix(self.y, b, b_scale, a, behind, across[order], radial[order])

    def _by_matrix(
        self,
        raw: Array,
        own: Array,
        scale: Array,
        other: Array,
        edges: Edges,
        across: Array,
        radial: Array,
    ) -> Array:
        """Pull each mapped vector towards the ``other`` side's, and carry that back to the matrix.

        A pull along the vector itself would change only its length, and is taken out.
        """
        pool = self.kernels.pool
        back = (-self.kernels.row_sums(edges, radial) * scale**2).astype(own.dtype)

        def moment(band: slice) -> Array:
            force = own[band] * back[band, None]
            self.kernels.add_product(force, edges, across, other, band)
            return raw[band].T @ force

        return sum(pool.each(moment, pool.cut(len(own))))

    @cached_property
    def _room(self) -> list[Array]:
        """For the mapped vectors, so that no step waits for fresh pages of memory."""
        xp, width = self.kernels.pool.xp, min(self.x.shape[1], self.y.shape[1])
        return [xp.empty((len(rows), width), dtype=rows.dtype) for rows in (self.x, self.y)]

    def _map(self, rows: Array, matrix: Array, mapped: Array) -> Array:
        """Write ``rows @ matrix`` to ``mapped``. Return what would scale each row to length 1."""
        pool, xp = self.kernels.pool, self.kernels.pool.xp

        def squares(band: slice) -> Array:
            some = xp.matmul(rows[band], matrix, out=mapped[band])
            return xp.einsum("ij,ij->i", some, some)

        return xp.maximum(xp.concatenate(pool.bands(squares, len(rows))), 1e-12) ** -0.5


def train(loss: Loss, left: np.ndarray, right: np.ndarray) -> list[np.ndarray]:
    """Return better matrices for the two sides than these, which align them roughly.

    Each is multiplied by a correction, which takes a few steps of gradient descent with momentum
    from the identity: stopping early is what keeps the mapping from learning the pairs by heart.
    """
    xp, pairs = loss.kernels.pool.xp, len(loss.contests[0][2])
    starts = [xp.asarray(matrix, dtype=loss.x.dtype) for matrix in (left, right)]
    matrices, velocities = [each.copy() for each in starts], [0.0, 0.0]
    rate = min(_RATE_A_DIMENSION * left.shape[1], _RATE_A_PAIR * pairs)
    for _ in range(_STEPS):
        for side, (start, descent) in enumerate(zip(starts, loss.descent(*matrices), strict=True)):
            velocities[side] = _MOMENTUM * velocities[side] + rate * (start.T @ descent)
            matrices[side] += start @ velocities[side]
    return [to_host(matrix) for matrix in matrices]


def _directions(pool: DevicePool, rows: Array) -> Array:
    """The loss ignores a vector's length, and at length 1 no square can overflow."""
    return pool.fill(pool.xp.empty_like(rows), lambda band: unit(rows[band]))


def _pulls(
    kernels: EdgeKernels,
    cosines: Array,
    places: Array,
    offsets: Array,
    weights: Array,
    entries: Edges,
) -> Array:
    """Return minus a contest's derivative by each cosine, times the temperature."""
    xp = module_of(cosines)
    logits = cosines[places] + offsets
    shares = xp.exp((logits - logits.max(axis=0)) / _TEMPERATURE)
    shares /= -shares.sum(axis=0)
    shares[0] += 1
    shares *= weights * (xp.abs(shares) > 1e-3)  # a pair with no pull costs nothing
    return kernels.row_sums(entries, shares.ravel()[entries.columns])
