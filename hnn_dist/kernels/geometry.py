"""Both metrics as inner products, and the precision that those need."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from operator import getitem
from typing import Any, NamedTuple, Self

import numpy as np

from hnn_dist.csr import in_columns, is_sparse, reduce_rows, to_dense, to_sparse, with_values
from hnn_dist.errors import InputError
from hnn_dist.kernels.arrays import SCANNED_ROWS, Array, module_of, to_host
from hnn_dist.kernels.sparse_tiles import PackedSparse, sparse_products
from hnn_dist.kernels.tiles import Precision, slices
from hnn_dist.settings import Settings

_SAMPLE = 1024
_FAR = 4  # times the median radius
_NARROW_CONE = 0.1  # the median radius of unit vectors whose cosines all but equal 1
_NOISE = {"half": 1.2e-5, "single": 2e-7, "double": 1e-15}
# Radii whose products are normal numbers in float32, and the ratio of two that float64 resolves.
_LEAST_RADIUS, _MOST_RADIUS, _MOST_RATIO = 1e-15, 1e18, 1e11


Scan = Callable[[Callable[[np.ndarray], Any], Any], Iterable[Any]]
"""Applies a function to each band of some rows, here or on a cluster, and gives the results."""

Read = Callable[[Any, np.ndarray], Array]
"""Returns some rows by their numbers. Plain indexing does, for an array in memory."""


def scan_here(function: Callable[[np.ndarray], Any], rows: Array) -> Iterable[Any]:
    """Scan an array of any device in this thread."""
    return (function(to_host(rows[band])) for band in slices(rows.shape[0], SCANNED_ROWS))


class Extent(NamedTuple):
    """How far one side's vectors lie from the centre: the farthest, its row, and the rest."""

    farthest: float = 1.0
    row: int = 0
    usual: float = 1.0


@dataclass(frozen=True)
class Geometry:
    """``D[i, j] = cost(x[i]) + cost(y[j]) - gain * x[i] . y[j]``, for prepared vectors.

    Attributes
    ----------
    centre : (d,) array or None
        Distances do not depend on the origin, but their rounding errors do. It is the targets'
        median, which no far row moves. The cosine needs one only for vectors in a narrow cone.
        If ``entries``, it is one sparse row.
    gap : float
        The typical difference between the distances to a source's near targets.
    entries : int
        If either side is sparse, both are prepared as sparse rows, of about so many entries.
    """

    cosine: bool = True
    centre: Any = None
    gap: float = math.inf
    sources: Extent = Extent()
    targets: Extent = Extent()
    entries: int = 0

    @classmethod
    def of(
        cls, metric: str, sources: Any, targets: Any, scan: Scan = scan_here, read: Read = getitem
    ) -> Self:
        """Measure a sample. With a centre every row is scanned too, since any one may be far."""
        x = to_host(read(sources, evenly(sources.shape[0], 32))).astype(np.float64)
        y = to_host(read(targets, evenly(targets.shape[0], _SAMPLE))).astype(np.float64)
        geometry = cls(metric == "cosine")
        if is_sparse(x) or is_sparse(y):
            x, y, counts = to_sparse(x), to_sparse(y), (sources.shape[0], targets.shape[0])
            entries = np.average([each.nnz / each.shape[0] for each in (x, y)], weights=counts)
            geometry = replace(geometry, entries=int(entries) + 1)
        some = y[evenly(y.shape[0], 127)]
        some = unit(some) if geometry.cosine else some
        centre = _sparse_median(some, x) if geometry.is_sparse else np.median(some, axis=0)
        radius = np.median(lengths(_moved(some, centre)))
        if not geometry.cosine or 0 < radius < _NARROW_CONE:
            geometry = replace(geometry, centre=centre.astype(np.float32))
            extents = geometry._extent(sources, scan), geometry._extent(targets, scan)
            geometry = replace(geometry, sources=extents[0], targets=extents[1])
        gap = near_gap(geometry.distances(x, y), 8)
        return replace(geometry, gap=gap) if gap > 1e-13 * geometry.spread else geometry

    def covering(self, queries: Any, scan: Scan = scan_here) -> Self:
        """Return the geometry for further sources, which may lie farther out."""
        if self.centre is None or not queries.shape[0]:
            return self
        farthest, row, _ = self._extent(queries, scan)
        return replace(self, sources=max(self.sources, Extent(farthest, row, self.sources.usual)))

    @property
    def is_sparse(self) -> bool:
        return self.entries > 0

    @property
    def gain(self) -> float:
        return 1.0 if self.cosine else 2.0

    @property
    def spread(self) -> float:
        """The largest ``gain * |x| * |y|``, far rows aside."""
        x, y = self.sources.usual, self.targets.usual
        return self.gain * (x * y or max(x, y) ** 2) or 1.0

    def prepare(self, vectors: Array) -> tuple[Array, Array]:
        """Return prepared vectors of the same type, and their float64 costs."""
        vectors = to_sparse(vectors) if self.is_sparse else to_dense(vectors)
        xp, dtype = module_of(vectors), vectors.dtype
        if self.centre is None:
            return unit(vectors), xp.full(vectors.shape[0], 0.5)
        if not self.cosine:
            vectors = _moved(vectors, self.centre)
            return vectors, _squared_norms(vectors)
        moved = _moved(unit(vectors.astype(np.float64)), self.centre).astype(dtype)
        # 1 - cos is half the squared distance of two directions. A zero vector has none.
        return moved, (_squared_norms(moved) + (_squared_norms(vectors) == 0)) / 2

    def distances(self, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Return a dense tile of ``D``, of the vectors' type."""
        (x, x_costs), (y, y_costs) = self.prepare(sources), self.prepare(targets)
        tile = sparse_products(x, PackedSparse(y)) if self.is_sparse else x @ y.T
        tile *= -self.gain
        for costs in (1.0,) if self.centre is None else (x_costs[:, None], y_costs):
            tile += costs
        return np.maximum(tile, 0, out=tile)

    def noise(self, precision: Precision, device: str = "cpu", dimension: int = 1) -> float:
        """Return the typical rounding error of a distance between the farthest rows."""
        float16 = precision == "half" and device == "cuda"
        reach = max(self.gain * self.sources.farthest * self.targets.farthest, self.spread)
        return reach * (3e-4 / math.sqrt(dimension) if float16 else _NOISE[precision])

    def resolves(
        self, settings: Settings, precision: Precision, device: str = "cpu", dimension: int = 1
    ) -> bool:
        """Return whether a precision tells near targets apart and gives a plan within ``tol``."""
        if self.is_sparse and precision not in ("single", "double"):
            return False
        # Half precision only picks candidates, which are then ranked in single.
        bias = 10 * settings.epsilon * settings.has_plan  # about epsilon * log(m), and rounded too
        ranks = self.noise("single") + _NOISE["single"] * bias <= 1e-3 * self.gap
        if precision != "double" and not (ranks and self._in_range):
            return False
        # Noise in the logits adds about half its size to the marginal error, in quadrature.
        allowed = 0.6 * settings.tol * settings.epsilon if settings.has_plan else math.inf
        return self.noise(precision, device, dimension) <= allowed

    def dtype(self, settings: Settings) -> np.dtype:
        """Return the type in which plain NumPy serves these settings."""
        single = settings.precision != "double" and self.resolves(settings, "single")
        return np.dtype(np.float32 if single else np.float64)

    def require_solvable(self, settings: Settings, precision: Precision = "double") -> None:
        """Refuse numbers for which the arithmetic would give noise."""
        usual = max(self.sources.usual, self.targets.usual)
        for side, (farthest, row, _) in ("sources", self.sources), ("targets", self.targets):
            if farthest > _MOST_RATIO * usual > 0:
                raise InputError(
                    f"row {row} of the {side} lies {farthest:.1g} from the others, which lie "
                    f"within {usual:.1g}: remove it, as it is too far to be compared with them"
                )
        if not self._in_range:
            raise InputError(
                f"squared distances between vectors of the size {usual:.1g} are beyond the range "
                "of float32: scale both sides by one constant, to a size near 1"
            )
        if settings.has_plan and settings.epsilon < 10 * _NOISE[precision] * self.spread:
            wider = "" if precision == "double" else ", or leave out --precision"
            raise InputError(
                f"--epsilon {settings.epsilon:g} is lost in the rounding of the distances: raise "
                f"it{wider}"
            )
        if settings.has_plan and _NOISE["double"] * settings.epsilon > 1e-4 * self.gap:
            raise InputError(
                f"--epsilon {settings.epsilon:g} drowns distances that differ by about "
                f"{self.gap:.1g}: lower it, or leave it out"
            )

    @property
    def _in_range(self) -> bool:
        usual = max(self.sources.usual, self.targets.usual)
        farthest = max(self.sources.farthest, self.targets.farthest)
        return farthest <= _MOST_RADIUS and not 0 < usual < _LEAST_RADIUS

    def _costs(self, vectors: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            return self.prepare(vectors)[1]

    def _extent(self, rows: Any, scan: Scan) -> Extent:
        costs = np.hstack(list(scan(self._costs, rows)))
        radii = np.sqrt(2 / self.gain * costs)
        usual = radii[~far_rows(costs)].max()
        return Extent(float(radii.max()), int(radii.argmax()), float(usual))


def far_rows(costs: np.ndarray) -> np.ndarray:
    """Mark the rows that lie so far from the centre that they would rule any mean."""
    return costs > _FAR**2 * (np.median(costs) or np.inf)


def near_gap(distances: np.ndarray, k: int) -> float:
    """Return how much nearer a typical row's nearest column is than its ``k``-th nearest."""
    last = min(k, distances.shape[1]) - 1
    nearest = np.partition(distances, last, axis=1)[:, : last + 1]
    return float(np.median(nearest[:, last] - nearest.min(axis=1)))


def unit(rows: Array) -> Array:
    """Scale each row to length 1. A zero row stays zero."""
    xp = module_of(rows)
    norms = xp.sqrt(_quick_squared_norms(rows) if xp is np else _squared_norms(rows))
    norms = xp.where(norms > 0, norms, 1.0).astype(rows.dtype)
    if is_sparse(rows):
        return with_values(rows, rows.data / norms.repeat(np.diff(rows.indptr)))
    return rows / norms[:, None]


def lengths(rows: Array) -> Array:
    """Return the Euclidean length of each row, in float64."""
    return module_of(rows).sqrt(_squared_norms(rows))


def evenly(count: int, most: int) -> np.ndarray:
    """Return up to ``most`` row numbers, spread over ``range(count)``."""
    return np.linspace(0, count - 1, min(count, most)).astype(np.int64)


def _sparse_median(rows: Any, others: Any) -> Any:
    """Return the median of sparse ``rows`` as one row, in the columns that most ``others`` use.

    Most rows of each side have those columns already, so moving the origin there keeps both sparse.
    """
    used = (np.unique(each.indices, return_counts=True) for each in (rows, others))
    common = (c[2 * n >= each.shape[0]] for (c, n), each in zip(used, (rows, others), strict=True))
    columns = np.intersect1d(*common)
    median = np.median(in_columns(rows, columns).toarray(), axis=0)
    return type(rows)((median, columns, np.array([0, len(columns)], np.int32)), (1, rows.shape[1]))


def _moved(vectors: Array, centre: Any) -> Array:
    if is_sparse(vectors):
        return vectors - centre[np.zeros(vectors.shape[0], np.int64)]
    return vectors - module_of(vectors).asarray(centre)


def _quick_squared_norms(vectors: np.ndarray) -> np.ndarray:
    """Sum float32 rows in float32, five times as fast, unless their squares leave its range."""
    if vectors.dtype != np.float32 or is_sparse(vectors):
        return _squared_norms(vectors)
    squares = np.einsum("ij,ij->i", vectors, vectors).astype(np.float64)
    unsafe = ~((squares > 1e-25) & (squares < np.inf))
    squares[unsafe] = _squared_norms(vectors[unsafe])
    return squares


def _squared_norms(vectors: Array) -> Array:
    """Sum in float64, because the square of a float32 can overflow or vanish."""
    if is_sparse(vectors):
        return reduce_rows(np.add, vectors, np.square(vectors.data, dtype=np.float64))
    if module_of(vectors) is np:  # no temporary of the vectors' size
        return np.einsum("ij,ij->i", vectors, vectors, dtype=np.float64)
    return module_of(vectors).square(vectors, dtype=np.float64).sum(axis=1)
