"""``Embedding``: the word vectors of several languages in one space."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from hnn_dist.cluster.context import Context, open_call
from hnn_dist.cluster.rows import read
from hnn_dist.cluster.settings import ClusterOptions
from hnn_dist.data_warnings import warn_about_data
from hnn_dist.embedding import pairs
from hnn_dist.embedding.dictionaries import language_rows
from hnn_dist.embedding.settings import CountingOptions, SvdOptions
from hnn_dist.embedding.subwords import Speller
from hnn_dist.embedding.svd.result import Decomposition, html_table
from hnn_dist.errors import InputError
from hnn_dist.io.corpus import check_languages
from hnn_dist.io.files import atomic_write, new_output
from hnn_dist.io.npy import map_array, write_blocks
from hnn_dist.io.stored.embedding_file import (
    ARRAYS,
    KIND,
    SavedEmbedding,
    map_languages,
    write_embedding,
)
from hnn_dist.io.stored.model_file import FILE_NAME, Side, require_replaceable
from hnn_dist.io.stored.store import map_copy
from hnn_dist.io.tables.columns import InputOptions
from hnn_dist.locations import Location, Url, locate
from hnn_dist.options import build
from hnn_dist.retrieval.model import Model, Translation, check_k

if TYPE_CHECKING:  # Encoding and folding need Numba, which a look-up does not import.
    from hnn_dist.embedding.encoding import SentenceEncoder

File = str | os.PathLike[str] | Url

Text = File | Sequence[os.PathLike[str] | Url] | Iterable[str | Sequence[str]]
"""A file or a URL, a list of ``Path`` objects, or sentences: each a string or a list of tokens."""


@dataclass(frozen=True, eq=False, repr=False)
class WordVectors:
    """One language of a space: ``space["en"]["cat"]`` is a word's float32 vector.

    As in gensim's fastText, a word that is not ``in`` it may still get a vector by its spelling.

    Attributes
    ----------
    words : list of str
    rows : (n, d) array
        A float32 row for each word. It may be on disk; :meth:`Embedding.vectors` gives a copy.
    """

    language: str
    words: list[str]
    rows: np.ndarray
    speller: Speller | None = None

    @cached_property
    def key_to_index(self) -> dict[str, int]:
        """Each word's row, as in gensim. A repeated word has its first."""
        positions: dict[str, int] = {}
        for row, word in enumerate(self.words):
            positions.setdefault(word, row)
        return positions

    def __getitem__(self, word: str) -> np.ndarray:
        if word in self:
            return np.array(self.rows[self.key_to_index[word]], np.float32)
        if (vector := self.speller.vector(word) if self.speller else None) is None:
            raise KeyError(f"{word!r} has no vector in {self.language}")
        return vector

    def __contains__(self, word: object) -> bool:
        return word in self.key_to_index

    def __iter__(self) -> Iterator[str]:
        return iter(self.words)

    def __len__(self) -> int:
        return len(self.words)

    def __repr__(self) -> str:
        return f"<word vectors of {self.language}: {len(self):,} x {self.rows.shape[1]}>"


@dataclass(frozen=True, eq=False, repr=False)
class Embedding:
    """Words of several languages in one space. ``space["en"]["cat"]`` is a word's vector.

    Get one from :func:`hnn_dist.embed`, :func:`hnn_dist.align`, :func:`hnn_dist.load` or
    :meth:`from_vectors`.

    Attributes
    ----------
    words : dict of str to list of str
        Each language's vocabulary, most frequent word first. The rows of ``decomposition.U``
        follow the languages in this order.
    rows : dict of str to (n, d) array
        Each language's rows before ``power`` scales them. They may be on disk.
    report : dict
        What ``report.json`` says of the corpora, the dictionaries and the solver.
    decomposition : Decomposition or None
        The triplets, if the vectors are ``U S^power``, as with ``preset="paper"``.
    power : float
        The power of the singular values that :meth:`vectors` applies.
    induced : dict of str to list of (str, str)
        The pairs that growth added for each pair of languages, such as "en-es".
    """

    words: Mapping[str, list[str]]
    rows: Mapping[str, Any]
    report: dict[str, Any] = field(default_factory=dict)
    decomposition: Decomposition | None = None
    power: float = 0.0
    induced: Mapping[str, list[tuple[str, str]]] = field(default_factory=dict)

    @classmethod
    def from_vectors(cls, words: Mapping[str, Sequence[str]], vectors: Mapping[str, Any]) -> Self:
        """Make a space of vectors that are aligned already: for each language, a row a word."""
        from hnn_dist.io.vectors.tabular import as_array

        check_languages(list(words))
        if not words or set(words) != set(vectors):
            raise InputError("words and vectors must name the same languages, as in {'en': ...}")
        rows = {name: np.asarray(as_array(vectors[name]), np.float32) for name in words}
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
        return cls({name: list(map(str, each)) for name, each in words.items()}, rows)

    @classmethod
    def from_decomposition(
        cls, words: Mapping[str, list[str]], result: Decomposition, power: float = 0.0
    ) -> Self:
        """Make the space ``U S^power``, whose rows are the vocabularies one after another."""
        spans = language_rows({name: len(each) for name, each in words.items()})
        rows = {name: result.U[span] for name, span in spans.items()}
        return cls(words, rows, result.report, result, power)

    @classmethod
    def from_saved(cls, saved: SavedEmbedding, name: str) -> Self:
        """Make the space that a model file holds. ``name`` is the file's, for messages."""
        arrays, vectors, words, report, induced = saved
        if not arrays:
            return cls(words, vectors, report, induced=induced)
        if not report:
            kind = "the model has lost its report.json, so --power and --tol are taken as usual"
            warn_about_data(kind, name)
        result = Decomposition(
            **arrays,
            converged=report.get("converged", bool(arrays["residuals"].max() <= SvdOptions.tol)),
            products=report.get("products", 0),
            restarts=report.get("restarts", 0),
            report=report,
        )
        power = report["settings"]["power"] if report else 0.0
        return replace(cls.from_decomposition(words, result, power), induced=induced)

    def to_saved(self) -> SavedEmbedding:
        """Return what a model file holds of the space."""
        if (result := self.decomposition) is None:
            return SavedEmbedding({}, self.rows, self.words, self.report, self.induced)
        arrays = {name: getattr(result, name) for name in ARRAYS}
        facts = {name: getattr(result, name) for name in ("converged", "products", "restarts")}
        settings = self.report.get("settings", {}) | {"power": self.power}
        report = facts | self.report | {"settings": settings}
        return SavedEmbedding(arrays, {}, self.words, report, self.induced)

    def __getitem__(self, language: str) -> WordVectors:
        if language not in self._languages:
            rows, words = self._scaled_rows(language), self.words[language]
            spelt = language in self.report.get("subwords", ())
            speller = Speller(words, rows, self._counting(language).keep_case) if spelt else None
            self._languages[language] = WordVectors(language, words, rows, speller)
        return self._languages[language]

    def __iter__(self) -> Iterator[str]:
        return iter(self.words)

    def __repr__(self) -> str:
        if not self.words:
            return "<hnn_dist.Embedding: a matrix>"
        sizes = ", ".join(f"{name} {len(words):,}" for name, words in self.words.items())
        return f"<hnn_dist.Embedding: {sizes} words in {self._dimension} dimensions>"

    def _repr_html_(self) -> str:
        facts = {
            name: f"{len(words):,} words: {', '.join(words[:8])}{', ...' if words[8:9] else ''}"
            for name, words in self.words.items()
        }
        caption = f"hnn_dist.Embedding in {self._dimension} dimensions"
        solver = self.decomposition._repr_html_() if self.decomposition else ""
        return html_table(caption, facts) + solver

    def vectors(self, language: str) -> np.ndarray:
        """Return a new float32 array with a row for each of ``words[language]``."""
        rows = self._scaled_rows(language)
        is_view = isinstance(rows, np.ndarray) and rows is self.rows[language]
        return np.array(read(rows), np.float32, copy=True if is_view else None)

    def lookup(
        self, *words: str, source: str | None = None, target: str | None = None, k: int = 10
    ) -> dict[str, list[Translation]]:
        """Return the ``k`` nearest other words to each word, by the :meth:`model` of the languages.

        ``source`` is by default the first language that has the words, and ``target`` the first
        other one, if there is one. In a space of ``embed``, a word that it lacks is placed by its
        spelling, with a warning.
        """
        check_k(k)
        source, target = pairs.direction(self.words, source, target, words)
        if (source, target) not in self._models:
            self._models[source, target] = self.model(source, target)
        return pairs.nearest(self._models[source, target], words, k, self[source].speller)

    def shares_space(self, source: str, target: str) -> bool:
        """Say whether the vectors of two languages can be compared: whether they were joined."""
        groups = self.report.get("groups")
        if groups is None:  # earlier releases recorded only the coverage
            facts = self.report.get("languages", {})
            shares = [facts.get(n, {}).get("coverage", {}).get("words") for n in (source, target)]
            return source == target or 0 not in shares
        return sum(source in group or target in group for group in groups) < 2

    def model(
        self,
        source: str,
        target: str,
        *,
        approximate: bool = False,
        client: Any = None,
        context: Context | None = None,
        **options: Any,
    ) -> Model:
        """Return the retrieval model from the words of one language to those of another.

        It is HNN, as ``translate --aligned --marginals rank`` fits it. The solve runs once, on the
        cluster of ``client``, ``context`` or ``options``, and is kept in the cache. Within one
        language the model is plain nearest neighbours, and its scores are cosines.
        """
        build(ClusterOptions, options)  # checks them, even if the cache has the answer
        sides = [Side(self[name].words, self[name].rows, {}) for name in (source, target)]
        if source == target:
            return pairs.within(sides[0])
        if not self.shares_space(source, target):
            raise InputError(
                f"no translation data joined {source} and {target}, so they share no space: embed "
                "them with a --dictionary, or stay within a language"
            )
        options |= {"client": client, "context": context}
        return pairs.across(sides[0], sides[1], approximate, **options)

    def encode(
        self,
        text: File | Iterable[str | Sequence[str]],
        language: str,
        *,
        out: str | os.PathLike[str] | None = None,
        client: Any = None,
        context: Context | None = None,
        **options: Any,
    ) -> np.ndarray:
        """Return a float32 unit vector for each line of a file, or for each sentence of a list.

        It is a weighted mean of the words' vectors, or zero if no word is known or the sentence is
        a missing value. The sentences may also be a data frame, or a column of one.

        Parameters
        ----------
        out : path, optional
            A new local ``.npy`` file to stream the vectors to. The result is a memory map of it.
        client, context, **options
            ``encoding``, ``text_column``, and what chooses a cluster. A short text needs none.
        """
        from hnn_dist.embedding.encoding import SentenceEncoder, Style

        vectors, stated = self[language], InputOptions.taken_from(options)
        cluster = build(ClusterOptions, options)
        lines = locate(text) if isinstance(text, str | os.PathLike | Url) else text
        if isinstance(lines, Location) and not lines.exists():
            raise InputError(f"{lines} does not exist: name a file, or give a list of sentences")
        out = None if out is None else new_output("out", out)
        if language not in self._encoders:
            style = Style(vectors.speller is not None, self.report.get("sentence_scales", [1]))
            counting = self._counting(language)
            encoder = SentenceEncoder(language, vectors.words, vectors.rows, counting, style)
            self._encoders[language] = encoder
        with stated.applied(), open_call(context, "encode", cluster, client) as context:
            blocks = self._encoders[language].blocks(context, lines, cluster)
            if out is None:
                return np.concatenate([np.empty((0, self._dimension), np.float32), *blocks])
            with atomic_write(out, durable=False, overwrite=False) as draft:
                write_blocks(draft, blocks, self._dimension)
        return map_array(out)

    def fold_in(
        self,
        corpora: Mapping[str, Text],
        *,
        min_count: int = CountingOptions.min_count,
        client: Any = None,
        context: Context | None = None,
        **options: Any,
    ) -> "Embedding":
        """Return a space that also has the words that occur ``min_count`` times in new text.

        They come last in their language, and no other vector changes. ``corpora`` is as for
        :func:`hnn_dist.embed`, and the other arguments are as for :meth:`encode`.
        """
        from hnn_dist.embedding.folding import new_word_vectors
        from hnn_dist.embedding.inputs import as_corpora, corpus_sources

        stated = InputOptions.taken_from(options)
        cluster = build(ClusterOptions, options)
        min_count = build(CountingOptions, {"min_count": min_count}).min_count
        words, rows = dict(self.words), {name: self._scaled_rows(name) for name in self}
        with stated.applied(), open_call(context, "fold", cluster, client) as context:
            given = as_corpora(corpora)
            for name in corpora:
                self._require(name)
            for name in corpora:
                sources = corpus_sources([each for each in given if each.label == name])
                counting = replace(self._counting(name), min_count=min_count)
                new, vectors = new_word_vectors(
                    context, words[name], rows[name], self[name].speller, sources, counting, cluster
                )
                if new:
                    words[name], rows[name] = [*words[name], *new], _appended(rows[name], vectors)
        return Embedding(words, rows, self.report, induced=self.induced)

    def to_gensim(self, language: str) -> Any:
        """Return a language as gensim's ``KeyedVectors``. It needs ``pip install gensim``."""
        from gensim.models import KeyedVectors

        vectors = self.vectors(language)
        keyed = KeyedVectors(vectors.shape[1])
        keyed.add_vectors(self.words[language], vectors)
        return keyed

    def save(self, path: File) -> None:
        """Write the space as one HDF5 file, which appears whole or not at all.

        In a folder that exists, the file is called ``model.h5``. The path may be a URL.
        """
        file = locate(path)
        file = file / FILE_NAME if file.is_dir() else file
        require_replaceable(file, KIND)
        file.parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(file) as draft:
            write_embedding(draft, self.to_saved(), read)

    def save_vectors(self, folder: str | os.PathLike[str]) -> None:
        """Write each language as word2vec text, to a new ``LANG.vec`` in a local folder."""
        from hnn_dist.io.tables.exports import on_one_line
        from hnn_dist.io.vectors.word2vec import write_vec

        folder = new_output("folder", folder, *(f"{name}.vec" for name in self.words))
        folder.mkdir(parents=True, exist_ok=True)
        for name, words in self.words.items():
            with atomic_write(folder / f"{name}.vec", durable=False, overwrite=False) as draft:
                write_vec(draft, on_one_line(words), self._scaled_rows(name))

    @property
    def _dimension(self) -> int:
        if self.decomposition:
            return len(self.decomposition.S)
        return next(iter(self.rows.values())).shape[1]

    def _require(self, language: str) -> None:
        if language not in self.words:
            names = ", ".join(self.words)
            remedy = f"use one of {names}" if names else "a matrix has no words"
            raise InputError(f"there is no language {language!r}: {remedy}")

    def _scaled_rows(self, language: str) -> np.ndarray:
        """Return a language's float32 vectors. They are read only to be scaled or converted."""
        self._require(language)
        rows, result = self.rows[language], self.decomposition
        if result is None or (self.power == 0 and result.U.dtype == np.float32):
            return rows
        scales = (result.S**self.power).astype(np.float32)
        return np.multiply(np.asarray(rows), scales, dtype=np.float32)

    def _counting(self, language: str) -> CountingOptions:
        """Return how the text was tokenised. Ready vectors keep case if any word has a capital."""
        settings, words = self.report.get("settings", {}), "".join(self.words[language])
        stated = {n: settings[n] for n in ("window", "pretokenized", "keep_case") if n in settings}
        return build(CountingOptions, {"keep_case": words != words.lower()} | stated)

    @cached_property
    def _languages(self) -> dict[str, WordVectors]:
        return {}

    @cached_property
    def _models(self) -> dict[tuple[str, str], Model]:
        return {}

    @cached_property
    def _encoders(self) -> dict[str, "SentenceEncoder"]:
        return {}


def _appended(rows: np.ndarray, more: np.ndarray) -> np.ndarray:
    """Concatenate two (n, d) arrays, on disk if the first is there."""
    if not isinstance(rows, np.memmap):
        return np.concatenate([rows, more])
    # A view does not name the temporary file, so a model that is pickled will not depend on it.
    return map_copy([rows, more], (len(rows) + len(more), rows.shape[1])).view()


def kept(context: Context, space: Embedding, out: Path | None) -> Embedding:
    """Return a space that outlasts its call's files: written to ``out``, or else in memory."""
    if out is None:
        return replace(space, rows={name: space.vectors(name) for name in space})
    with context.stage("write"):
        out.mkdir(parents=True, exist_ok=True)
        space.save(out)
        space = replace(space, rows=map_languages(out / FILE_NAME))
        space.save_vectors(out)
    return space


def output_folder(out: str | os.PathLike[str] | None, languages: Iterable[str] = ()) -> Path | None:
    """Return the folder for a space's ``model.h5`` and ``LANG.vec``, which must all be new."""
    names = FILE_NAME, *(f"{name}.vec" for name in languages)
    return None if out is None else new_output("out", out, *names)
