"""What follows from a fitted model with no new fit: the way back, and a bias for new targets.

Both rest on the sources' side of the plan. With each row's *level*, ``epsilon`` times the log of
its sum, an entry is ``weight[i] * exp((bias[j] - D[i, j] - level[i]) / epsilon)``.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np

from hnn_dist.cluster.rows import locate_rows
from hnn_dist.data_warnings import excerpt, warn_about_data
from hnn_dist.errors import InputError
from hnn_dist.io.stored.model_file import SavedModel
from hnn_dist.kernels.arrays import Rows
from hnn_dist.retrieval.matches import Matches, row_levels
from hnn_dist.retrieval.partial import Cutoff
from hnn_dist.retrieval.postprocess.listing import Listing, Queries
from hnn_dist.retrieval.search import Searcher

_YARDSTICKS = 256
_OTHER_SIDE = {"source_weights": "target_weights", "target_weights": "source_weights"}


@dataclass(frozen=True)
class Stacked:
    """Rows laid end to end."""

    first: Rows
    second: Rows

    @property
    def shape(self) -> tuple[int, int]:
        return self.first.shape[0] + self.second.shape[0], self.first.shape[1]

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice | np.ndarray, /) -> np.ndarray:
        sides = self.first, self.second
        places, order = locate_rows([side.shape[0] for side in sides], rows)
        found = np.concatenate([sides[side][index] for side, index in places])
        return found if order is None else found[order]


def mutual_pairs(model: Searcher, runtime: Any) -> np.ndarray:
    """Return the pairs that are each other's first choice. A pinned first choice is one."""
    saved, listing = model.saved, model.listing
    forward = model.plain(runtime, saved.source.rows, listing.depth(1))
    bias = _source_bias(model, runtime, forward, weighted=False)
    turned = _turned(listing, bias)
    backward = _swapped(saved, bias).plain(runtime, saved.target.rows, turned.depth(1))
    best = listing.apply(forward, model.fitted, 1).indices[:, 0]
    mutual = turned.apply(backward, Queries(), 1).indices[best, 0] == forward.rows
    if listing.pins:
        mutual[listing.pins.sources] = True
    (rows,) = np.nonzero(mutual & (best >= 0))
    return np.column_stack([rows, best[rows]])


def searches_to_reverse(model: Searcher) -> int:
    """Count the full searches that the sources' bias costs."""
    stored = "levels" in model.saved.parts.get("plan", {})
    return int(model.settings.method != "nn" and not stored)


def reverse(model: Searcher, runtime: Any) -> SavedModel:
    """Return the model that ranks the sources for each target."""
    saved, listing = model.saved, model.listing
    bias = _source_bias(model, runtime)
    if model.settings.method == "hnn" and not listing.cutoff:
        bias = model.settings.balance * bias  # as far towards equal preference as the targets went
    turned = _turned(listing, bias)
    if cutoff := listing.cutoff:  # a learnt confidence gives way to the plan's entry
        cutoff = replace(cutoff, least=0.5) if listing.rater and cutoff.least else cutoff
        turned = replace(turned, cutoff=cutoff, with_confidence=True)
    plan = {_OTHER_SIDE[n]: a for n, a in saved.parts.get("plan", {}).items() if n in _OTHER_SIDE}
    parts = {"plan": plan, **turned.parts()}
    return replace(_swapped(saved, bias).saved, parts=parts, derived=True)


def with_targets(
    model: Searcher, runtime: Any, words: Sequence[str] | None, rows: Rows
) -> SavedModel:
    """Return the model with further targets, whose ``rows`` are in the shared space."""
    saved, settings, n = model.saved, model.settings, len(model.saved.bias)
    words, rows = _unknown(saved.target.words, words, rows)
    plan = dict(saved.parts.get("plan", {}))
    bias = np.zeros(rows.shape[0])
    if settings.method == "hnn":
        plan["levels"] = _log_normalizers(model, runtime)
        model = Searcher(replace(saved, parts={**saved.parts, "plan": plan}))
    if cutoff := _partial(model):
        nearest = _swapped(saved, _source_bias(model, runtime)).plain(runtime, rows, 1)
        bias = settings.balance * cutoff.newcomers_bias(nearest, settings.epsilon)
    elif settings.method != "nn":
        # The last few fitted targets give the constant that a bias is free to have.
        known = np.arange(max(n - _YARDSTICKS, 0), n)
        sources = _source_bias(model, runtime) if settings.method == "hnn" else None
        both = Stacked(saved.target.rows[known], rows)
        again, bias = np.split(_fitted_bias(model, runtime, both, sources), [len(known)])
        if (weights := plan.get("target_weights")) is not None:
            again += settings.balance * settings.epsilon * np.log(weights[known] / weights.min())
        bias += np.median(saved.bias[known] - again)
    if (weights := plan.get("target_weights")) is not None:
        plan["target_weights"] = np.pad(weights, (0, len(bias)), constant_values=weights.min())
    target = replace(
        saved.target, words=[*saved.target.words, *words], rows=Stacked(saved.target.rows, rows)
    )
    parts = {**saved.parts, "plan": plan}
    if rater := model.listing.rater:
        parts |= replace(rater, census=rater.census.with_targets(len(bias))).parts()
    return replace(saved, target=target, bias=np.r_[saved.bias, bias], parts=parts, derived=True)


def _unknown(known: Sequence[str], words: Sequence[str] | None, rows: Rows) -> tuple[Any, Rows]:
    """Leave out the words that a model has."""
    numbers = range(len(known), len(known) + rows.shape[0])
    names, taken = list(map(str, numbers if words is None else words)), set(known)
    new = np.array([name not in taken for name in names], bool)
    if not new.any():
        raise InputError("the model has every one of these targets already: give new ones")
    if new.all():
        return names, rows
    example = excerpt(names[new.argmin()])
    warn_about_data(
        "targets that the model has already were left as they are", example, int((~new).sum())
    )
    return list(compress(names, new)), rows[np.flatnonzero(new)]


def _fitted_bias(
    model: Searcher, runtime: Any, targets: Rows, source_bias: np.ndarray | None
) -> np.ndarray:
    """Return the bias that the method gives some targets, while the sources' stands still."""
    saved, settings = model.saved, model.settings
    zero = np.zeros(len(saved.source.words))
    backward = _swapped(saved, zero if source_bias is None else source_bias)
    if settings.method == "csls":
        scores = backward.plain(runtime, targets, settings.csls_k).scores
        return -scores.mean(axis=1, dtype=np.float64) / 2
    balance = settings.balance if settings.method == "hnn" else 1.0
    return -balance * row_levels(backward.plain(runtime, targets, 1), settings.epsilon)


def _source_bias(
    model: Searcher, runtime: Any, forward: Matches | None = None, *, weighted: bool = True
) -> np.ndarray:
    """Return the bias under which a target ranks the sources by the model's own method."""
    saved, settings = model.saved, model.settings
    if settings.method == "nn":
        return np.zeros(len(saved.source.words))
    if settings.method == "csls":
        return _fitted_bias(_swapped(saved, saved.bias), runtime, saved.source.rows, None)
    log_normalizers = (
        _log_normalizers(model, runtime)
        if forward is None
        else row_levels(forward, settings.epsilon)
    )
    weights = saved.parts.get("plan", {}).get("source_weights", 1.0) if weighted else 1.0
    if cutoff := _partial(model):  # its way out has no bias, so neither side's is free to move
        log_normalizers = (
            cutoff.log_normalizers(log_normalizers, settings.epsilon) + cutoff.dustbin_cost
        )
    return settings.epsilon * np.log(weights / np.mean(weights)) - log_normalizers


def _partial(model: Searcher) -> Cutoff | None:
    return model.listing.cutoff if model.settings.method == "hnn" else None


def _log_normalizers(model: Searcher, runtime: Any) -> np.ndarray:
    """A run that searched all sources has stored them."""
    if (stored := model.saved.parts.get("plan", {}).get("levels")) is not None:
        return stored
    return row_levels(model.plain(runtime, model.saved.source.rows, 1), model.settings.epsilon)


def _swapped(saved: SavedModel, bias: np.ndarray) -> Searcher:
    return Searcher(replace(saved, source=saved.target, target=saved.source, bias=bias, parts={}))


def _turned(listing: Listing, bias: np.ndarray) -> Listing:
    """Return the rules that also hold from target to source."""
    pairs = listing.pins, listing.rejects, listing.assigned
    return Listing(bias, listing.epsilon, *(each and each.reversed() for each in pairs))
