"""Start or join a cluster."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import dask
from dask.system import CPU_COUNT
from distributed import Client, LocalCluster

from hnn_dist.errors import ClusterError
from hnn_dist.runtime.executor import Runtime
from hnn_dist.runtime.settings import ClusterOptions

LOOPBACK = "127.0.0.1"

# The operators plan their own memory, so Dask's spilling and replica dropping would only stall.
OWN_CLUSTER_CONFIG = {
    "distributed.scheduler.active-memory-manager.start": False,
    "distributed.worker.memory.target": False,
    "distributed.worker.memory.spill": False,
    "distributed.worker.memory.pause": False,
    "distributed.worker.memory.terminate": False,
    "distributed.worker.profile.enabled": False,
}


@contextmanager
def connect(options: ClusterOptions, client: Client | None = None) -> Iterator[Runtime]:
    """Give a runtime on ``client``, on the scheduler that the options name, or on a new cluster.

    Whatever this opens it also closes.
    """
    with ExitStack() as stack:
        if client is None and (options.scheduler or options.scheduler_file):
            client = stack.enter_context(_join(options))
        elif client is None:
            stack.enter_context(dask.config.set(OWN_CLUSTER_CONFIG))
            cluster = stack.enter_context(_start(options))
            client = stack.enter_context(Client(cluster, set_as_default=False))
        yield Runtime(client, options)


def _join(options: ClusterOptions) -> Client:
    file = str(options.scheduler_file) if options.scheduler_file else None
    try:
        return Client(
            options.scheduler, scheduler_file=file, timeout=options.timeout, set_as_default=False
        )
    except OSError as error:
        raise ClusterError(f"cannot reach the scheduler {options.scheduler or file}") from error


def _start(options: ClusterOptions) -> LocalCluster:
    workers = options.workers or 1
    return LocalCluster(
        n_workers=workers,
        threads_per_worker=options.threads or max(1, CPU_COUNT // workers),
        processes=options.workers is not None,
        protocol="tcp://",  # the in-process transport would put its HTTP port on an outer interface
        host=LOOPBACK,
        dashboard_address=f"{LOOPBACK}:0",
        scheduler_kwargs={"dashboard": False},
        silence_logs=logging.ERROR,
    )
