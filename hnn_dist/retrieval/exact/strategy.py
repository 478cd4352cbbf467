"""What is decided about a distance matrix before any task runs. None of it needs a cluster."""

import logging
import math
from dataclasses import replace

from dask.utils import format_bytes

from hnn_dist.cluster.resources import Resources
from hnn_dist.errors import InputError
from hnn_dist.kernels.geometry import Geometry
from hnn_dist.kernels.select import choose_kernels
from hnn_dist.kernels.tiles import Precision, TileKernels
from hnn_dist.retrieval.exact.layout import Demand
from hnn_dist.settings import Settings

log = logging.getLogger("hnn_dist")

# Below this many pairs a pass takes milliseconds, and half precision would save none of them.
PAIRS_FOR_HALF = 10**7
# Below this many, a pass is quicker than forming a team for the rounds on a sketch.
_PAIRS_FOR_SKETCH = 10**6
# Packing the targets again costs a task as much as this many of its rows.
_ROWS_FOR_ROUGH = 1024


class Strategy:
    """The precision, kernels and layout for ``size``: m sources, n targets and their dimension.

    ``k`` is the longest list that a search will be asked for. A job that cannot fit is refused.
    """

    def __init__(
        self,
        cluster: Resources,
        size: tuple[int, int, int],
        geometry: Geometry,
        settings: Settings,
        k: int = 10,
    ) -> None:
        m, n, dimension = size
        self.cluster, self.size, self.settings, self.geometry = cluster, size, settings, geometry
        self.precision = _choose_precision(geometry, settings, cluster.device, size)
        self.noise = geometry.noise(self.precision, cluster.device, dimension)
        kernels = choose_kernels(cluster.device, self.precision, 0)
        demand = Demand(*size, min(k, n), settings, cluster, kernels)
        self.layout = layout = demand.layout()
        self.kernels = choose_kernels(cluster.device, self.precision, layout.workspace)
        self.blocks = math.ceil(m / layout.block_rows)
        large = settings.approximate or m * n >= _PAIRS_FOR_SKETCH
        self.favours_sketch = layout.fits_sketch and large

        solver = settings.solver if settings.method == "hnn" else None
        if solver == "sketch" and not layout.fits_sketch:
            raise InputError("--solver sketch needs more --memory; --solver anderson does not")
        needed = layout.peak_bytes + 2 * 8 * min(demand.blocks(layout) * layout.block_rows, m) * n
        if solver == "primal" and not (needed <= cluster.memory and layout.holds_sources):
            raise InputError(
                f"--solver primal holds the whole {m:,} x {n:,} plan, about {format_bytes(needed)} "
                "a worker: raise --memory, lower --max-words or use --solver auto"
            )

    def rough_kernels(self, epsilon: float, aim: float) -> TileKernels | None:
        """Return half precision for an early pass of a solve in single, if it will do and pays."""
        (_, n, dimension), layout, cluster = self.size, self.layout, self.cluster
        if (self.settings.precision, self.precision) != ("auto", "single") or layout.keeps_tiles:
            return None
        half = choose_kernels(cluster.device, "half", layout.workspace)
        copies = cluster.threads * half.packed_bytes(n + layout.block_rows, dimension)
        early = replace(self.settings, epsilon=epsilon, tol=aim)
        pays = layout.block_rows >= _ROWS_FOR_ROUGH and layout.peak_bytes + copies <= cluster.memory
        will_do = self.geometry.resolves(early, "half", cluster.device, dimension)
        return half if pays and will_do else None


def _choose_precision(
    geometry: Geometry, settings: Settings, device: str, size: tuple[int, int, int]
) -> Precision:
    m, n, dimension = size
    if settings.precision == "auto":
        large = m * n >= PAIRS_FOR_HALF and settings.solver != "primal"
        narrow: list[Precision] = ["half", "single"] if large else ["single"]
        enough = (each for each in narrow if geometry.resolves(settings, each, device, dimension))
        return next(enough, "double")
    if not geometry.resolves(settings, settings.precision, device, dimension):
        log.warning(
            "--precision %s does not resolve these distances: near targets may swap places, and "
            "a plan may be further from --tol than is reported",
            settings.precision,
        )
    return settings.precision
