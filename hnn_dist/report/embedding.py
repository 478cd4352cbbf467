"""The page of ``embed``: the spectrum, the residuals, and neighbours across the languages."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from hnn_dist.alignment.projection import unit
from hnn_dist.report.elements import Axis, Chart, Listing, Page, Section, Series
from hnn_dist.tilsa.dictionaries import language_rows
from hnn_dist.tilsa.lanczos import Decomposition

CANDIDATES = 20_000
"""Neighbours come from this many of a language's most frequent words, to bound the cost."""

_QUERIES, _NEIGHBOURS, _LANGUAGES = 10, 4, 5


def embedding_page(
    report: Mapping[str, Any], result: Decomposition, words: Mapping[str, Sequence[str]]
) -> Page:
    """Describe a run of ``embed``. ``words`` is empty for a ready matrix."""
    settings, at = report["settings"], range(1, len(result.S) + 1)
    values = Series("Singular value", at, result.S.tolist())
    residuals = [
        Series("Residual", at, result.residuals.tolist(), "points"),
        Series("Tolerance", [1, at[-1]], [settings["tol"]] * 2, "dashed"),
    ]
    charts = [
        Chart("Spectrum", Axis("Dimension"), Axis("Singular value", log=True), [values]),
        Chart("Convergence", Axis("Dimension"), Axis("Relative residual", log=True), residuals),
    ]
    verdict = "converged" if result.converged else "has NOT converged"
    sections = [Section("Decomposition", charts, f"Lanczos {verdict}.")]
    if words:
        spans = language_rows({name: len(each) for name, each in words.items()})
        scales = (result.S ** settings["power"]).astype(np.float32)
        shown = list(spans)[:_LANGUAGES]
        vectors = {name: result.U[spans[name]][:CANDIDATES] * scales for name in shown}
        text = f"By cosine, among each language's {CANDIDATES:,} most frequent words."
        sections.append(Section("Languages", [_languages_table(report["languages"])]))
        sections.append(Section("Neighbours", neighbour_tables(words, vectors), text))
    headlines = {
        "Rank": f"{len(result.S):,}",
        "Non-zeros": f"{report['nonzeros']:,}",
        "Products": f"{result.products:,}",
        "Largest residual": f"{result.max_residual:.1e}",
    }
    title = f"Embedding of {', '.join(words) or 'a matrix'}"
    return Page(title, "A {:,} × {:,} matrix.".format(*report["shape"]), sections, headlines)


def neighbour_tables(
    words: Mapping[str, Sequence[str]], vectors: Mapping[str, np.ndarray]
) -> list[Listing]:
    """List, for words from frequent to rare in each language, the nearest in every language."""
    units = {name: unit(rows) for name, rows in vectors.items()}
    tables = []
    for language, own in units.items():
        ranks = np.geomspace(max(len(own) / 200, 1), max(len(own) / 4, 1), _QUERIES)
        queries = np.unique(ranks.astype(int)) - 1
        rows = [{"Word": words[language][row]} for row in queries]
        for other, candidates in units.items():
            cosines = own[queries] @ candidates.T
            if other == language:
                cosines[np.arange(len(queries)), queries] = 0
            for row, scores in zip(rows, cosines, strict=True):
                best = np.argsort(-scores)[:_NEIGHBOURS]
                row[f"In {other}"] = ", ".join(words[other][j] for j in best if scores[j] > 1e-3)
        tables.append(Listing(f"From {language}", rows))
    return tables


def _languages_table(languages: Mapping[str, Any]) -> Listing:
    rows = [
        {
            "Language": name,
            "Tokens": f"{each['tokens']:,}",
            "Words": f"{each['words']:,}",
            "Words with a translation": f"{each['coverage']['words']:.1f}%",
            "Tokens with a translation": f"{each['coverage']['tokens']:.1f}%",
        }
        for name, each in languages.items()
    ]
    return Listing("Corpora and dictionaries", rows)
