"""Join a cluster that someone else started."""

import json
import ssl
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from distributed import Client, Security
from distributed.comm import connect, get_address_host_port, parse_address

from hnn_dist.cluster import internals
from hnn_dist.cluster.settings import ClusterOptions
from hnn_dist.errors import ClusterError, InputError

SECONDS_TO_CLOSE = 5


@contextmanager
def joined_cluster(options: ClusterOptions) -> Iterator[Client]:
    """Give a client of the scheduler that the options name."""
    security = _security(options)
    address = options.scheduler or _read_address(
        Path(options.scheduler_file or ""), options.timeout
    )
    with internals.silenced():
        client = _dial(_with_scheme(address, security), security, options.timeout)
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
            raise InputError(f"{path}: no such file; it is named by one of the --tls options")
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


def _dial(address: str, security: Security, timeout: float) -> Client:
    try:
        _knock(address, security, timeout)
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


def _knock(address: str, security: Security, timeout: float) -> None:
    """A client would wait for good on a port that accepts a connection and then says nothing."""

    async def greet() -> None:
        comm = await connect(address, timeout, **security.get_connection_args("client"))
        await comm.close()

    # A little longer, so that an error of the connection, which says more, comes first.
    internals.run_on_own_loop(greet, timeout + 0.5)
