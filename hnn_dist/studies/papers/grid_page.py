"""The page of ``paper grid``: the HNN paper's Tables 2 to 4 and Figure 4."""

from collections import Counter
from typing import Any

import numpy as np

from hnn_dist.report.elements import Cell, Chart, Listing, Page, Report, Section, best_marked
from hnn_dist.report.hubness import by_method, hubs_table, symbol, tail_chart
from hnn_dist.report.precision import contest, first_precision
from hnn_dist.settings import METHODS
from hnn_dist.studies.papers import published

_HEADINGS = [name.upper() for name in METHODS]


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
    note = "p is McNemar's test of HNN against the best other method."
    return Listing("P@1 of this run", rows, note)


def _published_table(name: str, pairs: Report) -> Listing:
    rows = []
    for pair, figures in published.GRIDS[name].items():
        ours = "not rerun"
        if pair in pairs:
            ours = " / ".join(f"{value:.2f}" for value in first_precision(pairs[pair]).values())
        scores = best_marked(dict(zip(_HEADINGS, figures, strict=True)))
        rows.append({"Pair": pair, **scores, "This run": ours})
    note = f"Copied from the paper, which used {published.DATA[name]}. Other data do not compare."
    return Listing(f"P@1 as published in Table {name[-1]}", rows, note)


def _preference_table(report: Report, title: str, measure: str, form: str) -> Listing:
    values = {name: each["preference"][measure] for name, each in report["pairs"].items()}
    low, high = min(values.values()), max(values.values())
    rows = []
    for source in report["languages"]:
        row: dict[str, Any] = {"From, to": source} | dict.fromkeys(report["languages"])
        for target in report["languages"]:
            if (value := values.get(f"{source}-{target}")) is not None:
                row[target] = Cell(format(value, form), shade=(value - low) / (high - low or 1))
        rows.append(row)
    return Listing(title, rows)


def _skewness_table(pairs: Report) -> Listing:
    form = "{skewness:.1f} / {largest:,}"
    rows = [
        {"Pair": name} | {m: form.format_map(s) for m, s in by_method(each["methods"]).items()}
        for name, each in pairs.items()
    ]
    return Listing("Skewness and largest k-occurrence", rows)
