"""``hnn-dist paper grid``: ``compare`` over many pairs of languages."""

import json
import logging
from dataclasses import dataclass, field, replace
from itertools import permutations
from pathlib import Path
from typing import Any, Literal

from hnn_dist.alignment.settings import AlignmentOptions
from hnn_dist.commands import compare
from hnn_dist.commands.evaluate.preference import measure
from hnn_dist.commands.job import Job, print_results
from hnn_dist.errors import InputError
from hnn_dist.formats.io.cache import entry_name
from hnn_dist.formats.io.corpus import Labelled, check_languages, parse_file
from hnn_dist.formats.vectors.load import ReadOptions
from hnn_dist.notes import collecting
from hnn_dist.options import flatten, option
from hnn_dist.report import html
from hnn_dist.retrieval.settings import RetrievalOptions
from hnn_dist.runtime.settings import ClusterOptions
from hnn_dist.studies.papers.grid_page import grid_page

log = logging.getLogger("hnn_dist")

_KEPT = ("methods", "tests", "hubs", "coverage", "words_scored", "sources", "targets", "warnings")


@dataclass(frozen=True, kw_only=True)
class Options:
    """Compare the four methods on every pair of some languages: Tables 2 to 4 and Figure 4.

    Writes a page for the grid and one for each pair. An interrupted command keeps the pairs that it
    has finished.

    Example:
      hnn-dist paper grid --vectors en=en.vec --vectors de=de.vec --out grid \\
        --train {pair}.0-5000.txt --test {pair}.txt
    """

    vectors: tuple[Labelled, ...] = option(
        parse=parse_file, metavar="LANG=FILE", help="A language's vectors; give two or more."
    )
    train: Path = option(help="The seed dictionaries. {pair} stands for en-de and the like.")
    test: Path = option(help="The test dictionaries, likewise.")
    pair: tuple[str, ...] = option(
        (), metavar="LANG-LANG", help="Run only this pair; may be repeated. Default: all."
    )
    published: Literal["table2", "table3"] | None = option(
        None, help="Show this table of the HNN paper beside the results."
    )
    out: Path = option(metavar="DIR", help="The folder for the results.")
    retrieval: RetrievalOptions = field(default_factory=RetrievalOptions)
    alignment: AlignmentOptions = field(default_factory=AlignmentOptions)
    reading: ReadOptions = field(default_factory=ReadOptions)
    cluster: ClusterOptions = field(default_factory=ClusterOptions)


@dataclass(frozen=True)
class _Finished:
    """One pair's results as JSON, and its own page."""

    report: str
    page: str


def run(options: Options) -> None:
    pairs = _comparisons(options)
    if missing := _missing(pairs):
        raise InputError(f"{missing[0]} does not exist: check the path, or choose with --pair")
    with Job("paper grid", options) as job:
        results = {}
        for number, (name, each) in enumerate(pairs.items(), 1):
            log.info("%s, pair %d of %d", name, number, len(pairs))
            with job.stage("compare"):
                finished = _run_pair(job, name, replace(each, out=job.work / name))
            results[name] = json.loads(finished.report)
            job.output(f"{name}.html").write_text(finished.page, encoding="utf-8")
        report = {"languages": [each.label for each in options.vectors], "pairs": results}
        report = job.finish(report, grid_page)
    print_results(report, grid_page(report))


def forecast(options: Options) -> dict[str, Any]:
    pairs = _comparisons(options)
    return {"pairs": list(pairs), "missing": list(map(str, _missing(pairs)))}


def _comparisons(options: Options) -> dict[str, compare.Options]:
    files = {each.label: each.paths[0] for each in options.vectors}
    check_languages(list(files))
    if len(files) != len(options.vectors) or len(files) < 2:
        raise InputError("give --vectors LANG=FILE once for each of two or more languages")
    every = {f"{a}-{b}": (a, b) for a, b in permutations(files, 2)}
    if unknown := [name for name in options.pair if name not in every]:
        raise InputError(f"--pair {unknown[0]} must join two of {', '.join(files)} with a hyphen")
    chosen = list(options.pair or every)
    if len(set(chosen)) > 1 and not all("{pair}" in str(p) for p in (options.train, options.test)):
        raise InputError("--train and --test must hold {pair}, to name a file for each pair")
    return {
        name: compare.Options(
            source=files[every[name][0]],
            target=files[every[name][1]],
            train=Path(str(options.train).replace("{pair}", name)),
            test=Path(str(options.test).replace("{pair}", name)),
            out=options.out,
            retrieval=options.retrieval,
            alignment=options.alignment,
            reading=options.reading,
            cluster=options.cluster,
        )
        for name in chosen
    }


def _files(options: compare.Options) -> list[Path]:
    weighting = options.alignment.weighting
    paths = options.source, options.target, options.train, options.test
    return [path for path in (*paths, weighting.source_weights, weighting.target_weights) if path]


def _missing(pairs: dict[str, compare.Options]) -> list[Path]:
    paths = dict.fromkeys(path for each in pairs.values() for path in _files(each))
    return [path for path in paths if not path.exists()]


def _run_pair(job: Job, name: str, options: compare.Options) -> _Finished:
    settings = [flatten(group) for group in (options.retrieval, options.alignment, options.reading)]
    if not options.reading.raw_dimension:
        del settings[-1]["raw_dimension"]  # the checkpoints of 1.0.0 do not name it
    checkpoint = job.checkpoint(name, entry_name(_files(options), settings))
    if finished := checkpoint.load(_Finished):
        return finished
    report = compare.compare(options)
    assert options.test
    with collecting(quiet=True):
        preference = measure(options.test, options.source, options.target, options.reading)
    result = {key: report[key] for key in _KEPT} | {"preference": preference}
    page = (options.out / html.FILE_NAME).read_text(encoding="utf-8")
    finished = _Finished(json.dumps(result), page)
    checkpoint.save(finished)
    return finished
