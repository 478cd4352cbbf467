"""Click commands derived from the declared options, and their ``--dry-run``."""

import inspect
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from types import NoneType
from typing import Any, Literal, get_args, get_origin

import click
import yaml
from click.core import ParameterSource

from hnn_dist.cli.commands import COMMANDS
from hnn_dist.cli.console import ConsoleOptions, PlanOptions, be_verbose
from hnn_dist.io.tables.columns import InputOptions
from hnn_dist.io.text import TextOptions
from hnn_dist.locations import Url, without_credentials
from hnn_dist.options import Option, build, declared, flatten

_READ_NO_TABLE = ("bench", "fetch", "generate", "keygen")


class Command(click.Command):
    """A command whose usage errors quote no credentials."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        given = sorted(args, key=len, reverse=True)
        try:
            return super().parse_args(ctx, args)
        except click.UsageError as error:
            message = error.format_message()
            for word in given:
                message = message.replace(word, without_credentials(word))
            raise click.UsageError(message, ctx) from None


def command_class(name: str) -> Any:
    """Import the dataclass that holds a command's options and runs it."""
    module, member = COMMANDS[name][0].split(":")
    return getattr(import_module(module, "hnn_dist.cli.commands"), member)


def options_of(name: str) -> list[Option]:
    """Return a command's own options, and those for its inputs and the console."""
    inputs = TextOptions if name.split()[0] in _READ_NO_TABLE else InputOptions
    return [*declared(command_class(name)), *declared(inputs), *declared(ConsoleOptions)]


def execute(name: str, values: Mapping[str, Any], dry_run: bool) -> None:
    """Run a command. A dry run prints its options and any forecast, as one YAML mapping."""
    own = dict(values)
    if own.pop("verbose", False):
        be_verbose()
    with InputOptions.taken_from(own).applied():
        chosen = build(command_class(name), own)
        if not dry_run:
            chosen.run()
            return
        flat = flatten(chosen) | flatten(InputOptions.stated())
        _print_yaml({"command": name} | {k: v for k, v in flat.items() if v not in (None, [])})
        if hasattr(chosen, "forecast"):
            _print_yaml({"plan": chosen.forecast()})


def command(name: str) -> click.Command:
    """Return the click command that parses a command's options and runs it."""
    cls = command_class(name)
    planning = list(declared(PlanOptions)) if hasattr(cls, "forecast") else []

    def invoke(**_: Any) -> None:
        values = stated(click.get_current_context())
        dry_run = values.pop("dry_run", False) if planning else False
        execute(name, values, dry_run)

    # Click rewraps every paragraph that does not start with a backspace.
    text = inspect.cleandoc(cls.__doc__).replace("\n\nExample", "\n\n\b\nExample")
    passes_on = name == "run"  # its other flags are those of the command in its config
    known = declared(cls) if passes_on else options_of(name) + planning
    parameters = list(map(parameter, known))
    settings = {"ignore_unknown_options": passes_on}
    return Command(name.split()[-1], settings, invoke, parameters, help=text)


def _print_yaml(content: Mapping[str, Any]) -> None:
    print(yaml.safe_dump(content, sort_keys=False, allow_unicode=True, width=100), end="")


def stated(context: click.Context) -> dict[str, Any]:
    """Return the values that the command line itself gave. The dataclasses know the defaults."""
    source = context.get_parameter_source
    return {k: v for k, v in context.params.items() if source(k) is ParameterSource.COMMANDLINE}


def parameter(option: Option) -> click.Parameter:
    if option.positional:
        count = -1 if option.repeated else 1
        return click.Argument([option.name], nargs=count, required=option.required)
    if bool in option.kinds:
        switchable = option.default is not False
        flag = f"{option.flag}/--no-{option.flag[2:]}" if switchable else option.flag
        return click.Option([flag, option.name], is_flag=True, help=option.help)
    metavar = option.metavar or _metavar(option)
    bare: dict[str, Any] = {"is_flag": False, "flag_value": option.bare} if option.bare else {}
    return click.Option(
        [option.flag, option.name],
        multiple=option.repeated,
        metavar=f"[{metavar}]" if bare else metavar,
        help=option.help + _default_note(option),
        **bare,
    )


def _metavar(option: Option) -> str:
    names = {int: "N", float: "X", Path: "PATH", Url: "URL"}
    return "|".join(
        "|".join(get_args(kind)) if get_origin(kind) is Literal else names.get(kind, "TEXT")
        for kind in option.kinds
        if kind is not NoneType
    )


def _default_note(option: Option) -> str:
    if option.required:
        return "  [required]"
    defaults = option.default if option.repeated else (option.default,)
    shown = [f"{d:.4g}" if isinstance(d, float) else str(d) for d in defaults if d is not None]
    return f"  [default: {', '.join(shown)}]" if shown else ""
