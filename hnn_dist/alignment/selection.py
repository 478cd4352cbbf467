"""Model selection: fit the candidate mappings, and choose one by P@1 on held-out pairs."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hnn_dist.alignment.linear import Moments
from hnn_dist.alignment.pairs import NO_PAIRS, clear_winner, hits
from hnn_dist.alignment.self_learning import MappedSample, MappingSpec, TrainingPairs, self_learn
from hnn_dist.alignment.settings import AlignmentOptions

DEFAULT_ROUNDS = 2

_MIN_WORDS, _MIN_WORDS_PER_DIMENSION = 200, 4
_SHARED_PRECISION, _LEAST_PRECISION, _MOST_TESTED = 50.0, 10.0, 1000
_CANDIDATES = 4  # half precision finds these, and single precision the nearest of them


@dataclass(frozen=True)
class ValidationFit:
    """A mapping fitted to ``training`` without ``held_out``, before its last round.

    ``mapped`` is close enough to the final mapping for hyperparameters to be tuned under it.
    """

    spec: MappingSpec
    mapped: MappedSample
    training: TrainingPairs
    held_out: np.ndarray

    @classmethod
    def of(
        cls,
        unmapped: MappedSample,
        spec: MappingSpec,
        training: TrainingPairs,
        held_out: np.ndarray,
    ) -> "ValidationFit":
        return cls(spec, self_learn(unmapped, spec, training), training, held_out)

    def held_out_hits(self) -> np.ndarray:
        """Return, for each held-out source, whether its nearest target is a right translation."""
        words = np.unique(self.held_out[:, 0])
        if self.spec.rounds:  # the last round will need every source mapped anyway
            distances = self.mapped.distances.select_sources(words)
        else:
            distances = self.mapped.distances_from(words)
        nearest = distances.nearest_among(distances.candidates(_CANDIDATES), 1)
        return hits(self.held_out, nearest.indices[:, 0])

    def finish(self, left_out: Moments) -> MappedSample:
        """Do the last fit on the whole seed: training, held-out and ``left_out`` of the sample."""
        if not (self.spec.rounds or len(self.held_out) or left_out.count):
            return self.mapped
        seed = self.training + self.mapped.training_pairs(self.held_out)
        return self.mapped.refitted(self.spec, seed + TrainingPairs(NO_PAIRS, left_out))

    def finish_without_held_out(self) -> MappedSample:
        """Do the last fit on the training pairs alone."""
        return self.mapped.refitted(self.spec, self.training) if self.spec.rounds else self.mapped


def candidate_mappings(
    options: AlignmentOptions, shape: tuple[int, int], dimension: int
) -> tuple[list[MappingSpec], str]:
    """Return the mappings that the options allow, the default first, and the reason for it."""
    rounds = None if options.self_learning == "auto" else int(options.self_learning)
    if options.mapping != "auto":
        return [MappingSpec(options.mapping, rounds or 0)], "stated"
    if min(shape) < max(_MIN_WORDS, _MIN_WORDS_PER_DIMENSION * dimension):
        why = "too few words to learn more than a rotation"
        return [MappingSpec("procrustes", rounds or 0)], why
    if rounds:
        return [MappingSpec("contrastive", rounds)], "the usual one for self-learning"
    # Self-learning fails when the first rows of unsorted files share few words, and whitening when
    # the two sides differ by a rotation and noise alone.
    specs = [MappingSpec("reweighted"), MappingSpec("procrustes")]
    if rounds is None:
        specs.insert(0, MappingSpec("contrastive", DEFAULT_ROUNDS))
    return specs, "the usual one"


def select_mapping(
    unmapped: MappedSample, specs: list[MappingSpec], training: TrainingPairs, held_out: np.ndarray
) -> tuple[ValidationFit, dict[str, Any]]:
    """Fit each of ``specs``. Return the first unless another is clearly better, and the scores."""
    if not len(held_out):
        return ValidationFit.of(unmapped, specs[0], training, held_out), {}
    fits = [ValidationFit.of(unmapped, spec, training, held_out) for spec in specs]
    results = unmapped.pool.map(ValidationFit.held_out_hits, fits)
    precisions = {
        spec.mapping: round(100 * float(result.mean()), 2)
        for spec, result in zip(specs, results, strict=True)
    }
    facts: dict[str, Any] = {"held_out_words": len(results[0]), "held_out_nn_precision": precisions}
    winner = clear_winner(results, 0)
    if winner:
        facts["why"] = f"clearly better than {specs[0].mapping} on held-out words"
    return fits[winner], facts


def or_identity(
    unmapped: MappedSample, fit: ValidationFit, facts: dict[str, Any]
) -> tuple[ValidationFit, dict[str, Any]]:
    """Return no mapping in place of ``fit`` if the two sides share a space already.

    That is so if it does at least as well on the held-out pairs or, with none, if most of the
    seed's sources are nearest to their partners as they stand.
    """
    sample = unmapped.sample
    if sample.sources.shape[1] != sample.targets.shape[1]:
        return fit, facts
    plain = replace(fit, spec=MappingSpec("identity"), mapped=unmapped)
    tested = fit.held_out if len(fit.held_out) else fit.training.pairs[:_MOST_TESTED]
    precision = round(100 * float(replace(plain, held_out=tested).held_out_hits().mean()), 2)
    others = facts.get("held_out_nn_precision", {})
    if precision < max(others.get(fit.spec.mapping, _SHARED_PRECISION), _LEAST_PRECISION):
        return fit, facts
    facts = facts | {"why": "the two sides share a space already"}
    if others:
        facts["held_out_nn_precision"] = others | {"identity": precision}
    return plain, facts
