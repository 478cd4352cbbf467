"""A k-nearest-neighbour graph, on which CSLS, ISF and HNN are approximated in milliseconds.

It holds each source's nearest targets and each target's nearest sources. The other pairs carry
much of the mass of the Gibbs kernel ``exp(-D / epsilon)``, so they enter as a rank-one *tail*,
estimated from sampled rows and columns. Only tuning and self-learning use this approximation: a
fitted model's bias never comes from here.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hnn_dist.alignment.distances import Nearest, PairwiseDistances
from hnn_dist.kernels.arrays import Array, module_of, to_host
from hnn_dist.kernels.edges import EdgeKernels, Edges, Pattern
from hnn_dist.kernels.geometry import evenly, near_gap
from hnn_dist.settings import Metric

NEIGHBORS = 20

DEFAULT_TEMPERATURE, DEFAULT_BALANCE = 0.06, 0.8
"""HNN's settings before any tuning. A temperature is epsilon over :func:`distance_contrast`."""

_CANDIDATES = 48
_EDGES = 12  # of each word's neighbours that the kernel holds exactly
_MIN_RECALL = 0.6  # of the neighbours; those that are missed are mostly among the last
_SAMPLED = 128
_ITERATIONS = 10
# For word vectors, the contrast is two to six times the gap from the nearest to the last neighbour.
_USUAL_GAPS, _MAX_GAPS = 3, 7
_RANK_OFFSET = 100  # without it a few function words would hold much of the mass
_MAX_MEAN_POSITION = 0.465  # of matched rows in their file: 0.37 to 0.44 for words, 0.5 by chance
_MIN_EXPONENT = -150.0  # keeps every sum positive, however small epsilon is

Search = Callable[[np.ndarray, np.ndarray, int], Nearest]
"""``search(queries, vectors, k)``, in the metric of the run."""

Weights = tuple[np.ndarray | None, np.ndarray | None]
"""The sources' and the targets' marginal, of any scale. None is uniform."""

UNIFORM: Weights = (None, None)

Shortlists = tuple[Array, Array]
"""The candidates of each source and of each target, among which their neighbours were found."""


@dataclass(frozen=True)
class NeighborGraph:
    """The nearest pairs of two sets of vectors in one space, and a sample of the rest."""

    pairwise: PairwiseDistances
    forward: Nearest
    backward: Nearest
    shortlists: Shortlists | None = None

    @classmethod
    def of(
        cls, sources: np.ndarray, targets: np.ndarray, metric: Metric, search: Search
    ) -> "NeighborGraph":
        """Build the graph with an external ``search``, such as one on a cluster."""
        forward = search(sources, targets, min(NEIGHBORS, len(targets)))
        backward = search(targets, sources, min(NEIGHBORS, len(sources)))
        return cls(PairwiseDistances.of(sources, targets, metric), forward, backward)

    @classmethod
    def within(
        cls, pairwise: PairwiseDistances, earlier: Shortlists | None = None
    ) -> "NeighborGraph":
        """Build the graph on this device. Reuse the ``earlier`` shortlists if their recall allows.

        Reranking the shortlists costs a tenth of a search, and refitting a mapping changes few
        neighbourhoods. Recall is estimated on the sampled rows and columns.
        """

        def reranked(lists: Shortlists) -> "NeighborGraph":
            forward = pairwise.nearest_among(lists[0], NEIGHBORS)
            backward = pairwise.transposed().nearest_among(lists[1], NEIGHBORS)
            return cls(pairwise, forward, backward, lists)

        if earlier is not None and (graph := reranked(earlier)).recall() >= _MIN_RECALL:
            return graph
        return reranked(pairwise.candidates_both_ways(_CANDIDATES))

    @property
    def shape(self) -> tuple[int, int]:
        return self.pairwise.shape

    @cached_property
    def epsilon_unit(self) -> float:
        """The :func:`distance_contrast`, by which a temperature is multiplied to give epsilon."""
        return _contrast_in(self._samples[0][1])

    def recall(self) -> float:
        """Estimate the recall of the true neighbours, in the direction where it is lower."""
        shares = []
        for (rows, tile), listed in zip(self._samples, (self.forward, self.backward), strict=True):
            distances, last = to_host(tile), listed.indices.shape[1] - 1
            bounds = np.partition(distances, last, axis=1)[:, last, None]
            shares.append(np.mean(np.take_along_axis(distances, listed.indices[rows], 1) <= bounds))
        return float(min(shares))

    def has_edges(self, pairs: np.ndarray) -> np.ndarray:
        """Return, for each pair, whether either word is among the other's nearest."""
        i, j = pairs.T
        ahead = (self.forward.indices[i] == j[:, None]).any(axis=1)
        return ahead | (self.backward.indices[j] == i[:, None]).any(axis=1)

    def mutual(self, source_bias: np.ndarray, target_bias: np.ndarray) -> np.ndarray:
        """Return the (p, 2) mutual nearest neighbours under the two biases."""
        chosen = self.forward.best(target_bias)
        rows = np.flatnonzero(self.backward.best(source_bias)[chosen] == np.arange(len(chosen)))
        return np.column_stack([rows, chosen[rows]])

    def sorted_by_frequency(self) -> bool:
        """Return whether both sides seem to list their frequent words first.

        Translations then have correlated ranks, but not equal ones: rows in the very same order
        are paired data. Any common order, such as by date or by name, gives a correlation too, so
        the early rows must also have a partner more often than the late ones.
        """
        pairs = self.mutual(*map(np.zeros, self.shape))
        if len(pairs) < _RANK_OFFSET:
            return False
        are_early = (pairs / self.shape).mean() < _MAX_MEAN_POSITION
        return bool(are_early and 0.25 < np.corrcoef(pairs.T)[0, 1] < 0.95)

    def csls_bias(self, k: int) -> np.ndarray:
        """Return CSLS's bias, for ``k`` up to ``NEIGHBORS``."""
        return self.backward.distances[:, :k].mean(axis=1) / 2

    def kernel(self, epsilon: float) -> "SparseKernel":
        """Return ``exp(-D / epsilon)``, with each row divided by its largest entry."""
        pool, (pattern, excess), (wide, tall) = self.pairwise.pool, self._edges, self._tail_excess

        def power(excess: Array) -> Array:
            exponents = excess.astype(np.float64)
            exponents /= -epsilon
            return pool.xp.exp(pool.xp.maximum(exponents, _MIN_EXPONENT, out=exponents))

        def mean_power(tile: Array) -> Array:
            means = pool.xp.empty(tile.shape[1], dtype=np.float64)
            return pool.fill(means, lambda band: power(tile[:, band]).mean(axis=0))

        entries, column_tail = power(excess), mean_power(wide)
        return SparseKernel(
            self.pairwise.kernels,
            KernelFactor(pattern.ahead, entries, mean_power(tall)),
            KernelFactor(pattern.behind, entries[pattern.order], column_tail / column_tail.mean()),
            self.forward.distances[:, 0].astype(np.float64),
            epsilon,
        )

    @cached_property
    def _samples(self) -> list[tuple[np.ndarray, Array]]:
        """Some sources with their distances to every target, and the same from the targets."""
        sides = self.pairwise, self.pairwise.transposed()
        picks = [evenly(count, _SAMPLED) for count in self.shape]
        return [(i, side.select_sources(i).dense()) for i, side in zip(picks, sides, strict=True)]

    @cached_property
    def _edges(self) -> tuple[Pattern, Array]:
        """The graph's edges, and each one's *excess*: its distance less its row's smallest."""
        (m, n), xp = self.shape, self.pairwise.pool.xp
        forward, backward = (
            Nearest(*(part[:, :_EDGES] for part in each)) for each in (self.forward, self.backward)
        )
        rows = np.append(np.arange(m).repeat(forward.indices.shape[1]), backward.indices)
        columns = np.append(forward.indices, np.arange(n).repeat(backward.indices.shape[1]))
        distances = np.append(forward.distances, backward.distances)
        pattern, places = Pattern.of(xp.asarray(rows), xp.asarray(columns), self.shape)
        excess = np.empty(len(pattern.order), distances.dtype)
        excess[to_host(places)] = np.maximum(distances - forward.distances[rows, 0], 0)
        return pattern, xp.asarray(excess)

    @cached_property
    def _tail_excess(self) -> tuple[Array, Array]:
        """The excess in the sampled rows and columns, with ``inf`` at the graph's edges."""
        xp, pattern = self.pairwise.pool.xp, self._edges[0]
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
class KernelFactor:
    """A sparse kernel's entries sorted by one side, and that side's factor of the tail."""

    edges: Edges
    entries: Array
    tail: Array


@dataclass(frozen=True)
class SparseKernel:
    """``K[i, j] = exp(-nearest[i] / epsilon) * (entries[i, j] + rows.tail[i] * columns.tail[j])``.

    It is held on the device. Weights and biases are in main memory.
    """

    kernels: EdgeKernels
    rows: KernelFactor
    columns: KernelFactor
    nearest: np.ndarray
    epsilon: float

    def isf_bias(self) -> np.ndarray:
        """Return the (n,) bias of inverted softmax: ``-epsilon * log`` of the column sums."""
        exponents = (self.nearest.min() - self.nearest) / self.epsilon
        scales = self.kernels.pool.xp.asarray(np.exp(np.maximum(exponents, _MIN_EXPONENT)))
        sums = self._sums(self.columns, self.rows, scales[:, None])
        return -self.epsilon * np.log(to_host(sums)[:, 0])

    def hnn_biases(self, balance: float, weights: Weights) -> tuple[np.ndarray, np.ndarray]:
        """Run Sinkhorn. Return the (m,) bias for target-to-source search, and the (n,) bias."""
        source_bias, target_bias = self.many_hnn_biases([balance], [weights])
        return source_bias[0], target_bias[0]

    def many_hnn_biases(
        self, balances: Sequence[float], weights: Sequence[Weights]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return :meth:`hnn_biases` with a row for each setting, solving all as one batch."""
        xp, rows, columns = self.kernels.pool.xp, self.rows, self.columns
        p, q = (
            xp.asarray(np.column_stack([_scaled(each[side], len(own.tail)) for each in weights]))
            for side, own in enumerate((rows, columns))
        )
        balance, v = xp.asarray(np.array(balances, dtype=np.float64)), xp.ones_like(q)
        for _ in range(_ITERATIONS):
            u = p / self._sums(rows, columns, v)
            v = (q / self._sums(columns, rows, u)) ** balance
            # Rescale against overflow: the scaling of an outlying target can be huge.
            v = xp.maximum(v / v.max(axis=0), float(np.exp(2 * _MIN_EXPONENT)))
        log_u, log_v = to_host(xp.log(u)).T, to_host(xp.log(v)).T
        source_biases = np.array(balances)[:, None] * (self.epsilon * log_u + self.nearest)
        return source_biases, self.epsilon * log_v

    def _sums(self, own: KernelFactor, other: KernelFactor, scales: Array) -> Array:
        """Return ``K @ scales`` if ``own`` is the rows, and ``K' @ scales`` if the columns."""
        sums = module_of(scales).outer(own.tail, other.tail @ scales)
        self.kernels.add_product(sums, own.edges, own.entries, scales, slice(0, len(sums)))
        return sums


def default_balance(shape: tuple[int, int]) -> float:
    """Return HNN's balance before any tuning, for (sources, targets) rows."""
    # Few sources cannot cover many targets evenly: a strict constraint promotes wrong targets.
    return 0.65 if 2 * shape[0] < shape[1] else DEFAULT_BALANCE


def rank_marginals(m: int, n: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the square root of the frequencies that Zipf's law gives to each side's rows."""
    return (np.arange(m) + _RANK_OFFSET) ** -0.5, (np.arange(n) + _RANK_OFFSET) ** -0.5


def distance_contrast(pairwise: PairwiseDistances) -> float:
    """Return how much nearer a typical source's nearest target is than its median one.

    It is the unit of an automatic ``epsilon``: it follows the scale of the distances, and how
    well the two sides are aligned. In tightly clustered data the median target lies in another
    cluster and is irrelevant, so a multiple of the gap among the nearest targets is used instead.
    """
    return _contrast_in(pairwise.select_sources(evenly(pairwise.shape[0], 2 * _SAMPLED)).dense())


def _contrast_in(distances: Array) -> float:
    """Return :func:`distance_contrast`, given some rows of the distances."""
    block, n = to_host(distances), distances.shape[1]
    middle = np.median(block[:, evenly(n, 8 * _SAMPLED)], axis=1)
    contrast, gap = float(np.median(middle - block.min(axis=1))), near_gap(block, NEIGHBORS)
    typical = float(np.median(middle))
    tie = 100 * np.finfo(block.dtype).eps * typical
    contrast = contrast if contrast > tie else typical or 1.0
    return _USUAL_GAPS * gap if gap > tie and contrast > _MAX_GAPS * gap else contrast


def _scaled(weights: np.ndarray | None, count: int) -> np.ndarray:
    return np.ones(count) if weights is None else weights / np.float64(weights.max())
