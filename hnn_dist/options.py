"""Options are declared once, as fields of frozen dataclasses.

The command line, YAML configs and the keyword arguments of the API are all flat mappings from a
field's name to a value, and :func:`build` turns any of them into the dataclass. A field whose
type is another dataclass is a group: its fields join the flat namespace.

A field's annotation says what it takes: ``bool``, ``int``, ``float``, ``str``, ``Path``, a
``Literal``, a union of those, or ``tuple[X, ...]`` for an option that may be repeated. A ``Path``
is local, and a ``Location`` may also be a URL.
"""

import dataclasses
import difflib
import math
import numbers
import os
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import MISSING, dataclass
from fractions import Fraction
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

from hnn_dist.errors import InputError, in_command
from hnn_dist.locations import Location, Url, locate, without_credentials

T = TypeVar("T")


@dataclass(frozen=True)
class Range:
    """The numbers that an option accepts, and how an error message words them."""

    wording: str
    holds: Callable[[float], bool]


POSITIVE = Range("greater than 0", lambda value: value > 0)
NON_NEGATIVE = Range("0 or more", lambda value: value >= 0)
FRACTION = Range("greater than 0 and at most 1", lambda value: 0 < value <= 1)


@dataclass(frozen=True)
class Option:
    """One declared option."""

    name: str
    type: Any
    default: Any
    help: str
    within: Range | None
    parse: Callable[[Any], Any] | None
    metavar: str | None
    positional: bool
    bare: str | None

    @property
    def flag(self) -> str:
        return self.name.upper() if self.positional else "--" + self.name.replace("_", "-")

    @property
    def label(self) -> str:
        """What an error calls it: its flag in a command, and else its keyword."""
        return self.flag if in_command() or self.positional else self.name

    @property
    def required(self) -> bool:
        return self.default is MISSING

    @property
    def repeated(self) -> bool:
        return get_origin(self.type) is tuple

    @property
    def kinds(self) -> tuple[Any, ...]:
        """The types that one value may have."""
        one = get_args(self.type)[0] if self.repeated else self.type
        return get_args(one) if get_origin(one) in (Union, UnionType) else (one,)

    def convert(self, value: Any) -> Any:
        """Return the checked value of this option from text or from a Python object."""
        if not self.repeated:
            return self._convert_one(value)
        values = value if isinstance(value, list | tuple) else [value]
        return tuple(self._convert_one(item) for item in values)

    def _convert_one(self, value: Any) -> Any:
        if value is None and NoneType in self.kinds:
            return None
        converted = self._parsed(value)
        if self.within and isinstance(converted, int | float) and not self.within.holds(converted):
            raise InputError(f"{self.label} must be {self.within.wording}, not {value}")
        return converted

    def _parsed(self, value: Any) -> Any:
        if self.parse:
            try:
                return self.parse(value)
            except (ValueError, TypeError) as error:
                raise InputError(f"{self.label} cannot be {_quoted(value)}: {error}") from None
        if Path in self.kinds and isinstance(value, str | os.PathLike | Url):
            if isinstance(place := locate(value), Url) and Url not in self.kinds:
                raise InputError(f"{self.label} must be a local path, not {place}")
            return place
        for kind in self.kinds:
            try:
                return _as_kind(kind, value)
            except (ValueError, TypeError, ArithmeticError):
                continue
        wanted = " or ".join(_wording(kind) for kind in self.kinds if kind is not NoneType)
        raise InputError(f"{self.label} must be {wanted}, not {_quoted(value)}")


def option(
    default: Any = MISSING,
    *,
    help: str,
    within: Range | None = None,
    parse: Callable[[Any], Any] | None = None,
    metavar: str | None = None,
    positional: bool = False,
    bare: str | None = None,
) -> Any:
    """Declare a dataclass field as an option. Without a default it is required.

    ``parse`` replaces the conversion that the annotation implies. It raises ``ValueError`` for a
    bad value, and must accept its own result. ``bare`` is what the flag means with no value.
    """
    details = {
        "help": help,
        "within": within,
        "parse": parse,
        "metavar": metavar,
        "positional": positional,
        "bare": bare,
    }
    return dataclasses.field(default=default, metadata=details)


def declared(cls: type) -> Iterator[Option]:
    """Yield the options of a dataclass and of its groups, in order."""
    hints = get_type_hints(cls)
    for field in dataclasses.fields(cls):
        if field.metadata:
            yield Option(_name(field), hints[field.name], field.default, **field.metadata)
        else:
            yield from declared(hints[field.name])


def build(cls: type[T], values: Mapping[str, Any]) -> T:
    """Make ``cls`` from a flat mapping, converting and checking every value."""
    options = {each.name: each for each in declared(cls)}
    for name in values:
        if name not in options:
            raise InputError(f"unknown option {name!r}: {hint(name, options)}")
    for each in options.values():
        if each.required and each.name not in values:
            raise InputError(f"{each.label} is required")
    return _assemble(cls, {name: options[name].convert(value) for name, value in values.items()})


def hint(name: str, names: Collection[str]) -> str:
    """Say what may have been meant by a name that is not among ``names``."""
    nearest = difflib.get_close_matches(name.lower(), names, n=1)
    return f"did you mean {nearest[0]!r}?" if nearest else f"use one of {', '.join(names)}"


def flatten(options: Any) -> dict[str, Any]:
    """Return the flat mapping that :func:`build` turns back into ``options``, ready for JSON."""
    flat: dict[str, Any] = {}
    for field in dataclasses.fields(options):
        value = getattr(options, field.name)
        flat |= {_name(field): _plain(value)} if field.metadata else flatten(value)
    return flat


def rebase(value: Any, folder: Location) -> Any:
    """Return options, or one option's value, with relative paths starting from ``folder``."""
    if isinstance(value, Path):
        return value if value.is_absolute() else folder / str(value)
    if isinstance(value, tuple):
        return tuple(rebase(item, folder) for item in value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type | Url):
        names = (field.name for field in dataclasses.fields(value))
        return dataclasses.replace(value, **{n: rebase(getattr(value, n), folder) for n in names})
    return value


def inputs_of(value: Any) -> Iterator[Location]:
    """Yield the paths and URLs among options, but for the places that a command writes to."""
    if isinstance(value, Path | Url):
        yield value
    elif isinstance(value, tuple):
        for item in value:
            yield from inputs_of(item)
    elif dataclasses.is_dataclass(value):
        for name, item in vars(value).items():
            if name not in ("out", "cache"):
                yield from inputs_of(item)


def _quoted(value: Any) -> str:
    if isinstance(value, str):
        return repr(without_credentials(value))
    return without_credentials(repr(value))


def _name(field: dataclasses.Field) -> str:
    """The option ``from`` is the field ``from_``, since Python keeps that word."""
    return field.name.removesuffix("_")


def _assemble(cls: Any, values: Mapping[str, Any]) -> Any:
    hints = get_type_hints(cls)
    arguments = {}
    for field in dataclasses.fields(cls):
        if not field.metadata:
            arguments[field.name] = _assemble(hints[field.name], values)
        elif _name(field) in values:
            arguments[field.name] = values[_name(field)]
    return cls(**arguments)


def _as_kind(kind: Any, value: Any) -> Any:
    if get_origin(kind) is Literal and value in get_args(kind):
        return value
    if kind in (int, float) and isinstance(value, str | numbers.Real) and type(value) is not bool:
        # Fraction reads "1/30" and "2e5", and neither "nan" nor "inf".
        number = Fraction(value) if isinstance(value, str) else value
        if math.isfinite(number) and (kind is float or number == math.floor(number)):
            return kind(number)
    if kind in (bool, str) and isinstance(value, kind):
        return value
    raise ValueError(value)


def _wording(kind: Any) -> str:
    if get_origin(kind) is Literal:
        return " or ".join(map(repr, get_args(kind)))
    names = {bool: "true or false", int: "a whole number", float: "a number"}
    return (names | {Path: "a path", Url: "a URL"}).get(kind, "text")


def _plain(value: Any) -> Any:
    if isinstance(value, tuple):
        return [_plain(item) for item in value]
    return value if isinstance(value, bool | int | float | str | NoneType) else str(value)
