"""Choose the hyperparameters left as ``auto``, by a grid search for P@1 on held-out pairs.

Every candidate is solved approximately, on the neighbour graph of a sample.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from hnn_dist.alignment.graph import (
    DEFAULT_BALANCE,
    DEFAULT_TEMPERATURE,
    UNIFORM,
    NeighborGraph,
    Weights,
    default_balance,
    rank_marginals,
)
from hnn_dist.alignment.pairs import clear_winner, hits
from hnn_dist.alignment.prior import TargetPrior
from hnn_dist.alignment.self_learning import MappedSample
from hnn_dist.retrieval.settings import RetrievalOptions
from hnn_dist.settings import Settings

_MIN_HELD_OUT_WORDS = 50  # fewer cannot tell settings apart

_VOCABULARY_SIZES, _WORD_TEMPERATURES = (20_000, 100_000), (0.08, DEFAULT_TEMPERATURE)

_TEMPERATURES = (0.025, 0.04, 0.06, 0.09, 0.13)
_BALANCES = (0.1, 0.4, 0.65, 0.8, 0.9, 1.0)
_CSLS_KS = (1, 2, 3, 5, 10, 15, 20)


@dataclass(frozen=True)
class Hyperparameters:
    """Values for the ``auto`` options.

    ``temperature`` is epsilon over the distance contrast. ``by_rank`` selects Zipfian marginals,
    and ``with_prior`` multiplies the targets' by the prior that the seed gives.
    """

    temperature: float = DEFAULT_TEMPERATURE
    balance: float = DEFAULT_BALANCE
    csls_k: int = 10
    by_rank: bool = False
    with_prior: bool = False

    def settings(self, options: RetrievalOptions, contrast: float) -> Settings:
        """Return ``options`` with each ``auto`` filled in, for a space with this contrast."""
        epsilon = float(f"{self.temperature * contrast:.3g}")
        return options.resolve(epsilon=epsilon, balance=self.balance, csls_k=self.csls_k)


_Hits = dict[Hyperparameters, np.ndarray]


class TuningResult(NamedTuple):
    """One method's hyperparameters, the reason and scores for the report, and any chosen prior.

    ``keeps_balance`` forbids lowering the balance for popular targets: the rows are words sorted by
    frequency, or the held-out pairs are clearly worse with a low one.
    """

    values: Hyperparameters
    facts: dict[str, Any]
    prior: TargetPrior | None = None
    keeps_balance: bool = False


@dataclass(frozen=True)
class TuningProblem:
    """What is to be tuned.

    Attributes
    ----------
    methods : sequence of RetrievalOptions
    marginals : two arrays, or None
        The stated marginals of the sample's rows. None if they are to be chosen too.
    shape : two ints
        The size of each whole vocabulary.
    """

    methods: Sequence[RetrievalOptions]
    marginals: Weights | None
    shape: tuple[int, int]

    @property
    def open_options(self) -> set[str]:
        """The options that are left to tuning, for any method."""
        return {name for each in self.methods for name in open_options(each, self.marginals)}


def open_options(options: RetrievalOptions, marginals: Weights | None) -> list[str]:
    """Return the options that the method uses and that the user left as ``auto``."""
    used = {"nn": [], "isf": ["epsilon"], "csls": ["csls_k"], "hnn": ["epsilon", "balance"]}
    names = [name for name in used[options.method] if getattr(options, name) == "auto"]
    return [*names, "marginals"] if options.method == "hnn" and marginals is None else names


def tune(problem: TuningProblem, mapped: MappedSample, held_out: np.ndarray) -> list[TuningResult]:
    """Choose each method's hyperparameters. ``mapped`` was not fitted to ``held_out`` (p, 2)."""
    return [_tune_method(problem, options, mapped, held_out) for options in problem.methods]


def _tune_method(
    problem: TuningProblem, options: RetrievalOptions, mapped: MappedSample, held_out: np.ndarray
) -> TuningResult:
    names = open_options(options, problem.marginals)
    if not names:
        return TuningResult(Hyperparameters(), {})
    can_search = len(np.unique(held_out[:, 0])) >= _MIN_HELD_OUT_WORDS
    # Aligned vectors with no seed are spared the graph, which the test for frequency order needs.
    tests_order = "marginals" in names and (can_search or mapped.fitted_pairs > 0)
    by_rank = tests_order and mapped.graph.sorted_by_frequency()
    default = Hyperparameters(balance=default_balance(problem.shape))
    if by_rank:
        default = replace(default, temperature=_word_temperature(max(problem.shape)), by_rank=True)
        default = replace(default, with_prior=can_search and mapped.prior is not None)
    if not can_search:
        why = "fixed values: no seed dictionary, or too few words to hold out"
        return TuningResult(default, {"why": why}, keeps_balance=by_rank)
    marginals = {replace(default, by_rank=False, with_prior=False): problem.marginals or UNIFORM}
    if by_rank:
        marginals[replace(default, with_prior=False)] = rank_marginals(*mapped.graph.shape)
        marginals[default] = mapped.word_marginals
    result = grid_search(mapped.graph, held_out, options, marginals, default)
    prior = mapped.prior if result.values.with_prior else None
    return result._replace(prior=prior, keeps_balance=result.keeps_balance or by_rank)


def _word_temperature(count: int) -> float:
    """Return the usual temperature for a vocabulary. In a large one, far words add up to more."""
    return float(np.interp(np.log(count), np.log(_VOCABULARY_SIZES), _WORD_TEMPERATURES))


def grid_search(
    graph: NeighborGraph,
    held_out: np.ndarray,
    options: RetrievalOptions,
    marginals: Mapping[Hyperparameters, Weights],
    default: Hyperparameters,
) -> TuningResult:
    """Return the values with the best P@1 on ``held_out``, if they clearly beat ``default``.

    ``marginals`` holds ``default`` with each choice of marginals, and their weights. They are
    compared at the usual temperature, and the other temperatures are tried with the best of them.
    """
    words = np.unique(held_out[:, 0])

    def tried(temperature: float, bases: Sequence[Hyperparameters]) -> _Hits:
        weights = {replace(base, temperature=temperature): marginals[base] for base in bases}
        solved = _solve_grid(graph, options, weights)
        return {each: hits(held_out, graph.forward.best(bias, words)) for each, bias in solved}

    results = tried(default.temperature, [*marginals])
    best = replace(max(results, key=lambda each: results[each].sum()), balance=default.balance)
    if "epsilon" in open_options(options, UNIFORM):
        others = [each for each in _TEMPERATURES if abs(each / default.temperature - 1) > 0.15]
        for more in graph.pairwise.pool.map(partial(tried, bases=[best]), others):
            results |= more
    candidates = [*results]
    winner = candidates[clear_winner([*results.values()], candidates.index(default))]
    reason = "no other values clearly beat the usual ones" if winner == default else "clearly best"
    facts = {
        "why": f"{reason} on {len(words):,} held-out words, of {len(candidates)} settings tried",
        "held_out_precision": round(100 * float(results[winner].mean()), 2),
        "usual_values_precision": round(100 * float(results[default].mean()), 2),
    }
    relaxed = results.get(replace(winner, balance=_BALANCES[0]), results[winner])
    needs_balance = clear_winner([relaxed, results[winner]], 0) > 0
    return TuningResult(winner, facts, keeps_balance=needs_balance)


def _solve_grid(
    graph: NeighborGraph, options: RetrievalOptions, marginals: Mapping[Hyperparameters, Weights]
) -> list[tuple[Hyperparameters, np.ndarray]]:
    """Return every candidate of one temperature, with its (n,) bias on the graph."""
    first = next(iter(marginals))
    if options.method == "csls":
        sizes = sorted({*_CSLS_KS, first.csls_k})
        return [(replace(first, csls_k=k), graph.csls_bias(k)) for k in sizes]
    kernel = graph.kernel(first.settings(options, graph.epsilon_unit).epsilon)
    if options.method == "isf":
        return [(first, kernel.isf_bias())]
    grid = sorted({*_BALANCES, first.balance}) if options.balance == "auto" else [first.balance]
    weights = {replace(base, balance=t): marginals[base] for t in grid for base in marginals}
    balances = [each.settings(options, graph.epsilon_unit).balance for each in weights]
    return list(zip(weights, kernel.many_hnn_biases(balances, [*weights.values()])[1], strict=True))
