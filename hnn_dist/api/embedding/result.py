"""An embedding, in memory and as it is stored."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from hnn_dist.errors import InputError
from hnn_dist.formats.stored.embedding_file import (
    ARRAYS,
    SavedEmbedding,
    complete,
    read_embedding,
)
from hnn_dist.locations import Location
from hnn_dist.notes import note
from hnn_dist.tilsa.dictionaries import language_rows
from hnn_dist.tilsa.lanczos import Decomposition
from hnn_dist.tilsa.settings import SvdOptions


@dataclass(frozen=True)
class Embedding:
    """Words of several languages in one space.

    Attributes
    ----------
    words : dict of str to list of str
        Each language's vocabulary, most frequent word first. The rows of ``decomposition.U``
        follow the languages in this order.
    decomposition : Decomposition
    power : float
        The power of the singular values that :meth:`vectors` applies.
    report : dict
        What ``report.json`` says of the corpora, the dictionaries and the solver.
    induced : dict of str to list of (str, str)
        With ``grow``, the last round's mutual matches for each pair of languages, such as "en-es".
    """

    words: Mapping[str, list[str]]
    decomposition: Decomposition
    power: float
    report: dict[str, Any]
    induced: Mapping[str, list[tuple[str, str]]] = field(default_factory=dict)

    def vectors(self, language: str) -> np.ndarray:
        """Return a float32 row for each of ``words[language]``."""
        rows = language_rows({name: len(words) for name, words in self.words.items()})
        if language not in rows:
            raise InputError(f"there is no language {language!r}: use one of {', '.join(rows)}")
        scales = (self.decomposition.S**self.power).astype(np.float32)
        return self.decomposition.U[rows[language]].astype(np.float32, copy=False) * scales


def save_embedding(path: Path, embedding: Embedding, report: dict[str, Any]) -> None:
    """Complete ``model.h5``. ``report`` is the job's, whose settings hold the power."""
    arrays = {name: getattr(embedding.decomposition, name) for name in ARRAYS}
    complete(path, SavedEmbedding(arrays, embedding.words, report, embedding.induced))


def load_embedding(path: Location) -> Embedding:
    arrays, words, report, induced = read_embedding(path)
    if not report:
        note(
            "the model has lost its report.json, so --power and --tol are taken as usual", str(path)
        )
    result = Decomposition(
        **arrays,
        converged=report.get("converged", bool(arrays["residuals"].max() <= SvdOptions.tol)),
        products=report.get("products", 0),
        restarts=report.get("restarts", 0),
    )
    return Embedding(words, result, report["settings"]["power"] if report else 0.0, report, induced)
