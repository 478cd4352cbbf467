"""Tables and charts of precision, from the results of :mod:`hnn_dist.evaluation.comparison`.

``names`` maps each method's key in those results to its heading.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from hnn_dist.report.elements import Axis, Cell, Chart, Listing, Series, best_marked, p_value

Names = Mapping[str, str]
Records = Sequence[Mapping[str, Any]]


def precision_table(report: Mapping[str, Any], names: Names, heading: str = "Method") -> Listing:
    methods = report["methods"]
    rows = []
    for name, result in methods.items():
        row: dict[str, Any] = {heading: names[name]}
        for k, value in result["precision"].items():
            low, high = result["interval"][k]
            best = len(methods) > 1 and value == max(m["precision"][k] for m in methods.values())
            row[f"P@{k}"] = Cell(f"{value:.2f} ({low:.1f}-{high:.1f})", strong=best)
        rows.append(row)
    coverage = f", coverage {report['coverage']:.1%}" if "coverage" in report else ""
    note = f"{report['words_scored']:,} words scored{coverage}. In brackets, the 95% interval."
    return Listing("Precision, percent", rows, note)


def tests_table(tests: Records, names: Names) -> Listing:
    rows = [
        {
            "Comparison": f"{names[test['method']]} − {names[test['against']]}",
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
    return Listing("Paired differences in P@1", rows, note)


def bands_table(bands: Records, names: Names) -> Listing:
    """List P@1 in each band, and test the last method against the best of the others there."""
    rows = []
    *others, last = names
    for band in bands:
        first = {name: result["precision"]["1"] for name, result in band["methods"].items()}
        row: dict[str, Any] = {
            "Frequency rank": "{:,}-{:,}".format(*band["ranks"]),
            "Words": f"{band['words']:,}",
        }
        row |= best_marked({names[name]: value for name, value in first.items()}, ".1f")
        if others:
            pair = last, max(others, key=first.__getitem__)
            test = next(t for t in band["tests"] if (t["method"], t["against"]) == pair)
            row["p"] = p_value(test["p"])
        rows.append(row)
    note = f"p compares {names[last]} with the best of the others in the band." if others else ""
    return Listing("P@1 by frequency of the source word", rows, note)


def bands_chart(bands: Records, names: Names) -> Chart:
    series = [
        Series(
            heading,
            range(len(bands)),
            [band["methods"][name]["precision"]["1"] for band in bands],
            "points",
            [band["methods"][name]["interval"]["1"] for band in bands],
        )
        for name, heading in names.items()
    ]
    x = Axis("Frequency rank, up to", categories=[f"{band['ranks'][1]:,}" for band in bands])
    return Chart("P@1 by frequency, with 95% intervals", x, Axis("P@1, percent"), series)
