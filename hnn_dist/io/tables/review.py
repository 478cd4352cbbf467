"""``review.csv``: pairs for a person to label, and the labels as a spreadsheet saves them."""

from collections.abc import Iterator
from typing import NamedTuple

from hnn_dist.data_warnings import excerpt
from hnn_dist.errors import InputError
from hnn_dist.io.tables.cells import MISSING, to_number
from hnn_dist.io.tables.columns import LABEL, SOURCE, TARGET, Role
from hnn_dist.io.tables.dictionary import TRUTH
from hnn_dist.io.tables.table import Source, open_table

FILE_NAME = "review.csv"

_KEY = Role("the keys", None, ("review_key",))
_MATCH = Role(LABEL.holds, None, ("match", *LABEL.headings))


class Label(NamedTuple):
    """A row of a review. ``match`` is None if it was left blank, and ``key`` "" if it has none."""

    key: str
    source: str
    target: str
    match: bool | None
    where: str


def read_labels(source: Source) -> Iterator[Label]:
    """Yield the rows of a review, which needs their keys or else their sources and targets."""
    table = open_table(source, (SOURCE, TARGET, _MATCH, _KEY), 2)
    keys, sources, targets, labels = map(table.named, (_KEY, SOURCE, TARGET, _MATCH))
    if len(labels) != 1 or not (keys or (sources and targets)):
        remedy = "label the file of `export --format review`, and keep its headings"
        raise table.refusal("needs one column `match`, and `review_key` or both ids", remedy)
    names = [] if keys else [sources[0], targets[0]]
    for row, cells in table.rows(names, [*keys[:1], labels[0]]):
        if cells is None:
            table.reject(row, "a row of the review")
            continue
        *pair, text = cells
        value = TRUTH.get(text.lower(), to_number(text))
        if not any(pair) and value is None:  # a note under the table
            continue
        if value not in (0, 1) and text.lower() not in MISSING:
            raise InputError(
                f"{table.where(row)}: the label {excerpt(text)} must be 1 for a match, 0 for "
                "none, or blank"
            )
        key, first, second = (*pair, "", "") if keys else ("", *pair)
        yield Label(key, first, second, None if value is None else bool(value), table.where(row))
