"""A run as YAML: the name of a command, and its options under the names of its flags."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

FORMAT_VERSION = 1
RECORD_HEADER = "# Recorded by hnn-dist. To repeat the run: hnn-dist run THIS_FILE\n"


def write_config(path: Path, command: str, values: Mapping[str, Any]) -> None:
    """Record a run so that ``hnn-dist run`` repeats it."""
    content = {"format_version": FORMAT_VERSION, "command": command, **values}
    text = yaml.safe_dump(content, sort_keys=False, allow_unicode=True)
    path.write_text(RECORD_HEADER + text, encoding="utf-8")


def is_record(path: Path) -> bool:
    """Tell a config that :func:`write_config` wrote from one that a person did."""
    with path.open("rb") as file:
        return file.readline() == RECORD_HEADER.encode()
