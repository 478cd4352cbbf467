"""The cluster that a command starts for itself. It listens on loopback, and only to this job."""

import logging
import signal
import socket
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from importlib.util import find_spec
from multiprocessing import resource_tracker
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import dask
from distributed import Client, LocalCluster, Scheduler, SpecCluster, Worker

from hnn_dist.cluster import internals, tls
from hnn_dist.cluster.dedicated import DEDICATED, ONE_THREAD
from hnn_dist.cluster.devices import free_gpu_memory, gpus_to_use, start_gpu_cluster
from hnn_dist.cluster.holds import environment_kept
from hnn_dist.cluster.settings import LOOPBACK, ClusterOptions
from hnn_dist.errors import ClusterError, InputError

log = logging.getLogger("hnn_dist")

ANY_LOOPBACK_PORT = f"{LOOPBACK}:0"
QUIET = logging.CRITICAL  # the runtime reports failures itself, in the user's terms
NEVER = "1000 days"
SET_BY_NANNIES = (*ONE_THREAD, "PYTHONHASHSEED")
"""A nanny gives its worker variables by setting them in this process."""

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
    if options.dashboard:
        _check_dashboard(options.dashboard)
    settings = DEDICATED | LOCAL_SETTINGS | (DASHBOARD_SETTINGS if options.dashboard else {})
    with ExitStack() as stack:
        stack.enter_context(dask.config.set(settings))
        stack.enter_context(environment_kept(SET_BY_NANNIES))  # also when they restart workers
        scratch = stack.enter_context(_private_scratch())
        with environment_kept(SET_BY_NANNIES), _interrupts_held():
            gpus = gpus_to_use(options)  # NVIDIA's driver starts threads
            inside = options.workers is None and gpus <= 1
            if inside and gpus:
                stack.callback(free_gpu_memory)
            cluster = stack.enter_context(_start(options, gpus, inside, scratch))
            stack.callback(cluster.sync, internals.stop_workers, cluster)
        client = stack.enter_context(Client(cluster, set_as_default=False, direct_to_workers=True))
        internals.send_without_delay(client, cluster.scheduler)
        if options.dashboard:
            log.info("the dashboard is at %s", client.dashboard_link)
        yield client


def _check_dashboard(address: str) -> None:
    host = address.rpartition(":")[0].strip("[]")
    try:  # Dask copes with a port that is in use, but not with a host that is not ours
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        socket.create_server((host, 0), family=family).close()
    except OSError:
        raise InputError(f"--dashboard {address}: {host} is no address of this machine") from None
    if not find_spec("bokeh"):
        raise InputError("--dashboard needs Bokeh: pip install bokeh")


@contextmanager
def _private_scratch() -> Iterator[str]:
    """Dask imports from its scratch folder, whose usual place in /tmp another user may own."""
    parent = dask.config.get("temporary-directory", None)
    if parent:
        Path(parent).mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix="hnn-dist-", dir=parent, ignore_cleanup_errors=True) as folder:
        try:
            yield folder
        finally:  # once the folder has gone, anyone may take its name
            sys.path[:] = [entry for entry in sys.path if not str(entry).startswith(folder)]


def _start(options: ClusterOptions, gpus: int, inside: bool, scratch: str) -> SpecCluster:
    workers, threads = options.workers_and_threads(gpus)
    scheduler = {"dashboard": bool(options.dashboard), "local_directory": scratch}
    common = {
        "dashboard_address": options.dashboard or ANY_LOOPBACK_PORT,
        "local_directory": scratch,
    }
    try:
        if inside:
            return _inside_this_process(threads, scheduler | common, scratch)
        listening: dict[str, Any] = {
            "host": LOOPBACK,
            "protocol": "tls",
            "security": tls.job_security(),
            "scheduler_kwargs": scheduler,
            "silence_logs": QUIET,
            **common,
        }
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


def _inside_this_process(threads: int, scheduler: dict[str, Any], scratch: str) -> SpecCluster:
    """Values pass by reference, no port accepts work, and the worker cannot be restarted."""
    internals.name_inproc_addresses(LOOPBACK)
    both = {"protocol": "inproc://", "dashboard": False, "dashboard_address": ANY_LOOPBACK_PORT}
    scheduler = both | scheduler | {"port": 0, "worker_ttl": NEVER}
    worker = both | {"nthreads": threads, "local_directory": scratch}
    return SpecCluster(
        scheduler={"cls": Scheduler, "options": scheduler},
        workers={0: {"cls": Worker, "options": worker}},
        silence_logs=QUIET,
    )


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
