"""Decide which sources have a match, by the ratio margin of Artetxe and Schwenk (2019).

A pair's *margin* says how much nearer it is than its two rows' nearest neighbours are on average,
in logarithms. A pair is *mutual* if its target has no better margin with another source. Mutual
pairs and the others each have a threshold, which keeps as many as ``decoys`` expects to be true.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from hnn_dist.retrieval.matches import Matches
from hnn_dist.retrieval.postprocess.decoys import Counts, Neighbors, count_matches, expit

MIN_CONFIDENCE = 0.5
"""The confidence of a pair that lies on its threshold."""

_NEIGHBORS = 4
_OFFSET = 0.3  # of the typical distance; added before the logarithm, since a copy is at distance 0
_TIE = 2e-5  # of the typical distance
_SAME_MARGIN = 1e-3  # more than the rounding of a distance changes it
_NEARLY_ALL = 0.95
_CLEAR_SEPARATION = 5.0  # standard deviations
_APART = 6.0  # times the scale, which is half a standard deviation
_CHANCE_MARGINS = 0.08, 0.12  # the median margin of mutual pairs between unrelated sets is less


@dataclass(frozen=True)
class MarginRule:
    """The neighbourhoods of the fitted rows, and the thresholds.

    Attributes
    ----------
    typical_distance : float
        From a source to its nearest targets.
    source_levels, target_levels : (m,) and (n,) float64
        Each row's mean log-distance to its nearest neighbours.
    source_best, target_best : (m,) and (n,) float64
        Each row's best margin.
    thresholds : (3,) float64
        The least margin of a mutual pair, of another, and of another in the reverse direction.
    scale : float
        The change of margin that multiplies the odds of a confidence by e.
    """

    typical_distance: float
    source_levels: np.ndarray
    target_levels: np.ndarray
    source_best: np.ndarray
    target_best: np.ndarray
    thresholds: np.ndarray
    scale: float

    @classmethod
    def fit(cls, forward: Matches, backward: Matches) -> Self:
        """Fit to the nearest neighbours of all sources and of all targets, found with no bias."""
        typical = float(np.median(-forward.scores[:, :_NEIGHBORS].mean(axis=1)))
        typical = typical if 0 < typical < np.inf else 1.0
        ahead, behind = (_distinct(f.indices, -f.scores, typical) for f in (forward, backward))
        sources, targets = _levels(ahead, typical), _levels(behind, typical)
        of_sources = _margins(ahead, sources, targets, typical)
        of_targets = _margins(behind, targets, sources, typical)
        best = of_sources.max(axis=1), of_targets.max(axis=1)
        scale = max(_spread(np.sort(of_sources, axis=1)[:, -2]) / 2, _SAME_MARGIN)

        mutual, others = _first_choices(ahead, of_sources, best[1])
        reverse = _first_choices(behind, of_targets, best[0])[1]
        tie, close = _TIE * typical, bool(len(mutual) and np.median(mutual) > _CHANCE_MARGINS[0])
        counts = count_matches(ahead, behind, tie, close)
        least = _threshold(mutual, _mutual_to_keep(mutual, counts, scale), scale)
        thresholds = [least]
        for margins, count in (others, counts), (reverse, count_matches(behind, ahead, tie, close)):
            own = _threshold(margins, count.others, scale)
            thresholds.append(own if count.others else max(own, least))
        return cls(typical, sources, targets, *best, np.array(thresholds), scale)

    def confidences(self, found: Matches, origins: np.ndarray, depth: int) -> np.ndarray:
        """Return (q, k) confidences for lists that have distances.

        ``origins`` are the queries' rows among the fitted sources, or -1. A new query's neighbours
        are taken from the first ``depth`` of its list.
        """
        assert found.distances is not None
        listed, typical = Neighbors(found.indices, found.distances), self.typical_distance
        near = _distinct(found.indices[:, :depth], found.distances[:, :depth], typical)
        levels = np.where(origins >= 0, self.source_levels[origins], _levels(near, typical))
        margins = _margins(listed, levels, self.target_levels, typical)
        is_mutual = margins >= self.target_best[found.indices] - _SAME_MARGIN
        return expit((margins - np.where(is_mutual, *self.thresholds[:2])) / self.scale)

    def reversed(self) -> Self:
        """Return the rule from the targets to the sources."""
        return replace(
            self,
            source_levels=self.target_levels,
            target_levels=self.source_levels,
            source_best=self.target_best,
            target_best=self.source_best,
            thresholds=self.thresholds[[0, 2, 1]],
        )

    def with_targets(self, nearest: Matches) -> Self:
        """Return the rule with more targets, given their ``nearest`` sources."""
        behind = _distinct(nearest.indices, -nearest.scores, self.typical_distance)
        levels = _levels(behind, self.typical_distance)
        best = _margins(behind, levels, self.source_levels, self.typical_distance).max(axis=1)
        return replace(
            self,
            target_levels=np.r_[self.target_levels, levels],
            target_best=np.r_[self.target_best, best],
        )


def _distinct(indices: np.ndarray, distances: np.ndarray, typical: float) -> Neighbors:
    """Sort lists by distance, count copies once, and pad them to the neighbours of a margin."""
    more = (0, 0), (0, max(_NEIGHBORS - indices.shape[1], 0))
    indices = np.pad(indices, more)
    distances = np.pad(distances.clip(0).astype(np.float64), more, constant_values=np.inf)
    order = distances.argsort(axis=1, kind="stable")
    ordered = np.take_along_axis(distances, order, 1)
    ordered[:, 1:][ordered[:, 1:] <= ordered[:, :-1] + _TIE * typical] = np.inf
    again = ordered.argsort(axis=1, kind="stable")
    indices = np.take_along_axis(indices, np.take_along_axis(order, again, 1), 1)
    return Neighbors(indices, np.take_along_axis(ordered, again, 1))


def _levels(side: Neighbors, typical: float) -> np.ndarray:
    """Return the mean log-distances. A missing neighbour is at least typically far."""
    near = side.distances[:, :_NEIGHBORS]
    farthest = near.max(axis=1, where=np.isfinite(near), initial=typical, keepdims=True)
    return np.log(np.minimum(near, farthest) + _OFFSET * typical).mean(axis=1)


def _margins(side: Neighbors, own: np.ndarray, other: np.ndarray, typical: float) -> np.ndarray:
    return (own[:, None] + other[side.indices]) / 2 - np.log(side.distances + _OFFSET * typical)


def _first_choices(
    side: Neighbors, margins: np.ndarray, other_best: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the descending margins of the first choices that are mutual, and of the others."""
    first = np.arange(len(margins)), margins.argmax(axis=1)
    best, listed = margins[first], np.isfinite(margins[first])
    is_mutual = best >= other_best[side.indices[first]] - _SAME_MARGIN
    return -np.sort(-best[is_mutual & listed]), -np.sort(-best[~is_mutual & listed])


def _mutual_to_keep(margins: np.ndarray, counts: Counts, scale: float) -> int:
    """Return how many of the pairs that are mutual by margin, which descends, are matches.

    Among near-identical records most true matches look like decoys. So a low count is believed only
    as far as its pairs stand clear of the rest. Otherwise being mutual is the better evidence.
    """
    count, pairs = counts.mutual, counts.mutual_pairs
    if count >= _NEARLY_ALL * pairs:
        # More pairs are mutual by margin than by distance. These further ones count if they do not
        # lie far below the weakest of the others.
        kept, rest = np.split(margins, [pairs])
        is_apart = len(rest) and np.quantile(kept, 0.1) - np.median(rest) > _APART * scale
        return pairs if is_apart else len(margins)
    kept, rest = np.split(margins, [count])
    if not (counts.is_lower_bound and len(kept) and len(rest)):
        return len(kept)
    doubtful = (margins >= np.median(kept) - _CLEAR_SEPARATION * _spread(rest)).sum()
    restored = min(doubtful, pairs, 2 / 3 * pairs + count / 2)
    return max(count, round(np.interp(np.median(margins), _CHANCE_MARGINS, [count, restored])))


def _spread(margins: np.ndarray) -> float:
    """Return a standard deviation from the lower half alone, where there are no true matches."""
    finite = margins[np.isfinite(margins)]
    return float(np.subtract(*np.quantile(finite, [0.5, 0.16]))) if len(finite) else 0.0


def _threshold(margins: np.ndarray, count: int, scale: float) -> float:
    """Return the value that keeps ``count`` descending margins, and any that tie with the last."""
    if not len(margins):
        return 0.0
    if not count:
        return float(margins[0] + scale)
    last = margins[min(count, len(margins)) - 1]
    lower = margins[margins < last - 1e-3 * _SAME_MARGIN]
    return float((last + lower[0]) / 2 if len(lower) else last - scale)
