"""A terminal is never sent the control codes in a word. Files and pipes get the word itself."""

import os
import pty
import subprocess
import sys
from contextlib import suppress

import numpy as np
import pytest

import hnn_dist
from hnn_dist.data_warnings import warn_about_data
from hnn_dist.errors import escaped

WORD = "\x1b]0;title\x07\x9b2J\u202e"
SPELT = r"\x1b]0;title\x07\x9b2J\u202e"
COMMAND = [sys.executable, "-m", "hnn_dist"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory, runtime):
    folder, rows = tmp_path_factory.mktemp("words"), np.eye(3)
    for name, first in ("plain.h5", "a"), ("odd.h5", WORD):
        words = {"source_words": list("abc"), "target_words": [first, "b", "c"]}
        hnn_dist.fit(rows, rows, method="nn", client=runtime.client, **words).save(folder / name)
    (folder / "lists.txt").write_text(f"a\t{WORD}\nb\t{WORD}\n", encoding="utf-8-sig")
    np.savez(folder / "v.npz", **{WORD: rows, "other": rows})
    np.save(folder / f"{WORD}.npy", np.vstack([rows, np.zeros(3)]))
    return folder


def on_a_terminal(command, folder):
    screen, terminal = pty.openpty()
    with subprocess.Popen(command, cwd=folder, stdout=terminal, stderr=terminal):
        os.close(terminal)
        shown = b""
        with suppress(OSError):  # how a terminal says that it has been closed
            while piece := os.read(screen, 1 << 16):
                shown += piece
    os.close(screen)
    return shown.decode()


def is_spelt(text):
    return SPELT in text and not any(code in text for code in ("\x1b]", "\x07", "\x9b", "\u202e"))


@pytest.mark.slow
@pytest.mark.parametrize(
    "line",
    [
        "lookup odd.h5 a",
        "diff plain.h5 odd.h5",
        "evaluate hubness lists.txt --targets 3",
        "translate v.npz v.npz --aligned --out out",
        f"lookup odd.h5 a --{WORD}",
    ],
    ids=["lookup", "diff", "table", "error", "usage"],
)
def test_codes_are_spelt_out(folder, line):
    assert is_spelt(on_a_terminal([*COMMAND, *line.split(" ")], folder))


@pytest.mark.slow
def test_so_they_are_in_warnings_the_bar_and_the_log(folder):
    line = ["translate", f"{WORD}.npy", f"{WORD}.npy", "--aligned", "--method=nn", "--out=run"]
    assert is_spelt(on_a_terminal([*COMMAND, *line], folder))
    assert is_spelt((folder / "run" / "hnn-dist.log").read_text())


@pytest.mark.slow
def test_so_they_are_in_a_traceback(folder):
    script = f"from hnn_dist.cli import entry\ndef run(_): raise ValueError({WORD!a})\n"
    script += "entry.run = run; entry.main()"
    assert is_spelt(on_a_terminal([sys.executable, "-c", script], folder))


def test_so_they_are_in_the_errors_and_warnings_of_python_calls(folder):
    with pytest.raises(hnn_dist.InputError) as raised:
        hnn_dist.fit(folder / "v.npz", folder / "v.npz")
    with pytest.warns(hnn_dist.DataWarning) as warned:
        warn_about_data("a warning", WORD)
    assert is_spelt(str(raised.value)) and is_spelt(str(warned[0].message))


@pytest.mark.slow
@pytest.mark.parametrize("line", ["lookup odd.h5 a", "diff plain.h5 odd.h5"])
def test_a_pipe_gets_the_word(folder, line):
    assert f"\t{WORD}".encode() in subprocess.check_output([*COMMAND, *line.split()], cwd=folder)


def test_the_spelling_of_any_script_is_left_alone():
    text = "می\u200cخواهم\tक्\u200dष a\u00a0b\n"
    assert escaped(text) == text
