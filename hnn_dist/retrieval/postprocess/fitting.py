"""Fit the post-processor to a solved problem: the reranker, the threshold and the assignment."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from hnn_dist.alignment.pairs import among
from hnn_dist.cluster.rows import read
from hnn_dist.data_warnings import excerpt, warn_about_data
from hnn_dist.errors import InputError
from hnn_dist.io.tables.vocabulary import are_words
from hnn_dist.kernels.geometry import evenly
from hnn_dist.metrics.precision import reliability
from hnn_dist.metrics.sampling import unexplained_share
from hnn_dist.retrieval.criteria import Solved
from hnn_dist.retrieval.engine import open_matrix
from hnn_dist.retrieval.inputs import Inputs
from hnn_dist.retrieval.matches import Matches, joined
from hnn_dist.retrieval.postprocess.assignment import assign_one_to_one, one_pin_each
from hnn_dist.retrieval.postprocess.features import (
    FREQUENCY,
    GEOMETRY,
    RERANK_DEPTH,
    FeatureStatistics,
)
from hnn_dist.retrieval.postprocess.lists import Pairs, is_listed
from hnn_dist.retrieval.postprocess.margins import MIN_CONFIDENCE, MarginRule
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

_MIN_TRAINING_WORDS, _MAX_TRAINING_WORDS = 50, 3000
_MIN_UNANSWERED = 0.05  # of a seed, for it to show what having no partner is like
_UNDERCOUNT = 2.0  # about half of the words with no partner are as near as those with one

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


def check_postprocessing(inputs: Inputs, options: PostprocessOptions) -> None:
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


def fit_postprocessor(
    inputs: Inputs, options: PostprocessOptions, solved: Solved, fitted: RerankerFit | None
) -> tuple[PostProcessor, dict[str, Any]]:
    """Return the post-processor, and its part of the report.

    ``fitted`` holds rerankers that were fitted under a held-out mapping. None means that no mapping
    has seen the seed, so that they can be fitted here, on all of it.
    """
    processor = _uncalibrated(inputs, options, solved)
    report: dict[str, Any] = {"judge": None, "no_match": None}
    if calibrates(inputs, options):
        processor, fitted = _calibrated(inputs, options, solved, processor, fitted)
        report["judge"] = fitted.report
    if options.no_match == "auto":
        if fitted and processor.calibrator and _seed_has_negatives(inputs):
            origin, least = "seed", fitted.min_confidence
        else:
            origin, least = "data", MIN_CONFIDENCE
            processor = replace(processor, margins=_fit_margins(solved))
        processor = replace(processor, threshold=Threshold(min_confidence=least))
        report["no_match"] = {"threshold_from": origin, "least_confidence": least}
    elif options.no_match is not None:
        processor = replace(processor, threshold=Threshold(options.no_match))
        report["no_match"] = {"threshold_from": "user", "distance": options.no_match}
    if options.one_to_one:
        matrix, queries = solved.matrix, processor.query_info(inputs.source.words)

        def search(bias: np.ndarray, rows: np.ndarray, k: int) -> Matches:
            everyone = len(rows) == matrix.shape[0]  # the solver's last pass may have done that
            return joined(matrix.search(bias, k, rows=None if everyone else rows))

        assigned = assign_one_to_one(processor, queries, matrix.shape[0], matrix.spread, search)
        processor = replace(processor, assigned=assigned)
    return processor, report


def calibrates(inputs: Inputs, options: PostprocessOptions) -> bool:
    """Return whether confidences are to be learnt on the seed, if there is one."""
    if options.no_match == "auto":
        return options.rerank or _seed_has_negatives(inputs)
    return options.with_confidence


def _seed_has_negatives(inputs: Inputs) -> bool:
    """A dictionary also lists words whose translations have no vector. Known matches do not."""
    if inputs.dictionary is None or not all(map(are_words, inputs.words)):
        return False
    return len(inputs.unanswered) >= _MIN_UNANSWERED * len(np.unique(inputs.dictionary[:, 0]))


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
    return _train(inputs, solved, processor, _search_all(processor, solved), words, options.rerank)


def _uncalibrated(inputs: Inputs, options: PostprocessOptions, solved: Solved) -> PostProcessor:
    """Return the post-processor with all that needs no search."""
    return PostProcessor(
        solved.solution.bias,
        solved.matrix.settings.temperature,
        _with_distances(inputs.pins, solved),
        _with_distances(inputs.rejects, solved),
        with_confidence=options.with_confidence,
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


def _fit_margins(solved: Solved) -> MarginRule:
    """Search in both directions with no bias, and fit the margins to those neighbours."""
    matrix, (m, n) = solved.matrix, solved.matrix.shape
    forward = joined(matrix.search(np.zeros(n), min(RERANK_DEPTH, n)))
    nearest = replace(matrix.settings, method="nn")
    turned = open_matrix(matrix.runtime, matrix.targets, matrix.sources, nearest, k=RERANK_DEPTH)
    return MarginRule.fit(forward, joined(turned.search(np.zeros(m), min(RERANK_DEPTH, m))))


def _calibrated(
    inputs: Inputs,
    options: PostprocessOptions,
    solved: Solved,
    processor: PostProcessor,
    fitted: RerankerFit | None,
) -> tuple[PostProcessor, RerankerFit]:
    """Add the calibrator, if the seed is large enough."""
    words = training_words(inputs, None) if fitted is None else np.empty(0, np.int64)
    fitted = fitted or RerankerFit()
    if not (len(words) or fitted.rerankers):
        if options.confidence or options.rerank:
            also = ", and nothing is reranked" if options.rerank else ""
            warn_about_data(
                f"with so few seed words confidences are not calibrated{also}",
                f"{_MIN_TRAINING_WORDS} must be held out, one in four",
            )
        report = {"why": _UNCALIBRATED, "reranked": False, "held_out": None}
        return processor, RerankerFit(report=report)

    found = _search_all(processor, solved)
    if len(words):
        fitted = _train(inputs, solved, processor, found, words, options.rerank)
    statistics = _statistics(inputs, processor, found)
    targets = inputs.target.words if inputs.spelt else ()
    calibrator = Calibrator(
        fitted.rerankers, statistics, inputs.seed_rows, fitted.held_out, targets
    )
    return replace(processor, calibrator=calibrator), fitted


def _presumed_unanswered(
    inputs: Inputs, found: Matches, words: np.ndarray, by_frequency: bool
) -> np.ndarray:
    """Return sources that stand in for the words which a seed lost, if it was cut to the vectors.

    Such a seed has few words without a partner, and would teach the calibrator that all have one.
    Their share is estimated from how far the other sources are from their first choices, among
    those as frequent as the training ``words``. Nothing says which they are, but a source is
    likelier to be taken the farther it is.
    """
    assert found.distances is not None
    listed = len(inputs.unanswered) / (len(inputs.unanswered) + len(inputs.seed_rows))
    if listed >= _MIN_UNANSWERED or not all(map(are_words, inputs.words)):
        return words[:0]
    low, high = np.quantile(words, [0.1, 0.9]) if by_frequency else (0, inputs.shape[0] - 1)
    alike = np.arange(int(low), int(high) + 1)
    others, distances = np.setdiff1d(alike, inputs.seed_rows), found.distances[:, 0]
    of_others = min(_UNDERCOUNT * unexplained_share(distances[words], distances[others]), 0.95)
    share = of_others * len(others) / len(alike) * (1 - listed / _MIN_UNANSWERED)
    count = round(len(words) * share / (1 - share))
    places = np.cbrt((np.arange(count) + 0.5) / max(count, 1)) * len(others)
    return others[distances[others].argsort()[places.astype(np.int64)]]


def _train(
    inputs: Inputs,
    solved: Solved,
    processor: PostProcessor,
    found: Matches,
    seed_words: np.ndarray,
    rerank: bool,
) -> RerankerFit:
    """Fit the rerankers. Each reorders only if that raises its cross-validated precision."""
    assert inputs.dictionary is not None
    by_frequency = solved.matrix.has_source_weights
    words = np.r_[seed_words, _presumed_unanswered(inputs, found, seed_words, by_frequency)]
    answers, _ = Pairs.of(inputs.dictionary).lists(words)
    answered = (answers >= 0).any(axis=1)
    data = _training_set(inputs, processor, found, words, answers)

    geometric, rerankers = data._replace(features=data.features[..., GEOMETRY]), []
    for each in (geometric, data) if inputs.spelt else (geometric,):
        scores, probabilities = cross_validated(each)
        top = np.arange(len(scores)), scores.argmax(axis=1)
        before, after = each.correct[:, 0], each.correct[top]
        reorders = bool(rerank and after.sum() > before.sum())
        rerankers.append(replace(Reranker.fit(each), reorders=reorders))

    # The report and the threshold are those of the last reranker, which the fitted sources get.
    correct, first = (after, probabilities[top]) if reorders else (before, probabilities[:, 0])
    why = f"Learnt on {len(seed_words):,} held-out words of the seed."
    if presumed := len(words) - len(seed_words):
        why += f" It has none without a partner, so {presumed:,} other words count as such."
    if rerank and not reorders:
        why += " Reranking did not help there, so the order is that of the scores."
    report = {"why": why, "reranked": reorders, "held_out": reliability(first, correct)}
    for name, hits in ("plain", before), ("reranked", after):
        report[f"{name}_precision"] = round(100 * hits.sum() / answered.sum(), 2)
    least = _threshold_from_labels(first, correct, int(answered.sum()))
    return RerankerFit(tuple(rerankers), len(seed_words), least, report)


def _threshold_from_labels(confidences: np.ndarray, correct: np.ndarray, answerable: int) -> float:
    """Return the least confidence of a match that maximises F1 on labelled first choices."""
    order = np.argsort(-confidences)
    # The confidences are calibrated, so averaging them with the labels lowers the variance.
    hits = np.cumsum((confidences + correct)[order] / 2)
    last = (hits / (np.arange(1, len(order) + 1) + answerable)).argmax()
    return float(np.append(confidences[order], 0)[last : last + 2].mean())  # rounding cannot cross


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
    return TrainingSet(features, filled, correct)
