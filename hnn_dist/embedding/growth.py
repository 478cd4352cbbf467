"""Grow a small dictionary by self-learning: decompose, induce pairs with HNN, and repeat.

Pairs are not induced from ``U``, in which the dictionary has already pulled each word onto its
translation, so that a mapping fitted to those pairs learns nothing. They are induced from ``X V``,
which describes each word by its own contexts alone, after a Procrustes fit to the dictionary.
"""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations

import numpy as np
from scipy import sparse

from hnn_dist.alignment.graph import NeighborGraph, Search
from hnn_dist.alignment.linear import Moments, procrustes
from hnn_dist.alignment.projection import fit_normalization
from hnn_dist.cluster.context import Context
from hnn_dist.embedding.dictionaries import language_rows
from hnn_dist.embedding.settings import EmbeddingOptions
from hnn_dist.embedding.svd.result import Decomposition
from hnn_dist.embedding.svd.sharded import InvariantMatrix
from hnn_dist.embedding.svd.solver import monolingual_vectors
from hnn_dist.embedding.text.counts import Counted
from hnn_dist.retrieval.prepare import nearest

log = logging.getLogger("hnn_dist")

_MAX_WORDS = 100_000
"""Pairs are sought among this many of a language's most frequent words, to bound the search."""

_ROUGH_TOLERANCE = 0.03
"""For a decomposition that only serves to induce pairs."""

# Chosen on English and Spanish novels, by words held out of the seed dictionary.
_VALUE_POWER, _TEMPERATURE, _BALANCE, _FREQUENCY_POWER = 0.5, 0.06, 0.9, 0.25


@dataclass(frozen=True)
class Induced:
    """One-to-one ``pairs`` (p, 2) of positions in the vocabularies of two languages."""

    source: str
    target: str
    pairs: np.ndarray


@dataclass(frozen=True)
class Growth:
    """The last round's ``S`` and ``V``, the pairs induced from them, and every round's counts."""

    guess: Decomposition | None = None
    induced: tuple[Induced, ...] = ()
    rounds: tuple[dict[str, int], ...] = ()


def grow_dictionary(
    context: Context,
    counted: Counted,
    matrix: InvariantMatrix,
    options: EmbeddingOptions,
) -> Growth:
    """Induce pairs ``options.grow`` times. Each round's pairs replace those of the round before."""
    if not options.grow:
        return Growth()
    checkpoint = context.checkpoint("growth", matrix.identity, options.svd, options.grow)
    state = checkpoint.load(Growth) or Growth()
    rough = replace(options.svd, tol=max(options.svd.tol, _ROUGH_TOLERANCE))
    search = partial(nearest, context.connect(), "cosine")
    for number in range(len(state.rounds) + 1, options.grow + 1):
        grown = matrix.with_dictionary(extended(matrix.word_map, counted.sizes, state.induced))
        name = f"round{number}"
        vectors, result = monolingual_vectors(
            context, grown, rough, power=_VALUE_POWER, name=name, guess=state.guess
        )
        with context.stage("grow"):
            induced = _induce(counted, matrix.word_map, vectors, state.induced, search)
        del vectors  # as large as U, and not needed during the next round
        pairs = sum(len(each.pairs) for each in induced)
        log.info("round %d of %d: %s mutual matches", number, options.grow, f"{pairs:,}")
        counts = {"pairs": pairs, "products": result.products}
        state = Growth(result, induced, (*state.rounds, counts))
        with context.stage("checkpoint"):
            checkpoint.save(state)
    return state


def _induce(
    counted: Counted,
    dictionary: sparse.csr_array,
    vectors: np.ndarray,
    earlier: Sequence[Induced],
    search: Search,
) -> tuple[Induced, ...]:
    """Match every two languages that the dictionary links."""
    rows, found = language_rows(counted.sizes), []
    for a, b in combinations(counted.languages, 2):
        seed = np.column_stack(dictionary[rows[a.name], rows[b.name]].nonzero())
        if len(seed):
            more = [e.pairs for e in earlier if (e.source, e.target) == (a.name, b.name)]
            sides = vectors[rows[a.name]], vectors[rows[b.name]]
            known = np.concatenate([seed, *more])
            pairs = mutual_matches(sides, (a.frequencies, b.frequencies), known, search)
            found.append(Induced(a.name, b.name, pairs))
    return tuple(found)


def mutual_matches(
    vectors: tuple[np.ndarray, np.ndarray],
    frequencies: tuple[np.ndarray, np.ndarray],
    known: np.ndarray,
    search: Search,
) -> np.ndarray:
    """Return the mutual HNN matches, (p, 2), after a Procrustes fit to the ``known`` pairs."""
    x, y = (fit_normalization("unit,center,unit", side).apply(side) for side in vectors)
    rotation = procrustes(Moments.of(x, y, known)).source
    graph = NeighborGraph.of(rotation.apply(x[:_MAX_WORDS]), y[:_MAX_WORDS], "cosine", search)
    p, q = (side[:_MAX_WORDS] ** _FREQUENCY_POWER for side in frequencies)
    kernel = graph.kernel(_TEMPERATURE * graph.contrast)
    source_bias, target_bias = kernel.hnn_biases(_BALANCE, (p, q))
    chosen = graph.forward.best(target_bias)
    mutual = np.flatnonzero(graph.backward.best(source_bias)[chosen] == np.arange(len(chosen)))
    # A word with no context has the zero vector, which matches nothing.
    mutual = mutual[vectors[0][mutual].any(axis=1) & vectors[1][chosen[mutual]].any(axis=1)]
    return np.column_stack([mutual, chosen[mutual]])


def extended(
    dictionary: sparse.csr_array, sizes: Mapping[str, int], induced: Iterable[Induced]
) -> sparse.csr_array:
    """Give each word its induced translation, unless the dictionary has one in that language."""
    rows, grown = language_rows(sizes), dictionary
    for each in induced:
        sides = [(rows[each.source], each.pairs[:, 0]), (rows[each.target], each.pairs[:, 1])]
        for (own, words), (other, translations) in (sides, sides[::-1]):
            new = np.diff(dictionary[own, other].indptr)[words] == 0
            where = (own.start + words[new], other.start + translations[new])
            grown = grown + sparse.csr_array((np.ones(new.sum(), np.float32), where), grown.shape)
    return grown
