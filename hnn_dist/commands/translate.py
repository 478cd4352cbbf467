"""``hnn-dist translate``: from two sets of vectors to a ranked dictionary and a saved model."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from hnn_dist.api.retrieval.forecast import plan as plan
from hnn_dist.api.retrieval.induce import open_distances, open_space, solve
from hnn_dist.api.retrieval.inputs import InductionOptions, Inputs, load_inputs, load_wanted
from hnn_dist.commands.job import Job
from hnn_dist.commands.pages import finish_with_page
from hnn_dist.evaluation.precision import CUTOFFS
from hnn_dist.evaluation.tally import Tally
from hnn_dist.formats.stored import model_file
from hnn_dist.formats.tables.lexicon import LexiconWriter
from hnn_dist.operators.distance.matrix import DistanceMatrix
from hnn_dist.options import POSITIVE, option
from hnn_dist.report.retrieval import translation_page


@dataclass(frozen=True, kw_only=True)
class Options(InductionOptions):
    """Induce a dictionary from the vectors in SOURCE to those in TARGET.

    Writes lexicon.tsv, model.h5, report.json and report.html. Running an interrupted command again
    resumes it.

    Example:
      hnn-dist translate en.vec de.vec --train train.txt --test test.txt --out en-de
    """

    top_k: int = option(10, within=POSITIVE, help="Translations to list for each source word.")
    words: Path | None = option(
        None, help="List translations for these words only. All words still shape the bias."
    )


def run(options: Options) -> None:
    report = translate(options)
    print(summary(report))
    print(f"wrote {', '.join(report['files'])} to {options.out}")


def translate(options: Options) -> dict[str, Any]:
    """Do the whole job, and return its report."""
    with Job("translate", options, options.out) as job:
        with job.stage("load"):
            inputs = load_inputs(options)
            wanted = None
            if options.words:
                wanted = load_wanted(options.words, inputs.vocabulary)
        model = job.output(model_file.FILE_NAME)
        space = open_space(job, options, inputs, model)
        settings = space.prepared.settings
        distances = open_distances(job, space, settings, max(options.top_k, *CUTOFFS))
        solution = solve(job, space, distances)
        with job.stage("search"):
            tally = _write_lexicon(job, inputs, distances, solution.bias, options.top_k, wanted)
            approximation = distances.check(solution.bias)
        with job.stage("write"):
            model_file.write_solution(model, solution.bias, asdict(settings), solution.facts())
        gold = inputs.gold
        report = {
            "precision": gold.precision(tally.lists(gold.rows)) if gold else None,
            "coverage": gold.coverage if gold else None,
            "words_scored": len(gold.rows) if gold else None,
            **solution.facts(),
            "sources": distances.shape[0],
            "targets": distances.shape[1],
            "approximation": approximation,
            "alignment": space.prepared.report,
            "matrix": distances.describe(),
            **tally.describe(settings.method, inputs.source.words, inputs.target.words),
            "settings": asdict(settings),
        }
        return finish_with_page(job, report, translation_page)


def _write_lexicon(
    job: Job,
    inputs: Inputs,
    distances: DistanceMatrix,
    bias: np.ndarray,
    k: int,
    wanted: np.ndarray | None,
) -> Tally:
    """Stream the search to the lexicon. Return what the report needs of it."""
    test_rows = inputs.gold.rows if inputs.gold else np.empty(0, np.int64)
    depth = min(max(k, *CUTOFFS) if inputs.gold else k, distances.shape[1])
    rows = None if wanted is None else np.concatenate([wanted, np.setdiff1d(test_rows, wanted)])
    left = distances.shape[0] if wanted is None else len(wanted)
    tally = Tally(distances.shape, inputs.gold, wanted)
    words = inputs.source.words, inputs.target.words
    with LexiconWriter(job.output("lexicon.tsv"), *words, distances.settings.has_plan) as lexicon:
        for block in distances.search(bias, depth, rows=rows):
            tally.add(block.rows, block.indices)
            listed = block.head(left, k)
            left -= len(listed.rows)
            with job.stage("write"):
                lexicon.write(listed.rows, listed.indices, listed.scores, listed.probabilities)
    return tally


def summary(report: dict[str, Any]) -> str:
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
            f"approximate: an exact search has the same first choice for {check['agreement']:.1%} "
            f"of {check['checked']:,} sampled words"
        )
    if report["precision"]:
        lines.append("  ".join(f"P@{k} {value:.2f}" for k, value in report["precision"].items()))
        lines.append(f"coverage {report['coverage']:.1%}, {report['words_scored']:,} words scored")
    return "\n".join(lines)
