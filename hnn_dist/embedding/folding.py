"""Vectors for new words, from their contexts in new text and with no new decomposition.

A word's *profile* is the direction of its PPMI row times the known words' unit vectors. A linear
map from profiles to vectors is fitted on the known words of the same text, and gives the new ones:
the "a la carte" embedding of Khodak et al. (2018). Unlike LSA's own folding in, it needs neither
``V`` nor the dictionaries, so it serves any space. In one whose words borrow through their
n-grams, so do the new ones.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import compress

import numpy as np
from scipy import sparse

from hnn_dist.cluster.context import Context
from hnn_dist.cluster.rows import Rows, for_task, read
from hnn_dist.cluster.runtime import Remote, is_shared
from hnn_dist.cluster.settings import ClusterOptions
from hnn_dist.data_warnings import excerpt, warn_about_data
from hnn_dist.embedding.settings import CountingOptions
from hnn_dist.embedding.subwords import Speller
from hnn_dist.embedding.text.counts import count_corpora
from hnn_dist.embedding.text.tokens import Source
from hnn_dist.errors import InputError
from hnn_dist.kernels.geometry import unit
from hnn_dist.kernels.tiles import slices

_ROWS_A_TASK = 8192
_RIDGE = 3.0
"""The strength of the ridge penalty, which pulls the map towards the identity."""


def new_word_vectors(
    context: Context,
    words: Sequence[str],
    vectors: Rows,
    speller: Speller | None,
    sources: Sequence[Source],
    counting: CountingOptions,
    cluster: ClusterOptions,
) -> tuple[list[str], np.ndarray]:
    """Return the text's frequent words that are not among ``words``, and their (p, d) vectors."""
    runtime, language = context.connect(cluster).on_cores(), sources[0].language
    with context.stage("count"):
        # Even a known word that is rare in this text serves as a context and as training data.
        every = replace(counting, min_count=1)
        counted = count_corpora(runtime, sources, every, context.work / f"counts-{language}")
    (text,) = counted.languages
    places = {word: row for row, word in enumerate(words)}
    rows = np.array([places.get(word, -1) for word in text.words])
    known = rows >= 0
    if not known.any():
        raise InputError(f"{sources[0].name} has no word of {language}: check its language")
    wanted = ~known & (text.frequencies >= counting.min_count)
    with context.stage("fold"):
        table = runtime.submit(_unit_vectors, for_task(runtime, vectors, rows[known]), known)
        shared = is_shared(runtime, context.work)

        def start(home: int, span: slice) -> Remote:
            load = counted.rows.band(span.start, span.stop)
            band = load if shared else load().tocsr
            return runtime.submit(_band_terms, band, span, wanted[span], table, home=home)

        spans = slices(len(rows), _ROWS_A_TASK)
        tasks = (start(home, span) for home, span in enumerate(spans))
        sums, found = np.tile(_RIDGE * np.eye(vectors.shape[1]), (2, 1, 1)), []
        for products, some in runtime.in_order(tasks, len(spans), "folding in"):
            sums += products
            found.append(some)
        profiles, new_words = np.concatenate(found), list(compress(text.words, wanted))
    placed = np.asarray(profiles.any(axis=1))
    if not placed.all():
        kind = "new words with no known word near them were left out"
        warn_about_data(
            kind, f"{language}: {excerpt(new_words[placed.argmin()])}", int((~placed).sum())
        )
    if not placed.any():
        kind = "no word was added: lower --min-count, or add text"
        warn_about_data(
            kind, f"{sources[0].name} has no usable new word {counting.min_count} times"
        )
        return [], np.empty((0, vectors.shape[1]), np.float32)
    # New words are rare ones, so they take the length of the rarest.
    length = np.median(np.linalg.norm(read(vectors, slice(-1000, None)), axis=1))
    new, new_words = unit(profiles[placed] @ np.linalg.solve(*sums)), [*compress(new_words, placed)]
    if speller:
        new = speller.smoothed(new_words, text.frequencies[wanted][placed], new)
    return new_words, (length * new).astype(np.float32)


def _unit_vectors(vectors: Rows, known: np.ndarray) -> np.ndarray:
    """Return a unit vector for each word of the text, or zeros if it has none."""
    rows = read(vectors)
    table = np.zeros((len(known), rows.shape[1]), np.float32)
    table[known] = unit(rows)
    return table


def _band_terms(
    load: Callable[[], sparse.csr_array], span: slice, wanted: np.ndarray, table: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return some words' terms of the normal equations, and the profiles of the wanted ones."""
    profiles, vectors = unit(load() @ table), table[span]
    examples = profiles * vectors.any(axis=1, keepdims=True)
    return np.stack([examples.T @ examples, examples.T @ vectors]), profiles[wanted]
