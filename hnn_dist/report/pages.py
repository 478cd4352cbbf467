"""Each command's page, built from its ``report.json``."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from hnn_dist.report.elements import (
    Cell,
    Chart,
    Page,
    Report,
    ResultTable,
    Section,
    Series,
    best_marked,
    convergence_status,
    format_rows,
    p_value,
)
from hnn_dist.report.matches import match_headlines, matches_section
from hnn_dist.report.sections import (
    band_blocks,
    confidence_section,
    hubness_by_method,
    hubs_section,
    hubs_table,
    n_k_symbol,
    overall_table,
    precision_table,
    tests_table,
)

_USES = {"nn": (), "isf": ("epsilon",), "csls": ("csls_k",), "hnn": ("epsilon", "balance")}
_SAMPLES_TEXT = "Sources at even steps through the list, not picked for their results."


def translation_page(report: Report) -> Page:
    method = report["settings"]["method"].upper()
    summaries = {method: report["hubness"]}
    n_k = n_k_symbol(summaries)
    hubs = hubs_table("The targets retrieved most", report["hubs"], lambda _: n_k)
    samples = _samples_table("The best targets", report["samples"])
    sections = [Section("Translations", [samples], _SAMPLES_TEXT), hubs_section(summaries, hubs)]
    headlines = {f"P@{k}": f"{value:.2f}" for k, value in (report["precision"] or {}).items()}
    if report["precision"]:
        headlines[f"Coverage ({report['words_scored']:,} words)"] = f"{report['coverage']:.1%}"
        overall = overall_table({method: report["overall"]})
        sections.append(Section("Precision", [overall, *band_blocks(report["bands"], str.upper)]))
    # Confidences of matches that no labels calibrated or tested add nothing to their histogram.
    matches, calibration = report.get("matches"), report["calibration"]
    if calibration and (calibration["expected"] or calibration["known"] or not matches):
        sections.insert(1, confidence_section(report))
    if report["errors"]:
        sections.append(_convergence(report, report["settings"]["tol"]))
    if matches:
        sections[0] = replace(sections[0], title="Examples")
        sections.insert(0, matches_section(report))
        headlines = match_headlines(matches) | headlines
    else:
        headlines[f"Largest {n_k}"] = f"{report['hubness']['largest']:,}"
        headlines["Passes"] = str(report["passes"])
    return Page(*_titles(report, [report]), sections, headlines)


def comparison_page(report: Report) -> Page:
    methods, summaries = report["methods"], hubness_by_method(report["methods"])
    n_k = n_k_symbol(summaries)
    hubs = hubs_table(f"{n_k} of NN's worst hubs", report["hubs"], str.upper)
    samples = _samples_table("Each method's first choice", report["samples"], detail=True)
    costs = [
        {"Method": name.upper(), "Passes": result["passes"], "Seconds": f"{result['seconds']:.2f}"}
        for name, result in methods.items()
    ]
    cost = ResultTable(
        "Cost", costs, "Passes find the bias. Seconds include the search.", detail=True
    )
    sections = [
        hubs_section(summaries, hubs),
        Section("Translations", [samples], _SAMPLES_TEXT),
        _convergence(methods["hnn"], report["settings"]["tol"], cost),
    ]
    headlines = {}
    if report["words_scored"]:
        headlines = {f"{n.upper()}, P@1": f"{m['precision']['1']:.2f}" for n, m in methods.items()}
        tables = precision_table(report, str.upper), tests_table(report["tests"], str.upper)
        bands = band_blocks(report["bands"], str.upper)
        sections.insert(1, Section("Precision", [*tables, *bands]))
    largest = (summaries[name]["largest"] for name in ("NN", "HNN"))
    headlines[f"Largest {n_k}, NN → HNN"] = "{:,} → {:,}".format(*largest)
    return Page(*_titles(report, list(methods.values())), sections, headlines)


def _samples_table(title: str, samples: Sequence[Report], detail: bool = False) -> ResultTable:
    """List one method's best targets, or the top one of several. Right ones are in bold."""
    rows = []
    for sample in samples:
        first, *others = sample["found"].values()
        if others:
            words = {name.upper(): "".join(best[:1]) for name, best in sample["found"].items()}
        else:
            words = {str(place): word for place, word in enumerate(first, 1)}
        cells = {name: Cell(word, strong=word in sample["gold"]) for name, word in words.items()}
        gold = {"Dictionary": ", ".join(sample["gold"])} if sample["gold"] else {}
        rows.append({"Source": sample["source"], **cells, **gold})
    note = "Bold agrees with the dictionary." if any(each["gold"] for each in samples) else ""
    return ResultTable(title, rows, note, detail)


def _titles(report: Report, results: Sequence[Report]) -> tuple[str, str]:
    """Return the title, which names the files, and the subtitle, with each method's settings."""
    described = []
    for settings in (result["settings"] for result in results):
        values = ", ".join(f"{name} {settings[name]:.3g}" for name in _USES[settings["method"]])
        described.append(settings["method"].upper() + (f" ({values})" if values else ""))
    title = " → ".join(Path(report["settings"][side]).name for side in ("source", "target"))
    unit = "rows" if report.get("matches") else "words"
    shape = "{sources:,} × {targets:,} {0}, by {settings[metric]} distance".format(unit, **report)
    return title, f"{', '.join(described)} on {shape}."


def _convergence(solution: Report, tol: float, *more: ResultTable) -> Section:
    errors, passes = solution["errors"], solution["passes"]
    at = range(passes - len(errors) + 1, passes + 1)
    series = [
        Series(f"HNN ({solution['solver']})", at, errors),
        Series("Tolerance", [at[0] - 1, at[-1]], [tol, tol], "dashed"),
    ]
    chart = Chart("Marginal error", "Pass", "Marginal error", series, log="y")
    text = f"HNN {convergence_status(solution['converged'])} after {passes} passes."
    return Section("Convergence", [chart, *more], text)


def lexicon_page(report: Report) -> Page:
    overall = [precision_table(report, str, "Lexicon"), tests_table(report["tests"], str)]
    overall.append(overall_table({name: m["overall"] for name, m in report["methods"].items()}))
    order = "A word's place in the first lexicon is taken for its frequency rank."
    bands = Section("By frequency", band_blocks(report["bands"], str), order)
    subtitle = f"Scored on {Path(report['settings']['test']).name}."
    return Page("Lexicons", subtitle, [Section("Precision", overall), bands])


def hubness_page(report: Report) -> Page:
    summaries = report["lists"]
    title = f"{n_k_symbol(summaries)} of the worst hubs in {next(iter(summaries))}"
    section = hubs_section(summaries, hubs_table(title, report["hubs"], str), "List")
    return Page("Hubness", f"Counted in {', '.join(summaries)}.", [section])


def preference_page(report: Report) -> Page:
    columns = {
        "Pairs": "{pairs:,}",
        "Targets": "{targets:,}",
        "In the dictionary": "{targets_listed:,}",
        "Variance": "{variance:.2e}",
        "Relative variance": "{relative_variance:.3f}",
    }
    note = (
        "Both are 0 under equal preference. The variance is the paper's Eq. 3, and depends on the "
        "sizes of the vocabulary and the dictionary. The relative variance is over the squared "
        "mean, among the targets in the dictionary."
    )
    variances = ResultTable("Variance of pf", format_rows(columns, [report]), note)
    rows = format_rows(
        {"Target": "{word}", "Times the mean": "{times_mean:.2f}"}, report["favourites"]
    )
    section = Section("Preference", [variances, ResultTable("The most preferred", rows)])
    subtitle = f"Measured on {Path(report['settings']['dictionary']).name}."
    return Page("Equal preference", subtitle, [section])


def similarity_page(report: Report) -> Page:
    rows, averaged = [], report["sets_averaged"]
    for name, models in report["sets"].items():
        shares = [f"{each['coverage']:.0%}" for each in models.values()]
        coverage = " / ".join(shares) if len(set(shares)) > 1 else shares[0]
        scores = best_marked({model: each["spearman"] for model, each in models.items()}, ".3f")
        pairs = next(iter(models.values()))["pairs"]
        rows.append({"Set": name, "Pairs": f"{pairs:,}", "Coverage": coverage, **scores})
    if len(rows) > 1:
        rows.append({"Set": f"Mean of {averaged}", **best_marked(report["mean"], ".3f")})
    tests = [
        {
            "Comparison": f"{test['model']} − {test['against']}",
            "Difference": f"{test['difference']:+.3f}",
            "p": p_value(test["p"]),
        }
        for test in report["tests"]
        if averaged > 1
    ]
    note = "Pairs with a word that has no vector are left out."
    tables = [
        ResultTable("Spearman's correlation", rows, note),
        ResultTable("Paired permutation test", tests, "Two-sided; each set is one observation."),
    ]
    return Page("Word similarity", "Cosines against ratings.", [Section("Correlation", tables)])
