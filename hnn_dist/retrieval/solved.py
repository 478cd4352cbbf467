"""What the solver leaves for post-processing and for a command's lexicon."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from hnn_dist.retrieval.matches import Matches

if TYPE_CHECKING:  # a look-up imports neither Dask nor Numba
    from hnn_dist.retrieval.criteria import Solution
    from hnn_dist.retrieval.distances.matrix import DistanceMatrix


@dataclass(frozen=True)
class Solved:
    """A distance matrix that is on the workers, and the bias that was found for it.

    ``depth`` is the longest list that the matrix has memory for, and ``seconds`` the solver's time.
    """

    matrix: "DistanceMatrix"
    solution: "Solution"
    depth: int
    seconds: float = 0.0

    def search(self, k: int, rows: np.ndarray | None = None) -> Iterator[Matches]:
        """Yield the top ``k`` of all sources, or of ``rows``, from the last pass if it has them."""
        return self.matrix.search(self.solution.bias, k, rows=rows)

    def check(self) -> dict[str, Any] | None:
        """Return how far an approximate search agrees with an exact one, or None if it is exact."""
        return self.matrix.check(self.solution.bias)
