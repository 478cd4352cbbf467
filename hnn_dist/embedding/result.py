"""A space of words: what it can do, and how it is stored."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from hnn_dist.cluster.context import Context
from hnn_dist.cluster.settings import ClusterOptions
from hnn_dist.data_warnings import warn_about_data
from hnn_dist.embedding import pairs
from hnn_dist.embedding.dictionaries import language_rows
from hnn_dist.embedding.settings import CountingOptions, SvdOptions
from hnn_dist.embedding.svd.lanczos import Decomposition
from hnn_dist.errors import InputError
from hnn_dist.io.corpus import check_languages
from hnn_dist.io.stored.embedding_file import (
    ARRAYS,
    KIND,
    Ready,
    SavedEmbedding,
    read_embedding,
    write_embedding,
)
from hnn_dist.io.stored.model_file import FILE_NAME, SavedModel, Side, require_replaceable
from hnn_dist.io.streams import replacing
from hnn_dist.io.text import decoding
from hnn_dist.kernels.arrays import Rows
from hnn_dist.locations import Location, Url, locate
from hnn_dist.options import build
from hnn_dist.retrieval.model import Model, Translation, check_k

Text = str | os.PathLike[str] | Url | Iterable[str | Sequence[str]]
"""A file or a URL, or sentences: each a string or a list of tokens."""


@dataclass(frozen=True, repr=False)
class Embedding:
    """Words of several languages in one space.

    Get one from :func:`hnn_dist.embed`, :func:`hnn_dist.align`, :func:`hnn_dist.load` or
    :meth:`from_vectors`.

    Attributes
    ----------
    words : dict of str to list of str
        Each language's vocabulary, most frequent word first. The rows of ``decomposition.U``
        follow the languages in this order.
    decomposition : Decomposition, or None for a space of ready vectors
    power : float
        The power of the singular values that :meth:`vectors` applies.
    report : dict
        What ``report.json`` says of the corpora, the dictionaries and the solver.
    induced : dict of str to list of (str, str)
        With ``grow``, the last round's mutual matches for each pair of languages, such as "en-es".
    """

    words: Mapping[str, list[str]]
    decomposition: Decomposition | None
    power: float
    report: dict[str, Any]
    induced: Mapping[str, list[tuple[str, str]]] = field(default_factory=dict)
    _ready: Ready | None = field(default=None, kw_only=True)

    @classmethod
    def from_vectors(cls, words: Mapping[str, Sequence[str]], vectors: Mapping[str, Any]) -> Self:
        """Make a space of vectors that are aligned already: for each language, a row a word."""
        check_languages(list(words))
        if not words or set(words) != set(vectors):
            raise InputError("words and vectors must name the same languages, as in {'en': ...}")
        rows = {name: np.asarray(vectors[name], np.float32) for name in words}
        for name, each in rows.items():
            if each.ndim != 2 or len(each) != len(words[name]) or not each.size:
                raise InputError(
                    f"vectors[{name!r}] has the shape {each.shape}: it needs a row for each of "
                    f"the {len(words[name]):,} words"
                )
            if not np.isfinite(each).all():
                raise InputError(f"vectors[{name!r}] has NaN or infinite values: take them out")
        if len({each.shape[1] for each in rows.values()}) > 1:
            raise InputError("the languages differ in dimension: align them first")
        names = {name: list(map(str, each)) for name, each in words.items()}
        return cls(names, None, 0.0, {}, _ready=Ready(rows))

    def __repr__(self) -> str:
        sizes = ", ".join(f"{name} {len(words):,}" for name, words in self.words.items())
        return f"<hnn_dist.Embedding: {sizes or 'a matrix'}>"

    def vectors(self, language: str) -> np.ndarray:
        """Return a float32 row for each of ``words[language]``."""
        rows = rows_of(self, language)
        return np.array(rows[:], np.float32, copy=True if isinstance(rows, np.ndarray) else None)

    def lookup(
        self, *words: str, source: str | None = None, target: str | None = None, k: int = 10
    ) -> dict[str, list[Translation]]:
        """Return the ``k`` nearest other words to each word, by the :meth:`model` of the languages.

        ``source`` is by default the first language that has the words, and ``target`` the first
        other one, if there is one.
        """
        check_k(k)
        source, target = pairs.direction(self.words, source, target, words)
        if (source, target) not in self._kept:
            self._kept[source, target] = self.model(source, target)
        return pairs.nearest(self._kept[source, target], words, k)

    def model(
        self,
        source: str,
        target: str,
        *,
        approximate: bool = False,
        client: Any = None,
        **options: Any,
    ) -> Model:
        """Return the retrieval model from the words of one language to those of another.

        It is HNN, as ``translate --aligned --marginals rank`` fits it. The solve runs once, on
        ``client`` or the cluster that ``options`` describe, and is kept in the cache. Within one
        language the model is plain nearest neighbours, and its scores are cosines.
        """
        cluster = build(ClusterOptions, options)
        return Model(pair_model(self, source, target, approximate, cluster, client))

    def encode(
        self, text: Text, language: str, *, client: Any = None, **options: Any
    ) -> np.ndarray:
        """Return a float32 unit vector for each line of a file, or for each sentence of a list.

        It is a weighted mean of the words' vectors, or zero if no word is known. ``options`` are
        ``encoding`` and those that choose a cluster; a short text needs none.
        """
        from hnn_dist.embedding.encoding import Encoding  # a look-up should not pay for Numba

        side, encoding = side_of(self, language), options.pop("encoding", None)
        cluster = build(ClusterOptions, options)
        if isinstance(text, str | os.PathLike | Url) and not (text := locate(text)).exists():
            raise InputError(f"{text} does not exist: name a file, or give a list of sentences")
        if language not in self._kept:
            self._kept[language] = Encoding(language, side, counting_of(self, language))
        with decoding(encoding), Context("encode", cluster, client) as context:
            blocks = self._kept[language].blocks(context, text, cluster)
            return np.concatenate([np.empty((0, side.rows.shape[1]), np.float32), *blocks])

    def fold_in(
        self,
        corpora: Mapping[str, Text],
        *,
        min_count: int = CountingOptions.min_count,
        client: Any = None,
        **options: Any,
    ) -> "Embedding":
        """Return a space that also has the words that occur ``min_count`` times in new text.

        They come last in their language, and no other vector changes. ``corpora`` is as for
        :func:`hnn_dist.embed`, and ``options`` are as for :meth:`encode`.
        """
        from hnn_dist.embedding.inputs import as_corpora

        encoding = options.pop("encoding", None)
        cluster = build(ClusterOptions, options)
        min_count = build(CountingOptions, {"min_count": min_count}).min_count
        with decoding(encoding), Context("fold", cluster, client) as context:
            return folded(context, self, as_corpora(corpora), min_count, cluster)

    def to_gensim(self, language: str) -> Any:
        """Return a language as gensim's ``KeyedVectors``. It needs ``pip install gensim``."""
        from gensim.models import KeyedVectors

        vectors = self.vectors(language)
        keyed = KeyedVectors(vectors.shape[1])
        keyed.add_vectors(self.words[language], vectors)
        return keyed

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the space as one HDF5 file, which appears whole or not at all.

        In a folder that exists, the file is called ``model.h5``. The path may be a URL.
        """
        file = locate(path)
        file = file / FILE_NAME if file.is_dir() else file
        require_replaceable(file, KIND)
        file.parent.mkdir(parents=True, exist_ok=True)
        with replacing(file) as draft:
            save_embedding(draft, self, self.report)

    @cached_property
    def _kept(self) -> dict[Any, Any]:
        """The model of each pair of languages that was looked up, and each language's encoder."""
        return {}


@dataclass(frozen=True)
class _Scaled:
    """Rows of ``U``, which are scaled as they are read."""

    rows: np.ndarray
    scales: np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:
        return self.rows.shape

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: slice | np.ndarray, /) -> np.ndarray:
        return np.asarray(self.rows[rows], np.float32) * self.scales


def rows_of(space: Embedding, language: str) -> Rows:
    """Return a language's vectors, without reading them."""
    if language not in space.words:
        remedy = f"use one of {', '.join(space.words)}" if space.words else "a matrix has no words"
        raise InputError(f"there is no language {language!r}: {remedy}")
    if space.decomposition is None:
        return ready_of(space).vectors[language]
    span = language_rows({name: len(words) for name, words in space.words.items()})[language]
    scales = (space.decomposition.S**space.power).astype(np.float32)
    return _Scaled(space.decomposition.U[span], scales)


def side_of(space: Embedding, language: str) -> Side:
    rows = rows_of(space, language)
    return Side(space.words[language], rows, {})


def counting_of(space: Embedding, language: str) -> CountingOptions:
    """Return how the space's text was cut up. Ready vectors keep case if their words have any."""
    settings, words = space.report.get("settings", {}), "".join(space.words[language])
    stated = {n: settings[n] for n in ("window", "pretokenized", "keep_case") if n in settings}
    return build(CountingOptions, {"keep_case": words != words.lower()} | stated)


def pair_model(
    space: Embedding,
    source: str,
    target: str,
    approximate: bool,
    cluster: ClusterOptions,
    client: Any = None,
) -> SavedModel:
    sides = side_of(space, source), side_of(space, target)
    if source == target:
        return pairs.within(sides[0])
    for name in source, target:
        facts = space.report.get("languages", {}).get(name, {})
        if facts.get("coverage", {}).get("words") == 0:
            raise InputError(
                f"{name} was embedded with no translation data, so it shares no dimension with "
                "another language: embed it with a --dictionary, or stay within the language"
            )
    return pairs.across(*sides, approximate, cluster, client)


def folded(
    context: Context,
    space: Embedding,
    corpora: Sequence[Any],
    min_count: int,
    cluster: ClusterOptions,
) -> Embedding:
    """Return a space of ready vectors, with the new words of the corpora."""
    from hnn_dist.embedding.folding import fold_in
    from hnn_dist.embedding.inputs import corpus_sources, require_text

    sides = {each.label: side_of(space, each.label) for each in corpora}
    require_text(corpora)
    for name, side in sides.items():
        sources = corpus_sources([each for each in corpora if each.label == name])
        counting = replace(counting_of(space, name), min_count=min_count)
        sides[name] = fold_in(context, side, sources, counting, cluster)
    ready = Ready({**ready_of(space).vectors, **{name: s.rows for name, s in sides.items()}})
    words = {**space.words, **{name: list(side.words) for name, side in sides.items()}}
    return Embedding(words, None, 0.0, space.report, space.induced, _ready=ready)


def ready_of(space: Embedding) -> Ready:
    return space._ready or Ready({name: rows_of(space, name) for name in space.words})


def save_embedding(path: Path, space: Embedding, report: dict[str, Any]) -> None:
    """Write ``model.h5`` with a job's ``report``, or complete the one that the workers began."""
    content: Mapping[str, np.ndarray] | Ready
    if (result := space.decomposition) is None:
        content = ready_of(space)
    else:
        content = {name: getattr(result, name) for name in ARRAYS}
        facts = {name: getattr(result, name) for name in ("converged", "products", "restarts")}
        report = facts | report | {"settings": report.get("settings", {}) | {"power": space.power}}
    write_embedding(path, SavedEmbedding(content, space.words, report, space.induced))


def load_embedding(path: Location, *, mapped: bool = False) -> Embedding:
    content, words, report, induced = read_embedding(path, mapped=mapped)
    if isinstance(content, Ready):
        return Embedding(words, None, 0.0, report, induced, _ready=content)
    if not report:
        warn_about_data(
            "the model has lost its report.json, so --power and --tol are taken as usual", str(path)
        )
    result = Decomposition(
        **content,
        converged=report.get("converged", bool(content["residuals"].max() <= SvdOptions.tol)),
        products=report.get("products", 0),
        restarts=report.get("restarts", 0),
    )
    return Embedding(words, result, report["settings"]["power"] if report else 0.0, report, induced)
