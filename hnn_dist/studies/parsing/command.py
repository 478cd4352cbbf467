"""``hnn-dist evaluate parsing``."""

import logging
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from hnn_dist.commands.evaluate.models import (
    Named,
    load_model,
    parse_named,
    require_distinct,
    short_names,
)
from hnn_dist.commands.job import Job, print_results
from hnn_dist.errors import InputError
from hnn_dist.evaluation.similarity import WordVectors
from hnn_dist.formats.io.cache import entry_name
from hnn_dist.formats.vectors.load import ReadOptions
from hnn_dist.notes import note
from hnn_dist.options import POSITIVE, option
from hnn_dist.report.evaluation import parsing_page
from hnn_dist.runtime.settings import ClusterOptions
from hnn_dist.studies.parsing.parser import Examples, Tokens, attachment_scores, parse, train
from hnn_dist.studies.parsing.treebank import read_treebank

log = logging.getLogger("hnn_dist")

CONTROL = "no vectors"

Run = tuple[str, int]
Tables = dict[str, list[np.ndarray]]


@dataclass(frozen=True, kw_only=True)
class Options:
    """Train a dependency parser in one language on frozen word vectors, and test it in another.

    Treebanks are CoNLL-U, and their words and parts of speech are taken as given. A control with
    no word vectors always runs. An interrupted command keeps the parsers that it has scored.

    Example:
      hnn-dist evaluate parsing --train en.conllu --test es.conllu --vectors en.vec,es.vec --out las
    """

    train: Path = option(help="The treebank to learn from.")
    test: tuple[Path, ...] = option(help="A treebank of the second language; may be repeated.")
    dev: Path | None = option(None, help="A treebank of the first language, scored as well.")
    vectors: tuple[Named, ...] = option(
        (),
        parse=parse_named,
        metavar="[NAME=]FILE[,FILE]",
        help="A model's vectors for the first and the second language; repeat to compare.",
    )
    seeds: int = option(3, within=POSITIVE, help="Parsers to train for each model.")
    epochs: int = option(4, within=POSITIVE, help="Passes over the training treebank.")
    out: Path = option(metavar="DIR", help="The folder for report.json and report.html.")
    reading: ReadOptions = field(default_factory=ReadOptions)
    cluster: ClusterOptions = field(default_factory=ClusterOptions)


@dataclass(frozen=True)
class _Scores:
    """LAS and UAS of one trained parser, on each treebank in turn."""

    las: np.ndarray
    uas: np.ndarray


def run(options: Options) -> None:
    paths = [*options.test, *filter(None, [options.dev])]
    names = short_names(paths)
    require_distinct(names, "--test and --dev")
    require_distinct([CONTROL, *(model.name for model in options.vectors)], "--vectors")
    with Job("evaluate parsing", options) as job:
        with job.stage("load"):
            treebanks = [read_treebank(path) for path in paths]
            examples = _examples(options.train, job)
            tests = [Tokens(sentences, examples.inventory) for sentences in treebanks]
            tables = _vector_tables(options, job, [examples.tokens, *tests])
        with job.stage("train"):
            scores = _run_all(job, options, examples, tests, tables)
        models = {}
        for model, vectors in tables.items():
            runs = [scores[model, seed] for seed in range(options.seeds)]
            models[model] = dict(zip(names, _summaries(runs, tests, vectors[1:]), strict=True))
        words = [sum(len(sentence.forms) for sentence in each) for each in treebanks]
        report = {"words": dict(zip(names, words, strict=True)), "models": models}
        report = job.finish(report, parsing_page)
    print_results(report, parsing_page(report))


def _examples(path: Path, job: Job) -> Examples:
    sentences = read_treebank(path)
    examples = Examples.of(sentences)
    usable = len(np.unique(examples.sentences))
    if not usable:
        raise InputError(f"{path} has no projective tree with one root: train on another treebank")
    if usable < len(sentences):
        kind = "trees that are not projective, or have several roots, were not trained on"
        note(kind, str(path), len(sentences) - usable)
    return examples


def _vector_tables(options: Options, job: Job, treebanks: list[Tokens]) -> Tables:
    """Return each model's vectors for the training treebank, the tests, then any ``--dev``."""
    tables = {CONTROL: [np.zeros((len(each.spellings) + 1, 0), np.float32) for each in treebanks]}
    paths = [options.train, *options.test, options.dev]
    for model in options.vectors:
        first, second = load_model(model, options.reading)
        sides = [first, *[second] * len(options.test), first]
        tables[model.name] = [
            _table(side, tokens, f"{model.name} has a vector for no word of {path}")
            for side, tokens, path in zip(sides, treebanks, paths, strict=False)
        ]
    return tables


def _table(vectors: WordVectors, tokens: Tokens, complaint: str) -> np.ndarray:
    rows = vectors.lookup(tokens.spellings)
    if not rows.any():
        raise InputError(f"{complaint}: check the languages and their order")
    return np.pad(rows, ((1, 0), (0, 0)))


def _run_all(
    job: Job, options: Options, examples: Examples, tests: list[Tokens], tables: Tables
) -> dict[Run, _Scores]:
    """Score a parser for each model and seed, each as one task, unless an earlier run has."""
    vectors = (path for model in options.vectors for path in model.paths)
    files = [options.train, *options.test, *filter(None, [options.dev]), *vectors]
    identity = entry_name(files, (options.vectors, options.dev, options.epochs, options.reading))
    checkpoints = {
        (model, seed): job.checkpoint(f"parser-{number}-{seed}", identity)
        for seed in range(options.seeds)
        for number, model in enumerate(tables)
    }
    scores = {each: saved for each, kept in checkpoints.items() if (saved := kept.load(_Scores))}
    runs = [each for each in checkpoints if each not in scores]
    runtime = job.connect(options.cluster)
    shared = map(runtime.share, (examples, tests, tables))
    results = runtime.stream(_train_and_score, runs, *shared, options.epochs, label="parsers")
    for i, result in enumerate(results):
        log.info("scored the parser with %s, seed %d", *runs[i])
        checkpoints[runs[i]].save(result)
        scores[runs[i]] = result
    return scores


def _train_and_score(
    run: Run, examples: Examples, tests: list[Tokens], tables: Tables, epochs: int
) -> _Scores:
    model, seed = run
    weights = train(examples, tables[model][0], epochs=epochs, seed=seed)
    found = [
        attachment_scores(tokens.sentences, parse(weights, examples.inventory, tokens, table))
        for tokens, table in zip(tests, tables[model][1:], strict=True)
    ]
    return _Scores(*np.array([[each["las"], each["uas"]] for each in found]).T)


def _summaries(
    runs: list[_Scores], tests: list[Tokens], tables: list[np.ndarray]
) -> list[dict[str, Any]]:
    """Return, for each treebank, the scores of every seed and the share of words with a vector."""
    return [
        {
            "las": [scores.las[i] for scores in runs],
            "uas": [scores.uas[i] for scores in runs],
            "coverage": np.mean(table[tokens.words[tokens.words > 0]].any(axis=1)),
        }
        for i, (tokens, table) in enumerate(zip(tests, tables, strict=True))
    ]
