"""What takes one side's raw vectors to the shared space: a chain of steps, applied row by row."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from hnn_dist.errors import InputError
from hnn_dist.kernels.arrays import Rows
from hnn_dist.operators.distance.geometry import unit

_OPERATIONS = {
    "unit": lambda rows, _: unit(rows),
    "center": lambda rows, mean: rows - mean,
    "linear": lambda rows, matrix: rows @ matrix,
}


@dataclass(frozen=True, eq=False)
class Projection:
    """Steps, each a kind and its float32 values. With none, vectors pass unchanged."""

    steps: tuple[tuple[str, np.ndarray], ...] = ()

    def then(self, kind: str, values: np.ndarray | None = None) -> "Projection":
        """Return this projection with one more step."""
        stored = np.ascontiguousarray(() if values is None else values, dtype=np.float32)
        return Projection((*self.steps, (kind, stored)))

    def __add__(self, later: "Projection") -> "Projection":
        """Return both projections in turn."""
        return Projection(self.steps + later.steps)

    def apply(self, rows: np.ndarray) -> np.ndarray:
        """Return raw vectors (count, d) in the shared space, as float32."""
        rows = np.asarray(rows, dtype=np.float32)
        for kind, values in self.steps:
            rows = _OPERATIONS[kind](rows, values)
        return rows

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return the steps under names such as ``"01-center"``, which sort in their order."""
        return {f"{i:02}-{kind}": values for i, (kind, values) in enumerate(self.steps)}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "Projection":
        """Rebuild what :meth:`to_arrays` gave."""
        projection = cls()
        for name in sorted(arrays):
            kind = name.partition("-")[2]
            if kind not in _OPERATIONS:
                raise InputError(f"the model has an unknown step {name!r}: upgrade hnn_dist")
            projection = projection.then(kind, np.asarray(arrays[name]))
        return projection


@dataclass(frozen=True)
class Projected:
    """Vectors that pass through a projection as they are read."""

    rows: Rows
    projection: Projection

    @property
    def shape(self) -> tuple[int, ...]:
        return self.rows.shape[0], self[:1].shape[1]

    def __getitem__(self, rows: slice | np.ndarray, /) -> np.ndarray:
        return self.projection.apply(self.rows[rows])
