"""The tile contract on tensor cores, with the plain CuPy kernels to fall back on."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from hnn_dist.kernels.arrays import Array, module_of
from hnn_dist.kernels.gpu import selfcheck
from hnn_dist.kernels.gpu.launch import LaunchError, pair_products
from hnn_dist.kernels.gpu.panels import Paneled, PanelLayout, make_panels
from hnn_dist.kernels.gpu.reductions import Reductions
from hnn_dist.kernels.gpu.shapes import AMPERE, GROUP, Program
from hnn_dist.kernels.tiles import Packed, SampleSpec, Swept, TileKernels, slices

T = TypeVar("T")

log = logging.getLogger("hnn_dist.kernels.gpu")

# With so few columns for each one wanted, the best groups would be half of the matrix.
NARROW = 2 * GROUP

# What has failed in this process, and why. It is not tried again.
failures: dict[tuple[str, PanelLayout], str] = {}


@dataclass(frozen=True)
class FusedKernels(TileKernels):
    """Kernels that never write a tile to memory, for ``"half"`` and ``"single"`` precision.

    Both accumulate in float32. ``top_k`` ranks its candidates and gives its values in float32
    under either. Where poor normalisers would crowd a sample, its threshold is raised.
    """

    @property
    def normalises(self) -> bool:
        return False

    def packed_bytes(self, count: int, dimension: int) -> int:
        layout = PanelLayout(dimension, self.precision == "single")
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

    def sweep(
        self,
        rows: Packed,
        columns: Packed,
        offset: Array,
        scale: float,
        weights: Array,
        *,
        log_normalizers: Array | None = None,
        kept: Array | None = None,
        draw: SampleSpec | None = None,
        k: int = 0,
    ) -> Swept:
        def fused(reductions: Reductions) -> Swept:
            known = (
                self.log_sum_exp(rows, columns, offset, scale)
                if log_normalizers is None
                else log_normalizers
            )
            return reductions.sweep(offset, scale, weights, known, draw, k)

        return self._fused("sample" if draw else "mass", rows, columns, fused) or super().sweep(
            rows, columns, offset, scale, weights,
            log_normalizers=log_normalizers, kept=kept, draw=draw, k=k,
        )  # fmt: skip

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
        result = self._fused("sum", rows, columns, lambda r: r.top_k(offset, k, scale))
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

        result = self._fused("search", rows, columns, fused)
        return super().pair_products(rows, columns, indices) if result is None else result

    def _fused(
        self, program: Program, rows: Packed, columns: Packed, work: Callable[[Reductions], T]
    ) -> T | None:
        def fused(a: Paneled, b: Paneled) -> T:
            selfcheck.compile_all(a.layout)
            shape = selfcheck.working_shape(program, a.layout)
            return work(Reductions(a, b, shape, self.workspace))

        return unless_failing(program, rows, columns, fused)


def unless_failing(
    name: str, rows: Packed, columns: Packed, work: Callable[[Paneled, Paneled], T]
) -> T | None:
    """Return the result of ``work``, or None if the plain kernel has to stand in."""
    if not (isinstance(rows, Paneled) and isinstance(columns, Paneled)):
        return None
    if selfcheck.generation() < AMPERE or (name, rows.layout) in failures:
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
