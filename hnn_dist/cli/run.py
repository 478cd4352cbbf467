"""``hnn-dist run``: any command, from a config file."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise, takewhile
from typing import Any

import click

from hnn_dist.cli.commands import COMMANDS
from hnn_dist.cli.parser import Command, execute, options_of, parameter, stated
from hnn_dist.errors import InputError
from hnn_dist.io.stored.config import ConfigEntry, is_record, read_config, using
from hnn_dist.locations import HIDDEN, Location, Url
from hnn_dist.options import Option, hint, option, rebase

# Configs that release 1.2.0 recorded list these defaults, which nobody chose as limits.
_RECORDED_DEFAULTS = {"max_passes": 500, "max_restarts": 100}
_TRUTH = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
# Naming a cluster on the command line replaces the config's way of reaching one.
_CLUSTER_CHOICES = {"workers", "scheduler", "scheduler_file"}
_CLUSTER_ACCESS = {"tls_ca_file", "tls_cert", "tls_key", "min_workers", "max_workers"}


@dataclass(frozen=True, kw_only=True)
class RunCommand:
    """Run the command that a YAML file describes.

    The file holds `command: NAME` and that command's options, without their dashes. Its paths are
    relative to the file. OVERRIDES are the command's own flags, or NAME=VALUE, and take precedence.

    Example:
      hnn-dist run configs/laptop.yaml
      hnn-dist run configs/million-words.yaml --max-words 50000 --workers 4 --dry-run
    """

    config: Location = option(positional=True, help="The YAML file.")
    overrides: tuple[str, ...] = option((), positional=True, help="Options that replace its own.")
    dry_run: bool = option(
        False, help="Check the config and print the plan, with the memory that it needs."
    )

    def run(self) -> None:
        command, values = resolve(self.config, self.overrides)
        with using(self.config):
            execute(command, values, self.dry_run)


def resolve(path: Location, overrides: Sequence[str] = ()) -> tuple[str, dict[str, Any]]:
    """Return the command that a config names, and its options' values. No input is opened."""
    entries = read_config(path)
    command = _command(path, entries.pop("command", None))
    known = {each.name: each for each in options_of(command)}
    given = _read_overrides(overrides, known, command)
    values = {}
    for name, entry in entries.items():
        try:
            if name not in known:
                raise InputError(f"{command} has no option {name!r}; {hint(name, known)}")
            if name in given and HIDDEN in str(entry.value):
                continue
            former = name in _RECORDED_DEFAULTS and entry.value == str(_RECORDED_DEFAULTS[name])
            if former and path.is_file() and is_record(path):
                continue  # as a limit, it would accept an unconverged result
            values[name] = rebase(_convert(known[name], entry.value), path.absolute().parent)
            if isinstance(values[name], Url):
                known[name].convert(values[name])  # Beside a config at a URL, no path is local.
        except InputError as error:
            raise InputError(f"{path}, line {entry.line}: {error}") from None
    if command == "embed" and "preset" not in entries and path.is_file() and is_record(path):
        values["preset"] = "paper"  # the only method up to 1.2.0
    replaced = _CLUSTER_CHOICES | _CLUSTER_ACCESS if given.keys() & _CLUSTER_CHOICES else set()
    values = {name: value for name, value in values.items() if name not in replaced} | given
    values = {name: value for name, value in values.items() if value is not None}
    for each in known.values():
        if each.required and each.name not in values:
            raise InputError(f"{path}: {command} needs a line `{each.name}: ...` ({each.help})")
    return command, values


def _command(path: Location, entry: ConfigEntry | None) -> str:
    names = [name for name in COMMANDS if name != "run"]
    if entry is None or entry.value is None:
        raise InputError(f"{path} has no line `command: NAME`; NAME is one of {', '.join(names)}")
    name = " ".join(str(entry.value).split())
    if name not in names and (name.startswith(("paper ", "bench ")) or name == "evaluate parsing"):
        raise InputError(
            f"{path}: `{name}` is not a command. The papers' experiments and the comparisons with "
            "peers are scripts in jobs/ of a checkout, such as `python -m jobs.papers.mixture`"
        )
    if name not in names:
        raise InputError(f"{path}, line {entry.line}: no command {name!r}; {hint(name, names)}")
    return name


def _convert(each: Option, value: Any) -> Any:
    """Return an option's value from text. None stands for the default."""
    if value is None:
        return None
    if bool in each.kinds and isinstance(value, str):
        value = _TRUTH.get(value.lower(), value)
    if isinstance(value, list) and not each.repeated:
        raise InputError(f"{each.name} takes one value, not a list")
    return each.convert(value)


def _read_overrides(
    words: Sequence[str], known: Mapping[str, Option], command: str
) -> dict[str, Any]:
    """Parse the command's own flags. Here its arguments have flags too, and none is required."""
    flags = [
        parameter(replace(each, positional=False, default=() if each.repeated else None))
        for each in known.values()
    ]
    parser = Command(command, params=flags, add_help_option=False)
    try:
        context = parser.make_context(
            command, list(_as_flags(words, known)), token_normalize_func=_dashed
        )
    except click.UsageError as error:
        raise InputError(error.format_message()) from None
    given = stated(context)
    return {name: _convert(known[name], _unless_empty(value)) for name, value in given.items()}


def _as_flags(words: Sequence[str], known: Mapping[str, Option]) -> Iterator[str]:
    """Spell ``NAME=VALUE`` as a flag, unless it is the value of the flag before it."""
    switches = {_dashed(name) for name, each in known.items() if bool in each.kinds}
    valued = {f"--{_dashed(name)}" for name in known if _dashed(name) not in switches}
    valued -= {f"--{_dashed(name)}" for name, each in known.items() if each.bare}
    for before, word in pairwise(["", *words]):
        name, equals, text = word.removeprefix("--").partition("=")
        if _dashed(before) in valued and word.startswith("--"):
            raise InputError(f"{before} needs a value")
        if not equals or "://" in name or _dashed(before) in valued:
            yield word
        elif _dashed(name) in switches:
            on = _convert(known[name.replace("-", "_")], text or None)
            yield f"--{name}" if on else f"--no-{name}"
        else:
            yield f"--{name}={text}"


def _dashed(name: str) -> str:
    return name.replace("_", "-")


def _unless_empty(value: Any) -> Any:
    """An empty value stands for the default, and drops the repeated values before it."""
    if isinstance(value, tuple):
        return list(takewhile(bool, reversed(value)))[::-1] or None
    return None if value == "" else value
