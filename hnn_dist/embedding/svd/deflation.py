"""Whether Lanczos has missed a singular value, which small residuals do not show.

A block holds at most ``width`` directions of a cluster that the tolerance does not resolve. Each
of them is a good triplet, and the rest of the cluster is never seen. It is still there in
``A (I - V V^T)``, where a fresh random start finds it.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from hnn_dist.embedding.svd.bidiagonal import Bidiagonalization
from hnn_dist.embedding.svd.orthogonal import orthonormalize

_WIDTH, _CAPACITY, _LEAST_STEPS = 16, 128, 4


def misses_a_value(
    bases: Bidiagonalization, values: np.ndarray, residuals: np.ndarray, tol: float
) -> bool:
    """Say whether the deflated operator has a singular value above the last of ``values``.

    ``bases`` starts with their Ritz vectors. The search takes half the steps that the solve took,
    since a value shows long before it converges, and is made only if a cluster could hide one.
    """
    scales = np.maximum(values, 1e-3 * values[0])
    bar = values[-1] + max(tol, 1e-12) * scales[-1]
    errors = residuals * scales + 10 * np.finfo(bases.dtype).eps * values[0]
    if len(values) <= bases.width or not _has_cluster(values, errors, bases.width // 2, bar):
        return False
    space, (*whole, last) = bases.operator.right, bases.right
    wanted = np.arange(bases.width) < len(values) - len(whole) * bases.width
    found = [*whole, space.combine([last], np.diag(wanted))]
    seed = bases.seed + bases.products
    noise = space.random(_WIDTH, bases.dtype, seed)
    front = orthonormalize(space, noise, found, seed=seed + 1).orthonormal
    probe = Bidiagonalization(bases.operator, front, seed, deflated=found)
    taken = (bases.products - 2 * bases.size) // (2 * bases.width)  # less those for the residuals
    for _ in range(max(taken // 2, _LEAST_STEPS)):
        probe.extend()
        ritz = probe.ritz(2 * _WIDTH)
        if missed := bool(ritz.values[0] > bar):
            break
        if probe.size == _CAPACITY:
            probe.restart(ritz, 2 * _WIDTH)
    bases.products += probe.products
    return missed


def _has_cluster(values: np.ndarray, errors: np.ndarray, count: int, bar: float) -> bool:
    """Say whether some ``count`` values above ``bar`` have not been told apart.

    A vector that mixes those of several values has an error of about their spread. And to converge
    on the last value, the solver has resolved any that lie about as far from it as from each other.
    """
    top, bottom = values[: len(values) - count + 1], values[count - 1 :]
    unresolved = top - bottom <= 20 * sliding_window_view(errors, count).max(axis=1)
    return bool((unresolved & (bottom - bar > 4 * (top - bottom))).any())
