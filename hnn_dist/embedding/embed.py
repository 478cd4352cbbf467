"""Translation-invariant LSA: the truncated SVD of ``(I + D1) X (I + D2)^T / 4``.

``X`` holds weighted co-occurrence counts, with one diagonal block for each language. ``D1`` and
``D2`` hold translation weights for words and for contexts. :func:`embed` builds all three from
text, and :func:`decompose` takes them ready.
"""

import os
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import accumulate
from pathlib import Path
from typing import Any, Literal

from scipy import sparse

from hnn_dist.cluster.context import Context, open_call
from hnn_dist.cluster.runtime import Runtime, is_shared
from hnn_dist.cluster.settings import ClusterOptions
from hnn_dist.data_warnings import warn_about_data
from hnn_dist.embedding import inputs
from hnn_dist.embedding.dictionaries import Translations, coverage, dictionary_matrix
from hnn_dist.embedding.growth import Growth, extended, grow_dictionary
from hnn_dist.embedding.settings import CountingOptions, EmbeddingOptions, SvdOptions
from hnn_dist.embedding.space import Embedding, File, Text, output_folder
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
from hnn_dist.io.stored import matrices
from hnn_dist.io.stored.embedding_file import write_embedding
from hnn_dist.io.stored.model_file import FILE_NAME
from hnn_dist.io.tables.columns import InputOptions
from hnn_dist.io.tables.vocabulary import Vocabulary
from hnn_dist.kernels import sparse as kernels
from hnn_dist.locations import Location
from hnn_dist.options import build, flatten

LOW_COVERAGE = 50.0
"""The percentage of a language's words with a translation below which the user is warned."""


@dataclass(frozen=True, kw_only=True)
class _TextOptions:
    embedding: EmbeddingOptions
    cluster: ClusterOptions


@dataclass(frozen=True, kw_only=True)
class _MatrixOptions:
    svd: SvdOptions
    cluster: ClusterOptions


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
    power: float = EmbeddingOptions.power,
    grow: int = EmbeddingOptions.grow,
    tol: float = SvdOptions.tol,
    seed: int = SvdOptions.seed,
    out: str | os.PathLike[str] | None = None,
    scratch: File | None = None,
    client: Any = None,
    context: Context | None = None,
    **options: Any,
) -> Embedding:
    """Embed the words of several languages in one space, by translation-invariant LSA.

    Parameters
    ----------
    corpora : mapping
        For each language, a file or URL of text, a list of ``Path`` objects, a data frame, or an
        iterable of sentences. A sentence is a string or a list of tokens, which are split again
        unless ``pretokenized``. Missing values are passed over.
    dictionaries : mapping, optional
        For a pair of languages such as ``"en-es"``, a file, a list of ``Path`` objects, a data
        frame, a mapping, or an iterable of ``(word, translation)`` or
        ``(word, translation, weight)``.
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
    power : float
        The vectors are ``U S^power``.
    grow : int
        Rounds of self-learning that extend the dictionaries.
    tol, seed
        Lanczos's largest relative residual, and the seed of its random start.
    out : path, optional
        A local folder in which the workers write ``model.h5`` and ``LANG.vec``. The result then
        maps the vectors from there, and this process never holds them.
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
    settings = build(_TextOptions, options | {"power": power, "grow": grow})
    call = open_call(context, "embed", settings, client, scratch, inputs=(corpora,))
    with stated.applied(), call as context:
        space = _embed(
            context, corpora, dictionaries, parallel, settings, output_folder(out, corpora)
        )
    _warn_unless_converged(space.decomposition)
    return space


def _embed(
    context: Context,
    corpora: Mapping[str, Text],
    dictionaries: Mapping[str, Any] | None,
    parallel: Mapping[str, Any] | None,
    settings: _TextOptions,
    out: Path | None,
) -> Embedding:
    """Read, count, link the languages, grow the dictionary, and decompose."""
    options, cluster = settings.embedding, settings.cluster
    context.start(cluster)
    with context.stage("load"):
        texts = inputs.as_corpora(corpora)
        tables = inputs.read_translations(list(corpora), dictionaries, parallel, options.counting)
        inputs.check_growth(options, tables)
        origin = inputs.corpus_fingerprints(texts) if context.resumable else None, options.counting
    runtime = _connect(context, cluster)
    with context.stage("startup"):
        counts.warm_up(runtime)
    with context.stage("count"):
        counted = _count(context, runtime, texts, options, origin)
        dictionary = _dictionary(runtime, counted, tables)
        _warn_of_coverage(_coverage(counted, dictionary), growing=options.grow > 0)
    seams = list(accumulate(counted.sizes.values()))[:-1]
    matrix = InvariantMatrix(counted.rows, counted.columns, dictionary, dictionary, seams, origin)

    growth = grow_dictionary(context, counted, matrix, options)
    grown = matrix.with_dictionary(extended(dictionary, counted.sizes, growth.induced))
    with _vector_files(runtime, out, counted.words, options.power) as files:
        result = truncated_svd(context, grown, options.svd, guess=growth.guess, files=files)
        report = result.report | _text_report(counted, dictionary, grown.word_map, growth, result)
        space = Embedding.from_decomposition(counted.words, result, options.power)
        report = context.report(report | {"settings": flatten(options)})
        space = replace(space, report=report, induced=_induced_words(counted, growth))
        _complete_model_file(context, files, space)
    return space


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
    _warn_unless_converged(result)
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
) -> sparse.csr_array | None:
    """Align any parallel text, and return ``D``, or None if there is no translation data."""
    if not tables:
        return None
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


def _coverage(counted: Counted, dictionary: sparse.csr_array | None) -> dict[str, dict[str, float]]:
    if dictionary is None:
        dictionary = sparse.csr_array((counted.rows.width, counted.rows.width))
    return coverage(dictionary, {each.name: each.frequencies for each in counted.languages})


def _text_report(
    counted: Counted,
    given: sparse.csr_array | None,
    grown: sparse.csr_array | None,
    growth: Growth,
    result: Decomposition,
) -> dict[str, Any]:
    """Return each language's size and coverage by the two dictionaries, and the growth's cost."""
    shares = _coverage(counted, given)
    languages: dict[str, dict[str, Any]] = {
        each.name: {"tokens": each.tokens, "words": len(each.words), "coverage": shares[each.name]}
        for each in counted.languages
    }
    if not growth.rounds:
        return {"languages": languages}
    for name, share in _coverage(counted, grown).items():
        languages[name]["grown_coverage"] = share
    products = result.products + sum(each["products"] for each in growth.rounds)
    return {"products": products, "languages": languages, "growth": growth.rounds}


def _induced_words(counted: Counted, growth: Growth) -> dict[str, list[tuple[str, str]]]:
    words = counted.words
    return {
        f"{each.source}-{each.target}": [
            (words[each.source][i], words[each.target][j]) for i, j in each.pairs.tolist()
        ]
        for each in growth.induced
    }


def _warn_of_coverage(covered: Mapping[str, Mapping[str, float]], growing: bool) -> None:
    shares = {name: each["words"] for name, each in covered.items()}
    if len(shares) == 1:
        return
    if alone := [name for name, share in shares.items() if share == 0]:
        kind = "a language with no dictionary gets plain LSA, and shares no dimension with others"
        warn_about_data(kind, ", ".join(alone))
    low = [f"{name} {share:.1f}%" for name, share in shares.items() if 0 < share < LOW_COVERAGE]
    if low and not growing:
        kind = (
            "dictionary coverage is low, so words outside the dictionaries will translate poorly: "
            "add --grow 2, larger dictionaries or parallel text"
        )
        warn_about_data(kind, f"words covered: {', '.join(low)}")


def _warn_unless_converged(result: Decomposition | None) -> None:
    if result and not result.converged:
        message = f"Lanczos stopped with a residual of {result.max_residual:.2g}"
        warnings.warn(f"{message}: raise max_restarts or tol", ConvergenceWarning, stacklevel=3)
