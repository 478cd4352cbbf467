"""Start or join a cluster."""

import logging
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import cache
from threading import Event

from distributed import Client

from hnn_dist.cluster.executor import Runtime
from hnn_dist.cluster.joining import joined_cluster
from hnn_dist.cluster.local import local_cluster
from hnn_dist.cluster.settings import ClusterOptions
from hnn_dist.errors import InputError

log = logging.getLogger("hnn_dist")


@contextmanager
def connect(options: ClusterOptions, client: Client | None = None) -> Iterator[Runtime]:
    """Give a runtime on ``client``, on the scheduler that the options name, or on a new cluster.

    Whatever this opens it also closes. A cluster that was there before is left as it was found.
    """
    with ExitStack() as stack:
        if client is None and options.joins:
            client = stack.enter_context(joined_cluster(options))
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
    options: ClusterOptions, client: Client | None = None, started: Event | None = None
) -> Iterator[Callable[[], Runtime]]:
    """Start a new cluster in the background, and give a function that waits for its runtime.

    Someone else's workers are starting anyway, so that function is what joins them. ``started``
    is set once it would not have to wait.
    """
    with ExitStack() as stack, ThreadPoolExecutor(1, "hnn-dist-start") as starter:

        def start() -> Runtime:
            runtime = stack.enter_context(connect(options, client))
            if started:
                started.set()
            return runtime

        if client is not None or options.joins:
            yield cache(start)
        else:
            yield starter.submit(start).result
