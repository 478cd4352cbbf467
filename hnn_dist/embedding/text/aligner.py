"""Align the words of parallel text, and count the links.

The model is IBM 2 with a prior that favours the diagonal (Dyer et al., 2013). Both directions are
trained together on the links that they agree on (Liang et al., 2006), which stops a rare word from
collecting the whole sentence.
"""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse

from hnn_dist import progress
from hnn_dist.cluster.executor import Runtime
from hnn_dist.embedding.svd.sharded import balanced_bounds
from hnn_dist.kernels.links import Sentences, expected_links, find_pairs

ITERATIONS = 5
LONGEST_SENTENCE = 250
"""Longer sentences are left out. They are slow to align, and seldom single sentences."""

_CELLS_A_TASK = 1 << 26
_FLOOR = 1e-12


def count_links(
    runtime: Runtime, source: Sentences, target: Sentences, shape: tuple[int, int]
) -> sparse.csr_array:
    """Return how often each source word is linked to each target word.

    ``shape`` gives the sizes of the two vocabularies. The driver holds the text and a table of the
    pairs of words that meet in a sentence. The workers hold four bytes for each pair of positions.
    """
    runtime = runtime.on_cores()
    usable = np.flatnonzero(is_alignable(source) & is_alignable(target))
    if not len(usable):
        return sparse.csr_array(shape)
    source, target = _select(source, usable), _select(target, usable)
    pattern = sparse.csr_array(_incidence(source, shape[0]).T @ _incidence(target, shape[1]))
    pattern.sort_indices()

    cells = np.diff(source.starts) * np.diff(target.starts)
    bounds = balanced_bounds(cells, max(runtime.slots, math.ceil(cells.sum() / _CELLS_A_TASK)))
    texts = [
        runtime.share((_select(source, np.arange(*span)), _select(target, np.arange(*span))))
        for span in pairwise(bounds)
    ]
    pieces = runtime.map(_index, texts, runtime.share((pattern.indptr, pattern.indices)))

    nulls = [_unigram(text, size) for text, size in zip((source, target), shape, strict=True)]
    translation = np.full((pattern.nnz, 2), 1 / np.array(shape[::-1]), np.float32)
    with progress.track("aligning", ITERATIONS + 1) as advance:
        for iteration in range(ITERATIONS + 1):
            model = runtime.share((translation, *nulls, iteration == ITERATIONS))
            counts = runtime.reduce(np.add, runtime.map(_expect, pieces, model))
            links = sparse.csr_array((counts, pattern.indices, pattern.indptr), shape)
            translation = _maximize(links)
            advance(1)
    links = links.astype(np.float64)
    links.eliminate_zeros()
    return links


def is_alignable(text: Sentences) -> np.ndarray:
    """Say which sentences are neither empty nor too long."""
    lengths = np.diff(text.starts)
    return (lengths > 0) & (lengths <= LONGEST_SENTENCE)


def _select(text: Sentences, chosen: np.ndarray) -> Sentences:
    lengths = text.starts[chosen + 1] - text.starts[chosen]
    starts = np.concatenate([[0], np.cumsum(lengths)])
    positions = np.arange(starts[-1]) + np.repeat(text.starts[chosen] - starts[:-1], lengths)
    return Sentences(text.words[positions], starts)


def _incidence(text: Sentences, size: int) -> sparse.csr_array:
    parts = (np.ones(len(text.words), bool), text.words, text.starts)
    incidence = sparse.csr_array(parts, shape=(len(text.starts) - 1, size), copy=True)
    incidence.sum_duplicates()
    return incidence


def _unigram(text: Sentences, size: int) -> np.ndarray:
    return np.bincount(text.words, minlength=size) / len(text.words)


def _maximize(links: sparse.csr_array) -> np.ndarray:
    """Return P(target | source) and P(source | target) for each stored pair."""
    sources = np.repeat(links.sum(axis=1), np.diff(links.indptr))
    totals = np.stack([sources, links.sum(axis=0)[links.indices]], axis=1)
    return np.maximum(links.data[:, None] / np.maximum(totals, _FLOOR), _FLOOR)


def _index(text: tuple[Sentences, Sentences], pattern: Sequence[np.ndarray]) -> tuple[Any, ...]:
    return *text, find_pairs(*text, *pattern)


def _expect(piece: tuple[Any, ...], model: tuple[Any, ...]) -> np.ndarray:
    return expected_links(*piece, *model)
