"""The page of ``embed``: the spectrum, the residuals, and neighbours across the languages."""

from collections.abc import Mapping, Sequence

from hnn_dist.embedding.svd.lanczos import Decomposition
from hnn_dist.metrics.neighbours import CANDIDATES, sample_neighbours
from hnn_dist.report.elements import Chart, Listing, Page, Report, Section, Series, filled, verdict

_LANGUAGES = {
    "Language": "{name}",
    "Tokens": "{tokens:,}",
    "Words": "{words:,}",
    "Words with a translation": "{coverage[words]:.1f}%",
    "Tokens with a translation": "{coverage[tokens]:.1f}%",
}


def embedding_page(
    report: Report, result: Decomposition, words: Mapping[str, Sequence[str]]
) -> Page:
    """Describe a run of ``embed``. ``words`` is empty for a ready matrix."""
    settings, at = report["settings"], range(1, len(result.S) + 1)
    residuals = [
        Series("Residual", at, result.residuals, "points"),
        Series("Tolerance", [1, at[-1]], [settings["tol"]] * 2, "dashed"),
    ]
    charts = [
        Chart("Spectrum", "Dimension", "Singular value", [Series("", at, result.S)], log="y"),
        Chart("Convergence", "Dimension", "Relative residual", residuals, log="y"),
    ]
    sections = [Section("Decomposition", charts, f"Lanczos {verdict(result.converged)}.")]
    if words:
        rows = filled(_LANGUAGES, ({"name": n, **each} for n, each in report["languages"].items()))
        found = sample_neighbours(result.U, result.S ** settings["power"], words)
        tables = [_neighbours_table(language, samples) for language, samples in found.items()]
        text = f"By cosine, among each language's {CANDIDATES:,} most frequent words."
        sections.append(Section("Languages", [Listing("Corpora and dictionaries", rows)]))
        sections.append(Section("Neighbours", tables, text))
    headlines = {
        "Rank": f"{len(result.S):,}",
        "Non-zeros": f"{report['nonzeros']:,}",
        "Products": f"{result.products:,}",
        "Largest residual": f"{result.max_residual:.1e}",
    }
    title = f"Embedding of {', '.join(words) or 'a matrix'}"
    return Page(title, "A {:,} × {:,} matrix.".format(*report["shape"]), sections, headlines)


def _neighbours_table(language: str, samples: Report) -> Listing:
    rows = [
        {"Word": word} | {f"In {other}": ", ".join(nearest) for other, nearest in found.items()}
        for word, found in samples.items()
    ]
    return Listing(f"From {language}", rows)
