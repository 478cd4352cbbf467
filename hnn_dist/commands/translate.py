"""``hnn-dist translate``: from two sets of vectors to a ranked dictionary and a saved model."""

from dataclasses import dataclass
from typing import Any, Literal

from hnn_dist.api.retrieval.inputs import Inputs, load_wanted
from hnn_dist.api.retrieval.results import translate
from hnn_dist.commands.files import FileOptions
from hnn_dist.commands.job import Job, print_results
from hnn_dist.evaluation.precision import CUTOFFS
from hnn_dist.formats.stored import model_file
from hnn_dist.formats.tables.lexicon import LexiconWriter
from hnn_dist.formats.tables.lexicon_parquet import ParquetLexiconWriter, require_pyarrow
from hnn_dist.formats.vectors.load import has_text_ids
from hnn_dist.locations import Location
from hnn_dist.options import POSITIVE, option
from hnn_dist.report.retrieval import translation_page


@dataclass(frozen=True, kw_only=True)
class Options(FileOptions):
    """Induce a dictionary from the vectors in SOURCE to those in TARGET.

    Writes lexicon.tsv, model.h5, report.json and report.html. Running an interrupted command again
    resumes it.

    Example:
      hnn-dist translate en.vec de.vec --train train.txt --test test.txt --out en-de
    """

    top_k: int = option(10, within=POSITIVE, help="Translations to list for each source word.")
    words: Location | None = option(
        None, help="List translations for these words only. All words still shape the bias."
    )
    lexicon_format: Literal["tsv", "parquet"] = option(
        "tsv", help="Write lexicon.tsv, or lexicon.parquet, in which integer ids stay integers."
    )

    def __post_init__(self) -> None:
        if self.lexicon_format == "parquet":
            require_pyarrow()


def run(options: Options) -> None:
    with Job("translate", options) as job:
        model_file.require_replaceable(options.out / model_file.FILE_NAME, model_file.FORMAT)
        inputs = options.load(job)
        wanted = load_wanted(options.words, inputs.source.vocabulary) if options.words else None
        with _writer(job, options, inputs) as lexicon:
            results = translate(
                job,
                inputs,
                options,
                k=options.top_k,
                wanted=wanted,
                file=job.output(model_file.FILE_NAME),
                on_block=lambda b: lexicon.write(b.rows, b.indices, b.scores, b.probabilities),
            )
        report = job.finish(results, translation_page)
    print_results(report, _summary(report))


def forecast(options: Options) -> dict[str, Any]:
    return options.forecast(max(options.top_k, *CUTOFFS), wanted=options.words)


def _writer(job: Job, options: Options, inputs: Inputs) -> LexiconWriter | ParquetLexiconWriter:
    path = job.output(f"lexicon.{options.lexicon_format}")
    has_plan = options.retrieval.resolve().has_plan
    if options.lexicon_format == "tsv":
        return LexiconWriter(path, *inputs.words, has_plan)
    sides = (options.source, options.source_words), (options.target, options.target_words)
    as_text = [not names and has_text_ids(file, options.reading) for file, names in sides]
    return ParquetLexiconWriter(path, *inputs.words, has_plan, as_text)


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
    if report["precision"]:
        lines.append("  ".join(f"P@{k} {value:.2f}" for k, value in report["precision"].items()))
        lines.append(f"coverage {report['coverage']:.1%}, {report['words_scored']:,} words scored")
    return "\n".join(lines)
