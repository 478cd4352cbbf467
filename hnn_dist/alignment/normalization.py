"""Normalisation of one side's vectors, before any mapping."""

from collections.abc import Callable

import numpy as np

from hnn_dist.alignment.projection import Projection

STEPS = ("unit", "center")


def parse_steps(text: str) -> str:
    """Check the value of ``--normalize`` and return it in its plain form."""
    if not isinstance(text, str):
        raise TypeError("give text such as 'unit,center,unit'")
    steps = [step.strip() for step in text.lower().replace("centre", "center").split(",")]
    if steps not in (["auto"], ["none"]) and not all(step in STEPS for step in steps):
        raise ValueError("use 'auto', 'none', or 'unit' and 'center' joined by commas")
    return ",".join(steps)


def fit_normalization(steps: str, mean_of: Callable[[Projection], np.ndarray]) -> Projection:
    """Return the projection for steps such as ``"unit,center,unit"``.

    ``mean_of(projection)`` is the mean of all of the side's vectors after that projection.
    """
    projection = Projection()
    for step in [] if steps == "none" else steps.split(","):
        projection = projection.then(step, mean_of(projection) if step == "center" else None)
    return projection
