"""Confidence intervals and paired tests."""

import math

import numpy as np

Z_95 = 1.959963984540054
RESAMPLES = 2**17
"""A permutation test is exact up to 17 pairs, and draws this many sign patterns beyond."""


def wilson_interval(hits: int, trials: int) -> tuple[float, float]:
    """Return the 95% Wilson score interval of a proportion, in percent."""
    z2 = Z_95**2
    centre = (hits + z2 / 2) / (trials + z2)
    half = Z_95 * math.sqrt(hits * (trials - hits) / trials + z2 / 4) / (trials + z2)
    return 100 * max(centre - half, 0.0), 100 * min(centre + half, 1.0)


def mcnemar(first: np.ndarray, second: np.ndarray) -> dict[str, float]:
    """Compare two systems that each got the same items right or wrong.

    Returns the ``difference`` of their accuracies in points, the ``margin`` of its 95% interval,
    the items that only the first or only the second got right (``wins``, ``losses``), and the
    two-sided ``p`` of McNemar's exact test.
    """
    from scipy.special import bdtr  # slow to import, and translate has no use for it

    wins, losses, items = int((first & ~second).sum()), int((second & ~first).sum()), len(first)
    variance = (wins + losses - (wins - losses) ** 2 / items) / items**2
    return {
        "difference": 100 * (wins - losses) / items,
        "margin": 100 * Z_95 * math.sqrt(variance),
        "wins": wins,
        "losses": losses,
        "p": min(2 * float(bdtr(min(wins, losses), wins + losses, 0.5)), 1.0),
    }


def paired_permutation(first: np.ndarray, second: np.ndarray) -> float:
    """Return the two-sided p-value of the difference between the means of paired scores."""
    from scipy.stats import permutation_test

    if len(first) < 2:
        return 1.0
    test = permutation_test(
        (first - second,),
        lambda differences, axis: np.mean(differences, axis=axis),
        permutation_type="samples",
        vectorized=True,
        n_resamples=RESAMPLES,
        batch=4096,
        random_state=np.random.default_rng(0),
    )
    return float(test.pvalue)
