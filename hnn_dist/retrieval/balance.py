"""The condition that HNN's bias satisfies, and the step towards it."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

_LOG_NOTHING = -33.0  # just above the least preference that a pass reports


class Imbalance(NamedTuple):
    """How far one bias is from the solution.

    Attributes
    ----------
    error : float
        The marginal error, ``sum_j |pf[j] - q[j]|``.
    step : (n,) array
        Sinkhorn's change of bias, which would make ``pf = q`` if the rows' sums stood still.
    wanted : (n,) array
        ``q``.
    """

    error: float
    step: np.ndarray
    wanted: np.ndarray


@dataclass(frozen=True)
class Goal:
    """The preference ``pf`` must equal ``q = softmax(log_weights - bias * (1 - t) / (t * eps))``.

    With balance ``t = 1`` and uniform weights this is the paper's equal preference, ``q = 1 / n``.
    A lower balance lets a target keep part of its natural popularity.
    """

    epsilon: float
    balance: float
    log_weights: np.ndarray | float = 0.0

    def imbalance(self, bias: np.ndarray, log_preference: np.ndarray) -> Imbalance:
        t, eps = self.balance, self.epsilon
        log_q = self.log_weights - bias * ((1 - t) / (t * eps))
        log_q -= log_q.max()
        q = np.exp(log_q)
        total = q.sum()
        q /= total
        error = float(np.abs(np.exp(log_preference) - q).sum())
        log_q -= np.log(total)
        # A far target gets nothing and is due nothing. The ratio of two such zeros is no guide.
        idle = np.maximum(log_q, log_preference) < _LOG_NOTHING
        return Imbalance(error, np.where(idle, 0.0, t * eps * (log_q - log_preference)), q)
