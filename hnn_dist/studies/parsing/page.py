"""The page of ``evaluate parsing``."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from hnn_dist.report.elements import Cell, Listing, Page, Report, Section


def parsing_page(report: Report) -> Page:
    tables = []
    for treebank, words in report["words"].items():
        results = {name: each[treebank] for name, each in report["models"].items()}
        best = {m: max(np.mean(each[m]) for each in results.values()) for m in ("las", "uas")}
        rows = [
            {"Vectors": name}
            | {m.upper(): Cell(_spread(each[m]), np.mean(each[m]) == best[m]) for m in best}
            | {"Words with a vector": f"{each['coverage']:.1%}"}
            for name, each in results.items()
        ]
        tables.append(Listing(f"{treebank}, {words:,} words", rows))
    seeds = report["settings"]["seeds"]
    text = f"Mean and standard deviation over {seeds} seeds, punctuation included." * (seeds > 1)
    subtitle = f"Trained on {Path(report['settings']['train']).name}."
    return Page("Dependency parsing", subtitle, [Section("Attachment scores", tables, text)])


def _spread(values: Sequence[float]) -> str:
    deviation = f" ± {np.std(values, ddof=1):.2f}" if len(values) > 1 else ""
    return f"{np.mean(values):.2f}{deviation}"
