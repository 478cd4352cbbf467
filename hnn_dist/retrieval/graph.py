"""A sparse stand-in for a distance matrix, on which every criterion is solved in milliseconds.

It holds each source's nearest targets and each target's nearest sources. The other pairs carry
much of the kernel's mass, so they enter as a rank-one term estimated from a sample. Tuning and
self-learning use it; the bias that a user gets never comes from here.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from hnn_dist.operators.distance.geometry import Geometry, evenly, near_gap
from hnn_dist.settings import Metric, Settings

NEIGHBORS = 20

_SAMPLED = 128
_ITERATIONS = 15
# The contrast of word vectors is two to six times the gap among their neighbours.
_USUAL_GAPS, _MOST_GAPS = 3, 7
_LEAST_EXPONENT = -150.0  # keeps every sum positive, however small epsilon is


class Nearest(NamedTuple):
    """Each query's nearest vectors and their distances: (queries, k), nearest first."""

    indices: np.ndarray
    distances: np.ndarray

    def scores(self, bias: np.ndarray, rows: slice | np.ndarray = slice(None)) -> np.ndarray:
        """Return ``bias[j] - D[i, j]`` for the listed pairs of some queries."""
        return bias[self.indices[rows]] - self.distances[rows]

    def best(self, bias: np.ndarray) -> np.ndarray:
        """Return each query's first choice under a bias."""
        return self.indices[np.arange(len(self.indices)), self.scores(bias).argmax(axis=1)]


Search = Callable[[np.ndarray, np.ndarray, int], Nearest]
"""``search(queries, vectors, k)``, in the metric of the run."""

Weights = tuple[np.ndarray | None, np.ndarray | None]
"""The sources' and the targets' marginal, of any scale. None is uniform."""


@dataclass(frozen=True)
class NeighborGraph:
    """The nearest pairs of two sets of vectors in one space, and a sample of the rest."""

    sources: np.ndarray
    targets: np.ndarray
    metric: Metric
    forward: Nearest
    backward: Nearest

    @classmethod
    def of(
        cls, sources: np.ndarray, targets: np.ndarray, metric: Metric, search: Search
    ) -> "NeighborGraph":
        forward = search(sources, targets, min(NEIGHBORS, len(targets)))
        backward = search(targets, sources, min(NEIGHBORS, len(sources)))
        return cls(sources, targets, metric, forward, backward)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.sources), len(self.targets)

    @cached_property
    def contrast(self) -> float:
        """The contrast against the median target, whatever the topics."""
        return _contrasts(self.sources, self.targets, self.metric)[0]

    @cached_property
    def epsilon_unit(self) -> float:
        return distance_contrast(self.sources, self.targets, self.metric)

    def holds(self, pairs: np.ndarray) -> np.ndarray:
        """Return, for each pair, whether either word is among the other's nearest."""
        i, j = pairs.T
        ahead = (self.forward.indices[i] == j[:, None]).any(axis=1)
        return ahead | (self.backward.indices[j] == i[:, None]).any(axis=1)

    def mutual(self, source_bias: np.ndarray, target_bias: np.ndarray) -> np.ndarray:
        """Return the pairs (p, 2) that are each other's first choice under the two biases."""
        chosen = self.forward.best(target_bias)
        rows = np.flatnonzero(self.backward.best(source_bias)[chosen] == np.arange(len(chosen)))
        return np.column_stack([rows, chosen[rows]])

    def csls_bias(self, k: int) -> np.ndarray:
        """Return CSLS's bias, for ``k`` up to ``NEIGHBORS``."""
        return self.backward.distances[:, :k].mean(axis=1) / 2

    def kernel(self, epsilon: float) -> "SparseKernel":
        """Return ``exp(-D / epsilon)``, with each row divided by its largest entry."""
        nearest = self.forward.distances[:, 0].astype(np.float64)
        near, (tall, wide) = self._excess, self._tail_excess

        def power(excess: np.ndarray) -> np.ndarray:
            return np.exp(np.maximum(excess.astype(np.float64) / -epsilon, _LEAST_EXPONENT))

        entries = sparse.csr_array((power(near.data), near.indices, near.indptr), near.shape)
        row_tail, column_tail = power(tall).mean(axis=1), power(wide).mean(axis=0)
        return SparseKernel(entries, row_tail, column_tail / column_tail.mean(), nearest, epsilon)

    @cached_property
    def _excess(self) -> sparse.csr_array:
        """The listed distances, less their row's smallest."""
        (m, n), forward, backward = self.shape, self.forward, self.backward
        ahead = np.arange(m)[:, None] * n + forward.indices
        behind = backward.indices * n + np.arange(n)[:, None]
        keys, first = np.unique(np.append(ahead, behind), return_index=True)
        rows, columns = np.divmod(keys, n)
        excess = np.append(forward.distances, backward.distances)[first]
        excess = np.maximum(excess - forward.distances[rows, 0], 0)
        return sparse.csr_array((excess, columns, np.searchsorted(rows, np.arange(m + 1))), (m, n))

    @cached_property
    def _tail_excess(self) -> tuple[np.ndarray, np.ndarray]:
        """The same for some whole columns and rows, with ``inf`` for the listed pairs."""
        rows, columns = (evenly(count, _SAMPLED) for count in self.shape)
        nearest = self.forward.distances[:, :1]
        tall = _distances(self.sources, self.targets[columns], self.metric) - nearest
        wide = _distances(self.sources[rows], self.targets, self.metric) - nearest[rows]
        for block, listed in (tall, self._excess[:, columns]), (wide, self._excess[rows]):
            block[listed.tocoo().coords] = np.inf
        return np.maximum(tall, 0), np.maximum(wide, 0)


@dataclass(frozen=True)
class SparseKernel:
    """``K[i, j] = exp(-nearest[i] / epsilon) * (entries + outer(row_tail, column_tail))[i, j]``."""

    entries: sparse.csr_array
    row_tail: np.ndarray
    column_tail: np.ndarray
    nearest: np.ndarray
    epsilon: float

    def isf_bias(self) -> np.ndarray:
        exponents = (self.nearest.min() - self.nearest) / self.epsilon
        scales = np.exp(np.maximum(exponents, _LEAST_EXPONENT))
        return -self.epsilon * np.log(self._column_sums(scales))

    def hnn_biases(self, balance: float, weights: Weights) -> tuple[np.ndarray, np.ndarray]:
        """Return a bias for the sources, as seen from a target, and HNN's for the targets."""
        p, q = (1.0 if side is None else side / side.max() for side in weights)
        v = np.ones(self.entries.shape[1])
        for _ in range(_ITERATIONS):
            u = p / (self.entries @ v + self.row_tail * (self.column_tail @ v))
            v = (q / self._column_sums(u)) ** balance
            v = np.maximum(v / v.max(), np.exp(2 * _LEAST_EXPONENT))  # a far target's is largest
        return balance * (self.epsilon * np.log(u) + self.nearest), self.epsilon * np.log(v)

    def _column_sums(self, u: np.ndarray) -> np.ndarray:
        return self.entries.T @ u + self.column_tail * (self.row_tail @ u)


def distance_contrast(sources: np.ndarray, targets: np.ndarray, metric: Metric) -> float:
    """Return how much nearer a typical source's nearest target is than its median one.

    It is the unit of an automatic ``epsilon``: it follows the scale of the distances, and how
    well the two sides are aligned. Among tight topics the median target is in another topic and
    says nothing of the choice to be made, so the gap among the near targets gives the contrast.
    """
    contrast, gap = _contrasts(sources, targets, metric)
    return _USUAL_GAPS * gap if contrast > _MOST_GAPS * gap else contrast


def _contrasts(sources: np.ndarray, targets: np.ndarray, metric: Metric) -> tuple[float, float]:
    """Return the nearest target's lead on the median one and on the last neighbour; never 0."""
    block = _distances(sources[evenly(len(sources), 2 * _SAMPLED)], targets, metric)
    middle = np.median(block[:, evenly(len(targets), 8 * _SAMPLED)], axis=1)
    contrast, gap = float(np.median(middle - block.min(axis=1))), near_gap(block, NEIGHBORS)
    typical = float(np.median(middle))
    tie = 100 * np.finfo(block.dtype).eps * typical
    contrast = contrast if contrast > tie else typical or 1.0
    return contrast, gap if gap > tie else contrast


def _distances(sources: np.ndarray, targets: np.ndarray, metric: Metric) -> np.ndarray:
    geometry = Geometry.of(metric, sources, targets)
    dtype = geometry.dtype(Settings(method="nn"))
    return geometry.distances(np.asarray(sources, dtype), np.asarray(targets, dtype))
