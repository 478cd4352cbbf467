"""The four criteria. Each ranks by ``bias[j] - D[i, j]``; they differ only in the bias."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from hnn_dist.errors import ConvergenceWarning
from hnn_dist.retrieval.matches import Candidates
from hnn_dist.retrieval.solvers import hnn
from hnn_dist.retrieval.solvers.contract import Distances
from hnn_dist.settings import Settings


@dataclass(frozen=True)
class Solution:
    """A bias and how it was found.

    Attributes
    ----------
    bias : (n,) float64
        In units of distance.
    passes : int
        Evaluations of the preference, or of the start's column sums.
    converged : bool
        False when HNN stopped at ``max_passes``.
    errors : tuple of float
        HNN's marginal error after each pass but ISF's. Empty for the other methods.
    solver : str or None
        HNN's solver.
    candidates : Candidates or None
        What the solve found for the search, which takes it along with the bias.
    """

    bias: np.ndarray
    passes: int
    converged: bool = True
    errors: tuple[float, ...] = ()
    solver: str | None = None
    candidates: Candidates | None = None

    @property
    def marginal_error(self) -> float | None:
        return self.errors[-1] if self.errors else None

    def facts(self) -> dict[str, Any]:
        """Return all but the bias, for a report or a model file."""
        names = ("passes", "marginal_error", "converged", "solver", "errors")
        return {name: getattr(self, name) for name in names}


def find_bias(
    distances: Distances,
    settings: Settings,
    *,
    target_weights: np.ndarray | None = None,
    start: hnn.State | None = None,
    on_step: Callable[[hnn.State], None] = lambda state: None,
) -> Solution:
    """Return the bias of ``settings.method``, warning if ``max_passes`` cuts HNN short.

    ``target_weights`` is HNN's marginal, positive and of any scale. ``on_step`` receives HNN's
    state after every pass, and ``start`` continues from such a state.
    """
    if settings.method == "nn":
        return Solution(np.zeros(distances.shape[1]), passes=0)
    if settings.method == "isf":
        log_sums, candidates = distances.column_log_sums(settings.epsilon)
        return Solution(-settings.epsilon * log_sums, passes=1, candidates=candidates)
    if settings.method == "csls":
        nearest, candidates = distances.column_nearest(settings.csls_k)
        return Solution(nearest / 2, passes=1, candidates=candidates)

    log_weights = 0.0 if target_weights is None else np.log(target_weights / target_weights.mean())
    state, candidates = hnn.solve(distances, settings, log_weights, start=start, on_step=on_step)
    converged = state.errors[-1] <= settings.tol
    if not converged:
        warnings.warn(
            f"HNN has not converged: the marginal error is {state.errors[-1]:.2g} after "
            f"{state.passes} passes, and --tol is {settings.tol:g}. Leave out --max-passes to "
            "let it go on",
            ConvergenceWarning,
            stacklevel=2,
        )
    solver = hnn.solver_for(settings, distances.favours_sketch)
    finer = distances.finer_log_preference(state.bias, settings.epsilon)
    if finer is None:
        return Solution(state.bias, state.passes, converged, state.errors, solver, candidates)
    goal = hnn.goal_for(distances, settings, log_weights, settings.epsilon)
    bias = state.bias + goal.imbalance(state.bias, finer.values).step
    return Solution(bias, state.passes + 1, converged, state.errors, solver, finer.candidates)
