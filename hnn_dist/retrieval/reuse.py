"""Derive from a fitted model, with no new fit: the reverse direction, and a bias for new targets.

Both use the dual potential of the sources. With the row log-normaliser
``f[i] = epsilon * log sum_j exp((bias[j] - D[i, j]) / epsilon)``, an entry of the transport plan is
``weight[i] * exp((bias[j] - D[i, j] - f[i]) / epsilon)``.

A ``runtime`` of None means that the searches run in this process.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from typing import TYPE_CHECKING

import numpy as np

from hnn_dist.cluster.rows import Rows, concatenated, read
from hnn_dist.data_warnings import excerpt, warn_about_data
from hnn_dist.errors import InputError
from hnn_dist.io.stored.model_file import SavedModel
from hnn_dist.retrieval.matches import Matches, row_levels
from hnn_dist.retrieval.postprocess.processor import PostProcessor, QueryInfo, Threshold
from hnn_dist.retrieval.search import top_k
from hnn_dist.settings import Settings

if TYPE_CHECKING:
    from hnn_dist.cluster.runtime import Runtime

_ANCHORS = 256  # fitted targets that fix the additive constant of a new bias
_OTHER_SIDE = {"source_weights": "target_weights", "target_weights": "source_weights"}


def mutual_pairs(saved: SavedModel, runtime: "Runtime | None") -> np.ndarray:
    """Return the (p, 2) mutual nearest neighbours. A pinned first choice counts as one."""
    processor = PostProcessor.from_saved(saved)
    forward = top_k(saved, runtime, saved.source.rows, processor.depth(1))
    bias = _source_bias(saved, runtime, forward, weighted=False)
    reverse = _reversed_processor(processor, bias)
    backward = top_k(_swapped(saved, bias), runtime, saved.target.rows, reverse.depth(1))
    best = processor.apply(forward, processor.query_info(saved.source.words), 1).indices[:, 0]
    mutual = reverse.apply(backward, QueryInfo(), 1).indices[best, 0] == forward.rows
    if processor.pins:
        mutual[processor.pins.sources] = True
    (rows,) = np.nonzero(mutual & (best >= 0))
    return np.column_stack([rows, best[rows]])


def queries_to_reverse(saved: SavedModel) -> int:
    """Return the number of queries that must be searched to find the sources' bias."""
    known = saved.settings["method"] == "nn" or "log_normalizers" in saved.parts.get("plan", {})
    return 0 if known else len(saved.source.words)


def reverse(saved: SavedModel, runtime: "Runtime | None") -> SavedModel:
    """Return the model that ranks the sources for each target."""
    settings, processor = Settings(**saved.settings), PostProcessor.from_saved(saved)
    bias = _source_bias(saved, runtime)
    if settings.method == "hnn" and not processor.threshold:
        bias = settings.balance * bias  # relax this marginal as much as the targets' was
    turned = _reversed_processor(processor, bias)
    if threshold := processor.threshold:
        if processor.calibrator and threshold.min_confidence:
            # The calibrator is for one direction, so the confidence becomes the plan's entry.
            threshold = replace(threshold, min_confidence=0.5)
        turned = replace(turned, threshold=threshold, with_confidence=True)
    plan = {_OTHER_SIDE[n]: a for n, a in saved.parts.get("plan", {}).items() if n in _OTHER_SIDE}
    return replace(_swapped(saved, bias), parts={"plan": plan, **turned.to_parts()}, derived=True)


def with_targets(
    saved: SavedModel, runtime: "Runtime | None", words: Sequence[str] | None, rows: Rows
) -> SavedModel:
    """Return the model with more targets, whose (t, d) ``rows`` are in the shared space."""
    words, rows = _without_known(saved.target.words, words, rows)
    plan = dict(saved.parts.get("plan", {}))
    if saved.settings["method"] == "hnn":
        plan["log_normalizers"] = _log_normalizers(saved, runtime)
    bias = _new_bias(replace(saved, parts={**saved.parts, "plan": plan}), runtime, rows)
    if (weights := plan.get("target_weights")) is not None:
        plan["target_weights"] = np.pad(weights, (0, len(bias)), constant_values=weights.min())
    processor = PostProcessor.from_saved(saved)
    if calibrator := processor.calibrator:
        statistics = calibrator.statistics.with_targets(len(bias))
        processor = replace(processor, calibrator=replace(calibrator, statistics=statistics))
    target = replace(
        saved.target,
        words=[*saved.target.words, *words],
        rows=concatenated(saved.target.rows, rows),
    )
    parts = {"plan": plan, **processor.to_parts()}
    return replace(saved, target=target, bias=np.r_[saved.bias, bias], parts=parts, derived=True)


def _without_known(
    known: Sequence[str], words: Sequence[str] | None, rows: Rows
) -> tuple[list[str], Rows]:
    """Leave out the words that a model has. Unnamed rows are numbered after the model's."""
    numbers = range(len(known), len(known) + rows.shape[0])
    names, taken = list(map(str, numbers if words is None else words)), set(known)
    new = np.array([name not in taken for name in names], bool)
    if not new.any():
        raise InputError("the model has every one of these targets already: give new ones")
    if new.all():
        return names, rows
    kind = "targets that the model has already were left as they are"
    warn_about_data(kind, excerpt(names[new.argmin()]), int((~new).sum()))
    return list(compress(names, new)), read(rows, np.flatnonzero(new))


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
        again += settings.balance * settings.epsilon * np.log(weights[anchors] / weights.min())
    return bias + np.median(saved.bias[anchors] - again)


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
    return PostProcessor.from_saved(saved).threshold if saved.settings["method"] == "hnn" else None


def _log_normalizers(saved: SavedModel, runtime: "Runtime | None") -> np.ndarray:
    """Return the row log-normalisers, which a fit that searched all sources has stored."""
    if (stored := saved.parts.get("plan", {}).get("log_normalizers")) is not None:
        return stored
    return row_levels(top_k(saved, runtime, saved.source.rows, 1), saved.settings["epsilon"])


def _swapped(saved: SavedModel, bias: np.ndarray) -> SavedModel:
    return replace(saved, source=saved.target, target=saved.source, bias=bias, parts={})


def _reversed_processor(processor: PostProcessor, bias: np.ndarray) -> PostProcessor:
    """Keep the steps that also hold from target to source: corrections and the assignment."""
    pairs = processor.pins, processor.rejects, processor.assigned
    return PostProcessor(bias, processor.epsilon, *(each and each.reversed() for each in pairs))
