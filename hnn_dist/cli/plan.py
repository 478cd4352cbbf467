"""What ``--dry-run`` prints."""

from collections.abc import Mapping
from types import ModuleType
from typing import Any

import yaml

from hnn_dist.io.text import stated_encoding
from hnn_dist.options import flatten


def show_plan(command: str, module: ModuleType, options: Any) -> None:
    """Print a command's options, and then its forecast if it has one, as one YAML mapping."""
    flat = flatten(options) | {"encoding": stated_encoding()}
    _show({"command": command} | {k: v for k, v in flat.items() if v not in (None, [])})
    if hasattr(module, "forecast"):
        _show({"plan": module.forecast(options)})


def _show(content: Mapping[str, Any]) -> None:
    print(yaml.safe_dump(content, sort_keys=False, allow_unicode=True, width=100), end="")
