"""Get a runtime: on a given client, on a running scheduler, or on a new local cluster."""

import json
import logging
import ssl
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

from distributed import Client, Security
from distributed.comm import connect as open_comm
from distributed.comm import get_address_host_port, parse_address

from hnn_dist.cluster import internals
from hnn_dist.cluster.local import local_cluster
from hnn_dist.cluster.runtime import Runtime
from hnn_dist.cluster.settings import ClusterOptions
from hnn_dist.errors import ClusterError, InputError

log = logging.getLogger("hnn_dist")

SECONDS_TO_CLOSE = 5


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
