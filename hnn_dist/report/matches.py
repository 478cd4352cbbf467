"""Show the part ``matches`` of a report, on a page and in a terminal."""

from hnn_dist.report.elements import Chart, Report, ResultTable, Section, Series, printable

_ORIGINS = {"user": "as stated", "seed": "learnt from the seed", "data": "estimated with no labels"}
_SIDES = {"weakest_matched": "The weakest matches", "best_unmatched": "The best with no match"}
_PRINTED, _WIDTH = 2, 40


def match_headlines(matches: Report) -> dict[str, str]:
    count = matches["matched"] + matches["unmatched"]
    headlines = {
        "Sources matched": f"{matches['matched']:,} ({matches['matched'] / count:.0%})",
        "With no match": f"{matches['unmatched']:,}",
        "Targets matched": f"{matches['targets_matched']:,}",
    }
    if matches["threshold"] is not None:
        headlines[f"Threshold of {matches['measure']}"] = f"{matches['threshold']:.3g}"
    return headlines


def matches_section(report: Report) -> Section:
    """Chart the scores of the first choices, and list the pairs on either side of the threshold."""
    matches = report["matches"]
    measure, counts = matches["measure"].capitalize(), matches["histogram"]
    series = [
        Series(name, counts["edges"], [*counts[key], 0], "bars")
        for name, key in (("Matched", "matched"), ("No match", "unmatched"))
        if key == "matched" or any(counts[key])
    ]
    if (threshold := matches["threshold"]) is not None:
        highest = max(counts["matched"] + counts["unmatched"])
        series.append(Series("Threshold", [threshold] * 2, [0, highest], "dashed"))
    chart = Chart(f"{measure} of each source's best candidate", measure, "Sources", series)
    tables = [
        ResultTable(
            title,
            [
                {
                    "Source": pair["source"],
                    "Target": pair["target"],
                    measure: f"{pair['value']:.3f}",
                }
                for pair in matches[side]
            ],
        )
        for side, title in _SIDES.items()
    ]
    text = (
        f"{_threshold(report).capitalize()}. To learn how many of the matches are right, and to "
        "cut at a known precision, label a sample from export --format review."
    )
    return Section("Matches", [chart, *tables], text)


def match_lines(report: Report) -> list[str]:
    """Return the counts, the quartiles and the pairs that are nearest to the threshold."""
    matches = report["matches"]
    lines = [
        f"{matches['matched']:,} of {matches['matched'] + matches['unmatched']:,} sources have a "
        f"match, with {matches['targets_matched']:,} of {report['targets']:,} targets"
    ]
    if quartiles := matches["quartiles"]:
        lines.append(
            "their {} has the quartiles {:.3f}, {:.3f} and {:.3f}".format(
                matches["measure"], *quartiles
            )
        )
    lines.append(_threshold(report))
    nearest = {
        "match": matches["weakest_matched"][-_PRINTED:] if matches["best_unmatched"] else [],
        "no match": matches["best_unmatched"][:_PRINTED],
    }
    return lines + [
        f"  {verdict:8}  {pair['value']:.3f}  {_short(pair['source'])} -> {_short(pair['target'])}"
        for verdict, pairs in nearest.items()
        for pair in pairs
    ]


def _threshold(report: Report) -> str:
    if not (cut := report["no_match"]):
        return "there is no threshold: if some sources have no partner, add --no-match"
    value = "a {measure} of {threshold:.3g}".format_map(report["matches"])
    return f"the threshold of no match is {_ORIGINS[cut['threshold_from']]}: {value}"


def _short(name: str) -> str:
    return printable(name if len(name) <= _WIDTH else name[: _WIDTH - 3] + "...")
