"""Hubless Nearest Neighbor: find the bias under which every target is equally preferred.

All solvers share one loop: a pass gives the preference, and a rule gives the next bias.

=========  ====================================================================================
primal     The paper's Algorithm 1: Sinkhorn's steps, on a plan held entry by entry.
gradient   The paper's Algorithm 2: gradient descent on the dual.
sinkhorn   Sinkhorn's steps in the dual, which needs no entries.
anderson   The same, extrapolated from the last few passes.
sketch     Each pass also samples the plan; the next bias solves the problem on that sample.
=========  ====================================================================================
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from hnn_dist.retrieval import sketched
from hnn_dist.retrieval.anderson import History, accelerate
from hnn_dist.retrieval.balance import Goal, Imbalance
from hnn_dist.retrieval.contract import Distances, Plan
from hnn_dist.settings import Settings

GRADIENT_RATE = 0.6
"""In units of ``n * epsilon``: the authors' learning rate at their 500,000 words."""

# A plan much colder than this, relative to the spread of the distances, is nearly a hard
# assignment, and steps crawl. It is approached by halving the temperature.
COLD = 1 / 100
WARM_ERROR = 0.005


@dataclass(frozen=True)
class State:
    """All that the loop carries from pass to pass, and so all that a checkpoint holds.

    ``errors`` has the marginal error of each pass after the start. ``bias`` is the next to
    evaluate, or the solution once ``finished``.
    """

    bias: np.ndarray
    temperature: float
    passes: int
    errors: tuple[float, ...] = ()
    history: History = field(default_factory=History)
    radius: float = sketched.RADIUS
    finished: bool = False


def solver_for(settings: Settings, favours_sketch: bool) -> str:
    """Return the solver that runs."""
    if settings.solver != "auto":
        return settings.solver
    return "sketch" if favours_sketch else "anderson"


def solve(
    distances: Distances,
    settings: Settings,
    log_weights: np.ndarray | float = 0.0,
    *,
    start: State | None = None,
    on_step: Callable[[State], None] = lambda state: None,
) -> State:
    """Iterate to ``settings.tol`` or ``settings.max_passes``.

    The last error of the result comes from a full pass at its bias and at the true epsilon.
    """
    solver = solver_for(settings, distances.favours_sketch)
    plan = distances.dense_plan() if solver == "primal" else distances
    state = start
    if state is None:
        state = _start(distances, settings, log_weights, solver)
        on_step(state)
    while not state.finished:
        last = state.passes + 1 >= settings.max_passes
        goal = Goal(settings.epsilon if last else state.temperature, settings.balance, log_weights)
        if solver == "sketch":
            log_preference, plan = distances.sketch(state.bias, goal.epsilon, state.passes)
        else:
            log_preference = plan.log_preference(state.bias, goal.epsilon)
        found = goal.imbalance(state.bias, log_preference)
        state = replace(state, passes=state.passes + 1, errors=(*state.errors, found.error))
        if last or (goal.epsilon == settings.epsilon and found.error <= settings.tol):
            state = replace(state, history=History(), finished=True)
        else:
            state = _cool(_step(solver, state, found, goal, plan, settings.tol), settings.epsilon)
        if solver == "sketch":
            plan = distances  # frees the sample before the next is drawn
        on_step(state)
    return state


def _start(
    distances: Distances, settings: Settings, log_weights: np.ndarray | float, solver: str
) -> State:
    """Normalise the columns once, which with balance 1 is ISF. The gradient starts from NN."""
    temperature = settings.epsilon
    if solver in ("anderson", "sketch"):
        while temperature < COLD * distances.spread and settings.max_passes > 2:
            temperature *= 2
    if solver == "gradient" or settings.max_passes == 1:
        return State(np.zeros(distances.shape[1]), temperature, passes=0)
    step = log_weights - distances.column_log_sums(temperature).values
    return State(settings.balance * temperature * step, temperature, passes=1)


def _step(solver: str, state: State, found: Imbalance, goal: Goal, plan: Plan, tol: float) -> State:
    if solver == "anderson":
        bias, history = accelerate(state.history, state.bias, found)
        return replace(state, bias=bias, history=history)
    if solver == "sketch":
        radius = sketched.adjust(state.radius, state.errors)
        bias = sketched.solve(plan, goal, state.bias, found, radius=radius, tol=tol)
        return replace(state, bias=bias, radius=radius)
    if solver == "gradient":
        return replace(state, bias=state.bias + _gradient_step(found, goal))
    return replace(state, bias=state.bias + found.step)


def _gradient_step(found: Imbalance, goal: Goal) -> np.ndarray:
    """Return ``-rate * (pf - q)``, the paper's Eq. 5, with the rate in units of ``eps / q``."""
    unit = goal.balance * goal.epsilon
    excess = np.exp(-found.step / unit) - 1
    # A hub's gradient is so steep that it would land far past its own balance: stop it there.
    return np.maximum(-GRADIENT_RATE * unit * excess, np.minimum(found.step, 0))


def _cool(state: State, epsilon: float) -> State:
    if state.temperature == epsilon or state.errors[-1] > WARM_ERROR:
        return state
    return replace(state, temperature=max(state.temperature / 2, epsilon), history=History())
