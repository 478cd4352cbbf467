"""Fit a mapping to a seed, and refit it to the dictionary that it induces."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from hnn_dist import progress
from hnn_dist.alignment import contrastive, linear
from hnn_dist.alignment.linear import Mapping, Moments
from hnn_dist.alignment.sample import Sample
from hnn_dist.retrieval import marginals
from hnn_dist.retrieval.graph import NeighborGraph, Search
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
class MappedSample:
    """A sample under a mapping, which was fitted to ``pairs`` of words."""

    sample: Sample
    metric: Metric
    search: Search
    mapping: Mapping = Mapping()
    pairs: int = 0

    @cached_property
    def vectors(self) -> tuple[np.ndarray, np.ndarray]:
        source, target = self.mapping
        return source.apply(self.sample.sources), target.apply(self.sample.targets)

    @cached_property
    def graph(self) -> NeighborGraph:
        return NeighborGraph.of(*self.vectors, self.metric, self.search)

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

    def dictionary(self, seed: np.ndarray) -> np.ndarray:
        """Return the seed, and a translation for each other source that has a likely one.

        The same spelling comes before a match, provided that the vectors are neighbours too:
        that leaves out false friends such as English and German "die".
        """
        alike = self.sample.alike
        for more in alike[self.graph.holds(alike)], self.confident_matches():
            seed = np.concatenate([seed, more[~np.isin(more[:, 0], seed[:, 0])]])
        return seed

    def refitted(
        self, recipe: Recipe, seed: np.ndarray, more: Moments | None = None
    ) -> "MappedSample":
        """Return the sample after one more fit: a round of self-learning, if the recipe has any.

        ``more`` holds seed pairs that are not in the sample.
        """
        pairs = self.dictionary(seed) if recipe.rounds else seed
        fitted = self.solved(recipe.mapping, pairs, more)
        if recipe.mapping != "contrastive":
            return fitted
        guide = self if recipe.rounds else fitted
        # Between unit vectors, a squared distance is twice the cosine distance.
        biases = [bias / (1 if self.metric == "cosine" else 2) for bias in guide.biases]
        forward = contrastive.Contest.of(pairs, guide.graph.forward.indices, biases[1])
        backward = contrastive.Contest.of(pairs[:, ::-1], guide.graph.backward.indices, biases[0])
        correction = contrastive.train(*fitted.vectors, forward, backward)
        return replace(fitted, mapping=fitted.mapping.followed_by(correction))

    def solved(
        self, mapping: str, pairs: np.ndarray, more: Moments | None = None
    ) -> "MappedSample":
        """Return the sample under the closed form that a kind of mapping is, or starts from."""
        moments = Moments.of(self.sample.sources, self.sample.targets, pairs)
        moments = moments + more if more else moments
        return replace(self, mapping=_CLOSED_FORMS[mapping](moments), pairs=moments.count)


def rehearse(mapped: MappedSample, recipe: Recipe, seed: np.ndarray) -> MappedSample:
    """Run all of a recipe but its last fit, which :meth:`MappedSample.refitted` adds.

    The result is close enough to the final mapping to judge settings in, so held-out pairs can
    be spent here and still join the last fit.
    """
    if not recipe.rounds:
        return mapped.refitted(recipe, seed)
    small = len(seed) < _PAIRS_A_DIMENSION * mapped.sample.dimension
    mapped = _warmed_up(mapped, recipe, seed) if small else mapped.solved(recipe.mapping, seed)
    with progress.track("self-learning", recipe.rounds - 1) as advance:
        for _ in range(recipe.rounds - 1):
            mapped = mapped.refitted(recipe, seed)
            advance(1)
    return mapped


def _warmed_up(mapped: MappedSample, recipe: Recipe, seed: np.ndarray) -> MappedSample:
    """Grow a small seed among the most frequent words, where rounds are cheap and errors few."""
    whole = mapped.sample
    head = Sample.of(whole.sources, whole.targets, seed, whole.alike, _WARM_UP_HEAD)
    current = replace(mapped, sample=head).solved(recipe.mapping, head.seed)
    with progress.track("growing the seed", _WARM_UP_ROUNDS) as advance:
        for _ in range(_WARM_UP_ROUNDS):
            before = current.pairs
            current = current.solved(recipe.mapping, current.dictionary(head.seed))
            advance(1)
            if current.pairs < _WARM_UP_GROWTH * before:
                break
    return replace(current, sample=whole)
