"""Whole ``translate`` jobs as a user runs them, each in a process of its own."""

import json
import subprocess
import sys
from pathlib import Path
from typing import Any

from hnn_dist.errors import InputError
from hnn_dist.studies.bench.results import PeakMemory

PAPER_SETTINGS = ("--epsilon", "1/30", "--balance", "1", "--csls-k", "10")


def run_translate(out: Path, *arguments: object) -> dict[str, Any]:
    """Return a job's report with its peak resident memory. A finished job is not run again."""
    words = [str(argument) for argument in arguments]
    record = out / "measured.json"
    if record.exists():
        measured = json.loads(record.read_text(encoding="utf-8"))
        if measured["arguments"] == words:
            return measured
    command = [sys.executable, "-m", "hnn_dist", "translate", *words, "--out", str(out)]
    with PeakMemory() as peak:
        code = subprocess.run(command, stdout=subprocess.DEVNULL, check=False).returncode
    if code:
        raise InputError(f"`hnn-dist translate {' '.join(words)}` exited with {code}")
    report = json.loads((out / "report.json").read_text(encoding="utf-8"))
    measured = report | {"arguments": words, "peak_bytes": peak.bytes}
    record.write_text(json.dumps(measured), encoding="utf-8")
    return measured
