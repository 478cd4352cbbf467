"""A space of words, in memory and as it is stored."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np

from hnn_dist.errors import InputError
from hnn_dist.formats.io.corpus import check_languages
from hnn_dist.formats.io.streams import replacing
from hnn_dist.formats.stored.embedding_file import (
    ARRAYS,
    KIND,
    Ready,
    SavedEmbedding,
    read_embedding,
    write_embedding,
)
from hnn_dist.formats.stored.model_file import FILE_NAME, require_replaceable
from hnn_dist.kernels.arrays import Rows
from hnn_dist.locations import Location, locate
from hnn_dist.notes import note
from hnn_dist.tilsa.dictionaries import language_rows
from hnn_dist.tilsa.lanczos import Decomposition
from hnn_dist.tilsa.settings import SvdOptions


@dataclass(frozen=True, repr=False)
class Embedding:
    """Words of several languages in one space.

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
        return cls(names, None, 0.0, {}, _ready=Ready(rows, {}, {}))

    def __repr__(self) -> str:
        sizes = ", ".join(f"{name} {len(words):,}" for name, words in self.words.items())
        return f"<hnn_dist.Embedding: {sizes or 'a matrix'}>"

    def vectors(self, language: str) -> np.ndarray:
        """Return a float32 row for each of ``words[language]``."""
        rows = rows_of(self, language)
        return np.array(rows[:], np.float32, copy=True if isinstance(rows, np.ndarray) else None)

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


@dataclass(frozen=True)
class _Scaled:
    """Rows of ``U``, which are scaled as they are read."""

    rows: np.ndarray
    scales: np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:
        return self.rows.shape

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


def ready_of(space: Embedding) -> Ready:
    """Return the vectors, unread, and what was stored with them. TI-LSA stores nothing more."""
    return space._ready or Ready({name: rows_of(space, name) for name in space.words}, {}, {})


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
        note(
            "the model has lost its report.json, so --power and --tol are taken as usual", str(path)
        )
    result = Decomposition(
        **content,
        converged=report.get("converged", bool(content["residuals"].max() <= SvdOptions.tol)),
        products=report.get("products", 0),
        restarts=report.get("restarts", 0),
    )
    return Embedding(words, result, report["settings"]["power"] if report else 0.0, report, induced)
