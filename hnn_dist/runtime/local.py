"""The cluster that a command starts for itself. Nothing in it listens beyond loopback."""

import logging
import os
import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from multiprocessing import resource_tracker
from typing import Any

import dask
from distributed import Client, LocalCluster, Scheduler, SpecCluster, Worker

from hnn_dist.errors import ClusterError
from hnn_dist.runtime import internals
from hnn_dist.runtime.dedicated import DEDICATED, ONE_THREAD
from hnn_dist.runtime.devices import start_gpu_cluster
from hnn_dist.runtime.settings import ClusterOptions

LOOPBACK = "127.0.0.1"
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


@contextmanager
def local_cluster(options: ClusterOptions) -> Iterator[Client]:
    """Start workers on this machine, and give a client of theirs."""
    with ExitStack() as stack:
        stack.enter_context(dask.config.set(DEDICATED | LOCAL_SETTINGS))
        stack.enter_context(_environment_kept())  # a nanny sets it again to restart its worker
        with _environment_kept(), _interrupts_held():
            cluster = stack.enter_context(_start(options))
            stack.callback(cluster.sync, internals.stop_workers, cluster)
        client = stack.enter_context(Client(cluster, set_as_default=False, direct_to_workers=True))
        internals.send_without_delay(client, cluster.scheduler)
        yield client


def _start(options: ClusterOptions) -> SpecCluster:
    listening: dict[str, Any] = {
        "host": LOOPBACK,
        "dashboard_address": ANY_LOOPBACK_PORT,
        "scheduler_kwargs": {"dashboard": False},
        "silence_logs": QUIET,
    }
    workers, threads = options.workers_and_threads()
    try:
        if cluster := start_gpu_cluster(options, **listening):
            return cluster
        if options.workers is None:
            return _inside_this_process(threads)
        return LocalCluster(n_workers=workers, threads_per_worker=threads, **listening)
    except RuntimeError as error:
        raise ClusterError(
            f"the workers did not start ({error}). A script that starts worker processes "
            "must do so under `if __name__ == '__main__':`"
        ) from error


def _inside_this_process(threads: int) -> SpecCluster:
    """Values pass by reference, no port accepts work, and the worker cannot be restarted."""
    internals.name_inproc_addresses(LOOPBACK)
    both = {"protocol": "inproc://", "dashboard": False, "dashboard_address": ANY_LOOPBACK_PORT}
    return SpecCluster(
        scheduler={"cls": Scheduler, "options": both | {"port": 0, "worker_ttl": NEVER}},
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
