"""A model of how the column sums of HNN's plan respond to the bias, from the last two searches.

The self-check runs Sinkhorn's iteration on it, to see what the run's one last step left undone. A
source's listed targets are entries of the plan. The rest of its mass goes to the targets' lists, in
the same shares for all sources of one list.
"""

import operator
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from hnn_dist.cluster.runtime import Remote, Runtime
from hnn_dist.retrieval.distances.blocks import softmax_terms
from hnn_dist.retrieval.ivf.index import Index
from hnn_dist.retrieval.ivf.tasks import ProbeResult

_ITERATIONS = 4
_BALANCING_ITERATIONS = 10
_LEAST_UNLISTED = 0.02  # of a column's sum; by its noise, the estimate may leave none
_LARGEST_EXPONENT = 100.0
_LEAST_LOG_SHARE = -30.0
_TINY = 1e-300

_Rows = tuple[csr_array, np.ndarray | float]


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


class PlanModel:
    """The model near ``last.bias``. ``blocks`` has the rows and the weights of each block.

    Its ``log_sums`` are ``last.column_log_sums``, raised to those of the listed entries.
    """

    def __init__(
        self,
        runtime: Runtime,
        last: Refinement,
        blocks: Sequence[tuple[slice, np.ndarray | float]],
        sides: tuple[Index, Index],
        gain: float,
        epsilon: float,
    ) -> None:
        self._runtime, self._bias, self._epsilon = runtime, last.bias, epsilon
        (sources, targets), n = sides, len(last.bias)
        self._labels, width = targets.labels, n + len(sources.means)
        parts = zip(last.forward, blocks, strict=True)
        calls = [(found, sources.labels[span], weights) for found, (span, weights) in parts]
        self._rows = runtime.starmap(_model_rows, calls, epsilon, n, width)
        self._listed, self._sent = np.split(self._column_sums(np.ones(width)), [n])
        # A target's search may have missed a source that lists it, and that has most of its sum.
        known = np.log(self._listed + _TINY) - last.bias / epsilon
        self.log_sums = np.where(self._listed > _TINY, known, -np.inf).clip(last.column_log_sums)
        marginal = np.exp(np.minimum(self.log_sums + last.bias / epsilon, 0))
        self._unlisted = np.maximum(marginal - self._listed, _LEAST_UNLISTED * marginal) + _TINY
        self._received = np.bincount(self._labels, self._unlisted)
        logits = sources.means @ (gain / epsilon * targets.means.T)
        self._flows = _balanced(logits, self._sent, self._received)

    def log_growth(self, bias: np.ndarray) -> np.ndarray:
        """Return how ``log_sums`` would change under another bias."""
        change, flows = (bias - self._bias) / self._epsilon, self._flows
        factors = np.exp((change - np.median(change)).clip(-_LARGEST_EXPONENT, _LARGEST_EXPONENT))
        of_lists = np.bincount(self._labels, self._unlisted * factors) / self._received
        sums = self._column_sums(np.append(factors, flows @ of_lists / flows.sum(axis=1)))
        listed, sent = np.split(sums, [len(bias)])
        rest = ((sent + _TINY) / (self._sent + _TINY)) @ flows / flows.sum(axis=0)
        growth = (listed + self._unlisted * rest[self._labels]) / (self._listed + self._unlisted)
        return np.log(np.maximum(growth, _TINY))

    def solve(self, stepped: np.ndarray, balance: float) -> np.ndarray:
        """Go on with Sinkhorn's iteration, whose first step gave ``stepped``."""
        bias = stepped
        for _ in range(_ITERATIONS):
            bias = stepped - balance * self._epsilon * self.log_growth(bias)
        return bias

    def _column_sums(self, factors: np.ndarray) -> np.ndarray:
        parts = self._runtime.map(_unscaled_column_sums, self._rows, self._runtime.share(factors))
        return self._runtime.reduce(operator.add, parts)


def _balanced(logits: np.ndarray, row_sums: np.ndarray, column_sums: np.ndarray) -> np.ndarray:
    """Scale ``exp(logits)`` towards the given sums. No row or column is left empty."""
    for axis in 0, 1:
        logits -= logits.max(axis=axis, keepdims=True)
    flows = np.exp(np.maximum(logits, _LEAST_LOG_SHARE), dtype=np.float64)
    rows, columns = (
        np.maximum(sums / (sums.max() or 1), 1e-12) for sums in (row_sums, column_sums)
    )
    u = np.ones(len(rows))
    for _ in range(_BALANCING_ITERATIONS):
        v = columns / (u @ flows)
        u = rows / (flows @ v)
    flows *= v
    flows *= u[:, None]
    return flows


def _model_rows(
    found: ProbeResult,
    labels: np.ndarray,
    weights: np.ndarray | float,
    epsilon: float,
    n: int,
    width: int,
) -> _Rows:
    """Return a block's rows, with their weights. Column ``n + c`` has the rest of list ``c``."""
    count, listed = found.indices.shape
    entries = softmax_terms(found.scores / epsilon, found.log_sums[:, None])
    entries = np.column_stack([entries, np.maximum(1 - entries.sum(axis=1), 1e-6)])
    indices = np.column_stack([found.indices, n + labels])
    starts = np.arange(count + 1, dtype=np.int32) * (listed + 1)
    return csr_array((entries.ravel(), indices.ravel(), starts), (count, width)), weights


def _unscaled_column_sums(rows: _Rows, factors: np.ndarray) -> np.ndarray:
    """Scale the columns by ``factors`` and normalise the rows; return the sums over the factors."""
    entries, weights = rows
    return entries.T @ (weights / (entries @ factors))
