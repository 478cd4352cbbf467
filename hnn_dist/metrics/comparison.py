"""Several rankings of the same test words, side by side.

A ranking is given by ``first_hits``: for each test word the place, from 1, of its first right
translation, or infinity.
"""

import math
from collections.abc import Mapping
from itertools import combinations, pairwise
from typing import Any

import numpy as np

from hnn_dist.metrics.precision import CUTOFFS, Gold

BAND_WORDS = 50
"""A frequency band with fewer test words says little, and joins a neighbour."""

_Z_95 = 1.959963984540054
_ROUND_RANKS = [step * 10**power for power in range(2, 9) for step in (1, 2, 5)]


def compare_rankings(gold: Gold, first_hits: Mapping[str, np.ndarray]) -> dict[str, Any]:
    """Return the precision of each ranking and their paired tests, overall and by frequency."""
    bands = by_frequency(gold.rows, first_hits)
    scored = {"coverage": gold.coverage, "words_scored": len(gold.rows)}
    return _side_by_side(first_hits) | scored | {"bands": bands}


def _side_by_side(first_hits: Mapping[str, np.ndarray]) -> dict[str, Any]:
    """Score each ranking, and test its difference in P@1 from each earlier one."""
    methods = {name: precision_with_intervals(hits) for name, hits in first_hits.items()}
    tests = [
        {"method": b, "against": a, **mcnemar(first_hits[b] == 1, first_hits[a] == 1)}
        for a, b in combinations(first_hits, 2)
    ]
    return {"methods": methods, "tests": tests}


def precision_with_intervals(first_hits: np.ndarray) -> dict[str, Any]:
    """Return ``precision`` at 1, 5 and 10 in percent, and the 95% ``interval`` of each."""
    hits = {str(k): int((first_hits <= k).sum()) for k in CUTOFFS}
    return {
        "precision": {k: 100 * (count / len(first_hits)) for k, count in hits.items()},
        "interval": {k: wilson_interval(count, len(first_hits)) for k, count in hits.items()},
    }


def wilson_interval(hits: int, trials: int) -> tuple[float, float]:
    """Return the 95% Wilson score interval of a proportion, in percent.

    SciPy has it too, but ``translate`` would wait most of a second to import ``scipy.stats``.
    """
    z2 = _Z_95**2
    centre = (hits + z2 / 2) / (trials + z2)
    half = _Z_95 * math.sqrt(hits * (trials - hits) / trials + z2 / 4) / (trials + z2)
    return 100 * max(centre - half, 0.0), 100 * min(centre + half, 1.0)


def mcnemar(first: np.ndarray, second: np.ndarray) -> dict[str, float]:
    """Compare two systems that each got the same items right or wrong.

    Returns the ``difference`` of their accuracies in points, the ``margin`` of its 95% interval,
    the items that only the first or only the second got right (``wins``, ``losses``), and the
    two-sided ``p`` of McNemar's exact test.
    """
    from scipy.stats import binomtest  # slow to import, and translate has no use for it

    wins, losses = int((first & ~second).sum()), int((second & ~first).sum())
    return {
        "difference": 100 * (wins - losses) / len(first),
        "margin": 100 * _Z_95 * math.sqrt(np.var(first.astype(int) - second) / len(first)),
        "wins": wins,
        "losses": losses,
        "p": float(binomtest(wins, wins + losses).pvalue) if wins + losses else 1.0,
    }


def by_frequency(rows: np.ndarray, first_hits: Mapping[str, np.ndarray]) -> list[dict[str, Any]]:
    """Repeat the comparison in bands of the test words' rows, which ascend with their rarity."""
    bands = []
    for low, high in pairwise(_band_edges(rows)):
        start, stop = np.searchsorted(rows, [low, high]).tolist()
        inside = {name: hits[start:stop] for name, hits in first_hits.items()}
        bands.append({"ranks": [low + 1, high], "words": stop - start, **_side_by_side(inside)})
    return bands


def _band_edges(rows: np.ndarray) -> list[int]:
    edges = [0]
    for edge in _ROUND_RANKS:
        start, cut = np.searchsorted(rows, [edges[-1], edge])
        if min(cut - start, len(rows) - cut) >= BAND_WORDS:
            edges.append(edge)
    return [*edges, int(rows[-1]) + 1]
