"""A fitted retrieval model."""

import numbers
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from hnn_dist.alignment.projection import Projected
from hnn_dist.cluster.rows import LazyRows, open_client
from hnn_dist.cluster.settings import ClusterOptions
from hnn_dist.data_warnings import excerpt
from hnn_dist.errors import InputError
from hnn_dist.io.stored.model_file import (
    FILE_NAME,
    FORMAT,
    SavedModel,
    Side,
    require_replaceable,
    write_model,
)
from hnn_dist.io.streams import replacing
from hnn_dist.io.tables.lexicon import Entry
from hnn_dist.kernels.arrays import Rows
from hnn_dist.locations import locate
from hnn_dist.options import build
from hnn_dist.retrieval import reuse
from hnn_dist.retrieval.arrays import as_queries
from hnn_dist.retrieval.index import InnerProductIndex
from hnn_dist.retrieval.matches import Matches, joined
from hnn_dist.retrieval.postprocess import entries
from hnn_dist.retrieval.postprocess.listing import Queries
from hnn_dist.retrieval.search import Searcher, projected, raw_dimension


class Translation(NamedTuple):
    """A target word, its ``bias - D``, and its entry in the plan if the method has one."""

    word: str
    score: float
    probability: float | None


class JudgedTranslation(NamedTuple):
    """A :class:`Translation` of a model that has confidences."""

    word: str
    score: float
    probability: float | None
    distance: float
    confidence: float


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
        self._saved, self._searcher = saved, Searcher(saved)
        self._settings = self._searcher.settings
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
        self,
        queries: Any = None,
        *,
        k: int = 10,
        words: Sequence[str] | None = None,
        client: Any = None,
        **options: Any,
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
        words : sequence of str, optional
            The queries' names. Reranking uses their spelling, and one that is among the model's
            sources keeps that word's corrections.
        client : distributed.Client, optional
            The cluster to work on. Without it a small search runs in this process, and a large
            one starts a cluster, or uses the one that holds the model's vectors.
        **options
            Cluster options, such as ``workers``, ``device`` and ``memory``.
        """
        check_k(k)
        rows, searcher = self._queries(queries, client), self._searcher
        count = rows.shape[0]
        asking = self._asking(queries, words, count)
        if not count:
            (one,) = searcher.blocks(None, self._saved.source.rows[:1], searcher.fitted, k)
            return one.head(0, k)
        with searcher.cluster(count, client, options) as runtime:
            if queries is None or not isinstance(rows, Projected):
                return joined(searcher.blocks(runtime, rows, asking, k))

            from hnn_dist.retrieval import lazy

            lasting = client or (not options and open_client(self._saved.target.rows))
            if runtime and lasting and lazy.is_large(count, k):
                return searcher.lazily(runtime, rows, asking, k)
            return lazy.as_lazy(joined(searcher.blocks(runtime, rows, asking, k)))

    def source_row(self, word: str | int) -> int:
        """Return the row of a source word: as written, else in another Unicode form or case.

        Raises
        ------
        InputError
            If the word has no vector. The message suggests near spellings.
        """
        row = self._searcher.vocabulary.find(word := str(word))
        if row is None:
            near = " or ".join(map(excerpt, self._searcher.vocabulary.suggest(word)))
            hint = f": did you mean {near}?" if near else ""
            raise InputError(f"{excerpt(word)} is not among the source words{hint}")
        return row

    def lookup(self, *words: str | int, k: int = 10) -> dict[Any, list[Any]]:
        """Return the ``k`` best translations of each word, by an exact search in this process.

        Each is a named tuple of ``word``, ``score`` and ``probability``, and also of ``distance``
        and ``confidence`` if the model has those. A word with no match has none, and one with more
        than ``k`` pins has them all. Words are found, or refused, as by :meth:`source_row`.
        """
        check_k(k)
        if not all(isinstance(word, str | numbers.Integral) for word in words):
            raise InputError(
                "words must be strings or integer ids: for a list, write lookup(*words)"
            )
        if not words:
            return {}
        rows = np.array([self.source_row(word) for word in words])
        asking = Queries(rows, [self.source_words[row] for row in rows])
        (found,) = self._searcher.blocks(None, self._queries(None, None)[rows], asking, k, True)
        kind = Translation if found.confidences is None else JudgedTranslation
        lists = entries.by_source(found, self.source_words, self.target_words)
        return {
            word: [kind._make(entry[2:][: len(kind._fields)]) for entry in each]
            for word, each in zip(words, lists, strict=True)
        }

    def dictionary(self, *, k: int = 1, client: Any = None, **options: Any) -> list[Entry]:
        """Return the lines of a lexicon, as named tuples: what ``hnn-dist export`` writes.

        ``options`` are ``min_precision``, ``min_probability``, ``mutual`` and the cluster's.
        """
        check_k(k)
        self._saved.require_current()
        chosen = build(entries.Selection, options | {"top_k": k})
        return entries.selected(self._searcher, chosen, client=client)

    def reversed(self, *, client: Any = None, **options: Any) -> "Model":
        """Return the model from the targets to the sources, with no new fit.

        Corrections and a one-to-one assignment carry over. Reranking and confidences, which were
        learnt for one direction, do not. The arguments are those of :meth:`search`.
        """
        self._saved.require_current()
        count = reuse.searches_to_reverse(self._searcher) * len(self.source_words)
        with self._searcher.cluster(count, client, options) as runtime:
            return Model(reuse.reverse(self._searcher, runtime))

    def with_targets(
        self,
        vectors: Any,
        words: Sequence[str] | None = None,
        *,
        client: Any = None,
        **options: Any,
    ) -> "Model":
        """Return the model with more targets, raw (t, d), each with a bias, and with no new fit.

        Without ``words``, the new rows are named by their numbers. A word that the model has is
        left out, with a warning. The other arguments are those of :meth:`search`.
        """
        self._saved.require_current()
        rows = self._mapped(self._saved.target, vectors, client)
        if words is not None and len(words) != rows.shape[0]:
            raise InputError(f"words has {len(words)} names for {rows.shape[0]} vectors")
        count = reuse.searches_to_reverse(self._searcher) * len(self.source_words) + rows.shape[0]
        with self._searcher.cluster(count, client, options) as runtime:
            return Model(reuse.with_targets(self._searcher, runtime, words, rows))

    def mutual_pairs(self, *, client: Any = None, **options: Any) -> np.ndarray:
        """Return the (source row, target row) pairs that are each other's best match, as (p, 2).

        A target's best source is found by the same method: the least distance for NN, the
        symmetric score for CSLS, and the largest entry in its column of the plan for ISF and HNN.
        This takes two full searches, or three for CSLS. The arguments are those of :meth:`search`.
        """
        self._saved.require_current()
        with self._searcher.cluster(len(self.source_words), client, options) as runtime:
            return reuse.mutual_pairs(self._searcher, runtime)

    def index_vectors(self) -> np.ndarray:
        """Return the targets with the bias as one more dimension, (n, d + 1 + c) float32.

        Their plain inner product with :meth:`query_vectors` ranks as :meth:`search` does, so any
        inner-product index can serve the model. Do not normalise either. ``c`` counts the sources
        that have pins or rejections. A model that reranks, assigns or may find no match is refused.
        """
        self._saved.require_current()
        return self._index.targets(slice(None))

    def query_vectors(
        self, queries: Any = None, *, words: Sequence[str] | None = None
    ) -> np.ndarray:
        """Return queries for :meth:`index_vectors`, (q, d + 1 + c) float32.

        ``queries`` are raw vectors of the source side; by default, the sources of the model.
        ``words`` name them, as for :meth:`search`.
        """
        rows = self._queries(queries, None)[:]
        asking = self._asking(queries, words, len(rows))
        return self._index.queries(rows, asking.origins_of(np.arange(len(rows))))

    def distances(self, queries: Any = None, *, chunks: int = 4096, client: Any = None) -> Any:
        """Return ``D``, queries by targets, as a lazy Dask array of square ``chunks``.

        It is float32, or float64 where the model needs that. ``client`` is the one that will
        compute it, if not Dask's default: workers that cannot see the model's file are sent it.
        """
        from hnn_dist.retrieval import lazy

        rows = self._queries(queries, client)
        if client and isinstance(raw := getattr(rows, "rows", None), LazyRows) and not raw.client:
            raw.keep_on(client)
        geometry = self._searcher.geometry
        geometry = geometry if queries is None else geometry.covering(rows)
        with self._computer(client) as runtime:
            x, y = (lazy.as_dask(side, chunks, runtime) for side in (rows, self._saved.target.rows))
        return lazy.distance_matrix(x, y, geometry, geometry.dtype(self._settings))

    def plan(self, queries: Any = None, *, chunks: int = 4096, client: Any = None) -> Any:
        """Return ``P = softmax_j((bias - D) / epsilon)`` as a lazy array like :meth:`distances`."""
        from hnn_dist.retrieval import lazy

        distances = self.distances(queries, chunks=chunks, client=client)
        return lazy.plan(distances, self.bias, self._settings.epsilon)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as one HDF5 file, which appears whole or not at all.

        In a folder that exists, the file is called ``model.h5``.
        """
        saved, file = self._saved, locate(path)
        file = file / FILE_NAME if file.is_dir() else file
        saved.require_current()
        if saved.origin and saved.origin[0] == file.resolve() and not saved.derived:
            return  # It is there already, and is still being read.
        require_replaceable(file, FORMAT)
        file.parent.mkdir(parents=True, exist_ok=True)
        with replacing(file) as draft:
            write_model(draft, saved)

    @cached_property
    def _index(self) -> InnerProductIndex:
        return InnerProductIndex(self._searcher)

    def _asking(self, queries: Any, words: Sequence[str] | None, count: int) -> Queries:
        if words is not None and (queries is None or len(words) != count):
            raise InputError(f"words must name the queries: it has {len(words)} for {count}")
        return self._searcher.fitted if queries is None else self._searcher.naming(count, words)

    @contextmanager
    def _computer(self, client: Any) -> Iterator[Any]:
        """Give a runtime on the cluster that will compute a lazy array of the model's file."""
        from dask.base import get_scheduler

        client = client or getattr(get_scheduler(), "__self__", None)
        if not (self._saved.origin and hasattr(client, "nthreads") and client.nthreads()):
            yield None
            return

        from hnn_dist.cluster.connect import connect

        with connect(ClusterOptions(device="cpu"), client) as runtime:
            yield runtime

    def _queries(self, queries: Any, client: Any) -> Rows:
        self._saved.require_current()
        source = self._saved.source
        return source.rows if queries is None else self._mapped(source, queries, client)

    def _mapped(self, side: Side, vectors: Any, client: Any) -> Rows:
        cosine = self._settings.metric == "cosine"
        raw = as_queries(vectors, raw_dimension(side), client, directions=cosine)
        mapped = projected(side, raw, "vectors")
        return mapped if isinstance(raw, LazyRows) else mapped[:]


def saved_of(model: Model) -> SavedModel:
    return model._saved


def check_k(k: Any) -> None:
    if not isinstance(k, numbers.Integral) or k < 1:
        raise InputError(f"k must be a whole number greater than 0, not {k!r}")
