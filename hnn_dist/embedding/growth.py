"""``embed --grow``: decompose, induce pairs, extend the dictionary, and decompose again."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations

import numpy as np
from scipy import sparse

from hnn_dist.cluster.executor import Runtime
from hnn_dist.embedding import induction as growth
from hnn_dist.embedding.dictionaries import language_rows
from hnn_dist.embedding.induction import Induced
from hnn_dist.embedding.svd.blocks import Operator
from hnn_dist.embedding.svd.lanczos import BLOCK_WIDTH, Decomposition
from hnn_dist.embedding.svd.sharded import times_unmerged
from hnn_dist.embedding.svd.solver import Decomposer, arrays_of
from hnn_dist.embedding.text.counts import Counted
from hnn_dist.retrieval.prepare import nearest

log = logging.getLogger("hnn_dist")

_ROUGH_TOLERANCE = 0.03
"""For a decomposition that only guides the search for pairs."""


@dataclass(frozen=True)
class Growth:
    """The last round's ``S`` and ``V``, the pairs found with them, and the cost of every round."""

    guide: Decomposition
    induced: tuple[Induced, ...]
    rounds: tuple[dict[str, int], ...]


def grow(
    decompose: Decomposer, counted: Counted, dictionary: sparse.csr_array, rounds: int
) -> Growth:
    """Induce pairs ``rounds`` times. Each round's pairs replace those of the round before."""
    identity = (decompose.identity, arrays_of(dictionary), decompose.options, rounds)
    checkpoint = decompose.context.checkpoint("growth", identity)
    state = checkpoint.load(Growth)
    tol = max(decompose.options.tol, _ROUGH_TOLERANCE)
    while state is None or len(state.rounds) < rounds:
        guess, induced, done = (
            (state.guide, state.induced, state.rounds) if state else (None, (), ())
        )
        grown = growth.extended(dictionary, counted.sizes, induced)
        name = f"round{len(done) + 1}"
        guide = decompose(grown, grown, guess, rough=tol, name=name, sequel=lambda *_: _unmerge)
        with decompose.context.stage("grow"):
            induced = _induce(decompose.runtime, counted, dictionary, guide.U, induced)
        guide = replace(guide, U=guide.U[:0].copy())
        pairs = sum(len(each.pairs) for each in induced)
        log.info("round %d of %d: %s mutual matches", len(done) + 1, rounds, f"{pairs:,}")
        state = Growth(guide, induced, (*done, {"pairs": pairs, "products": guide.products}))
        with decompose.context.stage("checkpoint"):
            checkpoint.save(state)
    return state


def _unmerge(operator: Operator, guide: Decomposition) -> Decomposition:
    """Put a member's band of the scaled ``X V`` in the place of its rows of ``U``."""
    scales = np.maximum(guide.S, 1e-3 * guide.S[0]) ** (growth.VALUE_POWER - 1)
    contexts = np.multiply(guide.V, scales, dtype=np.float32)
    return replace(guide, U=times_unmerged(operator, contexts, BLOCK_WIDTH))


def _induce(
    runtime: Runtime,
    counted: Counted,
    dictionary: sparse.csr_array,
    unmerged: np.ndarray,
    earlier: Sequence[Induced],
) -> tuple[Induced, ...]:
    """Match every two languages that the dictionary links."""
    rows, search = language_rows(counted.sizes), partial(nearest, runtime, "cosine")
    found = []
    for a, b in combinations(counted.languages, 2):
        seed = np.column_stack(dictionary[rows[a.name], rows[b.name]].nonzero())
        if len(seed):
            more = [
                each.pairs for each in earlier if (each.source, each.target) == (a.name, b.name)
            ]
            vectors = (unmerged[rows[a.name]], unmerged[rows[b.name]])
            known = np.concatenate([seed, *more])
            pairs = growth.mutual_matches(vectors, (a.frequencies, b.frequencies), known, search)
            found.append(Induced(a.name, b.name, pairs))
    return tuple(found)
