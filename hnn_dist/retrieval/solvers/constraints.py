"""The constraint on the column marginal that defines HNN's bias, and Sinkhorn's step towards it."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hnn_dist.kernels.arrays import Array, module_of

_LOG_NEGLIGIBLE = -33.0  # just above the smallest column marginal that a pass reports
_LARGEST_EXPONENT = 200.0
_UNRESOLVED = 1e-4  # of the plan's mass


class Residual(NamedTuple):
    """How far the column marginal ``p`` of one bias is from the target marginal ``q``.

    Attributes
    ----------
    error : float
        The marginal error, ``sum_j |p[j] - q[j]|``.
    step : (n,) array
        Sinkhorn's update of the bias, which would give ``p = q`` if the row sums did not change.
    target : (n,) array
        ``q``.
    """

    error: float
    step: Array
    target: Array


@dataclass(frozen=True)
class MarginalConstraint:
    """The column marginal must equal ``q = softmax(log_weights - bias * (1 - t) / (t * eps))``.

    With balance ``t = 1`` and uniform weights this is the paper's equal preference, ``q = 1 / n``.
    A lower balance gives semi-relaxed transport, in which the constraint is a KL penalty.
    """

    epsilon: float
    balance: float
    log_weights: Array | float = 0.0

    def error_bound(self, bias: Array, log_marginal: Array, slack: float) -> float:
        """Return the largest error of any marginal within ``slack`` of this one, in L1 norm."""
        return self.residual(bias, log_marginal).error + slack

    def initial_bias(self, log_sums: np.ndarray) -> np.ndarray:
        """Return a start from the Gibbs kernel's column sums. With balance 1 it is ISF's bias."""
        return self.balance * self.epsilon * (self.log_weights - log_sums)

    def residual(self, bias: Array, log_marginal: Array) -> Residual:
        xp, t, eps = module_of(bias), self.balance, self.epsilon
        log_q = self.log_weights - bias * ((1 - t) / (t * eps))
        log_q -= log_q.max()
        q = xp.exp(log_q)
        total = q.sum()
        q /= total
        error = float(xp.abs(xp.exp(log_marginal) - q).sum())
        log_q -= xp.log(total)
        # For an outlier both marginals underflow, and their ratio is noise.
        negligible = xp.maximum(log_q, log_marginal) < _LOG_NEGLIGIBLE
        return Residual(error, xp.where(negligible, 0.0, t * eps * (log_q - log_marginal)), q)


@dataclass(frozen=True, kw_only=True)
class PartialConstraint(MarginalConstraint):
    """The constraint of partial transport, in which both sides have a dustbin.

    A target receives ``sources * p`` from the sources and ``v = exp(bias / eps)`` from the dustbin.
    The two must add up to ``q = exp(log_weights - bias * (1 - t) / (t * eps))``, which is 1 with
    balance 1 and uniform weights. The error is the L1 difference, divided by ``min(m, n)``.
    """

    sources: int
    dustbin_cost: float

    def error_bound(self, bias: Array, log_marginal: Array, slack: float) -> float:
        return super().error_bound(bias, log_marginal, slack * max(self.sources / len(bias), 1))

    def initial_bias(self, log_sums: np.ndarray) -> np.ndarray:
        """Return the bias that is exact if each target is near one source, and to nothing else."""
        log_4k = log_sums + self.dustbin_cost / self.epsilon + math.log(4)
        log_v = math.log(2) - np.logaddexp(0, np.logaddexp(0, log_4k) / 2)  # v = 1 / (1 + K v)
        return self.balance * self.epsilon * (self.log_weights + log_v)

    def residual(self, bias: Array, log_marginal: Array) -> Residual:
        xp, t, eps, m, n = module_of(bias), self.balance, self.epsilon, self.sources, len(bias)
        log_q = self.log_weights - bias * ((1 - t) / (t * eps))
        log_received = xp.logaddexp(bias / eps, log_marginal + math.log(m))
        q = xp.exp(xp.minimum(log_q, _LARGEST_EXPONENT)) / min(m, n)
        received = xp.exp(xp.minimum(log_received, _LARGEST_EXPONENT)) / min(m, n)
        step = t * eps * (log_q - log_received)
        if t == 1:
            unmatched_targets = float(xp.exp((bias + step) / eps).sum())
            unmatched_sources = m * (1 - float(xp.exp(log_marginal).sum()))
            step += eps * _translation(unmatched_targets, unmatched_sources, m, n)
        return Residual(float(xp.abs(received - q).sum()), step, q)


def _translation(targets: float, sources: float, m: int, n: int) -> float:
    """Solve ``targets * exp(s) - sources * exp(-s) = n - m``, given each side's unmatched mass.

    Adding ``s`` to one dual potential and subtracting it from the other changes only the dustbins,
    so Sinkhorn's steps are slow in that direction. This is the exact line search along it.
    """
    targets, sources = (max(mass, 0) + _UNRESOLVED * m for mass in (targets, sources))
    root = 2 * math.sqrt(targets * sources)
    return math.asinh((n - m) / root) + math.log(sources / targets) / 2
