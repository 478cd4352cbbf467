"""Word similarity: how well cosines follow people's ratings of pairs of words."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
from scipy import stats

from hnn_dist.alignment.projection import unit
from hnn_dist.kernels.arrays import Rows

RESAMPLES = 2**17
"""A permutation test is exact up to 17 pairs, and draws this many sign patterns beyond."""

_LEAST_PAIRS = 3

Entries = Sequence[tuple[str, str, float]]


@dataclass(frozen=True)
class WordVectors:
    """Vectors, and a function that gives a word's row or None."""

    rows: Rows
    find: Callable[[str], int | None]

    def lookup(self, terms: Sequence[str]) -> np.ndarray:
        """Return a unit vector for each term, or zeros if it has none.

        A phrase with no vector takes the mean of its words' unit vectors, if all have one.
        """
        found = [self._rows_of(term) for term in terms]
        owners = np.repeat(np.arange(len(terms)), [len(rows) for rows in found])
        result = np.zeros((len(terms), self.rows.shape[1]), np.float32)
        if len(owners):
            np.add.at(result, owners, unit(self.rows[np.array([r for rs in found for r in rs])]))
        return unit(result)

    def _rows_of(self, term: str) -> list[int]:
        for words in ([term], [term.replace(" ", "_")], term.split(" ")):
            rows = [row for row in map(self.find, words) if row is not None]
            if len(rows) == len(words):
                return rows
        return []


def covered(entries: Entries, first: WordVectors, second: WordVectors) -> np.ndarray:
    """Mark the pairs that have vectors."""
    left, right, _ = zip(*entries, strict=True)
    return np.logical_and(first.lookup(left).any(axis=1), second.lookup(right).any(axis=1))


def score_set(
    entries: Entries, first: WordVectors, second: WordVectors, among: np.ndarray | bool = True
) -> dict[str, Any]:
    """Return Spearman's correlation over the pairs that have vectors, and their share.

    Only the pairs that ``among`` marks count. The correlation is None if too few are left, or if
    either side is constant.
    """
    left, right, ratings = zip(*entries, strict=True)
    x, y = first.lookup(left), second.lookup(right)
    known = x.any(axis=1) & y.any(axis=1) & among
    cosines, rated = np.einsum("ij,ij->i", x[known], y[known]), np.array(ratings)[known]
    defined = len(rated) >= _LEAST_PAIRS and np.ptp(cosines) > 0 and np.ptp(rated) > 0
    return {
        "spearman": float(stats.spearmanr(cosines, rated).statistic) if defined else None,
        "pairs": len(entries),
        "coverage": float(known.mean()),
    }


def compare_models(results: Mapping[str, Mapping[str, Mapping[str, Any]]]) -> dict[str, Any]:
    """Average each model over the sets that all could score, and test each pair of models.

    ``results[set][model]`` comes from :func:`score_set`. The sets are the paired observations.
    """
    usable = [r for r in results.values() if all(m["spearman"] is not None for m in r.values())]
    models = list(usable[0]) if usable else []
    scores = {name: np.array([each[name]["spearman"] for each in usable]) for name in models}
    tests = [
        {
            "model": b,
            "against": a,
            "difference": float(np.mean(scores[b] - scores[a])),
            "p": paired_permutation(scores[b], scores[a]),
        }
        for a, b in combinations(models, 2)
    ]
    means = {name: float(values.mean()) for name, values in scores.items()}
    return {"sets_averaged": len(usable), "mean": means, "tests": tests}


def paired_permutation(first: np.ndarray, second: np.ndarray) -> float:
    """Return the two-sided p-value of the difference between the means of paired scores."""
    if len(first) < 2:
        return 1.0
    method = {"permutation_type": "samples", "n_resamples": RESAMPLES, "batch": 4096, "rng": 0}
    return float(stats.permutation_test((first - second,), np.mean, **method).pvalue)
