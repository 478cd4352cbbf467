"""``translate``, which fits a model and writes its lexicon, and ``search``, which reuses one."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, fields
from typing import Any, Literal

import numpy as np

from hnn_dist import Matches, Model, fit, load
from hnn_dist.cli.commands.job import PAGE, Job, print_results
from hnn_dist.cluster.context import CallContext, Context
from hnn_dist.cluster.settings import ClusterOptions
from hnn_dist.errors import InputError
from hnn_dist.io.stored import model_file
from hnn_dist.io.tables.lexicon import LexiconWriter, ParquetLexiconWriter
from hnn_dist.io.tables.vocabulary import TextIds, are_words
from hnn_dist.io.vectors.load import ReadOptions
from hnn_dist.locations import Location
from hnn_dist.metrics.matches import describe_matches
from hnn_dist.metrics.precision import CUTOFFS
from hnn_dist.metrics.search import SearchStatistics
from hnn_dist.options import POSITIVE, option
from hnn_dist.report.matches import match_lines
from hnn_dist.report.pages import translation_page
from hnn_dist.retrieval.dry_run import Outline, is_large, outline, plan
from hnn_dist.retrieval.inputs import (
    FitOptions,
    Inputs,
    Vectors,
    load_inputs,
    load_side,
    load_wanted,
)
from hnn_dist.retrieval.postprocess.processor import PostprocessOptions
from hnn_dist.retrieval.prepare import apply_preset

log = logging.getLogger("hnn_dist")

_USUAL_DIMENSION = 300


def _keywords(*groups: Any) -> dict[str, Any]:
    """Return groups of options as the keyword arguments of the Python API."""
    flat: dict[str, Any] = {}
    for group in groups:
        for each in fields(group):
            value = getattr(group, each.name)
            flat |= {each.name: value} if each.metadata else _keywords(value)
    return flat


def rounded_sweeps(count: float) -> float:
    """Round a count of sweeps over all pairs. A search of some sources is a fraction of one."""
    return int(count) if count == int(count) else round(count, 3)


def input_sizes(inputs: Inputs) -> dict[str, Any]:
    """Return the part of a report that describes the vectors and the test dictionary."""
    gold = inputs.gold
    return {
        "coverage": gold.coverage if gold else None,
        "words_scored": len(gold.rows) if gold else None,
        "sources": inputs.shape[0],
        "targets": inputs.shape[1],
    }


class Lexicon:
    """A lexicon that is being written.

    ``size`` counts its sources and rows, and names its last source, so that a truncated copy can
    be recognised.
    """

    def __init__(
        self, writer: LexiconWriter | ParquetLexiconWriter, sources: Sequence[str]
    ) -> None:
        self._writer, self._sources = writer, sources
        self.size: dict[str, Any] = {"sources": 0, "rows": 0, "last": None}

    def append(self, block: Matches) -> None:
        measures = block.scores, block.probabilities, block.distances, block.confidences
        self._writer.write(block.rows, block.indices, *measures)
        filled = block.indices >= 0
        if len(matched := block.rows[filled.any(axis=1)]):
            self.size["sources"] += len(matched)
            self.size["rows"] += int(filled.sum())
            self.size["last"] = self._sources[matched[-1]]


@dataclass(frozen=True, kw_only=True)
class LexiconOptions:
    """The lexicon that a command writes."""

    top_k: int = option(10, within=POSITIVE, help="Translations to list for each source word.")
    lexicon_format: Literal["tsv", "parquet"] = option(
        "tsv", help="Write lexicon.tsv, or lexicon.parquet, in which integer ids stay integers."
    )

    @property
    def lexicon_name(self) -> str:
        return f"lexicon.{self.lexicon_format}"

    @contextmanager
    def open_lexicon(self, job: Job, model: Model, sources: Sequence[str]) -> Iterator[Lexicon]:
        """Open the job's lexicon."""
        path, words = job.output(self.lexicon_name), (sources, model.target_words)
        as_text = [isinstance(ids, TextIds) for ids in words]
        has_plan, confident = model.has_probabilities, model.has_confidences
        with (
            LexiconWriter(path, *words, has_plan, confident)
            if self.lexicon_format == "tsv"
            else ParquetLexiconWriter(path, *words, has_plan, as_text, confident)
        ) as writer:
            yield Lexicon(writer, sources)


@dataclass(frozen=True, kw_only=True)
class _Paths:
    source: Location = option(positional=True, help="Vectors of the language to translate from.")
    target: Location = option(positional=True, help="Vectors of the language to translate into.")
    out: Location = option(metavar="DIR", help="The folder for the results.")
    train: Location | None = option(
        None,
        metavar="DICT",
        help="The seed dictionary. By default, identically spelt words are the seed.",
    )
    test: Location | None = option(
        None, metavar="DICT", help="A dictionary to measure precision on."
    )
    source_words: Location | None = option(None, help="Names for the rows of a bare source array.")
    target_words: Location | None = option(None, help="Names for the rows of a bare target array.")


@dataclass(frozen=True, kw_only=True)
class FileOptions(FitOptions, _Paths):
    """Two files of vectors, their dictionaries, and how to match them."""

    def load(self, context: Context, *, on_cluster: bool = True, **corrections: Any) -> Inputs:
        """Read the vectors and the dictionaries, while the cluster starts."""
        words = self.source_words, self.target_words
        given: dict[str, Any] = {"pairs": self.train, "test": self.test, "words": words}
        return load_inputs(
            context, self, self.source, self.target, **given | corrections, on_cluster=on_cluster
        )

    def fit_keywords(self) -> dict[str, Any]:
        """Return the options that ``fit`` needs once the inputs are read."""
        groups = _keywords(self.retrieval, self.alignment, self.cluster)
        return {"aligned": self.aligned, "unsupervised": self.unsupervised, **groups}

    def plan(self, k: int, *other_files: Location | None) -> dict[str, Any]:
        """Describe the run, with no cluster. Only the first rows of a large input are read."""
        files = (self.source, self.target, self.train, self.test, *other_files)
        missing = [str(path) for path in files if path and not path.exists()]
        if missing and (words := self.reading.max_words):
            log.warning("%s does not exist; planning for --max-words vectors", missing[0])
            sides = [Outline.of(np.broadcast_to(np.float32(1), (words, _USUAL_DIMENSION)))] * 2
        elif not missing and (is_large(self.source) or is_large(self.target)):
            named = (self.source, self.source_words), (self.target, self.target_words)
            sides = [outline(path, self.reading, names) for path, names in named]
        else:
            with CallContext("forecast", self) as context:
                inputs = self.load(context, on_cluster=False)
            sides = [Outline.of(inputs.source.rows), Outline.of(inputs.target.rows)]
        settings = apply_preset(self.alignment, self.retrieval)[1].resolve()
        described = plan(sides[0], sides[1], settings, self.cluster, k)
        return ({"missing": missing} if missing else {}) | described


@dataclass(frozen=True, kw_only=True)
class TranslateCommand(LexiconOptions, FileOptions):
    """Induce a dictionary from the vectors in SOURCE to those in TARGET.

    Writes lexicon.tsv, model.h5, report.json and report.html. Running an interrupted command again
    resumes it.

    Example:
      hnn-dist translate en.vec de.vec --train train.txt --test test.txt --out en-de
    """

    words: Location | None = option(
        None, help="List translations for these words only. All words still shape the bias."
    )
    postprocess: PostprocessOptions = field(default_factory=PostprocessOptions)
    pin: tuple[Location, ...] = option(
        (), metavar="DICT", help="Pairs that are always listed first. They also join the seed."
    )
    reject: tuple[Location, ...] = option(
        (), metavar="DICT", help="Pairs that are never listed, nor learnt from."
    )

    def run(self) -> None:
        with Job("translate", self, PAGE, self.lexicon_name, model_file.FILE_NAME) as job:
            inputs = self.load(job, pins=self.pin, rejects=self.reject)
            wanted = load_wanted(self.words, inputs.source.vocabulary) if self.words else None
            file = job.output(model_file.FILE_NAME)
            model = fit(
                inputs.source,
                inputs.target,
                pairs=inputs.seed,
                pin=inputs.pins,
                reject=inputs.rejects,
                k=max(self.top_k, *CUTOFFS),
                file=file,
                context=job,
                **self.fit_keywords(),
                **_keywords(self.postprocess),
            )
            results = self._write_lexicon(job, model, inputs, wanted)
            with job.stage("write"):
                model.save(file)  # its vectors were written in the background
            report = job.finish(results, translation_page)
        print_results(report, _summary(report))

    def forecast(self) -> dict[str, Any]:
        return self.plan(max(self.top_k, *CUTOFFS), self.words)

    def _write_lexicon(
        self, job: Job, model: Model, inputs: Inputs, wanted: np.ndarray | None
    ) -> dict[str, Any]:
        """Stream the lists of all sources, or of the ``wanted`` rows, to the lexicon, and report.

        The same search scores the test words, which come after the wanted ones and are not written.
        """
        gold, rows = inputs.gold, wanted
        if gold and wanted is not None:
            rows = np.concatenate([wanted, np.setdiff1d(gold.rows, wanted)])
        depth = max(self.top_k, *CUTOFFS) if gold else self.top_k
        listed = unwritten = inputs.shape[0] if wanted is None else len(wanted)
        tally = SearchStatistics(inputs.shape, gold, wanted, zero_targets=len(model.zero_targets))
        (measure, _), values = self._measure(model), np.zeros(inputs.shape[0])
        with (
            job.stage("search"),
            self.open_lexicon(job, model, model.source_words) as lexicon,
        ):
            for block in model.iter_matches(k=depth, rows=rows, context=job):
                tally.add(block.rows, block.indices[:, :depth], block.confidences)
                values[block.rows] = getattr(block, f"{measure}s")[:, 0]
                shown = model.truncate(block.head(unwritten, block.indices.shape[1]), self.top_k)
                unwritten -= len(shown.rows)
                with job.stage("write"):
                    lexicon.append(shown)
            matches = self._matches(job, model, tally.first, values, wanted)

        measured = tally.describe(model.settings["method"], *inputs.words)
        # Known matches of records say nothing of those with no partner, so they predict nothing.
        predicts = "calibration" in model.postprocessing and all(map(are_words, inputs.words))
        if measured["calibration"] and not predicts:
            measured["calibration"]["expected"] = None
        fitted = model.report
        del fitted["solve_seconds"]  # the job reports the seconds of every stage
        return {
            "precision": measured["precision"],
            **input_sizes(inputs),
            "listed": listed,
            "lexicon": lexicon.size,
            "matches": matches,
            **fitted,
            "sweeps": rounded_sweeps(fitted["sweeps"]),
            **measured,
            "settings": dict(model.settings),
        }

    def _measure(self, model: Model) -> tuple[str, float | None]:
        """Return the column of the lexicon by which matches are judged, and its threshold."""
        if isinstance(distance := self.postprocess.no_match, float):
            return "distance", distance
        cut = model.report["no_match"]
        return ("confidence", cut["least_confidence"]) if cut else ("score", None)

    def _matches(
        self,
        job: Job,
        model: Model,
        first: np.ndarray,
        values: np.ndarray,
        wanted: np.ndarray | None,
    ) -> dict[str, Any] | None:
        """Describe the ``first`` choices and their ``values``, unless they translate words."""
        ids = model.source_words, model.target_words
        selective = {"no_match", "one_to_one"}.intersection(model.postprocessing)
        if not selective and all(map(are_words, ids)):
            return None
        rows = np.arange(len(first)) if wanted is None else np.unique(wanted)
        pairs, values = np.column_stack([rows, first[rows]]), values[rows]
        (measure, threshold), left = self._measure(model), pairs[:, 1] < 0
        if selective and left.any():
            best = model.candidates(rows=rows[left], context=job)
            pairs[left, 1], values[left] = best.indices[:, 0], getattr(best, f"{measure}s")[:, 0]
        return describe_matches(pairs, ~left, values, ids, measure=measure, threshold=threshold)


def _summary(report: dict[str, Any]) -> str:
    """Return the main facts of a report as a few lines."""
    method, unit = report["settings"]["method"].upper(), "rows" if report["matches"] else "words"
    lines = [
        f"{method} on {report['sources']:,} x {report['targets']:,} {unit}, "
        f"{report['seconds']['total']:.1f} s"
    ]
    if report["marginal_error"] is not None:
        verdict = "converged" if report["converged"] else "NOT CONVERGED"
        lines.append(
            f"{verdict} after {report['passes']} passes, "
            f"marginal error {report['marginal_error']:.2g}"
        )
    if check := report["approximation"]:
        lines.append(
            "approximate: an exact run would have the same first choice for about "
            f"{check['agreement']:.1%} of the sources (estimated from {check['checked']:,})"
        )
    if report["matches"]:
        lines += match_lines(report)
    elif (sources := report["lexicon"]["sources"]) < report["listed"]:
        lines.append(f"{sources:,} of {report['listed']:,} sources have a match")
    if report["precision"]:
        lines.append("  ".join(f"P@{k} {value:.2f}" for k, value in report["precision"].items()))
        lines.append(f"coverage {report['coverage']:.1%}, {report['words_scored']:,} words scored")
    return "\n".join(lines)


@dataclass(frozen=True, kw_only=True)
class SearchCommand(LexiconOptions):
    """Translate VECTORS with a fitted MODEL. Nothing is fitted again.

    VECTORS are raw, like those that `translate` was given. Without them, the model's own sources
    are listed. Writes lexicon.tsv, and model.h5 if --reverse or --add-targets changes the model.

    Example:
      hnn-dist search en-de new.vec --out new-words
    """

    model: Location = option(positional=True, help="A folder from `translate`, or a model file.")
    vectors: Location | None = option(None, positional=True, help="New sources.")
    out: Location = option(metavar="DIR", help="The folder for the results.")
    reverse: bool = option(False, help="First turn the model round: its targets become sources.")
    add_targets: Location | None = option(
        None, metavar="VECTORS", help="Further targets. Each gets a bias from the fitted sources."
    )
    source_words: Location | None = option(None, help="Names for the rows of bare VECTORS.")
    target_words: Location | None = option(None, help="Names for the rows of bare new targets.")
    reading: ReadOptions = field(default_factory=ReadOptions)
    cluster: ClusterOptions = field(default_factory=ClusterOptions)

    def __post_init__(self) -> None:
        if self.source_words and not self.vectors:
            raise InputError("--source-words names the rows of VECTORS: give those too")
        if self.target_words and not self.add_targets:
            raise InputError("--target-words names the rows of --add-targets: give those too")

    def run(self) -> None:
        changed = [model_file.FILE_NAME] if self.reverse or self.add_targets else []
        with Job("search", self, self.lexicon_name, *changed) as job:
            job.start(self.cluster)
            model = self._model(job)
            queries, names = None, None
            if path := self.vectors:
                queries, names = self._read(job, model, "source", path, self.source_words)
            sources = queries.words if queries else model.source_words
            with (
                job.stage("search"),
                self.open_lexicon(job, model, sources) as lexicon,
            ):
                for block in model.iter_matches(queries, k=self.top_k, words=names, context=job):
                    lexicon.append(block)
            if changed:
                with job.stage("write"):
                    model.save(job.output(model_file.FILE_NAME))
            model.require_current()
            sizes = {"sources": len(sources), "targets": len(model.bias), "lexicon": lexicon.size}
            report = job.finish({"method": model.settings["method"], **sizes})
        matched = lexicon.size["sources"]
        print_results(report, f"{matched:,} of {len(sources):,} sources have a match")

    def _model(self, job: Job) -> Model:
        """Open the model, and reverse or extend it as the options say."""
        with job.stage("load"):
            model = load(self.model, mmap=True)
        if not isinstance(model, Model):
            raise InputError(
                f"{self.model} is not a retrieval model: use the output of `translate`"
            )
        job.connect(self.cluster)
        with job.stage("solve"):
            if self.reverse:
                model = model.reversed(context=job)
            if path := self.add_targets:
                targets, names = self._read(job, model, "target", path, self.target_words)
                model = model.with_targets(targets, names, context=job)
        return model

    def _read(
        self, job: Job, model: Model, side: str, path: Location, names: Location | None
    ) -> tuple[Vectors, Sequence[str] | None]:
        """Return new vectors and their ids, or None for ids that only number the rows."""
        with job.stage("load"):
            metric = model.settings["metric"]
            vectors = load_side(job, side, path, names, self.reading, metric, self.cluster)
        numbered = all(word == str(row) for row, word in enumerate(vectors.words))
        return vectors, None if numbered and not isinstance(
            vectors.words, TextIds
        ) else vectors.words
