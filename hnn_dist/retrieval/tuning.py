"""Choose what the user left as ``auto``, by precision on held-out pairs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from hnn_dist.alignment.graph import NeighborGraph, SparseKernel, Weights
from hnn_dist.retrieval import marginals
from hnn_dist.retrieval.settings import RetrievalOptions
from hnn_dist.settings import Settings

LEAST_WORDS = 50
"""Fewer held-out words than this cannot tell settings apart."""

_TEMPERATURES = (0.025, 0.04, 0.06, 0.09, 0.13)
_BALANCES = (0.1, 0.4, 0.65, 0.8, 0.9, 1.0)
_CSLS_KS = (1, 2, 3, 5, 10, 15, 20)


@dataclass(frozen=True)
class Choice:
    """Values for the autos. ``temperature`` is epsilon in units of the distances' contrast."""

    temperature: float = 0.06
    balance: float = 0.8
    csls_k: int = 10
    by_rank: bool = False

    def settings(self, options: RetrievalOptions, contrast: float) -> Settings:
        """Return what runs in a space of this contrast. Stated values stay as they are."""
        epsilon = float(f"{self.temperature * contrast:.3g}")
        return options.resolve(epsilon=epsilon, balance=self.balance, csls_k=self.csls_k)


PARTIAL = Choice(temperature=0.09, balance=1.0)
"""For sources that may have no partner. A colder plan is too sure of its false matches."""


class Verdict(NamedTuple):
    """A choice, and the reason and evidence for the report."""

    choice: Choice
    facts: dict[str, Any]


def fixed_choice(shape: tuple[int, int], *, by_rank: bool = False) -> Choice:
    """Return the values that run unless held-out pairs speak for others."""
    # Few sources cannot prefer many targets equally: insisting promotes the wrong ones.
    return Choice(balance=0.65 if 2 * shape[0] < shape[1] else Choice.balance, by_rank=by_rank)


def open_options(options: RetrievalOptions, weights: Weights | None) -> list[str]:
    """Return the options that matter to the method and that the user left open."""
    used = {"nn": [], "isf": ["epsilon"], "csls": ["csls_k"], "hnn": ["epsilon", "balance"]}
    names = [name for name in used[options.method] if getattr(options, name) == "auto"]
    return [*names, "marginals"] if options.method == "hnn" and weights is None else names


def tune(
    graph: NeighborGraph,
    held_out: np.ndarray,
    options: RetrievalOptions,
    weights: Weights | None,
    start: Choice,
) -> Verdict:
    """Return the choice that translates ``held_out`` (p, 2) best, if it clearly beats ``start``.

    ``weights`` are the stated marginals of the graph's rows, or None to choose them too.
    """
    words = np.unique(held_out[:, 0])
    choices, results = [], []
    for choice, bias in _biases(graph, options, weights, start):
        choices.append(choice)
        results.append(hits(held_out, graph.forward.best(bias, words)))
    usual = choices.index(start)
    winner = clear_winner(results, usual)
    reason = "no other values clearly beat the usual ones" if winner == usual else "clearly best"
    return Verdict(
        choices[winner],
        {
            "why": f"{reason} on {len(words):,} held-out words, of {len(choices)} settings tried",
            "held_out_precision": round(100 * float(results[winner].mean()), 2),
            "usual_values_precision": round(100 * float(results[usual].mean()), 2),
        },
    )


def hits(gold: np.ndarray, answers: np.ndarray) -> np.ndarray:
    """Return, for each distinct source of ``gold`` (p, 2) in order, whether its answer is gold."""
    _, word = np.unique(gold[:, 0], return_inverse=True)
    return np.bincount(word, weights=answers[word] == gold[:, 1]) > 0


def clear_winner(results: Sequence[np.ndarray], usual: int) -> int:
    """Return the result that most surely has more hits than ``results[usual]``, or ``usual``.

    Among many near-equal candidates the best is mostly lucky, so each is charged two standard
    errors of its paired difference from the usual one.
    """
    differences = np.array(results, dtype=np.int64) - results[usual]
    assured = differences.sum(axis=1) - 2 * np.sqrt(np.abs(differences).sum(axis=1))
    return int(assured.argmax()) if assured.max() > 0 else usual


def _biases(
    graph: NeighborGraph, options: RetrievalOptions, weights: Weights | None, start: Choice
) -> list[tuple[Choice, np.ndarray]]:
    """Return every candidate with its bias on the graph. ``start`` is one of them."""
    if options.method == "csls":
        sizes = sorted({*_CSLS_KS, start.csls_k})
        return [(replace(start, csls_k=k), graph.csls_bias(k)) for k in sizes]
    temperatures = _grid(_TEMPERATURES, start.temperature, options.epsilon)
    starts = [replace(start, temperature=each) for each in temperatures]
    kernels = [graph.kernel(each.settings(options, graph.epsilon_unit).epsilon) for each in starts]
    ranked, stated = marginals.by_rank(*graph.shape), weights or marginals.UNIFORM

    def solve(warm: Choice, kernel: SparseKernel) -> list[tuple[Choice, np.ndarray]]:
        if options.method == "isf":
            return [(warm, kernel.isf_bias())]
        choices = [
            replace(warm, balance=balance, by_rank=by_rank)
            for balance in _grid(_BALANCES, start.balance, options.balance)
            for by_rank in sorted({False, start.by_rank})
        ]
        strengths = [each.settings(options, graph.epsilon_unit).balance for each in choices]
        sides = [ranked if each.by_rank else stated for each in choices]
        return list(zip(choices, kernel.many_hnn_biases(strengths, sides)[1], strict=True))

    return list(chain(*graph.space.pool.map(solve, starts, kernels)))


def _grid(values: Sequence[float], usual: float, stated: float | str) -> list[float]:
    return sorted({*values, usual}) if stated == "auto" else [usual]
