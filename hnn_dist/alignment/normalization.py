"""Normalisation of one side's vectors, before any mapping."""

import numpy as np

from hnn_dist.alignment.projection import Projection
from hnn_dist.kernels.arrays import Rows
from hnn_dist.kernels.tiles import slices

STEPS = ("unit", "center")

_BAND = 2048


def parse_steps(text: str) -> str:
    """Check the value of ``--normalize`` and return it in its plain form."""
    if not isinstance(text, str):
        raise TypeError("give text such as 'unit,center,unit'")
    steps = [step.strip() for step in text.lower().replace("centre", "center").split(",")]
    if steps not in (["auto"], ["none"]) and not all(step in STEPS for step in steps):
        raise ValueError("use 'auto', 'none', or 'unit' and 'center' joined by commas")
    return ",".join(steps)


def fit_normalization(steps: str, rows: Rows) -> Projection:
    """Return the projection for steps such as ``"unit,center,unit"``.

    A centre is the mean of all rows after the steps before it. They are read a band at a time.
    """
    projection = Projection()
    for step in [] if steps == "none" else steps.split(","):
        projection = projection.then(step, _mean(rows, projection) if step == "center" else None)
    return projection


def _mean(rows: Rows, projection: Projection) -> np.ndarray:
    bands = slices(rows.shape[0], _BAND)
    sums = [projection.apply(rows[band]).sum(axis=0, dtype=np.float64) for band in bands]
    return np.sum(sums, axis=0) / rows.shape[0]
