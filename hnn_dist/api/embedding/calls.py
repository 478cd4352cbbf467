"""TI-LSA from Python: text or ready matrices in, vectors out."""

import os
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from scipy import sparse

from hnn_dist.api.embedding.counts import Source, count_corpora
from hnn_dist.api.embedding.links import Bitext, Translations, read_parallel, translations_of
from hnn_dist.api.embedding.space import Embedding, check_growth, embed_counted
from hnn_dist.commands.job import Job
from hnn_dist.errors import ConvergenceWarning, InputError
from hnn_dist.formats.io.corpus import check_languages, split_pair
from hnn_dist.formats.io.text import read_blocks
from hnn_dist.formats.stored.matrices import check_map, checked
from hnn_dist.formats.tables.dictionary import read_pairs
from hnn_dist.operators.sparse.sharded import InvariantOperator, ShardedMatrix
from hnn_dist.options import build
from hnn_dist.runtime.cluster import connect
from hnn_dist.runtime.settings import ClusterOptions
from hnn_dist.tilsa.lanczos import Decomposition, check_rank, lanczos_svd
from hnn_dist.tilsa.settings import CountingOptions, EmbeddingOptions, SvdOptions

File = str | os.PathLike[str]

_LINES_A_BLOCK = 10_000


@dataclass(frozen=True, kw_only=True)
class _TextOptions:
    embedding: EmbeddingOptions
    cluster: ClusterOptions


@dataclass(frozen=True, kw_only=True)
class _MatrixOptions:
    svd: SvdOptions
    cluster: ClusterOptions


def embed(
    corpora: Mapping[str, File | Iterable[str | Sequence[str]]],
    dictionaries: Mapping[str, File | Iterable[Sequence[Any]]] | None = None,
    *,
    parallel: Mapping[str, Sequence[File]] | None = None,
    scratch: File | None = None,
    client: Any = None,
    **options: Any,
) -> Embedding:
    """Embed the words of several languages in one space, by translation-invariant LSA.

    Parameters
    ----------
    corpora : mapping
        For each language, a file of plain or compressed text, or an iterable of sentences. A
        sentence is a string or a list of tokens; tokens are split again unless ``pretokenized``.
    dictionaries : mapping, optional
        For a pair of languages such as ``"en-es"``, a file, or an iterable of
        ``(word, translation)`` or ``(word, translation, weight)``.
    parallel : mapping, optional
        For a pair of languages, the files of line-aligned text, and perhaps one of Pharaoh
        alignments. Without that the text is aligned here.
    scratch : path, optional
        Where to keep the tokens and the matrix while the call lasts. Every worker must reach it.
        The default is the system's temporary folder.
    client : distributed.Client, optional
        The cluster to use. Without one, the call starts its own.
    **options
        Those of ``hnn-dist embed``, such as ``rank``, ``window``, ``min_count`` and ``grow``.

    Warns
    -----
    ConvergenceWarning
        If a residual is above ``tol``.
    """
    settings = build(_TextOptions, options)
    if not (isinstance(corpora, Mapping) and corpora):
        raise InputError("corpora must give each language its text, as in {'en': 'en.txt'}")
    counting = settings.embedding.counting
    with (
        TemporaryDirectory(prefix="hnn-dist-", dir=scratch) as folder,
        Job("embed", settings, Path(folder)) as job,
    ):
        languages = list(corpora)
        check_languages(languages)
        translations = _translations(dictionaries or {}, parallel or {}, languages, counting)
        check_growth(settings.embedding, translations)
        sources = [_source(language, text) for language, text in corpora.items()]
        with connect(settings.cluster, client) as runtime:
            with job.stage("count"):
                counted = count_corpora(runtime, sources, counting, job.work)
            embedding = embed_counted(job, runtime, counted, translations, settings.embedding)
        report = job.report(embedding.report)
    _warn_unless_converged(embedding.decomposition)
    return replace(embedding, report=report)


def decompose(
    matrix: Any,
    word_map: Any = None,
    context_map: Any = None,
    *,
    client: Any = None,
    **options: Any,
) -> Decomposition:
    """Return the leading singular triplets of ``(I + D1) X (I + D2)^T / 4``, without forming it.

    Parameters
    ----------
    matrix : (m, n) SciPy or CuPy sparse matrix, or NumPy, CuPy or Dask array
        ``X``. It passes through this process on its way to the workers.
    word_map, context_map : (m, m) and (n, n) matrices, optional
        ``D1`` and ``D2``, used as they are. One that is left out is the identity, so with neither
        the result is the truncated SVD of ``X``.
    client : distributed.Client, optional
        The cluster to use. Without one, the call starts its own.
    **options
        ``rank``, ``tol``, ``seed``, ``max_restarts``, and the options that choose a cluster.

    Warns
    -----
    ConvergenceWarning
        If a residual is above ``tol``.
    """
    settings = build(_MatrixOptions, options)
    rows = _compressed(matrix, "matrix")
    maps = []
    for side, (name, given) in enumerate(
        {"word_map": word_map, "context_map": context_map}.items()
    ):
        maps.append(None if given is None else _compressed(given, name))
        if given is not None:
            check_map(name, np.shape(given), "the matrix", rows.shape, side)
    check_rank(settings.svd.rank, rows.shape)
    with connect(settings.cluster, client) as runtime:
        operator = InvariantOperator(ShardedMatrix.from_scipy(runtime, rows), *maps)
        result = lanczos_svd(operator, **vars(settings.svd))
    _warn_unless_converged(result)
    return result


def _translations(
    dictionaries: Mapping[str, Any],
    parallel: Mapping[str, Any],
    languages: Sequence[str],
    counting: CountingOptions,
) -> list[Translations | Bitext]:
    found: list[Translations | Bitext] = []
    for label, given in dictionaries.items():
        name = str(given) if _is_file(given) else f"dictionaries[{label!r}]"
        pair = split_pair(label, languages, name)
        entries = read_pairs(Path(given)) if _is_file(given) else given
        found.append(
            translations_of(
                name, pair, entries.items() if isinstance(entries, Mapping) else entries
            )
        )
    for label, files in parallel.items():
        paths = [Path(file) for file in ([files] if _is_file(files) else files)]
        pair = split_pair(label, languages, f"parallel[{label!r}]")
        found.append(read_parallel(paths, pair, counting))
    return found


def _source(language: str, text: Any) -> Source:
    if _is_file(text):
        return Source(language, str(text), read_blocks(Path(text), wrap=True))
    return Source(language, f"corpora[{language!r}]", _blocks(iter(text)))


def _blocks(sentences: Iterator[str | Sequence[str]]) -> Iterator[str]:
    while some := list(islice(sentences, _LINES_A_BLOCK)):
        yield "".join((each if isinstance(each, str) else " ".join(each)) + "\n" for each in some)


def _is_file(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)


def _compressed(matrix: Any, name: str) -> sparse.csr_array:
    """Bring any kind of matrix into main memory, a Dask array one block at a time."""
    if hasattr(matrix, "dask") and matrix.ndim == 2:
        rows, columns = matrix.numblocks
        blocks = [
            [
                _compressed(matrix.blocks[i, j].compute(), f"block {i, j} of {name}")
                for j in range(columns)
            ]
            for i in range(rows)
        ]
        return sparse.block_array(blocks, format="csr")
    if type(matrix).__module__.startswith("cupy"):
        matrix = matrix.get()
    return checked(matrix if sparse.issparse(matrix) else np.asarray(matrix), name)


def _warn_unless_converged(result: Decomposition) -> None:
    if not result.converged:
        message = f"Lanczos stopped with a residual of {result.max_residual:.2g}"
        warnings.warn(f"{message}: raise max_restarts or tol", ConvergenceWarning, stacklevel=3)
