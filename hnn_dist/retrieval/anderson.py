"""Anderson acceleration of Sinkhorn's iteration ``bias <- bias + step(bias)``."""

from dataclasses import dataclass

import numpy as np

from hnn_dist.retrieval.balance import Imbalance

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


def accelerate(history: History, bias: np.ndarray, found: Imbalance) -> tuple[np.ndarray, History]:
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
    steps = np.stack(history.steps)
    mix = _shortest_mix(steps * np.sqrt(found.wanted))
    return mix @ np.stack(history.points) + mix @ steps, history


def _shortest_mix(steps: np.ndarray) -> np.ndarray:
    """Return the weights, summing to 1, of the shortest combination of some rows."""
    changes = steps[:-1] - steps[-1]
    gram = changes @ changes.T
    # The ridge keeps nearly dependent steps from sending the mix far away.
    ridge = np.diag(RIDGE * (np.diag(gram) + steps[-1] @ steps[-1]) + np.finfo(float).tiny)
    earlier = np.linalg.solve(gram + ridge, -changes @ steps[-1])
    return np.append(earlier, 1 - earlier.sum())
