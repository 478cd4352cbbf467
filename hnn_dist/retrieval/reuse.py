"""Derive from a fitted model, with no new fit: the reverse direction, and a bias for new targets.

Both use the dual potential of the sources. With the row log-normaliser
``f[i] = epsilon * log sum_j exp((bias[j] - D[i, j]) / epsilon)``, an entry of the transport plan is
``weight[i] * exp((bias[j] - D[i, j] - f[i]) / epsilon)``.

A ``runtime`` of None means that the searches run in this process.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from hnn_dist.cluster.rows import Rows, concatenated, read
from hnn_dist.data_warnings import excerpt, warn_about_data
from hnn_dist.errors import InputError
from hnn_dist.io.stored.model_file import SavedModel, Side
from hnn_dist.io.tables.vocabulary import TextIds, Vocabulary
from hnn_dist.kernels.geometry import lengths
from hnn_dist.kernels.tiles import slices
from hnn_dist.retrieval.matches import Matches, row_levels
from hnn_dist.retrieval.postprocess.features import RERANK_DEPTH
from hnn_dist.retrieval.postprocess.margins import MIN_CONFIDENCE, MarginRule
from hnn_dist.retrieval.postprocess.processor import PostProcessor, Threshold
from hnn_dist.retrieval.search import geometry_of, top_k, top_k_of_rows
from hnn_dist.retrieval.zeros import deleted
from hnn_dist.settings import Settings

if TYPE_CHECKING:
    from hnn_dist.cluster.runtime import Runtime

_ANCHORS = 256  # fitted targets that fix the additive constant of a new bias
_SAME_VECTOR = 1e-3  # of its length: more than rounding, as when it was saved in float16
_BAND_ROWS = 4096
_OTHER_SIDE = {"source_weights": "target_weights", "target_weights": "source_weights"}


def mutual_pairs(saved: SavedModel, runtime: "Runtime | None") -> np.ndarray:
    """Return the (p, 2) mutual nearest neighbours. A pinned first choice counts as one."""
    processor = PostProcessor.from_saved(saved)
    forward = top_k(saved, runtime, saved.source.rows, processor.depth(1))
    bias = _source_bias(saved, runtime, forward, weighted=False)
    reverse, turned = _reversed_processor(processor, bias), _swapped(saved, bias)
    backward = top_k(turned, runtime, saved.target.rows, reverse.depth(1))

    def first(step: PostProcessor, model: SavedModel, found: Matches) -> np.ndarray:
        queries = step.query_info(model.source.words)
        deeper = partial(top_k_of_rows, model, runtime, model.source.rows)
        return step.apply(step.completed(found, queries, 1, deeper), queries, 1).indices[:, 0]

    best = first(processor, saved, forward)
    mutual = first(reverse, turned, backward)[best] == forward.rows
    if processor.pins:
        mutual[processor.pins.sources] = True
    (rows,) = np.nonzero(mutual & (best >= 0))
    return np.column_stack([rows, best[rows]])


def queries_to_reverse(saved: SavedModel) -> int:
    """Return the number of queries that must be searched to find the sources' bias."""
    known = saved.settings["method"] == "nn" or "log_normalizers" in saved.parts.get("plan", {})
    known &= not ("threshold" in saved.parts and "reranker" in saved.parts)
    return 0 if known else len(saved.source.words)


def reverse(saved: SavedModel, runtime: "Runtime | None") -> SavedModel:
    """Return the model that ranks the sources for each target."""
    settings, processor = Settings(**saved.settings), PostProcessor.from_saved(saved)
    bias = _source_bias(saved, runtime)
    if settings.method == "hnn" and not _partial_transport(saved):
        bias = settings.balance * bias  # relax this marginal as much as the targets' was
    turned = _reversed_processor(processor, bias)
    if threshold := processor.threshold:
        if processor.calibrator and threshold.min_confidence and not processor.margins:
            # The calibrator is for one direction, so margins take over.
            nearest = _nearest(saved, runtime), _nearest(_swapped(saved, bias), runtime)
            turned = replace(turned, margins=MarginRule.fit(*nearest).reversed())
            threshold = replace(threshold, min_confidence=MIN_CONFIDENCE)
        turned = replace(turned, threshold=threshold, with_confidence=True)
    plan = {_OTHER_SIDE[n]: a for n, a in saved.parts.get("plan", {}).items() if n in _OTHER_SIDE}
    return replace(_swapped(saved, bias), parts={"plan": plan, **turned.to_parts()}, derived=True)


def fitted_rows(side: Side, words: Sequence[str], rows: Rows) -> np.ndarray:
    """Return the fitted row that has the id and the vector of each of (q, d) ``rows``, or -1."""
    named, found = Vocabulary(side.words).find_all(words), np.full(len(words), -1)
    # If ids repeat, a row may also be the one at its own place.
    same = np.flatnonzero([a == b for a, b in zip(words, side.words, strict=False)])
    same = same[named[same] != same]
    for new, old in (np.flatnonzero(named >= 0), named[named >= 0]), (same, same):
        for band in slices(len(new), _BAND_ROWS):
            x, y = read(rows, new[band]).astype(np.float64), read(side.rows, old[band])
            equal = lengths(x - y) <= _SAME_VECTOR * lengths(x)
            found[new[band][equal]] = old[band][equal]
    return found


def with_targets(
    saved: SavedModel,
    runtime: "Runtime | None",
    words: Sequence[str] | None,
    rows: Rows,
    zero: np.ndarray,
) -> SavedModel:
    """Return the model with more targets, whose (t, d) ``rows`` are in the shared space.

    ``zero`` numbers those that were zero before they were mapped.
    """
    target, rows = _extended(saved.target, words, rows, zero)
    if not rows.shape[0]:
        return replace(saved, target=target, derived=True)
    plan = dict(saved.parts.get("plan", {}))
    if saved.settings["method"] == "hnn":
        plan["log_normalizers"] = _log_normalizers(saved, runtime)
    bias = _new_bias(replace(saved, parts={**saved.parts, "plan": plan}), runtime, rows)
    if (weights := plan.get("target_weights")) is not None:
        plan["target_weights"] = np.pad(
            weights, (0, len(bias)), constant_values=_new_weight(weights)
        )
    processor = PostProcessor.from_saved(saved)
    if calibrator := processor.calibrator:
        statistics = calibrator.statistics.with_targets(len(bias))
        processor = replace(processor, calibrator=replace(calibrator, statistics=statistics))
    if processor.margins:
        nearest = _nearest(_swapped(saved, saved.bias), runtime, rows)
        processor = replace(processor, margins=processor.margins.with_targets(nearest))
    saved = replace(saved, target=target, bias=np.r_[saved.bias, bias], derived=True)
    if processor.assigned is not None:
        processor = _assigned_again(saved, runtime, replace(processor, bias=saved.bias))
    return replace(saved, parts={"plan": plan, **processor.to_parts()})


def _nearest(
    saved: SavedModel, runtime: "Runtime | None", queries: "Rows | None" = None
) -> Matches:
    """Return the nearest targets of the sources, or of ``queries``, with no bias."""
    n, rows = len(saved.target.words), saved.source.rows if queries is None else queries
    return top_k(replace(saved, bias=np.zeros(n)), runtime, rows, min(RERANK_DEPTH, n))


def _assigned_again(
    saved: SavedModel, runtime: "Runtime | None", processor: PostProcessor
) -> PostProcessor:
    from hnn_dist.retrieval.postprocess.assignment import assign_one_to_one  # imports SciPy

    def search(bias: np.ndarray, rows: np.ndarray, k: int) -> Matches:
        return top_k_of_rows(replace(saved, bias=bias), runtime, saved.source.rows, rows, k)

    queries, m = processor.query_info(saved.source.words), len(saved.source.words)
    assigned = assign_one_to_one(processor, queries, m, geometry_of(saved).spread, search)
    return replace(processor, assigned=assigned)


def _extended(
    side: Side, words: Sequence[str] | None, rows: Rows, zero: np.ndarray
) -> tuple[Side, Rows]:
    """Append rows to a side, but for those that it has. Also return the new ones that are not zero.

    Unnamed rows are numbered after the side's, or after its largest id if that would repeat one.
    """
    count, known, total = rows.shape[0], set(side.all_words), len(side.all_words)
    if words is None:
        words = list(map(str, range(total, total + count)))
        if not known.isdisjoint(words):
            start = max(int(word) for word in known if word.isdecimal()) + 1
            words = list(map(str, range(start, start + count)))
    is_zero = np.isin(np.arange(count), zero)
    had = fitted_rows(side, words, rows) >= 0
    had[zero] = np.isin([words[row] for row in zero.tolist()], list(side.zero_words.values()))
    if had.all():
        raise InputError("the model has every one of these targets already: give new ones")
    if had.any():
        kind = "targets that the model has already were left as they are"
        warn_about_data(kind, excerpt(words[int(had.argmax())]), int(had.sum()))
    added = np.flatnonzero(~had).tolist()
    if repeated := [words[row] for row in added if words[row] in known]:
        kind = "new targets with the id of a fitted one, but another vector, are rows of their own"
        warn_about_data(kind, excerpt(repeated[0]), len(repeated))
    zero_words = {total + n: words[row] for n, row in enumerate(added) if is_zero[row]}
    names = [*side.words, *(words[row] for row in added if not is_zero[row])]
    if isinstance(side.words, TextIds) or isinstance(words, TextIds):
        names = TextIds(names)
    rows = deleted(rows, np.flatnonzero(had | is_zero))
    joined = concatenated(side.rows, rows) if rows.shape[0] else side.rows
    return Side(names, joined, side.projection, {**side.zero_words, **zero_words}), rows


def _new_bias(saved: SavedModel, runtime: "Runtime | None", rows: Rows) -> np.ndarray:
    """Return the bias of new targets, on the scale of the fitted ones."""
    settings, n = Settings(**saved.settings), len(saved.bias)
    if settings.method == "nn":
        return np.zeros(rows.shape[0])
    sources = _source_bias(saved, runtime) if settings.method == "hnn" else None
    if sources is not None and (threshold := _partial_transport(saved)):
        nearest = top_k(_swapped(saved, sources), runtime, rows, 1)
        return settings.balance * _partial_bias(nearest, threshold.dustbin_cost, settings.epsilon)
    anchors = np.arange(max(n - _ANCHORS, 0), n)
    both = _target_bias(
        saved, runtime, concatenated(read(saved.target.rows, anchors), rows), sources
    )
    again, bias = np.split(both, [len(anchors)])
    if (weights := saved.parts["plan"].get("target_weights")) is not None:
        ratios = weights[anchors] / _new_weight(weights)
        again += settings.balance * settings.epsilon * np.log(ratios)
    return bias + np.median(saved.bias[anchors] - again)


def _new_weight(weights: np.ndarray) -> float:
    """Return the marginal of a new target: that of the last ones, which are the rarest words."""
    return float(np.median(weights[-_ANCHORS:]))


def _partial_bias(nearest: Matches, dustbin_cost: float, epsilon: float) -> np.ndarray:
    """Return the bias of new targets in a partial transport, from their ``nearest`` sources.

    Only the nearest source's row is normalised again. With the kernel's entry ``a`` for that source
    and ``r`` for the rest, a target's scaling solves ``v * (1 + r) + a * v / (1 + a * v) = 1``.
    """
    assert nearest.probabilities is not None
    log_a = (nearest.scores[:, 0].astype(np.float64) + dustbin_cost) / epsilon
    log_r = log_a + np.log((1 / nearest.probabilities[:, 0] - 1).clip(1e-30))
    log_b = np.logaddexp(0, log_r)
    root = np.logaddexp(2 * log_b, np.log(4) + log_a + log_b) / 2
    return epsilon * (np.log(2) - np.logaddexp(log_b, root))


def _target_bias(
    saved: SavedModel, runtime: "Runtime | None", targets: Rows, source_bias: np.ndarray | None
) -> np.ndarray:
    """Return the bias that the method gives ``targets`` while that of the sources is fixed."""
    settings, zero = Settings(**saved.settings), np.zeros(len(saved.source.words))
    backward = _swapped(saved, zero if source_bias is None else source_bias)
    if settings.method == "csls":
        scores = top_k(backward, runtime, targets, settings.csls_k).scores
        return -scores.mean(axis=1, dtype=np.float64) / 2
    balance = settings.balance if settings.method == "hnn" else 1.0
    return -balance * row_levels(top_k(backward, runtime, targets, 1), settings.epsilon)


def _source_bias(
    saved: SavedModel,
    runtime: "Runtime | None",
    forward: Matches | None = None,
    *,
    weighted: bool = True,
) -> np.ndarray:
    """Return the (m,) bias under which a target ranks the sources by the model's own method.

    ``forward`` is a search of all sources, if there has been one.
    """
    settings = Settings(**saved.settings)
    if settings.method == "nn":
        return np.zeros(len(saved.source.words))
    if settings.method == "csls":
        return _target_bias(_swapped(saved, saved.bias), runtime, saved.source.rows, None)
    epsilon = settings.epsilon
    f = _log_normalizers(saved, runtime) if forward is None else row_levels(forward, epsilon)
    weights = saved.parts.get("plan", {}).get("source_weights", 1.0) if weighted else 1.0
    if threshold := _partial_transport(saved):  # the dustbin fixes the additive constant
        f = threshold.with_dustbin_term(f, epsilon) + threshold.dustbin_cost
    return epsilon * np.log(weights / np.mean(weights)) - f


def _partial_transport(saved: SavedModel) -> Threshold | None:
    """Return the threshold of a model that was solved with a dustbin."""
    threshold = PostProcessor.from_saved(saved).threshold
    return threshold if threshold and threshold.dustbin_cost < np.inf else None


def _log_normalizers(saved: SavedModel, runtime: "Runtime | None") -> np.ndarray:
    """Return the row log-normalisers, which a fit that searched all sources has stored."""
    if (stored := saved.parts.get("plan", {}).get("log_normalizers")) is not None:
        return stored
    return row_levels(top_k(saved, runtime, saved.source.rows, 1), saved.settings["epsilon"])


def _swapped(saved: SavedModel, bias: np.ndarray) -> SavedModel:
    return replace(saved, source=saved.target, target=saved.source, bias=bias, parts={})


def _reversed_processor(processor: PostProcessor, bias: np.ndarray) -> PostProcessor:
    """Keep the steps that also hold from target to source: corrections, margins and assignment."""
    pairs = processor.pins, processor.rejects, processor.assigned
    margins = processor.margins and processor.margins.reversed()
    turned = (each and each.reversed() for each in pairs)
    return PostProcessor(
        bias, processor.epsilon, *turned, with_confidence=bool(margins), margins=margins
    )
