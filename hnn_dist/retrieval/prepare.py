"""Everything between loading and solving: normalise, fit the mapping, tune the hyperparameters.

:func:`prepare` runs on the driver and :func:`fit_alignment` in one task. That task sees only a
sample, and its steps are too short and too many to be spread over a cluster.
"""

import functools
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from hnn_dist.alignment.distances import Nearest
from hnn_dist.alignment.graph import UNIFORM, Weights, distance_contrast
from hnn_dist.alignment.linear import Mapping, Moments
from hnn_dist.alignment.pairs import (
    MIN_IDENTICAL_PAIRS,
    NO_PAIRS,
    Words,
    among,
    hold_out,
    identical_pairs,
    merged,
    with_new_sources,
)
from hnn_dist.alignment.projection import INLIER_SAMPLE, Projection, fit_normalization, inlier_test
from hnn_dist.alignment.selection import (
    ValidationFit,
    candidate_mappings,
    or_identity,
    select_mapping,
)
from hnn_dist.alignment.self_learning import MappedSample, Sample, SampleIndex, project
from hnn_dist.alignment.settings import AlignmentOptions
from hnn_dist.alignment.unsupervised import find_seed, seem_unaligned
from hnn_dist.cluster.rows import Rows, RowSlice, for_task, holds_sparse, mapped, read, scan
from hnn_dist.cluster.runtime import Runtime
from hnn_dist.csr import is_sparse
from hnn_dist.data_warnings import warn_about_data
from hnn_dist.errors import InputError
from hnn_dist.io.vectors.batches import is_zero
from hnn_dist.kernels.arrays import to_host
from hnn_dist.kernels.geometry import evenly
from hnn_dist.kernels.pool import DevicePool
from hnn_dist.kernels.tiles import slices
from hnn_dist.retrieval.engine import open_matrix
from hnn_dist.retrieval.marginals import (
    POPULARITY_DEPTH,
    final_marginals,
    popularity,
    stated_marginals,
)
from hnn_dist.retrieval.matches import joined
from hnn_dist.retrieval.settings import RetrievalOptions
from hnn_dist.retrieval.tuning import TuningProblem, TuningResult, open_options, tune
from hnn_dist.settings import Method, Metric, Settings

log = logging.getLogger("hnn_dist")

T = TypeVar("T", AlignmentOptions, RetrievalOptions)

_POOR_PRECISION = 5.0
_PAIRS_PER_TASK = 16384
_POPULARITY_SAMPLE, _MIN_BALANCE = 8192, 0.01


@dataclass(frozen=True)
class HeldOutMapping:
    """Projections of raw vectors that were fitted without the source rows ``held_out``.

    They make the same kind of errors on those rows as the final mapping does on unseen words, so
    confidences can be calibrated on them.
    """

    source: Projection
    target: Projection
    held_out: np.ndarray


@dataclass(frozen=True)
class Prepared:
    """The projections from raw vectors to the shared space, and the settings to solve with.

    Attributes
    ----------
    source_weights, target_weights : array or None
        HNN's marginals, None when uniform. No other method takes them.
    report : dict
        What was chosen and why.
    rivals : tuple of Settings
        Those of the other methods that were asked for, each tuned in the same space.
    held_out_mapping : HeldOutMapping or None
        Present if it was asked for and the vectors were not aligned already.
    """

    source: Projection
    target: Projection
    settings: Settings
    source_weights: np.ndarray | None
    target_weights: np.ndarray | None
    report: dict[str, Any]
    rivals: tuple[Settings, ...] = ()
    held_out_mapping: HeldOutMapping | None = None


@dataclass(frozen=True)
class AlignmentProblem:
    """The input of :func:`fit_alignment`, but for the vectors.

    Attributes
    ----------
    options : AlignmentOptions or None
        None if the vectors share a space already.
    left_out : Moments or None
        Those of the seed pairs that are not in the sample, if a mapping is to be fitted.
    has_dictionary : bool
        Whether the seed is a real dictionary. Identical strings are too noisy to tune on.
    unsupervised, held_out_mapping : bool
        As in :func:`prepare`.
    """

    index: SampleIndex
    normalization: Mapping
    options: AlignmentOptions | None
    left_out: Moments | None
    tuning: TuningProblem
    has_dictionary: bool
    unsupervised: bool = False
    held_out_mapping: bool = False


@dataclass(frozen=True)
class AlignmentResult:
    """The mapping of normalised vectors, its report, each method's tuning, and epsilon's unit."""

    mapping: Mapping
    facts: dict[str, Any]
    tuned: list[TuningResult]
    contrast: float
    held_out_mapping: HeldOutMapping | None = None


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
    weights: Weights = UNIFORM,
    rivals: Sequence[Method] = (),
    pins: np.ndarray = NO_PAIRS,
    rejects: np.ndarray = NO_PAIRS,
    unsupervised: bool = False,
    held_out_mapping: bool = False,
) -> Prepared:
    """Normalise both sides, fit the mapping, and resolve every ``auto``.

    Only centring reads every vector. The cost of the rest does not grow with the vocabulary.

    Parameters
    ----------
    pairs : (p, 2) int64, or None
        The seed dictionary. Without one, vectors that are not ``aligned`` start from the identical
        strings in ``words``.
    weights : two arrays or None
        Marginals given as arrays, in place of the files that the options can name.
    rivals : sequence of str
        Further methods to tune, for a comparison.
    pins, rejects : (p, 2) int64
        Pairs that join the seed, and pairs that are not learnt from.
    unsupervised : bool
        Find the seed from the vectors alone.
    held_out_mapping : bool
        Also fit a :class:`HeldOutMapping`.
    """
    _check_inputs(source, target, alignment, aligned, unsupervised, pairs is not None)
    alignment, retrieval = apply_preset(alignment, retrieval)
    methods = [replace(retrieval, method=method) for method in (retrieval.method, *rivals)]
    shape = source.shape[0], target.shape[0]
    stated = stated_marginals(alignment.weighting, methods, weights, words, shape)
    seed, identical = _seed(pairs, words, pins, rejects, required=not (aligned or unsupervised))

    steps = alignment.normalize
    if steps == "auto":
        steps = "none" if aligned else "unit,center,unit"
    sides, scanner = (source, target), functools.partial(scan, runtime)
    normalization = Mapping(*(fit_normalization(steps, side, scanner, read) for side in sides))
    normalized = [mapped(side, each.apply) for side, each in zip(sides, normalization, strict=True)]

    index = SampleIndex.choose(shape, seed, identical, rejects)
    problem = AlignmentProblem(
        index,
        normalization,
        options=None if aligned else alignment,
        left_out=None if aligned else summed_moments(runtime, normalized, index.left_out),
        tuning=TuningProblem(methods, stated and index.weights(stated), shape),
        has_dictionary=pairs is not None,
        unsupervised=unsupervised,
        held_out_mapping=held_out_mapping,
    )
    result = _fit_on_a_worker(runtime, problem, sides)
    _warn_if_poor(result.facts)

    mapping = normalization.followed_by(result.mapping)
    shared = [mapped(side, each.apply) for side, each in zip(sides, mapping, strict=True)]
    tuned = [
        _allowing_popular_targets(runtime, shared, options, each)
        if options.method == "hnn" and stated is None and not each.keeps_balance
        else each
        for options, each in zip(methods, result.tuned, strict=True)
    ]
    settings = [t.values.settings(o, result.contrast) for t, o in zip(tuned, methods, strict=True)]
    by_rank = any(each.values.by_rank for each in tuned)
    marginals, kind = final_marginals(alignment.weighting.marginals, stated, by_rank, shape)
    if prior := next(filter(None, (each.prior for each in result.tuned)), None):
        factors = np.concatenate([*scanner(prior.weights, normalized[1])])
        marginals, kind = (marginals[0], marginals[1] * factors), "rank and seed"
    report: dict[str, Any] = {"normalize": steps}
    if not aligned:
        origin = "identical spellings" if pairs is None else "dictionary"
        report["mapping"] = {"seed": origin, "seed_pairs": len(seed)} | result.facts
    report["marginals"] = kind
    report["tuning"] = _report_tuning(problem.tuning, tuned, settings, kind)
    others = tuple(settings[1:])
    return Prepared(*mapping, settings[0], *marginals, report, others, result.held_out_mapping)


def fit_alignment(
    problem: AlignmentProblem, raw: Sequence[np.ndarray], pool: DevicePool
) -> AlignmentResult:
    """Fit the mapping and tune each method, given the ``raw`` vectors of each side's sample."""
    tuning = problem.tuning
    sample, seed_facts = _normalized_sample(problem, raw, pool)
    unmapped = MappedSample.of(sample, tuning.methods[0].metric, pool)
    tunes = problem.has_dictionary and bool(tuning.open_options)
    if problem.options is None or (left_out := problem.left_out) is None:
        # Sparse vectors meet only in the columns that they share, so no mirroring hides a match.
        sides = sample.sources, sample.targets
        unaligned = not any(map(is_sparse, sides)) and seem_unaligned(*sides)
        facts: dict[str, Any] = {"unaligned": unaligned}
        tuned = tune(tuning, unmapped, sample.seed if tunes else NO_PAIRS)
        return AlignmentResult(unmapped.mapping, facts, tuned, _contrast(tuning, unmapped))

    shape = len(sample.sources), len(sample.targets)
    specs, why = candidate_mappings(problem.options, shape, sample.dimension)
    if problem.unsupervised:  # pairs that a rotation found cannot validate other mappings
        specs = specs[:1]
    validates = tunes or len(specs) > 1
    training, held_out = hold_out(sample.seed) if validates else (sample.seed, NO_PAIRS)
    if problem.has_dictionary:
        unmapped = unmapped.with_prior(training)
    fit, scores = select_mapping(unmapped, specs, unmapped.training_pairs(training), held_out)
    if problem.options.mapping == "auto" and problem.has_dictionary:
        fit, scores = or_identity(unmapped, fit, scores)

    tuned = tune(tuning, fit.mapped, held_out if tunes else NO_PAIRS)
    final = fit.finish(left_out)
    facts = {"kind": fit.spec.mapping, "self_learning": fit.spec.rounds}
    facts |= {"fitted_pairs": final.fitted_pairs, "why": why} | scores | seed_facts
    result = AlignmentResult(final.mapping, facts, tuned, _contrast(tuning, final))
    if not problem.held_out_mapping:
        return result

    if not validates:
        training, held_out = hold_out(sample.seed)
        fit = ValidationFit.of(unmapped, fit.spec, unmapped.training_pairs(training), held_out)
    mapping = problem.normalization.followed_by(fit.finish_without_held_out().mapping)
    rows = sample.rows[0][np.unique(held_out[:, 0])]
    return replace(result, held_out_mapping=HeldOutMapping(*mapping, rows))


def apply_preset(
    alignment: AlignmentOptions, retrieval: RetrievalOptions
) -> tuple[AlignmentOptions, RetrievalOptions]:
    """Return both groups of options, with the values of ``--preset`` in place of ``auto``."""
    if alignment.preset is None:
        return alignment, retrieval
    epsilon = 1 / 30 if retrieval.metric == "cosine" else 0.1
    return (
        _replace_auto(alignment, normalize="none", mapping="procrustes"),
        _replace_auto(retrieval, epsilon=epsilon, balance=1.0, csls_k=10),
    )


def nearest(runtime: Runtime, metric: Metric, queries: Rows, vectors: Rows, k: int) -> Nearest:
    """Return each query's ``k`` nearest vectors, by a plain exact search on the workers."""
    distances = open_matrix(runtime, queries, vectors, Settings(method="nn", metric=metric), k=k)
    matches = joined(distances.search(np.zeros(vectors.shape[0]), k))
    return Nearest(matches.indices, -matches.scores)


def _allowing_popular_targets(
    runtime: Runtime, sides: Sequence[Rows], options: RetrievalOptions, tuned: TuningResult
) -> TuningResult:
    """Relax the target marginal towards the data's own, as far as the targets are truly popular."""
    m, n = shape = sides[0].shape[0], sides[1].shape[0]
    rows = np.sort(np.random.default_rng(0).choice(m, min(m, _POPULARITY_SAMPLE), replace=False))
    depth = min(n, POPULARITY_DEPTH)
    share = popularity(
        nearest(runtime, options.metric, read(sides[0], rows), sides[1], depth), shape
    )
    if not share:
        return tuned
    balance = max(round(tuned.values.balance * (1 - share), 2), _MIN_BALANCE)
    why = f"{tuned.facts['why']}; a lower balance, as the targets' unequal shares seem real"
    facts = tuned.facts | {"why": why, "popularity": round(share, 2)}
    return TuningResult(replace(tuned.values, balance=balance), facts)


def summed_moments(runtime: Runtime, sides: Sequence[Rows], pairs: np.ndarray) -> Moments:
    """Return the moments of (p, 2) ``pairs``, summed on the workers since p may be very large."""
    zero = Moments.zero(sides[0].shape[1], sides[1].shape[1])
    if not len(pairs):
        return zero
    is_inlier = [inlier_test(read(side, evenly(side.shape[0], INLIER_SAMPLE))) for side in sides]
    cores, runs = runtime.on_cores(), slices(len(pairs), _PAIRS_PER_TASK)
    paired = (_rows_for_task(runtime, sides, pairs[run].T) for run in runs)
    tasks = (cores.submit(seed_moments, each, is_inlier) for each in paired)
    return sum(cores.in_order(tasks, len(runs), "reading the seed"), zero)


def seed_moments(sides: list[RowSlice], is_inlier: Sequence[Callable]) -> Moments:
    """The task that reads some paired rows and returns their moments."""
    return Moments.of_rows(read(sides[0]), read(sides[1]), is_inlier)


def align(problem: AlignmentProblem, sides: list[RowSlice], pool: DevicePool) -> AlignmentResult:
    """The task that reads the sample and runs :func:`fit_alignment`."""
    return fit_alignment(problem, pool.map(read, sides), pool)


def _rows_for_task(runtime: Runtime, sides: Sequence[Rows], rows: Any) -> list[RowSlice]:
    return [for_task(runtime, side, each) for side, each in zip(sides, rows, strict=True)]


def _fit_on_a_worker(
    runtime: Runtime, problem: AlignmentProblem, sides: Sequence[Rows]
) -> AlignmentResult:
    """The task uses its worker's GPU, or all the cores that the job has on that host."""
    runtime = runtime.on_cores() if any(map(holds_sparse, sides)) else runtime
    pool = DevicePool(runtime.device, runtime.host_slots() if runtime.device == "cpu" else 1)
    sample = _rows_for_task(runtime, sides, problem.index.rows)
    return runtime.gather([runtime.submit(align, problem, sample, pool)], "aligning")[0]


def _check_inputs(
    source: Rows,
    target: Rows,
    options: AlignmentOptions,
    aligned: bool,
    unsupervised: bool,
    has_dictionary: bool,
) -> None:
    if unsupervised and (aligned or has_dictionary):
        given = "--aligned" if aligned else "a seed dictionary, or so many pins"
        raise InputError(f"--unsupervised cannot go with {given}: leave one of them out")
    if aligned:
        options.require_no_mapping()
        if source.shape[1] != target.shape[1]:
            raise InputError(
                f"sources have {source.shape[1]} dimensions and targets have {target.shape[1]}, so "
                "they are not aligned: give a seed dictionary or --unsupervised, to map them into "
                "one space"
            )
    bands = (read(target, band) for band in slices(target.shape[0], 256))
    if target.shape[0] > 1 and all(is_zero(band).all() for band in bands):
        raise InputError("every target is zero, or too small for float32: scale the vectors up")


def _replace_auto(options: T, **values: Any) -> T:
    return replace(options, **{k: v for k, v in values.items() if getattr(options, k) == "auto"})


def _seed(
    pairs: np.ndarray | None,
    words: Words | None,
    pins: np.ndarray,
    rejects: np.ndarray,
    *,
    required: bool,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the seed dictionary after the corrections, and the pairs of identical strings."""
    identical = identical_pairs(words) if required else NO_PAIRS
    identical = identical[~among(identical, rejects)]
    if pairs is not None:
        seed = pairs.astype(np.int64)
    else:
        seed = merged([identical[~np.isin(identical[:, 0], pins[:, 0])], pins])
        if required and len(seed) < MIN_IDENTICAL_PAIRS:
            raise InputError(
                f"only {len(seed)} words are spelt alike on both sides, too few to start from: "
                "give a seed dictionary with --train, --unsupervised to do without, or --aligned "
                "if the vectors share a space already"
            )
    if len(pins) or len(rejects):
        seed = merged([seed[~among(seed, rejects)], pins])
        if required and not len(seed):
            raise InputError("every pair of the seed is rejected: check the two files")
    return seed, identical


def _normalized_sample(
    problem: AlignmentProblem, raw: Sequence[np.ndarray], pool: DevicePool
) -> tuple[Sample, dict[str, Any]]:
    """Normalise the sample. If the problem is unsupervised, also find its seed and report on it."""
    sources, targets = (
        steps.apply(rows)
        if is_sparse(rows)
        else to_host(project(pool, pool.xp.asarray(rows, dtype=np.float32), steps))
        for rows, steps in zip(raw, problem.normalization, strict=True)
    )
    sample = Sample(**vars(problem.index), sources=sources, targets=targets)
    if not problem.unsupervised:
        return sample, {}
    found, facts = find_seed(sources, targets, pool)
    seed = with_new_sources(sample.seed, found)
    return replace(sample, seed=seed), {"seed": "unsupervised", "seed_pairs": len(seed), **facts}


def _contrast(tuning: TuningProblem, sample: MappedSample) -> float:
    return distance_contrast(sample.distances) if "epsilon" in tuning.open_options else 1.0


def _warn_if_poor(facts: dict[str, Any]) -> None:
    if facts.get("unaligned"):
        warn_about_data(
            "the two sides seem to share no space, so matches will be random: map them with "
            "--train or --unsupervised, or put several languages into one space with `align`",
            "nearest pairs are no nearer than after mirroring one side at random",
        )
    precisions = facts.get("held_out_nn_precision")
    if precisions and (precision := precisions[facts["kind"]]) < _POOR_PRECISION:
        warn_about_data(
            "the mapping translates few words that it was not fitted to: try a larger seed",
            f"P@1 {precision:g}% on {facts['held_out_words']:,} held-out words",
        )


def _report_tuning(
    problem: TuningProblem, tuned: list[TuningResult], settings: list[Settings], marginals: str
) -> dict[str, Any]:
    """Log the values that were chosen for each method, and return them with the reasons."""
    report: dict[str, Any] = {}
    for options, result, resolved in zip(problem.methods, tuned, settings, strict=True):
        values = vars(resolved) | {"marginals": marginals}
        chosen = {name: values[name] for name in open_options(options, problem.marginals)}
        if chosen:
            listed = ", ".join(f"{name.replace('_', '-')} {each}" for name, each in chosen.items())
            log.info("%s: %s (%s)", options.method, listed, result.facts["why"])
        report[options.method] = {"chosen": chosen, **result.facts}
    return report
