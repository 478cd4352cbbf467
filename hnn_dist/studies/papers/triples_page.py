"""The page of ``paper triples``."""

from hnn_dist.report.elements import Chart, Listing, Page, Report, Section, Series, verdict
from hnn_dist.report.precision import precision_table
from hnn_dist.report.retrieval import samples_table


def triples_page(report: Report) -> Page:
    norms = report["norms"]
    path = Series("Norm", range(1, len(norms) + 1), norms)
    counts = [{"Language": name, "Triples": f"{n:,}"} for name, n in report["triples"].items()]
    chart = Chart("The fit rises with the core's norm", "Sweep", "Frobenius norm", [path])
    text = f"It {verdict(report['converged'])} after {len(norms)} sweeps."
    sections = [Section("Decomposition", [chart, Listing("Distinct triples", counts)], text)]
    frequent = samples_table("The commonest verbs and their nearest", report["samples"])
    sections.append(Section("Verbs", [frequent], "The model was given the dictionary."))
    if held := report["held_out"]:
        names = {"tensor": "Nearest verbs", "commonest": "Commonest verbs"}
        hidden = samples_table("Hidden verbs and their nearest", held["samples"])
        tables = [hidden, precision_table(held, names.__getitem__)]
        text = f"Verbs hidden from the dictionary, {held['pair']}, among {held['candidates']:,}."
        sections.append(Section("Held-out verbs", tables, text))
    subtitle = "A {:,} × {:,} × {:,} tensor.".format(*report["shape"])
    return Page("Subjects, verbs and objects", subtitle, sections)
