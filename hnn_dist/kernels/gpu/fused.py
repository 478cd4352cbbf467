"""The tile contract on tensor cores, with the plain CuPy kernels to fall back on."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import TypeVar

import numpy as np

from hnn_dist.kernels.arrays import Array, module_for, module_of, to_host
from hnn_dist.kernels.gpu.launch import LaunchError, pair_products
from hnn_dist.kernels.gpu.panels import Layout, Paneled, make_panels
from hnn_dist.kernels.gpu.reductions import Reductions
from hnn_dist.kernels.gpu.shapes import GROUP, TileShape, shapes_for
from hnn_dist.kernels.tiles import Draw, Packed, SparseRows, TileKernels, slices

T = TypeVar("T")

log = logging.getLogger("hnn_dist.kernels.gpu")

# With so few columns for each one wanted, the best groups would be half of the matrix.
NARROW = 2 * GROUP

# What has failed in this process, and why. It is not tried again.
failures: dict[tuple[str, Layout], str] = {}


@dataclass(frozen=True)
class FusedKernels(TileKernels):
    """Kernels that never write a tile to memory, for ``"half"`` and ``"single"`` precision.

    Both accumulate in float32. ``top_k`` ranks its candidates and gives its values in float32
    under either. The weights of ``column_mass`` must not be negative.
    """

    def packed_bytes(self, count: int, dimension: int) -> int:
        layout = Layout(dimension, self.precision == "single")
        return super().packed_bytes(count, dimension) + layout.panel_bytes(count)

    def kept_bytes(self, rows: int, columns: int) -> None:
        """Tensor cores compute a tile faster than memory could deliver it."""
        return

    def pack(self, vectors: Array) -> Packed:
        plain = super().pack(vectors)
        if not plain.vectors.size:
            return plain
        return make_panels(plain.vectors, self.precision == "single", self.workspace)

    def log_sum_exp(self, rows: Packed, columns: Packed, offset: Array, scale: float) -> Array:
        result = self._fused("sum", rows, columns, lambda r: r.log_sum_exp(offset, scale))
        return super().log_sum_exp(rows, columns, offset, scale) if result is None else result

    def column_mass(
        self,
        rows: Packed,
        columns: Packed,
        offset: Array,
        scale: float,
        weights: Array,
        *,
        kept: Array | None = None,
        draw: Draw | None = None,
    ) -> tuple[Array, SparseRows | None]:
        def fused(reductions: Reductions) -> tuple[Array, SparseRows | None]:
            normaliser = reductions.log_sum_exp(offset, scale)
            mass = reductions.column_mass(offset, scale, weights, normaliser)
            return mass, draw and reductions.sample(offset, scale, normaliser, draw)

        return self._fused("sample" if draw else "mass", rows, columns, fused) or (
            super().column_mass(rows, columns, offset, scale, weights, kept=kept, draw=draw)
        )

    def top_k(self, rows: Packed, columns: Packed, offset: Array, k: int) -> tuple[Array, Array]:
        def fused(reductions: Reductions) -> tuple[Array, ...]:
            if len(columns) <= NARROW * k:
                return reductions.narrow_top_k(offset, k)
            return reductions.top_k(offset, k)

        result = self._fused("search", rows, columns, fused)
        return (result[0], result[1]) if result else super().top_k(rows, columns, offset, k)

    def top_k_and_log_sum_exp(
        self, rows: Packed, columns: Packed, offset: Array, k: int, scale: float
    ) -> tuple[Array, Array, Array]:
        result = self._fused("search and sum", rows, columns, lambda r: r.top_k(offset, k, scale))
        if result is None:
            return super().top_k_and_log_sum_exp(rows, columns, offset, k, scale)
        return result[0], result[1], result[2]

    def pair_products(self, rows: Packed, columns: Packed, indices: Array) -> Array:
        def fused(_: Reductions) -> Array:
            xp = module_of(indices)
            result = xp.empty(indices.shape, dtype=np.float32)
            for band in slices(len(rows), self.workspace // (16 * indices.shape[1])):
                owners = xp.arange(band.start, band.stop)[:, None]
                # A program would read outside the array where NumPy counts from the end.
                result[band] = pair_products(rows, columns, owners, indices[band] % len(columns))
            return result

        result = self._fused("pairs", rows, columns, fused)
        return super().pair_products(rows, columns, indices) if result is None else result

    def _fused(
        self, name: str, rows: Packed, columns: Packed, work: Callable[[Reductions], T]
    ) -> T | None:
        def fused(a: Paneled, b: Paneled) -> T:
            return work(Reductions(a, b, working_shape(a.layout), self.workspace))

        return unless_failing(name, rows, columns, fused)


def unless_failing(
    name: str, rows: Packed, columns: Packed, work: Callable[[Paneled, Paneled], T]
) -> T | None:
    """Return the result of ``work``, or None if the plain kernel has to stand in."""
    if not (isinstance(rows, Paneled) and isinstance(columns, Paneled)):
        return None
    if (name, rows.layout) in failures:
        return None
    try:
        return work(rows, columns)
    except LaunchError as error:
        if str(error) not in failures.values():
            log.warning(
                "a fused GPU kernel is unavailable (%s); plain CuPy takes its place and is many "
                "times slower. Every worker needs Triton 3.6 or later, a C compiler and Python's "
                "headers",
                error,
            )
        failures[name, rows.layout] = str(error)
        return None


@cache
def working_shape(layout: Layout) -> TileShape:
    """Return the first tile shape that compiles, fits this GPU and gives the right answer."""
    generation = int(module_for("cuda").cuda.Device().compute_capability) // 10
    *preferred, last = shapes_for(layout, generation)
    for shape in preferred:
        try:
            return _checked(layout, shape)
        except LaunchError as error:
            log.info("the tile shape %s is unusable: %s", shape, error)
    return _checked(layout, last)


def _checked(layout: Layout, shape: TileShape) -> TileShape:
    """Compare one small sweep with NumPy, since a compiler's mistake would otherwise be silent."""
    xp = module_for("cuda")
    size = (shape.rows + shape.columns + 3, layout.dimension)
    vectors = np.random.default_rng(0).standard_normal(size, dtype=np.float32)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    sides = vectors[: shape.rows], vectors[shape.rows :]
    offset = np.linspace(-1, 1, len(sides[1]))
    expected = np.log(np.exp(10 * sides[0].astype(np.float64) @ sides[1].T + offset).sum(axis=1))
    rows, columns = (make_panels(xp.asarray(side), layout.split, 1 << 24) for side in sides)
    found = Reductions(rows, columns, shape, 1 << 24).log_sum_exp(xp.asarray(offset), 10.0)
    error = np.abs(to_host(found) - expected).max()
    if not error < (2e-4 if layout.split else 2e-2):
        raise LaunchError(f"the compiled program is wrong by {error:.1g}")
    return shape
