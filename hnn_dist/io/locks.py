"""An exclusive lock on any disk or at a URL: a file that is created only if it is absent.

The file names its holder, who rewrites it as a heartbeat. It is taken over at once from a dead
process of this machine, and from any other after ``EXPIRY_SECONDS`` with no heartbeat. No two
clocks are compared. ``filelock`` is not used, as it works only on a file system.
"""

import hashlib
import json
import logging
import os
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

from hnn_dist.errors import InputError
from hnn_dist.locations import Location, Url, remove

log = logging.getLogger("hnn_dist")

HEARTBEAT_SECONDS = 5.0
EXPIRY_SECONDS = 60.0

_held: set[str] = set()
"""The tokens of this process's locks."""


class Lock:
    """A lock file, as its holder sees it. Get one from :func:`locked`."""

    def __init__(self, path: Location) -> None:
        self.path, self.token = path, uuid.uuid4().hex
        self._holder = {
            "token": self.token,
            "host": socket.gethostname(),
            "machine": _machine(),
            "process": os.getpid(),
            "started": psutil.Process().create_time(),
        }

    def is_held(self) -> bool:
        """Say whether no other process has taken the lock over."""
        return _holder(_read(self.path)).get("token", self.token) == self.token

    def acquire(self, refusal: str, remedy: str) -> None:
        while True:
            # Some object stores ignore the condition on a write, so look before and after it.
            if (seen := _read(self.path)) is None:
                with suppress(FileExistsError):
                    self._write(exclusive=True)
            elif _holder(seen).get("token") == self.token:
                return
            elif self._is_abandoned(seen):
                # A second lock lets only one of the waiting processes remove it.
                name = f"{self.path.name}.{hashlib.sha256(seen).hexdigest()[:8]}"
                with locked(self.path.parent / name, refusal, remedy):
                    if _read(self.path) == seen:
                        remove(self.path)
            elif seen := _read(self.path):
                holder = _holder(seen)
                who = f"process {holder.get('process')} on {holder.get('host')}"
                raise InputError(f"{refusal} ({who}); {remedy}")

    def beat_until(self, over: threading.Event) -> None:
        while not over.wait(HEARTBEAT_SECONDS):
            with suppress(OSError, InputError):
                if not self.is_held():
                    return
                self._write(exclusive=not self.path.exists())

    def _write(self, *, exclusive: bool) -> None:
        content = json.dumps(self._holder | {"heartbeat": uuid.uuid4().hex}).encode()
        if isinstance(self.path, Url):
            self.path.write_bytes(content, exclusive=exclusive)
            return
        # Its length never changes, so a full disk cannot leave it empty.
        file = self.path.open("xb" if exclusive else "r+b")
        try:
            with file:
                file.write(content)
        except OSError:
            if exclusive:
                self.path.unlink()
            raise

    def _is_abandoned(self, seen: bytes) -> bool:
        if (alive := _is_alive(_holder(seen))) is not None:
            return not alive
        log.info("waiting up to %.0f s for a sign of life in %s", EXPIRY_SECONDS, self.path)
        deadline = time.monotonic() + EXPIRY_SECONDS
        while time.monotonic() < deadline:
            time.sleep(HEARTBEAT_SECONDS / 5)
            if _read(self.path) != seen:
                return False
        return True


@contextmanager
def locked(path: Location, refusal: str, remedy: str) -> Iterator[Lock]:
    """Hold the lock file ``path``, or raise an ``InputError`` that names its holder."""
    lock, over = Lock(path), threading.Event()
    heart = threading.Thread(target=lock.beat_until, args=[over], name="hnn-dist-lock", daemon=True)
    _held.add(lock.token)
    try:
        lock.acquire(refusal, remedy)
        heart.start()
        try:
            yield lock
        finally:
            over.set()
            heart.join()
            with suppress(OSError):  # The next run takes it over.
                if lock.is_held():
                    remove(path)
    finally:
        _held.discard(lock.token)


def _read(path: Location) -> bytes | None:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return b"" if isinstance(path, Path) and path.is_symlink() else None


def _holder(content: bytes | None) -> dict[str, Any]:
    with suppress(ValueError, TypeError):
        return dict(json.loads(content or b""))
    return {}


def _machine() -> str:
    """Identify this host and PID namespace. Containers may share a host name."""
    with suppress(OSError):
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{socket.gethostname()} {boot} {Path('/proc/self/ns/pid').readlink()}"
    return socket.gethostname()


def _is_alive(holder: dict[str, Any]) -> bool | None:
    """Say whether the holder's process is running, or None if this machine cannot tell."""
    if holder.get("machine") != _machine():
        return None
    if not psutil.pid_exists(holder["process"]):
        return False
    with suppress(psutil.Error):
        process = psutil.Process(holder["process"])
        if process.create_time() == holder["started"]:  # otherwise the PID was reused
            if process.pid == os.getpid():
                return holder["token"] in _held
            return process.status() != psutil.STATUS_ZOMBIE
    return None
