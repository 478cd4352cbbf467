"""A fitted retrieval model."""

import logging
import numbers
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from hnn_dist.cluster.rows import (
    arrays_of,
    holder,
    holds_sparse,
    is_dask,
    picklable,
    read,
    to_dask,
)
from hnn_dist.csr import DENSE_BYTES, dense_bytes
from hnn_dist.data_warnings import excerpt
from hnn_dist.errors import InputError
from hnn_dist.io.files import atomic_write
from hnn_dist.io.stored.model_file import (
    FILE_NAME,
    FORMAT,
    ModelWriter,
    SavedModel,
    Side,
    require_replaceable,
    write_model,
)
from hnn_dist.io.tables.lexicon import Entry
from hnn_dist.io.tables.vocabulary import Vocabulary
from hnn_dist.kernels.geometry import Geometry
from hnn_dist.locations import Location, locate
from hnn_dist.options import build
from hnn_dist.retrieval import reuse
from hnn_dist.retrieval.arrays import pop_columns
from hnn_dist.retrieval.criteria import Solved
from hnn_dist.retrieval.export import (
    DictionaryOptions,
    InnerProductIndex,
    check_filters,
    entries_by_source,
    filter_entries,
    index_obstacle,
    require_typical_seed,
)
from hnn_dist.retrieval.matches import Matches, html_table, joined, row_levels
from hnn_dist.retrieval.postprocess.lists import EMPTY_PAIRS
from hnn_dist.retrieval.postprocess.processor import PostProcessor, QueryInfo
from hnn_dist.retrieval.queries import MappedVectors, map_vectors
from hnn_dist.retrieval.review import REVIEW_DEPTH, Review
from hnn_dist.retrieval.search import (
    LocalIndex,
    Postprocessing,
    Search,
    batched,
    geometry_of,
    search_runtime,
)
from hnn_dist.retrieval.zeros import (
    spread,
    to_fitted,
    to_given,
)
from hnn_dist.settings import Settings

if TYPE_CHECKING:  # a look-up imports neither Dask nor Numba
    import dask.array
    from distributed import Client

    from hnn_dist.cluster.context import Context
    from hnn_dist.cluster.runtime import Runtime

log = logging.getLogger("hnn_dist")

_HOLD_VECTORS = "_local_index", "_index"  # cached properties


class Translation(NamedTuple):
    """A target word, its ``bias - D``, and its entry in the plan if the method has one."""

    word: str
    score: float
    probability: float | None


class ConfidentTranslation(NamedTuple):
    """A :class:`Translation` of a model that has confidences."""

    word: str
    score: float
    probability: float | None
    distance: float
    confidence: float


class Model:
    """Ranks target ``j`` for a source ``x`` by ``bias[j] - D(x, j)``, and post-processes the lists.

    Get one from :func:`hnn_dist.fit` or :func:`hnn_dist.load`.

    Methods that search take ``client``, ``context`` and the cluster's options (``workers``,
    ``device``, ``memory``, ...). With none of them a small search runs in this process, and a large
    one starts a cluster, or uses the one that holds the model's vectors.

    Attributes
    ----------
    bias : (n,) float64
        In units of distance. It is minus infinity for a zero row.
    source_words, target_words : sequences of str
        The ids of the rows.
    zero_sources, zero_targets : int64 arrays
        The rows that are zero, under the cosine. They get no answer, and are never offered.
    passes : int
        The solver's passes over the distance matrix.
    converged : bool
    marginal_error : float, or None for methods other than HNN
    approximation : dict, or None for an exact model
        The self-check of the approximate mode, from ``checked`` sources: ``agreement`` estimates
        the share of first choices that an exact run would share, and ``search_agreement`` is that
        share for an exact search under this model's own bias.
    """

    def __init__(
        self,
        saved: SavedModel,
        report: Mapping[str, Any] | None = None,
        solved: Solved | None = None,
        writer: ModelWriter | None = None,
    ) -> None:
        # The last three come from a fit. Its matrix and its writer last until ``close``.
        self._saved, self._report = saved, dict(report or {})
        self._solved, self._writer = solved, writer
        self._settings = Settings(**saved.settings)
        self._processor = PostProcessor.from_saved(saved)
        self.bias: np.ndarray = spread(saved.bias, saved.target.zero, -np.inf).view()
        self.zero_sources, self.zero_targets = saved.source.zero, saved.target.zero
        self.bias.flags.writeable = False
        self.source_words: Sequence[str] = saved.source.all_words
        self.target_words: Sequence[str] = saved.target.all_words
        self.passes: int = saved.solution["passes"]
        self.converged: bool = saved.solution["converged"]
        self.marginal_error: float | None = saved.solution["marginal_error"]
        self.approximation: dict[str, Any] | None = saved.solution.get("approximation")

    @property
    def settings(self) -> Mapping[str, Any]:
        """What ran, with every ``auto`` of ``epsilon``, ``balance`` and ``csls_k`` decided."""
        return MappingProxyType(self._saved.settings)

    @property
    def report(self) -> dict[str, Any]:
        """How the model was fitted, under the keys of ``report.json``.

        A loaded model has only the solver's part. One from ``fit`` also has ``alignment``,
        ``matrix``, ``sweeps``, ``solve_seconds`` and the post-processing's.
        """
        report = self._saved.solution | self._report
        if solved := self._solved:
            report |= {"matrix": solved.matrix.describe(), "sweeps": solved.matrix.sweeps}
            report["solve_seconds"] = solved.seconds
        return report

    @property
    def postprocessing(self) -> tuple[str, ...]:
        """The steps that the lists pass through, in order.

        They are among ``reject``, ``confidence``, ``calibration`` (the confidences were learnt on a
        seed), ``rerank``, ``no_match``, ``pin`` and ``one_to_one``.
        """
        return self._processor.steps

    @property
    def has_probabilities(self) -> bool:
        """Whether the method has a transport plan, as ISF and HNN do."""
        return self._settings.has_plan

    @property
    def has_confidences(self) -> bool:
        """Whether matches have distances and confidences."""
        return self._processor.with_confidence

    @property
    def pins(self) -> np.ndarray:
        """The pinned pairs, as (p, 2) rows."""
        return self._as_given((self._processor.pins or EMPTY_PAIRS).rows)

    @property
    def marginals(self) -> dict[str, np.ndarray]:
        """HNN's ``source_weights`` (m,) and ``target_weights`` (n,), where they are not uniform."""
        plan = self._saved.parts.get("plan", {})
        zeros = {"source_weights": self.zero_sources, "target_weights": self.zero_targets}
        return {name: spread(plan[name].copy(), zeros[name], 0) for name in plan if name in zeros}

    @property
    def source_vectors(self) -> "np.ndarray | dask.array.Array":
        """The sources in the shared space, (m, d) and read-only.

        They are a memory map of the model's file if it has one. They are a Dask array if they have
        yet to be mapped or concatenated, as when the model was fitted on a large Dask array.
        Sparse ones are a ``csr_array``.
        """
        return self._vectors(self._saved.source)

    @property
    def target_vectors(self) -> "np.ndarray | dask.array.Array":
        """The targets in the shared space, (n, d), like :attr:`source_vectors`."""
        return self._vectors(self._saved.target)

    def search(
        self,
        queries: Any = None,
        *,
        k: int = 10,
        words: Any = None,
        client: "Client | None" = None,
        context: "Context | None" = None,
        **options: Any,
    ) -> Matches:
        """Return the ``k`` best targets of each query, or all targets if there are fewer.

        Parameters
        ----------
        queries : (q, d) array, tensor or frame, or (d,) for one query, optional
            New vectors of the source side, raw: the model normalises and maps them. By default,
            the sources that it was fitted on; if that was with ``approximate``, then so is a
            search for them on a cluster. Any other search is exact. For a Dask array the results
            are lazy, and can also be used as NumPy arrays. Large ones stay on the workers of
            ``client`` until then. Under the cosine, a zero query gets an empty list.
        words : sequence of str, optional
            The queries' ids, by default those of a frame, whose columns ``id_column`` and
            ``vector_column`` can name. Reranking uses their spelling. A query is a fitted source
            only if it has its id and its vector. With just its id, unless the ids are numbers, it
            keeps that word's pins and rejections.
        """
        check_k(k)
        given = self._queries(queries, words, client, pop_columns(options))
        if not given.size:  # search one source, to learn which arrays a result has
            found = self._search_sources(np.arange(1), k).head(0, k)
        else:
            with search_runtime(self._saved, given.size, client, context, options) as runtime:
                search = self._search(runtime, given, k, all_pins=False)
                if queries is not None and is_dask(arrays_of(given.rows)[0]):
                    held = not (options or context) and holder(self._saved.target.rows)
                    outlasts = bool(client or (context and context.client) or held)
                    found = search.lazily(outlasts)
                else:
                    found = joined(search.blocks())
        self.require_current()  # the file may have been replaced during the search
        return replace(found, source_ids=given.ids, target_ids=self.target_words)

    def iter_matches(
        self,
        queries: Any = None,
        *,
        k: int = 10,
        words: Any = None,
        rows: Sequence[int] | np.ndarray | None = None,
        client: "Client | None" = None,
        context: "Context | None" = None,
        **options: Any,
    ) -> Iterator[Matches]:
        """Yield the lexicon in blocks of queries, in order, so that it need not fit in memory.

        The arguments are those of :meth:`search`, but a source with more than ``k`` pins gets them
        all. ``rows`` chooses some of the fitted sources, in place of ``queries``.
        """
        check_k(k)
        given = self._queries(queries, words, client, pop_columns(options))
        chosen = None if rows is None else self._source_rows(rows, queries)
        if not (count := given.size if chosen is None else len(chosen)):
            return
        with search_runtime(self._saved, count, client, context, options) as runtime:
            for block in batched(self._search(runtime, given, k).blocks(chosen)):
                yield replace(block, source_ids=given.ids, target_ids=self.target_words)
        self.require_current()

    def truncate(self, matches: Matches, k: int) -> Matches:
        """Shorten the lists of fitted sources to ``k`` targets, but keep all their pins."""
        check_k(k)
        fitted = replace(matches, rows=to_fitted(matches.rows, self.zero_sources))
        shorter = self._processor.truncate(fitted, QueryInfo(), k, all_pins=True)
        return replace(shorter, rows=matches.rows)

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
        found = self._search_sources(np.array([self.source_row(word) for word in words]), k)
        kind = ConfidentTranslation if self.has_confidences else Translation
        lists = entries_by_source(found, self.source_words, self.target_words)
        return {
            word: [kind._make(entry[2:][: len(kind._fields)]) for entry in each]
            for word, each in zip(words, lists, strict=True)
        }

    def candidates(
        self,
        *words: str | int,
        k: int = 1,
        rows: Sequence[int] | np.ndarray | None = None,
        client: "Client | None" = None,
        context: "Context | None" = None,
        **options: Any,
    ) -> Matches:
        """Return the ``k`` best targets of fitted sources, even of those that have no match.

        The sources are ``words``, as for :meth:`lookup`, or ``rows``, or else all.
        """
        check_k(k)
        self.require_current()
        rows = [self.source_row(word) for word in words] or rows
        chosen = None if rows is None else self._source_rows(rows, None)
        if not (count := len(self.source_words if chosen is None else chosen)):
            return self.candidates(k=k, rows=[0]).head(0, k)
        with search_runtime(self._saved, count, client, context, options) as runtime:
            processor = replace(self._processor, keeps_unmatched=True)
            found = joined(
                self._search(runtime, self._sources, k, processor=processor).blocks(chosen)
            )
        return replace(found, source_ids=self.source_words, target_ids=self.target_words)

    def review(
        self, *, client: "Client | None" = None, context: "Context | None" = None, **options: Any
    ) -> Review:
        """Rank all first choices, to have a sample labelled and a threshold set by those labels."""
        found = self.candidates(k=REVIEW_DEPTH, client=client, context=context, **options)
        return Review(self, self._processor, found)

    def dictionary(
        self,
        *,
        k: int = 1,
        min_probability: float | None = None,
        min_precision: float | None = None,
        labels: Any = None,
        mutual: bool = False,
        lexicon: Sequence[Entry] | None = None,
        client: "Client | None" = None,
        context: "Context | None" = None,
        **options: Any,
    ) -> list[Entry]:
        """Return the lines of a lexicon, as named tuples: what ``hnn-dist export`` writes.

        Pinned pairs pass every filter.

        Parameters
        ----------
        k : int
            The most translations of a word.
        min_probability : float, optional
            The least entry of the plan, for ISF and HNN.
        min_precision : float, optional
            Keep the largest dictionary that is expected to be this precise. It needs ``labels``, or
            confidences from a seed that is typical of the sources.
        labels : path or frame, optional
            A labelled sample of :meth:`review`. It selects among the first choices of a new search.
        mutual : bool
            Keep only the :meth:`mutual_pairs`.
        lexicon : sequence of lines, optional
            Filter these, in place of a new search.
        """
        check_k(k)
        self.require_current()
        filters = {"min_probability": min_probability, "min_precision": min_precision}
        chosen = build(DictionaryOptions, options | filters | {"top_k": k, "mutual": mutual})
        cluster = {"client": client, "context": context, **options}
        if labels is not None:
            precision = chosen.labelled_precision()
            selection = self.review(**cluster).select(labels, precision)
            log.info("%s", selection)
            return selection.pairs
        check_filters(chosen, self._settings, self._processor)
        words, pairs = (self.source_words, self.target_words), None
        if chosen.min_precision:
            search = partial(self.candidates, **cluster)
            require_typical_seed(self._processor, words, self.zero_sources, search)
        if lexicon is None or mutual:
            with search_runtime(
                self._saved, len(self.source_words), client, context, options
            ) as runtime:
                if lexicon is None:
                    blocks = self._search(runtime, self._sources, k).blocks()
                    lists = (each for block in blocks for each in entries_by_source(block, *words))
                    lexicon = [entry for each in lists for entry in each]
                if mutual:
                    pairs = reuse.mutual_pairs(self._saved, runtime)
        fitted = self._saved.source.words, self._saved.target.words
        return filter_entries(lexicon, chosen, self._processor, fitted, pairs)

    def mutual_pairs(
        self, *, client: "Client | None" = None, context: "Context | None" = None, **options: Any
    ) -> np.ndarray:
        """Return the (source row, target row) pairs that are each other's best match, as (p, 2).

        A target's best source is found by the same method: the least distance for NN, the
        symmetric score for CSLS, and the largest entry in its column of the plan for ISF and HNN.
        This takes two full searches, or three for CSLS.
        """
        self.require_current()
        with search_runtime(
            self._saved, len(self.source_words), client, context, options
        ) as runtime:
            return self._as_given(reuse.mutual_pairs(self._saved, runtime))

    def reversed(
        self, *, client: "Client | None" = None, context: "Context | None" = None, **options: Any
    ) -> "Model":
        """Return the model from the targets to the sources, with no new fit.

        Corrections, ``no_match`` and a one-to-one assignment carry over. Reranking and calibrated
        confidences, which were learnt for one direction, do not.
        """
        self.require_current()
        count = reuse.queries_to_reverse(self._saved)
        with search_runtime(self._saved, count, client, context, options) as runtime:
            return Model(reuse.reverse(self._saved, runtime))

    def with_targets(
        self,
        vectors: Any,
        words: Any = None,
        *,
        client: "Client | None" = None,
        context: "Context | None" = None,
        **options: Any,
    ) -> "Model":
        """Return the model with more targets, raw (t, d), each with a bias, and with no new fit.

        ``words`` are their ids: by default those of a frame, or else their new row numbers. A row
        that has both the id and the vector of a fitted target is left out, with a warning. A
        one-to-one assignment is made again.
        """
        self.require_current()
        given = map_vectors(
            self._saved.target, self._settings.metric, vectors, words, client, pop_columns(options)
        )
        assigns = self._processor.assigned is not None
        count = len(self.source_words) if assigns else reuse.queries_to_reverse(self._saved)
        count += given.size
        with search_runtime(self._saved, count, client, context, options) as runtime:
            zero = given.zeros(runtime, self._settings.metric)
            return Model(reuse.with_targets(self._saved, runtime, given.ids, given.rows, zero))

    @property
    def index_obstacle(self) -> str | None:
        """Why :meth:`index_vectors` refuses this model, or None if it does not."""
        size = dense_bytes(*arrays_of(self._saved.source.rows), *arrays_of(self._saved.target.rows))
        wide = f"its sparse vectors would take {size / 1e9:,.1f} GB in an index, which is dense"
        return wide if size > DENSE_BYTES else index_obstacle(self._processor)

    def index_vectors(self, *, rows: slice = slice(None)) -> np.ndarray:
        """Return the targets with the bias as one more dimension, (n, d + 1 + c) float32.

        Their plain inner product with :meth:`query_vectors` ranks as :meth:`search` does, so any
        inner-product index can serve the model. Do not normalise either. ``c`` counts the sources
        that have pins or rejections. A model that reranks, assigns or may find no match is refused.
        ``rows`` chooses consecutive targets, for a model that is too large for memory.
        """
        self.require_current()
        if rows.step not in (None, 1):
            raise InputError(f"rows must be consecutive, not {rows}")
        return self._index.targets(range(len(self.bias))[rows], self.zero_targets)

    def query_vectors(
        self, queries: Any = None, *, words: Any = None, rows: slice = slice(None)
    ) -> np.ndarray:
        """Return queries for :meth:`index_vectors`, (q, d + 1 + c) float32.

        ``queries`` and ``words`` are as for :meth:`search`, and ``rows`` chooses some of them.
        """
        given = self._queries(queries, words, None, {})
        chosen = np.arange(*rows.indices(given.size))
        zero = self.zero_sources if queries is None else given.zeros(None, self._settings.metric)
        empty = np.isin(chosen, zero)
        if queries is None:
            chosen = to_fitted(chosen, self.zero_sources).clip(0)
        vectors = read(given.rows, chosen if len(self.zero_sources) else rows)
        info = given.info(self._saved.source, self._vocabulary, self._processor)
        vectors = self._index.queries(vectors, info.namesakes_of(chosen))
        vectors[empty] = 0
        return vectors

    def distances(
        self, queries: Any = None, *, chunks: int = 4096, client: "Client | None" = None
    ) -> "dask.array.Array":
        """Return ``D``, queries by targets, as a lazy Dask array of square ``chunks``.

        It is float32, or float64 where the model needs that. ``client`` is the one that will
        compute it, if not Dask's default: workers that cannot see the model's file are sent it.
        A zero row or column, under the cosine, is infinite.
        """
        from hnn_dist.retrieval import lazy

        given = self._queries(queries, None, client, {})
        matrix = lazy.model_distances(self._saved, self._geometry, given.rows, chunks, client)
        return lazy.with_zero_rows(self._saved, matrix, given.raw, np.inf)

    def plan(
        self, queries: Any = None, *, chunks: int = 4096, client: "Client | None" = None
    ) -> "dask.array.Array":
        """Return ``P = softmax_j((bias - D) / epsilon)`` as a lazy array like :meth:`distances`."""
        from hnn_dist.retrieval import lazy

        given = self._queries(queries, None, client, {})
        matrix = lazy.model_distances(self._saved, self._geometry, given.rows, chunks, client)
        plan = lazy.plan(matrix, self._saved.bias, self._settings.epsilon)
        return lazy.with_zero_rows(self._saved, plan, given.raw, 0)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as one HDF5 file, which appears whole or not at all.

        In a folder that exists, the file is called ``model.h5``.
        """
        self.require_current()
        saved, file = self._saved, model_path(path)
        if self._writer and self._writer.path == file.resolve():
            self._finish_file()
        elif saved.derived or not saved.origin or saved.origin[0] != file.resolve():
            file.parent.mkdir(parents=True, exist_ok=True)
            with atomic_write(file) as draft:
                write_model(draft, saved, read)

    def close(self) -> None:
        """Complete the ``file`` of the fit, and free the memory that the fit holds on the workers.

        The model stays usable. The end of ``fit``, or of the command that called it, does this.
        """
        self._finish_file()
        self._report, self._solved = self.report, None

    def require_current(self) -> None:
        """Raise :class:`InputError` if the model's file has changed since it was loaded."""
        self._saved.require_current()

    def __getstate__(self) -> dict[str, Any]:
        sides = self._saved.source, self._saved.target
        source, target = (replace(side, rows=picklable(side.rows)) for side in sides)
        state = {name: value for name, value in vars(self).items() if name not in _HOLD_VECTORS}
        state["_saved"] = replace(self._saved, source=source, target=target)
        return state | {"_report": self.report, "_solved": None, "_writer": None}

    def __repr__(self) -> str:
        sizes = f"{len(self.source_words):,} x {len(self.target_words):,}"
        details = (f"{name}={value}" for name, value in self._details().items())
        return f"<hnn_dist.Model: {', '.join([self._settings.method, sizes, *details])}>"

    def _repr_html_(self) -> str:
        rows = {
            "method": self._settings.method,
            "sources": f"{len(self.source_words):,}",
            "targets": f"{len(self.target_words):,}",
            "dimensions": str(self._saved.target.rows.shape[1]),
        }
        return html_table("hnn_dist.Model", [*zip(*(rows | self._details()).items(), strict=True)])

    def _details(self) -> dict[str, str]:
        """Return the settings that matter to this method, and how the solver ended."""
        settings, details = self._settings, {"metric": str(self._settings.metric)}
        if settings.has_plan:
            details["epsilon"] = f"{settings.epsilon:.3g}"
        if settings.method == "csls":
            details["csls_k"] = str(settings.csls_k)
        if settings.method == "hnn":
            details["balance"] = f"{settings.balance:.3g}"
            details |= {"passes": str(self.passes), "converged": str(self.converged)}
        if settings.approximate:
            details["approximate"] = "True"
        if self.postprocessing:
            details["postprocessing"] = "+".join(self.postprocessing)
        return details

    @cached_property
    def _geometry(self) -> Geometry:
        return geometry_of(self._saved)

    @cached_property
    def _vocabulary(self) -> Vocabulary:
        return Vocabulary(self.source_words)

    @cached_property
    def _local_index(self) -> LocalIndex:
        return LocalIndex(self._saved.target.rows, self._geometry, self._settings)

    @cached_property
    def _index(self) -> InnerProductIndex:
        if reason := self.index_obstacle:
            raise InputError(
                f"no index ranks as this model does, as {reason}: use its lexicon or its own "
                "search, or fit a plain model of dense vectors for the index"
            )
        return InnerProductIndex(self._saved.target.rows, self._geometry, self._processor)

    @property
    def _sources(self) -> MappedVectors:
        return MappedVectors(self._saved.source.rows, self.source_words)

    def _vectors(self, side: Side) -> "np.ndarray | dask.array.Array":
        self.require_current()
        if holds_sparse(side.rows):
            return spread(read(side.rows), side.zero, 0)
        if not isinstance(side.rows, np.ndarray):
            return spread(to_dask(side.rows, 4096), side.zero, 0)
        view = spread(side.rows, side.zero, 0).view()
        view.flags.writeable = False
        return view

    def _as_given(self, pairs: np.ndarray) -> np.ndarray:
        """Convert (p, 2) fitted rows to the user's."""
        return np.column_stack(list(map(to_given, pairs.T, (self.zero_sources, self.zero_targets))))

    def _finish_file(self) -> None:
        if self._writer:
            self._saved, self._writer = self._writer.finish(self._saved), None
            for name in _HOLD_VECTORS:  # they read the input files
                vars(self).pop(name, None)

    def _queries(
        self, queries: Any, words: Any, client: "Client | None", columns: Mapping[str, Any]
    ) -> MappedVectors:
        self.require_current()
        if queries is not None:
            return map_vectors(
                self._saved.source, self._settings.metric, queries, words, client, columns
            )
        if words is not None:
            raise InputError("words must name the queries: give those too, or leave it out")
        return self._sources

    def _source_rows(self, rows: Sequence[int] | np.ndarray, queries: Any) -> np.ndarray:
        chosen, m = np.asarray(rows), len(self.source_words)
        if queries is not None:
            raise InputError("rows chooses among the fitted sources: leave it or queries out")
        is_rows = chosen.ndim == 1 and (chosen.dtype.kind in "iu" or not chosen.size)
        if not is_rows or ((chosen < 0) | (chosen >= m)).any():
            raise InputError(f"rows must be a list of integers from 0 to {m - 1}")
        return chosen.astype(np.int64)

    def _search(
        self, runtime: "Runtime | None", given: MappedVectors, k: int, **changes: Any
    ) -> Search:
        """Set up a search. ``changes`` are fields of its :class:`Postprocessing`."""
        info = given.info(self._saved.source, self._vocabulary, self._processor)
        zeros = given.zeros(runtime, self._settings.metric), self.zero_targets
        how = replace(Postprocessing(self._processor, info, k, True, *zeros), **changes)
        solved = partial(self._solved_lists, runtime)
        return Search(self._saved, runtime, given.rows, how, lambda: self._local_index, solved)

    def _solved_lists(
        self, runtime: "Runtime | None", depth: int, rows: np.ndarray | None
    ) -> Iterator[Matches] | None:
        """Search the fit's own matrix, if it is still on these workers."""
        if (solved := self._solved) and runtime is solved.matrix.runtime and depth <= solved.depth:
            return self._keeping_normalizers(solved.search(depth, rows))
        return None

    def _search_sources(self, rows: np.ndarray, k: int) -> Matches:
        """Search for a few fitted sources, in this process."""
        self.require_current()
        return joined(self._search(None, self._sources, k).blocks(rows))

    def _keeping_normalizers(self, blocks: Iterable[Matches]) -> Iterator[Matches]:
        """Pass a search on, and keep its row log-normalisers, which spare a reversal its search."""
        normalizers = np.full(len(self._saved.source.words), np.nan)
        for block in blocks:
            if epsilon := self._settings.temperature:
                normalizers[block.rows] = row_levels(block, epsilon)
            yield block
        if np.isfinite(normalizers).all():
            parts = self._saved.parts
            plan = {**parts.get("plan", {}), "log_normalizers": normalizers}
            self._saved = replace(self._saved, parts={**parts, "plan": plan})


def check_k(k: Any) -> None:
    if not isinstance(k, numbers.Integral) or k < 1:
        raise InputError(f"k must be a whole number greater than 0, not {k!r}")


def model_path(path: str | os.PathLike[str]) -> Location:
    """Return the file to save a model in, unless it holds another kind of result."""
    file = locate(path)
    file = file / FILE_NAME if file.is_dir() else file
    require_replaceable(file, FORMAT)
    return file
