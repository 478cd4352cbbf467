"""``hnn-dist evaluate parsing``."""

import logging
from collections import namedtuple
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path

import numpy as np

from hnn_dist.cli.commands.evaluate import models
from hnn_dist.cli.commands.job import PAGE, Job, print_results
from hnn_dist.cluster.settings import ClusterOptions
from hnn_dist.data_warnings import warn_about_data
from hnn_dist.errors import InputError
from hnn_dist.io.cache import entry_name
from hnn_dist.io.corpus import Labelled
from hnn_dist.io.vectors.load import ReadOptions
from hnn_dist.locations import Location
from hnn_dist.options import POSITIVE, option
from hnn_dist.report.elements import Cell, Listing, Page, Report, Section
from jobs.papers.parsing.parser import Examples, Tokens, attachment_scores, parse, train
from jobs.papers.parsing.treebank import read_treebank

log = logging.getLogger("hnn_dist")

CONTROL = "no vectors"

Run = tuple[str, int]
Vectors = dict[str, list[np.ndarray]]
"""Each model's vectors for the training treebank, the tests, then any ``--dev``."""

# How the identity of a stored checkpoint spells a model.
Named = namedtuple("Named", "name paths")


@dataclass(frozen=True, kw_only=True)
class Options:
    """Train a dependency parser in one language on frozen word vectors, and test it in another.

    Treebanks are CoNLL-U, and their words and parts of speech are taken as given. A control with
    no word vectors always runs. An interrupted command keeps the parsers that it has scored.

    Example:
      hnn-dist evaluate parsing --train en.conllu --test es.conllu --vectors en.vec,es.vec --out las
    """

    train: Location = option(help="The treebank to learn from.")
    test: tuple[Location, ...] = option(help="A treebank of the second language; may be repeated.")
    dev: Location | None = option(None, help="A treebank of the first language, scored as well.")
    vectors: tuple[Labelled, ...] = option(
        (),
        parse=models.parse_model,
        metavar="[NAME=]FILE[,FILE]",
        help="A model's vectors for the first and the second language; repeat to compare.",
    )
    seeds: int = option(3, within=POSITIVE, help="Parsers to train for each model.")
    epochs: int = option(4, within=POSITIVE, help="Passes over the training treebank.")
    out: Location = option(metavar="DIR", help="The folder for report.json and report.html.")
    reading: ReadOptions = field(default_factory=ReadOptions)
    cluster: ClusterOptions = field(default_factory=ClusterOptions)


@dataclass(frozen=True)
class _Scores:
    """LAS and UAS of one trained parser, on each treebank in turn."""

    las: np.ndarray
    uas: np.ndarray


def run(options: Options) -> None:
    paths = models.by_short_name([*options.test, *filter(None, [options.dev])], "--test and --dev")
    models.require_distinct([CONTROL, *(model.label for model in options.vectors)], "--vectors")
    with Job("evaluate parsing", options, PAGE) as job:
        with job.stage("load"):
            treebanks = {name: read_treebank(path) for name, path in paths.items()}
            examples = _examples(options.train)
            tests = [Tokens(each, examples.tokens.sentences) for each in treebanks.values()]
            vectors = _vectors(options, [examples.tokens, *tests])
        with job.stage("train"):
            scores = _run_all(job, options, examples, tests, vectors)
        words = {name: sum(len(s.forms) for s in each) for name, each in treebanks.items()}
        report: dict = {"words": words, "models": {model: {} for model in vectors}}
        for model, (i, name) in product(vectors, enumerate(paths)):
            runs, rows = [scores[model, seed] for seed in range(options.seeds)], tests[i].words
            report["models"][model][name] = {
                "las": [each.las[i] for each in runs],
                "uas": [each.uas[i] for each in runs],
                "coverage": np.mean(vectors[model][i + 1][rows[rows > 0]].any(axis=1)),
            }
        report = job.finish(report, parsing_page)
    print_results(report, parsing_page(report))


def _examples(path: Location) -> Examples:
    sentences = read_treebank(path)
    examples = Examples(sentences)
    usable = len(np.unique(examples.sentences))
    if not usable:
        raise InputError(f"{path} has no projective tree with one root: train on another treebank")
    if usable < len(sentences):
        kind = "trees that are not projective, or have several roots, were not trained on"
        warn_about_data(kind, str(path), len(sentences) - usable)
    return examples


def _vectors(options: Options, treebanks: list[Tokens]) -> Vectors:
    vectors = {CONTROL: [np.zeros((len(each.spellings) + 1, 0), np.float32) for each in treebanks]}
    paths = [options.train, *options.test, options.dev]
    for model in options.vectors:
        first, second = models.load_model(model, options.reading)
        sides = [first, *[second] * len(options.test), first]
        for side, tokens, path in zip(sides, treebanks, paths, strict=False):
            if not (rows := side.lookup(tokens.spellings)).any():
                raise InputError(
                    f"{model.label} has a vector for no word of {path}: check the languages and "
                    "their order"
                )
            vectors.setdefault(model.label, []).append(np.pad(rows, ((1, 0), (0, 0))))
    return vectors


def _run_all(
    job: Job, options: Options, examples: Examples, tests: list[Tokens], vectors: Vectors
) -> dict[Run, _Scores]:
    """Score a parser for each model and seed, each as one task, unless an earlier run has."""
    named = tuple(Named(model.label, model.paths) for model in options.vectors)
    files = [options.train, *options.test, *filter(None, [options.dev])]
    files += [path for model in named for path in model.paths]
    identity = entry_name(files, (named, options.dev, options.epochs, options.reading))
    checkpoints = {
        (model, seed): job.checkpoint(f"parser-{number}-{seed}", identity)
        for seed in range(options.seeds)
        for number, model in enumerate(vectors)
    }
    scores = {each: saved for each, kept in checkpoints.items() if (saved := kept.load(_Scores))}
    runs = [each for each in checkpoints if each not in scores]
    runtime = job.connect(options.cluster)
    shared = map(runtime.share, (examples, tests, vectors))
    results = runtime.stream(_train_and_score, runs, *shared, options.epochs, label="parsers")
    for each, result in zip(runs, results, strict=True):
        log.info("scored the parser with %s, seed %d", *each)
        checkpoints[each].save(result)
        scores[each] = result
    return scores


def _train_and_score(
    run: Run, examples: Examples, tests: list[Tokens], vectors: Vectors, epochs: int
) -> _Scores:
    model, seed = run
    weights = train(examples, vectors[model][0], epochs=epochs, seed=seed)
    pairs = zip(tests, vectors[model][1:], strict=True)
    found = [attachment_scores(each.sentences, parse(weights, each, rows)) for each, rows in pairs]
    return _Scores(*np.transpose(found))


def parsing_page(report: Report) -> Page:
    tables = []
    for treebank, words in report["words"].items():
        results = {name: each[treebank] for name, each in report["models"].items()}
        best = {m: max(np.mean(each[m]) for each in results.values()) for m in ("las", "uas")}
        rows = [
            {"Vectors": name}
            | {m.upper(): Cell(_spread(each[m]), np.mean(each[m]) == best[m]) for m in best}
            | {"Words with a vector": f"{each['coverage']:.1%}"}
            for name, each in results.items()
        ]
        tables.append(Listing(f"{treebank}, {words:,} words", rows))
    seeds = report["settings"]["seeds"]
    text = f"Mean and standard deviation over {seeds} seeds, punctuation included." * (seeds > 1)
    subtitle = f"Trained on {Path(report['settings']['train']).name}."
    return Page("Dependency parsing", subtitle, [Section("Attachment scores", tables, text)])


def _spread(values: Sequence[float]) -> str:
    deviation = f" ± {np.std(values, ddof=1):.2f}" if len(values) > 1 else ""
    return f"{np.mean(values):.2f}{deviation}"
