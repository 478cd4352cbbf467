"""Precision at k as MUSE and VecMap count it, with intervals, paired tests and calibration.

Rankings are compared through ``first_hits``: for each test word, the rank from 1 of its first right
translation, or infinity. Precision and coverage are in percent, unless said otherwise.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import combinations, pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hnn_dist.errors import InputError

CUTOFFS = (1, 5, 10)

BAND_WORDS = 50
"""A frequency band with fewer test words is merged with the next one."""

_BINS, _STEPS = 10, 20
_Z_95 = 1.959963984540054
_ROUND_RANKS = [step * 10**power for power in range(2, 9) for step in (1, 2, 5)]

no_rows = partial(np.empty, 0, np.int64)


@dataclass(frozen=True)
class Gold:
    """The right translations of the source words that can be scored.

    Attributes
    ----------
    pairs : (p, 2) int64
        Source and target rows.
    asked : int
        The number of the test dictionary's source words, with or without vectors, less seed words.
    unanswered : int64 array
        The rows of further test words, none of whose translations has a vector.
    seen : int64 array
        The source rows of the seed dictionary, which are never scored.
    """

    pairs: np.ndarray
    asked: int
    unanswered: np.ndarray = field(default_factory=no_rows)
    seen: np.ndarray = field(default_factory=no_rows)

    @cached_property
    def rows(self) -> np.ndarray:
        """The distinct source rows, ascending."""
        return np.unique(self.pairs[:, 0])

    @cached_property
    def known(self) -> np.ndarray:
        """The rows of all test words, whether or not they can be answered, ascending."""
        return np.union1d(self.rows, self.unanswered)

    @property
    def coverage(self) -> float:
        return len(self.rows) / self.asked

    def first_hits(self, indices: np.ndarray) -> np.ndarray:
        """Return the rank, from 1, of each word's first right translation, or infinity.

        ``indices`` is (len(rows), k): the targets retrieved for :attr:`rows`, best first.
        """
        word = np.searchsorted(self.rows, self.pairs[:, 0])
        pair, place = np.nonzero(indices[word] == self.pairs[:, 1:])
        ranks = np.full(len(self.rows), np.inf)
        np.minimum.at(ranks, word[pair], place + 1)
        return ranks

    def right(self, first: np.ndarray) -> np.ndarray:
        """Return a mask of the right entries of ``first``: every source's top target, or -1."""
        right = np.zeros(len(first), bool)
        right[self.pairs[first[self.pairs[:, 0]] == self.pairs[:, 1], 0]] = True
        return right

    def overall(self, first: np.ndarray) -> dict[str, Any]:
        """Return precision, recall and F1 in percent, given every source's top target or -1.

        Under ``known``, precision is over the test words. Under ``all`` it is over all but the
        seed's words, which suits a complete test set. Recall is over the ``answerable`` words.
        """
        right, answerable = int(self.right(first).sum()), len(self.rows)

        def scores(rows: np.ndarray) -> dict[str, float]:
            listed = int((rows >= 0).sum())
            return {
                "listed": listed,
                "precision": 100 * right / max(listed, 1),
                "recall": 100 * right / answerable,
                "f1": 200 * right / (listed + answerable),
            }

        known, every = scores(first[self.known]), scores(np.delete(first, self.seen))
        return {"right": right, "answerable": answerable, "known": known, "all": every}


def precision_at_k(neighbors: ArrayLike, gold: ArrayLike, k: int = 1) -> float:
    """Return the percentage of test sources that have a right target among their first ``k``.

    Parameters
    ----------
    neighbors : (sources, depth) integers
        Each source's target rows, best first, as in ``Matches.indices``.
    gold : (p, 2) or (sources,) integers
        Pairs of a source row and a right target row; a source may have several. Or one right
        target for each source, negative for a source that is not to be scored.
    k : int
        How many of each list count.
    """
    lists = as_neighbors(neighbors, k)
    test = _as_gold(gold, len(lists))
    return float(100 * np.mean(test.first_hits(lists[test.rows]) <= k))


def _as_gold(gold: ArrayLike, sources: int) -> Gold:
    pairs = np.asarray(gold)
    if pairs.dtype.kind in "iu" and pairs.shape == (sources,):
        pairs = np.column_stack([np.arange(sources), pairs.astype(np.int64)])[pairs >= 0]
    if pairs.dtype.kind not in "iu" or pairs.shape[1:] != (2,) or not len(pairs):
        raise InputError("gold must be pairs of rows, (p, 2), or a target row for each source")
    if pairs.min() < 0 or pairs[:, 0].max() >= sources:
        raise InputError(f"gold has a negative row, or a source beyond the {sources} lists")
    return Gold(pairs, len(np.unique(pairs[:, 0])))


def as_neighbors(neighbors: ArrayLike, k: int | None) -> np.ndarray:
    """Validate a (sources, depth) array of target rows, and return its first ``k`` columns."""
    lists = np.asarray(neighbors)
    if lists.ndim != 2 or lists.dtype.kind not in "iu" or not lists.size:
        raise InputError("neighbors must be a matrix of target rows, with a row for each source")
    if k is not None and not 1 <= k <= lists.shape[1]:
        raise InputError(f"k must be from 1 to the lists' length, {lists.shape[1]}, not {k}")
    return lists[:, :k]


def compare_precision(neighbors: Mapping[str, ArrayLike], gold: ArrayLike | Gold) -> dict[str, Any]:
    """Score several systems on the same test words, and test their differences.

    Parameters
    ----------
    neighbors : mapping of str to (sources, depth) integers
        Each system's target rows for every source, best first. A negative entry is empty.
    gold : (p, 2) or (sources,) integers
        As in :func:`precision_at_k`.

    Returns
    -------
    dict
        ``methods`` has each system's P@1, P@5 and P@10 in percent with 95% intervals, ``tests``
        has McNemar's test of each pair, and ``bands`` repeats both by source frequency rank.
    """
    lists = {name: as_neighbors(each, None) for name, each in neighbors.items()}
    counts = {len(each) for each in lists.values()}
    if len(counts) != 1:
        raise InputError("neighbors must hold one or more systems, all with the same sources")
    test = gold if isinstance(gold, Gold) else _as_gold(gold, counts.pop())
    first_hits = {name: test.first_hits(each[test.rows]) for name, each in lists.items()}
    return compare_rankings(test, first_hits)


def compare_rankings(gold: Gold, first_hits: Mapping[str, np.ndarray]) -> dict[str, Any]:
    """Return the precision of each ranking and their paired tests, overall and by frequency."""
    bands = by_frequency(gold.rows, first_hits)
    scored = {"coverage": gold.coverage, "words_scored": len(gold.rows)}
    return _compare(first_hits) | scored | {"bands": bands}


def _compare(first_hits: Mapping[str, np.ndarray]) -> dict[str, Any]:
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

    SciPy has it too, but importing ``scipy.stats`` would add most of a second to ``translate``.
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
    from scipy.stats import binomtest  # slow to import, and not needed for a single ranking

    wins, losses = int((first & ~second).sum()), int((second & ~first).sum())
    return {
        "difference": 100 * (wins - losses) / len(first),
        "margin": 100 * _Z_95 * math.sqrt(np.var(first.astype(int) - second) / len(first)),
        "wins": wins,
        "losses": losses,
        "p": float(binomtest(wins, wins + losses).pvalue) if wins + losses else 1.0,
    }


def by_frequency(rows: np.ndarray, first_hits: Mapping[str, np.ndarray]) -> list[dict[str, Any]]:
    """Repeat the comparison in bands of frequency rank. ``rows`` are the test words', ascending."""
    bands = []
    for low, high in pairwise(_band_edges(rows)):
        start, stop = np.searchsorted(rows, [low, high]).tolist()
        inside = {name: hits[start:stop] for name, hits in first_hits.items()}
        bands.append({"ranks": [low + 1, high], "words": stop - start, **_compare(inside)})
    return bands


def _band_edges(rows: np.ndarray) -> list[int]:
    edges = [0]
    for edge in _ROUND_RANKS:
        start, cut = np.searchsorted(rows, [edges[-1], edge])
        if min(cut - start, len(rows) - cut) >= BAND_WORDS:
            edges.append(edge)
    return [*edges, int(rows[-1]) + 1]


def reliability(confidences: np.ndarray, right: np.ndarray) -> dict[str, Any]:
    """Return the reliability diagram of (q,) confidences, given which predictions are right.

    ``error`` is the expected calibration error over ten bins of equal width, as a fraction.
    """
    bins = np.minimum((confidences * _BINS).astype(int), _BINS - 1)
    words, expected, found = (np.bincount(bins, each) for each in (None, confidences, right))
    return {
        "words": len(right),
        "error": float(np.abs(expected - found).sum() / len(right)),
        "bins": [
            {"words": int(n), "expected": float(100 * e / n), "precision": float(100 * f / n)}
            for n, e, f in zip(words, expected, found, strict=True)
            if n
        ],
        "curve": precision_curve(confidences, right),
    }


def precision_curve(confidences: np.ndarray, right: np.ndarray) -> list[dict[str, float]]:
    """Return the precision and confidence threshold at a coverage of 5%, 10%, ... of predictions.

    Pass the confidences as ``right`` to get the expected precision.
    """
    order = np.argsort(-confidences, kind="stable")
    found = np.cumsum(right[order], dtype=np.float64)
    counts = np.unique(-(-np.arange(1, _STEPS + 1) * len(order) // _STEPS))
    return [
        {
            "coverage": 100 * count / len(order),
            "precision": float(100 * found[count - 1] / count),
            "confidence": float(confidences[order[count - 1]]),
        }
        for count in counts.tolist()
    ]


def least_confidence(confidences: Any, precision: float, held_out: float) -> float:
    """Return the lowest threshold whose expected precision reaches ``precision``, a fraction.

    The confidences were calibrated on only ``held_out`` words for each of their sources, so the
    expected precision is lowered by two binomial standard errors, for the number of held-out rows
    that would pass. The result is infinite if no threshold is enough.
    """
    ranked = np.sort(confidences)[::-1].astype(np.float64)
    counts = np.arange(1, len(ranked) + 1)
    means = np.cumsum(ranked) / counts
    errors = np.sqrt((means * (1 - means)).clip(0) / (held_out * counts))
    last_of_ties = np.diff(ranked, append=-np.inf) < 0
    return ranked[last_of_ties & (means - 2 * errors >= precision)].min(initial=np.inf)
