"""Tables and charts of precision, from the results of :mod:`hnn_dist.metrics.comparison`.

``named`` turns a method's key in those results into its heading.
"""

from collections.abc import Callable, Sequence
from typing import Any

from hnn_dist.report.elements import Cell, Chart, Listing, Report, Series, best_marked, p_value

Named = Callable[[str], str]


def precision_table(report: Report, named: Named, heading: str = "Method") -> Listing:
    methods = report["methods"]
    rows = []
    for name, result in methods.items():
        row: dict[str, Any] = {heading: named(name)}
        for k, value in result["precision"].items():
            low, high = result["interval"][k]
            best = len(methods) > 1 and value == max(m["precision"][k] for m in methods.values())
            row[f"P@{k}"] = Cell(f"{value:.2f} ({low:.1f}-{high:.1f})", strong=best)
        rows.append(row)
    coverage = f", coverage {report['coverage']:.1%}" if "coverage" in report else ""
    warn_about_data = (
        f"{report['words_scored']:,} words scored{coverage}. In brackets, the 95% interval."
    )
    return Listing("Precision, percent", rows, warn_about_data)


def tests_table(tests: Sequence[Report], named: Named) -> Listing:
    rows = [
        {
            "Comparison": f"{named(test['method'])} − {named(test['against'])}",
            "Difference": f"{test['difference']:+.2f} ± {test['margin']:.2f}",
            "Wins": f"{test['wins']:,}",
            "Losses": f"{test['losses']:,}",
            "p": p_value(test["p"]),
        }
        for test in tests
    ]
    warn_about_data = (
        "A win is a word that only the first gets right. p is McNemar's exact test, not corrected "
        "for the number of comparisons."
    )
    return Listing("Paired differences in P@1", rows, warn_about_data)


def first_precision(comparison: Report) -> dict[str, float]:
    return {name: each["precision"]["1"] for name, each in comparison["methods"].items()}


def contest(comparison: Report, named: Named, form: str = ".2f") -> dict[str, Cell | None]:
    """Return each method's P@1, and the ``p`` of the last against the best of the others."""
    first = first_precision(comparison)
    cells = best_marked({named(name): value for name, value in first.items()}, form)
    *others, last = first
    if others:
        tests = {(test["method"], test["against"]): test for test in comparison["tests"]}
        cells["p"] = p_value(tests[last, max(others, key=first.__getitem__)]["p"])
    return cells


def band_blocks(bands: Sequence[Report], named: Named) -> list[Chart | Listing]:
    """Chart and list P@1 by the frequency of the source word."""
    series = []
    for name in bands[0]["methods"]:
        results = [band["methods"][name] for band in bands]
        y, intervals = ([each[key]["1"] for each in results] for key in ("precision", "interval"))
        series.append(Series(named(name), range(len(bands)), y, "points", intervals))
    ranks = (band["ranks"][1] for band in bands)
    ends = [f"{rank:,}" if rank < 10_000 else f"{rank / 1000:,.0f}k" for rank in ranks]
    title = "P@1 by frequency, with 95% intervals"
    chart = Chart(title, "Frequency rank, up to", "P@1, percent", series, categories=ends)
    rows = [
        {"Frequency rank": "{:,}-{:,}".format(*band["ranks"]), "Words": f"{band['words']:,}"}
        | contest(band, named, ".1f")
        for band in bands
    ]
    warn_about_data = f"p compares {series[-1].name} with the best of the others in the band."
    return [
        chart,
        Listing("P@1 by frequency of the source word", rows, warn_about_data * (len(series) > 1)),
    ]
