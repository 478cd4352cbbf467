"""TI-LSA from Python: text or ready matrices in, vectors out."""

import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from hnn_dist.cluster.context import Context
from hnn_dist.cluster.settings import ClusterOptions
from hnn_dist.embedding.align import JoinOptions, join
from hnn_dist.embedding.inputs import MatrixInputs, TextInputs, as_corpora, as_given, as_matrix
from hnn_dist.embedding.job import embed_matrix, embed_text
from hnn_dist.embedding.result import Embedding
from hnn_dist.embedding.settings import EmbeddingOptions, SvdOptions
from hnn_dist.embedding.svd.lanczos import Decomposition
from hnn_dist.errors import ConvergenceWarning, InputError
from hnn_dist.io.corpus import Labelled
from hnn_dist.io.text import decoding
from hnn_dist.locations import Location, Url, locate
from hnn_dist.options import build

File = str | os.PathLike[str] | Url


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
        For each language, a file or URL of text, or an iterable of sentences. A
        sentence is a string or a list of tokens; tokens are split again unless ``pretokenized``.
    dictionaries : mapping, optional
        For a pair of languages such as ``"en-es"``, a file, or an iterable of
        ``(word, translation)`` or ``(word, translation, weight)``.
    parallel : mapping, optional
        For a pair of languages, the files of line-aligned text, and perhaps one of Pharaoh
        alignments. Without that the text is aligned here.
    scratch : path, optional
        Where to keep the tokens and the matrix while the call lasts. It is fastest where the
        workers can reach it. The default is the system's temporary folder.
    client : distributed.Client, optional
        The cluster to use. Without one, the call starts its own.
    **options
        Those of ``hnn-dist embed``, such as ``rank``, ``window``, ``min_count`` and ``grow``.

    Raises
    ------
    ConvergenceError
        If Lanczos stalls above ``tol``. Given ``max_restarts``, it stops there and only warns.
    """
    encoding = options.pop("encoding", None)
    settings = build(_TextOptions, options)
    text = TextInputs(
        corpus=as_corpora(corpora),
        dictionary=tuple(as_given("dictionaries", *each) for each in (dictionaries or {}).items()),
        parallel=tuple(Labelled(label, _paths(files)) for label, files in (parallel or {}).items()),
    )
    with decoding(encoding), Context("embed", settings, client, scratch) as context:
        embedding = embed_text(context, text, settings.embedding, settings.cluster)
        report = context.report(embedding.report)
    _warn_unless_converged(embedding.decomposition)
    return replace(embedding, report=report)


def align(
    vectors: Mapping[str, Any],
    dictionaries: Mapping[str, Any] | None = None,
    *,
    add_to: Embedding | None = None,
    client: Any = None,
    **options: Any,
) -> Embedding:
    """Map ready vectors of several languages into one space, as ``hnn-dist align`` does.

    Parameters
    ----------
    vectors : dict
        For each language a file, or its words and their (n, d) array, most frequent word first.
    dictionaries : dict, optional
        For pairs such as ``"en-es"``, what :func:`hnn_dist.fit` takes as ``pairs``. Together they
        must connect the languages.
    add_to : Embedding, optional
        A space that the languages join. Its own vectors do not change.
    client : distributed.Client, optional
        The cluster to work on. Without it, one is started for this call.
    **options
        ``unsupervised``, ``self_learning``, and the options for reading and for the cluster.
    """
    encoding = options.pop("encoding", None)
    settings = build(JoinOptions, options)
    sides, seeds = (
        [(n, locate(v) if isinstance(v, str | os.PathLike) else v) for n, v in dict(given).items()]
        for given in (vectors, dictionaries or {})
    )
    for name, side in sides:
        if not (isinstance(side, Location) or (isinstance(side, tuple | list) and len(side) == 2)):
            raise InputError(f"vectors[{name!r}] must be a file, or a pair of words and an array")
    with decoding(encoding), Context("align", settings, client) as context:
        space = join(context, sides, seeds, add_to, settings)
        rows = {name: space.vectors(name) for name in space.words}  # the files may go
        return replace(Embedding.from_vectors(space.words, rows), report=space.report)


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

    Raises
    ------
    ConvergenceError
        If Lanczos stalls above ``tol``. Given ``max_restarts``, it stops there and only warns.
    """
    settings = build(_MatrixOptions, options)
    given = MatrixInputs(
        as_matrix(matrix, "matrix"),
        None if word_map is None else as_matrix(word_map, "word_map"),
        None if context_map is None else as_matrix(context_map, "context_map"),
    )
    with Context("decompose", settings, client) as context:
        result = embed_matrix(context, given, settings.svd, settings.cluster).decomposition
    assert result
    _warn_unless_converged(result)
    return result


def _paths(files: File | Sequence[File]) -> tuple[Location, ...]:
    return tuple(map(locate, [files] if isinstance(files, str | os.PathLike | Url) else files))


def _warn_unless_converged(result: Decomposition | None) -> None:
    if result and not result.converged:
        message = f"Lanczos stopped with a residual of {result.max_residual:.2g}"
        warnings.warn(f"{message}: raise max_restarts or tol", ConvergenceWarning, stacklevel=3)
