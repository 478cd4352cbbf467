"""The distance matrix, the transport plan and large search results as lazy Dask arrays."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import cached_property, partial
from operator import attrgetter
from typing import TYPE_CHECKING, Any

import dask.array as da
import numpy as np
from dask.base import get_scheduler
from numpy.lib.mixins import NDArrayOperatorsMixin

from hnn_dist.cluster.rows import (
    SMALL_BYTES,
    Blocks,
    Rows,
    arrays_of,
    from_blocks,
    holder,
    is_dask,
    owners,
    persist,
    scan,
    to_dask,
)
from hnn_dist.cluster.settings import ClusterOptions
from hnn_dist.io.stored.model_file import SavedModel
from hnn_dist.io.vectors.batches import is_zero
from hnn_dist.kernels.geometry import Geometry
from hnn_dist.retrieval.matches import Matches
from hnn_dist.retrieval.zeros import spread
from hnn_dist.settings import Settings

if TYPE_CHECKING:
    from distributed import Client

    from hnn_dist.cluster.runtime import Runtime
    from hnn_dist.retrieval.distances.matrix import DistanceMatrix

_META = np.empty((0, 0), np.float32)


class LazyResult(NDArrayOperatorsMixin):
    """A Dask array that stands in for a NumPy array.

    ``to_dask_array()`` and whatever else only Dask has, such as ``to_zarr``, leave it where it is.
    Indexing, arithmetic and NumPy's functions and methods fetch it whole, once.
    """

    def __init__(self, array: da.Array, fetched: np.ndarray | None = None) -> None:
        self._array = array
        self.shape, self.dtype, self.ndim = array.shape, array.dtype, array.ndim
        if fetched is not None:
            self._fetched = fetched

    def to_dask_array(self) -> da.Array:
        return self._array

    def compute(self, **options: Any) -> np.ndarray:
        return self._fetched

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") and not name.startswith("__dask_"):
            raise AttributeError(name)
        return getattr(self._fetched if hasattr(np.ndarray, name) else self._array, name)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self._fetched, dtype) if copy else np.asarray(self._fetched, dtype)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        def plain(values: Sequence[Any]) -> tuple:
            return tuple(each._fetched if isinstance(each, LazyResult) else each for each in values)

        outputs = {"out": plain(options["out"])} if "out" in options else {}
        return getattr(ufunc, method)(*plain(inputs), **options | outputs)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any) -> Any:
        return self._fetched[index]

    def __setitem__(self, index: Any, value: Any) -> None:
        self._fetched[index] = value

    def __reduce__(self) -> tuple:
        return np.asarray, (self._fetched,)

    def __repr__(self) -> str:
        return repr(self.__dict__.get("_fetched", self._array))

    @cached_property
    def _fetched(self) -> np.ndarray:
        return self._array.compute(scheduler=next(iter(owners(self._array)), None))


def as_lazy(found: Matches) -> Matches:
    """Give matches that are in memory the type of those that :func:`on_workers` returns."""
    return found.mapped(lambda values, _: LazyResult(da.from_array(values, name=False), values))


def is_large(count: int, k: int) -> bool:
    """Say whether the ``k`` matches of so many queries are worth leaving on the workers."""
    return 16 * count * k > SMALL_BYTES


def on_workers(distances: "DistanceMatrix", blocks: list[Any]) -> Matches:
    """Wait for the futures of a search's ``blocks``, and wrap them without fetching them."""
    runtime = distances.runtime
    heights = [span.stop - span.start for span in distances.operands.spans]
    (like,) = runtime.gather([runtime.submit(Matches.head, blocks[0], 0, None)], "search")

    def column(empty: np.ndarray, name: str) -> Any:
        parts = runtime.map(attrgetter(name), blocks)
        runtime.wait(parts, "search")
        return LazyResult(from_blocks(Blocks(heights, parts), empty.shape[1], empty.dtype))

    return like.mapped(column, np.arange(distances.shape[0]))


@contextmanager
def computing_runtime(client: Any) -> Iterator["Runtime | None"]:
    """Give a runtime on ``client`` or on Dask's default one, or None if there are no workers."""
    client = client or getattr(get_scheduler(), "__self__", None)
    if not (hasattr(client, "nthreads") and client.nthreads()):
        yield None
        return

    from hnn_dist.cluster.connect import connect

    with connect(ClusterOptions(device="cpu"), client) as runtime:
        yield runtime


def model_distances(
    saved: SavedModel,
    geometry: Geometry,
    rows: Rows,
    chunks: int,
    client: "Client | None",
) -> da.Array:
    """Return ``D`` from some queries to a model's fitted targets."""
    if client and is_dask(raw := arrays_of(rows)[0]) and not holder(raw):
        persist(raw, client)
    if rows is not saved.source.rows:
        geometry = geometry.covering(rows, partial(scan, None))
    with computing_runtime(client) if saved.origin else nullcontext() as runtime:
        x, y = (to_dask(side, chunks, runtime) for side in (rows, saved.target.rows))
    return distance_matrix(x, y, geometry, geometry.dtype(Settings(**saved.settings)))


def with_zero_rows(saved: SavedModel, matrix: Any, raw: "Rows | None", fill: float) -> da.Array:
    """Fill the zero queries and targets of a lazy matrix. New queries have ``raw`` rows."""
    if raw is None:
        matrix = spread(matrix, saved.source.zero, fill)
    elif saved.settings["metric"] == "cosine":
        empty = to_dask(raw, matrix.chunksize[0]).map_blocks(
            is_zero, drop_axis=1, meta=np.empty(0, bool)
        )
        matrix = np.where(empty[:, None], matrix.dtype.type(fill), matrix)
    return spread(matrix, saved.target.zero, fill, axis=1)


def distance_matrix(x: da.Array, y: da.Array, geometry: Geometry, dtype: np.dtype) -> Any:
    """Return ``D``, with a tile for each block of the sources ``x`` and the targets ``y``."""
    x, y, meta = x.astype(dtype), y.astype(dtype), _META.astype(dtype)
    return da.blockwise(partial(_tile, geometry), "ij", x, "id", y, "jd", meta=meta)


def _tile(geometry: Geometry, x: list[Any], y: list[Any]) -> np.ndarray:
    """Blocks are whole rows, so each list holds one, which may be sparse."""
    return geometry.distances(x[0], y[0])


def plan(distances: Any, bias: np.ndarray, epsilon: float) -> Any:
    """Return ``softmax_j((bias - D) / epsilon)``, tiled like ``distances``."""
    centred = da.from_array((bias - np.median(bias)).astype(distances.dtype), distances.chunks[1:])
    logits = (centred - distances) / distances.dtype.type(epsilon)
    powers = da.exp(logits - logits.max(axis=1, keepdims=True))
    return powers / powers.sum(axis=1, keepdims=True)
