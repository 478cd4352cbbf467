"""The page of a space, which leads with its precision on held-out dictionary words."""

from typing import TYPE_CHECKING

from hnn_dist.alignment.pairs import HEAD
from hnn_dist.report.elements import (
    Chart,
    Page,
    Report,
    ResultTable,
    Section,
    Series,
    convergence_status,
    format_rows,
)
from hnn_dist.report.sections import band_blocks

if TYPE_CHECKING:
    from hnn_dist.embedding.svd.result import Decomposition

_AMONG = f"among each language's {HEAD:,} most frequent words"
_LANGUAGES = {
    "Language": "{name}",
    "Tokens": "{tokens:,}",
    "Words": "{words:,}",
    "Words with a translation": "{coverage[words]:.1f}%",
    "Tokens with a translation": "{coverage[tokens]:.1f}%",
}


def precision_lines(report: Report) -> list[str]:
    """Return, for a terminal, each pair's P@1 and that of its bands of frequency rank."""
    lines = []
    for label, each in report.get("held_out", {}).items():
        bands = (
            f"{band['methods']['hnn']['precision']['1']:.0f}% to rank {band['ranks'][1]:,}"
            for band in each["bands"]
        )
        lines.append(f"{label}: P@1 {each['precision']['1']:.1f}% on {_tested(each)}")
        lines[-1] += f" ({', '.join(bands)})" if len(each["bands"]) > 1 else ""
    return lines


def _tested(result: Report) -> str:
    kind = "identical strings, by context alone" if result.get("identical_strings") else "words"
    return f"{result['words']:,} held-out {kind}"


def embedding_page(report: Report, result: "Decomposition | None") -> Page:
    """Describe a run of ``embed``. ``result`` is the decomposition, if there was just one."""
    sections, headlines, languages = [], {}, report.get("languages", {})
    for label, each in report.get("held_out", {}).items():
        headlines[f"{label}, held-out P@1"] = f"{each['precision']['1']:.1f}"
        text = f"On {_tested(each)}, {_AMONG}, in a space that was fitted without them."
        sections.append(Section(f"Precision, {label}", band_blocks(each["bands"], str.upper), text))
    if languages:
        rows = format_rows(_LANGUAGES, ({"name": n, **each} for n, each in languages.items()))
        tables = [_neighbours_table(name, found) for name, found in report["samples"].items()]
        text = f"Of words outside the dictionaries, if there are any. By cosine, {_AMONG}."
        sections.append(Section("Neighbours", tables, text))
        sections.append(Section("Languages", [ResultTable("Corpora and dictionaries", rows)]))
    charts = _solver_charts(result, report["settings"]["tol"]) if result else []
    status = f"Lanczos {convergence_status(report['converged'])}."
    headlines |= {
        "Rank": f"{report['rank']:,}",
        "Non-zeros": f"{report['nonzeros']:,}",
        "Products": f"{report['products']:,}",
        "Largest residual": f"{report['max_residual']:.1e}",
    }
    title = f"Embedding of {', '.join(languages) or 'a matrix'}"
    subtitle = "A {:,} × {:,} matrix.".format(*report["shape"])
    return Page(title, subtitle, [*sections, Section("Decomposition", charts, status)], headlines)


def _solver_charts(result: "Decomposition", tol: float) -> list[Chart]:
    at = range(1, len(result.S) + 1)
    residuals = [
        Series("Residual", at, result.residuals, "points"),
        Series("Tolerance", [1, at[-1]], [tol, tol], "dashed"),
    ]
    return [
        Chart("Spectrum", "Dimension", "Singular value", [Series("", at, result.S)], log="y"),
        Chart("Convergence", "Dimension", "Relative residual", residuals, log="y"),
    ]


def _neighbours_table(language: str, samples: Report) -> ResultTable:
    rows = [
        {"Word": word} | {f"In {other}": ", ".join(nearest) for other, nearest in found.items()}
        for word, found in samples.items()
    ]
    return ResultTable(f"From {language}", rows)
