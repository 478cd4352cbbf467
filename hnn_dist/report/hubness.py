"""Tables and charts of hubness. ``summaries`` has each method's ``Occurrences.summary``."""

from collections.abc import Callable, Sequence

import numpy as np

from hnn_dist.report.elements import Chart, Listing, Report, Section, Series, filled

_LONG_TAIL = 80


def symbol(summaries: Report) -> str:
    """Return ``N_k`` with a real subscript."""
    return "N" + str(_first(summaries)["k"]).translate(str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉"))


def by_method(methods: Report) -> Report:
    """Return the summaries in the ``methods`` of a comparison."""
    return {name.upper(): result["hubness"] for name, result in methods.items()}


def hubs_section(summaries: Report, hubs: Listing, heading: str = "Method") -> Section:
    return Section("Hubs", [tail_chart(summaries), hubs, hubness_table(summaries, heading)])


def tail_chart(summaries: Report, title: str = "A long tail means hubs") -> Chart:
    """Chart how many targets are retrieved at least so many times."""
    series = []
    for name, summary in summaries.items():
        values, targets = np.array(summary["distribution"]).T
        series.append(Series(name, values, np.cumsum(targets[::-1])[::-1]))
    long = max(summary["largest"] for summary in summaries.values()) > _LONG_TAIL
    x = f"{symbol(summaries)}: sources that have the target in their top {_first(summaries)['k']}"
    return Chart(title, x, "Targets retrieved at least that often", series, "xy" if long else "y")


def hubness_table(summaries: Report, heading: str = "Method") -> Listing:
    n_k = symbol(summaries)
    columns = {
        heading: "{name}",
        "Skewness": "{skewness:.2f}",
        f"Largest {n_k}": "{largest:,}",
        "Never retrieved": "{never_retrieved:.1f}%",
        "Top 1% take": "{top_percent_share:.1f}%",
    }
    warn_about_data = (
        "{n_k} counts the sources, of {sources:,}, that have a target in their top {k}. With no "
        "hubs each of the {targets:,} targets would have {mean:.3g}."
    ).format(n_k=n_k, **_first(summaries))
    rows = filled(columns, ({"name": name, **each} for name, each in summaries.items()))
    return Listing(f"Hubness ({n_k})", rows, warn_about_data)


def hubs_table(title: str, hubs: Sequence[Report], named: Callable[[str], str]) -> Listing:
    """List hubs with ``N_k`` under each method, whose heading is ``named(method)``."""
    rows = [
        {"Target": hub["word"]}
        | {named(method): f"{n_k:,}" for method, n_k in hub["occurrences"].items()}
        | ({"Frequency rank": f"{hub['rank']:,}"} if hub["rank"] else {})
        for hub in hubs
    ]
    return Listing(title, rows)


def _first(summaries: Report) -> Report:
    return next(iter(summaries.values()))
