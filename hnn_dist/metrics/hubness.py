"""Hubness, and HNN's assumption that all targets are equally preferred.

Hubness is measured by the k-occurrence ``N_k``: how many sources have a target in their top ``k``.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hnn_dist.errors import InputError
from hnn_dist.metrics.precision import as_neighbors

PAPER_K = 5
"""The depth at which the HNN paper counts its Figure 4 and Table 4."""

_WORST_HUBS = 12


class Occurrences:
    """Counts ``N_k`` over the blocks of a search, in ``counts`` of shape (targets,).

    ``unsearched`` of the targets are zero vectors, which no measure counts.
    """

    def __init__(self, targets: int, k: int = PAPER_K, unsearched: int = 0) -> None:
        self.k, self._unsearched = k, unsearched
        self.sources = 0
        self.counts = np.zeros(targets, np.int64)

    def add(self, indices: np.ndarray) -> None:
        """Count the (q, depth) lists of q more sources, best first. A negative entry is empty."""
        top = indices[:, : self.k]
        self.k = top.shape[1]
        self.sources += len(top)
        np.add.at(self.counts, top[top >= 0], 1)

    def summary(self) -> dict[str, Any]:
        """Return the distribution of ``N_k`` and its measures. Shares are in percent.

        ``distribution`` lists each value that ``N_k`` takes with the number of targets that have
        it. Distinct values add up to at most ``sources * k``, so it stays short.
        """
        targets, searched = np.bincount(self.counts), len(self.counts) - self._unsearched
        targets[0] -= self._unsearched
        values = np.flatnonzero(targets)
        mean = self.counts.sum() / searched
        second, third = (np.average((values - mean) ** p, weights=targets[values]) for p in (2, 3))
        hubs = max(searched // 100, 1)
        held_by_hubs = np.partition(self.counts, -hubs)[-hubs:].sum()
        return {
            "k": self.k,
            "sources": self.sources,
            "targets": searched,
            "mean": float(mean),
            "largest": int(values[-1]),
            "skewness": float(third / second**1.5) if second else 0.0,
            "never_retrieved": float(100 * targets[0] / searched),
            "top_percent_share": float(100 * held_by_hubs / max(self.counts.sum(), 1)),
            "distribution": np.column_stack([values, targets[values]]).tolist(),
        }


def worst_hubs(occurrences: Mapping[str, np.ndarray], words: Sequence[str]) -> list[dict[str, Any]]:
    """Return the targets that the first method retrieves most, given each one's (targets,) ``N_k``.

    ``rank`` is the place in ``words`` from 1: in a file of word vectors, the frequency rank.
    """
    counts = next(iter(occurrences.values()))
    count = min(_WORST_HUBS, len(counts))
    candidates = np.flatnonzero(counts >= max(np.partition(counts, -count)[-count], 1))
    worst = candidates[np.argsort(-counts[candidates], kind="stable")[:count]]
    return [
        {
            "word": words[row],
            "rank": row + 1,
            "occurrences": {name: int(each[row]) for name, each in occurrences.items()},
        }
        for row in worst.tolist()
    ]


def hubness(neighbors: ArrayLike, n_targets: int, k: int | None = None) -> dict[str, Any]:
    """Measure hubness from lists of nearest neighbours.

    Parameters
    ----------
    neighbors : (sources, depth) integers
        Each source's target rows, best first. A negative entry is an empty place.
    n_targets : int
        The number of targets that were searched, with those that no list holds.
    k : int, optional
        Count only the first ``k`` of each list. By default, all.

    Returns
    -------
    dict
        The ``skewness``, ``mean``, ``largest`` value and ``distribution`` of the k-occurrence, the
        percentage of targets ``never_retrieved``, and the ``top_percent_share`` of all places.
    """
    lists = as_neighbors(neighbors, k)
    if n_targets <= max(lists.max(), 0):
        raise InputError(f"neighbors holds the row {lists.max()}, but n_targets is {n_targets}")
    occurrences = Occurrences(n_targets, lists.shape[1])
    occurrences.add(lists)
    return occurrences.summary()


def target_preference(pairs: ArrayLike, words: Sequence[str]) -> dict[str, Any]:
    """Measure how far a gold dictionary is from equal preference (the HNN paper's Eq. 2 and 3).

    A target's preference is the column mean of the plan that spreads each source evenly over its
    translations. Sources with no translation are left out, so the preferences add up to 1.

    Parameters
    ----------
    pairs : (p, 2) integers
        Distinct pairs of a source row and a right target row.
    words : sequence of str
        The whole target vocabulary.

    Returns
    -------
    dict
        ``variance`` is Eq. 3. It shrinks with the vocabulary, and grows with the share of targets
        that the dictionary lacks. ``relative_variance`` does neither: it is the variance over the
        squared mean, among the dictionary's targets. ``favourites`` are the ten most preferred.
    """
    pairs = np.asarray(pairs)
    if pairs.dtype.kind not in "iu" or pairs.shape[1:] != (2,) or not len(pairs):
        raise InputError("pairs must be pairs of rows, of shape (p, 2)")
    if pairs.min() < 0 or pairs[:, 1].max() >= len(words):
        raise InputError(f"pairs has a negative row, or a target beyond the {len(words)} words")
    _, source, translations = np.unique(pairs[:, 0], return_inverse=True, return_counts=True)
    mass = np.bincount(pairs[:, 1].astype(np.int64), 1 / translations[source], len(words))
    preference = mass / len(translations)
    listed = preference[preference > 0]
    best = np.argsort(-preference, kind="stable")[: min(len(listed), 10)]
    return {
        "variance": float(preference.var()),
        "relative_variance": float(listed.var() / listed.mean() ** 2),
        "targets": len(preference),
        "targets_listed": len(listed),
        "favourites": [{"word": words[j], "times_mean": preference[j] * len(listed)} for j in best],
        "pairs": len(pairs),
    }
