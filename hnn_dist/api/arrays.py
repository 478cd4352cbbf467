"""Checks of the arrays that users pass in."""

from typing import Any

import numpy as np

from hnn_dist.errors import InputError
from hnn_dist.kernels.arrays import to_host


def as_vectors(name: str, array: Any, client: Any = None, *, directions: bool) -> np.ndarray:
    """Return a NumPy, CuPy, Dask or SciPy sparse matrix as a checked float32 array of our own.

    With ``directions``, a zero row is refused, because it has no cosine.
    """
    if hasattr(array, "__dask_graph__"):
        array = array.compute(scheduler=client)
    if hasattr(array, "toarray"):
        array = array.toarray()
    try:
        with np.errstate(over="ignore"):
            vectors = to_host(array).astype(np.float32, order="C", casting="same_kind")
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be a matrix of real numbers ({error})") from None
    if vectors.ndim != 2 or not vectors.size:
        raise InputError(f"{name} must have one vector a row, not the shape {vectors.shape}")
    if not (finite := np.isfinite(vectors).all(axis=1)).all():
        raise InputError(f"row {finite.argmin()} of {name} holds NaN or infinity: remove it")
    if directions and not (nonzero := vectors.any(axis=1)).all():
        raise InputError(f"row {nonzero.argmin()} of {name} is zero and has no cosine: remove it")
    return vectors


def as_pairs(pairs: Any, sources: int, targets: int) -> np.ndarray:
    """Return a seed dictionary as distinct (source row, target row) pairs, in their order."""
    pairs = to_host(pairs)
    if pairs.ndim != 2 or pairs.shape[1] != 2 or not len(pairs) or pairs.dtype.kind not in "iu":
        raise InputError("pairs must be integers of shape (p, 2): a source row and a target row")
    outside = ((pairs < 0) | (pairs >= (sources, targets))).any(axis=1)
    if outside.any():
        raise InputError(
            f"pair {pairs[outside.argmax()].tolist()} is outside the {sources} sources "
            f"and {targets} targets"
        )
    return pairs[np.sort(np.unique(pairs, axis=0, return_index=True)[1])].astype(np.int64)
