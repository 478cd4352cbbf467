"""Sources that may have no partner: the way out of partial transport, and where to cut the lists.

A partnerless source still has a best target. What such a match scores is shown by *decoys*: the
second matches of sources whose first has been struck out.
"""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from hnn_dist.kernels.geometry import evenly
from hnn_dist.retrieval.matches import Matches, joined, row_levels
from hnn_dist.retrieval.postprocess.lists import ordered_by, without

if TYPE_CHECKING:  # a look-up needs no Dask
    from hnn_dist.retrieval.solvers.contract import Distances

_SAMPLED, _NEAR_SHARE = 1024, 0.25
_ROUNDS = 20
# Decoys allowed for each match, when few sources match and when all do. Where few do, most of the
# struck pairs were false themselves, so the decoys that are left understate the false matches.
_DECOY_RATES, _RARE = (0.025, 0.16), (0.04, 0.64)


@dataclass(frozen=True)
class Cutoff:
    """What leaves a source with no match.

    Attributes
    ----------
    way_out : float
        The distance of the plan's way out. Infinite for a method other than HNN.
    farthest : float
        A distance that the user stated. No target beyond it is listed, and none at all for a source
        that prefers the way out.
    least : float
        The confidence that a source's best target needs.
    """

    dustbin_cost: float
    farthest: float = np.inf
    least: float = 0.0

    def log_normalizers(self, log_normalizers: np.ndarray, epsilon: float) -> np.ndarray:
        """Add the way out to what :func:`row_levels` gave."""
        return epsilon * np.logaddexp(log_normalizers / epsilon, -self.dustbin_cost / epsilon)

    def in_plan(self, found: Matches, epsilon: float) -> Matches:
        """Return a plain search with the partial plan's entries for its probabilities."""
        assert found.probabilities is not None
        log_normalizers = row_levels(found, epsilon)
        matched = np.exp(
            (log_normalizers - self.log_normalizers(log_normalizers, epsilon)) / epsilon
        )
        entries = found.probabilities * matched[:, None]
        return replace(found, probabilities=entries.astype(found.probabilities.dtype))

    def newcomers_bias(self, sources: Matches, epsilon: float) -> np.ndarray:
        """Return the bias of new targets, from their best ``sources``, which alone give way.

        With the kernel's entry ``a`` for that source and ``r`` for the rest, a target's scale
        solves ``v * (1 + r) + a * v / (1 + a * v) = 1``.
        """
        assert sources.probabilities is not None
        log_a = (sources.scores[:, 0].astype(np.float64) + self.dustbin_cost) / epsilon
        log_r = log_a + np.log((1 / sources.probabilities[:, 0] - 1).clip(1e-30))
        log_b = np.logaddexp(0, log_r)
        root = np.logaddexp(2 * log_b, np.log(4) + log_a + log_b) / 2
        return epsilon * (np.log(2) - np.logaddexp(log_b, root))

    def cut(self, listed: Matches) -> Matches:
        assert listed.distances is not None
        assert listed.confidences is not None
        unmatched = listed.confidences.max(axis=1) < self.least
        if self.farthest < np.inf:
            unmatched |= listed.scores.max(axis=1) < -self.dustbin_cost
        return without(listed, unmatched[:, None] | (listed.distances > self.farthest))


def usual_way_out(distances: "Distances") -> float:
    """Return a distance at which only one in four partnerless sources has a target.

    A source's second nearest target stands for its nearest if it had no partner.
    """
    m, n = distances.shape
    found = joined(distances.search(np.zeros(n), min(2, n), rows=evenly(m, _SAMPLED)))
    return float(f"{np.quantile(-found.scores[:, -1], _NEAR_SHARE):.3g}")


def rematched(found: Matches, struck: np.ndarray, bias: np.ndarray, epsilon: float) -> Matches:
    """Return all sources' lists as they would be if the ``struck`` pairs did not exist.

    The plan is balanced again on its listed entries. What else a row or a column holds stays.
    """
    assert found.probabilities is not None
    targets, entries = found.indices, found.probabilities.astype(np.float64)

    def column_sums(values: np.ndarray) -> np.ndarray:
        return np.bincount(targets.ravel(), values.ravel(), len(bias))

    rest, vacant = (1 - entries.sum(axis=1)).clip(1e-9), np.exp((bias / epsilon).clip(-60, 60))
    capacities, v = vacant + column_sums(entries), np.ones(len(bias))
    entries[struck] = 0
    for _ in range(_ROUNDS):
        u = 1 / (rest + np.einsum("ij,ij->i", entries, v[targets]))
        v = capacities / (vacant + column_sums(entries * u[:, None]))
    entries *= u[:, None] * v[targets]
    moved = replace(
        found, scores=found.scores + epsilon * np.log(v)[targets], probabilities=entries
    )
    moved = without(moved, struck)
    return ordered_by(moved, moved.scores)


def cut_by_decoys(found: Matches, bias: np.ndarray, epsilon: float) -> float:
    """Return the least entry of the plan that makes a match, with no labels."""
    assert found.probabilities is not None
    entries, largest = found.probabilities, np.zeros(len(bias), found.probabilities.dtype)
    np.maximum.at(largest, found.indices.ravel(), entries.ravel())
    struck = np.zeros(entries.shape, bool)
    struck[:, 0] = entries[:, 0] >= largest[found.indices[:, 0]]
    again = rematched(found, struck, bias, epsilon).probabilities
    assert again is not None
    decoys, firsts = np.sort(again[:, 0]), np.sort(entries[:, 0])[::-1]
    kept, passing = np.arange(1, len(firsts) + 1), len(decoys) - decoys.searchsorted(firsts)
    rates = np.interp(kept, [0, min(len(firsts), len(bias))], _DECOY_RATES)
    last = np.flatnonzero(passing <= rates * kept).max(initial=-1)
    # A few near copies make decoys that nothing beats. So go on at least while decoys are rare.
    gains = np.cumsum(np.interp(kept, [0, len(firsts)], _RARE)) - passing
    return _below(firsts, max(last, gains.argmax() if gains.max() > 0 else -1))


def cut_by_answers(confidences: np.ndarray, right: np.ndarray, answerable: int) -> float:
    """Return the least confidence that makes a match: that of the best F1 on known answers."""
    order = np.argsort(-confidences)
    # The confidences are calibrated, and steadier than the answers themselves.
    found = np.cumsum((confidences + right)[order] / 2)
    return _below(
        confidences[order], (found / (np.arange(1, len(order) + 1) + answerable)).argmax()
    )


def _below(descending: np.ndarray, last: int | np.integer) -> float:
    """Return a value just after the place ``last``, so that rounding moves no source across."""
    padded = np.concatenate([[1.0], descending, [0.0]])
    return float(padded[last + 1 : last + 3].mean())
