"""The chance that a listed target is right: a small model, learnt on held-out seed words.

A linear softmax over a list's evidence picks a favourite. One logistic model then says whether the
favourite is right, and another whether each other target is, since a word may have several
translations or none.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from hnn_dist.retrieval.postprocess.features import DEPTH

LEAST_WORDS = 50
"""With fewer held-out words nothing is learnt."""

_FOLDS, _RIDGE, _STEPS = 5, 2.0, 50
_LEAST_SCALE = 0.05  # a column that hardly varies in a lesson must not get a great weight


class Lesson(NamedTuple):
    """Lists whose answers are known: ``evidence`` (q, k, columns), and two (q, k) masks.

    Each list stands for ``counts`` (q,) sources.
    """

    evidence: np.ndarray
    filled: np.ndarray
    right: np.ndarray
    counts: np.ndarray

    def of_words(self, rows: np.ndarray) -> "Lesson":
        return Lesson(*(each[rows] for each in self))

    def with_columns(self, columns: slice) -> "Lesson":
        return self._replace(evidence=self.evidence[..., columns])


@dataclass(frozen=True)
class Judge:
    """The weights of the three models, and whether the lists follow the softmax."""

    order: np.ndarray
    favourite: np.ndarray
    others: np.ndarray
    reranks: bool = False

    @classmethod
    def taught(cls, lesson: Lesson) -> Self:
        answered = lesson.of_words(np.flatnonzero(lesson.right.any(axis=1)))
        order = _softmax_weights(answered)
        evidence, leads = _with_odds(lesson.evidence, lesson.filled, order)
        groups = leads & lesson.filled, ~leads & lesson.filled
        counts = np.broadcast_to(lesson.counts[:, None], leads.shape)
        both = [_logistic_weights(evidence[g], lesson.right[g], counts[g]) for g in groups]
        return cls(order, both[0], both[1])

    def verdicts(self, evidence: np.ndarray, filled: np.ndarray) -> np.ndarray:
        """Return (2, q, k): the softmax's merits, and the confidences.

        Neither depends on how far a list goes beyond ``DEPTH``.
        """
        more, leads = _with_odds(evidence, filled, self.order)
        odds = np.where(leads, more @ self.favourite, more @ self.others)
        merits = np.where(filled, evidence @ self.order, -np.inf)
        return np.stack([merits, np.where(filled, np.exp(-np.logaddexp(0, -odds)), 0)])


def cross_validated(lesson: Lesson) -> np.ndarray:
    """Return the verdicts on each word by a judge that was taught on other words."""
    folds, found = np.arange(len(lesson.right)) % _FOLDS, np.empty((2, *lesson.right.shape))
    for fold in range(_FOLDS):
        judge = Judge.taught(lesson.of_words(folds != fold))
        found[:, folds == fold] = judge.verdicts(*lesson.of_words(folds == fold)[:2])
    return found


def _with_odds(
    evidence: np.ndarray, filled: np.ndarray, order: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Append what the softmax says, and a constant. Also mark each list's favourite."""
    logits = np.where(filled, evidence @ order, -1e9)
    logs = (logits - np.logaddexp.reduce(logits[:, :DEPTH], axis=1, keepdims=True)).clip(-15, 0)
    leads = np.arange(logs.shape[1]) == logs[:, :DEPTH].argmax(axis=1)[:, None]
    more = logs, np.log(1.01 - np.exp(logs)), np.ones_like(logs)
    return np.dstack([evidence, *more]), leads


def _logistic_weights(evidence: np.ndarray, right: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Fit a choice between each row and nothing. The last column is the constant."""
    centre = np.append(evidence[:, :-1].sum(axis=0) / max(len(right), 1), 0)
    choices = np.stack([evidence - centre, np.zeros_like(evidence)], axis=1)
    chosen = np.column_stack([right, ~right])
    weights = _softmax_weights(Lesson(choices, np.ones_like(chosen), chosen, counts))
    weights[-1] -= weights @ centre
    return weights


def _softmax_weights(lesson: Lesson) -> np.ndarray:
    """Maximise the chance of choosing any right place, with a ridge on standardised columns."""
    evidence, filled, right, counts = lesson
    if not len(evidence):
        return np.zeros(evidence.shape[2])
    evidence = np.where(filled[..., None], evidence - evidence[:, :1], 0).astype(np.float64)
    scales = np.sqrt(np.square(evidence[:, 1:]).sum(axis=(0, 1)) / max(filled[:, 1:].sum(), 1))
    scales = np.hypot(scales, _LEAST_SCALE)
    evidence /= scales

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        logits = evidence @ weights
        every, good = (np.where(mask, logits, -np.inf) for mask in (filled, right))
        totals, wins = (np.logaddexp.reduce(each, axis=1, keepdims=True) for each in (every, good))
        value = counts @ (totals - wins)[:, 0] + _RIDGE * weights @ weights / 2
        return value, np.exp(every - totals), np.exp(good - wins)

    weights = np.zeros(len(scales))
    value, chances, due = loss(weights)
    for _ in range(_STEPS):  # Newton's, with the curvature of the convex part
        slope = np.tensordot(counts[:, None] * (chances - due), evidence) + _RIDGE * weights
        spread = evidence - np.einsum("ij,ijk->ik", chances, evidence)[:, None]
        spread = (spread * np.sqrt(counts[:, None] * chances)[..., None]).reshape(-1, len(scales))
        step = np.linalg.solve(spread.T @ spread + _RIDGE * np.eye(len(scales)), slope)
        if step @ slope < 1e-3:
            break
        while (tried := loss(weights - step))[0] > value:
            step /= 2
        weights, (value, chances, due) = weights - step, tried
    return weights / scales
