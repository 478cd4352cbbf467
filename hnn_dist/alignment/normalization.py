"""Normalisation of one side's vectors, before any mapping."""

from collections.abc import Callable
from functools import partial

import numpy as np

from hnn_dist.alignment.projection import Projected, Projection
from hnn_dist.kernels.arrays import Rows
from hnn_dist.kernels.geometry import Scan, evenly, scan_here

STEPS = ("unit", "center")

_FILLER = 1000  # times the median length: such a row would rule any sum that it entered


def parse_steps(text: str) -> str:
    """Check the value of ``--normalize`` and return it in its plain form."""
    if not isinstance(text, str):
        raise TypeError("give text such as 'unit,center,unit'")
    steps = [step.strip() for step in text.lower().replace("centre", "center").split(",")]
    if steps not in (["auto"], ["none"]) and not all(step in STEPS for step in steps):
        raise ValueError("use 'auto', 'none', or 'unit' and 'center' joined by commas")
    return ",".join(steps)


def fit_normalization(steps: str, rows: Rows, scan: Scan = scan_here) -> Projection:
    """Return the projection for steps such as ``"unit,center,unit"``.

    A centre is the mean of all rows after the steps before it. ``scan`` reads them.
    """
    projection = Projection()
    for step in [] if steps == "none" else steps.split(","):
        mean = _mean(Projected(rows, projection), scan) if step == "center" else None
        projection = projection.then(step, mean)
    return projection


def of_usual_length(side: Rows) -> Callable[[np.ndarray], np.ndarray]:
    """Return a test that some rows of ``side`` are not fill values, or otherwise far too long."""
    most = _FILLER * np.median(_lengths(side[evenly(side.shape[0], 127)])) or np.inf
    return partial(_no_longer_than, most)


def _lengths(rows: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("ij,ij->i", rows, rows, dtype=np.float64))


def _no_longer_than(most: float, rows: np.ndarray) -> np.ndarray:
    return _lengths(rows) <= most


def _mean(side: Rows, scan: Scan) -> np.ndarray:
    totals, counts = zip(*scan(partial(_sum, of_usual_length(side)), side), strict=True)
    return np.sum(totals, axis=0) / sum(counts)


def _sum(usual: Callable[[np.ndarray], np.ndarray], rows: np.ndarray) -> tuple[np.ndarray, int]:
    kept = usual(rows)
    return (rows if kept.all() else rows[kept]).sum(axis=0, dtype=np.float64), kept.sum()
