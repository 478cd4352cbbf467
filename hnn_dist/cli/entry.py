"""Start a command, and turn its failures into messages and exit codes."""

import atexit
import codecs
import gc
import io
import signal
import sys
import traceback
from collections.abc import Sequence
from typing import Any, NoReturn

import click

from hnn_dist import __version__
from hnn_dist.cli.console import reporting
from hnn_dist.cli.registry import COMMANDS, GROUPS
from hnn_dist.errors import ClusterError, ConvergenceError, InputError
from hnn_dist.escapes import escaped
from hnn_dist.locations import redact

HELP = """Match two sets of vectors without hubs, or embed many languages in one space.

\b
Example:
  hnn-dist demo
"""


class LazyGroup(click.Group):
    """The commands whose names start with ``prefix``."""

    def __init__(self, prefix: str = "", **settings: Any) -> None:
        super().__init__(**settings)
        self.prefix = prefix

    def list_commands(self, ctx: click.Context) -> list[str]:
        inside = (name for name in COMMANDS if name.startswith(self.prefix))
        return list(dict.fromkeys(name.removeprefix(self.prefix).split()[0] for name in inside))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        name = self.prefix + cmd_name
        if name in GROUPS:
            first = next(each for each in COMMANDS if each.startswith(f"{name} "))
            text = f"{GROUPS[name]}\n\n\b\nExample:\n  hnn-dist {first} --help"
            return LazyGroup(f"{name} ", name=cmd_name, help=text)
        from hnn_dist.cli.parser import command  # the list of commands needs no reader

        return command(name) if name in COMMANDS else None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        summaries = {name: summary for name, (_, summary) in COMMANDS.items()} | GROUPS
        with formatter.section("Commands"):
            formatter.write_dl([(n, summaries[self.prefix + n]) for n in self.list_commands(ctx)])


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    """Exit 0 on success, 2 on bad input, 1 on another failure and 128 + n on signal n."""
    # Unwinding, where the default is to die at once, closes the cluster and releases the folder.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    sys.excepthook = lambda *failure: _say("".join(traceback.format_exception(*failure)))
    # Words may be in any script. A locale of ASCII is one that nobody chose.
    if isinstance(sys.stdout, io.TextIOWrapper):
        ascii_only = codecs.lookup(sys.stdout.encoding).name == "ascii"
        sys.stdout.reconfigure(encoding="utf-8" if ascii_only else None, errors="backslashreplace")
    # The libraries' many objects are never garbage, yet each full collection visits them all.
    gc.set_threshold(*gc.get_threshold()[:2], 100)
    atexit.register(gc.freeze)
    sys.exit(run(arguments))


def run(arguments: Sequence[str] | None) -> int:
    """Run a command line and return its exit code."""
    settings = {"help_option_names": ["-h", "--help"], "max_content_width": 100}
    group = click.version_option(__version__)(LazyGroup(help=HELP, context_settings=settings))
    try:
        with reporting():
            return group.main(arguments, prog_name="hnn-dist", standalone_mode=False) or 0
    except click.ClickException as error:
        error.show(shown := io.StringIO())
        _say(shown.getvalue())  # click quotes stray arguments
        return error.exit_code
    except click.Abort:
        return _fail("interrupted", 128 + signal.SIGINT)
    except InputError as error:
        return _fail(error, 2)
    except (ClusterError, ConvergenceError, OSError) as error:
        return _fail(error, 1)
    except MemoryError as error:
        return _fail(f"out of memory ({error}); lower --memory or --max-words", 1)


def _fail(message: object, code: int) -> int:
    _say(f"error: {message}\n")
    return code


def _say(text: str) -> None:
    click.echo(escaped(redact(text)), err=True, nl=False)
