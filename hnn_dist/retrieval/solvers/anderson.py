"""Anderson acceleration of Sinkhorn's iteration ``bias <- bias + step(bias)``."""

from dataclasses import dataclass

import numpy as np

from hnn_dist.kernels.arrays import Array, module_of, to_host
from hnn_dist.retrieval.solvers.balance import Imbalance

MEMORY = 10
RIDGE = 1e-6
SETBACK = 2.0
"""A point whose error is this many times the best so far is given up."""


@dataclass(frozen=True)
class History:
    """The last few points, with their steps and errors."""

    points: tuple[np.ndarray, ...] = ()
    steps: tuple[np.ndarray, ...] = ()
    errors: tuple[float, ...] = ()


def accelerate(history: History, bias: Array, found: Imbalance) -> tuple[Array, History]:
    """Return the next bias to evaluate, and the history to pass with its result."""
    if len(history.errors) > 1 and not found.error <= SETBACK * min(history.errors):
        # A plain step never increases the error, so take one from the best point and start over.
        best = int(np.argmin(history.errors))
        point, step = history.points[best], history.steps[best]
        return point + step, History((point,), (step,), (history.errors[best],))
    history = History(
        (*history.points[-MEMORY:], bias),
        (*history.steps[-MEMORY:], found.step),
        (*history.errors[-MEMORY:], found.error),
    )
    xp = module_of(bias)
    changes = xp.stack(history.steps)
    changes[:-1] -= found.step
    changes *= xp.sqrt(found.wanted)
    mix = _shortest_mix(to_host(changes @ changes.T)).tolist()
    moves = zip(mix, history.points, history.steps, strict=True)
    return sum(share * (point + step) for share, point, step in moves), history


def _shortest_mix(products: np.ndarray) -> np.ndarray:
    """Return the weights, summing to 1, of the shortest combination of some steps.

    ``products`` is the Gram matrix of each earlier step less the last, and of the last itself.
    """
    gram = products[:-1, :-1]
    # The ridge keeps nearly dependent steps from sending the mix far away.
    ridge = np.diag(RIDGE * (np.diag(gram) + products[-1, -1]) + np.finfo(float).tiny)
    earlier = np.linalg.solve(gram + ridge, -products[:-1, -1])
    return np.append(earlier, 1 - earlier.sum())
