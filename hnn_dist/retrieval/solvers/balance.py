"""The condition that HNN's bias satisfies, and the step towards it."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hnn_dist.kernels.arrays import Array, module_of

_LOG_NOTHING = -33.0  # just above the least preference that a pass reports
_LOG_MOST = 200.0
_UNRESOLVED = 1e-4  # of the plan's mass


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

    def bound(self, bias: Array, log_preference: Array, slack: float) -> float:
        """Return the largest error that a preference within ``slack`` of this one can have."""
        return self.imbalance(bias, log_preference).error + slack

    def first_bias(self, log_sums: np.ndarray) -> np.ndarray:
        """Return a start from the kernel's column sums. With balance 1 it is ISF's bias."""
        return self.balance * self.epsilon * (self.log_weights - log_sums)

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


@dataclass(frozen=True, kw_only=True)
class PartialGoal(Goal):
    """With a way out, a target takes ``c = sources * pf`` and leaves ``v = exp(bias / eps)`` empty.

    The two must add up to ``q = exp(log_weights - bias * (1 - t) / (t * eps))``, which is 1 with
    balance 1 and uniform weights. The error is their difference, for each word of the smaller side.
    """

    sources: int
    dustbin_cost: float

    def bound(self, bias: Array, log_preference: Array, slack: float) -> float:
        return super().bound(bias, log_preference, slack * max(self.sources / len(bias), 1))

    def first_bias(self, log_sums: np.ndarray) -> np.ndarray:
        """Return the bias that is right for two words that want nothing but each other."""
        log_4k = log_sums + self.dustbin_cost / self.epsilon + math.log(4)
        log_v = math.log(2) - np.logaddexp(0, np.logaddexp(0, log_4k) / 2)  # v = 1 / (1 + K v)
        return self.balance * self.epsilon * (self.log_weights + log_v)

    def imbalance(self, bias: Array, log_preference: Array) -> Imbalance:
        xp, t, eps, m, n = module_of(bias), self.balance, self.epsilon, self.sources, len(bias)
        log_q = self.log_weights - bias * ((1 - t) / (t * eps))
        log_filled = xp.logaddexp(bias / eps, log_preference + math.log(m))
        q, filled = (
            xp.exp(xp.minimum(each, _LOG_MOST)) / min(m, n) for each in (log_q, log_filled)
        )
        step = t * eps * (log_q - log_filled)
        if t == 1:
            empty = float(xp.exp((bias + step) / eps).sum())
            step += eps * _common_step(empty, m * (1 - float(xp.exp(log_preference).sum())), m, n)
        return Imbalance(float(xp.abs(filled - q).sum()), step, q)


def _common_step(empty: float, unmatched: float, m: int, n: int) -> float:
    """Return the ``s`` for which ``empty * exp(s) - unmatched * exp(-s) = n - m``.

    Raising every bias by ``s`` while the rows sink by as much leaves the pairs as they are, so
    Sinkhorn's steps hardly see that direction. The best move along it has this closed form.
    """
    empty, unmatched = (max(each, 0) + _UNRESOLVED * m for each in (empty, unmatched))
    return (
        math.asinh((n - m) / (2 * math.sqrt(empty * unmatched))) + math.log(unmatched / empty) / 2
    )
