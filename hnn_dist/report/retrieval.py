"""The pages of ``translate`` and ``compare``, each a view of its ``report.json``."""

from collections.abc import Sequence
from pathlib import Path

from hnn_dist.report.confidence import confidence_section, overall_table
from hnn_dist.report.elements import Cell, Chart, Listing, Page, Report, Section, Series, verdict
from hnn_dist.report.hubness import by_method, hubs_section, hubs_table, symbol
from hnn_dist.report.precision import band_blocks, precision_table, tests_table

_USES = {"nn": (), "isf": ("epsilon",), "csls": ("csls_k",), "hnn": ("epsilon", "balance")}
_SAMPLES_TEXT = "Words at even steps through the list, not picked for their results."


def translation_page(report: Report) -> Page:
    summaries = {report["settings"]["method"].upper(): report["hubness"]}
    n_k = symbol(summaries)
    hubs = hubs_table("The targets retrieved most", report["hubs"], lambda _: n_k)
    samples = samples_table("The best targets", report["samples"])
    sections = [Section("Translations", [samples], _SAMPLES_TEXT), hubs_section(summaries, hubs)]
    headlines = {f"P@{k}": f"{value:.2f}" for k, value in (report["precision"] or {}).items()}
    if report["precision"]:
        headlines[f"Coverage ({report['words_scored']:,} words)"] = f"{report['coverage']:.1%}"
        overall = overall_table({name: report["overall"] or {} for name in summaries})
        sections.append(Section("Precision", [overall, *band_blocks(report["bands"], str.upper)]))
    if report["calibration"]:
        sections.insert(1, confidence_section(report))
    if report["errors"]:
        sections.append(_convergence(report, report["settings"]["tol"]))
    headlines[f"Largest {n_k}"] = f"{report['hubness']['largest']:,}"
    headlines["Passes"] = str(report["passes"])
    return Page(*_titles(report, [report]), sections, headlines)


def comparison_page(report: Report) -> Page:
    methods, summaries = report["methods"], by_method(report["methods"])
    n_k = symbol(summaries)
    hubs = hubs_table(f"{n_k} of NN's worst hubs", report["hubs"], str.upper)
    samples = samples_table("Each method's first choice", report["samples"], detail=True)
    costs = [
        {"Method": name.upper(), "Passes": result["passes"], "Seconds": f"{result['seconds']:.2f}"}
        for name, result in methods.items()
    ]
    cost = Listing("Cost", costs, "Passes find the bias. Seconds include the search.", detail=True)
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


def samples_table(title: str, samples: Sequence[Report], detail: bool = False) -> Listing:
    """List the best targets of one method, or the first of several. Right ones are set off."""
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
    warn_about_data = (
        "Bold agrees with the dictionary." if any(each["gold"] for each in samples) else ""
    )
    return Listing(title, rows, warn_about_data, detail)


def _titles(report: Report, results: Sequence[Report]) -> tuple[str, str]:
    """Name the files, and the methods with the settings that they use."""
    described = []
    for settings in (result["settings"] for result in results):
        values = ", ".join(f"{name} {settings[name]:.3g}" for name in _USES[settings["method"]])
        described.append(settings["method"].upper() + (f" ({values})" if values else ""))
    title = " → ".join(Path(report["settings"][side]).name for side in ("source", "target"))
    shape = "{sources:,} × {targets:,} words, by {settings[metric]} distance".format_map(report)
    return title, f"{', '.join(described)} on {shape}."


def _convergence(solution: Report, tol: float, *more: Listing) -> Section:
    errors, passes = solution["errors"], solution["passes"]
    at = range(passes - len(errors) + 1, passes + 1)
    series = [
        Series(f"HNN ({solution['solver']})", at, errors),
        Series("Tolerance", [at[0] - 1, at[-1]], [tol, tol], "dashed"),
    ]
    chart = Chart("Marginal error", "Pass", "Marginal error", series, log="y")
    text = f"HNN {verdict(solution['converged'])} after {passes} passes."
    return Section("Convergence", [chart, *more], text)
