"""``hnn-dist translate``: from two sets of vectors to a ranked dictionary and a saved model."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hnn_dist.cli.commands.files import (
    FileOptions,
    LexiconOptions,
    input_sizes,
    keywords,
    rounded_sweeps,
)
from hnn_dist.cli.commands.job import PAGE, Job, print_results
from hnn_dist.io.stored import model_file
from hnn_dist.io.vectors.load import has_text_ids
from hnn_dist.locations import Location
from hnn_dist.metrics.precision import CUTOFFS
from hnn_dist.metrics.search import SearchStatistics
from hnn_dist.options import option
from hnn_dist.report.pages import translation_page
from hnn_dist.report.sections import THRESHOLDS
from hnn_dist.retrieval.fit import fit
from hnn_dist.retrieval.inputs import Inputs, load_wanted
from hnn_dist.retrieval.model import Model
from hnn_dist.retrieval.postprocess.processor import PostprocessOptions


@dataclass(frozen=True, kw_only=True)
class Options(LexiconOptions, FileOptions):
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


def run(options: Options) -> None:
    with Job("translate", options, PAGE, options.lexicon_name, model_file.FILE_NAME) as job:
        inputs = options.load(job, pins=options.pin, rejects=options.reject)
        wanted = load_wanted(options.words, inputs.source.vocabulary) if options.words else None
        file = job.output(model_file.FILE_NAME)
        model = fit(
            inputs.source,
            inputs.target,
            pairs=inputs.seed,
            pin=inputs.pins,
            reject=inputs.rejects,
            k=max(options.top_k, *CUTOFFS),
            file=file,
            context=job,
            **options.fit_keywords(),
            **keywords(options.postprocess),
        )
        results = _write_lexicon(job, options, model, inputs, wanted)
        with job.stage("write"):
            model.save(file)  # its vectors were written in the background
        report = job.finish(results, translation_page)
    print_results(report, _summary(report))


def forecast(options: Options) -> dict[str, Any]:
    return options.forecast(max(options.top_k, *CUTOFFS), options.words)


def _write_lexicon(
    job: Job, options: Options, model: Model, inputs: Inputs, wanted: np.ndarray | None
) -> dict[str, Any]:
    """Stream the lists of all sources, or of the ``wanted`` rows, to the lexicon, and report.

    The same search scores the test words, which come after the wanted ones and are not written.
    """
    gold, rows = inputs.gold, wanted
    if gold and wanted is not None:
        rows = np.concatenate([wanted, np.setdiff1d(gold.rows, wanted)])
    depth = max(options.top_k, *CUTOFFS) if gold else options.top_k
    listed = unwritten = inputs.shape[0] if wanted is None else len(wanted)
    tally = SearchStatistics(inputs.shape, gold, wanted)
    sides = (options.source, options.source_words), (options.target, options.target_words)
    as_text = (not names and has_text_ids(file, options.reading) for file, names in sides)
    with (
        job.stage("search"),
        options.open_lexicon(job, model, model.source_words, as_text) as lexicon,
    ):
        for block in model.iter_matches(k=depth, rows=rows, context=job):
            tally.add(block.rows, block.indices[:, :depth], block.confidences)
            shown = model.truncate(block.head(unwritten, block.indices.shape[1]), options.top_k)
            unwritten -= len(shown.rows)
            with job.stage("write"):
                lexicon.append(shown)

    measured = tally.describe(model.settings["method"], *inputs.words)
    if measured["calibration"] and "calibration" not in model.postprocessing:
        measured["calibration"]["expected"] = None
    fitted = model.report
    del fitted["solve_seconds"]  # the job reports the seconds of every stage
    return {
        "precision": gold.precision(tally.lists(gold.rows)) if gold else None,
        **input_sizes(inputs),
        "listed": listed,
        "lexicon": lexicon.size,
        **fitted,
        "sweeps": rounded_sweeps(fitted["sweeps"]),
        **measured,
        "settings": dict(model.settings),
    }


def _summary(report: dict[str, Any]) -> str:
    """Return the main facts of a report as a few lines."""
    method = report["settings"]["method"].upper()
    lines = [
        f"{method} on {report['sources']:,} x {report['targets']:,} words, "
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
    if (sources := report["lexicon"]["sources"]) < report["listed"]:
        lines.append(f"{sources:,} of {report['listed']:,} sources have a match")
    if cut := report["no_match"]:
        lines.append(f"the threshold of no match is {THRESHOLDS[cut['threshold_from']]}")
    if report["precision"]:
        lines.append("  ".join(f"P@{k} {value:.2f}" for k, value in report["precision"].items()))
        lines.append(f"coverage {report['coverage']:.1%}, {report['words_scored']:,} words scored")
    return "\n".join(lines)
