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

KEYWORDS = frozenset(
    """aligned approximate balance cache confidence dashboard device encoding epsilon grow id_column
    labels mapping marginals matrix max_passes max_restarts max_words max_workers memory method
    min_count min_precision min_probability min_workers mutual no_match one_to_one parallel pin
    power precision preset pretokenized rank raw_dimension raw_dtype reject rerank scheduler
    scheduler_file self_learning skip_bad_rows solver source_column source_weights target_column
    target_weights text_column timeout tls_ca_file tls_cert tls_key tol unsupervised vector_column
    weight_column workers""".split()  # noqa: SIM905
)
"""The flags in messages that are also keywords of Python functions. Any other is left as it is."""

_SWITCH = "confidence|mutual|one-to-one|pretokenized|rerank|skip-bad-rows"
_CHOICE = "auto|anderson|primal|sketch|cpu|cuda|hnn|frequency|rank"
_PHRASES = {
    r"--train\b": "pairs",
    r"no --corpus is given": "no corpus is given",
    r"no --vectors is given": "no vectors are given",
    r"add --corpus\b": "add a language to corpora",
    r"add --vectors\b": "add a language to vectors",
    r"--vectors LANG=FILE": "vectors[LANG]",
    r"--dictionary (\S+)=FILE": r"dictionaries['\1']",
    r"a --dictionary\b": "a dictionary",
    r"(--\w+-column) (\d+|none)\b": r"\1='\2'",
    rf"--(device|marginals|method|solver) ({_CHOICE})\b": r"--\1='\2'",
    rf"(with|use|pass|rows:) --({_SWITCH})\b": r"\1 --\2=True",
    r"or --(unsupervised|aligned)\b": r"or \1=True",
    r"--unsupervised to\b": "unsupervised=True to",
    r"--encoding (says|overrules)\b": r"the keyword encoding \1",
    r"--approximate (is|on)\b": r"approximate=True \1",
}
"""Where a keyword cannot just take the flag's place in the sentence."""

_FLAG = re.compile(r"(?<![^\s(])--([a-z][a-z0-9-]*)(?=[.,:;)=]?(?:[\s')]|$)|=True)")
_QUOTED = r"""`[^`]*`|(?<!\w)'(?:\\.|[^'\\])*'|(?<!\w)"(?:\\.|[^"\\])*\""""
_verbatim: set[str] = set()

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


def keep_verbatim(path: str) -> None:
    """Never reword the names in a user's path, such as a folder ``run --rank 300``."""
    _verbatim.update(name for name in path.split("/") if "--" in name)


def for_caller(message: str) -> str:
    """Return a message with its flags as keywords, unless a command is running.

    A `command line`, 'quoted text' and the names in a user's paths are left as they are.
    """
    if _in_command or "--" not in message:
        return message
    names = map(re.escape, sorted(_verbatim, key=len, reverse=True))
    parts = re.split(f"({'|'.join([*names, _QUOTED])})", message)
    parts[::2] = map(_with_keywords, parts[::2])
    return "".join(parts)


def _with_keywords(text: str) -> str:
    def keyword(flag: re.Match[str]) -> str:
        return name if (name := flag[1].replace("-", "_")) in KEYWORDS else flag[0]

    for phrase, python in _PHRASES.items():
        text = re.sub(rf"(?<![^\s(]){phrase}", python, text)
    return _FLAG.sub(keyword, text)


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
