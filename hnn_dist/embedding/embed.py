"""Embed the text of several languages in one space, or decompose ready matrices.

Translation-invariant LSA is the truncated SVD of ``(I + D1) X (I + D2)^T / 4``. ``X`` holds
weighted co-occurrence counts, with one diagonal block for each language. ``D1`` and ``D2`` hold
translation weights for words and for contexts. It does little for a word outside the dictionary,
so by default :func:`embed` decomposes each block alone, and joins the languages afterwards.
"""

import logging
import os
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import accumulate, chain
from pathlib import Path
from typing import Any, Literal

import numpy as np
from scipy import sparse

from hnn_dist.alignment.pairs import HEAD
from hnn_dist.cluster.context import Context, open_call
from hnn_dist.cluster.runtime import Runtime, is_shared
from hnn_dist.cluster.settings import ClusterOptions
from hnn_dist.embedding import inputs, summary
from hnn_dist.embedding.dictionaries import (
    Translations,
    dictionary_matrix,
    groups_of,
    language_rows,
    likely_pairs,
)
from hnn_dist.embedding.encoding import whitening_scales
from hnn_dist.embedding.growth import Joined, extended, join_languages
from hnn_dist.embedding.held_out import warn_if_poor
from hnn_dist.embedding.monolingual import Monolingual, monolingual_lsa, solver_report
from hnn_dist.embedding.settings import CountingOptions, EmbeddingOptions, SvdOptions
from hnn_dist.embedding.smoothing import smoothed
from hnn_dist.embedding.space import Embedding, File, Text, kept, output_folder
from hnn_dist.embedding.subwords import TELLING
from hnn_dist.embedding.svd.lanczos import check_rank
from hnn_dist.embedding.svd.result import Decomposition
from hnn_dist.embedding.svd.sharded import InvariantMatrix
from hnn_dist.embedding.svd.solver import require_memory, truncated_svd
from hnn_dist.embedding.svd.writing import VectorFiles, drafting
from hnn_dist.embedding.text import counts
from hnn_dist.embedding.text.counts import Counted, count_corpora
from hnn_dist.embedding.text.parallel import Bitext
from hnn_dist.errors import ConvergenceWarning
from hnn_dist.io.files import fingerprint
from hnn_dist.io.npy import map_array, write_blocks
from hnn_dist.io.stored import matrices
from hnn_dist.io.stored.embedding_file import write_embedding
from hnn_dist.io.stored.model_file import FILE_NAME
from hnn_dist.io.tables.columns import InputOptions
from hnn_dist.io.tables.vocabulary import Vocabulary
from hnn_dist.kernels import sparse as kernels
from hnn_dist.locations import Location
from hnn_dist.options import build, flatten

log = logging.getLogger("hnn_dist")

_MIN_WORDS, _MIN_WORDS_A_DIMENSION = 200, 2
"""A smaller vocabulary cannot teach a mapping, so its languages are decomposed together."""

_INDUCED_WEIGHT = 0.5
"""How far a word is drawn to an induced translation, relative to one that was given."""


@dataclass(frozen=True, kw_only=True)
class _TextOptions:
    embedding: EmbeddingOptions
    cluster: ClusterOptions


@dataclass(frozen=True, kw_only=True)
class _MatrixOptions:
    svd: SvdOptions
    cluster: ClusterOptions


@dataclass(frozen=True)
class _Text:
    """``X``, the given dictionary ``D``, and all that ``X`` was made from."""

    counted: Counted
    dictionary: sparse.csr_array
    origin: object


def embed(
    corpora: Mapping[str, Text],
    dictionaries: Mapping[str, File | Iterable[Any]] | None = None,
    *,
    parallel: Mapping[str, Sequence[File] | Sequence[Sequence[File]]] | None = None,
    rank: int = SvdOptions.rank,
    window: int = CountingOptions.window,
    min_count: int = CountingOptions.min_count,
    max_words: int | None = None,
    weighting: Literal["counts", "log", "pmi", "ppmi"] = CountingOptions.weighting,
    preset: Literal["paper"] | None = None,
    power: float | Literal["auto"] = EmbeddingOptions.power,
    grow: int | Literal["auto"] = EmbeddingOptions.grow,
    tol: float = SvdOptions.tol,
    seed: int = SvdOptions.seed,
    out: str | os.PathLike[str] | None = None,
    scratch: File | None = None,
    client: Any = None,
    context: Context | None = None,
    **options: Any,
) -> Embedding:
    """Embed the words of several languages in one space.

    ``report["held_out"]`` of the result says how well it translates words that it was not given.

    Parameters
    ----------
    corpora : mapping
        For each language, a file or URL of text, a list of ``Path`` objects, a data frame, or an
        iterable of sentences. A sentence is a string or a list of tokens, which are split again
        unless ``pretokenized``. Missing values are passed over.
    dictionaries : mapping, optional
        For a pair of languages such as ``"en-es"``, a file, a list of ``Path`` objects, a data
        frame, a mapping, or an iterable of ``(word, translation)`` or
        ``(word, translation, weight)``. With none, identical strings are tried.
    parallel : mapping, optional
        For a pair of languages, the files of line-aligned text and perhaps one of Pharaoh
        alignments, or a list of such lists. Text without alignments is aligned here.
    rank : int
        The dimension of the vectors.
    window : int
        Tokens to each side of a word, within its line, that count as its contexts.
    min_count, max_words : int
        The least frequency of a word, and a cap on each language's vocabulary.
    weighting : "counts", "log", "pmi" or "ppmi"
    preset : "paper", optional
        Give the rows of ``U`` of translation-invariant LSA, with no n-grams and no growth.
    power : float or "auto"
        The power of the singular values that scales the singular vectors.
    grow : int or "auto"
        Rounds of self-learning that extend the dictionaries. "auto" goes on while they gain.
    tol, seed
        Lanczos's largest relative residual, and the seed of its random start.
    out : path, optional
        A local folder in which to write ``model.h5`` and ``LANG.vec``. The result then maps the
        vectors from there, and this process never holds them.
    scratch : path, optional
        Where to keep the tokens and the matrix while the call lasts. It is fastest where the
        workers can reach it. The default is the system's temporary folder.
    client : distributed.Client, optional
        The cluster to use. Without one, the call starts its own.
    context : Context, optional
        Shares a cluster, timings, warnings and checkpoints with other calls.
    **options
        The other options of ``hnn-dist embed``, such as ``text_column`` and ``workers``.

    Raises
    ------
    ConvergenceError
        If Lanczos stalls above ``tol``. Given ``max_restarts``, it stops there and only warns.
    """
    stated = InputOptions.taken_from(options)
    options |= {"window": window, "min_count": min_count, "max_words": max_words}
    options |= {"weighting": weighting, "rank": rank, "tol": tol, "seed": seed}
    settings = build(_TextOptions, options | {"preset": preset, "power": power, "grow": grow})
    call = open_call(context, "embed", settings, client, scratch, inputs=(corpora,))
    with stated.applied(), call as context:
        space = _embed(
            context, corpora, dictionaries, parallel, settings, output_folder(out, corpora)
        )
    _warn_unless_converged(space.report)
    return space


def _embed(
    context: Context,
    corpora: Mapping[str, Text],
    dictionaries: Mapping[str, Any] | None,
    parallel: Mapping[str, Any] | None,
    settings: _TextOptions,
    out: Path | None,
) -> Embedding:
    """Read, count, link the languages, and embed them by the method that suits them."""
    options, cluster = settings.embedding, settings.cluster
    context.start(cluster)
    with context.stage("load"):
        texts = inputs.as_corpora(corpora)
        tables = inputs.read_translations(list(corpora), dictionaries, parallel, options.counting)
        origin = inputs.corpus_fingerprints(texts) if context.resumable else None, options.counting
    runtime = _connect(context, cluster)
    with context.stage("startup"):
        counts.warm_up(runtime)
    with context.stage("count"):
        counted = _count(context, runtime, texts, options, origin)
        text = _Text(counted, _dictionary(runtime, counted, tables), origin)
    least = max(_MIN_WORDS, _MIN_WORDS_A_DIMENSION * options.svd.rank)
    if options.preset:
        remedy = "leave out --preset, or add dictionaries or parallel text"
        return _decompose_together(context, text, options, out, remedy)
    if min(counted.sizes.values()) < least:
        log.info("a language has under %d words, so the vectors are the paper's plain U", least)
        return _decompose_together(context, text, options, out, "add text, or lower --rank")
    return _decompose_and_join(context, text, options, out)


def _decompose_and_join(
    context: Context, text: _Text, options: EmbeddingOptions, out: Path | None
) -> Embedding:
    """Decompose each language, grow the dictionary, map, and smooth by n-grams."""
    counted, given = text.counted, text.dictionary
    languages, results = monolingual_lsa(context, counted, options, text.origin)
    groups, grown = _grow(context, text, languages, options)
    precision = {label: each for group in groups for label, each in group.precision}
    warn_if_poor(precision, "add text, or check the dictionary")
    with context.stage("smooth"):
        rows = _shared_rows(context, languages, groups, given + _INDUCED_WEIGHT * (grown - given))
    report = {"held_out": precision} | solver_report(list(results.values()))
    report["subwords"] = [name for name, each in languages.items() if each.strength >= TELLING]
    report["sentence_scales"] = whitening_scales(each[:HEAD] for each in rows.values())
    report["groups"] = [list(group.maps) for group in groups]
    space = Embedding(counted.words, rows, report)
    return kept(context, _described(context, space, text, groups, grown, options), out)


def _decompose_together(
    context: Context, text: _Text, options: EmbeddingOptions, out: Path | None, remedy: str
) -> Embedding:
    """Return ``U S^power`` of translation-invariant LSA. ``remedy`` is for a small dictionary."""
    counted, paper, grown = text.counted, options.as_in_paper(), text.dictionary
    groups: list[Joined] = []
    if paper.grow:
        languages, _ = monolingual_lsa(context, counted, options, text.origin)
        groups, grown = _grow(context, text, languages, paper)
        del languages  # so that the workers have their memory for Lanczos
    else:
        summary.warn_of_coverage(summary.language_facts(counted, grown, grown), remedy)
    seams, maps = list(accumulate(counted.sizes.values()))[:-1], grown if grown.nnz else None
    matrix = InvariantMatrix(counted.rows, counted.columns, maps, maps, seams, text.origin)
    spans, power = language_rows(counted.sizes), float(paper.power)
    links = [(a, b) for a in spans for b in spans if grown[spans[a], spans[b]].nnz]
    with _vector_files(context.connect(), out, counted.words, power) as files:
        result = truncated_svd(context, matrix, options.svd, files=files)
        space = Embedding.from_decomposition(counted.words, result, power)
        space = replace(space, report=result.report | {"groups": groups_of(list(spans), links)})
        space = _described(context, space, text, groups, grown, paper)
        _complete_model_file(context, files, space)
    return space


def _grow(
    context: Context, text: _Text, languages: Mapping[str, Monolingual], options: EmbeddingOptions
) -> tuple[list[Joined], sparse.csr_array]:
    """Return the groups of languages that could be joined, and ``D`` with their induced pairs."""
    sizes, origin = text.counted.sizes, (text.origin, options)
    with context.stage("grow"):
        pairs = likely_pairs(text.dictionary, sizes)
        groups = join_languages(context, languages, pairs, options.grow, origin)
    return groups, extended(text.dictionary, sizes, chain(*(each.induced for each in groups)))


def _shared_rows(
    context: Context,
    languages: Mapping[str, Monolingual],
    groups: Sequence[Joined],
    dictionary: sparse.csr_array,
) -> dict[str, np.ndarray]:
    """Stream each language's final vectors to the work folder, and map them from there."""
    runtime, rows = context.connect(), {}
    spans = language_rows({name: len(each.words) for name, each in languages.items()})
    for group in groups:
        own = np.r_[tuple(spans[name] for name in group.maps)]
        members = {name: languages[name] for name in group.maps}
        for name, bands in smoothed(runtime, members, group.maps, dictionary[own][:, own]).items():
            path, blocks = context.work / f"{name}.npy", runtime.in_order(iter(bands), len(bands))
            write_blocks(path, blocks, languages[name].dimension)
            rows[name] = map_array(path)
    return {name: rows[name] for name in languages}


def _described(
    context: Context,
    space: Embedding,
    text: _Text,
    groups: Sequence[Joined],
    grown: sparse.csr_array,
    options: EmbeddingOptions,
) -> Embedding:
    """Return the space with its whole report and its induced pairs."""
    summary.warn_if_apart(space.report["groups"])
    facts = {
        "languages": summary.language_facts(text.counted, text.dictionary, grown),
        "growth": [each for group in groups for each in group.rounds],
        "samples": summary.sample_neighbours(space, text.dictionary),
        "settings": flatten(options),
    }
    induced = {
        f"{each.source}-{each.target}": [
            (space.words[each.source][i], space.words[each.target][j]) for i, j in each.pairs
        ]
        for group in groups
        for each in group.induced
        if len(each.pairs)
    }
    return replace(space, report=context.report(space.report | facts), induced=induced)


def decompose(
    matrix: Any,
    word_map: Any = None,
    context_map: Any = None,
    *,
    rank: int = SvdOptions.rank,
    tol: float = SvdOptions.tol,
    max_restarts: int | None = None,
    seed: int = SvdOptions.seed,
    out: str | os.PathLike[str] | None = None,
    client: Any = None,
    context: Context | None = None,
    **options: Any,
) -> Decomposition:
    """Return the leading singular triplets of ``(I + D1) X (I + D2)^T / 4``, without forming it.

    Parameters
    ----------
    matrix : (m, n) SciPy or CuPy sparse matrix; NumPy, CuPy or Dask array; or ``.npz`` file
        ``X``. A file of ``scipy.sparse.save_npz`` is streamed. Anything else passes through this
        process on its way to the workers.
    word_map, context_map : (m, m) and (n, n) matrices or files, optional
        ``D1`` and ``D2``, used as they are. One that is left out is the identity, so with neither
        the result is the truncated SVD of ``X``.
    rank : int
        The number of triplets.
    tol : float
        The largest relative residual of a triplet.
    max_restarts : int, optional
        Stop after so many restarts of Lanczos, even above ``tol``.
    out : path, optional
        A local folder in which the workers write ``model.h5``. The result maps ``U`` and ``V``.
    client, context
        As for :func:`embed`.
    **options
        The options that choose a cluster.

    Raises
    ------
    ConvergenceError
        If Lanczos stalls above ``tol``. Given ``max_restarts``, it stops there and only warns.
    """
    options |= {"rank": rank, "tol": tol, "max_restarts": max_restarts, "seed": seed}
    settings = build(_MatrixOptions, options)
    given, folder = inputs.MatrixInputs.of(matrix, word_map, context_map), output_folder(out)
    with open_call(context, "decompose", settings, client, inputs=()) as context:
        with context.stage("load"):
            shape = given.checked_shape(settings.svd.rank)
            runtime = _connect(context, settings.cluster)
            require_memory(runtime, settings.svd, shape)  # before reading maps of this many rows
            operator = _load_operator(context, given)
        with _vector_files(runtime, folder, {}, 0.0) as files:
            result = truncated_svd(context, operator, settings.svd, files=files)
            report = context.report(result.report | {"settings": flatten(settings.svd)})
            result = replace(result, report=report)
            _complete_model_file(context, files, Embedding.from_decomposition({}, result))
    _warn_unless_converged(result.report)
    return result


def _connect(context: Context, cluster: ClusterOptions) -> Runtime:
    """Connect, and have every worker compile or load its sparse kernels."""
    runtime = context.connect(cluster)
    with context.stage("startup"):
        runtime.wait(runtime.map(kernels.warm_up, [runtime.device] * runtime.workers))
    return runtime


def _count(
    context: Context,
    runtime: Runtime,
    corpora: Sequence[inputs.Given],
    options: EmbeddingOptions,
    origin: object,
) -> Counted:
    """Count the corpora, unless a checkpoint of the same ``origin`` has intact files."""

    def check_size(words: int) -> None:
        check_rank(options.svd.rank, (words, words))
        require_memory(runtime, options.svd, (words, words))

    check_size(options.svd.rank)  # the smallest vocabulary that could serve
    checkpoint = context.checkpoint("counts", origin, context.work)
    counted = checkpoint.load(Counted)
    if counted is None or not (counted.rows.is_intact() and counted.columns.is_intact()):
        sources, folder = inputs.corpus_sources(corpora), context.work / checkpoint.path.stem
        counted = count_corpora(runtime, sources, options.counting, folder, check_size)
        checkpoint.save(counted)
    check_size(counted.rows.width)  # a checkpoint may be from a run of another rank
    return counted


def _dictionary(
    runtime: Runtime, counted: Counted, tables: Sequence[Translations | Bitext]
) -> sparse.csr_array:
    """Align any parallel text, and return ``D``."""
    vocabularies = {name: Vocabulary(words) for name, words in counted.words.items()}
    aligned = (each.align(runtime) if isinstance(each, Bitext) else each for each in tables)
    return dictionary_matrix(counted.sizes, [each.links(vocabularies) for each in aligned])


def _load_operator(context: Context, given: inputs.MatrixInputs) -> InvariantMatrix:
    """Read the maps. An ``X`` in a file is streamed into parts that the workers can read."""
    word_map, context_map = given.read_maps()
    if not isinstance(given.matrix, Location):
        return InvariantMatrix.of(given.matrix, word_map, context_map)
    rows, columns = matrices.store_matrix(given.matrix, context.work / matrices.PARTS_FOLDER)
    origin = fingerprint(given.matrix) if context.resumable else None
    return InvariantMatrix(rows, columns, word_map, context_map, origin=origin)


@contextmanager
def _vector_files(
    runtime: Runtime, out: Path | None, words: Mapping[str, list[str]], power: float
) -> Iterator[VectorFiles | None]:
    """Give the files for the workers to write. They appear in ``out`` if the block succeeds."""
    sizes = {name: len(vocabulary) for name, vocabulary in words.items()}
    with drafting(out) as draft:
        shared = draft is not None and is_shared(runtime, draft.parent)
        yield VectorFiles(draft, words, sizes, power, shared) if draft else None


def _complete_model_file(context: Context, files: VectorFiles | None, space: Embedding) -> None:
    """Add the words, the singular values and the report to the workers' ``U`` and ``V``."""
    if files:
        with context.stage("write"):
            write_embedding(files.folder / FILE_NAME, space.to_saved())


def _warn_unless_converged(report: Mapping[str, Any]) -> None:
    if not report["converged"]:
        message = f"Lanczos stopped with a residual of {report['max_residual']:.2g}"
        warnings.warn(f"{message}: raise max_restarts or tol", ConvergenceWarning, stacklevel=3)
