"""What takes one side's raw vectors to the shared space: a chain of steps, applied row by row."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from hnn_dist.errors import InputError
from hnn_dist.kernels.arrays import Array, Rows, module_of
from hnn_dist.kernels.geometry import unit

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

    def apply(self, rows: Array) -> Array:
        """Return raw vectors (count, d) in the shared space, as float32 on their device."""
        xp = module_of(rows)
        rows = xp.asarray(rows, dtype=np.float32)
        for kind, values in self.steps:
            rows = _OPERATIONS[kind](rows, xp.asarray(values))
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
    """Vectors that pass through a projection as they are read, here or by a worker."""

    rows: Rows
    projection: Projection

    @property
    def shape(self) -> tuple[int, ...]:
        widths = [values.shape[1] for kind, values in self.projection.steps if kind == "linear"]
        return self.rows.shape[0], widths[-1] if widths else self.rows.shape[1]

    @property
    def function(self) -> Callable[[Array], Array]:
        return self.projection.apply

    def __getitem__(self, rows: slice | np.ndarray, /) -> np.ndarray:
        return self.projection.apply(self.rows[rows])
