"""The retrieval model between two languages of a space."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from hnn_dist import __version__
from hnn_dist.cluster.rows import read
from hnn_dist.data_warnings import excerpt, warn_about_data
from hnn_dist.errors import InputError
from hnn_dist.io import cache
from hnn_dist.io.files import atomic_write
from hnn_dist.io.stored.hdf5 import checksum
from hnn_dist.io.stored.model_file import SavedModel, Side, read_model, write_model
from hnn_dist.io.tables.vocabulary import Vocabulary
from hnn_dist.kernels.tiles import slices
from hnn_dist.retrieval.export import entries_by_source
from hnn_dist.retrieval.model import Model, Translation
from hnn_dist.settings import Settings

if TYPE_CHECKING:  # a look-up in a retrieval model does not import SciPy
    from hnn_dist.embedding.subwords import Speller

log = logging.getLogger("hnn_dist")

_ROWS_A_BAND = 4096
_MANY_PAIRS = 10**10


def direction(
    languages: Mapping[str, Sequence[str]],
    source: str | None,
    target: str | None,
    words: Sequence[str] = (),
) -> tuple[str, str]:
    """Default the source to the first language with most of the words, the target to another."""
    if not languages:
        raise InputError("the decomposition of a --matrix has no words: embed corpora")

    def score(language: str) -> tuple[int, bool]:
        find = Vocabulary(languages[language]).find
        return sum(find(str(word)) is not None for word in words), language != target

    source = source or max(languages, key=score)
    return source, target or next((name for name in languages if name != source), source)


def nearest(
    model: Model, words: Sequence[str], k: int, speller: "Speller | None" = None
) -> dict[str, list[Any]]:
    """Look words up. In a model :func:`within` a language, a word is not its own neighbour.

    The ``speller`` places words that the model lacks.
    """
    vectors = ((word, spelt_vector(model, word, speller)) for word in words)
    spelt = {word: vector for word, vector in vectors if vector is not None}
    is_within = model.source_words is model.target_words
    found = model.lookup(*(word for word in words if word not in spelt), k=k + is_within)
    if is_within:
        own = {word: model.source_words[model.source_row(word)] for word in found}
        found = {word: [t for t in near if t.word != own[word]][:k] for word, near in found.items()}
    for word, vector in spelt.items():
        warn_about_data("a word outside the vocabulary was placed by its spelling", excerpt(word))
        (entries,) = entries_by_source(model.search(vector, k=k), [word], model.target_words)
        found[word] = [Translation(each.target, each.score, each.probability) for each in entries]
    return {word: found[word] for word in words}


def spelt_vector(model: Model, word: str, speller: "Speller | None") -> np.ndarray | None:
    """Return the vector by spelling of a word that is not among the model's sources, or None."""
    if speller and isinstance(word, str):
        try:
            model.source_row(word)
        except InputError:
            return speller.vector(word)
    return None


def within(language: Side) -> Model:
    """Return plain nearest neighbours. A bias of 1 makes each score a cosine."""
    side = _without_zero_rows(language)
    solution = {"passes": 0, "converged": True, "marginal_error": None}
    settings = asdict(Settings(method="nn"))
    return Model(SavedModel(side, side, np.ones(len(side.words)), settings, solution))


def across(source: Side, target: Side, approximate: bool, **where: Any) -> Model:
    """Return the model of ``translate --aligned --marginals rank``. The cache keeps its bias.

    ``where`` is the client, the context or the cluster options of :func:`hnn_dist.fit`.
    """
    source, target = _without_zero_rows(source), _without_zero_rows(target)
    contents = [(side.rows.shape, checksum(_bands(side))) for side in (source, target)]
    name = cache.entry_name([], (contents, approximate, __version__))
    entry = cache.writable(cache.cache_folder(None)) / name
    try:
        solved = read_model(entry)
        cache.mark_used(entry)
    except InputError:
        solved = _solve(source, target, approximate, where)
        _keep(entry, solved)
    return Model(replace(solved, source=source, target=target, origin=None))


def _solve(source: Side, target: Side, approximate: bool, where: Mapping[str, Any]) -> SavedModel:
    """Fit HNN, and return the model without its words and vectors."""
    from hnn_dist.retrieval.fit import fit  # imported late: an answer from the cache needs no Dask

    m, n = len(source.words), len(target.words)
    advice = "; --approximate is quicker" if m * n > _MANY_PAIRS and not approximate else ""
    log.info(
        "solving HNN for %s x %s words, once for these languages%s", f"{m:,}", f"{n:,}", advice
    )
    model = fit(
        read(source.rows),
        read(target.rows),
        source_words=source.words,
        target_words=target.words,
        aligned=True,
        marginals="rank",
        approximate=approximate,
        **where,
    )
    empty = Side([], read(source.rows, slice(0)), {})
    solution = {key: model.report[key] for key in ("passes", "converged", "marginal_error")}
    settings, parts = dict(model.settings), {"plan": model.marginals}
    return SavedModel(empty, empty, model.bias, settings, solution, parts=parts)


def _keep(entry: Path, solved: SavedModel) -> None:
    with suppress(OSError), atomic_write(entry) as draft:  # a full cache is no error
        write_model(draft, solved)
    cache.prune(entry)


def _without_zero_rows(side: Side) -> Side:
    """Leave out zero vectors, which TI-LSA gives to words with no context: they have no cosine."""
    kept = np.concatenate([band.any(axis=1) for band in _bands(side)])
    if not kept.any():
        raise InputError("every vector of this language is zero: embed it with a higher --rank")
    if kept.all():
        return side
    return Side(list(compress(side.words, kept)), read(side.rows, np.flatnonzero(kept)), {})


def _bands(side: Side) -> Iterator[np.ndarray]:
    return (read(side.rows, span) for span in slices(len(side.words), _ROWS_A_BAND))
