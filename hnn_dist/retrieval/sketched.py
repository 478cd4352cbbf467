"""The step of the sketch solver: balance a sparse sample of the plan, within a trust region.

Sinkhorn is slow where whole groups of targets must move together, because each target sees only
its own column. A sample of the plan knows how the columns are coupled, and iterating on it costs
a hundredth of a pass or less.
"""

from collections.abc import Sequence

import numpy as np

from hnn_dist.retrieval.anderson import History, accelerate
from hnn_dist.retrieval.balance import Goal, Imbalance
from hnn_dist.retrieval.contract import Plan

RADIUS = 2.0
"""How far beyond Sinkhorn's step a bias may move, in units of epsilon. Further than this, entries
that were too small to be drawn come to matter."""

MOST_ROUNDS = 30
GAIN = 0.07
"""Rounds stop at this share of the pass's error: the sample is no more accurate than that."""


def adjust(radius: float, errors: Sequence[float]) -> float:
    """Shrink the region after a step that did harm. At radius 0 the step is Sinkhorn's."""
    harmed = len(errors) > 1 and errors[-1] > errors[-2]
    return radius / 2 if harmed else min(1.25 * radius, RADIUS)


def solve(
    sketch: Plan, goal: Goal, bias: np.ndarray, found: Imbalance, *, radius: float, tol: float
) -> np.ndarray:
    """Return the bias that balances ``sketch``, which was drawn at ``bias`` and gave ``found``."""
    best = bias + found.step
    low, high = best - radius * goal.epsilon, best + radius * goal.epsilon
    least, enough = np.inf, max(GAIN * found.error, tol / 2)
    history = History()
    for _ in range(MOST_ROUNDS):
        bias, history = accelerate(history, bias, found)
        bias = bias.clip(low, high)
        free = goal.imbalance(bias, sketch.log_preference(bias, goal.epsilon))
        # What the region's edge holds back cannot be mended here, so it does not count.
        step = (bias + free.step).clip(low, high) - bias
        error = float(free.wanted @ np.abs(step)) / (goal.balance * goal.epsilon)
        found = Imbalance(error, step, free.wanted)
        if error < least:
            least, best = error, bias + step
        if error <= enough:
            break
    return best
