"""The four criteria. Each ranks by ``bias[j] - D[i, j]``; they differ only in the bias.

====  ===========================================================================================
nn    Zero.
isf   ``-epsilon * log sum_i exp(-D[i, j] / epsilon)``: the inverted softmax.
csls  Half the target's mean distance to its ``csls_k`` nearest sources.
hnn   The targets' dual potential in entropic optimal transport.
====  ===========================================================================================
"""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from hnn_dist.errors import ConvergenceWarning
from hnn_dist.retrieval.matches import Matches
from hnn_dist.retrieval.solvers import hnn
from hnn_dist.retrieval.solvers.constraints import MarginalConstraint
from hnn_dist.retrieval.solvers.contract import Reductions
from hnn_dist.settings import Settings

if TYPE_CHECKING:  # a look-up imports neither Dask nor Numba
    from hnn_dist.retrieval.distances.matrix import DistanceMatrix


@dataclass(frozen=True)
class Solution:
    """A bias and how it was found.

    Attributes
    ----------
    bias : (n,) float64
        In units of distance.
    passes : int
        Reductions over the distance matrix.
    converged : bool
        False when HNN stopped at ``max_passes``.
    errors : tuple of float
        HNN's marginal error after each pass but ISF's. Empty for the other methods.
    solver : str or None
        HNN's solver.
    """

    bias: np.ndarray
    passes: int
    converged: bool = True
    errors: tuple[float, ...] = ()
    solver: str | None = None

    @property
    def marginal_error(self) -> float | None:
        return self.errors[-1] if self.errors else None

    def facts(self) -> dict[str, Any]:
        """Return all but the bias, for a report or a model file."""
        names = ("passes", "marginal_error", "converged", "solver", "errors")
        return {name: getattr(self, name) for name in names}


@dataclass(frozen=True)
class Solved:
    """A distance matrix that is on the workers, and the bias that was found for it.

    ``depth`` is the longest list that the matrix has memory for, and ``seconds`` the solver's time.
    """

    matrix: "DistanceMatrix"
    solution: Solution
    depth: int
    seconds: float = 0.0

    def search(self, k: int, rows: np.ndarray | None = None) -> Iterator[Matches]:
        """Yield the top ``k`` of all sources, or of ``rows``, from the last pass if it has them."""
        return self.matrix.search(self.solution.bias, k, rows=rows)

    def check(self) -> dict[str, Any] | None:
        """Return how far an approximate search agrees with an exact one, or None if it is exact."""
        return self.matrix.check(self.solution.bias)


def find_bias(
    distances: Reductions,
    settings: Settings,
    *,
    target_weights: np.ndarray | None = None,
    start: hnn.State | None = None,
    on_step: Callable[[hnn.State], None] = lambda state: None,
) -> Solution:
    """Return the bias of ``settings.method``, warning if ``max_passes`` cuts HNN short.

    ``target_weights`` (n,) is HNN's target marginal, positive and of any scale. ``on_step``
    receives HNN's state after every pass, and ``start`` continues from such a state.
    """
    if settings.method == "nn":
        return Solution(np.zeros(distances.shape[1]), passes=0)
    if settings.method == "isf":
        log_sums = distances.column_log_sums(settings.epsilon)
        solution = Solution(-settings.epsilon * log_sums, passes=1)
    elif settings.method == "csls":
        solution = Solution(distances.column_nearest(settings.csls_k) / 2, passes=1)
    else:
        solution = _hnn(distances, settings, target_weights, start, on_step)
    distances.conclude(solution.bias)
    return solution


def _hnn(
    distances: Reductions,
    settings: Settings,
    weights: np.ndarray | None,
    start: hnn.State | None,
    on_step: Callable[[hnn.State], None],
) -> Solution:
    log_weights = 0.0 if weights is None else np.log(weights / weights.mean())
    state = hnn.solve(distances, settings, log_weights, start=start, on_step=on_step)
    converged = state.errors[-1] <= settings.tol
    if not converged:
        warnings.warn(
            f"HNN has not converged: the marginal error is {state.errors[-1]:.2g} after "
            f"{state.passes} passes, and --tol is {settings.tol:g}. Leave out --max-passes to "
            "let it go on",
            ConvergenceWarning,
            stacklevel=3,
        )
    bias, passes = state.bias, state.passes
    refined = distances.refined_log_marginal(bias, settings.epsilon)
    if refined is not None:  # one more Sinkhorn step removes most of an estimate's sampling noise
        constraint = MarginalConstraint(settings.epsilon, settings.balance, log_weights)
        bias, passes = bias + constraint.residual(bias, refined).step, passes + 1
    solver = hnn.solver_for(settings, distances.hints.default_solver)
    return Solution(bias, passes, converged, state.errors, solver)
