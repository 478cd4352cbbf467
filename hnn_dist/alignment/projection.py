"""A fitted transformation of one side's vectors, and the fitting of its normalisation.

Normalisation and every mapping are stored as a :class:`Projection`: a chain of row-wise steps.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from operator import getitem
from typing import Any

import numpy as np

from hnn_dist.csr import to_dense
from hnn_dist.errors import InputError
from hnn_dist.kernels.arrays import Array, module_of, on_device
from hnn_dist.kernels.geometry import Read, Scan, evenly, lengths, scan_here, unit

_MAX_LENGTH_RATIO = 1000  # to the median length: a longer row would dominate any sum

INLIER_SAMPLE = 127
"""The rows whose median length decides which are inliers."""

_OPERATIONS = {
    "unit": lambda rows, _: unit(rows),
    "center": lambda rows, mean: to_dense(rows) - mean,
    "linear": lambda rows, matrix: to_dense(rows) @ matrix,
}


@dataclass(frozen=True, eq=False)
class Projection:
    """A sequence of steps, each a kind and its float32 parameters. No steps is the identity.

    The kinds are ``unit`` (scale to length 1), ``center`` (subtract a (d,) mean) and ``linear``
    (multiply by a (d, e) matrix).
    """

    steps: tuple[tuple[str, np.ndarray], ...] = ()

    def then(self, kind: str, values: np.ndarray | None = None) -> "Projection":
        """Return this projection with one more step."""
        stored = np.ascontiguousarray(() if values is None else values, dtype=np.float32)
        return Projection((*self.steps, (kind, stored)))

    def __add__(self, later: "Projection") -> "Projection":
        """Return the composition: this projection, then ``later``."""
        return Projection(self.steps + later.steps)

    def apply(self, rows: Array) -> Array:
        """Transform (count, d) vectors. The result is float32, on the same device.

        Sparse vectors stay sparse only under ``unit``.
        """
        xp = module_of(rows)
        rows = on_device(rows, xp, np.float32)
        for kind, values in self.steps:
            rows = _OPERATIONS[kind](rows, xp.asarray(values))
        return rows

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return the steps under names such as ``"01-center"``, which sort in their order."""
        return {f"{i:02}-{kind}": values for i, (kind, values) in enumerate(self.steps)}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "Projection":
        """Invert :meth:`to_arrays`."""
        projection = cls()
        for name in sorted(arrays):
            kind = name.partition("-")[2]
            if kind not in _OPERATIONS:
                raise InputError(f"the model has an unknown step {name!r}: upgrade hnn_dist")
            projection = projection.then(kind, np.asarray(arrays[name]))
        return projection


def fit_normalization(
    steps: str, rows: Any, scan: Scan = scan_here, read: Read = getitem
) -> Projection:
    """Return the projection for steps such as ``"unit,center,unit"``.

    ``center`` subtracts the mean of all inlier rows after the preceding steps. ``scan`` and
    ``read`` get at (n, d) ``rows`` that are not in memory.
    """
    projection = Projection()
    for step in [] if steps == "none" else steps.split(","):
        mean = None
        if step == "center":
            sample = projection.apply(read(rows, evenly(rows.shape[0], INLIER_SAMPLE)))
            sums = scan(partial(_sum, projection, inlier_test(sample)), rows)
            totals, counts = zip(*sums, strict=True)
            mean = np.sum(totals, axis=0) / sum(counts)
        projection = projection.then(step, mean)
    return projection


def inlier_test(side: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """Return a function that masks out rows far longer than the median row of ``side``.

    Such rows are fill values, such as 1e30 for a missing vector. The function can be pickled.
    """
    sample = side[evenly(len(side), INLIER_SAMPLE)]
    limit = _MAX_LENGTH_RATIO * np.median(lengths(sample)) or np.inf
    return partial(_no_longer_than, limit)


def _no_longer_than(limit: float, rows: np.ndarray) -> np.ndarray:
    return lengths(rows) <= limit


def _sum(
    projection: Projection, is_inlier: Callable[[np.ndarray], np.ndarray], raw: np.ndarray
) -> tuple[np.ndarray, int]:
    rows = projection.apply(raw)
    kept = is_inlier(rows)
    return (rows if kept.all() else rows[kept]).sum(axis=0, dtype=np.float64), kept.sum()
