"""``hnn-dist evaluate parsing``."""

import logging
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from hnn_dist.errors import InputError
from hnn_dist.evaluation.parsing.parser import Examples, Tokens, attachment_scores, parse, train
from hnn_dist.evaluation.similarity import WordVectors
from hnn_dist.formats.cache import entry_name
from hnn_dist.formats.treebank import read_treebank
from hnn_dist.formats.vectors import ReadOptions
from hnn_dist.options import POSITIVE, option
from hnn_dist.pipelines.evaluate.models import (
    Named,
    load_model,
    parse_named,
    require_distinct,
    short_names,
)
from hnn_dist.pipelines.job import Job
from hnn_dist.pipelines.pages import finish_with_page, open_job, print_page
from hnn_dist.report.evaluation import parsing_page

log = logging.getLogger("hnn_dist")

CONTROL = "no vectors"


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
    # The products are too small to gain from threads, which slow them badly on a busy machine.
    with open_job("evaluate parsing", options) as job, threadpool_limits(1):
        with job.stage("load"):
            treebanks = [read_treebank(path, job.notes) for path in paths]
            examples = _examples(options.train, job)
            tests = [Tokens(sentences, examples.inventory) for sentences in treebanks]
            tables = _vector_tables(options, job, [examples.tokens, *tests])
        files = [options.train, *paths, *(p for model in options.vectors for p in model.paths)]
        identity = entry_name(files, replace(options, seeds=1, out=Path()))
        models = {}
        for number, (model, vectors) in enumerate(tables.items()):
            runs = []
            for seed in range(options.seeds):
                checkpoint = job.checkpoint(f"parser-{number}-{seed}", identity)
                if (scores := checkpoint.load(_Scores)) is None:
                    log.info("training with %s, seed %d", model, seed)
                    scores = _train_and_score(job, examples, tests, vectors, options.epochs, seed)
                    checkpoint.save(scores)
                runs.append(scores)
            models[model] = dict(zip(names, _summaries(runs, tests, vectors[1:]), strict=True))
        words = [sum(len(sentence.forms) for sentence in each) for each in treebanks]
        report = {"words": dict(zip(names, words, strict=True)), "models": models}
        report = finish_with_page(job, report, parsing_page)
    print_page(report, parsing_page)


def _examples(path: Path, job: Job) -> Examples:
    sentences = read_treebank(path, job.notes)
    examples = Examples.of(sentences)
    usable = len(np.unique(examples.sentences))
    if not usable:
        raise InputError(f"{path} has no projective tree with one root: train on another treebank")
    if usable < len(sentences):
        kind = "trees that are not projective, or have several roots, were not trained on"
        job.notes.add(kind, str(path), len(sentences) - usable)
    return examples


def _vector_tables(
    options: Options, job: Job, treebanks: list[Tokens]
) -> dict[str, list[np.ndarray]]:
    """Return each model's vectors for the training treebank, the tests, then any ``--dev``."""
    tables = {CONTROL: [np.zeros((len(each.spellings) + 1, 0), np.float32) for each in treebanks]}
    paths = [options.train, *options.test, options.dev]
    for model in options.vectors:
        first, second = load_model(model, options.reading, job.notes)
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


def _train_and_score(
    job: Job,
    examples: Examples,
    tests: list[Tokens],
    tables: list[np.ndarray],
    epochs: int,
    seed: int,
) -> _Scores:
    with job.stage("train"):
        weights = train(examples, tables[0], epochs=epochs, seed=seed)
    with job.stage("parse"):
        found = [
            attachment_scores(tokens.sentences, parse(weights, examples.inventory, tokens, table))
            for tokens, table in zip(tests, tables[1:], strict=True)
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
