"""The errors and warnings that a user can act on, and how their messages are worded.

Messages are written once, with the command line's flags (``--max-words``). In a Python program they
show the keywords (``max_words``). The command line shows errors without a traceback.
"""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager

# C0 but for the tab and the line feed, DEL, C1, and the overrides of writing direction.
_CONTROL = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")

# A `command line` and a user's 'quoted text' are matched only so that their flags are skipped.
_FLAG = re.compile(r"""`[^`]*`|(?<!\w)(['"]).*?\1|(?<![^\s(])--(?P<name>[a-z][a-z0-9-]*)""")
_KEYWORDS = {"train": "pairs", "corpus": "corpora", "dictionary": "dictionaries", "out": "--out"}
"""The flags whose keyword is not their own name. Python has no ``out``."""

_in_command = False  # not a ContextVar, which the job's threads would not inherit


@contextmanager
def command_line() -> Iterator[None]:
    """Word messages for the command line, in every thread, until the block ends."""
    global _in_command
    before, _in_command = _in_command, True
    try:
        yield
    finally:
        _in_command = before


def in_command() -> bool:
    """Say whether a command is running, as opposed to a user's Python program."""
    return _in_command


def for_caller(message: str) -> str:
    """Return a message with its flags as keywords, unless a command is running."""
    return message if _in_command else _FLAG.sub(_keyword, message)


def _keyword(match: re.Match[str]) -> str:
    name = match["name"]
    return _KEYWORDS.get(name, name.replace("-", "_")) if name else match[0]


def escaped(text: str) -> str:
    r"""Spell out control codes as Python does (``\x1b``), so that a terminal does not run them."""
    return _CONTROL.sub(lambda code: ascii(code[0])[1:-1], text)


class _Worded(Exception):
    """Words its message when it is shown, which may be in another process than raised it."""

    def __str__(self) -> str:
        return escaped(for_caller(super().__str__()))  # it may quote a file's contents


class InputError(_Worded, ValueError):
    """A file, array or option cannot be used. The message names the cause and the remedy."""


class ClusterError(_Worded, RuntimeError):
    """The cluster is unreachable, empty or unfit for the work."""


class StorageError(_Worded, OSError):
    """The storage behind a URL is unreachable or refuses, whatever the file holds."""


class ConvergenceError(_Worded, RuntimeError):
    """A solver that was given no limit has stalled above its tolerance. There is no result."""


class ConvergenceWarning(_Worded, UserWarning):
    """A solver stopped above its tolerance, at a limit that the user set."""


class DataWarning(_Worded, UserWarning):
    """Some input was skipped, repaired or looks wrong. The message says what was done about it."""


def _word_log_record(record: logging.LogRecord) -> bool:
    if isinstance(record.msg, str):
        record.msg = for_caller(record.msg)
    return True


logging.getLogger("hnn_dist").addFilter(_word_log_record)
