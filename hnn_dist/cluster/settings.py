"""The options of every command that does work."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal
from urllib.parse import urlsplit

from hnn_dist.errors import InputError
from hnn_dist.options import POSITIVE, option

LOOPBACK = "127.0.0.1"
DASHBOARD = f"{LOOPBACK}:8787"


def parse_size(size: str | int) -> int:
    """Return the bytes in a size such as ``"2GB"``."""
    from dask.utils import parse_bytes

    return parse_bytes(size)


def parse_listening_address(address: str | int | bool) -> str | None:
    """Return ``HOST:PORT``. Only a host that is named is anything but loopback."""
    if (switch := str(address).lower()) in ("true", "false"):
        return DASHBOARD if switch == "true" else None
    if switch.isdecimal():
        address = f":{address}"
    parts = urlsplit(f"//{str(address).removeprefix('http://')}")
    if parts.path.strip("/") or not parts.netloc:
        raise ValueError("give PORT, HOST or HOST:PORT")
    host = parts.netloc.rpartition(":")[0] if parts.port is not None else parts.netloc.rstrip(":")
    return f"{host or LOOPBACK}:{8787 if parts.port is None else parts.port}"


@dataclass(frozen=True, kw_only=True)
class ClusterOptions:
    """Where the work runs."""

    workers: int | None = option(
        None,
        within=POSITIVE,
        help="Start this many worker processes. Default: one for each of several GPUs, or else "
        "one worker inside this process, which uses the GPU or every core.",
    )
    threads: int | None = option(
        None,
        within=POSITIVE,
        help="Threads of each started worker. Default: cores / workers, of which one drives a GPU.",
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
    min_workers: int = option(
        1, within=POSITIVE, help="On a joined cluster, wait for this many workers before starting."
    )
    max_workers: int | None = option(
        None, within=POSITIVE, help="On a joined cluster, leave all but this many workers idle."
    )
    timeout: float = option(
        60.0,
        within=POSITIVE,
        help="Seconds to wait for the scheduler and the workers, at the start and if all are lost, "
        "and for a worker that stalls in a collective.",
    )
    dashboard: str | None = option(
        None,
        parse=parse_listening_address,
        bare=DASHBOARD,
        metavar="ADDRESS",
        help=f"Serve Dask's dashboard while the job runs. Default address: {DASHBOARD}.",
    )
    tls_ca_file: Path | None = option(
        None, help="Certificate of the authority that a joined cluster trusts (PEM)."
    )
    tls_cert: Path | None = option(None, help="Certificate to show to a joined cluster (PEM).")
    tls_key: Path | None = option(None, help="Its private key, unless --tls-cert holds that too.")

    def __post_init__(self) -> None:
        if sum(way is not None for way in (self.workers, self.scheduler, self.scheduler_file)) > 1:
            raise InputError("give only one of --workers, --scheduler and --scheduler-file")
        if self.max_workers and self.max_workers < self.min_workers:
            raise InputError("--max-workers must be at least --min-workers")
        if (self.tls_ca_file or self.tls_cert or self.tls_key) and not self.joins:
            raise InputError("the TLS options need --scheduler or --scheduler-file")
        if bool(self.tls_ca_file) != bool(self.tls_cert) or (self.tls_key and not self.tls_cert):
            raise InputError("TLS needs both --tls-ca-file and --tls-cert")

    @property
    def joins(self) -> bool:
        """Whether the options name a running cluster."""
        return bool(self.scheduler or self.scheduler_file)

    def workers_and_threads(self, gpus: int = 0) -> tuple[int, int]:
        """Give the workers to start on this machine, which has ``gpus``, and each one's threads."""
        from dask.system import CPU_COUNT

        workers = self.workers or max(gpus, 1)
        return workers, self.threads or (1 if gpus else max(1, CPU_COUNT // workers))

    def budget(self, gpu_memory: int | None, main_memory: int) -> int:
        """Give the bytes of arrays that a worker may hold, from what it can use of each memory."""
        return self.memory or gpu_memory or main_memory // 2
