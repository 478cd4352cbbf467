"""Other solvers on the TI-LSA operator, each at the loosest setting that meets a residual."""

import logging
import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, svds

from hnn_dist.bench.results import timed
from hnn_dist.embedding.svd.lanczos import relative

log = logging.getLogger("hnn_dist")

_STEP = 2.0


class Trial(NamedTuple):
    """One run of a solver."""

    setting: str
    seconds: float
    products: int
    residual: float


class SciPyOperator(LinearOperator):
    """``(I + D) X (I + D)^T / 4`` in float32 from SciPy's products, which it counts."""

    def __init__(self, matrix: sparse.csr_array, dictionary: sparse.csr_array) -> None:
        super().__init__(np.dtype(np.float32), matrix.shape)
        # Dividing would give float64, and SciPy would then convert X again for every product.
        mix = 0.5 * (sparse.eye_array(matrix.shape[0], dtype=np.float32, format="csr") + dictionary)
        self._matrix, self._transpose_rows = matrix, matrix.T.tocsr()
        self._mix, self._mix_transposed = mix, mix.T.tocsr()
        self.products = 0

    def _matmat(self, x: np.ndarray) -> np.ndarray:
        return self._apply(self._matrix, x)

    def _rmatmat(self, x: np.ndarray) -> np.ndarray:
        return self._apply(self._transpose_rows, x)

    _matvec, _rmatvec = _matmat, _rmatmat

    def _apply(self, matrix: sparse.csr_array, x: np.ndarray) -> np.ndarray:
        self.products += x.size // len(x)
        x = x.astype(np.float32, copy=False)
        if x.size == len(x):
            x = x.ravel()
        return self._mix @ (matrix @ (self._mix_transposed @ x))

    def residual(self, U: np.ndarray, S: np.ndarray, V: np.ndarray) -> float:
        """Return the largest residual of some triplets."""
        sides = (self.matmat(V) - U * S, self.rmatmat(U) - V * S)
        return float(relative(np.linalg.norm(sides, axis=1).max(axis=0), S).max())

    def trial(self, setting: str, solve: Callable[[], Any]) -> Trial:
        """Time a solver that returns ``U, S, V^T``."""
        self.products = 0
        seconds, (U, S, Vt) = timed(solve)
        trial = Trial(setting, seconds, self.products, self.residual(U, S, Vt.T))
        log.info("%s: %.1f s, %d products, residual %.1e", *trial)
        return trial


def arpack(operator: SciPyOperator, rank: int, tol: float) -> Iterator[Trial]:
    """SciPy squares its tolerance for ARPACK, whose test is then exactly our residual."""
    yield _svds("arpack", operator, rank, math.sqrt(tol))


def propack(operator: SciPyOperator, rank: int, tol: float) -> Iterator[Trial]:
    """Loosen the tolerance until the residual is missed, or tighten it until it is met."""
    setting = math.sqrt(tol)
    yield (trial := _svds("propack", operator, rank, setting))
    met = trial.residual <= tol
    while (trial.residual <= tol) == met:
        setting *= _STEP if met else 1 / _STEP
        yield (trial := _svds("propack", operator, rank, setting))


def randomized(operator: SciPyOperator, rank: int, tol: float) -> Iterator[Trial]:
    """Raise the power iterations to where the residuals so far point, until they suffice.

    The subspace is twice the rank, since the default ten extra columns leave the last triplets
    almost no gap on a spectrum as flat as that of text.
    """
    # The public function refuses an operator.
    from sklearn.utils.extmath import _randomized_svd

    def run(iterations: int) -> Trial:
        settings = {"n_iter": iterations, "n_oversamples": rank, "random_state": 0}
        solve = partial(_randomized_svd, operator, rank, transpose=False, **settings)
        return operator.trial(f"n_iter={iterations}, n_oversamples={rank}", solve)

    iterations, more = 5, 2
    yield (trial := run(iterations))
    while trial.residual > tol:
        iterations, before = iterations + more, trial.residual
        yield (trial := run(iterations))
        rate = max(math.log(before / trial.residual) / more, 0.1)
        more = math.ceil(math.log(trial.residual / tol) / rate)


PEERS = {"arpack": arpack, "propack": propack, "randomized": randomized}


def _svds(solver: str, operator: SciPyOperator, rank: int, tol: float) -> Trial:
    start = np.random.default_rng(0).standard_normal(operator.shape[0]).astype(np.float32)
    solve = partial(svds, operator, rank, tol=tol, v0=start, solver=solver)
    return operator.trial(f"tol={tol:.2g}", solve)
