"""Whether Lanczos has missed a singular value, which small residuals do not show.

A block holds at most ``width`` directions of a cluster that the tolerance does not resolve. Each
of them is a good triplet, and the rest of the cluster is never seen. It is still there in
``A (I - V V^T)``, where a fresh random start finds it.
"""

import numpy as np

from hnn_dist.tilsa.bidiagonal import Bidiagonalization
from hnn_dist.tilsa.orthogonal import orthonormalize

_WIDTH, _CAPACITY, _LEAST_STEPS = 16, 128, 4
_CLUSTER = 10
"""Values this many tolerances apart, or more, are told apart before they converge."""


def misses_a_value(bases: Bidiagonalization, values: np.ndarray, tol: float) -> bool:
    """Say whether the deflated operator has a singular value above the last of ``values``.

    ``bases`` starts with their Ritz vectors. Only a cluster that fills a block can hide a value,
    so the search is made where half a block of values is that close. It takes half the steps that
    the solve took, since a value shows long before it converges.
    """
    slack = max(tol, 1e-12) * np.maximum(values, 1e-3 * values[0])
    half, space = bases.width // 2, bases.operator.right
    if len(values) <= bases.width or not (
        (values[:-half] - values[half:] <= _CLUSTER * slack[:-half]).any()
    ):
        return False
    *whole, last = bases.right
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
        if missed := bool(ritz.values[0] > values[-1] + slack[-1]):
            break
        if probe.size == _CAPACITY:
            probe.restart(ritz, 2 * _WIDTH)
    bases.products += probe.products
    return missed
