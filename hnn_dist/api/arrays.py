"""Checks of the arrays that users pass in."""

from typing import Any

import numpy as np

from hnn_dist.errors import InputError
from hnn_dist.kernels.arrays import to_host
from hnn_dist.operators.distance.geometry import evenly


def as_vectors(name: str, array: Any, client: Any = None, *, directions: bool) -> np.ndarray:
    """Return a NumPy, CuPy, Dask or SciPy sparse matrix as a checked float32 array of our own.

    With ``directions``, a zero row is refused, because it has no cosine.
    """
    given = _dense(name, array, client)
    vectors = _checked(name, given, directions)
    if not vectors.size:
        raise InputError(f"{name} must have one vector a row, not the shape {vectors.shape}")
    rows = evenly(len(given), 256)
    some = given[rows].astype(np.float64)
    if np.abs(some - vectors[rows]).sum() > 0.1 * np.abs(some - some[0]).sum() > 0:
        raise InputError(
            f"{name} differ by less than float32 can hold: subtract any common mean from both "
            "sides, and scale them to a size near 1"
        )
    return vectors


def as_queries(array: Any, dimension: int, client: Any = None, *, directions: bool) -> np.ndarray:
    """Like :func:`as_vectors`, for any number of vectors: a matrix, one vector alone, or none."""
    given = _dense("queries", array, client)
    if given.ndim == 1:
        given = given[None] if len(given) else given.reshape(0, dimension)
    if given.ndim == 2 and given.shape[1] != dimension:
        raise InputError(f"queries have {given.shape[1]} dimensions; the model takes {dimension}")
    return _checked("queries", given, directions)


def _dense(name: str, array: Any, client: Any) -> np.ndarray:
    if hasattr(array, "__dask_graph__"):
        array = array.compute(scheduler=client)
    try:
        return to_host(array.toarray() if hasattr(array, "toarray") else array)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be a matrix of real numbers ({error})") from None


def _checked(name: str, given: np.ndarray, directions: bool) -> np.ndarray:
    if not np.can_cast(given.dtype, np.float32, "same_kind"):
        raise InputError(f"{name} must be a matrix of real numbers, not of {given.dtype}")
    if given.ndim != 2:
        raise InputError(f"{name} must have one vector a row, not the shape {given.shape}")
    with np.errstate(over="ignore"):
        vectors = given.astype(np.float32, order="C")
    peaks = np.maximum(vectors.max(axis=1, initial=0), -vectors.min(axis=1, initial=0))
    if not (finite := np.isfinite(peaks)).all():
        raise InputError(
            f"row {finite.argmin()} of {name} holds NaN, infinity or a number too large for "
            "float32: remove it, or scale the vectors down"
        )
    if directions and (zero := peaks < np.finfo(np.float32).tiny).any():
        raise InputError(
            f"row {zero.argmax()} of {name} is zero, or too small for float32, and has no cosine: "
            "remove it, or scale the vectors up"
        )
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
