"""Learn confidences from the seed, on words that the mapping was not fitted to."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from hnn_dist.kernels.geometry import evenly
from hnn_dist.metrics.calibration import reliability
from hnn_dist.retrieval import partial
from hnn_dist.retrieval.inputs import Inputs
from hnn_dist.retrieval.matches import Matches
from hnn_dist.retrieval.postprocess.features import DEPTH, FREQUENCY, GEOMETRY, Census
from hnn_dist.retrieval.postprocess.listing import Listing, Queries
from hnn_dist.retrieval.postprocess.lists import Pairs, is_listed
from hnn_dist.retrieval.postprocess.reranker import LEAST_WORDS, Judge, Lesson, cross_validated

_MOST_WORDS = 3000
_LEAST_PARTNERED = 0.01
_ALL_PARTNERS = 0.95  # a seed with fewer shows by itself how many sources have none


@dataclass(frozen=True)
class Taught:
    """The judges, the confidence that makes a match, and the evidence for the report."""

    judges: tuple[Judge, ...] = ()
    held_out: int = 0
    least: float = 0.0
    facts: dict[str, Any] = field(default_factory=dict)


def held_out_words(inputs: Inputs, unseen: np.ndarray | None) -> np.ndarray:
    """Return the seed's sources to learn on: the ``unseen`` ones, or all if none was fitted to.

    Those whose translations have no vector are among them, in their true proportion.
    """
    if inputs.dictionary is None:
        return np.empty(0, np.int64)
    words = np.union1d(inputs.dictionary[:, 0], inputs.unanswered)
    if unseen is not None:
        missing = inputs.unanswered[inputs.unanswered >= unseen.min(initial=inputs.shape[0])]
        words = np.union1d(np.intersect1d(words, unseen), missing)
    enough = np.isin(words, inputs.dictionary[:, 0]).sum() >= LEAST_WORDS
    return words[evenly(len(words), _MOST_WORDS)] if enough else words[:0]


def teach(
    inputs: Inputs, listing: Listing, found: Matches, words: np.ndarray, *, rerank: bool
) -> Taught:
    """Teach a judge for each kind of query on ``words``, from a plain search of all sources."""
    assert inputs.dictionary is not None
    answers, _ = Pairs.of(inputs.dictionary).lists(words)
    found = listing.measured(found)
    lesson = _lesson(inputs, listing, found, words, answers)
    answered = (answers >= 0).any(axis=1)
    if listing.cutoff and listing.cutoff.dustbin_cost < np.inf and answered.mean() > _ALL_PARTNERS:
        lesson = _with_decoys(lesson, inputs, listing, found, words, answers)
    judges = []
    for each in (lesson.with_columns(GEOMETRY), lesson)[: 1 + inputs.spelt]:
        merits, sure = cross_validated(each)
        favourites = np.arange(len(sure)), merits.argmax(axis=1)
        before, after = each.right[:, 0], each.right[favourites]
        judges.append(replace(Judge.taught(each), reranks=rerank and after.sum() > before.sum()))
    reranks = bool(judges[-1].reranks)
    right, first = (after, sure[favourites]) if reranks else (before, sure[:, 0])
    right, first = right.repeat(lesson.counts), first.repeat(lesson.counts)
    why = f"Learnt on {len(words):,} held-out words of the seed."
    if rerank and not reranks:
        why += " Reranking did not help there, so the order is that of the scores."
    facts = {"why": why, "reranked": reranks, "held_out": reliability(first, right)}
    for name, hits in ("plain", before), ("reranked", after):
        facts[f"{name}_precision"] = round(100 * hits.sum() / answered.sum(), 2)
    least = partial.cut_by_answers(first, right, int(answered.sum()))
    return Taught(tuple(judges), len(words), least, facts)


def census_of(inputs: Inputs, listing: Listing, measured: Matches) -> Census:
    words = inputs.words if inputs.spelt else None
    return Census.of(measured, len(listing.bias), listing.epsilon, words)


def _lesson(
    inputs: Inputs, listing: Listing, found: Matches, words: np.ndarray, answers: np.ndarray
) -> Lesson:
    lists = listing.allowed(found.mapped(lambda values, _: values[words], words), Queries())
    lists = lists.head(len(words), DEPTH)
    spelt = [inputs.source.words[i] for i in words], inputs.target.words
    evidence = census_of(inputs, listing, found).evidence(lists, words, spelt)
    if np.mean(answers[:, 0] == words) > 0.2:  # the files are paired, not sorted by frequency
        evidence[..., FREQUENCY] = 0
    filled = lists.indices >= 0
    right = is_listed(lists.indices, answers) & filled
    return Lesson(evidence, filled, right, np.ones(len(words), np.int64))


def _with_decoys(
    lesson: Lesson,
    inputs: Inputs,
    listing: Listing,
    found: Matches,
    words: np.ndarray,
    answers: np.ndarray,
) -> Lesson:
    """Add the seed's words with their partners struck out, until as many have none as in the data.

    Few partnerless sources score above the median of the seed's, and half of the others do.
    """
    assert listing.epsilon
    assert found.probabilities is not None
    entries, answered = found.probabilities[:, 0], (answers >= 0).any(axis=1)
    others = np.delete(entries, inputs.seed_rows)
    above = np.mean(others >= np.median(entries[words[answered]])) if len(others) else 1.0
    lacking = answered.sum() / np.clip(2 * above, _LEAST_PARTNERED, 1) - len(words)
    if lacking < 1:
        return lesson
    count = math.ceil(lacking / answered.sum())
    picks = np.flatnonzero(answered)[evenly(answered.sum(), max(round(lacking / count), 1))]
    words, answers, struck = words[picks], answers[picks], np.zeros(found.indices.shape, bool)
    struck[words] = is_listed(found.indices[words], answers)
    again = partial.rematched(found, struck, listing.bias, listing.epsilon)
    decoys = _lesson(inputs, listing, again, words, answers)
    decoys = decoys._replace(counts=count * decoys.counts)
    return Lesson(*map(np.concatenate, zip(lesson, decoys, strict=True)))
