"""``report.json``, and the JSON of benchmarks."""

import json
import math
from collections.abc import Mapping
from typing import Any

import xxhash

from hnn_dist.errors import StorageError
from hnn_dist.io.files import atomic_write
from hnn_dist.locations import Location

FORMAT_VERSION = 1
FILE_NAME = "report.json"


def record(facts: Mapping[str, Any]) -> dict[str, Any]:
    """Return facts with their format's version, as strict JSON holds them: NaN becomes None."""
    return _plain({"format_version": FORMAT_VERSION, **facts})


def sealed(facts: Mapping[str, Any]) -> dict[str, Any]:
    """Return the :func:`record` of facts with a checksum of its own, which reveals an edit."""
    plain = record({key: value for key, value in facts.items() if key != "xxh3"})
    return plain | {"xxh3": xxhash.xxh3_64_hexdigest(json.dumps(plain, sort_keys=True).encode())}


def is_unchanged(facts: Mapping[str, Any]) -> bool:
    """Say whether a record matches its own checksum. One that has none passes."""
    return "xxh3" not in facts or facts["xxh3"] == sealed(facts)["xxh3"]


def write_report(path: Location, facts: Mapping[str, Any]) -> None:
    with atomic_write(path) as draft:
        draft.write_text(json.dumps(record(facts), indent=2) + "\n", encoding="utf-8")


def read_report(folder: Location) -> dict[str, Any]:
    """Return the report of the run that finished in ``folder``, or nothing if there is none."""
    return read_record(folder / FILE_NAME)


def read_record(path: Location) -> dict[str, Any]:
    """Return the JSON object in a file, or nothing if there is none."""
    try:
        report = json.loads(path.read_bytes())
    except StorageError:
        raise
    except (OSError, ValueError):
        return {}
    return report if isinstance(report, dict) else {}


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if hasattr(value, "tolist"):
        return _plain(value.tolist())
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value if isinstance(value, str | int | float | None) else str(value)
