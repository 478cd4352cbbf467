"""A cluster that a job starts takes orders from that job alone."""

import asyncio
import ssl
import stat
import sys
from contextlib import suppress
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
from distributed import LocalCluster
from distributed.comm import connect as dial

from hnn_dist.cluster import connect as starting
from hnn_dist.cluster import devices
from hnn_dist.cluster.connect import connect
from hnn_dist.cluster.settings import ClusterOptions

pytestmark = pytest.mark.slow

ROUTES = ["/", "/health", "/metrics", "/json/identity.json", "/api/v1", "/status"]


def listeners():
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    found = set()
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            found |= {c.laddr for c in process.net_connections() if c.status == psutil.CONN_LISTEN}
    return found


def answers(address, **how):
    async def ask():
        comm = await dial(address, timeout=0.3, **how)
        await comm.write({"op": "identity"})
        await comm.read()
        await comm.close()

    with suppress(OSError):
        asyncio.run(asyncio.wait_for(ask(), 5))
        return True
    return False


def pages(host, port):
    served = []
    for route in ROUTES:
        connection = HTTPConnection(host, port, timeout=5)
        with suppress(OSError, HTTPException):
            connection.request("GET", route)
            served += [route] * (connection.getresponse().status != 404)
        connection.close()
    return served


def trusting(context):
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


@pytest.fixture(scope="module")
def two_workers():
    before = listeners()
    with connect(ClusterOptions(workers=2, threads=1, device="cpu")) as runtime:
        assert runtime.run_collective(lambda comm: comm.sum(np.ones(1))[0], 2) == [2, 2]
        yield runtime, listeners() - before


def test_every_port_is_on_loopback_and_refuses_whoever_lacks_the_key(two_workers):
    runtime, ports = two_workers
    cluster = runtime.client.cluster
    servers = [cluster.scheduler_address, *runtime.client.nthreads()]
    servers += [nanny.address for nanny in cluster.workers.values()]
    assert len(servers) == 5 and set(servers) <= {f"tls://127.0.0.1:{port}" for _, port in ports}
    another_job = starting.job_security().get_connection_args("client")["ssl_context"]
    for address in servers:
        assert not answers(address.replace("tls", "tcp"))
        assert not answers(address, ssl_context=trusting(ssl.create_default_context()))
        assert not answers(address, ssl_context=trusting(another_job))
    assert answers(servers[0], **cluster.security.get_connection_args("client"))
    assert {(host, *pages(host, port)) for host, port in ports} == {("127.0.0.1",)}


def test_the_key_is_in_no_command_line_variable_or_scratch_file(two_workers):
    cluster = two_workers[0].client.cluster
    secret = cluster.security.tls_worker_key.splitlines()[1]
    for nanny in cluster.workers.values():
        process = psutil.Process(nanny.pid)
        assert secret not in str([process.cmdline(), process.environ()])
    files = Path(cluster.scheduler.local_directory).parents[1].rglob("*")
    assert not any(secret.encode() in file.read_bytes() for file in files if file.is_file())


def test_one_process_serves_nothing():
    before = listeners()
    with connect(ClusterOptions(device="cpu")) as runtime:
        assert runtime.client.scheduler.address.startswith("inproc://")
        for host, port in listeners() - before:
            assert (host, pages(host, port)) == ("127.0.0.1", [])


@pytest.mark.parametrize("workers", [None, 1])
def test_modules_are_imported_from_no_scratch_folder_that_others_can_write(workers):
    before = set(sys.path)
    with connect(ClusterOptions(workers=workers, device="cpu")) as runtime:
        (theirs,) = runtime.client.run(lambda: sys.path).values()
        added = {*theirs, *sys.path} - before
        (private,) = {Path(e.partition("dask-scratch")[0]) for e in added if "dask-scratch" in e}
        assert stat.S_IMODE(private.stat().st_mode) == 0o700
    assert not private.exists() and set(sys.path) <= before


@pytest.mark.parametrize("workers", [2, 3], ids=["dask-cuda", "shared cards"])
def test_gpu_workers_have_the_key_too(workers, monkeypatch):
    def cuda_cluster(device_memory_limit, **given):
        return LocalCluster(**given)

    monkeypatch.setattr(devices, "count_gpus", lambda: 2)
    monkeypatch.setitem(sys.modules, "dask_cuda", SimpleNamespace(LocalCUDACluster=cuda_cluster))
    with starting.local_cluster(ClusterOptions(workers=workers)) as client:
        assert isinstance(client.cluster, starting._PinnedCluster) == (workers == 3)
        assert [address[:6] for address in client.nthreads()] == ["tls://"] * workers
        assert client.security.require_encryption
