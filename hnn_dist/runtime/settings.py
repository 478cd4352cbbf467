"""The options of every command that does work."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from hnn_dist.errors import InputError
from hnn_dist.options import POSITIVE, option


def parse_size(size: str | int) -> int:
    """Return the bytes in a size such as ``"2GB"``."""
    from dask.utils import parse_bytes

    return parse_bytes(size)


@dataclass(frozen=True, kw_only=True)
class ClusterOptions:
    """Where the work runs."""

    workers: int | None = option(
        None,
        within=POSITIVE,
        help="Start this many worker processes. Default: one a GPU, or else one worker inside "
        "this process with a thread for each core.",
    )
    threads: int | None = option(
        None, within=POSITIVE, help="Threads of each started worker. Default: cores / workers."
    )
    scheduler: str | None = option(None, metavar="ADDRESS", help="Join this Dask scheduler.")
    scheduler_file: Path | None = option(None, help="Join the scheduler that this file names.")
    device: Literal["auto", "cpu", "cuda"] = option(
        "auto", help="auto uses GPUs when every worker has one."
    )
    memory: int | None = option(
        None,
        parse=parse_size,
        within=POSITIVE,
        metavar="SIZE",
        help="Array memory that a worker may hold, such as 2GB. Default: half of what it has.",
    )
    timeout: float = option(
        60.0, within=POSITIVE, help="Seconds to wait for the scheduler and for a first worker."
    )

    def __post_init__(self) -> None:
        if sum(way is not None for way in (self.workers, self.scheduler, self.scheduler_file)) > 1:
            raise InputError("give only one of --workers, --scheduler and --scheduler-file")
