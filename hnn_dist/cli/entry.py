"""Start a command, and turn its failures into messages and exit codes."""

import atexit
import codecs
import gc
import io
import os
import signal
import sys
import threading
import traceback
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NoReturn

import click

from hnn_dist import __version__
from hnn_dist.cli.commands import COMMANDS, GROUPS
from hnn_dist.cli.console import reporting
from hnn_dist.errors import ClusterError, ConvergenceError, InputError, command_line, escaped
from hnn_dist.locations import redact

HELP = """Match two sets of vectors without hubs, or embed many languages in one space.

\b
Example:
  hnn-dist demo
"""
COMPILER_THREADS = "hnn-dist-compile"
"""The prefix of the threads in which GPU kernels are compiled."""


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
    # Words may be in any script. A locale of ASCII is one that nobody chose.
    if isinstance(sys.stdout, io.TextIOWrapper):
        ascii_only = codecs.lookup(sys.stdout.encoding).name == "ascii"
        sys.stdout.reconfigure(encoding="utf-8" if ascii_only else None, errors="backslashreplace")
    atexit.register(gc.freeze)  # or the last collection visits every object of every library
    gc.set_threshold(100_000)  # imports and tables make many objects, and hardly any garbage
    try:
        code = run(arguments)
    except SystemExit as stop:
        if not isinstance(stop.code, int):
            raise
        code = stop.code
    except KeyboardInterrupt:  # outside click, which otherwise turns it into Abort
        code = _fail("interrupted", 128 + signal.SIGINT)
    except Exception:
        _say(traceback.format_exc())
        code = 1
    if code and any(thread.name.startswith(COMPILER_THREADS) for thread in threading.enumerate()):
        _exit_without_joining(code)
    sys.exit(code)


def _exit_without_joining(code: int) -> NoReturn:
    """Exit now. Python would first join the compiler's threads, which can take tens of seconds."""
    atexit._run_exitfuncs()  # they delete temporary folders
    for stream in filter(None, (sys.stdout, sys.stderr)):
        with suppress(OSError, ValueError):
            stream.flush()
    os._exit(code)


@command_line()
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
