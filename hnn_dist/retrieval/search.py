"""Top-k search under a bias: in this process for a few queries, and on a cluster for many."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from hnn_dist.io.stored.model_file import SavedModel
from hnn_dist.kernels.arrays import Rows
from hnn_dist.kernels.geometry import Geometry
from hnn_dist.retrieval.local import LocalIndex
from hnn_dist.retrieval.matches import Matches, joined
from hnn_dist.retrieval.postprocess.processor import PostProcessor, QueryInfo
from hnn_dist.settings import Settings

if TYPE_CHECKING:  # a look-up imports neither Dask nor Numba
    from hnn_dist.cluster.runtime import Runtime
    from hnn_dist.retrieval.distances.matrix import DistanceMatrix

_MATCHES_A_BATCH = 1 << 19


def top_k(saved: SavedModel, runtime: "Runtime | None", queries: Rows, k: int) -> Matches:
    """Rank a model's targets for (q, d) queries in the shared space, with no post-processing.

    With no ``runtime``, the search runs in this process.
    """
    if runtime is not None:
        return joined(query_matrix(saved, runtime, queries, k).search(saved.bias, k))
    settings = Settings(**saved.settings)
    geometry = Geometry.of(settings.metric, saved.source.rows, saved.target.rows)
    return LocalIndex(saved.target.rows, geometry, settings).search(queries[:], saved.bias, k)


def query_matrix(saved: SavedModel, runtime: "Runtime", queries: Rows, k: int) -> "DistanceMatrix":
    """Open the distances from ``queries`` to a model's targets.

    They are approximate only if the fit was, and the queries are its own sources.
    """
    from hnn_dist.retrieval.engine import open_matrix

    fitted = Settings(**saved.settings)
    approximate = fitted.approximate and queries is saved.source.rows
    settings = replace(fitted.for_search(), approximate=approximate)
    runtime.supply.hold(queries)
    return open_matrix(runtime, queries, saved.target.rows, settings, k=k)


@dataclass(frozen=True)
class Postprocessing:
    """A post-processor with the arguments of one search, which the workers receive once."""

    processor: PostProcessor
    queries: QueryInfo
    k: int
    all_pins: bool

    def stream(self, runtime: "Runtime | None", blocks: Iterable[Matches]) -> Iterator[Matches]:
        """Post-process blocks in order, on the workers' CPU cores if there is a ``runtime``."""
        if not self.processor.steps:
            return iter(blocks)
        if runtime is None:
            return (postprocess(block, self) for block in blocks)
        cores = runtime.on_cores()
        shared = cores.share(self)
        tasks = (cores.submit(postprocess, each, shared, home=i) for i, each in enumerate(blocks))
        return cores.in_order(tasks, 0)


def postprocess(found: Matches, how: Postprocessing) -> Matches:
    return how.processor.apply(found, how.queries, how.k, how.all_pins)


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
