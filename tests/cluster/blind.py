"""Workers that cannot see a folder of the client's, as on a cluster with no shared disk."""

import subprocess
import sys
from contextlib import ExitStack, contextmanager

import pytest
from distributed import Client, LocalCluster

HIDE = ["unshare", "--map-root-user", "--mount", "sh", "-c", 'mount -t tmpfs x "$0" && exec "$@"']


@contextmanager
def blind_cluster(hidden, workers=2):
    """Give a client whose workers each have an empty file system mounted over ``hidden``."""
    try:
        subprocess.run([*HIDE, hidden, "true"], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("this machine allows no mount namespaces")
    listening = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp://"}
    with ExitStack() as stack:
        cluster = stack.enter_context(LocalCluster(n_workers=0, silence_logs=50, **listening))
        client = stack.enter_context(Client(cluster, set_as_default=False))
        command = [sys.executable, "-m", "distributed.cli.dask_worker", cluster.scheduler_address]
        command += ["--nthreads", "1", "--no-nanny", "--no-dashboard", "--host", "127.0.0.1"]
        command += ["--dashboard-address", "127.0.0.1:0"]
        for _ in range(workers):
            worker = subprocess.Popen([*HIDE, hidden, *command], stderr=subprocess.DEVNULL)
            stack.callback(worker.wait)
            stack.callback(worker.kill)
        client.wait_for_workers(workers, timeout=120)
        yield client
