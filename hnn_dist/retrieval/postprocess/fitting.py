"""Fit the post-processor to a solved problem: the reranker, the threshold and the assignment.

A source with no true partner still has a best target. *Decoys* show what such a false match scores:
they are the best matches that remain when a source's true or first match is removed.
"""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from hnn_dist.alignment.pairs import among
from hnn_dist.cluster.rows import read
from hnn_dist.data_warnings import excerpt, warn_about_data
from hnn_dist.errors import InputError
from hnn_dist.kernels.geometry import evenly
from hnn_dist.metrics.precision import reliability
from hnn_dist.retrieval.criteria import Solved
from hnn_dist.retrieval.inputs import Inputs
from hnn_dist.retrieval.matches import Matches, joined
from hnn_dist.retrieval.postprocess.assignment import assign_one_to_one, one_pin_each
from hnn_dist.retrieval.postprocess.features import (
    FREQUENCY,
    GEOMETRY,
    RERANK_DEPTH,
    FeatureStatistics,
)
from hnn_dist.retrieval.postprocess.lists import Pairs, is_listed, ordered_by, without
from hnn_dist.retrieval.postprocess.processor import (
    PostprocessOptions,
    PostProcessor,
    QueryInfo,
    Threshold,
)
from hnn_dist.retrieval.postprocess.reranker import (
    Calibrator,
    Reranker,
    TrainingSet,
    cross_validated,
)
from hnn_dist.settings import Method

_MIN_TRAINING_WORDS, _MAX_TRAINING_WORDS = 50, 3000
_MIN_MATCHED_SHARE = 0.01
_NEEDS_DECOYS = 0.95  # a seed in which fewer words have a partner has negatives of its own
_SINKHORN_ROUNDS = 20
# Decoys allowed for each match, when few sources match and when all do. Where few do, most of the
# removed pairs were false themselves, so the decoys that are left understate the false matches.
_DECOY_RATES, _LOCAL_DECOY_RATES = (0.025, 0.16), (0.04, 0.64)

_UNCALIBRATED = (
    "With no held-out words to learn on, a confidence is the row's share of the plan. It orders "
    "the rows, and promises no precision."
)


@dataclass(frozen=True)
class RerankerFit:
    """The rerankers, their number of training words, the best-F1 threshold, and a report."""

    rerankers: tuple[Reranker, ...] = ()
    held_out: int = 0
    min_confidence: float = 0.0
    report: dict[str, Any] = field(default_factory=dict)


def check_postprocessing(inputs: Inputs, options: PostprocessOptions, method: Method) -> None:
    """Refuse corrections and options that cannot all hold."""
    pins, (sources, targets) = inputs.pins, inputs.words
    if len(both := pins[among(pins, inputs.rejects)]):
        pair = excerpt(f"{sources[both[0, 0]]} {targets[both[0, 1]]}")
        raise InputError(
            f"{pair} is both pinned and rejected ({len(both):,} in all): remove it from the "
            "pairs of --pin or of --reject"
        )
    if options.one_to_one and len(left := one_pin_each(Pairs.of(pins))[1]):
        target = pins[pins[:, 0] == left[0], 1][0]
        two = " and ".join(excerpt(sources[i]) for i in pins[pins[:, 1] == target, 0][:2])
        raise InputError(
            f"{two} are both pinned to {excerpt(targets[target])}, which --one-to-one forbids "
            f"({len(left):,} such sources): remove one of the pins, or leave the option out"
        )
    if options.no_match == "auto" and method != "hnn":
        raise InputError(
            f"only HNN can estimate the threshold of --no-match: give {method.upper()} a "
            "distance, or use --method hnn"
        )


def fit_postprocessor(
    inputs: Inputs, options: PostprocessOptions, solved: Solved, fitted: RerankerFit | None
) -> tuple[PostProcessor, dict[str, Any]]:
    """Return the post-processor, and its part of the report.

    ``fitted`` holds rerankers that were fitted under a held-out mapping. None means that no mapping
    has seen the seed, so that they can be fitted here, on all of it.
    """
    processor = _uncalibrated(inputs, options, solved)
    report: dict[str, Any] = {"judge": None, "no_match": None}
    if options.with_confidence:
        processor, report = _with_confidences(inputs, options, solved, processor, fitted)
    if options.one_to_one:
        queries = processor.query_info(inputs.source.words)
        processor = replace(processor, assigned=assign_one_to_one(processor, queries, solved))
    return processor, report


def training_words(inputs: Inputs, held_out: np.ndarray | None) -> np.ndarray:
    """Return the source rows to fit the reranker on, or none if they would be too few.

    They are the seed's words that were ``held_out`` of the mapping, or all if that is None. Words
    whose translations have no vector are among them, as negatives in their true proportion.
    """
    if inputs.dictionary is None:
        return np.empty(0, np.int64)
    words = np.union1d(inputs.dictionary[:, 0], inputs.unanswered)
    if held_out is not None:
        missing = inputs.unanswered[inputs.unanswered >= held_out.min(initial=inputs.shape[0])]
        words = np.union1d(np.intersect1d(words, held_out), missing)
    enough = np.isin(words, inputs.dictionary[:, 0]).sum() >= _MIN_TRAINING_WORDS
    return words[evenly(len(words), _MAX_TRAINING_WORDS)] if enough else words[:0]


def fit_rerankers(
    inputs: Inputs, options: PostprocessOptions, solved: Solved, words: np.ndarray
) -> RerankerFit:
    """Fit the reranker on the source rows ``words``, with and without spelling features."""
    processor = _uncalibrated(inputs, options, solved)
    return _train(inputs, processor, _search_all(processor, solved), words, options.rerank)


def _uncalibrated(inputs: Inputs, options: PostprocessOptions, solved: Solved) -> PostProcessor:
    """Return the post-processor with all that needs no search."""
    threshold, dustbin_cost = None, solved.matrix.dustbin_cost
    if options.no_match is not None:
        max_distance = np.inf if options.no_match == "auto" else options.no_match
        threshold = Threshold(np.inf if dustbin_cost is None else dustbin_cost, max_distance)
    return PostProcessor(
        solved.solution.bias,
        solved.matrix.settings.temperature,
        _with_distances(inputs.pins, solved),
        _with_distances(inputs.rejects, solved),
        with_confidence=options.with_confidence,
        threshold=threshold,
    )


def _with_distances(pairs: np.ndarray, solved: Solved) -> Pairs | None:
    """Compute the distances of (p, 2) pairs in float64. Return None if there are no pairs."""
    if not len(pairs):
        return None
    matrix, geometry = solved.matrix, solved.matrix.geometry
    x, x_costs = geometry.prepare(read(matrix.sources, pairs[:, 0]).astype(np.float64))
    y, y_costs = geometry.prepare(read(matrix.targets, pairs[:, 1]).astype(np.float64))
    return Pairs.of(pairs, (x_costs + y_costs - geometry.gain * (x * y).sum(axis=1)).clip(0))


def _search_all(processor: PostProcessor, solved: Solved) -> Matches:
    """Return the candidates of all sources, with their distances."""
    return processor.with_distances(joined(solved.search(processor.depth(RERANK_DEPTH))))


def _with_confidences(
    inputs: Inputs,
    options: PostprocessOptions,
    solved: Solved,
    processor: PostProcessor,
    fitted: RerankerFit | None,
) -> tuple[PostProcessor, dict[str, Any]]:
    """Add the calibrator, and estimate the threshold's confidence if the user gave no distance."""
    words = training_words(inputs, None) if fitted is None else np.empty(0, np.int64)
    fitted = fitted or RerankerFit()
    if len(words) or fitted.rerankers or options.no_match == "auto":
        found = _search_all(processor, solved)
    if len(words):
        fitted = _train(inputs, processor, found, words, options.rerank)

    report: dict[str, Any] = {"judge": fitted.report, "no_match": None}
    if fitted.rerankers:
        statistics = _statistics(inputs, processor, found)
        targets = inputs.target.words if inputs.spelt else ()
        calibrator = Calibrator(
            fitted.rerankers, statistics, inputs.seed_rows, fitted.held_out, targets
        )
        processor = replace(processor, calibrator=calibrator)
    else:
        report["judge"] = {"why": _UNCALIBRATED, "reranked": False, "held_out": None}
        if options.confidence or options.rerank:
            also = ", and nothing is reranked" if options.rerank else ""
            warn_about_data(
                f"with so few seed words confidences are not calibrated{also}",
                f"{_MIN_TRAINING_WORDS} must be held out, one in four",
            )

    if not (threshold := processor.threshold):
        return processor, report
    if options.no_match != "auto":
        origin, least = "user", 0.0
    elif fitted.rerankers:
        origin, least = "seed", fitted.min_confidence
    else:
        epsilon = solved.matrix.settings.epsilon
        origin, least = "data", threshold_from_decoys(found, processor.bias, epsilon)
    distance = min(threshold.dustbin_cost, threshold.max_distance)
    report["no_match"] = {"threshold_from": origin, "distance": distance, "least_confidence": least}
    return replace(processor, threshold=replace(threshold, min_confidence=least)), report


def _train(
    inputs: Inputs, processor: PostProcessor, found: Matches, words: np.ndarray, rerank: bool
) -> RerankerFit:
    """Fit the rerankers. Each reorders only if that raises its cross-validated precision."""
    assert inputs.dictionary is not None
    answers, _ = Pairs.of(inputs.dictionary).lists(words)
    answered = (answers >= 0).any(axis=1)
    data = _training_set(inputs, processor, found, words, answers)
    has_dustbin = processor.threshold and processor.threshold.dustbin_cost < np.inf
    if has_dustbin and answered.mean() > _NEEDS_DECOYS:
        data = _with_decoys(data, inputs, processor, found, words, answers)

    geometric, rerankers = data._replace(features=data.features[..., GEOMETRY]), []
    for each in (geometric, data) if inputs.spelt else (geometric,):
        scores, probabilities = cross_validated(each)
        top = np.arange(len(scores)), scores.argmax(axis=1)
        before, after = each.correct[:, 0], each.correct[top]
        reorders = bool(rerank and after.sum() > before.sum())
        rerankers.append(replace(Reranker.fit(each), reorders=reorders))

    # The report and the threshold are those of the last reranker, which the fitted sources get.
    correct, first = (after, probabilities[top]) if reorders else (before, probabilities[:, 0])
    correct, first = correct.repeat(data.counts), first.repeat(data.counts)
    why = f"Learnt on {len(words):,} held-out words of the seed."
    if rerank and not reorders:
        why += " Reranking did not help there, so the order is that of the scores."
    report = {"why": why, "reranked": reorders, "held_out": reliability(first, correct)}
    for name, hits in ("plain", before), ("reranked", after):
        report[f"{name}_precision"] = round(100 * hits.sum() / answered.sum(), 2)
    least = threshold_from_labels(first, correct, int(answered.sum()))
    return RerankerFit(tuple(rerankers), len(words), least, report)


def _statistics(inputs: Inputs, processor: PostProcessor, found: Matches) -> FeatureStatistics:
    words = inputs.words if inputs.spelt else None
    return FeatureStatistics.of(found, len(processor.bias), processor.epsilon, words)


def _training_set(
    inputs: Inputs, processor: PostProcessor, found: Matches, words: np.ndarray, answers: np.ndarray
) -> TrainingSet:
    """Label the lists of the rows ``words`` with their ``answers``, (q, width) padded with -1."""
    lists = processor.without_rejects(found.take(words), QueryInfo()).head(len(words), RERANK_DEPTH)
    spellings = [inputs.source.words[i] for i in words], inputs.target.words
    features = _statistics(inputs, processor, found).features(lists, words, spellings)
    if np.mean(answers[:, 0] == words) > 0.2:  # the files are paired, not sorted by frequency
        features[..., FREQUENCY] = 0
    filled = lists.indices >= 0
    correct = is_listed(lists.indices, answers) & filled
    return TrainingSet(features, filled, correct, np.ones(len(words), np.int64))


def _with_decoys(
    data: TrainingSet,
    inputs: Inputs,
    processor: PostProcessor,
    found: Matches,
    words: np.ndarray,
    answers: np.ndarray,
) -> TrainingSet:
    """Add synthetic negatives, seed words without their partners, at the data's unmatched rate.

    Half of the matched sources, and few others, have a top probability above the seed's median. So
    twice the share above that median estimates the share of sources that have a partner.
    """
    assert processor.epsilon
    assert found.probabilities is not None
    top, answered = found.probabilities[:, 0], (answers >= 0).any(axis=1)
    others = np.delete(top, inputs.seed_rows)
    above = np.mean(others >= np.median(top[words[answered]])) if len(others) else 1.0
    needed = answered.sum() / np.clip(2 * above, _MIN_MATCHED_SHARE, 1) - len(words)
    if needed < 1:
        return data
    weight = math.ceil(needed / answered.sum())
    picks = np.flatnonzero(answered)[evenly(answered.sum(), max(round(needed / weight), 1))]
    words, answers, removed = words[picks], answers[picks], np.zeros(found.indices.shape, bool)
    removed[words] = is_listed(found.indices[words], answers)
    again = rebalanced_without(found, removed, processor.bias, processor.epsilon)
    decoys = _training_set(inputs, processor, again, words, answers)
    decoys = decoys._replace(counts=weight * decoys.counts)
    return TrainingSet(*map(np.concatenate, zip(data, decoys, strict=True)))


def rebalanced_without(
    found: Matches, removed: np.ndarray, bias: np.ndarray, epsilon: float
) -> Matches:
    """Return all sources' lists as they would be without the pairs that an (m, k) mask marks.

    Sinkhorn's iteration runs on the listed entries of the plan. The mass outside them is fixed.
    """
    assert found.probabilities is not None
    targets, entries = found.indices, found.probabilities.astype(np.float64)

    def column_sums(values: np.ndarray) -> np.ndarray:
        return np.bincount(targets.ravel(), values.ravel(), len(bias))

    rest, vacant = (1 - entries.sum(axis=1)).clip(1e-9), np.exp((bias / epsilon).clip(-60, 60))
    capacities, v = vacant + column_sums(entries), np.ones(len(bias))
    entries[removed] = 0
    for _ in range(_SINKHORN_ROUNDS):
        u = 1 / (rest + np.einsum("ij,ij->i", entries, v[targets]))
        v = capacities / (vacant + column_sums(entries * u[:, None]))
    entries *= u[:, None] * v[targets]
    scores = found.scores + epsilon * np.log(v)[targets]
    moved = without(replace(found, scores=scores, probabilities=entries), removed)
    return ordered_by(moved, moved.scores)


def threshold_from_decoys(found: Matches, bias: np.ndarray, epsilon: float) -> float:
    """Return the least probability of a match, with no labels, by bounding the rate of decoys."""
    assert found.probabilities is not None
    entries, largest = found.probabilities, np.zeros(len(bias), found.probabilities.dtype)
    np.maximum.at(largest, found.indices.ravel(), entries.ravel())
    mutual = np.zeros(entries.shape, bool)
    mutual[:, 0] = entries[:, 0] >= largest[found.indices[:, 0]]
    again = rebalanced_without(found, mutual, bias, epsilon).probabilities
    assert again is not None
    decoys, firsts = np.sort(again[:, 0]), np.sort(entries[:, 0])[::-1]
    kept, passing = np.arange(1, len(firsts) + 1), len(decoys) - decoys.searchsorted(firsts)
    rates = np.interp(kept, [0, min(len(firsts), len(bias))], _DECOY_RATES)
    last = np.flatnonzero(passing <= rates * kept).max(initial=-1)
    # A few near duplicates make decoys that no match beats. So go on while new decoys are rare.
    gains = np.cumsum(np.interp(kept, [0, len(firsts)], _LOCAL_DECOY_RATES)) - passing
    return _midpoint_after(firsts, max(last, gains.argmax() if gains.max() > 0 else -1))


def threshold_from_labels(confidences: np.ndarray, correct: np.ndarray, answerable: int) -> float:
    """Return the least confidence of a match that maximises F1 on labelled first choices."""
    order = np.argsort(-confidences)
    # The confidences are calibrated, so averaging them with the labels lowers the variance.
    hits = np.cumsum((confidences + correct)[order] / 2)
    half_f1 = hits / (np.arange(1, len(order) + 1) + answerable)
    return _midpoint_after(confidences[order], half_f1.argmax())


def _midpoint_after(descending: np.ndarray, last: int | np.integer) -> float:
    """Return the value halfway from place ``last`` to the next, which rounding cannot cross."""
    padded = np.concatenate([[1.0], descending, [0.0]])
    return float(padded[last + 1 : last + 3].mean())
