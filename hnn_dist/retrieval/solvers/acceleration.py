"""Two ways to need fewer passes than Sinkhorn's iteration ``bias <- bias + step(bias)``.

*Anderson acceleration* extrapolates from the last few iterates.

A *sketch* is an importance-sparsified plan, sampled during a pass. Sinkhorn is slow where whole
groups of targets must move together, because each update sees only its own column. The sketch
shows how the columns are coupled, and an iteration on it costs a hundredth of a pass or less. So
the next bias solves the problem on the sketch, within a trust region.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from hnn_dist.kernels.arrays import Array, module_of, to_host
from hnn_dist.retrieval.solvers.constraints import MarginalConstraint, Residual

_MEMORY = 10
_RIDGE = 1e-6
_SETBACK = 2.0
"""Anderson acceleration restarts at an error of this many times the best so far."""

TRUST_RADIUS = 3.0
"""How far beyond Sinkhorn's step a bias may move on a sketch, in units of epsilon. Further than
this, entries that were too small to be sampled come to matter."""

_MOST_ITERATIONS = 30
_SKETCH_ACCURACY = 0.03
"""Iterations on a sketch stop at this share of the pass's error: it is no more accurate."""


@dataclass(frozen=True)
class History:
    """The last few iterates, with their Sinkhorn steps and marginal errors."""

    points: tuple[np.ndarray, ...] = ()
    steps: tuple[np.ndarray, ...] = ()
    errors: tuple[float, ...] = ()


def anderson_step(history: History, bias: Array, residual: Residual) -> tuple[Array, History]:
    """Return the next bias to evaluate, and the history to pass along with its residual."""
    if len(history.errors) > 1 and not residual.error <= _SETBACK * min(history.errors):
        # A plain step never increases the error, so take one from the best point and start over.
        best = int(np.argmin(history.errors))
        point, step = history.points[best], history.steps[best]
        return point + step, History((point,), (step,), (history.errors[best],))
    history = History(
        (*history.points[-_MEMORY:], bias),
        (*history.steps[-_MEMORY:], residual.step),
        (*history.errors[-_MEMORY:], residual.error),
    )
    xp = module_of(bias)
    changes = xp.stack(history.steps)
    changes[:-1] -= residual.step
    changes *= xp.sqrt(residual.target)
    weights = _mixing_weights(to_host(changes @ changes.T)).tolist()
    moves = zip(weights, history.points, history.steps, strict=True)
    return sum(weight * (point + step) for weight, point, step in moves), history


def _mixing_weights(products: np.ndarray) -> np.ndarray:
    """Return the weights, summing to 1, of the combination of steps that has the least norm.

    ``products`` is the Gram matrix of each earlier step less the last, and of the last itself.
    """
    gram = products[:-1, :-1]
    # The ridge bounds the weights where steps are nearly dependent.
    ridge = np.diag(_RIDGE * (np.diag(gram) + products[-1, -1]) + np.finfo(float).tiny)
    earlier = np.linalg.solve(gram + ridge, -products[:-1, -1])
    return np.append(earlier, 1 - earlier.sum())


class Sketch(Protocol):
    """A model of the column marginal near the ``bias`` of one pass. Arrays are on the device.

    Attributes
    ----------
    measured : (n,) array
        The logarithm of the column marginal that the pass computed.
    slack : float
        A bound on that marginal's own L1 error. It is 0 unless the rows were divided by predicted
        normalisers, and infinite after a pass in reduced precision.
    """

    bias: Array
    measured: Array
    slack: float

    def log_marginal(self, bias: Array) -> Array:
        """Estimate the logarithm of the column marginal under another bias."""


@dataclass(frozen=True)
class SketchStep:
    """One iteration of the sketch solver: what its pass must give, and the update that follows.

    Attributes
    ----------
    errors, radius
        The marginal error of the pass before, if there was one, and the trust radius after it.
    stop_at : float
        The solve ends if the error is certainly within this. If infinite it ends in any case, and
        the pass must compute the true error.
    seed : int
        Of the sample. It is the number of passes so far.
    resolution : float
        The smallest error that the pass needs to resolve. 0 asks for full precision.
    may_be_last : bool
        If so, the pass can search for the best targets at the same time.
    noise : float
        The variance of the sketch, relative to that of one of the usual size.
    """

    constraint: MarginalConstraint
    errors: tuple[float, ...]
    radius: float
    tol: float
    stop_at: float
    seed: int
    resolution: float
    may_be_last: bool
    noise: float = 1.0

    def __call__(self, sketch: Sketch) -> tuple[float, Array | None]:
        """Return the pass's error and the next bias; or a bound on the error and None, to stop."""
        log_weights = module_of(sketch.bias).asarray(self.constraint.log_weights)
        constraint = replace(self.constraint, log_weights=log_weights)
        bound = constraint.residual(sketch.bias, sketch.measured).error + sketch.slack
        if bound <= self.stop_at or self.stop_at == np.inf:
            return bound, None
        residual = constraint.residual(sketch.bias, sketch.log_marginal(sketch.bias))
        radius = next_radius(self.radius, (*self.errors, residual.error))
        enough = max(_SKETCH_ACCURACY * self.noise * residual.error, self.tol / 4)
        return residual.error, _solve_sketch(sketch, constraint, residual, radius, enough)


def next_radius(radius: float, errors: Sequence[float]) -> float:
    """Halve the trust radius if the error rose, else widen it. At 0 the step is Sinkhorn's."""
    rose = len(errors) > 1 and errors[-1] > errors[-2]
    return radius / 2 if rose else min(1.25 * radius, TRUST_RADIUS)


def expected_error(errors: Sequence[float], noise: float) -> float:
    """Extrapolate the error of the sketch solver's next pass. At first it falls about tenfold.

    The first step is too long for a sketch with little ``noise`` to show what it gains.
    """
    if len(errors) < 2:
        return errors[-1] / 10 if errors else 1.0
    rate = min(errors[-1] / (errors[-2] or 1.0), 1.0)
    return errors[-1] * rate * (noise if len(errors) == 2 else 1.0)


def _solve_sketch(
    sketch: Sketch, constraint: MarginalConstraint, residual: Residual, radius: float, enough: float
) -> Array:
    """Run accelerated Sinkhorn on ``sketch``, from its own bias, which has this ``residual``."""
    bias, epsilon = sketch.bias, constraint.epsilon
    best = bias + residual.step
    low, high = best - radius * epsilon, best + radius * epsilon
    least, history = np.inf, History()
    for _ in range(_MOST_ITERATIONS):
        bias, history = anderson_step(history, bias, residual)
        bias = bias.clip(low, high)
        unclipped = constraint.residual(bias, sketch.log_marginal(bias))
        # The error counts only the part of the step that stays inside the trust region.
        step = (bias + unclipped.step).clip(low, high) - bias
        error = float((unclipped.target * abs(step)).sum()) / (constraint.balance * epsilon)
        residual = Residual(error, step, unclipped.target)
        if error < least:
            least, best = error, bias + step
        if error <= enough:
            break
    return best
