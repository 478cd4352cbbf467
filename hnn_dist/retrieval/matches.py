"""The result of a search: the top-k targets of each query."""

import html
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from hnn_dist.errors import escaped
from hnn_dist.io.tables.vocabulary import TextIds

if TYPE_CHECKING:
    import pandas

EMPTY = {
    "indices": -1,
    "scores": -np.inf,
    "probabilities": 0.0,
    "distances": np.inf,
    "confidences": 0.0,
}
"""The padding of each (q, k) array of :class:`Matches`."""

_PREVIEW_QUERIES, _PREVIEW_RANKS = 5, 3
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,19}")


@dataclass(frozen=True, repr=False)
class Matches:
    """The best targets of some queries, best first.

    It unpacks like the result of a FAISS search: ``scores, indices = model.search(x)``.

    Attributes
    ----------
    rows : (q,) int64
        The queries' row numbers.
    indices : (q, k) int64
        The targets' row numbers. -1 is padding, as for a source that has no match.
    scores : (q, k) float
        ``bias[j] - D[i, j]``.
    probabilities : (q, k) float, or None
        The entries of the transport plan, whose rows sum to 1, for ISF and HNN.
    distances, confidences : (q, k) float, or None
        ``D[i, j]`` and the probability that a match is correct, for a model that has confidences.
    source_ids, target_ids : sequences of str, or None
        The ids that ``rows`` and ``indices`` point to.
    """

    rows: np.ndarray
    indices: np.ndarray
    scores: np.ndarray
    probabilities: np.ndarray | None
    distances: np.ndarray | None = None
    confidences: np.ndarray | None = None
    source_ids: Sequence[str] | None = field(default=None, kw_only=True, compare=False)
    target_ids: Sequence[str] | None = field(default=None, kw_only=True, compare=False)

    def to_frame(self) -> "pandas.DataFrame":
        """Return a pandas frame with one row for each match.

        Its columns are ``source``, ``rank`` (from 1), ``target`` and ``score``, and then
        ``probability``, ``distance`` and ``confidence`` if the model has them. Sources and targets
        are ids, or row numbers where there are none. If every id of a side is an integer, its
        column holds integers, unless they were given as strings. A query with no match has no row.
        """
        return as_frame(self._columns())

    def head(self, count: int, k: int) -> "Matches":
        """Return the best ``k`` targets of the first ``count`` queries."""
        return self.mapped(lambda values, _: values[:count, :k], self.rows[:count])

    def take(self, positions: np.ndarray | slice) -> "Matches":
        """Return the lists at some positions."""
        return self.mapped(lambda values, _: values[positions], self.rows[positions])

    def emptied(self, marks: np.ndarray) -> "Matches":
        """Return these matches with padding for the whole lists that a (q,) mask marks."""
        return self.mapped(lambda values, name: np.where(marks[:, None], EMPTY[name], values))

    def mapped(
        self, function: Callable[[np.ndarray, str], Any], rows: np.ndarray | None = None
    ) -> "Matches":
        """Return ``function(array, name)`` of each (q, k) array, for the same or other ``rows``."""
        arrays = {name: getattr(self, name) for name in EMPTY}
        changed: Any = {n: None if a is None else function(a, n) for n, a in arrays.items()}
        return replace(self, rows=self.rows if rows is None else rows, **changed)

    def __iter__(self) -> Iterator[np.ndarray]:
        return iter((self.scores, self.indices))

    def __repr__(self) -> str:
        table = self._preview()
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        lines = ("  ".join(map(str.rjust, row, widths)) for row in table)
        return "\n".join([f"<hnn_dist.Matches: {self._summary()}>", *lines])

    def _repr_html_(self) -> str:
        return html_table(f"hnn_dist.Matches: {self._summary()}", self._preview())

    def _summary(self) -> str:
        count, k = self.indices.shape
        return f"{count:,} {'query' if count == 1 else 'queries'}, top {k:,}"

    def _preview(self) -> list[list[str]]:
        """Return a header and the first few matches. A lazy result is not fetched for that."""
        if not isinstance(self.indices, np.ndarray):
            return []
        columns = self.head(_PREVIEW_QUERIES, _PREVIEW_RANKS)._columns(integer_ids=False)
        rows = zip(*(values.tolist() for values in columns.values()), strict=True)
        cells = [[f"{v:.4g}" if isinstance(v, float) else escaped(str(v)) for v in r] for r in rows]
        return [list(columns), *cells]

    def _columns(self, *, integer_ids: bool = True) -> dict[str, np.ndarray]:
        indices = np.asarray(self.indices)
        queries, places = np.nonzero(indices >= 0)
        measures = {
            "score": self.scores,
            "probability": self.probabilities,
            "distance": self.distances,
            "confidence": self.confidences,
        }
        return {
            "source": _ids_at(self.source_ids, self.rows[queries], integer_ids),
            "rank": places + 1,
            "target": _ids_at(self.target_ids, indices[queries, places], integer_ids),
            **{n: np.asarray(a)[queries, places] for n, a in measures.items() if a is not None},
        }


def as_frame(columns: dict[str, Any]) -> "pandas.DataFrame":
    try:
        import pandas
    except ImportError as error:
        raise ImportError("to_frame needs pandas: pip install pandas") from error
    return pandas.DataFrame(columns)


def joined(blocks: Iterable[Matches]) -> Matches:
    """Concatenate the blocks of one search, padded to the widest."""
    parts = list(blocks)
    width = max(part.indices.shape[1] for part in parts)

    def widened(values: np.ndarray, name: str) -> np.ndarray:
        more = width - values.shape[1]
        return np.pad(values, ((0, 0), (0, more)), constant_values=EMPTY[name]) if more else values

    return parts[0].mapped(
        lambda _, name: np.concatenate([widened(getattr(part, name), name) for part in parts]),
        np.concatenate([part.rows for part in parts]),
    )


def row_levels(found: Matches, epsilon: float) -> np.ndarray:
    """Return the row log-normalisers ``epsilon * log sum_j exp((bias[j] - D[i, j]) / epsilon)``.

    They are (q,) float64, and follow from the first column of lists that were not post-processed.
    """
    assert found.probabilities is not None
    return found.scores[:, 0] - epsilon * np.log(found.probabilities[:, 0], dtype=np.float64)


def html_table(caption: str, rows: Sequence[Sequence[str]]) -> str:
    """Return a table for a notebook. The first row is its header."""
    lines = [f"<caption>{html.escape(caption)}</caption>"]
    for number, row in enumerate(rows):
        tag = "td" if number else "th"
        lines.append(f"<tr>{''.join(f'<{tag}>{html.escape(cell)}</{tag}>' for cell in row)}</tr>")
    return f"<table>{''.join(lines)}</table>"


def _ids_at(ids: Sequence[str] | None, rows: np.ndarray, as_integers: bool) -> np.ndarray:
    if ids is None:
        return rows
    distinct, places = np.unique(rows, return_inverse=True)
    chosen = np.array([ids[row] for row in distinct.tolist()], object)
    if as_integers and not isinstance(ids, TextIds) and all(map(_INTEGER.fullmatch, ids)):
        for dtype in np.int64, np.uint64:
            with suppress(OverflowError):
                return chosen.astype(dtype)[places]
    return chosen[places]
