"""What the workers can reach themselves. Anything else goes through the driver."""

import logging
import os
from pathlib import Path

from hnn_dist.cluster.runtime import Runtime
from hnn_dist.cluster.worker_setup import process_name
from hnn_dist.errors import InputError, StorageError
from hnn_dist.locations import Location, Url

log = logging.getLogger("hnn_dist")


def is_shared(runtime: Runtime, folder: Path) -> bool:
    """Say whether the workers can read and write in a folder of the driver's."""
    return runtime.sees(folder) and all(
        runtime.gather(runtime.map(_can_write, [folder] * runtime.workers))
    )


def is_for_workers(runtime: Runtime, path: Location) -> bool:
    """Say whether ``path`` is a URL that the workers open, in processes other than the driver's."""
    if not isinstance(path, Url):
        return False
    answers = runtime.gather(runtime.map(_try_to_open, [path] * runtime.workers))
    for _, problem in answers:
        if problem:
            log.warning("the driver reads %s, since a worker cannot: %s", path, problem)
            return False
    return any(process != process_name() for process, _ in answers)


def _can_write(folder: Path) -> bool:
    return os.access(folder, os.W_OK)


def _try_to_open(url: Url) -> tuple[str, str]:
    try:
        return process_name(), "" if url.exists() else "it finds nothing there"
    except (InputError, StorageError) as error:
        return process_name(), str(error)
