"""Everything between loading and solving: normalise, fit the mapping, settle each ``auto``."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from hnn_dist.alignment.learning import MappedSample
from hnn_dist.alignment.linear import Mapping, Moments
from hnn_dist.alignment.normalization import fit_normalization
from hnn_dist.alignment.projection import Projected, Projection
from hnn_dist.alignment.sample import NO_PAIRS, Sample, Words, hold_out, spelt_alike
from hnn_dist.alignment.selection import recipes_for, select
from hnn_dist.alignment.settings import AlignmentOptions
from hnn_dist.errors import InputError
from hnn_dist.formats.tables.weights import read_weights
from hnn_dist.kernels.arrays import Rows
from hnn_dist.kernels.tiles import slices
from hnn_dist.notes import note
from hnn_dist.operators.distance.matches import joined
from hnn_dist.operators.distance.matrix import DistanceMatrix
from hnn_dist.retrieval import marginals, tuning
from hnn_dist.retrieval.graph import Nearest, Weights, distance_contrast
from hnn_dist.retrieval.settings import RetrievalOptions
from hnn_dist.runtime.executor import Runtime
from hnn_dist.settings import Method, Metric, Settings

log = logging.getLogger("hnn_dist")

_LEAST_ALIKE = 10
_POOR_PRECISION = 5.0


@dataclass(frozen=True)
class Prepared:
    """The shared space and the settings to solve with.

    Attributes
    ----------
    source_weights, target_weights : array or None
        HNN's marginals, None when uniform. No other method takes them.
    report : dict
        What was chosen and why.
    rivals : tuple of Settings
        Those of the other methods that were asked for, each tuned in the same space.
    """

    source: Projection
    target: Projection
    settings: Settings
    source_weights: np.ndarray | None
    target_weights: np.ndarray | None
    report: dict[str, Any]
    rivals: tuple[Settings, ...] = ()


def prepare(
    runtime: Runtime,
    source: Rows,
    target: Rows,
    *,
    pairs: np.ndarray | None,
    words: Words | None,
    aligned: bool,
    alignment: AlignmentOptions,
    retrieval: RetrievalOptions,
    weights: Weights = marginals.UNIFORM,
    rivals: Sequence[Method] = (),
) -> Prepared:
    """Fit the mapping and resolve every ``auto``.

    Only the centre reads every vector. The rest works on a :class:`Sample`, so its cost does not
    grow with the vocabulary.

    Parameters
    ----------
    pairs : (p, 2) int64, or None
        The seed. Without one, vectors that are not ``aligned`` start from identical spellings.
    weights : two arrays or None
        Marginals given as arrays, in place of the files that the options can name.
    rivals : sequence of str
        Further methods to tune, for a comparison.
    """
    if aligned:
        alignment.require_no_mapping()
        if source.shape[1] != target.shape[1]:
            raise InputError(
                f"sources have {source.shape[1]} dimensions and targets have {target.shape[1]}, so "
                "they are not aligned: give a seed dictionary, to map them into one space"
            )
    if target.shape[0] > 1 and not any(target[band].any() for band in slices(target.shape[0], 256)):
        raise InputError("every target is zero, or too small for float32: scale the vectors up")
    alignment, retrieval = alignment.under_preset(retrieval)
    methods = [replace(retrieval, method=method) for method in (retrieval.method, *rivals)]
    shape = source.shape[0], target.shape[0]
    stated = _stated_marginals(alignment, methods, weights, words, shape)
    alike = NO_PAIRS if aligned else spelt_alike(words)
    seed = _seed(pairs, alike, aligned)

    steps = alignment.normalize
    if steps == "auto":
        steps = "none" if aligned else "unit,center,unit"
    plain = Mapping(fit_normalization(steps, source), fit_normalization(steps, target))
    sides = Projected(source, plain.source), Projected(target, plain.target)
    sample = Sample.of(*sides, seed, alike)
    mapped = MappedSample(sample, retrieval.metric, partial(nearest, runtime, retrieval.metric))
    tunes = pairs is not None and any(tuning.open_options(each, stated) for each in methods)
    report: dict[str, Any] = {"normalize": steps}

    rehearsal, held_out = mapped, sample.seed
    if not aligned:
        left_out = Moments.of(*sides, sample.left_out)
        mapped, rehearsal, held_out, facts = _map(mapped, alignment, left_out, tunes)
        report["mapping"] = {"seed": "identical spellings" if pairs is None else "dictionary"}
        report["mapping"] |= {"seed_pairs": len(seed), **facts}

    judged = held_out if tunes else NO_PAIRS
    verdicts = [_settle(rehearsal, judged, each, stated, shape) for each in methods]
    scales = any("epsilon" in verdict.facts["open"] for verdict in verdicts)
    contrast = distance_contrast(*mapped.vectors, retrieval.metric) if scales else 1.0
    settings = [
        v.choice.settings(each, contrast) for v, each in zip(verdicts, methods, strict=True)
    ]
    ranked = any(verdict.choice.by_rank for verdict in verdicts)
    chosen = marginals.by_rank(*shape) if ranked else stated or marginals.UNIFORM
    report["marginals"] = "rank" if ranked else _name_of(alignment.weighting.marginals, chosen)
    report["tuning"] = {
        each.method: _described(each, verdict, report["marginals"])
        for each, verdict in zip(settings, verdicts, strict=True)
    }
    whole = plain.followed_by(mapped.mapping)
    return Prepared(*whole, settings[0], *chosen, report, tuple(settings[1:]))


def nearest(
    runtime: Runtime, metric: Metric, queries: np.ndarray, vectors: np.ndarray, k: int
) -> Nearest:
    """Return each query's ``k`` nearest vectors, by a plain exact search on the workers."""
    distances = DistanceMatrix(runtime, queries, vectors, Settings(method="nn", metric=metric), k=k)
    matches = joined(distances.search(np.zeros(len(vectors)), k))
    return Nearest(matches.indices, -matches.scores)


def _seed(pairs: np.ndarray | None, alike: np.ndarray, aligned: bool) -> np.ndarray:
    if pairs is not None:
        return pairs.astype(np.int64)
    if not aligned and len(alike) < _LEAST_ALIKE:
        raise InputError(
            f"only {len(alike)} words are spelt alike on both sides, too few to start from: give "
            "a seed dictionary with --train, or --aligned if the vectors share a space already"
        )
    return alike


def _map(
    mapped: MappedSample, options: AlignmentOptions, left_out: Moments, tunes: bool
) -> tuple[MappedSample, MappedSample, np.ndarray, dict[str, Any]]:
    """Return the final mapping, a rehearsal of it, the pairs held out from that, and the facts."""
    sample = mapped.sample
    shape = len(sample.sources), len(sample.targets)
    recipes, why = recipes_for(options, shape, sample.dimension)
    judges = tunes or len(recipes) > 1
    seed, held_out = hold_out(sample.seed) if judges else (sample.seed, NO_PAIRS)
    selection = select(mapped, recipes, seed, held_out)
    recipe, final = selection.recipe, selection.rehearsal
    if recipe.rounds or len(held_out) or left_out.count:
        final = final.refitted(recipe, sample.seed, left_out)
    facts = {"kind": recipe.mapping, "self_learning": recipe.rounds, "fitted_pairs": final.pairs}
    facts |= {"why": why} | selection.facts
    precision = selection.facts.get("held_out_nn_precision", {}).get(recipe.mapping, 100)
    if precision < _POOR_PRECISION:
        note(
            "the mapping translates few words that it was not fitted to: try a larger seed",
            f"P@1 {precision:g}% on {facts['held_out_words']:,} held-out words",
        )
    return final, selection.rehearsal, held_out, facts


def _settle(
    mapped: MappedSample,
    held_out: np.ndarray,
    options: RetrievalOptions,
    stated: Weights | None,
    shape: tuple[int, int],
) -> tuning.Verdict:
    """Choose values for one method's autos."""
    names = tuning.open_options(options, stated)
    if not names:
        return tuning.Verdict(tuning.Choice(), {"open": names})
    tunes = len(np.unique(held_out[:, 0])) >= tuning.LEAST_WORDS
    # Aligned vectors with no seed skip the graph, and with it the evidence for rank marginals.
    ranked = "marginals" in names and (tunes or mapped.pairs > 0)
    start = tuning.fixed_choice(
        shape, by_rank=ranked and marginals.sorted_by_frequency(mapped.graph)
    )
    if not tunes:
        why = "fixed values: no seed dictionary, or too few words to hold out"
        return tuning.Verdict(start, {"open": names, "why": why})
    if stated is not None:
        p, q = (w if w is None else w[i] for w, i in zip(stated, mapped.sample.rows, strict=True))
        stated = p, q
    choice, facts = tuning.tune(mapped.graph, held_out, options, stated, start)
    return tuning.Verdict(choice, {"open": names, **facts})


def _described(settings: Settings, verdict: tuning.Verdict, marginals_name: str) -> dict[str, Any]:
    facts = dict(verdict.facts)
    values = vars(settings) | {"marginals": marginals_name}
    chosen = {name: values[name] for name in facts.pop("open")}
    if chosen:
        listed = ", ".join(f"{name.replace('_', '-')} {value}" for name, value in chosen.items())
        log.info("%s: %s (%s)", settings.method, listed, facts["why"])
    return {"chosen": chosen, **facts}


def _stated_marginals(
    alignment: AlignmentOptions,
    methods: Sequence[RetrievalOptions],
    arrays: Weights,
    words: Words | None,
    shape: tuple[int, int],
) -> Weights | None:
    """Return the marginals that the options imply, or None when they are left to tuning."""

    def read(side: int, path: Path | None) -> np.ndarray | None:
        if path is None:
            return arrays[side]
        return read_weights(path, words[side] if words else [*map(str, range(shape[side]))])

    options = alignment.weighting
    given = read(0, options.source_weights), read(1, options.target_weights)
    stated = marginals.stated_weights(options.marginals, given, shape)
    if all(each.method != "hnn" for each in methods):
        if stated is not None and any(side is not None for side in stated):
            raise InputError("only HNN has marginals: use --method hnn, or leave them out")
        return marginals.UNIFORM
    return marginals.UNIFORM if stated is None and methods[0].balance != "auto" else stated


def _name_of(kind: str, weights: Weights) -> str:
    if all(side is None for side in weights):
        return "uniform"
    return "weights" if kind == "auto" else kind
