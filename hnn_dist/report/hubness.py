"""Tables and charts of hubness, from the summaries of :mod:`hnn_dist.evaluation.hubness`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from hnn_dist.report.elements import Axis, Chart, Listing, Series

Summaries = Mapping[str, Mapping[str, Any]]

_LONG_TAIL = 80


def symbol(k: int) -> str:
    """Return ``N_k`` with a real subscript."""
    return "N" + str(k).translate(str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉"))


def tail_chart(summaries: Summaries, title: str = "A long tail means hubs") -> Chart:
    """Chart how many targets are retrieved at least so many times."""
    series = []
    for name, summary in summaries.items():
        values, targets = np.array(summary["distribution"]).T
        at_least = np.cumsum(targets[::-1])[::-1]
        series.append(Series(name, values.tolist(), at_least.tolist()))
    k = _depth(summaries)
    long = max(summary["largest"] for summary in summaries.values()) > _LONG_TAIL
    x = Axis(f"{symbol(k)}: sources that have the target in their top {k}", log=long)
    return Chart(title, x, Axis("Targets retrieved at least that often", log=True), series)


def hubness_table(summaries: Summaries, heading: str = "Method") -> Listing:
    n_k = symbol(_depth(summaries))
    rows = [
        {
            heading: name,
            "Skewness": f"{summary['skewness']:.2f}",
            f"Largest {n_k}": f"{summary['largest']:,}",
            "Never retrieved": f"{summary['never_retrieved']:.1f}%",
            "Top 1% take": f"{summary['top_percent_share']:.1f}%",
        }
        for name, summary in summaries.items()
    ]
    first = next(iter(summaries.values()))
    note = (
        f"{n_k} counts the sources, of {first['sources']:,}, that have a target in their top "
        f"{first['k']}. With no hubs each of the {first['targets']:,} targets would have "
        f"{first['mean']:.3g}."
    )
    return Listing(f"Hubness ({n_k})", rows, note)


def hubs_table(title: str, hubs: Sequence[Mapping[str, Any]], names: Mapping[str, str]) -> Listing:
    """List hubs with ``N_k`` under each method. ``names`` gives the methods' headings."""
    rows = [
        {
            "Target": hub["word"],
            **{heading: f"{hub['occurrences'][name]:,}" for name, heading in names.items()},
            **({"Frequency rank": f"{hub['rank']:,}"} if hub["rank"] else {}),
        }
        for hub in hubs
    ]
    return Listing(title, rows)


def _depth(summaries: Summaries) -> int:
    return next(iter(summaries.values()))["k"]
