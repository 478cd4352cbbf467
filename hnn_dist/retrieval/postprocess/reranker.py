"""A listwise reranker with calibrated confidences, fitted on held-out words of the seed.

A linear softmax over the features of a list ranks its candidates. One logistic regression gives the
probability that the top candidate is correct, and another that of each other candidate, since a
word may have several translations or none.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from hnn_dist.retrieval.matches import Matches
from hnn_dist.retrieval.postprocess.features import RERANK_DEPTH, FeatureStatistics
from hnn_dist.retrieval.postprocess.lists import ordered_by

_FOLDS, _RIDGE, _NEWTON_STEPS = 5, 2.0, 50
_MIN_SCALE = 0.05  # keeps a nearly constant feature from getting a large weight


class TrainingSet(NamedTuple):
    """Labelled top-k lists.

    ``features`` is (q, k, f). The (q, k) masks mark the places that are not padding, and the
    correct candidates.
    """

    features: np.ndarray
    filled: np.ndarray
    correct: np.ndarray

    def subset(self, rows: np.ndarray) -> "TrainingSet":
        return TrainingSet(*(each[rows] for each in self))


@dataclass(frozen=True)
class Reranker:
    """The weights of the softmax and of the two logistic regressions.

    Unless it ``reorders``, the lists keep the order of their scores and only gain confidences.
    """

    softmax_weights: np.ndarray
    top_weights: np.ndarray
    rest_weights: np.ndarray
    reorders: bool = False

    @classmethod
    def fit(cls, data: TrainingSet) -> Self:
        weights = _fit_softmax(data.subset(np.flatnonzero(data.correct.any(axis=1))))
        features, is_top = _with_softmax_features(data.features, data.filled, weights)
        top, rest = (
            _fit_logistic(features[group], data.correct[group])
            for group in (is_top & data.filled, ~is_top & data.filled)
        )
        return cls(weights, top, rest)

    def predict(self, features: np.ndarray, filled: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the ranking scores and the probabilities of being correct, each (q, k).

        Neither depends on how far a list goes beyond ``RERANK_DEPTH``.
        """
        stacked, is_top = _with_softmax_features(features, filled, self.softmax_weights)
        logits = np.where(is_top, stacked @ self.top_weights, stacked @ self.rest_weights)
        scores = np.where(filled, features @ self.softmax_weights, -np.inf)
        return scores, np.where(filled, np.exp(-np.logaddexp(0, -logits)), 0)


@dataclass(frozen=True)
class Calibrator:
    """Gives top-k lists their confidences: the rerankers, and the statistics for their features.

    Attributes
    ----------
    rerankers : tuple of Reranker
        One on the geometric features, and if the model has words, a second on all features.
    seed_rows : int64 array
        The sources that the mapping was fitted to. Their confidences are not representative.
    held_out : int
        The number of words that the rerankers were fitted on.
    target_words : sequence of str
        Empty if the model has no words.
    """

    rerankers: tuple[Reranker, ...]
    statistics: FeatureStatistics
    seed_rows: np.ndarray
    held_out: int
    target_words: Sequence[str] = ()

    def apply(self, found: Matches, origins: np.ndarray, words: Sequence[str] | None) -> Matches:
        """Add confidences to lists that have distances, and reorder them if the reranker does.

        ``origins`` are the queries' rows among the fitted sources, or -1, and ``words`` their
        spellings.
        """
        spellings = (words, self.target_words) if words and self.target_words else None
        reranker = self.rerankers[1] if spellings else self.rerankers[0]
        features = self.statistics.features(found, origins, spellings)
        scores, probabilities = reranker.predict(features, found.indices >= 0)
        found = replace(found, confidences=probabilities.astype(found.scores.dtype))
        if not reranker.reorders:
            return found
        scores[:, RERANK_DEPTH:] = -np.inf
        found = ordered_by(found, scores)
        assert found.confidences is not None
        return replace(found, confidences=np.minimum.accumulate(found.confidences, axis=1))


def cross_validated(data: TrainingSet) -> tuple[np.ndarray, np.ndarray]:
    """Return out-of-fold predictions, as :meth:`Reranker.predict` gives them."""
    folds = np.arange(len(data.correct)) % _FOLDS
    scores, probabilities = np.empty((2, *data.correct.shape))
    for fold in range(_FOLDS):
        tested = folds == fold
        reranker = Reranker.fit(data.subset(~tested))
        predicted = reranker.predict(data.features[tested], data.filled[tested])
        scores[tested], probabilities[tested] = predicted
    return scores, probabilities


def _with_softmax_features(
    features: np.ndarray, filled: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Append the softmax's ``log p``, ``log(1 - p)`` and a constant, and mark its top candidate."""
    logits = np.where(filled, features @ weights, -1e9)
    totals = np.logaddexp.reduce(logits[:, :RERANK_DEPTH], axis=1, keepdims=True)
    logs = (logits - totals).clip(-15, 0)
    is_top = np.arange(logs.shape[1]) == logs[:, :RERANK_DEPTH].argmax(axis=1)[:, None]
    return np.dstack([features, logs, np.log(1.01 - np.exp(logs)), np.ones_like(logs)]), is_top


def _fit_logistic(features: np.ndarray, correct: np.ndarray) -> np.ndarray:
    """Fit a logistic regression on (s, f), as a two-way softmax. The last column is constant."""
    centre = np.append(features[:, :-1].sum(axis=0) / max(len(correct), 1), 0)
    choices = np.stack([features - centre, np.zeros_like(features)], axis=1)
    chosen = np.column_stack([correct, ~correct])
    weights = _fit_softmax(TrainingSet(choices, np.ones_like(chosen), chosen))
    weights[-1] -= weights @ centre
    return weights


def _fit_softmax(data: TrainingSet) -> np.ndarray:
    """Maximise the likelihood of any correct candidate, with a ridge on standardised features."""
    features, filled, correct = data
    if not len(features):
        return np.zeros(features.shape[2])
    features = np.where(filled[..., None], features - features[:, :1], 0).astype(np.float64)
    scales = np.sqrt(np.square(features[:, 1:]).sum(axis=(0, 1)) / max(filled[:, 1:].sum(), 1))
    scales = np.hypot(scales, _MIN_SCALE)
    features /= scales

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        """Also return the softmax over all candidates, and that over the correct ones."""
        logits = features @ weights
        every, good = (np.where(mask, logits, -np.inf) for mask in (filled, correct))
        totals, wins = (np.logaddexp.reduce(each, axis=1, keepdims=True) for each in (every, good))
        value = (totals - wins).sum() + _RIDGE * weights @ weights / 2
        return value, np.exp(every - totals), np.exp(good - wins)

    weights = np.zeros(len(scales))
    value, p, posterior = loss(weights)
    for _ in range(_NEWTON_STEPS):  # with the Hessian of the convex term alone
        gradient = np.tensordot(p - posterior, features) + _RIDGE * weights
        centred = features - np.einsum("ij,ijk->ik", p, features)[:, None]
        centred = (centred * np.sqrt(p)[..., None]).reshape(-1, len(scales))
        step = np.linalg.solve(centred.T @ centred + _RIDGE * np.eye(len(scales)), gradient)
        if step @ gradient < 1e-3:
            break
        while (tried := loss(weights - step))[0] > value:
            step /= 2
        weights, (value, p, posterior) = weights - step, tried
    return weights / scales
