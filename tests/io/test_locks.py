import json
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from hnn_dist.errors import InputError
from hnn_dist.io import locks
from hnn_dist.locations import Url

HOLD = """
import sys
from hnn_dist.io.locks import locked
from hnn_dist.locations import locate
with locked(locate(sys.argv[1]), "", ""):
    print(flush=True)
    sys.stdin.read()
"""


@pytest.fixture(params=["path", "url"])
def path(request, tmp_path):
    return tmp_path / "lock" if request.param == "path" else Url(f"local://{tmp_path}/lock")


@pytest.fixture
def elsewhere(monkeypatch):
    """No holder's process can be seen, and time runs fast."""
    monkeypatch.setattr(locks, "_is_alive", lambda holder: None)
    monkeypatch.setattr(locks, "HEARTBEAT_SECONDS", 0.05)
    monkeypatch.setattr(locks, "EXPIRY_SECONDS", 1.0)


def taken(path):
    return locks.locked(path, "in use", "wait")


@pytest.mark.slow
def test_a_process_of_this_machine_holds_a_lock_until_it_is_killed(path, tmp_path):
    command = [sys.executable, "-c", HOLD, str(path)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        with pytest.raises(InputError, match=f"in use .process {holder.pid} on"), taken(path):
            pass
        holder.kill()
    started = time.monotonic()
    with taken(path):
        assert time.monotonic() - started < locks.EXPIRY_SECONDS / 2
    assert not list(tmp_path.iterdir())


def test_a_heartbeat_keeps_other_machines_out(path, elsewhere):
    with taken(path) as first:
        with pytest.raises(InputError, match="in use"), taken(path):
            pass
        assert first.is_held()


@pytest.mark.parametrize("left", [b"", b"[1]", json.dumps({"token": "dead"}).encode()])
def test_one_of_many_takes_over_a_lock_that_stands_still(left, tmp_path, elsewhere):
    (path := Path(tmp_path, "lock")).write_bytes(left)
    all_tried = threading.Barrier(4, timeout=20)

    def attempt(_):
        try:
            with taken(path):
                all_tried.wait()
                return True
        except InputError:
            all_tried.wait()
            return False

    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(attempt, range(4))) == 1
    assert not list(tmp_path.iterdir())


def test_a_holder_that_was_replaced_knows_and_leaves_the_lock(path):
    with taken(path) as lock:
        path.write_bytes(b'{"token": "other"}')
        assert not lock.is_held()
    assert path.exists()
