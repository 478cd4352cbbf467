"""The page of ``paper mixture``: the HNN paper's Table 1 and Figures 1 to 3."""

from hnn_dist.report.elements import Chart, Listing, Page, Report, Section, Series
from hnn_dist.report.hubness import hubness_table
from hnn_dist.studies.papers.published import TABLE_1

_NAMES = {"nn": "NN", "isf": "ISF", "primal": "HNN, primal", "dual": "HNN, dual"}


def mixture_page(report: Report) -> Page:
    settings = report["settings"]
    summaries = {_NAMES[name]: each["hubness"] for name, each in report["methods"].items()}
    sections = [
        Section("Table 1", [_precision_table(report), _agreement_table(report)]),
        Section("Figures 1 to 3", [*mixture_figures(report).values(), hubness_table(summaries)]),
    ]
    subtitle = (
        f"{settings['classes']:,} classes in {settings['dimension']} dimensions, squared Euclidean "
        f"distance, epsilon {settings['epsilon']:g}."
    )
    return Page("NN, ISF and HNN on a Gaussian mixture", subtitle, sections)


def mixture_figures(report: Report) -> dict[str, Chart]:
    methods, curve = report["methods"], report["iterations"]
    names = {"nn": "NN", "isf": "ISF", "primal": "HNN"}
    counts = []
    for name, heading in names.items():
        values, targets = zip(*methods[name]["hubness"]["distribution"], strict=True)
        counts.append(Series(heading, values, targets, "points"))
    steps = list(map(int, curve))
    levels = [
        Series(names[name], [1, steps[-1]], [methods[name]["precision"]["1"]] * 2, "dashed")
        for name in ("nn", "isf")
    ]
    path = Series("HNN", steps, [precision["1"] for precision in curve.values()])
    normalizers = [
        Series(names[name], range(1, len(each["first"]) + 1), each["first"])
        for name, each in report["normalizers"].items()
    ]
    first = "Figure 1: distribution of N₁"
    second = "Figure 2: P@1 over the iterations of Algorithm 1"
    third = "Figure 3: the targets' normalisers"
    return {
        "figure1": Chart(first, "N₁: sources that choose the target", "Targets", counts, log="y"),
        "figure2": Chart(second, "Iteration", "P@1, percent", [*levels, path], log="x"),
        "figure3": Chart(third, "Target", "Logarithm, less its mean", normalizers),
    }


def _precision_table(report: Report) -> Listing:
    rows = []
    for name, each in report["methods"].items():
        row = {"Method": _NAMES[name]}
        row |= {f"P@{k}": f"{p:.2f}" for k, p in each["precision"].items()}
        if report["as_published"]:
            row["Published"] = " / ".join(f"{p:.2f}" for p in TABLE_1[name])
        rows.append(row)
    return Listing("Precision, percent", rows)


def _agreement_table(report: Report) -> Listing:
    agreement, first_step = report["agreement"], next(iter(report["iterations"].values()))
    isf = report["methods"]["isf"]["precision"]
    facts = {
        "P@1 after one iteration, and of ISF": f"{first_step['1']:.2f}, {isf['1']:.2f}",
        "Largest difference of those two biases": f"{agreement['first_step_bias']:.1e}",
        "Sources whose choice primal and dual share": f"{agreement['solvers_choice']:.2f}%",
        "Median difference of their biases": f"{agreement['solvers_bias']:.1e}",
    }
    for name, each in report["solvers"].items():
        check = f"Marginal error of the {name}, {each['passes']} passes"
        facts[check] = f"{each['marginal_error']:.1e}"
    deviations = (each["deviation"] for each in report["normalizers"].values())
    facts["Deviation of log normalisers: ISF, HNN"] = "{:.3f}, {:.3f}".format(*deviations)
    return Listing("Checks", [{"Check": name, "Result": value} for name, value in facts.items()])
