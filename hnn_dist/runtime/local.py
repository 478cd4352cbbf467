"""The cluster that a command starts for itself. It listens on loopback alone, unless asked."""

import logging
import os
import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from importlib.util import find_spec
from multiprocessing import resource_tracker
from typing import Any

import dask
from distributed import Client, LocalCluster, Scheduler, SpecCluster, Worker

from hnn_dist.errors import ClusterError, InputError
from hnn_dist.runtime import internals
from hnn_dist.runtime.dedicated import DEDICATED, ONE_THREAD
from hnn_dist.runtime.devices import gpus_to_use, start_gpu_cluster
from hnn_dist.runtime.settings import LOOPBACK, ClusterOptions

ANY_LOOPBACK_PORT = f"{LOOPBACK}:0"
QUIET = logging.CRITICAL  # the runtime reports failures itself, in the user's terms
NEVER = "1000 days"

LOCAL_SETTINGS = {
    # Monitoring that nobody reads takes the interpreter lock from the tasks.
    "distributed.admin.tick.interval": "500ms",
    "distributed.admin.system-monitor.interval": "5s",
    "distributed.admin.system-monitor.gil.enabled": False,
    # On a busy machine a worker may need more than Dask's 15 s to start again.
    "distributed.deploy.lost-worker-timeout": NEVER,
}
DASHBOARD_SETTINGS = {
    "distributed.scheduler.http.routes": [
        "distributed.http.scheduler.info",
        "distributed.http.statics",
    ],
    "distributed.admin.system-monitor.interval": "500ms",
}


@contextmanager
def local_cluster(options: ClusterOptions) -> Iterator[Client]:
    """Start workers on this machine, and give a client of theirs."""
    if options.dashboard and not find_spec("bokeh"):
        raise InputError("--dashboard needs Bokeh: pip install 'hnn_dist[dashboard]'")
    settings = DEDICATED | LOCAL_SETTINGS | (DASHBOARD_SETTINGS if options.dashboard else {})
    with ExitStack() as stack:
        stack.enter_context(dask.config.set(settings))
        stack.enter_context(_environment_kept())  # a nanny sets it again to restart its worker
        with _environment_kept(), _interrupts_held():
            cluster = stack.enter_context(_start(options))
            stack.callback(cluster.sync, internals.stop_workers, cluster)
        client = stack.enter_context(Client(cluster, set_as_default=False, direct_to_workers=True))
        internals.send_without_delay(client, cluster.scheduler)
        yield client


def _start(options: ClusterOptions) -> SpecCluster:
    workers, threads = options.workers_and_threads(gpus_to_use(options))
    dashboard = {"dashboard": bool(options.dashboard)}
    http = {"dashboard_address": options.dashboard or ANY_LOOPBACK_PORT}
    listening: dict[str, Any] = {
        "host": LOOPBACK,
        "scheduler_kwargs": dashboard,
        "silence_logs": QUIET,
        **http,
    }
    try:
        if options.workers is None and workers == 1:
            return _inside_this_process(threads, dashboard | http)
        # If another thread loaded this BLAS while a nanny's variables are set, it would keep them.
        import_module("scipy.linalg")
        if cluster := start_gpu_cluster(options, **listening):
            return cluster
        return LocalCluster(n_workers=workers, threads_per_worker=threads, **listening)
    except RuntimeError as error:
        raise ClusterError(
            f"the workers did not start ({error}). A script that starts worker processes "
            "must do so under `if __name__ == '__main__':`"
        ) from error


def _inside_this_process(threads: int, dashboard: dict[str, Any]) -> SpecCluster:
    """Values pass by reference, no port accepts work, and the worker cannot be restarted."""
    internals.name_inproc_addresses(LOOPBACK)
    both = {"protocol": "inproc://", "dashboard": False, "dashboard_address": ANY_LOOPBACK_PORT}
    scheduler = both | dashboard | {"port": 0, "worker_ttl": NEVER}
    return SpecCluster(
        scheduler={"cls": Scheduler, "options": scheduler},
        workers={0: {"cls": Worker, "options": both | {"nthreads": threads}}},
        silence_logs=QUIET,
    )


@contextmanager
def _environment_kept() -> Iterator[None]:
    """A nanny gives its worker variables by setting them in this process."""
    before = {name: os.environ.get(name) for name in (*ONE_THREAD, "PYTHONHASHSEED")}
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


@contextmanager
def _interrupts_held() -> Iterator[None]:
    """Keep Ctrl-C, which a terminal sends to every process of a command, from the workers.

    Threads and processes inherit the mask. The driver gets the signal, and stops them in order.
    """
    resource_tracker.ensure_running()  # starting it later would clear the mask
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
