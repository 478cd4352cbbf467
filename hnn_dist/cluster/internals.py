"""Every use of a part of Dask that its manual does not promise. No setting does these jobs.

Each function has a test in tests/cluster/test_internals.py that fails if Dask changes that part.
"""

import asyncio
import logging
import os
import signal
from collections.abc import Callable, Coroutine, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from importlib import import_module
from math import inf
from typing import Any

import numpy as np
from distributed import Client, Nanny, Scheduler, SpecCluster, Status, Worker
from distributed.comm import inproc
from distributed.metrics import time
from distributed.protocol import dask_deserialize
from distributed.scheduler import heartbeat_interval
from distributed.utils import LoopRunner, silence_logging_cmgr


def name_inproc_addresses(host: str) -> None:
    """Use ``host`` in inproc addresses. Dask looks for an outer interface, and warns if none."""
    if not getattr(inproc.global_manager, "_ip", None):  # addresses in use keep their name
        inproc.global_manager._ip = host


def send_without_delay(client: Client, scheduler: Scheduler) -> None:
    """Turn off Dask's batching of messages, which adds some 20 ms to each round of a solver."""
    streams = (*scheduler.stream_comms.values(), *scheduler.client_comms.values())
    for stream in (client.scheduler_comm, *streams):
        stream.interval = 0
    client.run(_report_without_delay)


def _report_without_delay(dask_worker: Worker) -> None:
    dask_worker.batched_stream.interval = 0


async def stop_workers(cluster: SpecCluster) -> None:
    """Stop workers at once. Dask would first finish their tasks and move their results."""

    async def stop(worker: Nanny | Worker) -> None:
        if isinstance(worker, Worker):
            await worker.close(executor_wait=False)
            return
        if worker.status == Status.running and (pid := worker.pid):
            worker.close_gracefully()  # which means: do not restart it
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
            await worker.finished()
        await worker.close()

    await asyncio.gather(*map(stop, cluster.workers.values()))


def reschedule(dask_scheduler: Scheduler) -> None:
    """Start the tasks that were left without any worker.

    Dask offers such a task only to the worker that it preferred, which may never return.
    """
    stranded = [task.key for task in dask_scheduler.unrunnable if task.loose_restrictions]
    if stranded and dask_scheduler.running:
        dask_scheduler.transitions(dict.fromkeys(stranded, "processing"), "hnn-dist-reschedule")


def threads_and_memory(worker: Worker) -> tuple[int, int | None]:
    """Give a worker's threads, and its limit in bytes if it has one."""
    return worker.state.nthreads, worker.memory_manager.memory_limit


@contextmanager
def receiving_arrays_with(cupy: Any) -> Iterator[None]:
    """Deserialise GPU arrays with CuPy alone. Dask would need RMM or Numba's CUDA target."""
    import_module("distributed.protocol.cupy")  # now, or it would later register over ours
    theirs = dask_deserialize.dispatch(cupy.ndarray)

    @dask_deserialize.register(cupy.ndarray)
    def receive(header: dict[str, Any], frames: list[Any]) -> Any:
        (frame,) = frames
        shape, dtype, strides = (header[key] for key in ("shape", "typestr", "strides"))
        return cupy.asarray(np.ndarray(shape, dtype, frame, strides=strides))

    try:
        yield
    finally:
        dask_deserialize.register(cupy.ndarray, theirs)


@contextmanager
def handling(worker: Worker, operation: str, handler: Callable[..., Coroutine]) -> Iterator[None]:
    """Pass ``handler`` each connection to the worker whose first message names ``operation``."""
    worker.handlers[operation] = handler
    try:
        yield
    finally:
        del worker.handlers[operation]


def credentials(worker: Worker) -> dict[str, Any]:
    """Give the arguments with which a worker connects to another, its certificate among them."""
    return worker.connection_args


def cancellation(worker: Worker) -> Callable[[], bool]:
    """Give a test of whether the calling task was cancelled: Dask never interrupts one."""
    task = worker.state.tasks[worker.get_current_task()]
    return lambda: task.state == "cancelled" or worker.status in (Status.closing, Status.closed)


def heartbeats(dask_scheduler: Scheduler) -> dict[str, float]:
    """Give the seconds since the scheduler heard from each worker."""
    return {address: time() - each.last_seen for address, each in dask_scheduler.workers.items()}


def overdue(dask_scheduler: Scheduler) -> set[str]:
    """Give the workers that have been silent for longer than the cluster's ``worker-ttl``.

    Dask itself looks only once in that time, and so may wait for twice as long.
    """
    ttl = max(
        dask_scheduler.worker_ttl or inf, 10 * heartbeat_interval(len(dask_scheduler.workers))
    )
    return {address for address, age in heartbeats(dask_scheduler).items() if age > ttl}


async def remove_workers(addresses: list[str], dask_scheduler: Scheduler) -> None:
    """Remove workers within a second, and have them restarted if they have nannies that answer."""
    await dask_scheduler.restart_workers(
        addresses, timeout=1, wait_for_workers=False, on_error="return", stimulus_id="hnn-dist-ttl"
    )


def event_loop(owner: Client | Worker) -> asyncio.AbstractEventLoop:
    """Give the loop, in another thread, on which a client's or a worker's coroutines must run."""
    loop: Any = owner.loop
    return loop.asyncio_loop


def run_on_own_loop(work: Callable[[], Coroutine[Any, Any, None]], timeout: float) -> None:
    """Run ``work`` with no client, even where this thread has a loop, as in a notebook."""
    loop = LoopRunner()
    loop.start()
    try:
        loop.run_sync(work, callback_timeout=timeout)
    finally:
        loop.stop()


def silenced() -> AbstractContextManager:
    """Hold back Dask's log: the runtime reports failures itself, in the user's terms."""
    return silence_logging_cmgr(logging.CRITICAL)
