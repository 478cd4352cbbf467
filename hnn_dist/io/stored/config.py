"""A run as YAML: the name of a command, and its options under the names of its flags."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

import yaml

from hnn_dist.errors import InputError
from hnn_dist.io.text import read_text
from hnn_dist.locations import Location

FORMAT_VERSION = 1
MAX_CHARACTERS = 1_000_000
RECORD_HEADER = "# Recorded by hnn-dist. To repeat the run: hnn-dist run THIS_FILE\n"

_SHAPE = "write one `name: value` on each line"
_PLAIN_TAG = re.compile(r"tag:yaml\.org,2002:\w+")
_in_use: ContextVar[tuple[Location, ...]] = ContextVar("configs", default=())


@dataclass(frozen=True)
class ConfigEntry:
    """One option: its text, a list of texts, or None; and the line that it starts on."""

    value: str | list[str] | None
    line: int


def read_config(path: Location) -> dict[str, ConfigEntry]:
    """Return the entries of a config, with ``-`` in their names read as ``_``.

    No object is ever constructed from the file. Values stay text, as on a command line, for the
    options to convert: YAML itself would make a boolean of the language ``no``, and a string of
    the number ``1e-3``. A mapping, such as ``{en: en.txt}``, is read as ``[en=en.txt]``.
    """
    root = _parse(path, read_text(path, limit=MAX_CHARACTERS))
    if not isinstance(root, yaml.MappingNode):
        raise InputError(f"{path} is not a config: {_SHAPE}, starting with `command: translate`")
    entries: dict[str, ConfigEntry] = {}
    for key, node in root.value:
        name, line = _text(path, key).replace("-", "_"), key.start_mark.line + 1
        if name in entries:
            raise InputError(
                f"{path}, line {line}: {name} is already set on line {entries[name].line}; keep one"
            )
        entries[name] = ConfigEntry(_value(path, node), line)
    version = entries.pop("format_version", None)
    if version and version.value != str(FORMAT_VERSION):
        raise InputError(
            f"{path}, line {version.line}: this hnn-dist reads format_version {FORMAT_VERSION}, "
            f"not {version.value}; upgrade it"
        )
    return entries


def write_config(path: Path, command: str, values: Mapping[str, Any]) -> None:
    """Record a run so that ``hnn-dist run`` repeats it."""
    content = {"format_version": FORMAT_VERSION, "command": command, **values}
    text = yaml.safe_dump(content, sort_keys=False, allow_unicode=True)
    path.write_text(RECORD_HEADER + text, encoding="utf-8")


def is_record(path: Location) -> bool:
    """Tell a config that :func:`write_config` wrote from one that a person did."""
    with path.open("rb") as file:
        return file.readline() == RECORD_HEADER.encode()


def names() -> Iterator[str]:
    """Yield the file names for a recorded config. A run takes the first that it may write."""
    yield from ("config.yaml", "config.recorded.yaml")
    yield from (f"config.recorded.{number}.yaml" for number in count(2))


def is_name(name: str) -> bool:
    return bool(re.fullmatch(r"config(\.recorded(\.\d+)?)?\.yaml", name))


@contextmanager
def using(path: Location) -> Iterator[None]:
    """Count a config among the inputs of whatever runs inside."""
    token = _in_use.set((*in_use(), path))
    try:
        yield
    finally:
        _in_use.reset(token)


def in_use() -> tuple[Location, ...]:
    return _in_use.get()


def _parse(path: Location, text: str) -> yaml.Node | None:
    try:
        return yaml.compose(text, yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{path}{line}: {error.problem}; {_SHAPE}, with no tabs") from None
    except (yaml.YAMLError, RecursionError):
        raise InputError(f"{path} is not YAML: {_SHAPE}") from None


def _value(path: Location, node: yaml.Node) -> str | list[str] | None:
    if isinstance(node, yaml.ScalarNode) or not _PLAIN_TAG.fullmatch(node.tag):
        return None if node.tag == "tag:yaml.org,2002:null" else _text(path, node)
    texts = []
    for item in node.value if isinstance(node, yaml.SequenceNode) else [node]:
        pairs = item.value if isinstance(item, yaml.MappingNode) else [[item]]
        texts += ["=".join(_text(path, part) for part in pair) for pair in pairs]
    return texts


def _text(path: Location, node: yaml.Node) -> str:
    if isinstance(node, yaml.ScalarNode) and _PLAIN_TAG.fullmatch(node.tag):
        return node.value
    line = node.start_mark.line + 1
    raise InputError(f"{path}, line {line}: expected a plain value here; {_SHAPE}")
