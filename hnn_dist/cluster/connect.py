"""Get a runtime: on a given client, on a running scheduler, or on a new local cluster.

A local cluster listens on loopback only, and its worker processes accept only this job's key.
``keygen`` writes the same Dask settings, with a key, for a cluster that the user starts.
"""

import json
import logging
import os
import signal
import socket
import ssl
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from multiprocessing import resource_tracker
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import dask
from distributed import Client, LocalCluster, Nanny, Scheduler, Security, SpecCluster, Worker
from distributed.comm import connect as open_comm
from distributed.comm import get_address_host_port, parse_address

from hnn_dist.cluster import internals
from hnn_dist.cluster.devices import free_gpu_memory, gpus_to_use
from hnn_dist.cluster.runtime import Runtime
from hnn_dist.cluster.settings import LOOPBACK, ClusterOptions
from hnn_dist.cluster.worker_setup import environment_kept
from hnn_dist.errors import ClusterError, InputError

log = logging.getLogger("hnn_dist")

SECONDS_TO_CLOSE = 5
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
def connect(options: ClusterOptions, client: Client | None = None) -> Iterator[Runtime]:
    """Give a runtime on ``client``, on the scheduler that the options name, or on a new cluster.

    Whatever this opens it also closes. A cluster that was there before is left as it was found.
    """
    with ExitStack() as stack:
        if client is None and options.joins:
            client = stack.enter_context(_joined_cluster(options))
        elif client is None:
            client = stack.enter_context(local_cluster(options))
            options = replace(options, min_workers=1, dashboard=None)
        elif not isinstance(client, Client) or client.asynchronous:
            raise InputError(f"client must be a blocking distributed.Client, not {client!r}")
        if options.dashboard:
            log.info("the cluster's dashboard, if it serves one, is at %s", client.dashboard_link)
        yield stack.enter_context(closing(Runtime(client, options)))


@contextmanager
def connecting(
    options: ClusterOptions, client: Client | None = None
) -> Iterator[Callable[[], Runtime]]:
    """Start a new cluster in the background, and give a function that waits for its runtime.

    Worker processes thus start while the inputs are read. An existing cluster is only joined when
    that function is first called.
    """
    with ExitStack() as stack, ThreadPoolExecutor(1, "hnn-dist-start") as starter:

        @cache
        def start() -> Runtime:
            return stack.enter_context(connect(options, client))

        yield start if client is not None or options.joins else starter.submit(start).result


@contextmanager
def _joined_cluster(options: ClusterOptions) -> Iterator[Client]:
    """Give a client of the scheduler that the options name."""
    security = _security(options)
    address = options.scheduler or _read_address(
        Path(options.scheduler_file or ""), options.timeout
    )
    with internals.silenced():
        client = _open_client(_with_scheme(address, security), security, options.timeout)
        try:
            yield client
        finally:
            with suppress(OSError):  # the scheduler may be gone
                client.close(timeout=SECONDS_TO_CLOSE)


def _security(options: ClusterOptions) -> Security:
    """Without our options, Dask's own configuration of TLS applies."""
    if not options.tls_cert:
        return Security()
    for path in filter(None, (options.tls_ca_file, options.tls_cert, options.tls_key)):
        if not path.is_file():
            raise InputError(f"{path}: no such file; it is named by one of the TLS options")
    security = Security(
        require_encryption=True,
        tls_ca_file=str(options.tls_ca_file),
        tls_client_cert=str(options.tls_cert),
        tls_client_key=str(options.tls_key) if options.tls_key else None,
    )
    try:
        security.get_connection_args("client")
    except ssl.SSLError as error:
        raise InputError(
            f"--tls-ca-file, --tls-cert and --tls-key must be PEM files, the key belonging to "
            f"{options.tls_cert} ({error})"
        ) from None
    return security


def _read_address(path: Path, timeout: float) -> str:
    """Wait for the file: a batch job starts the scheduler and the driver together."""
    deadline = time.monotonic() + timeout
    while True:
        with suppress(OSError, ValueError, KeyError, TypeError):
            return str(json.loads(path.read_bytes())["address"])
        if time.monotonic() > deadline:
            state = "holds no scheduler's address" if path.exists() else "has not appeared"
            raise ClusterError(
                f"{path} {state} after {timeout:g} s. Start `dask scheduler --scheduler-file "
                f"{path}`, or raise --timeout"
            )
        time.sleep(0.05)


def _with_scheme(address: str, security: Security) -> str:
    if "://" not in address:
        address = f"{'tls' if security.require_encryption else 'tcp'}://{address}"
    try:
        get_address_host_port(address)
    except (ValueError, NotImplementedError):
        raise InputError(f"{address!r} is no scheduler's address, like tcp://HOST:8786") from None
    scheme = parse_address(address)[0]
    if scheme == "tls" and not security.get_tls_config_for_role("client")["cert"]:
        raise InputError(f"{address} needs a certificate: give --tls-ca-file and --tls-cert")
    if scheme == "tcp" and security.require_encryption:
        raise InputError(f"{address} is not encrypted, but TLS is asked for: use a tls:// address")
    return address


def _open_client(address: str, security: Security, timeout: float) -> Client:
    try:
        _ping(address, security, timeout)
        return Client(address, security=security, timeout=timeout, set_as_default=False)
    except OSError as error:
        cause = str(error.__cause__ or error) or "no answer"
        advice = (
            "that it accepts this certificate"
            if address.startswith("tls")
            else "that it does not require TLS"
        )
        raise ClusterError(
            f"cannot reach the scheduler at {address} within {timeout:g} s "
            f"({cause}). Check that it is running and {advice}"
        ) from error


def _ping(address: str, security: Security, timeout: float) -> None:
    """Check that the scheduler answers: a ``Client`` hangs on a port that accepts but is silent."""

    async def handshake() -> None:
        comm = await open_comm(address, timeout, **security.get_connection_args("client"))
        await comm.close()

    # A little longer, so that an error of the connection, which says more, comes first.
    internals.run_on_own_loop(handshake, timeout + 0.5)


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
