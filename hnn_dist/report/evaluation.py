"""The pages of ``evaluate``, each a view of its ``report.json``."""

from pathlib import Path

from hnn_dist.report.confidence import overall_table
from hnn_dist.report.elements import Listing, Page, Report, Section, best_marked, filled, p_value
from hnn_dist.report.hubness import hubs_section, hubs_table, symbol
from hnn_dist.report.precision import band_blocks, precision_table, tests_table


def lexicon_page(report: Report) -> Page:
    overall = [precision_table(report, str, "Lexicon"), tests_table(report["tests"], str)]
    overall.append(overall_table({name: m["overall"] for name, m in report["methods"].items()}))
    order = "A word's place in the first lexicon is taken for its frequency rank."
    bands = Section("By frequency", band_blocks(report["bands"], str), order)
    subtitle = f"Scored on {Path(report['settings']['test']).name}."
    return Page("Lexicons", subtitle, [Section("Precision", overall), bands])


def hubness_page(report: Report) -> Page:
    summaries = report["lists"]
    title = f"{symbol(summaries)} of the worst hubs in {next(iter(summaries))}"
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
    warn_about_data = (
        "Both are 0 under equal preference. The variance is the paper's Eq. 3, and depends on the "
        "sizes of the vocabulary and the dictionary. The relative variance is over the squared "
        "mean, among the targets in the dictionary."
    )
    variances = Listing("Variance of pf", filled(columns, [report]), warn_about_data)
    rows = filled({"Target": "{word}", "Times the mean": "{times_mean:.2f}"}, report["favourites"])
    section = Section("Preference", [variances, Listing("The most preferred", rows)])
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
    warn_about_data = "Pairs with a word that has no vector are left out."
    tables = [
        Listing("Spearman's correlation", rows, warn_about_data),
        Listing("Paired permutation test", tests, "Two-sided; each set is one observation."),
    ]
    return Page("Word similarity", "Cosines against ratings.", [Section("Correlation", tables)])
