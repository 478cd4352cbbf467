"""What the criteria and the solvers ask of a distance matrix ``D`` of m sources and n targets.

Every criterion ranks target ``j`` for source ``i`` by ``bias[j] - D[i, j]``. The transport plan is
``P = softmax_j((bias - D) / epsilon)``, so the bias is the targets' dual potential. The *column
marginal* is ``sum_i weights[i] * P[i, j]``, for source weights that sum to 1. The paper calls it
the preference. A *pass* is one reduction over the matrix.
"""

from typing import NamedTuple, Protocol

import numpy as np

from hnn_dist.retrieval.solvers.acceleration import SketchStep


class SolverHints(NamedTuple):
    """Properties of a matrix that decide how HNN is solved, but not the solution.

    Attributes
    ----------
    spread : float
        The order of magnitude of the differences between distances; 1 for the cosine.
    default_solver : str
        The fastest solver that fits in memory.
    can_start_from_zero : bool
        Whether a pass with zero bias resolves every column's sum. That of an outlier underflows.
    sketch_noise : float
        The variance of the sketch, relative to that of one of the usual size.
    """

    spread: float
    default_solver: str
    can_start_from_zero: bool
    sketch_noise: float = 1.0


class Reductions(Protocol):
    """Reductions over the sources, exact or estimated. Biases and results have the shape (n,)."""

    @property
    def shape(self) -> tuple[int, int]: ...

    @property
    def hints(self) -> SolverHints: ...

    def column_log_sums(self, epsilon: float) -> np.ndarray:
        """Return ``log sum_i w[i] * exp(-D[i, j] / epsilon)``, for source weights of mean 1."""

    def column_nearest(self, k: int) -> np.ndarray:
        """Return each target's mean distance to its ``k`` nearest sources."""

    def log_marginal(self, bias: np.ndarray, epsilon: float) -> np.ndarray:
        """Return the logarithm of the column marginal."""

    def rough_log_marginal(
        self, bias: np.ndarray, epsilon: float, resolution: float
    ) -> np.ndarray | None:
        """Return the same in a lower precision, if one shows an error of ``resolution`` sooner."""

    def sampled_log_marginal(
        self, bias: np.ndarray, epsilon: float, rows: np.ndarray
    ) -> np.ndarray | None:
        """Return the same for only some sources, or None if a pass is a sample already."""

    def refined_log_marginal(self, bias: np.ndarray, epsilon: float) -> np.ndarray | None:
        """Return a costlier and better estimate than :meth:`log_marginal`, or None if exact."""

    def sketch_pass(self, bias: np.ndarray, step: SketchStep) -> tuple[float, np.ndarray | None]:
        """Sample the plan during a pass, and return ``step(sketch)``, computed on the workers."""

    def conclude(self, bias: np.ndarray) -> None:
        """End a solve whose result is ``bias``.

        Searches under this bias then reuse the neighbours that the last reduction found.
        """
