"""The tables and charts that pages share: precision, hubness and confidence.

``summaries`` maps a heading to the result of :func:`hnn_dist.hubness`. ``heading_of`` turns a
method's key in a report into its heading.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from hnn_dist.report.elements import (
    Cell,
    Chart,
    Report,
    ResultTable,
    Section,
    Series,
    best_marked,
    format_rows,
    p_value,
)

HeadingOf = Callable[[str], str]

_COUNTED = {"known": "test words", "all": "all but the seed's"}
_LONG_TAIL = 80


def precision_table(report: Report, heading_of: HeadingOf, heading: str = "Method") -> ResultTable:
    methods = report["methods"]
    rows = []
    for name, result in methods.items():
        row: dict[str, Any] = {heading: heading_of(name)}
        for k, value in result["precision"].items():
            low, high = result["interval"][k]
            best = len(methods) > 1 and value == max(m["precision"][k] for m in methods.values())
            row[f"P@{k}"] = Cell(f"{value:.2f} ({low:.1f}-{high:.1f})", strong=best)
        rows.append(row)
    note = "{words_scored:,} words scored, coverage {coverage:.1%}. In brackets, the 95% interval."
    return ResultTable("Precision, percent", rows, note.format_map(report))


def tests_table(tests: Sequence[Report], heading_of: HeadingOf) -> ResultTable:
    rows = [
        {
            "Comparison": f"{heading_of(test['method'])} − {heading_of(test['against'])}",
            "Difference": f"{test['difference']:+.2f} ± {test['margin']:.2f}",
            "Wins": f"{test['wins']:,}",
            "Losses": f"{test['losses']:,}",
            "p": p_value(test["p"]),
        }
        for test in tests
    ]
    note = (
        "A win is a word that only the first gets right. p is McNemar's exact test, not corrected "
        "for the number of comparisons."
    )
    return ResultTable("Paired differences in P@1", rows, note)


def _band_row(band: Report, heading_of: HeadingOf) -> Report:
    """Return each method's P@1, and the ``p`` of the last against the best of the others."""
    row = {"Frequency rank": "{:,}-{:,}".format(*band["ranks"]), "Words": f"{band['words']:,}"}
    first = {name: each["precision"]["1"] for name, each in band["methods"].items()}
    cells = best_marked({heading_of(name): value for name, value in first.items()}, ".1f")
    *others, last = first
    if others:
        tests = {(test["method"], test["against"]): test for test in band["tests"]}
        cells["p"] = p_value(tests[last, max(others, key=first.__getitem__)]["p"])
    return {**row, **cells}


def band_blocks(bands: Sequence[Report], heading_of: HeadingOf) -> list[Chart | ResultTable]:
    """Chart and list P@1 by the frequency of the source word."""
    series = []
    for name in bands[0]["methods"]:
        results = [band["methods"][name] for band in bands]
        y, intervals = ([each[key]["1"] for each in results] for key in ("precision", "interval"))
        series.append(Series(heading_of(name), range(len(bands)), y, "points", intervals))
    ranks = (band["ranks"][1] for band in bands)
    ends = [f"{rank:,}" if rank < 10_000 else f"{rank / 1000:,.0f}k" for rank in ranks]
    title = "P@1 by frequency, with 95% intervals"
    chart = Chart(title, "Frequency rank, up to", "P@1, percent", series, categories=ends)
    rows = [_band_row(band, heading_of) for band in bands]
    note = ""
    if len(series) > 1:
        note = f"p compares {series[-1].name} with the best of the others in the band."
    return [chart, ResultTable("P@1 by frequency of the source word", rows, note)]


def n_k_symbol(summaries: Report) -> str:
    """Return ``N_k`` with ``k`` as a Unicode subscript."""
    return "N" + str(_first(summaries)["k"]).translate(str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉"))


def hubness_by_method(methods: Report) -> Report:
    """Return the ``summaries`` for the ``methods`` of a comparison."""
    return {name.upper(): result["hubness"] for name, result in methods.items()}


def hubs_section(summaries: Report, hubs: ResultTable, heading: str = "Method") -> Section:
    return Section("Hubs", [tail_chart(summaries), hubs, _hubness_table(summaries, heading)])


def tail_chart(summaries: Report) -> Chart:
    """Chart how many targets are retrieved at least so many times."""
    series = []
    for name, summary in summaries.items():
        values, targets = np.array(summary["distribution"]).T
        series.append(Series(name, values, np.cumsum(targets[::-1])[::-1]))
    long = max(summary["largest"] for summary in summaries.values()) > _LONG_TAIL
    k = _first(summaries)["k"]
    x = f"{n_k_symbol(summaries)}: sources that have the target in their top {k}"
    y = "Targets retrieved at least that often"
    return Chart("A long tail means hubs", x, y, series, "xy" if long else "y")


def _hubness_table(summaries: Report, heading: str) -> ResultTable:
    n_k = n_k_symbol(summaries)
    columns = {
        heading: "{name}",
        "Skewness": "{skewness:.2f}",
        f"Largest {n_k}": "{largest:,}",
        "Never retrieved": "{never_retrieved:.1f}%",
        "Top 1% take": "{top_percent_share:.1f}%",
    }
    note = (
        "{n_k} counts the sources, of {sources:,}, that have a target in their top {k}. With no "
        "hubs each of the {targets:,} targets would have {mean:.3g}."
    ).format(n_k=n_k, **_first(summaries))
    rows = format_rows(columns, ({"name": name, **each} for name, each in summaries.items()))
    return ResultTable(f"Hubness ({n_k})", rows, note)


def hubs_table(title: str, hubs: Sequence[Report], heading_of: HeadingOf) -> ResultTable:
    """List hubs with their ``N_k`` under each method."""
    rows = [
        {"Target": hub["word"]}
        | {heading_of(method): f"{n_k:,}" for method, n_k in hub["occurrences"].items()}
        | ({"Frequency rank": f"{hub['rank']:,}"} if hub["rank"] else {})
        for hub in hubs
    ]
    return ResultTable(title, rows)


def _first(summaries: Report) -> Report:
    return next(iter(summaries.values()))


def overall_table(lexicons: Mapping[str, Report]) -> ResultTable:
    columns = {"Lexicon": "{name}", "Words counted": "{counted}", "Listed": "{listed:,}"}
    columns |= {"Precision": "{precision:.2f}", "Recall": "{recall:.2f}", "F1": "{f1:.2f}"}
    rows = [
        {"name": name, "counted": counted, **overall[key]}
        for name, overall in lexicons.items()
        for key, counted in _COUNTED.items()
    ]
    note = (
        "A test word counts even if no translation of it has a vector. Counting all words takes "
        "those that the test lacks for wrong, which is fair only if the test is complete."
    )
    return ResultTable("First choices as a dictionary, percent", format_rows(columns, rows), note)


def confidence_section(report: Report) -> Section:
    """Compare the precision that the confidences predict with that on held-out and test words."""
    calibration, reranker = report["calibration"], report.get("judge")
    measured = {
        "Held-out words": reranker and reranker["held_out"],
        "Test words": calibration["known"],
    }
    measured = {name: each for name, each in measured.items() if each}

    def series(name: str, points: list[Report], x: str) -> Series:
        return Series(name, [each[x] for each in points], [each["precision"] for each in points])

    curves = [series(name, each["curve"], "coverage") for name, each in measured.items()]
    if calibration["expected"]:
        curves.insert(0, series("Expected", calibration["expected"], "coverage"))
    blocks: list[Chart | ResultTable] = []
    if curves:
        x = "Surest first choices kept, percent"
        blocks.append(Chart("Precision against coverage", x, "Precision, percent", curves))
    if measured:
        bins = [Series("Ideal", [0, 100], [0, 100], "dashed")]
        bins += [series(name, each["bins"], "expected") for name, each in measured.items()]
        blocks.append(Chart("Calibration", "Confidence, percent", "Precision, percent", bins))
    doubtful = [
        {"Source": each["source"]}
        | {str(place): "{} ({:.2f})".format(*found) for place, found in enumerate(each["found"], 1)}
        for each in calibration["doubtful"]
    ]
    note = "The most frequent words whose first choice is likelier wrong."
    blocks.append(ResultTable("Worth a look", doubtful, note))
    text = [
        f"The calibration error is {each['error']:.3f} on {each['words']:,} {name.lower()}."
        for name, each in measured.items()
    ]
    return Section("Confidence", blocks, " ".join([*text, reranker["why"] if reranker else ""]))
