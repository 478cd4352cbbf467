"""Several rankings of the same test words, side by side.

A ranking is given by ``first_hits``: for each test word the place, from 1, of its first right
translation, or infinity.
"""

from collections.abc import Mapping
from itertools import combinations, pairwise
from typing import Any

import numpy as np

from hnn_dist.evaluation.precision import CUTOFFS
from hnn_dist.evaluation.significance import mcnemar, wilson_interval

BAND_WORDS = 50
"""A frequency band with fewer test words says little, and joins a neighbour."""

_ROUND_RANKS = [step * 10**power for power in range(2, 9) for step in (1, 2, 5)]


def precision_with_intervals(first_hits: np.ndarray) -> dict[str, Any]:
    """Return ``precision`` at 1, 5 and 10 in percent, and the 95% ``interval`` of each."""
    hits = {str(k): int((first_hits <= k).sum()) for k in CUTOFFS}
    return {
        "precision": {k: 100 * (count / len(first_hits)) for k, count in hits.items()},
        "interval": {k: wilson_interval(count, len(first_hits)) for k, count in hits.items()},
    }


def paired_tests(first_hits: Mapping[str, np.ndarray]) -> list[dict[str, Any]]:
    """Test the difference in P@1 between each ranking and each earlier one."""
    return [
        {"method": b, "against": a, **mcnemar(first_hits[b] == 1, first_hits[a] == 1)}
        for a, b in combinations(first_hits, 2)
    ]


def by_frequency(rows: np.ndarray, first_hits: Mapping[str, np.ndarray]) -> list[dict[str, Any]]:
    """Repeat the comparison in bands of the test words' rows, which ascend with their rarity."""
    bands = []
    for low, high in pairwise(_band_edges(rows)):
        start, stop = np.searchsorted(rows, [low, high]).tolist()
        inside = {name: hits[start:stop] for name, hits in first_hits.items()}
        bands.append(
            {
                "ranks": [low + 1, high],
                "words": stop - start,
                "methods": {name: precision_with_intervals(hits) for name, hits in inside.items()},
                "tests": paired_tests(inside),
            }
        )
    return bands


def _band_edges(rows: np.ndarray) -> list[int]:
    edges = [0]
    for edge in _ROUND_RANKS:
        start, cut = np.searchsorted(rows, [edges[-1], edge])
        if min(cut - start, len(rows) - cut) >= BAND_WORDS:
            edges.append(edge)
    return [*edges, int(rows[-1]) + 1]
