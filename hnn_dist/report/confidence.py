"""How far a lexicon can be trusted: its precision as a dictionary, and its confidences."""

from collections.abc import Mapping

from hnn_dist.report.elements import Chart, Listing, Report, Section, Series, filled

THRESHOLDS = {
    "user": "as stated",
    "seed": "learnt from the seed",
    "data": "estimated with no labels",
}
_COUNTED = {"known": "test words", "all": "all but the seed's"}


def overall_table(lexicons: Mapping[str, Report]) -> Listing:
    columns = {"Lexicon": "{name}", "Words counted": "{counted}", "Listed": "{listed:,}"}
    columns |= {"Precision": "{precision:.2f}", "Recall": "{recall:.2f}", "F1": "{f1:.2f}"}
    rows = [
        {"name": name, "counted": counted, **overall[key]}
        for name, overall in lexicons.items()
        for key, counted in _COUNTED.items()
    ]
    warn_about_data = (
        "A test word counts even if no translation of it has a vector. Counting all words takes "
        "those that the test lacks for wrong, which is fair only if the test is complete."
    )
    return Listing("First choices as a dictionary, percent", filled(columns, rows), warn_about_data)


def confidence_section(report: Report) -> Section:
    """Show what the lexicon's confidences promise, beside what held-out and test words bear out."""
    listed, judge = report["calibration"], report.get("judge")
    measured = {"Held-out words": judge and judge["held_out"], "Test words": listed["known"]}
    measured = {name: each for name, each in measured.items() if each}

    def series(name: str, points: list[Report], x: str) -> Series:
        return Series(name, [each[x] for each in points], [each["precision"] for each in points])

    curves = [series("Expected", listed["expected"], "coverage")] if listed["expected"] else []
    curves += [series(name, each["curve"], "coverage") for name, each in measured.items()]
    bins = [Series("Ideal", [0, 100], [0, 100], "dashed")]
    bins += [series(name, each["bins"], "expected") for name, each in measured.items()]
    doubtful = [
        {"Source": each["source"]}
        | {str(place): "{} ({:.2f})".format(*found) for place, found in enumerate(each["found"], 1)}
        for each in listed["doubtful"]
    ]
    y, warn_about_data = (
        "Precision, percent",
        "The most frequent words whose first choice is likelier wrong.",
    )
    kept = "Surest first choices kept, percent"
    blocks: list[Chart | Listing] = [
        *([Chart("Precision against coverage", kept, y, curves)] if curves else []),
        *([Chart("Calibration", "Confidence, percent", y, bins)] if measured else []),
        Listing("Worth a look", doubtful, warn_about_data),
    ]
    text = [
        f"The calibration error is {each['error']:.3f} on {each['words']:,} {name.lower()}."
        for name, each in measured.items()
    ]
    if cut := report.get("no_match"):
        text.append(f"The threshold of no match is {THRESHOLDS[cut['threshold_from']]}.")
    return Section("Confidence", blocks, " ".join([*text, judge["why"] if judge else ""]))
