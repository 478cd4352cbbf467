"""The step of the sketch solver: balance a sparse sample of the plan, within a trust region.

Sinkhorn is slow where whole groups of targets must move together, because each target sees only
its own column. A sample of the plan knows how the columns are coupled, and iterating on it costs
a hundredth of a pass or less.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from hnn_dist.kernels.arrays import Array, module_of
from hnn_dist.retrieval.solvers.anderson import History, accelerate
from hnn_dist.retrieval.solvers.balance import Goal, Imbalance
from hnn_dist.retrieval.solvers.contract import Sketch, Stepped

RADIUS = 3.0
"""How far beyond Sinkhorn's step a bias may move, in units of epsilon. Further than this, entries
that were too small to be drawn come to matter."""

MOST_ROUNDS = 30
GAIN = 0.03
"""Rounds stop at this share of the pass's error: the sample is no more accurate than that."""


@dataclass(frozen=True)
class Step:
    """What the workers do after a pass. ``errors`` and ``radius`` are those of the passes before.

    If the pass is sure to be within ``enough``, it ends the solve, and the error that it gives is
    that upper bound.
    """

    goal: Goal
    errors: tuple[float, ...]
    radius: float
    tol: float
    enough: float

    def __call__(self, sketch: Sketch, epsilon: float) -> Stepped:
        weights = module_of(sketch.bias).asarray(self.goal.log_weights)
        goal = replace(self.goal, log_weights=weights)
        bound = goal.bound(sketch.bias, sketch.anchor, sketch.slack)
        if bound <= self.enough or self.enough == np.inf:
            return Stepped(bound, None)
        found = goal.imbalance(sketch.bias, sketch.log_preference(sketch.bias, epsilon))
        radius = adjust(self.radius, (*self.errors, found.error))
        return Stepped(found.error, _balanced(sketch, goal, found, radius, self.tol))


def adjust(radius: float, errors: Sequence[float]) -> float:
    """Shrink the region after a step that did harm. At radius 0 the step is Sinkhorn's."""
    harmed = len(errors) > 1 and errors[-1] > errors[-2]
    return radius / 2 if harmed else min(1.25 * radius, RADIUS)


def expected_error(errors: Sequence[float]) -> float:
    """Guess the error of the next pass, if it gains as much as the last, or as is usual."""
    if len(errors) < 2:
        return errors[-1] / 10 if errors else 1.0
    return errors[-1] * min(errors[-1] / (errors[-2] or 1.0), 1.0)


def _balanced(sketch: Sketch, goal: Goal, found: Imbalance, radius: float, tol: float) -> Array:
    """Return the bias that balances ``sketch``, whose own bias gave ``found``."""
    bias = sketch.bias
    best = bias + found.step
    low, high = best - radius * goal.epsilon, best + radius * goal.epsilon
    least, enough = np.inf, max(GAIN * found.error, tol / 4)
    history = History()
    for _ in range(MOST_ROUNDS):
        bias, history = accelerate(history, bias, found)
        bias = bias.clip(low, high)
        free = goal.imbalance(bias, sketch.log_preference(bias, goal.epsilon))
        # What the region's edge holds back cannot be mended here, so it does not count.
        step = (bias + free.step).clip(low, high) - bias
        error = float((free.wanted * abs(step)).sum()) / (goal.balance * goal.epsilon)
        found = Imbalance(error, step, free.wanted)
        if error < least:
            least, best = error, bias + step
        if error <= enough:
            break
    return best
