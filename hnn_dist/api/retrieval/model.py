"""A fitted retrieval model."""

import numbers
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, partial
from itertools import repeat
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from hnn_dist.alignment.projection import Projected, Projection
from hnn_dist.api.arrays import as_queries
from hnn_dist.errors import InputError
from hnn_dist.formats.io.streams import replacing
from hnn_dist.formats.stored.model_file import (
    FILE_NAME,
    FORMAT,
    SavedModel,
    require_replaceable,
    write_sides,
    write_solution,
)
from hnn_dist.formats.tables.vocabulary import Vocabulary
from hnn_dist.kernels.arrays import Rows
from hnn_dist.locations import locate
from hnn_dist.notes import excerpt
from hnn_dist.operators.distance.augmented import Augmented
from hnn_dist.operators.distance.geometry import Geometry
from hnn_dist.operators.distance.local import LocalIndex
from hnn_dist.operators.distance.matches import Matches, joined
from hnn_dist.options import build
from hnn_dist.runtime.rows import LazyRows, open_client
from hnn_dist.runtime.settings import ClusterOptions
from hnn_dist.settings import Settings

# Up to here a search takes less time than starting a cluster and loading its kernels.
_LOCAL_PAIRS = 5 * 10**7

_Search = Callable[..., Matches]


class Translation(NamedTuple):
    """A target word, its ``bias - D``, and its entry in the plan if the method has one."""

    word: str
    score: float
    probability: float | None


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
    approximation : dict, or None for an exact model
        The self-check of the approximate mode, from ``checked`` sources: ``agreement`` estimates
        the share of first choices that an exact run would share, and ``search_agreement`` is that
        share for an exact search under this model's own bias.
    """

    def __init__(self, saved: SavedModel) -> None:
        self._saved = saved
        self._settings = Settings(**saved.settings)
        self.bias: np.ndarray = saved.bias.view()
        self.bias.flags.writeable = False
        self.source_words: Sequence[str] = saved.source.words
        self.target_words: Sequence[str] = saved.target.words
        self.passes: int = saved.solution["passes"]
        self.converged: bool = saved.solution["converged"]
        self.marginal_error: float | None = saved.solution["marginal_error"]
        self.approximation: dict[str, Any] | None = saved.solution.get("approximation")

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
        queries : (q, d) array, or (d,) for one query, optional
            New vectors of the source side, raw: the model normalises and maps them. By default,
            the sources that it was fitted on; if that was with ``approximate``, then so is a
            search for them on a cluster. Any other search is exact. For a Dask array the results
            are lazy, and can also be used as NumPy arrays. Large ones stay on the workers of
            ``client`` until then.
        client : distributed.Client, optional
            The cluster to work on. Without it a small search runs in this process, and a large
            one starts a cluster, or uses the one that holds the model's vectors.
        **options
            Cluster options, such as ``workers``, ``device`` and ``memory``.
        """
        _check_k(k)
        rows = self._queries(queries, client)
        if not rows.shape[0]:
            none = np.empty((0, min(k, len(self.bias))), np.float32)
            chances = none if self._settings.has_plan else None
            return Matches(np.arange(0), none.astype(np.int64), none, chances)
        with self._searcher(rows.shape[0], client, options) as search:
            return search(self, rows, k, lazily=queries is not None and isinstance(rows, Projected))

    def source_row(self, word: str | int) -> int:
        """Return the row of a source word: as written, else in another Unicode form or case.

        Raises
        ------
        InputError
            If the word has no vector. The message suggests near spellings.
        """
        row = self._vocabulary.find(word := str(word))
        if row is None:
            near = " or ".join(map(excerpt, self._vocabulary.suggest(word)))
            hint = f": did you mean {near}?" if near else ""
            raise InputError(f"{excerpt(word)} is not among the source words{hint}")
        return row

    def lookup(self, *words: str | int, k: int = 10) -> dict[Any, list[Translation]]:
        """Return the ``k`` best translations of each word, by an exact search in this process.

        Words are found, or refused, as by :meth:`source_row`.
        """
        _check_k(k)
        if not all(isinstance(word, str | numbers.Integral) for word in words):
            raise InputError(
                "words must be strings or integer ids: for a list, write lookup(*words)"
            )
        if not words:
            return {}
        rows = np.array([self.source_row(word) for word in words])
        found = self._search_here(self._queries(None, None)[rows], k)
        return {word: self._translations(found, row) for row, word in enumerate(words)}

    def mutual_pairs(self, *, client: Any = None, **options: Any) -> np.ndarray:
        """Return the (source row, target row) pairs that are each other's best match, as (p, 2).

        A target's best source is found by the same method: the least distance for NN, the
        symmetric score for CSLS, and the largest entry in its column of the plan for ISF and HNN.
        This takes two full searches, or three for CSLS. The arguments are those of :meth:`search`.
        """
        saved, settings = self._saved, self._settings
        sources = self._queries(None, None)
        with self._searcher(sources.shape[0], client, options) as search:
            forward = search(self, sources, 1)
            source_bias = np.zeros(sources.shape[0])
            if forward.probabilities is not None:  # Minus epsilon times the log of each row's sum.
                source_bias += settings.epsilon * np.log(forward.probabilities[:, 0])
                source_bias -= forward.scores[:, 0]
            elif settings.method == "csls":
                plain = Model(replace(saved, bias=np.zeros_like(self.bias)))
                source_bias -= search(plain, sources, settings.csls_k).scores.mean(axis=1) / 2
            swapped = replace(saved, source=saved.target, target=saved.source, bias=source_bias)
            backward = search(Model(swapped), saved.target.rows, 1)
        best = forward.indices[:, 0]
        (rows,) = np.nonzero(backward.indices[best, 0] == forward.rows)
        return np.column_stack([rows, best[rows]])

    def index_vectors(self) -> np.ndarray:
        """Return the targets with the bias as one more dimension, (n, d + 1) float32.

        Their plain inner product with :meth:`query_vectors` ranks as :meth:`search` does, so any
        inner-product index can serve the model. Do not normalise either.
        """
        self._saved.require_current()
        return self._augmented.index(slice(None))

    def query_vectors(self, queries: Any = None) -> np.ndarray:
        """Return queries for :meth:`index_vectors`, (q, d + 1) float32.

        ``queries`` are raw vectors of the source side; by default, the sources of the model.
        """
        return self._augmented.queries(self._queries(queries, None)[:])

    def distances(self, queries: Any = None, *, chunks: int = 4096, client: Any = None) -> Any:
        """Return ``D``, queries by targets, as a lazy Dask array of square ``chunks``.

        It is float32, or float64 where the model needs that. ``client`` is the one that will
        compute it, if not Dask's default: workers that cannot see the model's file are sent it.
        """
        from hnn_dist.operators.distance import lazy

        rows = self._queries(queries, client)
        if client and isinstance(raw := getattr(rows, "rows", None), LazyRows) and not raw.client:
            raw.keep_on(client)
        geometry = self._geometry if queries is None else self._geometry.covering(rows)
        with self._computer(client) as runtime:
            x, y = (lazy.as_dask(side, chunks, runtime) for side in (rows, self._saved.target.rows))
        return lazy.distance_matrix(x, y, geometry, geometry.dtype(self._settings))

    def plan(self, queries: Any = None, *, chunks: int = 4096, client: Any = None) -> Any:
        """Return ``P = softmax_j((bias - D) / epsilon)`` as a lazy array like :meth:`distances`."""
        from hnn_dist.operators.distance import lazy

        distances = self.distances(queries, chunks=chunks, client=client)
        return lazy.plan(distances, self.bias, self._settings.epsilon)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as one HDF5 file, which appears whole or not at all.

        In a folder that exists, the file is called ``model.h5``.
        """
        saved, file = self._saved, locate(path)
        file = file / FILE_NAME if file.is_dir() else file
        saved.require_current()
        if saved.origin and saved.origin[0] == file.resolve():
            return  # It is there already, and is still being read.
        require_replaceable(file, FORMAT)
        file.parent.mkdir(parents=True, exist_ok=True)
        with replacing(file) as draft:
            write_sides(draft, saved.source, saved.target)
            write_solution(draft, self.bias, saved.settings, saved.solution)

    @cached_property
    def _geometry(self) -> Geometry:
        return Geometry.of(self._settings.metric, self._saved.source.rows, self._saved.target.rows)

    @cached_property
    def _index(self) -> LocalIndex:
        return LocalIndex(self._saved.target.rows, self._geometry, self._settings)

    @cached_property
    def _augmented(self) -> Augmented:
        return Augmented(self._saved.target.rows, self.bias, self._geometry)

    @cached_property
    def _vocabulary(self) -> Vocabulary:
        return Vocabulary(self.source_words)

    @contextmanager
    def _searcher(self, count: int, client: Any, options: Mapping[str, Any]) -> Iterator[_Search]:
        """Give a function that searches here, or on one cluster for as long as the context."""
        cluster = build(ClusterOptions, options)
        usual = client is None and cluster == ClusterOptions()
        if usual and count * len(self.bias) <= _LOCAL_PAIRS:
            yield Model._search_here
            return

        from hnn_dist.runtime.cluster import connect

        if usual:
            client = open_client(self._saved.target.rows)
        with connect(cluster, client) as runtime:
            yield partial(Model._search_on, runtime=runtime, lasting=client is not None)

    @contextmanager
    def _computer(self, client: Any) -> Iterator[Any]:
        """Give a runtime on the cluster that will compute a lazy array of the model's file."""
        from dask.base import get_scheduler

        client = client or getattr(get_scheduler(), "__self__", None)
        if not (self._saved.origin and hasattr(client, "nthreads") and client.nthreads()):
            yield None
            return

        from hnn_dist.runtime.cluster import connect

        with connect(ClusterOptions(device="cpu"), client) as runtime:
            yield runtime

    def _search_here(self, rows: Rows, k: int, *, lazily: bool = False) -> Matches:
        found = self._index.search(rows[:], self.bias, k)
        if lazily:
            from hnn_dist.operators.distance import lazy

            return lazy.as_lazy(found)
        return found

    def _search_on(
        self, rows: Rows, k: int, *, lazily: bool = False, runtime: Any, lasting: bool
    ) -> Matches:
        from hnn_dist.operators.distance.approximate import open_matrix

        approximate = self._settings.approximate and rows is self._saved.source.rows
        settings = replace(self._settings.for_search(), approximate=approximate)
        runtime.supply.hold(rows)
        distances = open_matrix(runtime, rows, self._saved.target.rows, settings, k=k)
        if not lazily:
            return joined(distances.search(self.bias, k))

        from hnn_dist.operators.distance import lazy

        if lasting and lazy.is_large(rows.shape[0], k):
            return lazy.search(distances, self.bias, k)
        return lazy.as_lazy(joined(distances.search(self.bias, k)))

    def _translations(self, found: Matches, row: int) -> list[Translation]:
        words = [self.target_words[index] for index in found.indices[row]]
        chances = repeat(None) if found.probabilities is None else found.probabilities[row].tolist()
        return list(map(Translation, words, found.scores[row].tolist(), chances))

    def _queries(self, queries: Any, client: Any) -> Rows:
        self._saved.require_current()
        source = self._saved.source
        if queries is None:
            return source.rows
        sized = (len(values) for _, values in sorted(source.projection.items()) if values.size)
        dimension, cosine = next(sized, source.rows.shape[1]), self._settings.metric == "cosine"
        raw = as_queries(queries, dimension, client, directions=cosine)
        mapped = Projected(raw, Projection.from_arrays(source.projection))
        return mapped if isinstance(raw, LazyRows) else mapped[:]


def _check_k(k: Any) -> None:
    if not isinstance(k, numbers.Integral) or k < 1:
        raise InputError(f"k must be a whole number greater than 0, not {k!r}")
