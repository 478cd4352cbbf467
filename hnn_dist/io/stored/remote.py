"""Reading an output folder at a URL, where nothing is renamed in one step.

Its report holds the size and the checksum of every other file, so that a reader can tell a whole
folder from a part or a mixture.
"""

from collections.abc import Mapping
from typing import Any

from hnn_dist.errors import InputError, StorageError
from hnn_dist.io.identity import checksum
from hnn_dist.io.stored.folder import WORK, arriving, first_unlike
from hnn_dist.io.stored.report import FILE_NAME as REPORT
from hnn_dist.io.stored.report import read_report
from hnn_dist.locations import Location, Url

_REMEDY = "wait for the run that writes it, or run that command again"


def require_whole(folder: Location) -> None:
    """Refuse an output folder that is incomplete or mixes two runs."""
    report = read_report(folder)
    if not report and arriving(folder / WORK):
        raise InputError(f"{folder} is incomplete, as it has no {REPORT} yet: {_REMEDY}")
    # A local folder is its owner's to edit.
    if isinstance(folder, Url) and (name := first_unlike(folder, _listed(report))):
        raise _mixed(folder, name)


def require_published(file: Location, content: Location | None = None) -> None:
    """Refuse a result at a URL if its folder is not whole, or ``content`` is not what was stored.

    Only ``content``, which is the file or a copy of it, is read. Any other file passes.
    """
    if not isinstance(file, Url) or file.on_web or not file.is_file():
        return
    folder = file.parent
    try:
        report = read_report(folder)
        reports = [report] if report else map(read_report, arriving(folder / WORK))
        facts = next(filter(None, (_listed(each).get(file.name) for each in reports)), None)
    except StorageError:  # The right to read one file need not extend to its folder.
        return
    if facts:
        require_whole(folder)
        if content and checksum(content) != facts["xxh3"]:
            raise _mixed(folder, file.name)


def _listed(report: Mapping[str, Any]) -> Mapping[str, Any]:
    """Other programs write a report.json too."""
    return report.get("checksums", {}) if "format_version" in report else {}


def _mixed(folder: Location, name: str) -> InputError:
    return InputError(
        f"{folder} is incomplete or mixes two runs, as {name} is not the file that {REPORT} "
        f"describes: {_REMEDY}"
    )
