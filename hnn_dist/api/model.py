"""A fitted retrieval model."""

import numbers
import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from types import MappingProxyType
from typing import Any

import numpy as np

from hnn_dist.alignment.projection import Projection
from hnn_dist.api.arrays import as_vectors
from hnn_dist.errors import InputError
from hnn_dist.formats.model_file import SavedModel, read_model, write_sides, write_solution
from hnn_dist.formats.streams import replacing
from hnn_dist.operators.geometry import Geometry, Rows
from hnn_dist.operators.local import LocalIndex
from hnn_dist.operators.matches import Matches, joined
from hnn_dist.options import build
from hnn_dist.retrieval.settings import Settings
from hnn_dist.runtime.settings import ClusterOptions

# Up to here a search takes less time than starting a cluster and loading its kernels.
_LOCAL_PAIRS = 5 * 10**7


class Model:
    """Ranks target ``j`` for a source ``x`` by ``bias[j] - D(x, j)``.

    Get one from :func:`hnn_dist.fit` or :func:`hnn_dist.load`.

    Attributes
    ----------
    bias : (n,) float64
        In units of distance.
    settings : mapping
        What ran, with every ``auto`` value of ``epsilon``, ``balance`` and ``csls_k`` decided.
    source_words, target_words : sequences of str
    passes : int
    converged : bool
    marginal_error : float, or None for methods other than HNN
    """

    def __init__(self, saved: SavedModel) -> None:
        self._saved = saved
        self._settings = Settings(**saved.settings)
        self.bias: np.ndarray = saved.bias
        self.source_words: Sequence[str] = saved.source.words
        self.target_words: Sequence[str] = saved.target.words
        self.passes: int = saved.solution["passes"]
        self.converged: bool = saved.solution["converged"]
        self.marginal_error: float | None = saved.solution["marginal_error"]

    @property
    def settings(self) -> Mapping[str, Any]:
        return MappingProxyType(self._saved.settings)

    def __repr__(self) -> str:
        sizes = f"{len(self.source_words):,} x {len(self.target_words):,}"
        return f"<hnn_dist.Model: {self._settings.method}, {sizes}>"

    def search(
        self, queries: Any = None, *, k: int = 10, client: Any = None, **options: Any
    ) -> Matches:
        """Return the ``k`` best targets of each query, or all targets if there are fewer.

        Parameters
        ----------
        queries : (q, d) array, optional
            New vectors of the source side, raw: the model normalises and maps them. By default,
            the sources that it was fitted on.
        client : distributed.Client, optional
            The cluster to work on. Without it a small search runs in this process, and a large
            one starts a cluster.
        **options
            Cluster options, such as ``workers``, ``device`` and ``memory``.
        """
        if not isinstance(k, numbers.Integral) or k < 1:
            raise InputError(f"k must be a whole number greater than 0, not {k!r}")
        cluster = build(ClusterOptions, options)
        rows = self._queries(queries, client)
        count = rows.shape[0]
        if client is None and not options and count * len(self.bias) <= _LOCAL_PAIRS:
            return self._index.search(rows[:], np.arange(count), self.bias, k, self._epsilon)

        from hnn_dist.operators.distance import DistanceMatrix
        from hnn_dist.runtime.cluster import connect

        with connect(cluster, client) as runtime:
            targets = self._saved.target.rows
            distances = DistanceMatrix(runtime, rows, targets, self._settings.for_search(), k=k)
            return joined(distances.search(self.bias, k))

    def distances(self, queries: Any = None, *, chunks: int = 4096) -> Any:
        """Return ``D``, queries by targets, as a lazy Dask array with tiles of ``chunks`` a side."""
        from hnn_dist.operators import lazy

        rows = self._queries(queries, None)
        return lazy.distance_matrix(rows, self._saved.target.rows, self._geometry, chunks)

    def plan(self, queries: Any = None, *, chunks: int = 4096) -> Any:
        """Return ``P = softmax_j((bias - D) / epsilon)`` as a lazy Dask array."""
        from hnn_dist.operators import lazy

        return lazy.plan(self.distances(queries, chunks=chunks), self.bias, self._settings.epsilon)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as one HDF5 file, which appears whole or not at all."""
        saved = self._saved
        with replacing(Path(path)) as draft:
            write_sides(draft, saved.source, saved.target)
            write_solution(draft, self.bias, saved.settings, saved.solution)

    @property
    def _epsilon(self) -> float | None:
        return self._settings.epsilon if self._settings.has_plan else None

    @cached_property
    def _geometry(self) -> Geometry:
        return Geometry.of(self._settings.metric, self._saved.source.rows, self._saved.target.rows)

    @cached_property
    def _index(self) -> LocalIndex:
        return LocalIndex(self._saved.target.rows, self._geometry)

    def _queries(self, queries: Any, client: Any) -> Rows:
        source = self._saved.source
        if queries is None:
            return source.rows
        raw = as_vectors("queries", queries, client, directions=self._settings.metric == "cosine")
        first = next((a for _, a in sorted(source.projection.items()) if a.size), source.rows[:1].T)
        if raw.shape[1] != len(first):
            raise InputError(
                f"queries have {raw.shape[1]} dimensions; the model takes {len(first)}"
            )
        return Projection.from_arrays(source.projection).apply(raw)


def load(path: str | os.PathLike[str]) -> Model:
    """Open a model: a file from :meth:`Model.save`, or an output folder of ``translate``."""
    return Model(read_model(Path(path)))
