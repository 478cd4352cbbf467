"""Tasks on the surveys, which stay on the workers in blocks of rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hnn_dist.retrieval.exact.placed import row_numbers
from hnn_dist.retrieval.matches import Survey

SUGGESTIONS = 4
"""Sources that a target proposes itself to, and proposals that a source considers."""


def log_sums(survey: Survey) -> np.ndarray:
    return survey.log_sums


def mean_distances(survey: Survey) -> np.ndarray:
    """Return each row's mean distance to its columns, for a survey with no bias."""
    return -survey.scores.mean(axis=1, dtype=np.float64)


def proposals(survey: Survey) -> Survey:
    """Keep only the columns that :func:`suggestions` reads."""
    best = np.s_[:, :SUGGESTIONS]
    return Survey(survey.indices[best].copy(), survey.scores[best].copy(), survey.log_sums)


def take(survey: Survey, rows: np.ndarray) -> Survey:
    return Survey(*(column[rows] for column in survey))


def join(parts: Sequence[Survey], order: Any = slice(None)) -> Survey:
    """Return surveys of several blocks as one, with its rows in ``order``."""
    return Survey(*(np.concatenate(column)[order] for column in zip(*parts, strict=True)))


def suggestions(span: Any, reverse: Sequence[Survey], bias: np.ndarray, count: int) -> np.ndarray:
    """Return, for some of ``count`` sources, the best targets that listed each, padded with -1.

    ``reverse`` is the targets' survey. A source's own bias in it moves all its proposals alike.
    """
    rows, repeats = np.unique(row_numbers(span), return_inverse=True)
    suggested = np.full((len(rows), SUGGESTIONS), -1, np.int32)
    if reverse:
        wanted, first, found = np.zeros(count, bool), 0, []
        wanted[rows] = True
        for part in reverse:
            targets, _ = listed = np.nonzero(wanted[part.indices])
            found.append((part.indices[listed], targets + first, part.scores[listed]))
            first += len(part.indices)
        sources, targets, scores = map(np.concatenate, zip(*found, strict=True))
        order = np.lexsort((-(scores + bias[targets]), sources))
        owners = np.searchsorted(rows, sources[order])
        places = np.arange(len(order)) - np.searchsorted(owners, owners)
        kept = places < SUGGESTIONS
        suggested[owners[kept], places[kept]] = targets[order[kept]]
    return suggested[repeats]
