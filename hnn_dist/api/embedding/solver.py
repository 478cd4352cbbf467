"""Lanczos inside a job: timed, and resumed from its checkpoint."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from hnn_dist.api.context import Context
from hnn_dist.operators.sparse.sharded import InvariantOperator, ShardedMatrix
from hnn_dist.tilsa.bidiagonal import LanczosState
from hnn_dist.tilsa.lanczos import Decomposition, lanczos_svd
from hnn_dist.tilsa.settings import SvdOptions


@dataclass(frozen=True)
class Decomposer:
    """Decomposes one sharded ``X`` under any dictionaries.

    ``identity`` is all that ``X`` depends on.
    """

    context: Context
    matrix: ShardedMatrix
    options: SvdOptions
    identity: Any

    def __call__(
        self,
        word_map: sparse.csr_array | None,
        context_map: sparse.csr_array | None,
        guess: Decomposition | None = None,
        *,
        tol: float | None = None,
        name: str = "lanczos",
    ) -> Decomposition:
        options = replace(self.options, tol=tol or self.options.tol)
        with self.context.stage("svd"):
            operator = InvariantOperator(self.matrix, word_map, context_map)
            maps = (arrays_of(word_map), arrays_of(context_map))
            checkpoint = self.context.checkpoint(name, self.identity, maps, options)

            def save(fetch: Callable[[], LanczosState]) -> None:
                if checkpoint.due:
                    with self.context.stage("checkpoint"):
                        checkpoint.save(fetch())

            start = checkpoint.load(LanczosState)
            return lanczos_svd(operator, **vars(options), guess=guess, start=start, on_restart=save)

    def report(self, result: Decomposition) -> dict[str, Any]:
        """Summarise a result."""
        return {
            "shape": self.matrix.shape,
            "nonzeros": self.matrix.nonzeros,
            "rank": len(result.S),
            "max_residual": result.max_residual,
            "converged": result.converged,
            "products": result.products,
            "restarts": result.restarts,
            "dtype": str(result.U.dtype),
        }


def arrays_of(matrix: sparse.csr_array | None) -> tuple[np.ndarray, ...]:
    """Return what identifies a matrix to a checkpoint."""
    return () if matrix is None else (matrix.indptr, matrix.indices, matrix.data)
