"""Top-k search under a bias: in this process for a few queries, and on a cluster for many."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from hnn_dist.cluster.rows import Rows, holder, read, scan, scatter, sliced
from hnn_dist.cluster.settings import ClusterOptions
from hnn_dist.io.stored.model_file import SavedModel
from hnn_dist.kernels.geometry import Geometry
from hnn_dist.kernels.sparse_tiles import SparseKernels
from hnn_dist.kernels.tiles import TileKernels
from hnn_dist.options import build
from hnn_dist.retrieval.distances.blocks import BlockSpec, KernelConfig
from hnn_dist.retrieval.exact import tasks
from hnn_dist.retrieval.matches import Matches, joined
from hnn_dist.retrieval.postprocess.lists import EMPTY_PAIRS
from hnn_dist.retrieval.postprocess.processor import SPARE_DEPTH, PostProcessor, QueryInfo
from hnn_dist.retrieval.zeros import to_fitted, to_given, with_zero_sources
from hnn_dist.settings import Settings

if TYPE_CHECKING:  # a look-up imports neither Dask nor Numba
    from distributed import Client

    from hnn_dist.cluster.context import Context
    from hnn_dist.cluster.runtime import Runtime
    from hnn_dist.retrieval.distances.matrix import DistanceMatrix

# Up to here a search takes less time than starting a cluster and loading its kernels.
_LOCAL_PAIRS = 5 * 10**7
_MATCHES_A_BATCH = 1 << 19
_CHUNK_BYTES = 4 << 20


@contextmanager
def search_runtime(
    saved: SavedModel,
    count: int,
    client: "Client | None",
    context: "Context | None",
    options: Mapping[str, Any],
) -> Iterator["Runtime | None"]:
    """Give the runtime for a search of ``count`` queries, or None for this process."""
    cluster = build(ClusterOptions, options)
    by_default = client is None and cluster == ClusterOptions()
    if context is not None:
        from hnn_dist.cluster.context import open_call

        with open_call(context, "search", cluster, client) as call:
            yield call.connect(cluster)
    elif by_default and count * len(saved.bias) <= _LOCAL_PAIRS:
        yield None
    else:
        from hnn_dist.cluster.connect import connect

        chosen = holder(saved.target.rows) if by_default else client
        with connect(cluster, chosen) as runtime:
            yield runtime


class LocalIndex:
    """Searches with the NumPy kernels, so that neither Dask nor Numba is imported.

    The first search streams the targets, which is quicker than loading them. From the second on
    they are kept in memory.
    """

    def __init__(self, targets: Rows, geometry: Geometry, settings: Settings) -> None:
        self._targets, self._geometry, self._settings = targets, geometry, settings
        self._held: dict[TileKernels, tasks.Targets] = {}

    def search(self, queries: np.ndarray, bias: np.ndarray, k: int) -> Matches:
        """Return the best targets of ``queries``, in the precision that they and the solve need."""
        settings, geometry = self._settings, self._geometry.covering(queries)
        geometry.require_solvable(settings)
        kind = SparseKernels if geometry.is_sparse else TileKernels
        kernels = kind("cpu", "single" if geometry.dtype(settings) == "f4" else "double")
        targets = _whole(self._targets, geometry, kernels)
        if kernels not in self._held:
            chunk_rows = _CHUNK_BYTES // (8 * geometry.entries or 4 * self._targets.shape[1])
            self._held[kernels] = tasks.StreamedTargets(targets, chunk_rows)
        elif isinstance(self._held[kernels], tasks.StreamedTargets):
            self._held[kernels] = targets.load()
        sources = _whole(queries, geometry, kernels)
        config = KernelConfig(kernels, geometry.gain, noise=0.0)
        return tasks.search(sources, self._held[kernels], config, bias, k, settings.temperature)


def _whole(rows: Rows, geometry: Geometry, kernels: TileKernels) -> BlockSpec:
    return BlockSpec(sliced(rows), slice(0, rows.shape[0]), 1.0, geometry, kernels)


def geometry_of(saved: SavedModel) -> Geometry:
    """Measure a model's vectors, in this process."""
    sides = saved.source.rows, saved.target.rows
    return Geometry.of(saved.settings["metric"], *sides, partial(scan, None), read)


def top_k(saved: SavedModel, runtime: "Runtime | None", queries: Rows, k: int) -> Matches:
    """Rank a model's targets for (q, d) queries in the shared space, with no post-processing.

    With no ``runtime``, the search runs in this process.
    """
    if runtime is not None:
        return joined(query_matrix(saved, runtime, queries, k).search(saved.bias, k))
    index = LocalIndex(saved.target.rows, geometry_of(saved), Settings(**saved.settings))
    return index.search(read(queries), saved.bias, k)


def top_k_of_rows(
    saved: SavedModel, runtime: "Runtime | None", queries: Rows, rows: np.ndarray, k: int
) -> Matches:
    """Return :func:`top_k` of some ``rows`` of the queries."""
    return replace(top_k(saved, runtime, read(queries, rows), k), rows=rows)


def query_matrix(saved: SavedModel, runtime: "Runtime", queries: Rows, k: int) -> "DistanceMatrix":
    """Open the distances from ``queries`` to a model's targets.

    They are approximate only if the fit was, and the queries are its own sources.
    """
    from hnn_dist.retrieval.engine import open_matrix

    fitted = Settings(**saved.settings)
    approximate = fitted.approximate and queries is saved.source.rows
    settings = replace(fitted.for_search(), approximate=approximate)
    scatter(runtime, queries)
    matrix = open_matrix(runtime, queries, saved.target.rows, settings, k=k)
    matrix.prepare_search(saved.bias)
    return matrix


@dataclass(frozen=True)
class Postprocessing:
    """A post-processor with the arguments of one search, which the workers receive once.

    The lists of ``zero_queries`` are emptied, and targets are numbered among the ``zero_targets``.
    """

    processor: PostProcessor
    queries: QueryInfo
    k: int
    all_pins: bool
    zero_queries: np.ndarray
    zero_targets: np.ndarray

    @property
    def changes_lists(self) -> bool:
        return bool(self.processor.steps or len(self.zero_queries) or len(self.zero_targets))

    def stream(self, runtime: "Runtime | None", blocks: Iterable[Matches]) -> Iterator[Matches]:
        """Post-process blocks in order, on the workers' CPU cores if there is a ``runtime``."""
        if runtime is None or not self.processor.steps:
            return (postprocess(block, self) for block in blocks)
        cores = runtime.on_cores()
        shared = cores.share(self)
        started = (cores.submit(postprocess, each, shared, home=i) for i, each in enumerate(blocks))
        return cores.in_order(started, 0)


@dataclass(frozen=True)
class Search:
    """One search of a model for ``queries``, with its post-processing.

    ``local`` gives the index for a search in this process. ``solved(depth, rows)`` gives the lists
    of the fit's own matrix, or None if that cannot serve.
    """

    saved: SavedModel
    runtime: "Runtime | None"
    queries: Rows
    how: Postprocessing
    local: Callable[[], LocalIndex]
    solved: Callable[[int, np.ndarray | None], Iterable[Matches] | None]

    def blocks(self, rows: np.ndarray | None = None) -> Iterator[Matches]:
        """Yield the finished lists of all queries, or of some ``rows`` of them, in order."""
        source = self.saved.source
        if self.queries is not source.rows or not len(source.zero):
            return self._finished(rows)
        asked = np.arange(len(source.words) + len(source.zero)) if rows is None else rows
        if rows is not None:
            rows = to_fitted(rows, source.zero)
            rows = rows[rows >= 0] if rows.max() >= 0 else np.arange(1)
        return with_zero_sources(self._finished(rows), asked, source.zero)

    def lazily(self, outlasts: bool) -> Matches:
        """Return lazy results. Large ones stay on the workers, if the cluster ``outlasts`` this."""
        from hnn_dist.retrieval import lazy

        runtime, how, count = self.runtime, self.how, self.queries.shape[0]
        one_search = (how.processor.rejects or EMPTY_PAIRS).longest <= SPARE_DEPTH
        if not (runtime and outlasts and one_search and lazy.is_large(count, how.k)):
            return lazy.as_lazy(joined(self.blocks()))
        depth = how.processor.depth(how.k)
        matrix = query_matrix(self.saved, runtime, self.queries, depth)
        blocks = matrix.search_on_workers(self.saved.bias, depth)
        if how.changes_lists:
            blocks = runtime.map(postprocess, blocks, runtime.share(how))
        return lazy.on_workers(matrix, blocks)

    def _finished(self, rows: np.ndarray | None) -> Iterator[Matches]:
        how, deeper = self.how, partial(top_k_of_rows, self.saved, self.runtime, self.queries)
        found = self._top_lists(how.processor.depth(how.k), rows)
        completed = (how.processor.completed(b, how.queries, how.k, deeper) for b in found)
        return how.stream(self.runtime, completed)

    def _top_lists(self, depth: int, rows: np.ndarray | None) -> Iterable[Matches]:
        saved, runtime = self.saved, self.runtime
        if self.queries is saved.source.rows and (found := self.solved(depth, rows)) is not None:
            return found
        queries = self.queries if rows is None else read(self.queries, rows)
        if runtime is None:
            found = [self.local().search(read(queries), saved.bias, depth)]
        else:
            found = query_matrix(saved, runtime, queries, depth).search(saved.bias, depth)
        return found if rows is None else (replace(b, rows=rows[b.rows]) for b in found)


def postprocess(found: Matches, how: Postprocessing) -> Matches:
    if how.processor.steps:
        found = how.processor.apply(found, how.queries, how.k, how.all_pins)
    if len(how.zero_queries):
        found = found.emptied(np.isin(found.rows, how.zero_queries))
    return replace(found, indices=to_given(found.indices, how.zero_targets))


def batched(blocks: Iterable[Matches]) -> Iterator[Matches]:
    """Join small blocks into ones that are worth writing with several threads."""
    batch, size = [], 0
    for block in blocks:
        batch.append(block)
        size += block.indices.size
        if size >= _MATCHES_A_BATCH:
            yield joined(batch)
            batch, size = [], 0
    if batch:
        yield joined(batch)
