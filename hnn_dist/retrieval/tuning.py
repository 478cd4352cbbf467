"""Choose the hyperparameters left as ``auto``, by a grid search for P@1 on held-out pairs.

Every candidate is solved approximately, on the neighbour graph of a sample.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from hnn_dist.alignment.graph import (
    DEFAULT_BALANCE,
    DEFAULT_TEMPERATURE,
    UNIFORM,
    NeighborGraph,
    SparseKernel,
    Weights,
    default_balance,
    rank_marginals,
)
from hnn_dist.alignment.pairs import clear_winner, hits
from hnn_dist.alignment.self_learning import MappedSample
from hnn_dist.retrieval.settings import RetrievalOptions
from hnn_dist.settings import Settings

_MIN_HELD_OUT_WORDS = 50  # fewer cannot tell settings apart

_TEMPERATURES = (0.025, 0.04, 0.06, 0.09, 0.13)
_BALANCES = (0.1, 0.4, 0.65, 0.8, 0.9, 1.0)
_CSLS_KS = (1, 2, 3, 5, 10, 15, 20)


@dataclass(frozen=True)
class Hyperparameters:
    """Values for the ``auto`` options.

    ``temperature`` is epsilon over the distance contrast. ``by_rank`` selects Zipfian marginals.
    """

    temperature: float = DEFAULT_TEMPERATURE
    balance: float = DEFAULT_BALANCE
    csls_k: int = 10
    by_rank: bool = False

    def settings(self, options: RetrievalOptions, contrast: float) -> Settings:
        """Return ``options`` with each ``auto`` filled in, for a space with this contrast."""
        epsilon = float(f"{self.temperature * contrast:.3g}")
        return options.resolve(epsilon=epsilon, balance=self.balance, csls_k=self.csls_k)


# With a dustbin, a lower temperature gives false matches too much probability.
_PARTIAL_DEFAULTS = Hyperparameters(temperature=0.09, balance=1.0)


class TuningResult(NamedTuple):
    """One method's hyperparameters, and the reason and scores for the report."""

    values: Hyperparameters
    facts: dict[str, Any]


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
    partial : bool
        Whether sources may have no translation.
    """

    methods: Sequence[RetrievalOptions]
    marginals: Weights | None
    shape: tuple[int, int]
    partial: bool = False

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
    default = Hyperparameters(balance=default_balance(problem.shape), by_rank=by_rank)
    if problem.partial and not by_rank:
        default = _PARTIAL_DEFAULTS
    if not can_search:
        why = "fixed values: no seed dictionary, or too few words to hold out"
        return TuningResult(default, {"why": why})
    return grid_search(mapped.graph, held_out, options, problem.marginals, default)


def grid_search(
    graph: NeighborGraph,
    held_out: np.ndarray,
    options: RetrievalOptions,
    marginals: Weights | None,
    default: Hyperparameters,
) -> TuningResult:
    """Return the values with the best P@1 on ``held_out``, if they clearly beat ``default``."""
    words = np.unique(held_out[:, 0])
    candidates, biases = zip(*_solve_grid(graph, options, marginals, default), strict=True)
    results = [hits(held_out, graph.forward.best(bias, words)) for bias in biases]
    usual = candidates.index(default)
    winner = clear_winner(results, usual)
    reason = "no other values clearly beat the usual ones" if winner == usual else "clearly best"
    facts = {
        "why": f"{reason} on {len(words):,} held-out words, of {len(candidates)} settings tried",
        "held_out_precision": round(100 * float(results[winner].mean()), 2),
        "usual_values_precision": round(100 * float(results[usual].mean()), 2),
    }
    return TuningResult(candidates[winner], facts)


def _solve_grid(
    graph: NeighborGraph,
    options: RetrievalOptions,
    marginals: Weights | None,
    default: Hyperparameters,
) -> list[tuple[Hyperparameters, np.ndarray]]:
    """Return every candidate, ``default`` among them, with its (n,) bias on the graph."""
    if options.method == "csls":
        sizes = sorted({*_CSLS_KS, default.csls_k})
        return [(replace(default, csls_k=k), graph.csls_bias(k)) for k in sizes]
    temperatures = _grid(_TEMPERATURES, default.temperature, options.epsilon)
    bases = [replace(default, temperature=each) for each in temperatures]
    kernels = [graph.kernel(each.settings(options, graph.epsilon_unit).epsilon) for each in bases]
    ranked, stated = rank_marginals(*graph.shape), marginals or UNIFORM

    def solve(
        base: Hyperparameters, kernel: SparseKernel
    ) -> list[tuple[Hyperparameters, np.ndarray]]:
        if options.method == "isf":
            return [(base, kernel.isf_bias())]
        candidates = [
            replace(base, balance=balance, by_rank=by_rank)
            for balance in _grid(_BALANCES, default.balance, options.balance)
            for by_rank in sorted({False, default.by_rank})
        ]
        balances = [each.settings(options, graph.epsilon_unit).balance for each in candidates]
        weights = [ranked if each.by_rank else stated for each in candidates]
        return list(zip(candidates, kernel.many_hnn_biases(balances, weights)[1], strict=True))

    return list(chain(*graph.pairwise.pool.map(solve, bases, kernels)))


def _grid(values: Sequence[float], default: float, stated: float | str) -> list[float]:
    return sorted({*values, default}) if stated == "auto" else [default]
