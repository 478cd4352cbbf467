"""Hubless Nearest Neighbor: find the bias under which every target is equally preferred.

In every solver a pass gives the preference, and a rule gives the next bias.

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
from functools import cached_property

import numpy as np

from hnn_dist.errors import ConvergenceError
from hnn_dist.retrieval.matches import Candidates
from hnn_dist.retrieval.solvers import sketched
from hnn_dist.retrieval.solvers.anderson import History, accelerate
from hnn_dist.retrieval.solvers.balance import Goal, Imbalance, PartialGoal
from hnn_dist.retrieval.solvers.contract import Distances, Plan
from hnn_dist.settings import Settings

GRADIENT_RATE = 0.6
"""In units of ``n * epsilon``: the authors' learning rate at their 500,000 words."""

# A plan much colder than this, relative to the spread of the distances, is nearly a hard
# assignment, and steps crawl. It is approached by halving the temperature.
COLD = 1 / 100
WARM_ERROR = 0.005

MAY_BE_LAST = 2.0
"""A pass whose error is expected within this many times ``tol`` does the search's work too."""

PATIENCE = 250
"""A solve has stalled when so many passes have not lowered its least error by a tenth."""


@dataclass(frozen=True)
class State:
    """All that the loop carries from pass to pass, and so all that a checkpoint holds.

    ``errors`` has the marginal error of each pass but ISF's start. ``bias`` is the next to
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


def goal_for(
    distances: Distances, settings: Settings, log_weights: np.ndarray | float, epsilon: float
) -> Goal:
    """Return the condition that the bias must meet at the temperature ``epsilon``."""
    common = epsilon, settings.balance, log_weights
    if distances.dustbin_cost is None:
        return Goal(*common)
    return PartialGoal(*common, sources=distances.shape[0], dustbin_cost=distances.dustbin_cost)


def solve(
    distances: Distances,
    settings: Settings,
    log_weights: np.ndarray | float = 0.0,
    *,
    start: State | None = None,
    on_step: Callable[[State], None] = lambda state: None,
) -> tuple[State, Candidates | None]:
    """Iterate to ``settings.tol`` or ``settings.max_passes``; also return what the search can use.

    The last error of the result comes from a full pass at its bias and at the true epsilon.
    With no ``max_passes``, a solve that stalls raises :class:`ConvergenceError`.
    """
    solver = solver_for(settings, distances.favours_sketch)
    kind = _Sketching if solver == "sketch" else _Iterating
    passes, state = kind(distances, settings, log_weights, solver), start
    if state is None:
        state = _start(distances, settings, log_weights, solver)
        on_step(state)
    limit = settings.max_passes or np.inf
    errors: list[float] = []
    if state.finished and state.errors[-1] > settings.tol and state.passes < limit:
        state = replace(state, finished=False)  # it stopped at a lower limit
    while not state.finished:
        last = state.passes + 1 >= limit
        epsilon = settings.epsilon if last else state.temperature
        enough = np.inf if last else settings.tol if epsilon == settings.epsilon else -np.inf
        error, moved = passes.take(state, epsilon, enough)
        state = replace(moved or state, passes=state.passes + 1, errors=(*state.errors, error))
        if moved is None:
            state = replace(state, history=History(), finished=True)
        else:
            state = _cool(state, settings.epsilon)
        on_step(state)
        errors = [*errors[-2 * PATIENCE :], error] if state.temperature == epsilon else []
        if not (state.finished or settings.max_passes) and _has_stalled(errors):
            raise ConvergenceError(
                f"HNN has stalled at a marginal error of {error:.2g} after {state.passes:,} "
                f"passes, and --tol is {settings.tol:g}. Raise --epsilon or --tol, or lower "
                f"--balance; or accept this error with --max-passes {state.passes + 1}"
            )
    return state, passes.candidates


def _has_stalled(errors: list[float]) -> bool:
    """Judge the latest errors at one temperature. NaN is no progress."""
    before, since = errors[:-PATIENCE], errors[-PATIENCE:]
    return len(before) >= PATIENCE and not min(since) < 0.9 * min(before)


@dataclass
class _Passes:
    """``take`` gives a pass's error, and the state after its step, unless it is ``enough``."""

    distances: Distances
    settings: Settings
    log_weights: np.ndarray | float
    solver: str
    candidates: Candidates | None = None


class _Iterating(_Passes):
    """A pass brings the preference here, and a rule on n-vectors gives the next bias."""

    @cached_property
    def _plan(self) -> Plan:
        return self.distances.dense_plan() if self.solver == "primal" else self.distances

    def take(self, state: State, epsilon: float, enough: float) -> tuple[float, State | None]:
        goal = goal_for(self.distances, self.settings, self.log_weights, epsilon)
        found = goal.imbalance(state.bias, self._plan.log_preference(state.bias, epsilon))
        if found.error <= enough or enough == np.inf:
            return found.error, None
        if self.solver == "anderson":
            bias, history = accelerate(state.history, state.bias, found)
            return found.error, replace(state, bias=bias, history=history)
        step = _gradient_step(found, goal) if self.solver == "gradient" else found.step
        return found.error, replace(state, bias=state.bias + step)


class _Sketching(_Passes):
    """The workers take the step, and only the next bias comes here."""

    _log_normalizers: tuple[float, np.ndarray | None] = (0.0, None)

    def take(self, state: State, epsilon: float, enough: float) -> tuple[float, State | None]:
        settings, expected = self.settings, sketched.expected_error(state.errors)
        early = expected > MAY_BE_LAST * enough
        # An unconverged result must still report its true error, so its rows are summed first.
        known = self._log_normalizers[0] == epsilon and enough < np.inf
        goal = goal_for(self.distances, settings, self.log_weights, epsilon)
        step = sketched.Step(goal, state.errors[-1:], state.radius, settings.tol, enough)
        self.candidates = None  # frees those of a pass that was not the last after all
        stepped, self.candidates = self.distances.sketch(
            state.bias,
            epsilon,
            step,
            seed=state.passes,
            log_normalizers=self._log_normalizers[1] if known else None,
            aim=max(expected, settings.tol) if early else None,
        )
        if stepped.bias is None:
            return stepped.error, None
        self._log_normalizers = epsilon, stepped.log_normalizers
        radius = sketched.adjust(state.radius, (*state.errors, stepped.error))
        return stepped.error, replace(state, bias=stepped.bias, radius=radius)


def _start(
    distances: Distances, settings: Settings, log_weights: np.ndarray | float, solver: str
) -> State:
    """Normalise the columns once, which with balance 1 is ISF.

    The gradient starts from NN, as in the paper. So does a sketch where that is safe: its first
    step gains more than ISF's.
    """
    temperature = settings.epsilon
    if solver in ("anderson", "sketch"):
        while temperature < COLD * distances.spread and settings.max_passes not in (1, 2):
            temperature *= 2
    if (
        solver == "gradient"
        or (solver == "sketch" and distances.is_even and distances.dustbin_cost is None)
        or settings.max_passes == 1
    ):
        return State(np.zeros(distances.shape[1]), temperature, passes=0)
    goal = goal_for(distances, settings, log_weights, temperature)
    return State(goal.first_bias(distances.column_log_sums(temperature).values), temperature, 1)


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
