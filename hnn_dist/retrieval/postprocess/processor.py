"""The post-processing step, which the lexicon, ``lookup`` and ``search`` all pass through."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Literal, Self

import numpy as np

from hnn_dist.io.stored.model_file import Parts, SavedModel
from hnn_dist.kernels.tiles import slices
from hnn_dist.options import POSITIVE, option
from hnn_dist.retrieval.matches import Matches, joined, row_levels
from hnn_dist.retrieval.postprocess.features import (
    RERANK_DEPTH,
    AffixCounts,
    FeatureStatistics,
    log_probabilities,
)
from hnn_dist.retrieval.postprocess.lists import (
    EMPTY_PAIRS,
    Pairs,
    is_listed,
    ordered_by,
    prepended,
    without,
)
from hnn_dist.retrieval.postprocess.margins import MarginRule
from hnn_dist.retrieval.postprocess.reranker import Calibrator, Reranker
from hnn_dist.settings import Settings

_PAIRS = "pins", "rejects", "assigned"
_RERANKERS = "reranker", "spelling_reranker"
_RERANKED_ROWS = 2048  # their features take 16 MB
SPARE_DEPTH = 16
"""A search finds up to so many more targets, to make up for rejected ones."""


@dataclass(frozen=True, kw_only=True)
class PostprocessOptions:
    """How the top-k lists are post-processed."""

    confidence: bool = option(
        False, help="Add each row's distance, and the chance that it is right, learnt on the seed."
    )
    rerank: bool = option(
        False, help="Reorder the best targets by spelling and other features. Adds --confidence."
    )
    no_match: float | Literal["auto"] | None = option(
        None,
        within=POSITIVE,
        bare="auto",
        metavar="DISTANCE",
        help="A source may have no partner, and then has no row. The threshold is estimated from "
        "the data, or is this distance. Adds --confidence.",
    )
    one_to_one: bool = option(False, help="No target is the first choice of two sources.")

    @property
    def with_confidence(self) -> bool:
        return self.confidence or self.rerank or self.no_match is not None


def candidate_count(k: int, with_confidence: bool) -> int:
    """Return the length of the lists that post-processing needs for ``k`` answers."""
    return max(k, RERANK_DEPTH) if with_confidence else k


@dataclass(frozen=True)
class QueryInfo:
    """What post-processing needs to know about the queries of a search.

    Attributes
    ----------
    origins : (q,) int64, optional
        Each query's row among the fitted sources, or -1 for a new vector. None if the queries are
        the fitted sources.
    words : sequence of str, optional
        Each query's spelling.
    namesakes : (q,) int64, optional
        The fitted source whose pins and rejections each query has, or -1. By default its origin.
    """

    origins: np.ndarray | None = None
    words: Sequence[str] | None = None
    namesakes: np.ndarray | None = None

    def namesakes_of(self, rows: np.ndarray) -> np.ndarray:
        return self.origins_of(rows) if self.namesakes is None else self.namesakes[rows]

    def origins_of(self, rows: np.ndarray) -> np.ndarray:
        return rows if self.origins is None else self.origins[rows]


@dataclass(frozen=True)
class Threshold:
    """When a source has no match.

    Attributes
    ----------
    max_distance : float
        The user's distance. Farther targets are dropped.
    min_confidence : float
        The confidence that a source's best target needs.
    dustbin_cost : float
        Finite in the HNN models of release 1.2.0, whose bias is that of a partial transport: the
        cost of leaving a source unmatched.
    """

    max_distance: float = np.inf
    min_confidence: float = 0.0
    dustbin_cost: float = np.inf

    def with_dustbin_term(self, log_normalizers: np.ndarray, epsilon: float) -> np.ndarray:
        """Add the dustbin to row log-normalisers that sum over the targets alone."""
        return epsilon * np.logaddexp(log_normalizers / epsilon, -self.dustbin_cost / epsilon)

    def partial_plan(self, found: Matches, epsilon: float) -> Matches:
        """Rescale a search's probabilities to the entries of the partial transport plan."""
        assert found.probabilities is not None
        normalizers = row_levels(found, epsilon)
        matched = np.exp((normalizers - self.with_dustbin_term(normalizers, epsilon)) / epsilon)
        entries = found.probabilities * matched[:, None]
        return replace(found, probabilities=entries.astype(found.probabilities.dtype))

    def apply(self, found: Matches) -> Matches:
        """Remove the matches that fail. The head of a list decides, however long the list is."""
        assert found.distances is not None
        assert found.confidences is not None
        too_far, head = found.distances > self.max_distance, np.s_[:, :RERANK_DEPTH]
        unmatched = found.confidences[head].max(axis=1) < self.min_confidence
        if self.max_distance < np.inf:
            unmatched |= too_far[head].all(axis=1)
            unmatched |= found.scores[head].max(axis=1) < -self.dustbin_cost
        return without(found, unmatched[:, None] | too_far)


@dataclass(frozen=True)
class PostProcessor:
    """Turns top-k lists, ranked by ``bias - D``, into a model's answers.

    In order, it removes rejected pairs, adds confidences and reranks, applies the threshold, and
    puts pinned and assigned pairs first. Each list is independent, so blocks can go to any worker.

    Attributes
    ----------
    bias : (n,) float64
    epsilon : float, or None for a method that has no transport plan
    assigned : Pairs, optional
        The one-to-one assignment. A fitted source that is not in it gets an empty list.
    calibrator : Calibrator, optional
        Without it, a confidence is the match's probability in the plan, or in a softmax.
    margins : MarginRule, optional
        It gives the confidences, and the order unless the calibrator reranks.
    keeps_unmatched : bool
        List the candidates of a source that fails the threshold or has no assignment. Not stored.
    """

    bias: np.ndarray
    epsilon: float | None
    pins: Pairs | None = None
    rejects: Pairs | None = None
    assigned: Pairs | None = None
    _: KW_ONLY
    with_confidence: bool = False
    calibrator: Calibrator | None = None
    margins: MarginRule | None = None
    threshold: Threshold | None = None
    keeps_unmatched: bool = False

    def apply(self, found: Matches, queries: QueryInfo, k: int, all_pins: bool = False) -> Matches:
        """Return the first ``k`` answers from a search of :meth:`depth` targets.

        With ``all_pins``, a source that has more than ``k`` pins keeps them all.
        """
        listed, origins = self.candidates(found, queries), queries.origins_of(found.rows)
        found = self.with_distances(found)
        pins = self._as_matches(self.pins or EMPTY_PAIRS, queries.namesakes_of(found.rows), found)
        listed = prepended(listed, pins)
        if listed.confidences is not None:
            listed.confidences[is_listed(listed.indices, pins.indices) & (listed.indices >= 0)] = 1
        if self.assigned is not None:
            first = self._as_matches(self.assigned, origins, found)
            unassigned = (origins >= 0) & (first.indices < 0).all(axis=1)
            unassigned &= not self.keeps_unmatched
            listed = without(prepended(listed, first), unassigned[:, None])
        return self.truncate(listed, queries, k, all_pins)

    def candidates(self, found: Matches, queries: QueryInfo) -> Matches:
        """Apply the rejections, the reranker and the threshold, but no pins or assignment."""
        listed = self.without_rejects(self.with_distances(found), queries)
        if self.calibrator:
            bands = slices(len(listed.rows), _RERANKED_ROWS)
            listed = joined(self._calibrated(listed.take(band), queries) for band in bands)
        if self.margins:
            listed = self._by_margin(listed, queries)
        elif self.with_confidence and not self.calibrator:
            probabilities = np.exp(log_probabilities(listed)) * (listed.indices >= 0)
            listed = replace(listed, confidences=probabilities.astype(listed.scores.dtype))
        if self.threshold and not self.keeps_unmatched:
            listed = self.threshold.apply(listed)
        return listed

    def _calibrated(self, listed: Matches, queries: QueryInfo) -> Matches:
        assert self.calibrator
        words = queries.words and [queries.words[row] for row in listed.rows.tolist()]
        return self.calibrator.apply(listed, queries.origins_of(listed.rows), words)

    def _by_margin(self, listed: Matches, queries: QueryInfo) -> Matches:
        """Give the margins' confidences, and sort the head of each list by them."""
        assert self.margins
        keys = self.margins.confidences(listed, queries.origins_of(listed.rows), RERANK_DEPTH)
        listed = replace(listed, confidences=keys.astype(listed.scores.dtype))
        if "rerank" in self.steps:
            return listed
        keys[:, RERANK_DEPTH:] = -1
        return ordered_by(listed, keys)

    def with_distances(self, found: Matches) -> Matches:
        """Add distances if confidences need them, and account for any dustbin's probability."""
        if self.with_confidence:
            distances = (self.bias[found.indices] - found.scores).astype(found.scores.dtype)
            found = replace(found, distances=distances.clip(0))
        if self.threshold and self.epsilon and self.threshold.dustbin_cost < np.inf:
            return self.threshold.partial_plan(found, self.epsilon)
        return found

    def without_rejects(self, found: Matches, queries: QueryInfo) -> Matches:
        return without(found, self._is_rejected(found, queries))

    def _is_rejected(self, found: Matches, queries: QueryInfo) -> np.ndarray:
        return (self.rejects or EMPTY_PAIRS).has(queries.namesakes_of(found.rows), found.indices)

    def completed(
        self,
        found: Matches,
        queries: QueryInfo,
        k: int,
        search: Callable[[np.ndarray, int], Matches],
    ) -> Matches:
        """Search more deeply for the few lists that rejections would leave too short for ``k``.

        ``search(rows, depth)`` searches for some of the queries again.
        """
        width, n = found.indices.shape[1], len(self.bias)
        if not self.rejects or width >= n:
            return found
        left = width - self._is_rejected(found, queries).sum(axis=1)
        if not len(short := np.flatnonzero(left < candidate_count(k, self.with_confidence))):
            return found
        deeper = search(found.rows[short], min(4 * width, n))
        deeper = self.without_rejects(self.completed(deeper, queries, k, search), queries)
        places = np.arange(len(left))
        places[short] = len(left) + np.arange(len(short))
        return joined([found, deeper.head(len(short), width)]).take(places)

    def truncate(self, listed: Matches, queries: QueryInfo, k: int, all_pins: bool) -> Matches:
        """Shorten finished lists to ``k``, or with ``all_pins`` to their pins if those are more."""
        k = min(k, len(self.bias))
        if not (self.pins and all_pins):
            return listed.head(len(listed.rows), k)
        pins, _ = self.pins.lists(queries.namesakes_of(listed.rows))
        lengths = (pins >= 0).sum(axis=1).clip(k)
        listed = listed.head(len(lengths), lengths.max(initial=k))
        return without(listed, np.arange(listed.indices.shape[1]) >= lengths[:, None])

    def depth(self, k: int) -> int:
        """Return how many targets a search must find for ``k`` answers, if it is completed."""
        spare = min((self.rejects or EMPTY_PAIRS).longest, SPARE_DEPTH)
        return min(candidate_count(k, self.with_confidence) + spare, len(self.bias))

    def query_info(self, words: Sequence[str], origins: np.ndarray | None = None) -> QueryInfo:
        """Describe queries. It goes to the workers, so it holds the words only if they are used."""
        uses_spelling = self.calibrator and self.calibrator.target_words
        return QueryInfo(origins, words if uses_spelling else None)

    @property
    def steps(self) -> tuple[str, ...]:
        """The names of the steps that are active. With none, the lists pass through unchanged."""
        rerankers = self.calibrator.rerankers if self.calibrator else ()
        active = {
            "reject": self.rejects,
            "confidence": self.with_confidence,
            "calibration": self.calibrator and not self.margins,
            "rerank": any(each.reorders for each in rerankers),
            "no_match": self.threshold,
            "pin": self.pins,
            "one_to_one": self.assigned,
        }
        return tuple(name for name, step in active.items() if step)

    def to_parts(self) -> Parts:
        """Return the groups of arrays that a model file holds for this step."""
        pairs = {name: getattr(self, name) for name in _PAIRS}
        parts: dict[str, Any] = {name: each._asdict() for name, each in pairs.items() if each}
        if self.with_confidence:
            parts["confidence"] = {}
        if fitted := self.calibrator:
            parts.update(zip(_RERANKERS, map(vars, fitted.rerankers), strict=False))
            parts["feature_statistics"] = dict(vars(fitted.statistics))
            if affixes := parts["feature_statistics"].pop("affixes"):
                parts["affix_counts"] = vars(affixes)
            parts["training"] = {"seed_rows": fitted.seed_rows, "held_out": fitted.held_out}
        if self.margins:
            parts["margins"] = vars(self.margins)
        if self.threshold:
            parts["threshold"] = vars(self.threshold)
        return parts

    @classmethod
    def from_saved(cls, saved: SavedModel) -> Self:
        """Rebuild the step from what :meth:`to_parts` gave."""
        parts, calibrator = saved.parts, None
        if "reranker" in parts:
            affixes = AffixCounts(**parts["affix_counts"]) if "affix_counts" in parts else None
            calibrator = Calibrator(
                tuple(Reranker(**parts[name]) for name in _RERANKERS if name in parts),
                FeatureStatistics(**parts["feature_statistics"], affixes=affixes),
                **parts["training"],
                target_words=saved.target.words if affixes else (),
            )
        return cls(
            saved.bias,
            Settings(**saved.settings).temperature,
            *(Pairs(**parts[name]) if name in parts else None for name in _PAIRS),
            with_confidence="confidence" in parts,
            calibrator=calibrator,
            margins=MarginRule(**parts["margins"]) if "margins" in parts else None,
            threshold=Threshold(**parts["threshold"]) if "threshold" in parts else None,
        )

    def _as_matches(self, pairs: Pairs, origins: np.ndarray, found: Matches) -> Matches:
        """Score the queries' ``pairs`` from their stored distances: the search may miss them."""
        targets, distances = pairs.lists(origins)
        scores, probabilities = self.bias[targets] - distances, None
        if self.epsilon and found.probabilities is not None:
            behind = np.minimum(scores - found.scores[:, :1], 0) / self.epsilon
            probabilities = found.probabilities[:, :1] * np.exp(behind)
        confidences = np.zeros(targets.shape)
        return Matches(found.rows, targets, scores, probabilities, distances, confidences)
