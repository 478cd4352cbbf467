"""The pages of ``translate`` and ``compare``, each a view of its ``report.json``."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from hnn_dist.report.elements import Axis, Cell, Chart, Listing, Page, Section, Series
from hnn_dist.report.hubness import hubness_table, hubs_table, symbol, tail_chart
from hnn_dist.report.precision import bands_chart, bands_table, precision_table, tests_table

Report = Mapping[str, Any]

_USES = {"nn": (), "isf": ("epsilon",), "csls": ("csls_k",), "hnn": ("epsilon", "balance")}
_SAMPLES_TEXT = "Words at even steps through the list, not picked for their results."


def translation_page(report: Report) -> Page:
    method, hubness = report["settings"]["method"], report["hubness"]
    names, n_k = {method: method.upper()}, symbol(hubness["k"])
    headlines = {f"P@{k}": f"{value:.2f}" for k, value in (report["precision"] or {}).items()}
    if report["precision"]:
        headlines[f"Coverage ({report['words_scored']:,} words)"] = f"{report['coverage']:.1%}"
    headlines |= {f"Largest {n_k}": f"{hubness['largest']:,}", "Passes": str(report["passes"])}
    summaries = {method.upper(): hubness}
    hubs = hubs_table("The targets retrieved most", report["hubs"], {method: n_k})
    samples = ranked_samples(report["samples"], method, "The best targets")
    sections = [
        Section("Translations", [samples], _SAMPLES_TEXT),
        Section("Hubs", [tail_chart(summaries), hubs, hubness_table(summaries)]),
    ]
    if report["bands"]:
        bands = report["bands"]
        sections.append(
            Section("Precision", [bands_chart(bands, names), bands_table(bands, names)])
        )
    if report["errors"]:
        sections.append(_convergence(report, report["settings"]["tol"]))
    return Page(_title(report), _subtitle(report, [report["settings"]]), sections, headlines)


def comparison_page(report: Report) -> Page:
    methods = report["methods"]
    names = {name: name.upper() for name in methods}
    summaries = {names[name]: result["hubness"] for name, result in methods.items()}
    n_k = symbol(summaries["NN"]["k"])
    hubs = hubs_table(f"{n_k} of NN's worst hubs", report["hubs"], names)
    sections = [
        Section("Hubs", [tail_chart(summaries), hubs, hubness_table(summaries)]),
        Section("Translations", [_best_samples(report["samples"], names)], _SAMPLES_TEXT),
        _convergence(methods["hnn"], report["settings"]["tol"], _cost_table(methods)),
    ]
    headlines = {}
    if report["words_scored"]:
        headlines = {f"{names[n]}, P@1": f"{m['precision']['1']:.2f}" for n, m in methods.items()}
        bands = report["bands"]
        overall = [precision_table(report, names), tests_table(report["tests"], names)]
        banded: list[Any] = [bands_chart(bands, names), bands_table(bands, names)]
        sections.insert(1, Section("Precision", overall + banded))
    largest = (summaries[name]["largest"] for name in ("NN", "HNN"))
    headlines[f"Largest {n_k}, NN → HNN"] = "{:,} → {:,}".format(*largest)
    subtitle = _subtitle(report, [result["settings"] for result in methods.values()])
    return Page(_title(report), subtitle, sections, headlines)


def _title(report: Report) -> str:
    return " → ".join(Path(report["settings"][side]).name for side in ("source", "target"))


def _subtitle(report: Report, methods: Sequence[Report]) -> str:
    described = []
    for settings in methods:
        values = ", ".join(f"{name} {settings[name]:.3g}" for name in _USES[settings["method"]])
        described.append(settings["method"].upper() + (f" ({values})" if values else ""))
    shape = f"{report['sources']:,} × {report['targets']:,}"
    return f"{', '.join(described)} on {shape} words, by {report['settings']['metric']} distance."


def _convergence(solution: Report, tol: float, *more: Listing) -> Section:
    errors, passes = solution["errors"], solution["passes"]
    at = range(passes - len(errors) + 1, passes + 1)
    series = [
        Series(f"HNN ({solution['solver']})", at, errors),
        Series("Tolerance", [at[0] - 1, at[-1]], [tol, tol], "dashed"),
    ]
    chart = Chart("Marginal error", Axis("Pass"), Axis("Marginal error", log=True), series)
    verdict = "converged" if solution["converged"] else "has NOT converged"
    return Section("Convergence", [chart, *more], f"HNN {verdict} after {passes} passes.")


def _cost_table(methods: Report) -> Listing:
    rows = [
        {"Method": name.upper(), "Passes": result["passes"], "Seconds": f"{result['seconds']:.2f}"}
        for name, result in methods.items()
    ]
    return Listing("Cost", rows, "Passes find the bias. Seconds include the search.", detail=True)


def ranked_samples(samples: Sequence[Report], method: str, title: str) -> Listing:
    """List the best targets of some sources, setting off the right ones."""
    rows = []
    for sample in samples:
        found = enumerate(sample["found"][method], 1)
        places = {str(place): Cell(word, strong=word in sample["gold"]) for place, word in found}
        rows.append({"Source": sample["source"], **places, **_gold(sample)})
    return Listing(title, rows, _gold_note(samples))


def _best_samples(samples: Sequence[Report], names: Mapping[str, str]) -> Listing:
    rows = []
    for sample in samples:
        best = {names[name]: "".join(words[:1]) for name, words in sample["found"].items()}
        cells = {name: Cell(word, strong=word in sample["gold"]) for name, word in best.items()}
        rows.append({"Source": sample["source"], **cells, **_gold(sample)})
    return Listing("Each method's first choice", rows, _gold_note(samples), detail=True)


def _gold(sample: Report) -> dict[str, str]:
    return {"Dictionary": ", ".join(sample["gold"])} if sample["gold"] else {}


def _gold_note(samples: Sequence[Report]) -> str:
    return "Bold agrees with the dictionary." if any(s["gold"] for s in samples) else ""
