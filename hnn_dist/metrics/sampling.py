"""Estimate the precision of the top of a ranking, from labels on a stratified sample of it.

A *place* is a position in the ranking, from 0. Precisions are fractions.
"""

from typing import NamedTuple

import numpy as np

CONFIDENCE_LEVEL = 0.95

TOLERANCE = 0.03
"""How far a lower confidence bound may be under the precision that was asked for."""

_HEAD = 1 / 30  # strata are about equal within this share of a ranking, and then grow
# A threshold is chosen as the last of many nested ones to pass, which makes luck about this many
# times likelier than at a fixed one. The worst case is a ranking whose order tells nothing.
_LOOKS = 4


def unexplained_share(known: np.ndarray, others: np.ndarray) -> float:
    """Return the least share of ``others`` that are larger than a sample like ``known`` explains.

    It is the one-sided Kolmogorov-Smirnov statistic, or 0 if that is small or may be chance.
    """
    from scipy.stats import ks_2samp  # slow to import

    if not (len(known) and len(others)):
        return 0.0
    test = ks_2samp(known, others, alternative="greater", method="asymp")
    is_clear = test.statistic > TOLERANCE and test.pvalue < 1 - CONFIDENCE_LEVEL
    return float(test.statistic) if is_clear else 0.0


def stratified_places(count: int, size: int, rng: np.random.Generator) -> np.ndarray:
    """Draw one place from each of ``size`` strata of a ranking of ``count``, in ascending order.

    The strata grow geometrically, so that the top tenth can be judged about as well as the whole:
    how far down the true matches reach is not known beforehand.
    """
    steps = np.arange(min(size, count) + 1)
    edges = count * _HEAD * ((1 + 1 / _HEAD) ** (steps / steps[-1]) - 1)
    edges = np.maximum(edges.round().astype(np.int64), steps)  # no stratum is empty
    return rng.integers(edges[:-1], edges[1:])


class TopPrecision(NamedTuple):
    """The precision of what is kept if a ranking is cut after each labelled place.

    Attributes
    ----------
    uncorrected : (labels,) float64
        The estimate for the ranking down to the place.
    estimates, bounds : (labels,) float64
        The estimate, and its lower confidence bound, once all labelled places are kept or left out
        as their labels say.
    """

    uncorrected: np.ndarray
    estimates: np.ndarray
    bounds: np.ndarray

    @classmethod
    def of(cls, places: np.ndarray, right: np.ndarray) -> "TopPrecision":
        """Estimate it from the labels ``right`` of distinct, ascending ``places``.

        Labelled places count as they are. Each also stands for the unlabelled ones just above it,
        so a label that is missing leaves its stratum to a worse one. Their share is bounded by
        Clopper and Pearson's method, at Kish's effective sample size, and allowing for the choice
        of a place.
        """
        from scipy.special import betaincinv

        weights = np.diff(places, prepend=-1) - 1.0
        unlabelled = np.cumsum(weights)
        divisor = unlabelled.clip(1)
        shares = np.cumsum(weights * right) / divisor
        # The second term is there because a finite set varies about its expected share.
        trials = 1 / (np.cumsum(weights**2) / divisor**2 + 1 / divisor)
        hits = shares * trials
        least = np.nan_to_num(betaincinv(hits, trials - hits + 1, (1 - CONFIDENCE_LEVEL) / _LOOKS))
        known = right.sum()
        corrected = (
            (known + unlabelled * s) / (known + unlabelled).clip(1) for s in (shares, least)
        )
        return cls((np.cumsum(right) + unlabelled * shares) / (places + 1), *corrected)

    @property
    def vouched(self) -> np.ndarray:
        """The highest precision that can be promised at each place."""
        return np.minimum(self.uncorrected, self.bounds + TOLERANCE)
