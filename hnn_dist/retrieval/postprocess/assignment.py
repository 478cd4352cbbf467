"""One target for each source and one source for each target, from sparse candidates."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import maximum_bipartite_matching, min_weight_full_bipartite_matching

from hnn_dist.retrieval.postprocess.lists import Pairs

DEPTH, MOST_DEPTH = 10, 160
_STEPS = 10**5  # SciPy's solver may circle for ever on costs that differ by rounding alone


class Bids(NamedTuple):
    """Some sources' candidates (q, k), padded with -1, and what each source gains by each.

    ``outside`` (q,) is its gain if it gets none of them.
    """

    targets: np.ndarray
    distances: np.ndarray
    gains: np.ndarray
    outside: np.ndarray


def assign(
    shape: tuple[int, int],
    ask: Callable[[np.ndarray, np.ndarray, int], Bids],
    settled: Pairs,
    *,
    complete: bool,
) -> Pairs:
    """Return the ``settled`` pairs, and the assignment of the other sources that gains most.

    ``ask(sources, free, depth)`` gives the bids of some sources, for the targets that ``free``
    marks. If ``complete``, those that get none bid again, until one side is used up.
    """
    waiting, free = np.ones(shape[0], bool), np.ones(shape[1], bool)
    parts, depth = [settled], DEPTH
    while True:
        waiting[parts[-1].sources] = free[parts[-1].targets] = False
        stuck = len(parts) > 1 and not (complete and len(parts[-1].sources))
        if stuck or not (waiting.any() and free.any()):
            break
        sources = np.flatnonzero(waiting)
        bids = ask(sources, free, depth)
        chosen = _best(bids, (bids.targets >= 0) & free[bids.targets])
        parts.append(Pairs(sources[chosen[0]], bids.targets[chosen], bids.distances[chosen]))
        depth = min(2 * depth, MOST_DEPTH)
    sources, targets, distances = map(np.concatenate, zip(*parts, strict=True))
    return Pairs.of(np.column_stack([sources, targets]), distances)


def one_each(pins: Pairs) -> tuple[Pairs, np.ndarray]:
    """Give each source one of its own pins. Also return the sources for which none is left."""
    sources, rows = np.unique(pins.sources, return_inverse=True)
    if not len(sources):
        return pins, sources
    graph = csr_array((np.ones(len(rows)), (rows, pins.targets)))
    targets = maximum_bipartite_matching(graph, "column")
    chosen = pins.targets == targets[rows]
    return Pairs(*(each[chosen] for each in pins)), sources[targets < 0]


def _best(bids: Bids, allowed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows and places of the winning bids."""
    leads = bids.gains - bids.outside[:, None]
    rows, places = np.nonzero(allowed & (leads >= 0))
    if not len(rows):
        return rows, places
    leads, count = leads[rows, places], len(allowed)
    # A far row must not set the scale. A tie with the way out goes to the target.
    unit = np.quantile(leads, 0.99) or leads.max() or 1.0
    gains = 1 + np.rint(np.minimum(leads / unit, 1e4) * _STEPS)
    targets, columns = np.unique(bids.targets[rows, places], return_inverse=True)
    ways_out = np.arange(count)
    costs = gains.max() + 1 - np.concatenate([gains, np.zeros(count)])
    edges = np.concatenate([rows, ways_out]), np.concatenate([columns, len(targets) + ways_out])
    _, taken = min_weight_full_bipartite_matching(csr_array((costs, edges)))
    won = columns == taken[rows]
    return rows[won], places[won]
