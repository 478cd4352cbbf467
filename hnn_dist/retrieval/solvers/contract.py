"""What retrieval asks of a distance matrix ``D`` with m sources and n targets.

Every method ranks target ``j`` for source ``i`` by ``bias[j] - D[i, j]``. The plan is
``P = softmax_j((bias - D) / epsilon)``, and the preference ``pf`` is its weighted column mean.
"""

from collections.abc import Iterator
from typing import Protocol

import numpy as np

from hnn_dist.retrieval.exact.sketch import Sketch, Step, Stepped
from hnn_dist.retrieval.matches import Candidates, Columns, Matches

__all__ = ["Distances", "Plan", "Sketch", "Stepped"]


class Plan(Protocol):
    """Anything that can evaluate, or estimate, the preference."""

    def log_preference(self, bias: np.ndarray, epsilon: float) -> np.ndarray:
        """Return ``log pf``."""


class Distances(Plan, Protocol):
    """Reductions over all pairs. Each call is one pass."""

    @property
    def shape(self) -> tuple[int, int]: ...

    @property
    def spread(self) -> float:
        """The order of magnitude of the differences between distances; 1 for the cosine."""

    @property
    def dustbin_cost(self) -> float | None:
        """The distance of one more column, of no bias and no preference: that of no match."""

    @property
    def favours_sketch(self) -> bool:
        """Whether a pass costs so much more than a round on a sketch that sketches pay."""

    @property
    def is_even(self) -> bool:
        """Whether no target can be so far from all sources that an unbiased pass loses it."""

    def column_log_sums(self, epsilon: float) -> Columns:
        """Return ``log sum_i exp(-D[i, j] / epsilon)``, with source weights of mean 1."""

    def column_nearest(self, k: int) -> Columns:
        """Return each target's mean distance to its ``k`` nearest sources."""

    def finer_log_preference(self, bias: np.ndarray, epsilon: float) -> Columns | None:
        """Return a better estimate than :meth:`log_preference` gives, or None if that is exact."""

    def sketch(
        self,
        bias: np.ndarray,
        epsilon: float,
        step: Step,
        *,
        seed: int,
        log_normalizers: np.ndarray | None = None,
        aim: float | None = None,
    ) -> tuple[Stepped, Candidates | None]:
        """Sample the plan during a pass, and take ``step`` on the sample, where it is.

        ``log_normalizers`` come from the step that gave this bias. A pass with an ``aim`` need resolve no
        smaller error than that. One without may be the last, so it has the full precision and does
        the work of :meth:`search` as well, which takes the candidates that are returned.
        """

    def dense_plan(self) -> Plan:
        """Return an evaluator that holds every entry of the plan."""

    def search(
        self,
        bias: np.ndarray,
        k: int,
        *,
        rows: np.ndarray | None = None,
        candidates: Candidates | None = None,
    ) -> Iterator[Matches]:
        """Yield the best ``k`` targets of every source, or of ``rows``, in order.

        It is quicker, or if approximate also better, with the ``candidates`` of the bias's solve.
        """
