"""The pages of ``evaluate``, each a view of its ``report.json``."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from hnn_dist.report.elements import Cell, Listing, Page, Section, best_marked, p_value
from hnn_dist.report.hubness import hubness_table, hubs_table, symbol, tail_chart
from hnn_dist.report.precision import bands_chart, bands_table, precision_table, tests_table

Report = Mapping[str, Any]


def lexicon_page(report: Report) -> Page:
    names, bands = {name: name for name in report["methods"]}, report["bands"]
    overall = [precision_table(report, names, "Lexicon"), tests_table(report["tests"], names)]
    order = "A word's place in the first lexicon is taken for its frequency rank."
    sections = [
        Section("Precision", overall),
        Section("By frequency", [bands_chart(bands, names), bands_table(bands, names)], order),
    ]
    return Page("Lexicons", f"Scored on {_file_name(report, 'test')}.", sections)


def hubness_page(report: Report) -> Page:
    summaries = report["lists"]
    first = next(iter(summaries))
    title = f"{symbol(summaries[first]['k'])} of the worst hubs in {first}"
    hubs = hubs_table(title, report["hubs"], {name: name for name in summaries})
    section = Section("Hubs", [tail_chart(summaries), hubs, hubness_table(summaries, "List")])
    return Page("Hubness", f"Counted in {', '.join(summaries)}.", [section])


def preference_page(report: Report) -> Page:
    row = {
        "Pairs": f"{report['pairs']:,}",
        "Targets": f"{report['targets']:,}",
        "In the dictionary": f"{report['targets_listed']:,}",
        "Variance": f"{report['variance']:.2e}",
        "Relative variance": f"{report['relative_variance']:.3f}",
    }
    note = (
        "Both are 0 under equal preference. The variance is the paper's Eq. 3, and depends on the "
        "sizes of the vocabulary and the dictionary. The relative variance is over the squared "
        "mean, among the targets in the dictionary."
    )
    favourites = [
        {"Target": each["word"], "Times the mean": f"{each['times_mean']:.2f}"}
        for each in report["favourites"]
    ]
    tables = [Listing("Variance of pf", [row], note), Listing("The most preferred", favourites)]
    subtitle = f"Measured on {_file_name(report, 'dictionary')}."
    return Page("Equal preference", subtitle, [Section("Preference", tables)])


def similarity_page(report: Report) -> Page:
    rows = []
    for name, models in report["sets"].items():
        shares = [f"{each['coverage']:.0%}" for each in models.values()]
        coverage = " / ".join(shares) if len(set(shares)) > 1 else shares[0]
        scores = best_marked({model: each["spearman"] for model, each in models.items()}, ".3f")
        pairs = next(iter(models.values()))["pairs"]
        rows.append({"Set": name, "Pairs": f"{pairs:,}", "Coverage": coverage, **scores})
    if len(rows) > 1:
        rows.append(
            {"Set": f"Mean of {report['sets_averaged']}", **best_marked(report["mean"], ".3f")}
        )
    tests = [
        {
            "Comparison": f"{test['model']} − {test['against']}",
            "Difference": f"{test['difference']:+.3f}",
            "p": p_value(test["p"]),
        }
        for test in report["tests"]
        if report["sets_averaged"] > 1
    ]
    tables = [
        Listing(
            "Spearman's correlation", rows, "Pairs with a word that has no vector are left out."
        ),
        Listing("Paired permutation test", tests, "Two-sided; each set is one observation."),
    ]
    return Page("Word similarity", "Cosines against ratings.", [Section("Correlation", tables)])


def parsing_page(report: Report) -> Page:
    tables = []
    for treebank, words in report["words"].items():
        results = {name: each[treebank] for name, each in report["models"].items()}
        best = {m: max(np.mean(each[m]) for each in results.values()) for m in ("las", "uas")}
        rows = [
            {
                "Vectors": name,
                **{m.upper(): Cell(_spread(each[m]), np.mean(each[m]) == best[m]) for m in best},
                "Words with a vector": f"{each['coverage']:.1%}",
            }
            for name, each in results.items()
        ]
        tables.append(Listing(f"{treebank}, {words:,} words", rows))
    seeds = report["settings"]["seeds"]
    text = f"Mean and standard deviation over {seeds} seeds, punctuation included." * (seeds > 1)
    subtitle = f"Trained on {_file_name(report, 'train')}."
    return Page("Dependency parsing", subtitle, [Section("Attachment scores", tables, text)])


def _spread(values: Sequence[float]) -> str:
    deviation = f" ± {np.std(values, ddof=1):.2f}" if len(values) > 1 else ""
    return f"{np.mean(values):.2f}{deviation}"


def _file_name(report: Report, option: str) -> str:
    return Path(report["settings"][option]).name
