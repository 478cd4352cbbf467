"""Estimate how many first choices an exact run would share, from a sample of the sources.

An approximate run errs in two ways. Its search may miss the best target under its own bias, which
an exact search of the sample shows. And its bias is not the exact one. So the targets between which
the sampled sources have the smallest margins are compared with every source, which for ISF and
CSLS gives their exact bias. HNN's biases depend on one another: its exact column sums are put into
a sparse model of the plan, on which Sinkhorn's iteration is run again.
"""

import operator
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from hnn_dist.cluster.runtime import Remote, Runtime
from hnn_dist.retrieval.distances.blocks import softmax_terms
from hnn_dist.retrieval.ivf.tasks import ProbeResult
from hnn_dist.settings import Settings

SOURCES = 2000
TARGETS = 2000
DEPTH = 8
"""Targets that the exact search lists for a source."""

_RUNNERS_UP = 2
_ITERATIONS = 10
_LEAST_UNLISTED = 0.02  # of a column's sum; by its noise, the estimate may leave none
_LARGEST_EXPONENT = 100.0
_TINY = 1e-300

_SparsePlan = tuple[csr_array, np.ndarray | float]


class Refinement(NamedTuple):
    """HNN's last step, which searched both ways.

    Attributes
    ----------
    forward : list of Remote
        The :class:`ProbeResult` of each block of sources under ``bias``.
    bias : (n,) array
        The bias before the step.
    source_bias : (m,) array
        The sources' dual potential, under which each row sums to its weight.
    column_log_sums : (n,) array
        The estimated ``log sum_i exp((source_bias[i] - D[i, j]) / epsilon)``.
    """

    forward: list[Remote]
    bias: np.ndarray
    source_bias: np.ndarray
    column_log_sums: np.ndarray


class Choices(NamedTuple):
    """For each sampled source, the run's first choice and then the exact search's best targets."""

    indices: np.ndarray
    scores: np.ndarray

    def agreement(self, change: np.ndarray | None, rounding: float) -> float:
        """Return the share of first choices that are the best after a ``change`` of the bias."""
        scores = self.scores if change is None else self.scores + change[self.indices]
        return float(np.mean(scores[:, 0] >= scores.max(axis=1) - rounding))

    def closest_targets(self) -> np.ndarray:
        """Return the targets involved in the smallest margins, in ascending order."""
        best = np.s_[:, 1 : 2 + _RUNNERS_UP]
        indices, scores = self.indices[best], self.scores[best]
        if indices.shape[1] < 2:
            return indices[:1, 0]
        margins = scores[:, :1] - scores[:, 1:]
        rows, ranks = np.unravel_index(np.argsort(margins, axis=None), margins.shape)
        pairs = np.column_stack([indices[rows, 0], indices[rows, ranks + 1]]).ravel()
        firsts = np.sort(np.unique(pairs, return_index=True)[1])
        return np.sort(pairs[firsts[:TARGETS]])


def rebalanced(
    runtime: Runtime,
    last: Refinement,
    weights: Sequence[np.ndarray | float],
    bias: np.ndarray,
    log_sums: np.ndarray,
    settings: Settings,
) -> np.ndarray:
    """Return the bias that HNN would reach from better ``log_sums`` than those that gave ``bias``.

    The model has each source's listed targets as entries of the plan. All its other targets are one
    more column, whose mass is shared as the column sums say. ``weights`` are those of each block.
    """
    epsilon, n = settings.epsilon, len(bias)
    plan = runtime.starmap(_sparse_plan, zip(last.forward, weights, strict=True), epsilon, n)

    def column_sums(factors: np.ndarray) -> np.ndarray:
        parts = runtime.map(_unscaled_column_sums, plan, runtime.share(factors))
        return runtime.reduce(operator.add, parts)

    before = column_sums(np.ones(n + 1))
    marginal = np.exp(np.minimum(log_sums + last.bias / epsilon, 0))
    unlisted = np.maximum(marginal - before[:-1], _LEAST_UNLISTED * marginal) + _TINY
    rate = settings.balance * epsilon
    bias = stepped = bias + rate * (last.column_log_sums - log_sums)
    for _ in range(_ITERATIONS):
        change = (bias - last.bias) / epsilon
        factors = np.exp((change - np.median(change)).clip(-_LARGEST_EXPONENT, _LARGEST_EXPONENT))
        now = column_sums(np.append(factors, np.average(factors, weights=unlisted)))
        growth = (now[:-1] + unlisted * (now[-1] / before[-1])) / (before[:-1] + unlisted)
        bias = stepped - rate * np.log(np.maximum(growth, _TINY))
    return bias


def _sparse_plan(
    found: ProbeResult, weights: np.ndarray | float, epsilon: float, n: int
) -> _SparsePlan:
    """Return a block's rows of the model, (b, n + 1), with their weights."""
    count, width = found.indices.shape
    entries = softmax_terms(found.scores / epsilon, found.log_sums[:, None])
    entries = np.column_stack([entries, np.maximum(1 - entries.sum(axis=1), 1e-6)])
    indices = np.column_stack([found.indices, np.full(count, n, np.int32)])
    starts = np.arange(count + 1, dtype=np.int32) * (width + 1)
    return csr_array((entries.ravel(), indices.ravel(), starts), (count, n + 1)), weights


def _unscaled_column_sums(plan: _SparsePlan, factors: np.ndarray) -> np.ndarray:
    """Scale the columns by ``factors`` and normalise the rows; return the sums over the factors."""
    entries, weights = plan
    return entries.T @ (weights / (entries @ factors))
