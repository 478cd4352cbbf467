"""Pinned and rejected pairs, and the one-to-one assignment that honours them."""

from dataclasses import replace

import numpy as np

from hnn_dist.alignment.sample import NO_PAIRS, Words
from hnn_dist.data_warnings import excerpt, warn_about_data
from hnn_dist.errors import InputError
from hnn_dist.retrieval.exact.matrix import DistanceMatrix
from hnn_dist.retrieval.matches import Candidates, joined
from hnn_dist.retrieval.postprocess.assignment import DEPTH, Bids, assign, one_each
from hnn_dist.retrieval.postprocess.listing import Listing, Queries
from hnn_dist.retrieval.postprocess.lists import Pairs, among


def check(pins: np.ndarray, rejects: np.ndarray, words: Words, *, one_to_one: bool) -> None:
    """Refuse corrections that cannot all hold."""
    if len(both := pins[among(pins, rejects)]):
        pair = excerpt(f"{words[0][both[0, 0]]} {words[1][both[0, 1]]}")
        raise InputError(
            f"{pair} is both pinned and rejected ({len(both):,} in all): remove it from the "
            "pairs of --pin or of --reject"
        )
    if one_to_one and len(left := one_each(Pairs.of(pins))[1]):
        target = pins[pins[:, 0] == left[0], 1][0]
        rivals = " and ".join(excerpt(words[0][i]) for i in pins[pins[:, 1] == target, 0][:2])
        raise InputError(
            f"{rivals} are both pinned to {excerpt(words[1][target])}, which --one-to-one forbids "
            f"({len(left):,} such sources): remove one of the pins, or leave the option out"
        )


def measured(pairs: np.ndarray, matrix: DistanceMatrix) -> Pairs | None:
    """Return pairs with their distances, or None if there are none."""
    if not len(pairs):
        return None
    geometry, sides = matrix.geometry, (matrix.sources, matrix.targets)
    (x, x_costs), (y, y_costs) = (
        geometry.prepare(side[rows].astype(np.float64))
        for side, rows in zip(sides, pairs.T, strict=True)
    )
    return Pairs.of(pairs, (x_costs + y_costs - geometry.gain * (x * y).sum(axis=1)).clip(0))


def one_to_one(
    listing: Listing, queries: Queries, matrix: DistanceMatrix, candidates: Candidates | None
) -> Listing:
    """Return the listing with a different first choice for every source."""
    bias, (m, n) = listing.bias, matrix.shape
    beyond = np.ptp(bias) + 4 * matrix.spread

    def ask(sources: np.ndarray, free: np.ndarray, depth: int) -> Bids:
        if depth == DEPTH:  # the solve may have searched already
            search = matrix.search(bias, listing.depth(depth), candidates=candidates)
            found = joined(search).mapped(lambda values, _: values[sources], sources)
        else:
            masked = np.where(free, bias, bias - beyond)
            found = joined(matrix.search(masked, listing.depth(depth), rows=sources))
        listed = listing.candidates(found, queries)
        reranks = listing.rater and listing.rater.judges[-1].reranks
        gains = listed.scores
        if reranks and listed.confidences is not None:
            gains = listed.confidences
        # No target beyond the list gains more than its last, which is what a loser is left with.
        outside = np.where(free[listed.indices] & (listed.indices >= 0), gains, np.inf).min(axis=1)
        if listing.cutoff:
            outside = np.minimum(outside, 0 if reranks else -listing.cutoff.dustbin_cost)
            outside = outside.clip(gains[listed.indices >= 0].min(initial=0) - beyond)
        distances = (bias[listed.indices] - listed.scores).clip(0)
        return Bids(listed.indices, distances, gains, outside)

    settled, _ = one_each(listing.pins or Pairs.of(NO_PAIRS))
    assigned = assign((m, n), ask, settled, complete=not listing.cutoff)
    if not listing.cutoff and (left := m - len(assigned.sources)):
        example = f"{m:,} sources and {n:,} targets"
        warn_about_data("sources for which --one-to-one left no target have no row", example, left)
    return replace(listing, assigned=assigned)
