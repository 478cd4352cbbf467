"""Whole ``translate`` jobs as a user runs them, each in a process of its own."""

import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

from hnn_dist.errors import InputError
from hnn_dist.formats.stored.report import read_report
from hnn_dist.studies.bench.results import PeakMemory

PAPER_SETTINGS = ("--epsilon", "1/30", "--balance", "1", "--csls-k", "10")


def run_translate(out: Path, *arguments: object) -> dict[str, Any]:
    """Run a job from its start, whatever ``out`` holds. Return its report and its peak memory."""
    shutil.rmtree(out / ".work" / "checkpoints", ignore_errors=True)
    words = [str(argument) for argument in arguments]
    command = [sys.executable, "-m", "hnn_dist", "translate", *words, "--out", str(out)]
    with PeakMemory() as peak:
        code = subprocess.run(command, stdout=subprocess.DEVNULL, check=False).returncode
    if code:
        raise InputError(f"`hnn-dist translate {' '.join(words)}` exited with {code}")
    return read_report(out) | {"peak_bytes": peak.bytes}
