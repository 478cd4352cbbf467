"""The learnt part of a listing: confidences, and the order that they give."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from hnn_dist.io.stored.model_file import Parts
from hnn_dist.retrieval.matches import Matches
from hnn_dist.retrieval.postprocess.features import DEPTH, Census
from hnn_dist.retrieval.postprocess.lists import ordered_by
from hnn_dist.retrieval.postprocess.reranker import Judge
from hnn_dist.retrieval.postprocess.spelling import Spellings

_JUDGES = "judge", "judge_of_words"


@dataclass(frozen=True)
class Rater:
    """Judges, and what they need to know of the model.

    Attributes
    ----------
    judges : tuple of Judge
        One for bare vectors, and if the model has words, one for queries that have them too.
    seed : int64 array
        The sources that the mapping was fitted to, whose confidences say nothing about the others.
    held_out : int
        The number of words that the judges were taught on.
    """

    judges: tuple[Judge, ...]
    census: Census
    seed: np.ndarray
    held_out: int
    targets: Sequence[str] = ()

    @classmethod
    def of(cls, parts: Parts, targets: Sequence[str]) -> Self:
        judges = tuple(Judge(**parts[name]) for name in _JUDGES if name in parts)
        spellings = Spellings(**parts["spellings"]) if "spellings" in parts else None
        census = Census(**parts["census"], spellings=spellings)
        return cls(judges, census, **parts["taught"], targets=targets if spellings else ())

    def parts(self) -> Parts:
        parts = dict(zip(_JUDGES, map(vars, self.judges), strict=False))
        parts["census"] = dict(vars(self.census))
        if spellings := parts["census"].pop("spellings"):
            parts["spellings"] = vars(spellings)
        return parts | {"taught": {"seed": self.seed, "held_out": self.held_out}}

    def rated(self, found: Matches, origins: np.ndarray, words: Sequence[str] | None) -> Matches:
        """Add the confidences of some queries' lists, and reorder them if that helps."""
        spelt = (words, self.targets) if words and self.targets else None
        judge, evidence = self.judges[bool(spelt)], self.census.evidence(found, origins, spelt)
        merits, sure = judge.verdicts(evidence, found.indices >= 0)
        found = replace(found, confidences=sure.astype(found.scores.dtype))
        if not judge.reranks:
            return found
        merits[:, DEPTH:] = -np.inf
        found = ordered_by(found, merits)
        assert found.confidences is not None
        return replace(found, confidences=np.minimum.accumulate(found.confidences, axis=1))
