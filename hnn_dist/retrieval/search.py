"""Search a model: in this process for a few queries, and on a cluster for many."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from hnn_dist.alignment.projection import Projected, Projection
from hnn_dist.cluster.rows import open_client
from hnn_dist.cluster.settings import ClusterOptions
from hnn_dist.errors import InputError
from hnn_dist.io.stored.model_file import SavedModel, Side
from hnn_dist.io.tables.vocabulary import Vocabulary
from hnn_dist.kernels.arrays import Rows
from hnn_dist.kernels.geometry import Geometry
from hnn_dist.options import build
from hnn_dist.retrieval.local import LocalIndex
from hnn_dist.retrieval.matches import Matches, joined
from hnn_dist.retrieval.postprocess.listing import Listing, Queries
from hnn_dist.settings import Settings

if TYPE_CHECKING:
    from hnn_dist.cluster.executor import Runtime
    from hnn_dist.retrieval.exact.matrix import DistanceMatrix

# Up to here a search takes less time than starting a cluster and loading its kernels.
_LOCAL_PAIRS = 5 * 10**7


class Searcher:
    """The searches of one model. With no ``runtime``, they run in this process."""

    def __init__(self, saved: SavedModel) -> None:
        self.saved, self.settings = saved, Settings(**saved.settings)

    @cached_property
    def geometry(self) -> Geometry:
        return Geometry.of(self.settings.metric, self.saved.source.rows, self.saved.target.rows)

    @cached_property
    def listing(self) -> Listing:
        return Listing.of(self.saved)

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary(self.saved.source.words)

    @property
    def fitted(self) -> Queries:
        return self.listing.asking(self.saved.source.words)

    def naming(self, count: int, words: Sequence[str] | None) -> Queries:
        """Describe new queries. One that has the name of a fitted source stands for it."""
        if words is None or self.listing.is_plain:
            return Queries(np.full(count, -1))
        names = list(map(str, words))
        found = (-1 if row is None else row for row in map(self.vocabulary.find, names))
        return replace(self.listing.asking(names), origins=np.fromiter(found, np.int64))

    @contextmanager
    def cluster(
        self, count: int, client: Any, options: Mapping[str, Any]
    ) -> Iterator["Runtime | None"]:
        """Give the runtime that suits so many queries, or None for this process."""
        cluster = build(ClusterOptions, options)
        usual = client is None and cluster == ClusterOptions()
        if usual and count * len(self.saved.bias) <= _LOCAL_PAIRS:
            yield None
            return

        from hnn_dist.cluster.connect import connect

        with connect(cluster, open_client(self.saved.target.rows) if usual else client) as runtime:
            yield runtime

    def plain(self, runtime: "Runtime | None", rows: Rows, k: int) -> Matches:
        """Return the best targets by their scores alone."""
        if runtime is None:
            return self._index.search(rows[:], self.saved.bias, k)
        return joined(self._matrix(runtime, rows, k).search(self.saved.bias, k))

    def blocks(
        self,
        runtime: "Runtime | None",
        rows: Rows,
        queries: Queries,
        k: int,
        all_pins: bool = False,
    ) -> Iterator[Matches]:
        """Yield what the model lists for ``rows``, in order."""
        depth = self.listing.depth(k)
        if runtime is None:
            found: Iterable[Matches] = [self.plain(None, rows, depth)]
        else:
            found = self._matrix(runtime, rows, depth).search(self.saved.bias, depth)
        return listed(runtime, found, self.listing, queries, k, all_pins)

    def lazily(self, runtime: "Runtime", rows: Rows, queries: Queries, k: int) -> Matches:
        """Leave what the model lists on the workers."""
        from hnn_dist.retrieval import lazy

        matrix = self._matrix(runtime, rows, depth := self.listing.depth(k))
        blocks = matrix.search_on_workers(self.saved.bias, depth)
        if not self.listing.is_plain:
            rules = runtime.share((self.listing, queries, k, False))
            blocks = runtime.map(apply_listing, blocks, rules)
        return lazy.search(matrix, blocks)

    @cached_property
    def _index(self) -> LocalIndex:
        return LocalIndex(self.saved.target.rows, self.geometry, self.settings)

    def _matrix(self, runtime: "Runtime", rows: Rows, k: int) -> "DistanceMatrix":
        from hnn_dist.retrieval.ivf.matrix import open_matrix

        approximate = self.settings.approximate and rows is self.saved.source.rows
        settings = replace(self.settings.for_search(), approximate=approximate)
        runtime.supply.hold(rows)
        return open_matrix(runtime, rows, self.saved.target.rows, settings, k=k)


def raw_dimension(side: Side) -> int:
    """Return the dimension of the vectors that a side's projection takes."""
    sized = (len(values) for _, values in sorted(side.projection.items()) if values.size)
    return next(sized, side.rows.shape[1])


def projected(side: Side, raw: Rows, name: object) -> Projected:
    """Return new raw vectors of one side in the shared space."""
    if raw.shape[1] != raw_dimension(side):
        raise InputError(
            f"{name} has {raw.shape[1]} dimensions, and the model takes {raw_dimension(side)} on "
            "that side: give raw vectors of the kind that it was fitted on"
        )
    return Projected(raw, Projection.from_arrays(side.projection))


def listed(
    runtime: "Runtime | None",
    blocks: Iterable[Matches],
    listing: Listing,
    queries: Queries,
    k: int,
    all_pins: bool,
) -> Iterator[Matches]:
    """Pass the blocks of a plain search through a listing, on the workers' cores."""
    rules = listing, queries, k, all_pins
    if listing.is_plain:
        return iter(blocks)
    if runtime is None:
        return (apply_listing(block, rules) for block in blocks)
    cores = runtime.on_cores()
    shared = cores.share(rules)
    tasks = (cores.submit(apply_listing, each, shared, home=i) for i, each in enumerate(blocks))
    return cores.in_order(tasks, 0)


def apply_listing(found: Matches, rules: tuple[Listing, Queries, int, bool]) -> Matches:
    return rules[0].apply(found, *rules[1:])
