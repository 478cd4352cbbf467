"""The columns of a table, the roles that they play, and the options that name them."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import asdict, dataclass, fields, replace
from typing import Any, Self

from hnn_dist.data_warnings import excerpt
from hnn_dist.io.tables.cells import MISSING, is_list, is_number
from hnn_dist.io.text import TextOptions, decoding, stated_encoding
from hnn_dist.options import build, option

NO_COLUMN = "none"
"""As the value of an option, it says that the table has no such column."""

WHOLE = re.compile(r"([-+]?\d+)(\.0*)?")
_INDEX = re.compile(r"|__index_level_\d+__|__null_dask_index__|Unnamed: \d+(\.\d+)?")
_DAMAGED_NUMBER = re.compile(r"\W?\d*[.,]\d+ ?\W")


def _naming(what: str) -> Any:
    advice = "By heading or by number from 1; repeat it if the files differ."
    return option((), help=f"{what}. {advice}", metavar="NAME", parse=_heading)


def _heading(name: Any) -> str:
    if type(name) is bool or not isinstance(name, str | int):
        raise ValueError("give a heading, or a number from 1")
    return str(name)


@dataclass(frozen=True)
class ColumnOptions:
    """Which columns of tables are read."""

    id_column: tuple[str, ...] = _naming("The ids in a table, or `none` to number its rows")
    vector_column: tuple[str, ...] = _naming("The vectors in a table: a list column or FIRST:LAST")
    source_column: tuple[str, ...] = _naming("The sources in a table of pairs")
    target_column: tuple[str, ...] = _naming("The targets in a table of pairs")
    weight_column: tuple[str, ...] = _naming("The weights, scores or 0/1 labels, or `none`")
    text_column: tuple[str, ...] = _naming("The text in a corpus that is a table")


_stated: ContextVar[ColumnOptions | None] = ContextVar("columns", default=None)


def stated_columns() -> ColumnOptions:
    """Return the options that :func:`naming_columns` set."""
    return _stated.get() or ColumnOptions()


@contextmanager
def naming_columns(**names: Any) -> Iterator[None]:
    """Apply :class:`ColumnOptions` to all tables read in the block. Empty ones change nothing."""
    given = {name: value for name, value in names.items() if value}
    checked = build(ColumnOptions, given)
    token = _stated.set(replace(stated_columns(), **{n: getattr(checked, n) for n in given}))
    try:
        yield
    finally:
        _stated.reset(token)


@dataclass(frozen=True)
class InputOptions(ColumnOptions, TextOptions):
    """The encoding and the columns, which hold for every input of a command or a call."""

    @classmethod
    def taken_from(cls, options: dict[str, Any]) -> Self:
        """Remove these options from a flat mapping, and check them. None is the default."""
        given = {each.name: options.pop(each.name, None) for each in fields(cls)}
        return build(cls, {name: value for name, value in given.items() if value is not None})

    @classmethod
    def stated(cls) -> Self:
        """Return those that apply now."""
        return cls(encoding=stated_encoding(), **asdict(stated_columns()))

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Read all inputs in the block so. An empty option leaves that of an outer block."""
        columns = asdict(self)
        with decoding(columns.pop("encoding")), naming_columns(**columns):
            yield


def _plain(heading: str) -> str:
    return re.sub(r"[\s_.-]+", "_", heading.strip().lower())


@dataclass(frozen=True)
class Role:
    """What a column holds, the option that names it, and its usual headings, best first."""

    holds: str
    option: str | None
    headings: tuple[str, ...]

    @property
    def flag(self) -> str:
        return f"--{self.option}".replace("_", "-")

    @property
    def stated(self) -> tuple[str, ...]:
        return getattr(stated_columns(), self.option) if self.option else ()

    def heads(self, heading: str) -> bool:
        """Say whether a heading is a usual one or a stated one."""
        is_stated = heading in self.stated and not heading.isdigit()
        return is_stated or any(re.fullmatch(usual, _plain(heading)) for usual in self.headings)


_OF = "(_?(word|term|id|key))?"
_SIDE = "({0})_?id|id_?({0})"
SOURCE = Role(
    "the sources",
    "source_column",
    (f"(source|src){_OF}", f"query{_OF}|qid|w(ord)?_?1|" + _SIDE.format("ltable|left|1")),
)
TARGET = Role(
    "the targets",
    "target_column",
    (
        rf"(target|tgt|trg){_OF}(_?\d+)?",
        r"translations?(_?\d+)?|w(ord)?_?2|(corpus|doc)_?id|" + _SIDE.format("rtable|right|2"),
    ),
)
ID = Role("the ids", "id_column", ("_?ids?|uuid|key|words?|token|vocab(ulary)?",))
WORD = Role("the words", "id_column", ("words?|tokens?|vocab(ulary)?",))
VECTOR = Role("the vectors", "vector_column", ("(embedding|vector)s?|emb|vec",))
TEXT = Role("the text", "text_column", ("text", "content", "sentence", "body"))
WEIGHT = Role(
    "the weights",
    "weight_column",
    (
        r"(weight|count)s?|freq(uency)?",
        r"(translation_)?prob(s|ability)?|p(\(.+\))?",
        "conf(idence)?|sim(ilarity)?",
        "scores?",
    ),
)
SCORE = Role("the scores", "weight_column", (r"scores?|sim(ilarity)?|simlex_?\d*", "human.*|mean"))
LABEL = Role("the labels", None, ("(is_?)?(match|duplicate|correct)|label",))
RANK = Role("the ranks", None, ("rank",))
MEASURE = Role("measures", None, (*WEIGHT.headings, "rank|distance|(n_|num_)?tokens|length"))


@dataclass(frozen=True, eq=False)
class Column:
    """A column, with the cells of its first rows that are not empty.

    ``kind`` is "text", "integer" or "float", or the plural for lists, or else an Arrow type.
    """

    place: int
    heading: str
    kind: str
    cells: Sequence[str]

    def __str__(self) -> str:
        shown = [self.heading] if self.heading else []
        shown.append(excerpt(self.cells[0], 20) if self.cells else self.kind)
        return f"{self.place + 1} ({': '.join(shown)})"

    @property
    def is_number(self) -> bool:
        return self.kind in ("integer", "float")

    @property
    def is_name(self) -> bool:
        """Whether it could hold words or ids."""
        return self.kind in ("text", "integer") and not (
            self.is_number and MEASURE.heads(self.heading)
        )

    @property
    def is_unnamed(self) -> bool:
        """Whether its heading is empty, or is what pandas and Dask give to an unnamed index."""
        return bool(_INDEX.fullmatch(self.heading))

    @property
    def counts_rows(self) -> bool:
        steps = {int(c) - row if c.isdecimal() else -1 for row, c in enumerate(self.cells)}
        return len(self.cells) > 1 and steps in ({0}, {1})

    def usual_place(self, role: Role) -> int | None:
        """Return which of a role's usual headings this column has, if any."""
        found = (
            n for n, usual in enumerate(role.headings) if re.fullmatch(usual, _plain(self.heading))
        )
        return next(found, None)


def kind_of(cells: Sequence[str]) -> str:
    """Return the kind of most cells of text. 12.0 is whole: pandas writes ids so beside a gap."""
    cells = [cell for cell in cells if cell.lower() not in MISSING]
    numbers = [cell for cell in cells if is_number(cell) or _DAMAGED_NUMBER.fullmatch(cell)]
    if 2 * len(numbers) > len(cells) or not cells:
        return "integer" if numbers and all(map(WHOLE.fullmatch, numbers)) else "float"
    return "floats" if 2 * sum(map(is_list, cells)) > len(cells) else "text"
