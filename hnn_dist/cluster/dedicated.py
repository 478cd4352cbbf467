"""Dask's settings for a cluster that exists for our job alone."""

from typing import Any

import dask

from hnn_dist.cluster import tls

ONE_THREAD = {"OMP_NUM_THREADS": 1, "MKL_NUM_THREADS": 1, "OPENBLAS_NUM_THREADS": 1}

DEDICATED: dict[str, Any] = {
    # The operators plan their own memory and the runtime places their blocks. Spilling, dropping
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


def secured_settings(days: int) -> dict[str, Any]:
    """Return :data:`DEDICATED` as Dask's nested config, with a new key that every process needs."""
    key, certificate = tls.new_key(days)
    flat = DEDICATED | {
        "logging.distributed": "warning",
        "distributed.comm.require-encryption": True,
        "distributed.comm.default-scheme": "tls",
        "distributed.comm.tls.ca-file": certificate,
    }
    for role in tls.ROLES:
        flat[f"distributed.comm.tls.{role}"] = {"cert": certificate, "key": key}
    nested: dict[str, Any] = {}
    dask.config.set(flat, config=nested)
    return nested
