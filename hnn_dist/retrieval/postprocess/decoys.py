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

_RIDGE, _MIN_SLOPE = 0.05, 0.3  # per standard deviation: a nearer pair is always likelier
_MIN_DECOYS = 5
_EVIDENCE = 4.0  # the gain in log-likelihood which shows that sources share targets; p is 0.02
_FEW_EVENTS = 20  # fewer cannot show that none is true
_MIN_PROBABILITY = 0.4
_DISPERSION = 0.9  # independent vectors have 0.6, and real records 1.1 or more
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
        Whether the data may be clustered, so that a true match can look like a decoy.
    """

    mutual: int
    others: int
    mutual_pairs: int
    is_lower_bound: bool


def count_matches(
    forward: Neighbors, backward: Neighbors, tie: float, has_close_pairs: bool
) -> Counts:
    """Estimate from both sides' neighbours. Distances within ``tie`` are equal.

    Data that ``has_close_pairs``, or neighbourhoods of uneven density, may be clustered.
    """
    clustered = has_close_pairs or (_is_uneven(forward) and _is_uneven(backward))
    is_mutual = forward.distances[:, :2] <= backward.distances[forward.indices[:, :2], 0] + tie
    is_rival = backward.distances[:, 1] <= forward.distances[backward.indices[:, 1], 0] + tie
    (first, second), spread = forward.distances[:, :2].T, forward.distances[:, 0].std() or 1.0

    def fitted(
        firsts: np.ndarray, decoys: np.ndarray, side: Neighbors, mutual: bool = True
    ) -> np.ndarray:
        events = np.r_[firsts, decoys[np.isfinite(decoys)]]
        waiting = np.log(_waiting(side.distances, events).clip(1e-3))
        log_odds, nearness = waiting[0] - waiting[1], (np.median(first) - events) / spread
        shares, gain = _excess_share(nearness, log_odds, len(firsts))
        if not mutual and gain < _EVIDENCE:
            return np.zeros(len(firsts))
        if clustered:
            damped = np.minimum(log_odds, _CLUSTERED_EXPONENT * log_odds)
            return _excess_share(nearness, damped, len(firsts))[0]
        # Where decoys can be trusted, weigh in the chance that none is true, by AIC.
        return shares if len(firsts) < _FEW_EVENTS else shares * expit(gain - 2)

    nearest = first[is_mutual[:, 0]]
    mutual = fitted(nearest, second[is_mutual[:, 1]], forward)
    if is_rival.sum() >= _MIN_DECOYS:
        # If a source has several partners, its decoy is one of them, but a target's is not.
        mutual = np.maximum(mutual, fitted(nearest, backward.distances[is_rival, 1], backward))
    decoys = second[~is_mutual[:, 1] & np.isfinite(second)]
    enough = len(decoys) >= _MIN_DECOYS
    others = fitted(first[~is_mutual[:, 0]], decoys, forward, False) if enough else np.empty(0)

    least = _best_f1_cut(np.r_[mutual, others])
    least = least if clustered else max(least, _MIN_PROBABILITY)
    return Counts(
        int((mutual >= least).sum()), int((others >= least).sum()), len(mutual), clustered
    )


def expit(logits: np.ndarray | float) -> np.ndarray:
    """The logistic function. SciPy's would add a tenth of a second to every look-up."""
    return np.exp(-np.logaddexp(0, -logits))


def _is_uneven(side: Neighbors) -> bool:
    """Return whether the fourth distance varies much between rows, for its gap to the eighth."""
    if side.distances.shape[1] < 8:
        return False
    fourth, eighth = side.distances[np.isfinite(side.distances[:, 7])][:, [3, 7]].T
    return not len(fourth) or fourth.std() > _DISPERSION * (eighth - fourth).mean()


def _waiting(arrivals: np.ndarray, distances: np.ndarray) -> np.ndarray:
    """Return how many rows wait for their first arrival at each distance, and their second.

    A row whose list ends early, as it is full of copies, stops waiting there.
    """
    first, second = arrivals[:, :2].T
    ends = first, np.where(np.isfinite(second), second, first)
    passed = [np.sort(each).searchsorted(distances) for each in ends]
    return np.array([len(first) - passed[0], passed[0] - passed[1]])


def _excess_share(
    nearness: np.ndarray, log_odds: np.ndarray, firsts: int
) -> tuple[np.ndarray, float]:
    """Return the probability that each of the leading ``firsts`` events is true.

    The other events are decoys. The hazard ratio is ``1 + exp(a + b * nearness)``. Also return the
    gain in log-likelihood over a ratio of 1, at which none is true.
    """
    from scipy.optimize import minimize  # a look-up need not wait for this import

    is_first = np.arange(len(nearness)) < firsts

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        excess = weights[0] + weights[1] * nearness
        logits = log_odds + np.logaddexp(0, excess)
        value = (np.logaddexp(0, logits) - is_first * logits).sum() + _RIDGE * weights @ weights / 2
        slopes = (expit(logits) - is_first) * expit(excess)
        return value, np.array([slopes.sum(), slopes @ nearness]) + _RIDGE * weights

    bounds = (None, None), (_MIN_SLOPE, None)
    fit = minimize(loss, [0.0, 1.0], jac=True, method="L-BFGS-B", bounds=bounds)
    gain = (np.logaddexp(0, log_odds) - is_first * log_odds).sum() - fit.fun
    return expit(fit.x[0] + fit.x[1] * nearness[:firsts]), gain


def _best_f1_cut(probabilities: np.ndarray) -> float:
    """Return the least probability to keep, for the greatest expected F1."""
    ordered = np.sort(probabilities)[::-1]
    half_f1 = ordered.cumsum() / (np.arange(1, len(ordered) + 1) + ordered.sum())
    return float(ordered[half_f1.argmax()]) if len(ordered) else 1.0
