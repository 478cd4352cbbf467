"""The page of ``paper triples``."""

from collections.abc import Mapping
from typing import Any

from hnn_dist.report.elements import Axis, Chart, Listing, Page, Section, Series
from hnn_dist.report.precision import precision_table
from hnn_dist.report.retrieval import ranked_samples


def triples_page(report: Mapping[str, Any]) -> Page:
    norms = report["norms"]
    path = Series("Norm", range(1, len(norms) + 1), norms)
    counts = [{"Language": name, "Triples": f"{n:,}"} for name, n in report["triples"].items()]
    blocks: list[Chart | Listing] = [
        Chart("The fit rises with the core's norm", Axis("Sweep"), Axis("Frobenius norm"), [path]),
        Listing("Distinct triples", counts),
    ]
    verdict = "converged" if report["converged"] else "has NOT converged"
    sections = [Section("Decomposition", blocks, f"It {verdict} after {len(norms)} sweeps.")]
    frequent = ranked_samples(report["samples"], "tensor", "The commonest verbs and their nearest")
    sections.append(Section("Verbs", [frequent], "The model was given the dictionary."))
    if held := report["held_out"]:
        names = {"tensor": "Nearest verbs", "commonest": "Commonest verbs"}
        hidden = ranked_samples(held["samples"], "tensor", "Hidden verbs and their nearest")
        tables = [hidden, precision_table(held, names)]
        text = f"Verbs hidden from the dictionary, {held['pair']}, among {held['candidates']:,}."
        sections.append(Section("Held-out verbs", tables, text))
    subtitle = "A {:,} × {:,} × {:,} tensor.".format(*report["shape"])
    return Page("Subjects, verbs and objects", subtitle, sections)
