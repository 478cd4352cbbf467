"""Hubless Nearest Neighbor: entropic optimal transport, solved for the targets' dual potential.

In every solver a pass computes the column marginal, and a rule gives the next bias.

=========  ====================================================================================
primal     The paper's Algorithm 1: Sinkhorn's steps, on a matrix that stores the whole plan.
gradient   The paper's Algorithm 2: gradient descent on the dual.
sinkhorn   Sinkhorn's steps in the dual, which needs no stored plan.
anderson   The same, extrapolated from the last few passes.
sketch     Each pass also samples the plan; the next bias solves the problem on that sample.
=========  ====================================================================================
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from hnn_dist.errors import ConvergenceError
from hnn_dist.retrieval.solvers.acceleration import (
    TRUST_RADIUS,
    History,
    SketchStep,
    anderson_step,
    expected_error,
    next_radius,
)
from hnn_dist.retrieval.solvers.constraints import MarginalConstraint, Residual
from hnn_dist.retrieval.solvers.contract import Reductions
from hnn_dist.settings import Settings

GRADIENT_RATE = 0.6
"""In units of ``n * epsilon``: the authors' learning rate at their 500,000 words."""

# Epsilon-scaling. Below this epsilon, relative to the spread of the distances, the plan is nearly
# a hard assignment and convergence is slow. So the solve starts higher, and halves the temperature
# whenever the error is within _ANNEALING_ERROR.
_ANNEALING_BELOW = 1 / 100
_ANNEALING_ERROR = 0.005

_MAY_BE_LAST = 2.0
"""A pass whose error is expected within this many times ``tol`` is treated as the last."""

# The sketch solver's start: damped steps of Sinkhorn, each on one share of the sources.
_START_SHARES, _START_STEPS = 16, (1.0, 0.7, 0.7)
_PAIRS_FOR_START = 10**8

PATIENCE = 250
"""A solve has stalled when so many passes have not lowered its least error by a tenth."""


@dataclass(frozen=True)
class State:
    """All that the loop carries from pass to pass, and so all that a checkpoint holds.

    ``errors`` has the marginal error of each pass but ISF's start. ``bias`` is the next to
    evaluate, or the solution once ``finished``. ``resolution`` is the least error that a pass at
    this temperature has had to show. If it could rise, two precisions might undo each other's steps
    for ever.
    """

    bias: np.ndarray
    temperature: float
    passes: int
    errors: tuple[float, ...] = ()
    history: History = field(default_factory=History)
    radius: float = TRUST_RADIUS
    resolution: float = np.inf
    finished: bool = False


def solver_for(settings: Settings, default: str) -> str:
    """Return the solver that runs, where ``auto`` stands for ``default``."""
    return default if settings.solver == "auto" else settings.solver


def solve(
    distances: Reductions,
    settings: Settings,
    log_weights: np.ndarray | float = 0.0,
    *,
    start: State | None = None,
    on_step: Callable[[State], None] = lambda state: None,
) -> State:
    """Iterate to ``settings.tol`` or ``settings.max_passes``.

    The last error of the result comes from a full pass at its bias and at the true epsilon.
    With no ``max_passes``, a solve that stalls raises :class:`ConvergenceError`.
    """
    solver, state = solver_for(settings, distances.hints.default_solver), start
    if state is None:
        state = _initial_state(distances, settings, log_weights, solver)
        on_step(state)
    limit = settings.max_passes or np.inf
    if state.finished and state.errors[-1] > settings.tol and state.passes < limit:
        state = replace(state, finished=False)  # it stopped at a lower limit
    recent: list[float] = []
    noise = distances.hints.sketch_noise if solver == "sketch" else 1.0
    while not state.finished:
        if state.passes + 1 >= limit:
            epsilon, stop_at = settings.epsilon, np.inf
        else:
            epsilon = state.temperature
            stop_at = settings.tol if epsilon == settings.epsilon else -np.inf
        constraint = MarginalConstraint(epsilon, settings.balance, log_weights)
        expected = expected_error(state.errors, noise)
        needed = max(expected, settings.tol) if expected > _MAY_BE_LAST * stop_at else 0.0
        # Rounding could keep a solve from ending, so only its first try may be in a low precision.
        at_end = settings.tol if state.resolution and stop_at < np.inf else 0.0
        state = replace(state, resolution=min(state.resolution, needed))
        if solver == "sketch":
            fields = state.errors[-1:], state.radius, settings.tol, stop_at, state.passes
            resolution = state.resolution if needed else at_end
            step = SketchStep(constraint, *fields, resolution, not needed, noise)
            error, moved = _sketch_iteration(distances, state, step)
        else:
            error, moved = _plain_iteration(distances, state, constraint, stop_at, solver)
        state = replace(moved or state, passes=state.passes + 1, errors=(*state.errors, error))
        if moved is None:
            state = replace(state, history=History(), finished=True)
        else:
            state = _annealed(state, settings.epsilon)
        on_step(state)
        recent = [*recent[-2 * PATIENCE :], error] if state.temperature == epsilon else []
        if not (state.finished or settings.max_passes) and _has_stalled(recent):
            raise ConvergenceError(
                f"HNN has stalled at a marginal error of {error:.2g} after {state.passes:,} "
                f"passes, and --tol is {settings.tol:g}. Raise --epsilon or --tol, or lower "
                f"--balance; or accept this error with --max-passes {state.passes + 1}"
            )
    return state


def _plain_iteration(
    distances: Reductions, state: State, constraint: MarginalConstraint, stop_at: float, solver: str
) -> tuple[float, State | None]:
    """Return one pass's error, and the updated state, or None if it is within ``stop_at``."""
    rough = distances.rough_log_marginal(state.bias, constraint.epsilon, state.resolution)
    if rough is None or (residual := constraint.residual(state.bias, rough)).error <= stop_at:
        log_marginal = distances.log_marginal(state.bias, constraint.epsilon)
        residual = constraint.residual(state.bias, log_marginal)
        if residual.error <= stop_at or stop_at == np.inf:
            return residual.error, None
    if solver == "anderson":
        bias, history = anderson_step(state.history, state.bias, residual)
        return residual.error, replace(state, bias=bias, history=history)
    step = _gradient_step(residual, constraint) if solver == "gradient" else residual.step
    return residual.error, replace(state, bias=state.bias + step)


def _sketch_iteration(
    distances: Reductions, state: State, step: SketchStep
) -> tuple[float, State | None]:
    """Like :func:`_plain_iteration`, but the workers compute the update, on a sketch."""
    error, bias = distances.sketch_pass(state.bias, step)
    if bias is None:
        return error, None
    radius = next_radius(state.radius, (*state.errors, error))
    return error, replace(state, bias=bias, radius=radius)


def _initial_state(
    distances: Reductions, settings: Settings, log_weights: np.ndarray | float, solver: str
) -> State:
    """Normalise the columns once, which with balance 1 is ISF.

    The gradient solver starts from zero, as in the paper. The sketch solver's first step gains more
    than ISF's, so where that is safe it starts from zero too, or from samples of the sources.
    """
    hints, temperature = distances.hints, settings.epsilon
    if solver in ("anderson", "sketch") and settings.max_passes not in (1, 2):
        while temperature < _ANNEALING_BELOW * hints.spread:
            temperature *= 2
    if solver == "gradient" or settings.max_passes == 1:
        return State(np.zeros(distances.shape[1]), temperature, passes=0)
    constraint = MarginalConstraint(temperature, settings.balance, log_weights)
    if solver == "sketch" and hints.can_start_from_zero:
        return State(_sampled_start(distances, constraint), temperature, passes=0)
    bias = constraint.initial_bias(distances.column_log_sums(temperature))
    return State(bias, temperature, passes=1)


def _sampled_start(distances: Reductions, constraint: MarginalConstraint) -> np.ndarray:
    """Balance samples of the sources, which saves a pass for a fifth of its cost.

    Return zero if most of a new sample's mass is still misplaced: where each target has only a few
    sources, a sample says nothing of the others.
    """
    (m, n), error = distances.shape, np.inf
    bias = zero = np.zeros(n)
    if m * n < _PAIRS_FOR_START or m < _START_SHARES:
        return zero
    order = np.random.default_rng(0).permutation(m)
    for first, damping in enumerate(_START_STEPS):
        rows = np.sort(order[first::_START_SHARES])
        log_marginal = distances.sampled_log_marginal(bias, constraint.epsilon, rows)
        if log_marginal is None:
            break
        error, step, _ = constraint.residual(bias, log_marginal)
        bias = bias + damping * step
    return bias if error < 1.25 else zero


def _gradient_step(residual: Residual, constraint: MarginalConstraint) -> np.ndarray:
    """Return ``-rate * (p - q)``, the paper's Eq. 5, with the rate in units of ``eps / q``."""
    unit = constraint.balance * constraint.epsilon
    excess = np.exp(-residual.step / unit) - 1
    # A hub's gradient is so steep that it would overshoot: clip it at Sinkhorn's step.
    return np.maximum(-GRADIENT_RATE * unit * excess, np.minimum(residual.step, 0))


def _annealed(state: State, epsilon: float) -> State:
    if state.temperature == epsilon or state.errors[-1] > _ANNEALING_ERROR:
        return state
    temperature = max(state.temperature / 2, epsilon)
    return replace(state, temperature=temperature, history=History(), resolution=np.inf)


def _has_stalled(errors: list[float]) -> bool:
    """Test the latest errors at one temperature. NaN counts as no progress."""
    before, since = errors[:-PATIENCE], errors[-PATIENCE:]
    return len(before) >= PATIENCE and not min(since) < 0.9 * min(before)
