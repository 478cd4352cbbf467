"""The one-to-one assignment: maximum-weight bipartite matching on the sparse top-k graph."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import maximum_bipartite_matching, min_weight_full_bipartite_matching

from hnn_dist.data_warnings import warn_about_data
from hnn_dist.retrieval.matches import Matches
from hnn_dist.retrieval.postprocess.lists import EMPTY_PAIRS, Pairs
from hnn_dist.retrieval.postprocess.processor import PostProcessor, QueryInfo

_FIRST_DEPTH, _MAX_DEPTH = 10, 160
_COST_STEPS = 10**5  # SciPy's solver may loop for ever on costs that differ by rounding alone

Search = Callable[[np.ndarray, np.ndarray, int], Matches]
"""``search(bias, rows, k)`` gives the best ``k`` targets of some sources."""


class _Edges(NamedTuple):
    """The candidates of some sources, (q, k) and padded with -1, with the gain of each.

    ``fallback`` (q,) is the gain of a source that gets none of them.
    """

    targets: np.ndarray
    distances: np.ndarray
    gains: np.ndarray
    fallback: np.ndarray


def assign_one_to_one(
    processor: PostProcessor, queries: QueryInfo, m: int, spread: float, search: Search
) -> Pairs:
    """Return a different first choice for each of ``m`` sources, starting from the pins.

    Sources that lose all their candidates search the free targets again, more deeply, until one
    side is used up. With a no-match threshold they stay unmatched instead. ``spread`` is the order
    of magnitude of the distances.
    """
    bias, n = processor.bias, len(processor.bias)
    penalty = np.ptp(bias) + 4 * spread  # more than any difference between two scores
    waiting, free = np.ones(m, bool), np.ones(n, bool)
    pinned, _ = one_pin_each(processor.pins or EMPTY_PAIRS)
    waiting[pinned.sources] = free[pinned.targets] = False
    rounds, depth = [pinned], _FIRST_DEPTH
    while waiting.any() and free.any():
        sources = np.flatnonzero(waiting)
        masked = bias if depth == _FIRST_DEPTH else np.where(free, bias, bias - penalty)
        found = search(masked, sources, processor.depth(depth))
        found = processor.completed(found, queries, depth, partial(search, masked))
        edges = _edges(processor, processor.candidates(found, queries), free)
        chosen = _best_matching(edges, (edges.targets >= 0) & free[edges.targets])
        won = Pairs(sources[chosen[0]], edges.targets[chosen], edges.distances[chosen])
        rounds.append(won)
        if processor.threshold or not len(won.sources):
            break
        waiting[won.sources] = free[won.targets] = False
        depth = min(2 * depth, _MAX_DEPTH)
    sources, targets, distances = map(np.concatenate, zip(*rounds, strict=True))
    if not processor.threshold and len(sources) < m:
        kind = "sources for which --one-to-one left no target have no row"
        warn_about_data(kind, f"{m:,} sources and {n:,} targets", m - len(sources))
    return Pairs.of(np.column_stack([sources, targets]), distances)


def one_pin_each(pins: Pairs) -> tuple[Pairs, np.ndarray]:
    """Match each pinned source to one of its pins. Also return the sources that get none."""
    sources, rows = np.unique(pins.sources, return_inverse=True)
    if not len(sources):
        return pins, sources
    graph = csr_array((np.ones(len(rows)), (rows, pins.targets)))
    targets = maximum_bipartite_matching(graph, "column")
    chosen = pins.targets == targets[rows]
    return Pairs(*(each[chosen] for each in pins)), sources[targets < 0]


def _edges(processor: PostProcessor, listed: Matches, free: np.ndarray) -> _Edges:
    """Weigh candidates by their confidences if those decide the order, else by their scores."""
    by_confidence = processor.margins or "rerank" in processor.steps
    gains = (
        listed.confidences if by_confidence and listed.confidences is not None else listed.scores
    )
    distances = (processor.bias[listed.indices] - listed.scores).clip(0)
    # No target beyond the list gains more than the last one in it.
    fallback = np.where(free[listed.indices] & (listed.indices >= 0), gains, np.inf).min(axis=1)
    if (threshold := processor.threshold) and by_confidence:
        fallback[:] = threshold.min_confidence
    elif threshold:
        gains, fallback[:] = -distances, -min(threshold.max_distance, threshold.dustbin_cost)
    return _Edges(listed.indices, distances, gains, fallback)


def _best_matching(edges: _Edges, allowed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows and places of the ``allowed`` edges in the matching of the largest gain."""
    margins = edges.gains - edges.fallback[:, None]
    rows, places = np.nonzero(allowed & (margins >= 0))
    if not len(rows):
        return rows, places
    margins = margins[rows, places]
    # A quantile, so that an outlier does not set the scale. The 1 breaks ties with the fallback.
    unit = np.quantile(margins, 0.99) or margins.max() or 1.0
    gains = 1 + np.rint(np.minimum(margins / unit, 1e4) * _COST_STEPS)
    few, many = (
        np.unique(ends, return_inverse=True)[1] for ends in (rows, edges.targets[rows, places])
    )
    if few.max() > many.max():
        few, many = many, few
    # SciPy's time is the product of the two sides, so the larger one keeps only its best offers.
    order = np.lexsort((-gains, few))
    kept = order[np.arange(len(order)) - few[order].searchsorted(few[order]) < _MAX_DEPTH]
    won = kept[_largest_gain(few[kept], np.unique(many[kept], return_inverse=True)[1], gains[kept])]
    return rows[won], places[won]


def _largest_gain(rows: np.ndarray, columns: np.ndarray, gains: np.ndarray) -> np.ndarray:
    """Mark the edges of the maximum-weight matching."""
    dummies = np.arange(rows.max() + 1)  # one more column for each row, which leaves it unmatched
    costs = gains.max() + 1 - np.concatenate([gains, np.zeros(len(dummies))])
    graph = np.concatenate([rows, dummies]), np.concatenate([columns, columns.max() + 1 + dummies])
    return columns == min_weight_full_bipartite_matching(csr_array((costs, graph)))[1][rows]
