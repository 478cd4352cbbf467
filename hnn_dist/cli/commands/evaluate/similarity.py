"""``hnn-dist evaluate similarity``."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hnn_dist.cli.commands.evaluate import models
from hnn_dist.cli.commands.job import PAGE, Job, print_results
from hnn_dist.data_warnings import warn_about_data
from hnn_dist.errors import InputError
from hnn_dist.io.corpus import Labelled
from hnn_dist.io.tables.dictionary import read_similarities
from hnn_dist.io.vectors.load import ReadOptions
from hnn_dist.locations import Location
from hnn_dist.metrics.similarity import compare_models, covered, score_set
from hnn_dist.options import option
from hnn_dist.report.evaluation import similarity_page


@dataclass(frozen=True, kw_only=True)
class Options:
    """Correlate the cosines of word pairs with the ratings in similarity SETS.

    A set has two words and a score on each line. Several models are compared by a paired
    permutation test over the sets.

    Example:
      hnn-dist evaluate similarity simlex.txt men.txt --vectors LSA=a/en.vec --vectors TI=b/en.vec
      hnn-dist evaluate similarity en-es.txt --vectors run/en.vec,run/es.vec
    """

    sets: tuple[Location, ...] = option(positional=True, help="The similarity sets.")
    vectors: tuple[Labelled, ...] = option(
        parse=models.parse_model,
        metavar="[NAME=]FILE[,FILE]",
        help="A model; repeat to compare. With two files the sets are cross-lingual, and each "
        "pair's second word is looked up in the second.",
    )
    common: bool = option(False, help="Score only the pairs that every model has vectors for.")
    out: Location | None = option(
        None, metavar="DIR", help="Also write report.json and report.html."
    )
    reading: ReadOptions = field(default_factory=ReadOptions)


def run(options: Options) -> None:
    paths = models.by_short_name(options.sets, "SETS")
    models.require_distinct([model.label for model in options.vectors], "--vectors")
    with Job("evaluate similarity", options, PAGE) as job:
        with job.stage("load"):
            sets = {name: read_similarities(path) for name, path in paths.items()}
            loaded = {m.label: models.load_model(m, options.reading) for m in options.vectors}
        results: dict[str, Any] = {}
        for name, entries in sets.items():
            among = not options.common or np.all([covered(entries, *s) for s in loaded.values()], 0)
            results[name] = {m: score_set(entries, *sides, among) for m, sides in loaded.items()}
            if unscored := [m for m, each in results[name].items() if each["spearman"] is None]:
                kind = "sets that a model cannot score, for lack of words, were not averaged"
                warn_about_data(kind, f"{name} with {unscored[0]}")
        if all(each["spearman"] is None for row in results.values() for each in row.values()):
            raise InputError(
                f"too few pairs of {options.sets[0]} have vectors to give a correlation: check the "
                "languages, their order and --max-words"
            )
        report = {"sets": results, **compare_models(results)}
        report = job.finish(report, similarity_page)
    print_results(report, similarity_page(report))
