"""Translation invariance for a sparse 3-mode tensor, as section 5 of the TI-LSA paper proposes.

With a dictionary ``D_n`` for each mode, a tensor ``T`` has eight translations: each mode is
multiplied by its dictionary, or is not. As with a matrix, the model that is closest to all eight
is the one closest to their mean,

    T~ = T x_1 (I + D_1) / 2 x_2 (I + D_2) / 2 x_3 (I + D_3) / 2,

which is never formed. The model is Tucker's, found by higher-order orthogonal iteration: each
factor in turn becomes the leading singular vectors of ``T~`` projected on the other two.
"""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import linalg, sparse

from hnn_dist.embedding.svd.lanczos import lanczos_svd
from hnn_dist.embedding.svd.sharded import InvariantMatrix, averaged
from hnn_dist.errors import ConvergenceWarning, InputError

MODES = range(3)
_LANCZOS_TOL = 1e-6


@dataclass(frozen=True)
class Tucker:
    """``T~ ~ core x_1 factors[0] x_2 factors[1] x_3 factors[2]``.

    Attributes
    ----------
    factors : three arrays with orthonormal columns
        A row is the embedding of one index of the mode.
    norms : tuple of float
        The core's Frobenius norm after each sweep. The squared error is ``|T~|^2`` less its square.
    converged : bool
        Whether the last sweep raised that norm by at most ``tol`` of itself.
    """

    core: np.ndarray
    factors: tuple[np.ndarray, ...]
    norms: tuple[float, ...]
    converged: bool


def decompose_tensor(
    indices: np.ndarray,
    values: np.ndarray,
    shape: Sequence[int],
    maps: Sequence[Any] = (None, None, None),
    *,
    rank: int | Sequence[int],
    tol: float = 1e-5,
    max_sweeps: int | None = None,
    seed: int = 0,
) -> Tucker:
    """Find a translation-invariant Tucker decomposition of a sparse 3-mode tensor.

    It runs in this process. A sweep takes time in proportion to ``nonzeros * rank^2``, and memory
    to ``max(shape) * rank^2``. Like any method for this problem, it finds a local optimum.

    Parameters
    ----------
    indices, values : arrays of shapes (nonzeros, 3) and (nonzeros,)
        The entries. Those with the same indices add up.
    maps : three square sparse or dense matrices, or None
        Each mode's dictionary, used as it is. None is the identity.
    rank : int, or one for each mode

    Warns
    -----
    ConvergenceWarning
        If the core's norm still rises by more than ``tol`` after ``max_sweeps``. Without that
        limit the sweeps go on until it does not: the norm is bounded, so they end.
    """
    indices, values = np.asarray(indices), np.asarray(values, np.float64)
    ranks = [int(each) for each in np.broadcast_to(rank, np.shape(rank) or 3)]
    _check(indices, values, shape, maps, ranks)
    averages = [averaged(dictionary, size) for dictionary, size in zip(maps, shape, strict=True)]

    def leading(matrix: Any, mode: int) -> np.ndarray:
        return lanczos_svd(matrix, ranks[mode], tol=_LANCZOS_TOL, seed=seed).U

    factors = []
    for mode in MODES:
        unfolding = _unfolding(indices, values, shape[mode], mode, ranks[mode])
        factors.append(leading(InvariantMatrix.of(unfolding, maps[mode]).alone(), mode))
    norms: list[float] = []
    converged = False
    limit = np.inf if max_sweeps is None else max(max_sweeps, 1)
    while not converged and len(norms) < limit:
        for mode in MODES:
            translated = [average.T @ u for average, u in zip(averages, factors, strict=True)]
            projected = averages[mode] @ _project(indices, values, translated, mode)
            factors[mode] = leading(projected, mode)
        core = (projected.T @ factors[2]).reshape(ranks)
        norms.append(float(linalg.norm(core.ravel())))  # BLAS scales before it squares
        converged = len(norms) > 1 and norms[-1] - norms[-2] <= tol * norms[-1]
    if not converged:
        message = f"the tensor decomposition has not converged after {len(norms)} sweeps"
        warnings.warn(f"{message}: raise max_sweeps or tol", ConvergenceWarning, stacklevel=2)
    return Tucker(core, tuple(factors), tuple(norms), converged)


def _unfolding(indices: np.ndarray, values: np.ndarray, size: int, mode: int, rank: int) -> Any:
    """Return the fibres along one mode as columns: those with an entry, and at least ``rank``."""
    fibres, columns = np.unique(np.delete(indices, mode, axis=1), axis=0, return_inverse=True)
    shape = size, max(len(fibres), rank)
    return sparse.csr_array((values, (indices[:, mode], columns.ravel())), shape)


def _project(
    indices: np.ndarray, values: np.ndarray, factors: Sequence[np.ndarray], mode: int
) -> np.ndarray:
    """Multiply the other two modes by their factors, and unfold the result along ``mode``."""
    first, second = (other for other in MODES if other != mode)
    size, left, right = len(factors[mode]), factors[first], factors[second]
    result = np.empty((size, left.shape[1], right.shape[1]))
    where = indices[:, mode], indices[:, second]
    for column, vector in enumerate(left.T):
        weighted = values * vector[indices[:, first]]
        result[:, column] = sparse.coo_array((weighted, where), (size, len(right))) @ right
    return result.reshape(size, -1)


def _check(
    indices: np.ndarray,
    values: np.ndarray,
    shape: Sequence[int],
    maps: Sequence[Any],
    ranks: Sequence[int],
) -> None:
    if not len(shape) == len(maps) == len(ranks) == 3:
        raise InputError("shape, maps and a sequence of ranks need one entry for each of 3 modes")
    if indices.dtype.kind not in "iu" or values.ndim != 1 or indices.shape != (len(values), 3):
        raise InputError("indices must be integers with a row of 3 for each of values")
    if not np.isfinite(values).all() or ((indices < 0) | (indices >= np.array(shape))).any():
        raise InputError(f"values must be finite, and indices within the shape {tuple(shape)}")
    for mode, (size, dictionary, rank) in enumerate(zip(shape, maps, ranks, strict=True)):
        if dictionary is not None and np.shape(dictionary) != (size, size):
            raise InputError(f"maps[{mode}] must be {size} x {size}, not {np.shape(dictionary)}")
        if rank < 1 or rank > size or rank**2 > np.prod(ranks):
            raise InputError(
                f"the rank of mode {mode} is {rank}: it must be from 1 to the mode's size, "
                f"{size:,}, and at most the product of the other two ranks"
            )
