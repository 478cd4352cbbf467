"""The constraint on the column marginal that defines HNN's bias, and Sinkhorn's step towards it."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hnn_dist.kernels.arrays import Array, module_of

_LOG_NEGLIGIBLE = -33.0  # just above the smallest column marginal that a pass reports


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
