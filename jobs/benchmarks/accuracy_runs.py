"""The runs of ``bench accuracy``: one recipe on one language pair, scored on its test words."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from hnn_dist.alignment.linear import Moments
from hnn_dist.alignment.normalization import fit_normalization
from hnn_dist.alignment.unsupervised import NoMapping
from hnn_dist.cluster.context import Context
from hnn_dist.metrics.calibration import least_confidence, reliability
from hnn_dist.metrics.precision import Gold
from hnn_dist.options import build
from hnn_dist.retrieval.inputs import FitOptions, Inputs
from hnn_dist.retrieval.job import Fitted, fit_methods
from hnn_dist.retrieval.matches import joined
from hnn_dist.retrieval.postprocess.listing import PLAIN, ListingOptions
from hnn_dist.settings import Method


@dataclass(frozen=True)
class Variant:
    """Options of ``translate``, and what it is given.

    Attributes
    ----------
    rivals : tuple of str
        Further methods to tune and score under the same mapping.
    spellings : bool
        False hides the words, as if the vectors were bare arrays.
    seed_words : int or None
        Keep only so many of the seed's first source words.
    """

    options: Mapping[str, Any] = field(default_factory=dict)
    rivals: tuple[Method, ...] = ()
    spellings: bool = True
    seed_words: int | None = None
    rules: ListingOptions = PLAIN


def run_variant(context: Context, data: Inputs, variant: Variant) -> dict[str, Any]:
    """Run the job of ``translate``, and score each method. Finding no mapping scores 0."""
    assert data.gold and data.pairs is not None
    given = replace(data, source=replace(data.source, spelt=variant.spellings))
    if variant.seed_words is not None:
        first = np.unique(data.pairs[:, 0])[: variant.seed_words]
        seed = data.pairs[np.isin(data.pairs[:, 0], first)]
        given = replace(given, pairs=seed if len(seed) else None)
    options = build(FitOptions, {**variant.options, "keep_tiles": "never"})
    scores: dict[str, Any] = {"words": len(data.gold.rows)}
    try:
        for each in fit_methods(
            context, given, options, rivals=variant.rivals, rules=variant.rules
        ):
            scores[each.distances.settings.method] = _precision(data, data.gold, each)
    except NoMapping as failure:
        return scores | {"hnn": {"all": 0.0, "unlike": 0.0}, "report": str(failure)}
    return scores | {"report": each.alignment}


def _precision(data: Inputs, gold: Gold, fitted: Fitted) -> dict[str, float]:
    """Return P@1 on all test words, and on those with no translation spelt like them."""
    listing, rows = fitted.listing, None if fitted.listing.with_confidence else gold.rows
    found = listing.apply(
        joined(fitted.search(listing.depth(1), rows)), listing.asking(data.source.words), 1
    )
    first = np.full(data.shape[0], -1)
    first[found.rows] = found.indices[:, 0]
    hits = gold.right(first)
    right = hits[gold.rows]
    alike = [i for i, j in gold.pairs if data.source.words[i] == data.target.words[j]]
    scores = {"all": 100 * right.mean(), "unlike": 100 * right[~np.isin(gold.rows, alike)].mean()}
    if found.confidences is not None:
        held_out = listing.rater.held_out if listing.rater else 1
        others = np.delete(found.confidences[:, 0], data.seed_rows)
        sure, hits = found.confidences[gold.known, 0], hits[gold.known]
        kept = sure >= least_confidence(others, 0.9, held_out)
        scores |= {"calibration": reliability(sure, hits)["error"], "kept": 100 * kept.mean()}
        scores["kept right"] = 100 * hits[kept].sum() / max(kept.sum(), 1)
    return scores


def run_vecmap(context: Context, data: Inputs) -> dict[str, Any]:
    """Score VecMap's supervised recipe (Artetxe et al. 2018), with CSLS retrieval.

    Whiten each side over the seed, rotate, weigh by the root of the correlations, and undo each
    side's own whitening.
    """
    assert data.pairs is not None
    sides = data.source.rows, data.target.rows
    x, y = (fit_normalization("unit,center,unit", rows).apply(rows[:]) for rows in sides)
    moments = Moments.of(x, y, data.pairs)
    roots = [_square_root(scatter) for scatter in (moments.xx, moments.yy)]
    left, right = (np.linalg.pinv(root, hermitian=True) for root in roots)
    u, correlations, vt = np.linalg.svd(left @ moments.xy @ right)
    x = x @ (left @ u * correlations**0.5 @ u.T @ roots[0] @ u).astype(np.float32)
    y = y @ (right @ vt.T * correlations**0.5 @ vt @ roots[1] @ vt.T).astype(np.float32)
    mapped = replace(data, source=replace(data.source, rows=x), target=replace(data.target, rows=y))
    return run_variant(context, mapped, Variant({"aligned": True, "method": "csls", "csls_k": 10}))


def _square_root(scatter: np.ndarray) -> np.ndarray:
    variances, axes = np.linalg.eigh(scatter)
    return axes * np.sqrt(np.maximum(variances, 0)) @ axes.T
