"""Word similarity: the correlation of cosines with human ratings."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np

from hnn_dist.data_warnings import warn_about_data
from hnn_dist.kernels.geometry import unit

RESAMPLES = 2**17
"""A permutation test is exact up to 17 pairs, and draws this many sign patterns beyond."""

_MIN_PAIRS = 3

Entries = Sequence[tuple[str, str, float]]


@dataclass(frozen=True)
class PhraseVectors:
    """Vectors, and a function that gives a word's row or None."""

    rows: np.ndarray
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


def word_similarity(
    sets: Mapping[str, Entries],
    models: Mapping[str, tuple[PhraseVectors, PhraseVectors]],
    *,
    common: bool = False,
) -> dict[str, Any]:
    """Score models on word-similarity sets, and test their differences.

    Parameters
    ----------
    sets : mapping of str to a sequence of (word, word, rating)
    models : mapping of str to two PhraseVectors
        The vectors for each pair's first word and for its second: the same, within one language.
    common : bool
        Score only the pairs that every model has vectors for.

    Returns
    -------
    dict
        ``sets[set][model]`` has Spearman's correlation and the coverage. ``mean`` averages over the
        sets that every model could score, and ``tests`` has paired permutation tests over them.
    """
    results = {}
    for name, entries in sets.items():
        among = not common or np.all([_covered(entries, *sides) for sides in models.values()], 0)
        results[name] = {m: score_set(entries, *sides, among) for m, sides in models.items()}
        if unscored := [m for m, each in results[name].items() if each["spearman"] is None]:
            kind = "sets that a model cannot score, for lack of words, were not averaged"
            warn_about_data(kind, f"{name} with {unscored[0]}")
    return {"sets": results, **compare_models(results)}


def _covered(entries: Entries, first: PhraseVectors, second: PhraseVectors) -> np.ndarray:
    """Mark the pairs that have vectors."""
    left, right, _ = zip(*entries, strict=True)
    return np.logical_and(first.lookup(left).any(axis=1), second.lookup(right).any(axis=1))


def score_set(
    entries: Entries, first: PhraseVectors, second: PhraseVectors, among: np.ndarray | bool = True
) -> dict[str, Any]:
    """Return Spearman's correlation over the pairs that have vectors, and their share.

    Only the pairs that ``among`` marks count. The correlation is None if too few are left, or if
    either side is constant.
    """
    from scipy import stats  # slow to import, and this module is on the path of `embed`

    left, right, ratings = zip(*entries, strict=True)
    x, y = first.lookup(left), second.lookup(right)
    known = x.any(axis=1) & y.any(axis=1) & among
    cosines, rated = np.einsum("ij,ij->i", x[known], y[known]), np.array(ratings)[known]
    defined = len(rated) >= _MIN_PAIRS and np.ptp(cosines) > 0 and np.ptp(rated) > 0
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
    from scipy import stats

    if len(first) < 2:
        return 1.0
    method = {"permutation_type": "samples", "n_resamples": RESAMPLES, "batch": 4096, "rng": 0}
    return float(stats.permutation_test((first - second,), np.mean, **method).pvalue)
