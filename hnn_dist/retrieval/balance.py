"""The condition that HNN's bias satisfies, and the step towards it."""

from dataclasses import dataclass
from typing import NamedTuple

from hnn_dist.kernels.arrays import Array, module_of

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
    step: Array
    wanted: Array


@dataclass(frozen=True)
class Goal:
    """The preference ``pf`` must equal ``q = softmax(log_weights - bias * (1 - t) / (t * eps))``.

    With balance ``t = 1`` and uniform weights this is the paper's equal preference, ``q = 1 / n``.
    A lower balance lets a target keep part of its natural popularity.
    """

    epsilon: float
    balance: float
    log_weights: Array | float = 0.0

    def imbalance(self, bias: Array, log_preference: Array) -> Imbalance:
        xp, t, eps = module_of(bias), self.balance, self.epsilon
        log_q = self.log_weights - bias * ((1 - t) / (t * eps))
        log_q -= log_q.max()
        q = xp.exp(log_q)
        total = q.sum()
        q /= total
        error = float(xp.abs(xp.exp(log_preference) - q).sum())
        log_q -= xp.log(total)
        # A far target gets nothing and is due nothing. The ratio of two such zeros is no guide.
        idle = xp.maximum(log_q, log_preference) < _LOG_NOTHING
        return Imbalance(error, xp.where(idle, 0.0, t * eps * (log_q - log_preference)), q)
