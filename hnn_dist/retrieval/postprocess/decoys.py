"""Count the true matches among first choices, with no labels.

Going outwards from a source, its nearest target arrives first, and then a second one: its *decoy*.
The decoy is no partner, so the rate at which decoys arrive is the rate of false matches. Where
first choices arrive faster, among the sources that still wait for one, the excess is true. This is
a proportional hazards model over distance, fitted by Cox's partial likelihood.

Mutual nearest neighbours and the other first choices are fitted apart. The others are true only if
several sources belong to one target, and the data says whether they do.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

_RIDGE, _MIN_SLOPE = 0.05, 0.3  # per standard deviation: a nearer pair is always likelier
_MIN_DECOYS = 5
_MIN_PROBABILITY = 0.2
_CLUSTERED_DISPERSION = 0.9  # independent vectors have 0.6, and real records 1.1 or more
# In clustered data a source with one near target tends to have another. Its decoy then speaks for
# fewer of the other sources. Comparing second with third arrivals gives this exponent of the odds.
_CLUSTERED_EXPONENT = 0.7


class Neighbors(NamedTuple):
    """The nearest rows of the other side and their distances: (rows, k), nearest first.

    Copies count once: at a distance that repeats, ``distances`` is infinite, and sorted last.
    """

    indices: np.ndarray
    distances: np.ndarray


class Counts(NamedTuple):
    """How many first choices to keep, for the greatest expected F1.

    Attributes
    ----------
    mutual, others : int
        Of the mutual nearest neighbours, and of the other first choices.
    mutual_pairs : int
        The number of sources that are their nearest target's nearest.
    is_lower_bound : bool
        Whether the data is clustered, so that a true match can look like a decoy.
    """

    mutual: int
    others: int
    mutual_pairs: int
    is_lower_bound: bool


def count_matches(forward: Neighbors, backward: Neighbors, tie: float) -> Counts:
    """Estimate from both sides' neighbours. Distances within ``tie`` are equal."""
    clustered = min(_dispersion(forward), _dispersion(backward)) > _CLUSTERED_DISPERSION
    exponent = _CLUSTERED_EXPONENT if clustered else 1.0
    is_mutual = forward.distances[:, :2] <= backward.distances[forward.indices[:, :2], 0] + tie
    is_rival = backward.distances[:, 1] <= forward.distances[backward.indices[:, 1], 0] + tie
    (first, second), spread = forward.distances[:, :2].T, forward.distances[:, 0].std() or 1.0

    def fitted(firsts: np.ndarray, decoys: np.ndarray, side: Neighbors) -> np.ndarray:
        events = np.r_[firsts, decoys[np.isfinite(decoys)]]
        log_odds = _log_odds_at_risk(side, events)
        log_odds = np.minimum(log_odds, exponent * log_odds)
        return _excess_share((np.median(first) - events) / spread, log_odds, len(firsts))

    nearest = first[is_mutual[:, 0]]
    mutual = fitted(nearest, second[is_mutual[:, 1]], forward)
    if is_rival.sum() >= _MIN_DECOYS:
        # If a source has several partners, its decoy is one of them, but a target's is not.
        mutual = np.maximum(mutual, fitted(nearest, backward.distances[is_rival, 1], backward))
    decoys = second[~is_mutual[:, 1] & np.isfinite(second)]
    enough = len(decoys) >= _MIN_DECOYS
    others = fitted(first[~is_mutual[:, 0]], decoys, forward) if enough else np.empty(0)

    least = _best_f1_cut(np.r_[mutual, others])
    least = least if clustered else max(least, _MIN_PROBABILITY)
    return Counts(
        int((mutual >= least).sum()), int((others >= least).sum()), len(mutual), clustered
    )


def _dispersion(side: Neighbors) -> float:
    """Return how much the fourth distance varies between rows, over its gap to the eighth."""
    if side.distances.shape[1] < 8:
        return 0.0
    fourth, eighth = side.distances[np.isfinite(side.distances[:, 7])][:, [3, 7]].T
    return float(fourth.std() / (eighth - fourth).mean()) if len(fourth) else np.inf


def _log_odds_at_risk(side: Neighbors, distances: np.ndarray) -> np.ndarray:
    """Return, at each distance, the log-odds of waiting for a first arrival against a second."""
    passed_first, passed_second = (
        np.sort(side.distances[:, rank]).searchsorted(distances) for rank in (0, 1)
    )
    waiting = len(side.distances) - passed_first, passed_first - passed_second
    return np.log(np.maximum(waiting[0], 1e-3) / np.maximum(waiting[1], 1e-3))


def _excess_share(nearness: np.ndarray, log_odds: np.ndarray, firsts: int) -> np.ndarray:
    """Return the probability that each of the leading ``firsts`` events is true.

    The other events are decoys. The hazard ratio is ``1 + exp(a + b * nearness)``.
    """
    is_first = np.arange(len(nearness)) < firsts

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        excess = weights[0] + weights[1] * nearness
        logits = log_odds + np.logaddexp(0, excess)
        value = (np.logaddexp(0, logits) - is_first * logits).sum() + _RIDGE * weights @ weights / 2
        slopes = (expit(logits) - is_first) * expit(excess)
        return value, np.array([slopes.sum(), slopes @ nearness]) + _RIDGE * weights

    bounds = (None, None), (_MIN_SLOPE, None)
    a, b = minimize(loss, [0.0, 1.0], jac=True, method="L-BFGS-B", bounds=bounds).x
    return expit(a + b * nearness[:firsts])


def _best_f1_cut(probabilities: np.ndarray) -> float:
    """Return the least probability to keep, for the greatest expected F1."""
    ordered = np.sort(probabilities)[::-1]
    half_f1 = ordered.cumsum() / (np.arange(1, len(ordered) + 1) + ordered.sum())
    return float(ordered[half_f1.argmax()]) if len(ordered) else 1.0
