"""Self-learning: fit a mapping to a seed dictionary, then refit it to the pairs that it induces.

It runs on a :class:`Sample` of each vocabulary, so its cost does not grow with their size.
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from hnn_dist.alignment import contrastive, linear
from hnn_dist.alignment.distances import PairwiseDistances
from hnn_dist.alignment.graph import (
    DEFAULT_TEMPERATURE,
    UNIFORM,
    NeighborGraph,
    Shortlists,
    Weights,
    default_balance,
    rank_marginals,
)
from hnn_dist.alignment.linear import Kind, Mapping, Moments
from hnn_dist.alignment.pairs import HEAD, NO_PAIRS, among, with_new_sources
from hnn_dist.alignment.prior import TargetPrior
from hnn_dist.alignment.projection import Projection
from hnn_dist.kernels.arrays import Array, on_device
from hnn_dist.kernels.pool import ALONE, DevicePool
from hnn_dist.settings import Metric

_PAIRS_BEYOND_HEAD = 6000
_LOW_MARGIN_SHARE = 0.25
_WARM_UP_HEAD, _WARM_UP_ROUNDS, _WARM_UP_GROWTH = 4000, 12, 1.03
_PAIRS_PER_DIMENSION = 4  # a seed with fewer needs a warm-up


@dataclass(frozen=True)
class MappingSpec:
    """A kind of mapping, and the number of rounds of self-learning that refine it."""

    mapping: Kind
    rounds: int = 0


@dataclass(frozen=True)
class TrainingPairs:
    """Pairs of a sample's rows, with their moments. These may include pairs outside the sample."""

    pairs: np.ndarray
    moments: Moments

    def __add__(self, other: "TrainingPairs") -> "TrainingPairs":
        pairs = np.concatenate([self.pairs, other.pairs])
        return TrainingPairs(pairs, self.moments + other.moments)


@dataclass(frozen=True)
class SampleIndex:
    """The rows of a sample: each side's most frequent words and its seed words, in their order.

    Attributes
    ----------
    rows : two int64 arrays
        The sampled rows of each vocabulary.
    seed, identical : (p, 2) int64
        The seed pairs and the pairs of identical strings, by position in the sample.
    left_out : (p, 2) int64
        The pairs of a very large seed that are not in the sample, by original row.
    rejects : (p, 2) int64
        Pairs of frequent words that self-learning must not induce.
    shape : two ints
        The size of each whole vocabulary.
    """

    rows: tuple[np.ndarray, np.ndarray]
    seed: np.ndarray
    identical: np.ndarray
    left_out: np.ndarray
    rejects: np.ndarray
    shape: tuple[int, int]

    @staticmethod
    def choose(
        shape: tuple[int, int],
        seed: np.ndarray,
        identical: np.ndarray,
        rejects: np.ndarray = NO_PAIRS,
        head: int = HEAD,
    ) -> "SampleIndex":
        """Take the first ``head`` rows of each side, and a bounded number of later seed pairs."""
        beyond = np.random.default_rng(0).permutation(np.flatnonzero(seed.max(axis=1) >= head))
        excess = np.sort(beyond[_PAIRS_BEYOND_HEAD:])
        kept = np.delete(seed, excess, axis=0)
        left, right = (
            np.union1d(np.arange(min(head, count)), kept[:, column])
            for column, count in enumerate(shape)
        )
        inside = np.column_stack([left.searchsorted(kept[:, 0]), right.searchsorted(kept[:, 1])])
        identical, rejects = (pairs[pairs.max(axis=1) < head] for pairs in (identical, rejects))
        return SampleIndex((left, right), inside, identical, seed[excess], rejects, shape)

    def weights(self, whole: Weights) -> Weights:
        """Return the marginals of the sample's rows, given those of the vocabularies."""
        p, q = (w if w is None else w[rows] for w, rows in zip(whole, self.rows, strict=True))
        return p, q


@dataclass(frozen=True)
class Sample(SampleIndex):
    """The sampled rows with their normalised vectors, in main memory."""

    sources: np.ndarray
    targets: np.ndarray

    @property
    def dimension(self) -> int:
        """The larger of the two sides' dimensions, which decides how many pairs a mapping needs."""
        return max(self.sources.shape[1], self.targets.shape[1])

    @classmethod
    def of(
        cls,
        source: np.ndarray,
        target: np.ndarray,
        seed: np.ndarray,
        identical: np.ndarray,
        head: int = HEAD,
    ) -> "Sample":
        """Choose the rows as :meth:`choose` does, and read their vectors."""
        index = cls.choose((source.shape[0], target.shape[0]), seed, identical, head=head)
        left, right = index.rows
        return cls(**vars(index), sources=source[left], targets=target[right])


@dataclass(frozen=True)
class MappedSample:
    """A sample under a mapping: the state between two rounds of self-learning.

    Attributes
    ----------
    vectors : two arrays
        The sample's vectors on the pool's device, before the mapping.
    fitted_pairs : int
        The number of pairs that ``mapping`` was fitted to.
    shortlists : two arrays or None
        The candidate neighbours under the previous mapping, which may save a search.
    prior : TargetPrior or None
        What the seed says of the forms that translations take.
    """

    sample: Sample
    metric: Metric
    pool: DevicePool
    vectors: tuple[Array, Array]
    mapping: Mapping = Mapping()
    fitted_pairs: int = 0
    shortlists: Shortlists | None = None
    prior: TargetPrior | None = None

    @classmethod
    def of(cls, sample: Sample, metric: Metric, pool: DevicePool = ALONE) -> "MappedSample":
        """Return the sample under the identity mapping."""
        vectors = on_device(sample.sources, pool.xp), on_device(sample.targets, pool.xp)
        return cls(sample, metric, pool, vectors)

    def under(self, mapping: Mapping) -> "MappedSample":
        return replace(self, mapping=mapping)

    def with_prior(self, dictionary: np.ndarray) -> "MappedSample":
        """Learn the prior from the pairs that are translations, and not just the same string."""
        sample = self.sample
        translations = dictionary[~among(dictionary, sample.identical)]
        prior = TargetPrior.fit(sample.sources, sample.targets, translations, self.pool)
        return replace(self, prior=prior)

    def training_pairs(self, pairs: np.ndarray) -> TrainingPairs:
        moments = Moments.of(self.sample.sources, self.sample.targets, pairs, self.pool)
        return TrainingPairs(pairs, moments)

    @cached_property
    def distances(self) -> PairwiseDistances:
        return self.distances_from(slice(None))

    def distances_from(self, sources: slice | np.ndarray) -> PairwiseDistances:
        """Return the distances from some mapped sources to every mapped target."""
        x = project(self.pool, self.vectors[0][sources], self.mapping.source)
        y = project(self.pool, self.vectors[1], self.mapping.target)
        return PairwiseDistances.of(x, y, self.metric, self.pool)

    @cached_property
    def graph(self) -> NeighborGraph:
        return NeighborGraph.within(self.distances, self.shortlists)

    @cached_property
    def word_marginals(self) -> Weights:
        """The marginals for words sorted by frequency: by rank, and times any prior."""
        p, q = rank_marginals(len(self.sample.sources), len(self.sample.targets))
        return p, q * self.prior.weights(self.sample.targets) if self.prior else q

    @cached_property
    def biases(self) -> tuple[np.ndarray, np.ndarray]:
        """HNN's bias of the sources and of the targets, at the default settings."""
        graph = self.graph
        weights = self.word_marginals if graph.sorted_by_frequency() else UNIFORM
        kernel = graph.kernel(DEFAULT_TEMPERATURE * graph.epsilon_unit)
        return kernel.hnn_biases(default_balance(graph.shape), weights)

    def confident_matches(self) -> np.ndarray:
        """Return the mutual nearest neighbours under HNN, less those with the smallest margins."""
        pairs = self.graph.mutual(*self.biases)
        scores = self.graph.forward.scores(self.biases[1], pairs[:, 0])
        margins = np.ptp(np.sort(scores)[:, -2:], axis=1)
        dropped = int(_LOW_MARGIN_SHARE * len(margins))
        return pairs[np.sort(np.argsort(margins, kind="stable")[dropped:])]

    def induced(self, seed: np.ndarray) -> np.ndarray:
        """Return a pair for each source that is not in ``seed`` and has a likely translation.

        An identical string takes precedence over a match, provided that the vectors are
        neighbours too: that leaves out false friends such as English and German "die".
        """
        identical, pairs = self.sample.identical, seed
        for more in identical[self.graph.has_edges(identical)], self.confident_matches():
            pairs = with_new_sources(pairs, more[~among(more, self.sample.rejects)])
        return pairs[len(seed) :]

    def solved(self, mapping: Kind, training: TrainingPairs) -> "MappedSample":
        """Return the sample under the closed form of a mapping."""
        solution = linear.CLOSED_FORMS[mapping](training.moments)
        return replace(self, mapping=solution, fitted_pairs=training.moments.count)

    def refitted(self, spec: MappingSpec, training: TrainingPairs) -> "MappedSample":
        """Return the sample after one more fit. With self-learning, the induced pairs are added."""
        if spec.rounds:
            training += self.training_pairs(self.induced(training.pairs))
        if spec.mapping == "contrastive":
            start = self if spec.rounds else self.solved(spec.mapping, training)
            return start._trained_contrastively(training)
        fitted = self.solved(spec.mapping, training)
        return replace(fitted, shortlists=self.graph.shortlists) if spec.rounds else fitted

    def _trained_contrastively(self, training: TrainingPairs) -> "MappedSample":
        """Train from the closed form, with the hard negatives and biases of the current mapping."""
        graph, pairs, pool, (m, n) = self.graph, training.pairs, self.pool, self.sample.shape
        # Between unit vectors, a squared distance is twice the cosine distance.
        biases = [bias / (1 if self.metric == "cosine" else 2) for bias in self.biases]
        forward = contrastive.Examples.of(pairs, graph.forward.indices, biases[1], n)
        backward = contrastive.Examples.of(pairs[:, ::-1], graph.backward.indices, biases[0], m)
        left, right = linear.weighted_directions(training.moments)
        a, b = map(partial(project, pool), self.vectors, linear.onto_sphere(left, right))
        train = partial(contrastive.train, graph.pairwise.kernels)
        corrections = pool.map(train, (a, b), (b, a), (forward, backward))
        mapping = linear.onto_sphere(left @ corrections[0], right @ corrections[1])
        count = training.moments.count
        return replace(self, mapping=mapping, fitted_pairs=count, shortlists=graph.shortlists)


def project(pool: DevicePool, rows: Array, projection: Projection) -> Array:
    """Return ``projection.apply(rows)``, computed in parallel on the pool's device."""
    if not projection.steps:
        return rows
    out = pool.xp.empty((len(rows), projection.apply(rows[:1]).shape[1]), dtype=np.float32)
    return pool.fill(out, lambda band: projection.apply(rows[band]))


def self_learn(unmapped: MappedSample, spec: MappingSpec, training: TrainingPairs) -> MappedSample:
    """Fit a mapping, and run every round of self-learning but the last.

    The caller validates the result on held-out pairs, which can then join the last round,
    :meth:`MappedSample.refitted`.
    """
    if not spec.rounds:
        return unmapped.refitted(spec, training)
    if len(training.pairs) < _PAIRS_PER_DIMENSION * unmapped.sample.dimension:
        mapped = _warmed_up(unmapped, spec.mapping, training.pairs)
    else:
        mapped = unmapped.solved(spec.mapping, training)
    for _ in range(spec.rounds - 1):
        mapped = mapped.refitted(spec, training)
    return mapped


def _warmed_up(unmapped: MappedSample, mapping: Kind, seed: np.ndarray) -> MappedSample:
    """Grow a small seed among the most frequent words, where rounds are cheap and errors few."""
    sample = unmapped.sample
    head = Sample.of(sample.sources, sample.targets, seed, sample.identical, _WARM_UP_HEAD)
    current = MappedSample.of(head, unmapped.metric, unmapped.pool)
    training = current.training_pairs(head.seed)
    current = current.solved(mapping, training)
    for _ in range(_WARM_UP_ROUNDS):
        before, induced = current.fitted_pairs, current.training_pairs(current.induced(head.seed))
        current = current.solved(mapping, training + induced)
        if current.fitted_pairs < _WARM_UP_GROWTH * before:
            break
    return replace(unmapped, mapping=current.mapping, fitted_pairs=current.fitted_pairs)
