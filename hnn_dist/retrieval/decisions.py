"""All that is learnt from a sample: the mapping, and a value for each ``auto``.

It is one task. The sample is small, and the steps are too short and too many to be sent round a
cluster, so they run on the GPU or the cores of one worker.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hnn_dist.alignment.graph import Weights, distance_contrast
from hnn_dist.alignment.learning import MappedSample, Seed, projected, rehearse
from hnn_dist.alignment.linear import Mapping, Moments
from hnn_dist.alignment.projection import Projection
from hnn_dist.alignment.sample import NO_PAIRS, Outline, Sample, hold_out
from hnn_dist.alignment.selection import recipes_for, select
from hnn_dist.alignment.settings import AlignmentOptions
from hnn_dist.alignment.unsupervised import find_seed
from hnn_dist.kernels.arrays import to_host
from hnn_dist.kernels.geometry import evenly, unit
from hnn_dist.kernels.pool import DevicePool
from hnn_dist.retrieval import marginals, tuning
from hnn_dist.retrieval.settings import RetrievalOptions

_LEAST_TO_TELL, _LEAST_DIMENSIONS, _LEAST_LEAD = 200, 32, 0.1


@dataclass(frozen=True)
class Question:
    """What is to be decided, and from what.

    Attributes
    ----------
    shape : two ints
        The size of each whole vocabulary.
    alignment : AlignmentOptions or None
        None if the vectors share a space already.
    left_out : Moments
        Those of the seed pairs that are not in the sample.
    marginals : two arrays, or None
        The stated ones, of the sample's rows. None if the choice is open.
    has_dictionary : bool
        Whether the seed is fit to tune on, as identical spellings are not.
    unsupervised : bool
        Whether the seed is still to be found, from the vectors alone.
    blind : bool
        Whether the answer is to have a blind mapping as well.
    partial : bool
        Whether sources may have no partner.
    """

    outline: Outline
    normalization: Mapping
    shape: tuple[int, int]
    alignment: AlignmentOptions | None
    left_out: Moments
    methods: Sequence[RetrievalOptions]
    marginals: Weights | None
    has_dictionary: bool
    unsupervised: bool = False
    blind: bool = False
    partial: bool = False


@dataclass(frozen=True)
class Blind:
    """The way from raw vectors to a space that was never fitted to the source rows ``held_out``.

    It errs on them as the real mapping does on the words that the seed lacks.
    """

    source: Projection
    target: Projection
    held_out: np.ndarray


@dataclass(frozen=True)
class Answer:
    """A mapping with the evidence for it, each method's verdict, and the unit of its epsilon."""

    mapping: Mapping
    facts: dict[str, Any]
    verdicts: list[tuning.Verdict]
    contrast: float
    blind: Blind | None = None


def decide(question: Question, raw: Sequence[np.ndarray], pool: DevicePool) -> Answer:
    """Fit the mapping to the outline's ``raw`` rows, and tune each method under it."""
    sources, targets = (
        to_host(projected(pool, pool.xp.asarray(rows, dtype=np.float32), steps))
        for rows, steps in zip(raw, question.normalization, strict=True)
    )
    sample = Sample(**vars(question.outline), sources=sources, targets=targets)
    methods, origin = question.methods, {}
    if question.unsupervised:
        found, evidence = find_seed(sources, targets, pool)
        pairs = np.concatenate([sample.seed, found[~np.isin(found[:, 0], sample.seed[:, 0])]])
        sample = replace(sample, seed=pairs)
        origin = {"seed": "unsupervised", "seed_pairs": len(pairs), **evidence}
    mapped = MappedSample.of(sample, methods[0].metric, pool)
    left_open = [name for each in methods for name in tuning.open_options(each, question.marginals)]
    tunes = question.has_dictionary and bool(left_open)

    def contrast_under(final: MappedSample) -> float:
        return distance_contrast(final.space) if "epsilon" in left_open else 1.0

    def settle(rehearsal: MappedSample, held_out: np.ndarray) -> list[tuning.Verdict]:
        judged = held_out if tunes else NO_PAIRS
        return [_settle(rehearsal, judged, each, question) for each in methods]

    if question.alignment is None:
        apart = {"unrelated": _seem_unrelated(sources, targets)}
        return Answer(mapped.mapping, apart, settle(mapped, sample.seed), contrast_under(mapped))

    recipes, why = recipes_for(question.alignment, (len(sources), len(targets)), sample.dimension)
    if question.unsupervised:  # pairs that a rotation found are no judge of other mappings
        recipes = recipes[:1]
    judges = tunes or len(recipes) > 1
    kept, held_out = hold_out(sample.seed) if judges else (sample.seed, NO_PAIRS)
    seed = mapped.seed(kept)
    selection = select(mapped, recipes, seed, held_out)
    recipe, rehearsal = selection.recipe, selection.rehearsal

    def last_fit() -> MappedSample:
        if not (recipe.rounds or len(held_out) or question.left_out.count):
            return rehearsal
        whole = seed + mapped.seed(held_out) + Seed(NO_PAIRS, question.left_out)
        return rehearsal.refitted(recipe, whole)

    if recipe.rounds:
        _ = rehearsal.biases  # both of the following read its graph, which is built only once
    # Each has stretches on one thread, which the other fills.
    final, verdicts = pool.both(last_fit, lambda: settle(rehearsal, held_out))
    facts = {"kind": recipe.mapping, "self_learning": recipe.rounds, "fitted_pairs": final.pairs}
    facts |= {"why": why} | selection.facts | origin
    answer = Answer(final.mapping, facts, verdicts, contrast_under(final))
    if not question.blind:
        return answer
    if not judges:
        kept, held_out = hold_out(sample.seed)
        seed = mapped.seed(kept)
        rehearsal = rehearse(mapped, recipe, seed)
    blind = rehearsal.refitted(recipe, seed) if recipe.rounds else rehearsal
    whole = question.normalization.followed_by(blind.mapping)
    return replace(answer, blind=Blind(*whole, sample.rows[0][np.unique(held_out[:, 0])]))


def _seem_unrelated(sources: np.ndarray, targets: np.ndarray) -> bool:
    """Say whether sources find targets just as near after some of their axes are mirrored.

    Among few words or in few dimensions, chance brings too much together to tell.
    """
    if min(len(sources), len(targets)) < _LEAST_TO_TELL or sources.shape[1] < _LEAST_DIMENSIONS:
        return False
    x, y = (
        unit(each - each.mean(axis=0))
        for each in map(unit, (sources[evenly(len(sources), 256)], targets))
    )
    signs = np.random.default_rng(0).choice([-1, 1], x.shape[1]).astype(x.dtype)
    nearest = ((each @ y.T).max(axis=1) for each in (x, x * signs))
    real, chance = (np.quantile(cosines, (0.5, 0.98)) for cosines in nearest)
    return bool((real - chance < _LEAST_LEAD * (1 - chance)).all())


def _settle(
    mapped: MappedSample, held_out: np.ndarray, options: RetrievalOptions, question: Question
) -> tuning.Verdict:
    """Choose values for one method's autos."""
    names = tuning.open_options(options, question.marginals)
    if not names:
        return tuning.Verdict(tuning.Choice(), {"open": names})
    tunes = len(np.unique(held_out[:, 0])) >= tuning.LEAST_WORDS
    # Aligned vectors with no seed skip the graph, and with it the evidence for rank marginals.
    ranked = "marginals" in names and (tunes or mapped.pairs > 0)
    start = tuning.fixed_choice(
        question.shape, by_rank=ranked and marginals.sorted_by_frequency(mapped.graph)
    )
    if question.partial and not start.by_rank:
        start = tuning.PARTIAL
    if not tunes:
        why = "fixed values: no seed dictionary, or too few words to hold out"
        return tuning.Verdict(start, {"open": names, "why": why})
    choice, facts = tuning.tune(mapped.graph, held_out, options, question.marginals, start)
    return tuning.Verdict(choice, {"open": names, **facts})
