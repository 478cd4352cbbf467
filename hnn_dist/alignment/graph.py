"""A sparse stand-in for a distance matrix, on which every criterion is solved in milliseconds.

It holds each source's nearest targets and each target's nearest sources. The other pairs carry
much of the kernel's mass, so they enter as a rank-one term estimated from a sample. Tuning and
self-learning use it; the bias that a user gets never comes from here.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hnn_dist.alignment.resident import Nearest as Nearest
from hnn_dist.alignment.resident import Resident
from hnn_dist.kernels.arrays import Array, module_of, to_host
from hnn_dist.kernels.edges import EdgeKernels, Edges, Pattern
from hnn_dist.kernels.geometry import evenly, near_gap
from hnn_dist.settings import Metric

NEIGHBORS = 20

_CANDIDATES = 48
_LEAST_RECALL = 0.85  # of the neighbours; those that are missed are nearly all among the last
_SAMPLED = 128
_ITERATIONS = 15
# The contrast of word vectors is two to six times the gap among their neighbours.
_USUAL_GAPS, _MOST_GAPS = 3, 7
_LEAST_EXPONENT = -150.0  # keeps every sum positive, however small epsilon is

Search = Callable[[np.ndarray, np.ndarray, int], Nearest]
"""``search(queries, vectors, k)``, in the metric of the run."""

Weights = tuple[np.ndarray | None, np.ndarray | None]
"""The sources' and the targets' marginal, of any scale. None is uniform."""

Shortlists = tuple[Array, Array]
"""The candidates of each source and of each target, among which their neighbours were found."""


@dataclass(frozen=True)
class NeighborGraph:
    """The nearest pairs of two sets of vectors in one space, and a sample of the rest."""

    space: Resident
    forward: Nearest
    backward: Nearest
    shortlists: Shortlists | None = None

    @classmethod
    def of(
        cls, sources: np.ndarray, targets: np.ndarray, metric: Metric, search: Search
    ) -> "NeighborGraph":
        """Have a ``search`` find the neighbours, for vectors that are too many for one worker."""
        forward = search(sources, targets, min(NEIGHBORS, len(targets)))
        backward = search(targets, sources, min(NEIGHBORS, len(sources)))
        return cls(Resident.of(sources, targets, metric), forward, backward)

    @classmethod
    def within(cls, space: Resident, earlier: Shortlists | None = None) -> "NeighborGraph":
        """Find the neighbours, among the ``earlier`` shortlists if those still hold them.

        Ranking a shortlist again costs a tenth of a search, and a mapping that is refitted moves
        few words far. The sampled rows and columns tell whether this one has.
        """

        def among(lists: Shortlists) -> "NeighborGraph":
            forward = space.nearest_among(lists[0], NEIGHBORS)
            return cls(space, forward, space.turned().nearest_among(lists[1], NEIGHBORS), lists)

        if earlier is not None and (graph := among(earlier)).recall() >= _LEAST_RECALL:
            return graph
        return among(space.candidates_both_ways(_CANDIDATES))

    @property
    def shape(self) -> tuple[int, int]:
        return self.space.shape

    @cached_property
    def contrast(self) -> float:
        """The contrast against the median target, whatever the topics."""
        return _contrasts(self.space)[0]

    @cached_property
    def epsilon_unit(self) -> float:
        return distance_contrast(self.space)

    def recall(self) -> float:
        """Estimate the share of the true neighbours that are listed, on the side with fewer."""
        shares = []
        for (rows, tile), listed in zip(self._samples, (self.forward, self.backward), strict=True):
            distances, last = to_host(tile), listed.indices.shape[1] - 1
            bounds = np.partition(distances, last, axis=1)[:, last, None]
            shares.append(np.mean(np.take_along_axis(distances, listed.indices[rows], 1) <= bounds))
        return float(min(shares))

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
        pool, (pattern, excess), (wide, tall) = self.space.pool, self._listed, self._tail_excess

        def power(excess: Array) -> Array:
            exponents = excess.astype(np.float64)
            exponents /= -epsilon
            return pool.xp.exp(pool.xp.maximum(exponents, _LEAST_EXPONENT, out=exponents))

        def mean_power(tile: Array) -> Array:
            means = pool.xp.empty(tile.shape[1], dtype=np.float64)
            return pool.fill(means, lambda band: power(tile[:, band]).mean(axis=0))

        entries, column_tail = power(excess), mean_power(wide)
        return SparseKernel(
            self.space.kernels,
            Factor(pattern.ahead, entries, mean_power(tall)),
            Factor(pattern.behind, entries[pattern.order], column_tail / column_tail.mean()),
            self.forward.distances[:, 0].astype(np.float64),
            epsilon,
        )

    @cached_property
    def _samples(self) -> list[tuple[np.ndarray, Array]]:
        """Some sources with their distances to every target, and the same from the targets."""
        sides = self.space, self.space.turned()
        picks = [evenly(count, _SAMPLED) for count in self.shape]
        return [(i, side.of_sources(i).whole()) for i, side in zip(picks, sides, strict=True)]

    @cached_property
    def _listed(self) -> tuple[Pattern, Array]:
        """The listed pairs, and their distances less their row's smallest."""
        (m, n), forward, backward, xp = self.shape, self.forward, self.backward, self.space.pool.xp
        rows = np.append(np.arange(m).repeat(forward.indices.shape[1]), backward.indices)
        columns = np.append(forward.indices, np.arange(n).repeat(backward.indices.shape[1]))
        distances = np.append(forward.distances, backward.distances)
        pattern, places = Pattern.of(xp.asarray(rows), xp.asarray(columns), self.shape)
        excess = np.empty(len(pattern.order), distances.dtype)
        excess[to_host(places)] = np.maximum(distances - forward.distances[rows, 0], 0)
        return pattern, xp.asarray(excess)

    @cached_property
    def _tail_excess(self) -> tuple[Array, Array]:
        """The same for the sampled rows and columns, with ``inf`` for the listed pairs."""
        xp, pattern = self.space.pool.xp, self._listed[0]
        (rows, wide), (columns, tall) = self._samples
        nearest = xp.asarray(self.forward.distances[:, 0])
        wide, tall = xp.maximum(wide - nearest[rows, None], 0), xp.maximum(tall - nearest, 0)
        for tile, picks, edges in (wide, rows, pattern.ahead), (tall, columns, pattern.behind):
            lines = xp.full(len(edges.starts) - 1, -1, dtype=np.int32)
            lines[picks] = xp.arange(len(picks), dtype=np.int32)
            (listed,) = xp.nonzero(lines[edges.rows] >= 0)
            tile[lines[edges.rows[listed]], edges.columns[listed]] = np.inf
        return wide, tall


@dataclass(frozen=True)
class Factor:
    """A kernel as one side sees it: its listed entries, and that side's half of the tail."""

    edges: Edges
    entries: Array
    tail: Array


@dataclass(frozen=True)
class SparseKernel:
    """``K[i, j] = exp(-nearest[i] / epsilon) * (entries[i, j] + rows.tail[i] * columns.tail[j])``.

    It is held on the device. Weights and biases are in main memory.
    """

    kernels: EdgeKernels
    rows: Factor
    columns: Factor
    nearest: np.ndarray
    epsilon: float

    def isf_bias(self) -> np.ndarray:
        exponents = (self.nearest.min() - self.nearest) / self.epsilon
        scales = self.kernels.pool.xp.asarray(np.exp(np.maximum(exponents, _LEAST_EXPONENT)))
        sums = self._sums(self.columns, self.rows, scales[:, None])
        return -self.epsilon * np.log(to_host(sums)[:, 0])

    def hnn_biases(self, balance: float, weights: Weights) -> tuple[np.ndarray, np.ndarray]:
        """Return a bias for the sources, as seen from a target, and HNN's for the targets."""
        source_bias, target_bias = self.many_hnn_biases([balance], [weights])
        return source_bias[0], target_bias[0]

    def many_hnn_biases(
        self, balances: Sequence[float], weights: Sequence[Weights]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return :meth:`hnn_biases` with a row for each setting. All share each reading of K."""
        xp, rows, columns = self.kernels.pool.xp, self.rows, self.columns
        p, q = (
            xp.asarray(np.column_stack([_scaled(each[side], len(own.tail)) for each in weights]))
            for side, own in enumerate((rows, columns))
        )
        balance, v = xp.asarray(np.array(balances, dtype=np.float64)), xp.ones_like(q)
        for _ in range(_ITERATIONS):
            u = p / self._sums(rows, columns, v)
            v = (q / self._sums(columns, rows, u)) ** balance
            # A far target's is the largest.
            v = xp.maximum(v / v.max(axis=0), float(np.exp(2 * _LEAST_EXPONENT)))
        log_u, log_v = to_host(xp.log(u)).T, to_host(xp.log(v)).T
        source_biases = np.array(balances)[:, None] * (self.epsilon * log_u + self.nearest)
        return source_biases, self.epsilon * log_v

    def _sums(self, own: Factor, other: Factor, scales: Array) -> Array:
        """Return the sums along one side of the kernel, for each column of ``scales``."""
        sums = module_of(scales).outer(own.tail, other.tail @ scales)
        self.kernels.add_product(sums, own.edges, own.entries, scales, slice(0, len(sums)))
        return sums


def distance_contrast(space: Resident) -> float:
    """Return how much nearer a typical source's nearest target is than its median one.

    It is the unit of an automatic ``epsilon``: it follows the scale of the distances, and how
    well the two sides are aligned. Among tight topics the median target is in another topic and
    says nothing of the choice to be made, so the gap among the near targets gives the contrast.
    """
    contrast, gap = _contrasts(space)
    return _USUAL_GAPS * gap if contrast > _MOST_GAPS * gap else contrast


def _contrasts(space: Resident) -> tuple[float, float]:
    """Return the nearest target's lead on the median one and on the last neighbour; never 0."""
    m, n = space.shape
    block = to_host(space.of_sources(evenly(m, 2 * _SAMPLED)).whole())
    middle = np.median(block[:, evenly(n, 8 * _SAMPLED)], axis=1)
    contrast, gap = float(np.median(middle - block.min(axis=1))), near_gap(block, NEIGHBORS)
    typical = float(np.median(middle))
    tie = 100 * np.finfo(block.dtype).eps * typical
    contrast = contrast if contrast > tie else typical or 1.0
    return contrast, gap if gap > tie else contrast


def _scaled(weights: np.ndarray | None, count: int) -> np.ndarray:
    return np.ones(count) if weights is None else weights / np.float64(weights.max())
