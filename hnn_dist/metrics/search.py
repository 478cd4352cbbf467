"""The statistics of a search that a report shows, accumulated one block of results at a time."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from hnn_dist.metrics.hubness import PAPER_K, Occurrences, worst_hubs
from hnn_dist.metrics.precision import (
    Gold,
    by_frequency,
    precision_curve,
    precision_with_intervals,
    reliability,
)

SAMPLES = 16

_LOW_CONFIDENCE, _DOUBTFUL_DEPTH = 0.5, 3


class SearchStatistics:
    """Accumulates k-occurrences, top targets, and the full lists of test words and samples.

    The samples are evenly spaced among the ``wanted`` sources, the test words, or all sources.

    Attributes
    ----------
    first : (sources,) int64
        Each source's top target. It is -1 if there is none, or if the source is not ``wanted``.
    confidences : (sources,) float64, or None
        The confidence of that target, if the search gives any.
    """

    def __init__(
        self,
        shape: tuple[int, int],
        gold: Gold | None,
        wanted: np.ndarray | None = None,
        k: int = PAPER_K,
        zero_targets: int = 0,
    ) -> None:
        self.gold = gold
        self.occurrences = Occurrences(shape[1], k, zero_targets)
        eligible = wanted if wanted is not None else gold.rows if gold else np.arange(shape[0])
        count = min(SAMPLES, len(eligible))
        self.samples = eligible[(2 * np.arange(count) + 1) * len(eligible) // (2 * count)]
        self._rows = np.union1d(self.samples, gold.rows if gold else self.samples)
        self._lists = np.empty((0, 0), np.int64)
        self._is_wanted = (
            np.ones(shape[0], bool) if wanted is None else np.isin(range(shape[0]), wanted)
        )
        self.first = np.full(shape[0], -1)
        self.confidences: np.ndarray | None = None
        self._doubtful: list[tuple[Any, ...]] = []

    def add(
        self, rows: np.ndarray, indices: np.ndarray, confidences: np.ndarray | None = None
    ) -> None:
        """Take the (q, depth) lists of the sources ``rows``. -1 marks an empty place."""
        self.occurrences.add(indices)
        self.first[rows] = np.where(self._is_wanted[rows], indices[:, 0], -1)
        if confidences is not None:
            self._add_confidences(rows, indices, confidences)
        if not self._lists.size:
            self._lists = np.full((len(self._rows), indices.shape[1]), -1)
        places = np.searchsorted(self._rows, rows).clip(max=len(self._rows) - 1)
        kept = self._rows[places] == rows
        self._lists[places[kept]] = indices[kept]

    def lists(self, rows: np.ndarray) -> np.ndarray:
        """Return what was retrieved for some of the test words or samples."""
        return self._lists[np.searchsorted(self._rows, rows)]

    def describe(
        self, method: str, source_words: Sequence[str], target_words: Sequence[str]
    ) -> dict[str, Any]:
        """Return the part of a report that describes the search of one method."""
        facts: dict[str, Any] = {"precision": None, "interval": None, "bands": [], "overall": None}
        if gold := self.gold:
            hits = gold.first_hits(self.lists(gold.rows))
            facts |= precision_with_intervals(hits)
            facts["bands"] = by_frequency(gold.rows, {method: hits})
            facts["overall"] = gold.overall(self.first)
        return facts | {
            "calibration": self._calibration(source_words, target_words),
            "hubness": self.occurrences.summary(),
            "hubs": worst_hubs({method: self.occurrences.counts}, target_words),
            "samples": sample_translations({method: self}, source_words, target_words, depth=5),
        }

    def _add_confidences(
        self, rows: np.ndarray, indices: np.ndarray, confidences: np.ndarray
    ) -> None:
        if self.confidences is None:
            self.confidences = np.zeros(len(self.first))
        self.confidences[rows] = confidences[:, 0]
        (doubtful,) = np.nonzero((confidences[:, 0] < _LOW_CONFIDENCE) & (self.first[rows] >= 0))
        doubtful = doubtful[np.argsort(rows[doubtful])[:SAMPLES]]
        lists = (each[doubtful, :_DOUBTFUL_DEPTH].tolist() for each in (indices, confidences))
        more = zip(rows[doubtful].tolist(), *lists, strict=True)
        self._doubtful = sorted([*self._doubtful, *more])[:SAMPLES]

    def _calibration(self, sources: Sequence[str], targets: Sequence[str]) -> dict[str, Any] | None:
        """Return the expected precision, the reliability on test words, and doubtful examples."""
        confidences, listed = self.confidences, self.first >= 0
        if confidences is None or not listed.any():
            return None
        facts: dict[str, Any] = {"known": None, "answerable": None}
        if gold := self.gold:
            right = gold.right(self.first)
            for name, words in ("known", gold.known), ("answerable", gold.rows):
                if len(rows := words[listed[words]]):
                    facts[name] = reliability(confidences[rows], right[rows])
        doubtful = [
            {
                "source": sources[row],
                "found": [(targets[j], each) for j, each in zip(*lists, strict=True) if j >= 0],
            }
            for row, *lists in self._doubtful
        ]
        expected = precision_curve(confidences[listed], confidences[listed])
        return facts | {"expected": expected, "doubtful": doubtful}


def sample_translations(
    searches: Mapping[str, SearchStatistics],
    source_words: Sequence[str],
    target_words: Sequence[str],
    depth: int,
) -> list[dict[str, Any]]:
    """Return each sample with its right translations and the best ``depth`` of each method."""
    first = next(iter(searches.values()))
    pairs = first.gold.pairs if first.gold else np.empty((0, 2), np.int64)
    found = {name: search.lists(first.samples)[:, :depth] for name, search in searches.items()}
    return [
        {
            "source": source_words[row],
            "gold": [target_words[j] for j in pairs[pairs[:, 0] == row, 1]],
            "found": {
                name: [target_words[j] for j in lists[i] if j >= 0] for name, lists in found.items()
            },
        }
        for i, row in enumerate(first.samples)
    ]
