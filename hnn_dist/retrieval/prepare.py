"""Everything between loading and solving: normalise, fit the mapping, settle each ``auto``."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hnn_dist.alignment.graph import Nearest, Weights
from hnn_dist.alignment.linear import Mapping, Moments
from hnn_dist.alignment.normalization import fit_normalization, of_usual_length
from hnn_dist.alignment.projection import Projected, Projection
from hnn_dist.alignment.sample import HEAD, NO_PAIRS, Outline, Words, spelt_alike
from hnn_dist.alignment.settings import AlignmentOptions
from hnn_dist.cluster.executor import Runtime
from hnn_dist.cluster.rows import Portion
from hnn_dist.data_warnings import warn_about_data
from hnn_dist.errors import InputError
from hnn_dist.io.tables.weights import read_weights
from hnn_dist.kernels.arrays import Rows
from hnn_dist.kernels.pool import DevicePool
from hnn_dist.kernels.tiles import slices
from hnn_dist.locations import Location
from hnn_dist.retrieval import marginals, tuning
from hnn_dist.retrieval.decisions import Answer, Blind, Question, decide
from hnn_dist.retrieval.exact.matrix import DistanceMatrix
from hnn_dist.retrieval.matches import joined
from hnn_dist.retrieval.postprocess.lists import among, merged
from hnn_dist.retrieval.settings import RetrievalOptions
from hnn_dist.settings import Method, Metric, Settings

log = logging.getLogger("hnn_dist")

LEAST_ALIKE = 10
POOR_PRECISION = 5.0
_PAIRS_A_TASK = 16384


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
    blind : Blind or None
        A mapping to learn confidences under, if one was asked for and any mapping is fitted.
    """

    source: Projection
    target: Projection
    settings: Settings
    source_weights: np.ndarray | None
    target_weights: np.ndarray | None
    report: dict[str, Any]
    rivals: tuple[Settings, ...] = ()
    blind: Blind | None = None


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
    pins: np.ndarray = NO_PAIRS,
    rejects: np.ndarray = NO_PAIRS,
    unsupervised: bool = False,
    blind: bool = False,
    partial: bool = False,
) -> Prepared:
    """Fit the mapping and resolve every ``auto``.

    Only the centre reads every vector. The rest is one task on a sample, so its cost does
    not grow with the vocabulary.

    Parameters
    ----------
    pairs : (p, 2) int64, or None
        The seed. Without one, vectors that are not ``aligned`` start from identical spellings.
    weights : two arrays or None
        Marginals given as arrays, in place of the files that the options can name.
    rivals : sequence of str
        Further methods to tune, for a comparison.
    pins, rejects : (p, 2) int64
        Pairs that join the seed, and pairs that are not learnt from.
    unsupervised, blind, partial : bool
        As in :class:`Question`.
    """
    if unsupervised and (aligned or pairs is not None):
        given = "--aligned" if aligned else "a seed dictionary, or so many pins"
        raise InputError(f"--unsupervised cannot go with {given}: leave one of them out")
    if aligned:
        alignment.require_no_mapping()
        if source.shape[1] != target.shape[1]:
            raise InputError(
                f"sources have {source.shape[1]} dimensions and targets have {target.shape[1]}, so "
                "they are not aligned: give a seed dictionary or --unsupervised, to map them into "
                "one space"
            )
    if target.shape[0] > 1 and not any(target[band].any() for band in slices(target.shape[0], 256)):
        raise InputError("every target is zero, or too small for float32: scale the vectors up")
    alignment, retrieval = alignment.under_preset(retrieval)
    methods = [replace(retrieval, method=method) for method in (retrieval.method, *rivals)]
    shape = source.shape[0], target.shape[0]
    stated = _stated_marginals(alignment, methods, weights, words, shape)
    alike = NO_PAIRS if aligned or unsupervised else spelt_alike(words)
    alike = alike[~among(alike, rejects)]
    seedless = aligned or unsupervised
    seed = _seed(pairs, merged([alike[~np.isin(alike[:, 0], pins[:, 0])], pins]), seedless)
    if len(pins) or len(rejects):
        seed = merged([seed[~among(seed, rejects)], pins])
        if not (len(seed) or seedless):
            raise InputError("every pair of the seed is rejected: check the two files")

    steps = alignment.normalize
    if steps == "auto":
        steps = "none" if aligned else "unit,center,unit"
    plain = Mapping(*(fit_normalization(steps, s, runtime.supply.scan) for s in (source, target)))
    sides = Projected(source, plain.source), Projected(target, plain.target)
    outline = replace(
        Outline.among(shape, seed, alike), rejects=rejects[rejects.max(axis=1) < HEAD]
    )
    question = Question(
        outline,
        plain,
        shape,
        alignment=None if aligned else alignment,
        left_out=summed_moments(runtime, sides, NO_PAIRS if aligned else outline.left_out),
        methods=methods,
        marginals=stated and outline.weights(stated),
        has_dictionary=pairs is not None,
        unsupervised=unsupervised,
        blind=blind,
        partial=partial,
    )
    answer = _ask(runtime, question, (source, target))
    report: dict[str, Any] = {"normalize": steps}
    if answer.facts.get("unrelated"):
        warn_about_data(
            "the two sides seem to share no space, so matches will be random: map them with "
            "--train or --unsupervised, or put several languages into one space with `align`",
            "nearest pairs are no nearer than after mirroring one side at random",
        )
    if not aligned:
        report["mapping"] = {"seed": "identical spellings" if pairs is None else "dictionary"}
        report["mapping"] |= {"seed_pairs": len(seed), **answer.facts}
        _note_if_poor(answer.facts)

    verdicts = answer.verdicts
    settings = [
        v.choice.settings(each, answer.contrast) for v, each in zip(verdicts, methods, strict=True)
    ]
    ranked = any(verdict.choice.by_rank for verdict in verdicts)
    chosen = marginals.by_rank(*shape) if ranked else stated or marginals.UNIFORM
    report["marginals"] = "rank" if ranked else _name_of(alignment.weighting.marginals, chosen)
    report["tuning"] = {
        each.method: _described(each, verdict, report["marginals"])
        for each, verdict in zip(settings, verdicts, strict=True)
    }
    whole = plain.followed_by(answer.mapping)
    return Prepared(*whole, settings[0], *chosen, report, tuple(settings[1:]), answer.blind)


def nearest(
    runtime: Runtime, metric: Metric, queries: np.ndarray, vectors: np.ndarray, k: int
) -> Nearest:
    """Return each query's ``k`` nearest vectors, by a plain exact search on the workers."""
    distances = DistanceMatrix(runtime, queries, vectors, Settings(method="nn", metric=metric), k=k)
    matches = joined(distances.search(np.zeros(len(vectors)), k))
    return Nearest(matches.indices, -matches.scores)


def _seed(pairs: np.ndarray | None, alike: np.ndarray, seedless: bool) -> np.ndarray:
    if pairs is not None:
        return pairs.astype(np.int64)
    if not seedless and len(alike) < LEAST_ALIKE:
        raise InputError(
            f"only {len(alike)} words are spelt alike on both sides, too few to start from: give "
            "a seed dictionary with --train, --unsupervised to do without, or --aligned if the "
            "vectors share a space already"
        )
    return alike


def _ask(runtime: Runtime, question: Question, sides: Sequence[Rows]) -> Answer:
    """Have one worker decide, on its GPU or on all the cores that the job has on its host."""
    pool = DevicePool(runtime.device, runtime.host_slots() if runtime.device == "cpu" else 1)
    portions = list(map(runtime.supply.portion, sides, question.outline.rows))
    return runtime.gather([runtime.submit(align, question, portions, pool)], "aligning")[0]


def align(question: Question, portions: list[Portion], pool: DevicePool) -> Answer:
    """Read the sample and decide, on a worker."""
    return decide(question, pool.map(Portion.read, portions), pool)


def summed_moments(runtime: Runtime, sides: Sequence[Rows], pairs: np.ndarray) -> Moments:
    """Have the workers sum over pairs, which may be as many as the words."""
    nothing = Moments.zero(sides[0].shape[1], sides[1].shape[1])
    if not len(pairs):
        return nothing
    cores, usual = runtime.on_cores(), [of_usual_length(side) for side in sides]
    runs = slices(len(pairs), _PAIRS_A_TASK)
    portions = (list(map(runtime.supply.portion, sides, pairs[run].T)) for run in runs)
    tasks = (cores.submit(seed_moments, each, usual) for each in portions)
    return sum(cores.in_order(tasks, len(runs), "reading the seed"), nothing)


def seed_moments(portions: list[Portion], usual: Sequence[Callable]) -> Moments:
    """Read paired rows and sum over them, on a worker."""
    return Moments.of_rows(portions[0].read(), portions[1].read(), usual)


def _note_if_poor(facts: dict[str, Any]) -> None:
    precision = facts.get("held_out_nn_precision", {}).get(facts["kind"], 100)
    if precision < POOR_PRECISION:
        warn_about_data(
            "the mapping translates few words that it was not fitted to: try a larger seed",
            f"P@1 {precision:g}% on {facts['held_out_words']:,} held-out words",
        )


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

    def read(side: int, path: Location | None) -> np.ndarray | None:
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
