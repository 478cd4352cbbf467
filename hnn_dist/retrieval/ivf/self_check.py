"""Estimate how many first choices an exact run would share, from a sample of the sources.

An approximate run errs in two ways. Its search may miss the best target under its own bias, which
an exact search of the sample shows. And its bias is not the exact one. So the targets that the
sampled sources are closest to choosing between meet every source, which for ISF and CSLS gives
their exact bias. HNN's biases depend on one another: its exact sums are put into a sparse model of
the plan, which is then balanced again.
"""

import operator
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from hnn_dist.cluster.executor import Runtime
from hnn_dist.retrieval.exact.passes import share_of
from hnn_dist.retrieval.matches import Forward, Survey
from hnn_dist.settings import Settings

SOURCES = 2000
TARGETS = 2000
DEPTH = 8
"""Targets that the exact search lists for a source."""

_RIVALS = 2
_ROUNDS = 10
_LEAST_UNLISTED = 0.02  # of a column's mass; by its noise, the estimate may leave none
_LARGEST_EXPONENT = 100.0
_TINY = 1e-300


class Choices(NamedTuple):
    """For each sampled source, the run's first choice and then the exact search's best targets."""

    indices: np.ndarray
    scores: np.ndarray

    def agreement(self, change: np.ndarray | None, rounding: float) -> float:
        """Return the share of first choices that are the best after a ``change`` of the bias."""
        scores = self.scores if change is None else self.scores + change[self.indices]
        return float(np.mean(scores[:, 0] >= scores.max(axis=1) - rounding))

    def contenders(self) -> np.ndarray:
        """Return the targets of the closest contests, in ascending order."""
        indices, scores = self.indices[:, 1 : 2 + _RIVALS], self.scores[:, 1 : 2 + _RIVALS]
        if indices.shape[1] < 2:
            return indices[:1, 0]
        margins = scores[:, :1] - scores[:, 1:]
        rows, ranks = np.unravel_index(np.argsort(margins, axis=None), margins.shape)
        pairs = np.column_stack([indices[rows, 0], indices[rows, ranks + 1]]).ravel()
        firsts = np.sort(np.unique(pairs, return_index=True)[1])
        return np.sort(pairs[firsts[:TARGETS]])


def rebalanced(
    runtime: Runtime,
    forward: Forward,
    weights: Sequence[np.ndarray | float],
    bias: np.ndarray,
    log_sums: np.ndarray,
    settings: Settings,
) -> np.ndarray:
    """Return the bias that HNN would reach from better ``log_sums`` than those that gave ``bias``.

    The model has each source's listed targets as entries of the plan. All its other targets are one
    more column, whose mass is shared as the column sums say. ``weights`` are those of each block.
    """
    epsilon, count = settings.epsilon, len(bias)
    plan = runtime.starmap(_listed, zip(forward.surveys, weights, strict=True), epsilon, count)

    def reach(factors: np.ndarray) -> np.ndarray:
        parts = runtime.map(_reach, plan, runtime.share(factors))
        return runtime.reduce(operator.add, parts)

    before = reach(np.ones(count + 1))
    mass = np.exp(np.minimum(log_sums + forward.bias / epsilon, 0))
    unlisted = np.maximum(mass - before[:-1], _LEAST_UNLISTED * mass) + _TINY
    step = settings.balance * epsilon
    bias = stepped = bias + step * (forward.column_log_sums - log_sums)
    for _ in range(_ROUNDS):
        change = (bias - forward.bias) / epsilon
        factors = np.exp((change - np.median(change)).clip(-_LARGEST_EXPONENT, _LARGEST_EXPONENT))
        now = reach(np.append(factors, np.average(factors, weights=unlisted)))
        growth = (now[:-1] + unlisted * (now[-1] / before[-1])) / (before[:-1] + unlisted)
        bias = stepped - step * np.log(np.maximum(growth, _TINY))
    return bias


def _listed(
    survey: Survey, weights: np.ndarray | float, epsilon: float, columns: int
) -> tuple[csr_array, np.ndarray | float]:
    count, width = survey.indices.shape
    shares = share_of(survey.scores / epsilon, survey.log_sums[:, None])
    shares = np.column_stack([shares, np.maximum(1 - shares.sum(axis=1), 1e-6)])
    indices = np.column_stack([survey.indices, np.full(count, columns, np.int32)])
    starts = np.arange(count + 1, dtype=np.int32) * (width + 1)
    return csr_array((shares.ravel(), indices.ravel(), starts), (count, columns + 1)), weights


def _reach(plan: tuple[csr_array, np.ndarray | float], factors: np.ndarray) -> np.ndarray:
    """Return the columns' mass over their ``factors``, once each row sums to its weight again."""
    entries, weights = plan
    return entries.T @ (weights / (entries @ factors))
