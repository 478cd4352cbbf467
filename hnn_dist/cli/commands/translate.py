"""``hnn-dist translate``: from two sets of vectors to a ranked dictionary and a saved model."""

from dataclasses import dataclass, field
from typing import Any

from hnn_dist.cli.commands.files import FileOptions, LexiconOptions
from hnn_dist.cli.commands.job import PAGE, Job, print_results
from hnn_dist.io.stored import model_file
from hnn_dist.io.vectors.load import has_text_ids
from hnn_dist.locations import Location
from hnn_dist.metrics.precision import CUTOFFS
from hnn_dist.options import option
from hnn_dist.report.confidence import THRESHOLDS
from hnn_dist.report.retrieval import translation_page
from hnn_dist.retrieval.inputs import load_wanted
from hnn_dist.retrieval.postprocess.listing import ListingOptions
from hnn_dist.retrieval.results import translate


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
    rules: ListingOptions = field(default_factory=ListingOptions)


def run(options: Options) -> None:
    with Job("translate", options, PAGE, options.lexicon_name, model_file.FILE_NAME) as job:
        inputs = options.load(job, pins=options.rules.pin, rejects=options.rules.reject)
        wanted = load_wanted(options.words, inputs.source.vocabulary) if options.words else None
        sides = (options.source, options.source_words), (options.target, options.target_words)
        as_text = (not names and has_text_ids(file, options.reading) for file, names in sides)
        measures = options.retrieval.resolve().has_plan, options.rules.with_confidence
        with options.writing(job, inputs.words, *measures, as_text) as write:
            results = translate(
                job,
                inputs,
                options,
                options.rules,
                k=options.top_k,
                wanted=wanted,
                file=job.output(model_file.FILE_NAME),
                on_block=write,
            )
        report = job.finish(results, translation_page)
    print_results(report, _summary(report))


def forecast(options: Options) -> dict[str, Any]:
    k, rated = max(options.top_k, *CUTOFFS), options.rules.with_confidence
    return options.forecast(k, wanted=options.words, rated=rated)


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
