"""Choose the mapping, by precision on held-out pairs when the user left it open."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from hnn_dist.alignment.learning import MappedSample, Recipe, Seed, rehearse
from hnn_dist.alignment.settings import AlignmentOptions
from hnn_dist.retrieval.tuning import clear_winner, hits

ROUNDS = 3

_LEAST_WORDS, _LEAST_WORDS_A_DIMENSION = 200, 4
_CANDIDATES = 4  # half precision finds these, and single precision the nearest of them


@dataclass(frozen=True)
class Selection:
    """A recipe, its rehearsal without the held-out pairs, and the evidence for the report."""

    recipe: Recipe
    rehearsal: MappedSample
    facts: dict[str, Any]


def recipes_for(
    options: AlignmentOptions, shape: tuple[int, int], dimension: int
) -> tuple[list[Recipe], str]:
    """Return the recipes that the options allow, the usual one first, and the reason for it."""
    stated = None if options.self_learning == "auto" else int(options.self_learning)
    if options.mapping != "auto":
        return [Recipe(options.mapping, stated or 0)], "stated"
    if min(shape) < max(_LEAST_WORDS, _LEAST_WORDS_A_DIMENSION * dimension):
        return [Recipe("procrustes", stated or 0)], "too few words to learn more than a rotation"
    if stated:
        return [Recipe("contrastive", stated)], "the usual one for self-learning"
    # Self-learning fails when the heads of unsorted files share few words, and whitening when
    # the two sides differ by a rotation and noise alone.
    plain = [Recipe("reweighted"), Recipe("procrustes")]
    return plain if stated == 0 else [Recipe("contrastive", ROUNDS), *plain], "the usual one"


def select(
    mapped: MappedSample, recipes: list[Recipe], seed: Seed, held_out: np.ndarray
) -> Selection:
    """Rehearse each recipe on ``seed``. The first wins unless ``held_out`` prefers another."""
    if not len(held_out):
        return Selection(recipes[0], rehearse(mapped, recipes[0], seed), {})
    words = np.unique(held_out[:, 0])
    rehearsals = mapped.pool.map(lambda recipe: rehearse(mapped, recipe, seed), recipes)
    results = []
    for recipe, rehearsal in zip(recipes, rehearsals, strict=True):
        # Self-learning will need every source for its last round.
        space = rehearsal.space.of_sources(words) if recipe.rounds else rehearsal.space_of(words)
        answers = space.nearest_among(space.candidates(_CANDIDATES), 1).indices[:, 0]
        results.append(hits(held_out, answers))
    winner = clear_winner(results, 0)
    precisions = {
        recipe.mapping: round(100 * float(result.mean()), 2)
        for recipe, result in zip(recipes, results, strict=True)
    }
    facts: dict[str, Any] = {"held_out_words": len(words), "held_out_nn_precision": precisions}
    if winner:
        facts["why"] = f"clearly better than {recipes[0].mapping} on held-out words"
    return Selection(recipes[winner], rehearsals[winner], facts)
