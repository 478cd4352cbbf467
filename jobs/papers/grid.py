"""``hnn-dist paper grid``: ``compare`` over many pairs of languages, as in the HNN paper."""

import json
import logging
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import permutations
from typing import Any, Literal

import numpy as np

from hnn_dist.alignment.settings import AlignmentOptions
from hnn_dist.cli.commands import compare
from hnn_dist.cli.commands.evaluate.preference import measure
from hnn_dist.cli.commands.job import PAGE, Job, print_results
from hnn_dist.cluster.settings import ClusterOptions
from hnn_dist.data_warnings import collecting
from hnn_dist.errors import InputError
from hnn_dist.io.cache import entry_name
from hnn_dist.io.corpus import Labelled, check_languages, parse_file
from hnn_dist.io.vectors.load import ReadOptions
from hnn_dist.locations import Location, Url, locate
from hnn_dist.options import flatten, option
from hnn_dist.report import html
from hnn_dist.report.elements import Cell, Chart, Listing, Page, Report, Section, best_marked
from hnn_dist.report.hubness import by_method, hubs_table, symbol, tail_chart
from hnn_dist.report.precision import contest, first_precision
from hnn_dist.retrieval.settings import RetrievalOptions
from hnn_dist.settings import METHODS
from jobs.papers import published

log = logging.getLogger("hnn_dist")

_HEADINGS = [name.upper() for name in METHODS]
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
    train: Location = option(help="The seed dictionaries. {pair} stands for en-de and the like.")
    test: Location = option(help="The test dictionaries, likewise.")
    pair: tuple[str, ...] = option(
        (), metavar="LANG-LANG", help="Run only this pair; may be repeated. Default: all."
    )
    published: Literal["table2", "table3"] | None = option(
        None, help="Show this table of the HNN paper beside the results."
    )
    out: Location = option(metavar="DIR", help="The folder for the results.")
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
    with Job("paper grid", options, PAGE, *(f"{name}.html" for name in pairs)) as job:
        results = {}
        for number, (name, each) in enumerate(pairs.items(), 1):
            log.info("%s, pair %d of %d", name, number, len(pairs))
            with job.stage("compare"):
                work = partial(_compare, replace(each, out=job.work / name))
                finished = job.resumed(_Finished, name, (_identity(each),), work)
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
    groups = {g: getattr(options, g) for g in ("retrieval", "alignment", "reading", "cluster")}
    return {
        name: compare.Options(
            source=files[every[name][0]],
            target=files[every[name][1]],
            train=_of_pair(options.train, name),
            test=_of_pair(options.test, name),
            out=options.out,
            **groups,
        )
        for name in chosen
    }


def _of_pair(path: Location, name: str) -> Location:
    return locate((path.address if isinstance(path, Url) else str(path)).replace("{pair}", name))


def _files(options: compare.Options) -> list[Location]:
    weighting = options.alignment.weighting
    paths = options.source, options.target, options.train, options.test
    return [path for path in (*paths, weighting.source_weights, weighting.target_weights) if path]


def _missing(pairs: dict[str, compare.Options]) -> list[Location]:
    paths = dict.fromkeys(path for each in pairs.values() for path in _files(each))
    return [path for path in paths if not path.exists()]


def _identity(options: compare.Options) -> str:
    settings = [flatten(group) for group in (options.retrieval, options.alignment, options.reading)]
    for name in options.reading.unset():
        del settings[-1][name]
    return entry_name(_files(options), settings)


def _compare(options: compare.Options) -> _Finished:
    report = compare.compare(options)
    assert options.test
    with collecting(quiet=True):
        preference = measure(options.test, options.source, options.target, options.reading)
    result = {key: report[key] for key in _KEPT} | {"preference": preference}
    return _Finished(json.dumps(result), (options.out / html.FILE_NAME).read_bytes().decode())


def grid_page(report: Report) -> Page:
    pairs, first = report["pairs"], report["languages"][0]
    precision = [_precision_table(pairs)]
    if name := report["settings"]["published"]:
        precision.append(_published_table(name, pairs))
    preference = [
        _preference_table(report, "Variance of pf (Eq. 3)", "variance", ".2e"),
        _preference_table(report, "Relative variance of pf", "relative_variance", ".3f"),
    ]
    # Like the paper, show the hubs of one target language.
    inward = [f"{language}-{first}" for language in report["languages"]]
    shown = [name for name in inward if name in pairs] or list(pairs)[:1]
    hubs: list[Listing | Chart] = []
    for name in shown:
        summaries = by_method(pairs[name]["methods"])
        title = f"{name}: {symbol(summaries)} of NN's worst hubs"
        hubs.append(tail_chart(summaries, name))
        hubs.append(hubs_table(title, pairs[name]["hubs"][:10], str.upper))
    sections = [
        Section("Precision", precision, "Each pair has a page of its own, beside this file."),
        Section("Equal preference", preference, "From each test dictionary; 0 is equal."),
        Section("Hubs", [*hubs, _skewness_table(pairs)]),
    ]
    best = Counter(max(METHODS, key=first_precision(each).__getitem__) for each in pairs.values())
    headlines = {f"Pairs that {name.upper()} wins": str(best[name]) for name in METHODS}
    title = f"NN, ISF, CSLS and HNN across {', '.join(report['languages'])}"
    return Page(title, f"Pairs of languages: {len(pairs)}.", sections, headlines)


def _precision_table(pairs: Report) -> Listing:
    rows = [
        {"Pair": name, "Words": f"{result['words_scored']:,}", **contest(result, str.upper)}
        for name, result in pairs.items()
    ]
    if len(pairs) > 1:
        means = np.mean([list(first_precision(each).values()) for each in pairs.values()], axis=0)
        rows.append({"Pair": "Mean", **best_marked(dict(zip(_HEADINGS, means, strict=True)))})
    warn_about_data = "p is McNemar's test of HNN against the best other method."
    return Listing("P@1 of this run", rows, warn_about_data)


def _published_table(name: str, pairs: Report) -> Listing:
    rows = []
    for pair, figures in published.GRIDS[name].items():
        ours = "not rerun"
        if pair in pairs:
            ours = " / ".join(f"{value:.2f}" for value in first_precision(pairs[pair]).values())
        scores = best_marked(dict(zip(_HEADINGS, figures, strict=True)))
        rows.append({"Pair": pair, **scores, "This run": ours})
    warn_about_data = (
        f"Copied from the paper, which used {published.DATA[name]}. Other data do not compare."
    )
    return Listing(f"P@1 as published in Table {name[-1]}", rows, warn_about_data)


def _preference_table(report: Report, title: str, key: str, form: str) -> Listing:
    values = {name: each["preference"][key] for name, each in report["pairs"].items()}
    low, span = min(values.values()), np.ptp(list(values.values())) or 1
    cells = {name: Cell(format(v, form), shade=(v - low) / span) for name, v in values.items()}
    names = report["languages"]
    rows = [{"From, to": a} | {b: cells.get(f"{a}-{b}") for b in names} for a in names]
    return Listing(title, rows)


def _skewness_table(pairs: Report) -> Listing:
    form = "{skewness:.1f} / {largest:,}"
    rows = [
        {"Pair": name} | {m: form.format_map(s) for m, s in by_method(each["methods"]).items()}
        for name, each in pairs.items()
    ]
    return Listing("Skewness and largest k-occurrence", rows)
