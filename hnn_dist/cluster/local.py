"""Start a cluster on this machine, and the Dask settings and TLS key of any dedicated cluster.

A local cluster listens on loopback only, and its worker processes accept only this job's key.
"""

import logging
import os
import signal
import socket
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime, timedelta
from importlib import import_module
from importlib.util import find_spec
from multiprocessing import resource_tracker
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import dask
from distributed import Client, LocalCluster, Nanny, Scheduler, Security, SpecCluster, Worker

from hnn_dist.cluster import internals
from hnn_dist.cluster.devices import free_gpu_memory, gpus_to_use
from hnn_dist.cluster.settings import LOOPBACK, ClusterOptions
from hnn_dist.cluster.worker_setup import environment_kept
from hnn_dist.errors import ClusterError, InputError

log = logging.getLogger("hnn_dist")

ANY_LOOPBACK_PORT = f"{LOOPBACK}:0"
QUIET = logging.CRITICAL  # the runtime reports failures itself, in the user's terms
NEVER = "1000 days"
TLS_ROLES = ("scheduler", "worker", "client")
LONGEST_KEY_DAYS = 3650
ONE_THREAD = {"OMP_NUM_THREADS": 1, "MKL_NUM_THREADS": 1, "OPENBLAS_NUM_THREADS": 1}
SET_BY_NANNIES = (*ONE_THREAD, "PYTHONHASHSEED")
"""A nanny gives its worker variables by setting them in this process."""

DEDICATED: dict[str, Any] = {
    # Each job plans its own memory, and the runtime places its blocks. Spilling, dropping
    # replicas and stealing tasks would only move gigabytes about.
    "distributed.scheduler.active-memory-manager.start": False,
    "distributed.scheduler.work-stealing": False,
    "distributed.worker.memory.target": False,
    "distributed.worker.memory.spill": False,
    "distributed.worker.memory.pause": False,
    "distributed.worker.memory.terminate": False,
    # Every task queued on a worker is blamed for its death.
    "distributed.scheduler.allowed-failures": 5,
    # A frozen worker holds up a pass until it is given up for dead.
    "distributed.scheduler.worker-ttl": "60s",
    "distributed.scheduler.dashboard.tasks.task-stream-length": 20_000,
    "distributed.worker.profile.enabled": False,
    # Dask always opens an HTTP port, which TLS does not cover. Let it serve nothing.
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    # Dask's threshold makes malloc return every tile buffer to the kernel.
    "distributed.nanny.pre-spawn-environ": ONE_THREAD | {"MALLOC_TRIM_THRESHOLD_": None},
}
"""Dask's settings for a cluster that runs nothing but this package."""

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
        with environment_kept(SET_BY_NANNIES), _sigint_blocked():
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
            "security": job_security(),
            "scheduler_kwargs": scheduler,
            "silence_logs": QUIET,
            **common,
        }
        # If another thread loaded this BLAS while a nanny's variables are set, it would keep them.
        import_module("scipy.linalg")
        if gpus:
            return _on_gpus(gpus, workers, threads, listening)
        return LocalCluster(n_workers=workers, threads_per_worker=threads, **listening)
    except RuntimeError as error:
        raise ClusterError(
            f"the workers did not start ({error}). A script that starts worker processes "
            "must do so under `if __name__ == '__main__':`"
        ) from error


def _inside_this_process(threads: int, scheduler: dict[str, Any], scratch: str) -> SpecCluster:
    """Start one worker in the driver's process. It copies no values, and cannot be restarted."""
    internals.name_inproc_addresses(LOOPBACK)
    both = {"protocol": "inproc://", "dashboard": False, "dashboard_address": ANY_LOOPBACK_PORT}
    scheduler = both | scheduler | {"port": 0, "worker_ttl": NEVER}
    worker = both | {"nthreads": threads, "local_directory": scratch}
    return SpecCluster(
        scheduler={"cls": Scheduler, "options": scheduler},
        workers={0: {"cls": Worker, "options": worker}},
        silence_logs=QUIET,
    )


def _on_gpus(gpus: int, workers: int, threads: int, listening: dict[str, Any]) -> LocalCluster:
    """Start worker processes, each on one GPU. ``listening`` sets addresses, TLS and logs."""
    shape = {"n_workers": workers, "threads_per_worker": threads}
    if workers <= gpus:
        try:
            # Each job plans its own memory, so dask-cuda's spilling would only stall it.
            return import_module("dask_cuda").LocalCUDACluster(
                memory_limit=None, device_memory_limit=None, **shape, **listening
            )
        except Exception as error:  # it is not installed, or NVML is not, as in some containers
            log.warning("dask-cuda did not start (%s); using plain Dask workers on the GPUs", error)
    return _PinnedCluster(gpus, processes=True, **shape, **listening)


class _PinnedCluster(LocalCluster):
    """Assigns workers to GPUs round-robin. Unlike dask-cuda, it lets several share one."""

    def __init__(self, gpus: int, **arguments: Any) -> None:
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        cards = visible.split(",")[:gpus] if visible else [str(i) for i in range(gpus)]
        super().__init__(worker_class=_PinnedNanny, cards=cards, **arguments)


class _PinnedNanny(Nanny):
    def __init__(self, scheduler: str, *, name: int, cards: list[str], **options: Any) -> None:
        environment = {"CUDA_VISIBLE_DEVICES": cards[name % len(cards)]}
        super().__init__(scheduler, name=name, env=environment, **options)


@contextmanager
def _sigint_blocked() -> Iterator[None]:
    """Keep Ctrl-C, which a terminal sends to every process of a command, from the workers.

    Threads and processes inherit the mask. The driver gets the signal, and stops them in order.
    """
    resource_tracker.ensure_running()  # starting it later would clear the mask
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def job_security() -> Security:
    """Return credentials that last as long as the job. Nannies pass them on through a pipe."""
    key, certificate = _new_key(LONGEST_KEY_DAYS)
    keys = {f"tls_{role}_key": key for role in TLS_ROLES}
    certificates = {f"tls_{role}_cert": certificate for role in TLS_ROLES}
    return Security(require_encryption=True, tls_ca_file=certificate, **keys, **certificates)


def secured_settings(days: int) -> dict[str, Any]:
    """Return :data:`DEDICATED` as Dask's nested config, with a new key that every process needs."""
    key, certificate = _new_key(days)
    flat = DEDICATED | {
        "logging.distributed": "warning",
        "distributed.comm.require-encryption": True,
        "distributed.comm.default-scheme": "tls",
        "distributed.comm.tls.ca-file": certificate,
    }
    for role in TLS_ROLES:
        flat[f"distributed.comm.tls.{role}"] = {"cert": certificate, "key": key}
    nested: dict[str, Any] = {}
    dask.config.set(flat, config=nested)
    return nested


def _new_key(days: int) -> tuple[str, str]:
    """Return a private key and its certificate, as PEM. The certificate is its own authority."""
    from cryptography import x509  # a worker inside the process needs no key
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "hnn-dist")])
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))  # another host's clock may be behind
        .not_valid_after(now + timedelta(days=days))
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .sign(key, hashes.SHA256())
    )
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain)
    return private.decode(), certificate.public_bytes(pem).decode()
