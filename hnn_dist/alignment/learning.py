"""Fit a mapping to a seed, and refit it to the dictionary that it induces."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from hnn_dist.alignment import contrastive, linear
from hnn_dist.alignment.graph import NeighborGraph, Shortlists
from hnn_dist.alignment.linear import Mapping, Moments
from hnn_dist.alignment.projection import Projection
from hnn_dist.alignment.resident import Resident
from hnn_dist.alignment.sample import Sample
from hnn_dist.kernels.arrays import Array
from hnn_dist.kernels.pool import ALONE, DevicePool
from hnn_dist.retrieval import marginals
from hnn_dist.retrieval.postprocess.lists import among
from hnn_dist.retrieval.tuning import fixed_choice
from hnn_dist.settings import Metric

_CLOSED_FORMS: dict[str, Callable[[Moments], Mapping]] = {
    "procrustes": linear.procrustes,
    "least-squares": linear.least_squares,
    "cca": linear.cca,
    "reweighted": linear.reweighted,
    "contrastive": linear.reweighted,
}

_DOUBTFUL_SHARE = 0.25
_WARM_UP_HEAD, _WARM_UP_ROUNDS, _WARM_UP_GROWTH = 4000, 12, 1.03
_PAIRS_A_DIMENSION = 4  # a seed with fewer is small


@dataclass(frozen=True)
class Recipe:
    """A kind of mapping, and the rounds of self-learning that refine it."""

    mapping: str
    rounds: int = 0


@dataclass(frozen=True)
class Seed:
    """Pairs of a sample, with their moments and those of any pairs beyond the sample."""

    pairs: np.ndarray
    moments: Moments

    def __add__(self, other: "Seed") -> "Seed":
        return Seed(np.concatenate([self.pairs, other.pairs]), self.moments + other.moments)


@dataclass(frozen=True)
class MappedSample:
    """A sample under a mapping, which was fitted to ``pairs`` of words.

    Attributes
    ----------
    vectors : two arrays
        The sample's, on the crew's device and not yet mapped.
    shortlists : two arrays or None
        Those of the graph under the mapping before this one.
    """

    sample: Sample
    metric: Metric
    pool: DevicePool
    vectors: tuple[Array, Array]
    mapping: Mapping = Mapping()
    pairs: int = 0
    shortlists: Shortlists | None = None

    @classmethod
    def of(cls, sample: Sample, metric: Metric, pool: DevicePool = ALONE) -> "MappedSample":
        vectors = pool.xp.asarray(sample.sources), pool.xp.asarray(sample.targets)
        return cls(sample, metric, pool, vectors)

    def under(self, mapping: Mapping) -> "MappedSample":
        return replace(self, mapping=mapping)

    def seed(self, pairs: np.ndarray) -> Seed:
        return Seed(pairs, Moments.of(self.sample.sources, self.sample.targets, pairs, self.pool))

    @cached_property
    def space(self) -> Resident:
        return self.space_of(slice(None))

    def space_of(self, sources: slice | np.ndarray) -> Resident:
        """Return the distances from some sources to every target."""
        x = projected(self.pool, self.vectors[0][sources], self.mapping.source)
        y = projected(self.pool, self.vectors[1], self.mapping.target)
        return Resident.of(x, y, self.metric, self.pool)

    @cached_property
    def graph(self) -> NeighborGraph:
        return NeighborGraph.within(self.space, self.shortlists)

    @cached_property
    def biases(self) -> tuple[np.ndarray, np.ndarray]:
        """The hubless bias of the sources and of the targets."""
        graph = self.graph
        ranked = marginals.sorted_by_frequency(graph)
        weights = marginals.by_rank(*graph.shape) if ranked else marginals.UNIFORM
        usual = fixed_choice(graph.shape)
        kernel = graph.kernel(usual.temperature * graph.epsilon_unit)
        return kernel.hnn_biases(usual.balance, weights)

    def confident_matches(self) -> np.ndarray:
        """Return the pairs that choose each other under HNN, less those with a close second."""
        pairs = self.graph.mutual(*self.biases)
        scores = self.graph.forward.scores(self.biases[1], pairs[:, 0])
        lead = np.ptp(np.sort(scores)[:, -2:], axis=1)
        return pairs[np.sort(np.argsort(lead, kind="stable")[int(_DOUBTFUL_SHARE * len(lead)) :])]

    def induced(self, seed: np.ndarray) -> np.ndarray:
        """Return a translation for each source that the seed lacks and that has a likely one.

        The same spelling comes before a match, provided that the vectors are neighbours too:
        that leaves out false friends such as English and German "die".
        """
        alike, pairs = self.sample.alike, seed
        for more in alike[self.graph.holds(alike)], self.confident_matches():
            taken = np.isin(more[:, 0], pairs[:, 0]) | among(more, self.sample.rejects)
            pairs = np.concatenate([pairs, more[~taken]])
        return pairs[len(seed) :]

    def refitted(self, recipe: Recipe, seed: Seed) -> "MappedSample":
        """Return the sample after one more fit: a round of self-learning, if the recipe has any."""
        if recipe.rounds:
            seed += self.seed(self.induced(seed.pairs))
        if recipe.mapping != "contrastive":
            fitted = self.solved(recipe.mapping, seed)
            return replace(fitted, shortlists=self.graph.shortlists) if recipe.rounds else fitted
        guide = self if recipe.rounds else self.solved(recipe.mapping, seed)
        graph, pairs = guide.graph, seed.pairs
        # Between unit vectors, a squared distance is twice the cosine distance.
        biases = [bias / (1 if self.metric == "cosine" else 2) for bias in guide.biases]
        forward = contrastive.Contest.of(pairs, graph.forward.indices, biases[1])
        backward = contrastive.Contest.of(pairs[:, ::-1], graph.backward.indices, biases[0])
        loss, start = self.pool.both(
            lambda: contrastive.Loss.of(graph.space.kernels, *self.vectors, forward, backward),
            lambda: linear.weighted_directions(seed.moments),
        )
        matrices = contrastive.train(loss, *start)
        mapping, count = linear.onto_sphere(*matrices), seed.moments.count
        return replace(self, mapping=mapping, pairs=count, shortlists=graph.shortlists)

    def solved(self, mapping: str, seed: Seed) -> "MappedSample":
        """Return the sample under the closed form that a kind of mapping is, or starts from."""
        return replace(self, mapping=_CLOSED_FORMS[mapping](seed.moments), pairs=seed.moments.count)


def projected(pool: DevicePool, rows: Array, projection: Projection) -> Array:
    """Return ``projection.apply(rows)``, for rows on the crew's device."""
    if not projection.steps:
        return rows
    out = pool.xp.empty((len(rows), projection.apply(rows[:1]).shape[1]), dtype=np.float32)
    return pool.fill(out, lambda band: projection.apply(rows[band]))


def rehearse(mapped: MappedSample, recipe: Recipe, seed: Seed) -> MappedSample:
    """Run all of a recipe but its last fit, which :meth:`MappedSample.refitted` adds.

    The result is close enough to the final mapping to judge settings in, so held-out pairs can
    be spent here and still join the last fit.
    """
    if not recipe.rounds:
        return mapped.refitted(recipe, seed)
    small = len(seed.pairs) < _PAIRS_A_DIMENSION * mapped.sample.dimension
    mapped = _warmed_up(mapped, recipe, seed) if small else mapped.solved(recipe.mapping, seed)
    earlier = [recipe] * (recipe.rounds - 1)
    if recipe.mapping == "contrastive" and len(earlier) > 1:
        # With two trainings to come, a third adds nothing on held-out words.
        earlier[0] = replace(recipe, mapping="reweighted")
    for each in earlier:
        mapped = mapped.refitted(each, seed)
    return mapped


def _warmed_up(mapped: MappedSample, recipe: Recipe, seed: Seed) -> MappedSample:
    """Grow a small seed among the most frequent words, where rounds are cheap and errors few."""
    whole = mapped.sample
    head = Sample.of(whole.sources, whole.targets, seed.pairs, whole.alike, _WARM_UP_HEAD)
    current = MappedSample.of(head, mapped.metric, mapped.pool)
    seed = current.seed(head.seed)
    current = current.solved(recipe.mapping, seed)
    for _ in range(_WARM_UP_ROUNDS):
        before = current.pairs
        current = current.solved(recipe.mapping, seed + current.seed(current.induced(seed.pairs)))
        if current.pairs < _WARM_UP_GROWTH * before:
            break
    return replace(mapped, mapping=current.mapping, pairs=current.pairs)
