"""Real processes die at chosen moments, and the result must not show it."""

import os
import shlex
import signal
import sys
import threading

import pytest
from distributed import WorkerPlugin

from hnn_dist.cluster.connect import connect
from hnn_dist.cluster.settings import ClusterOptions
from hnn_dist.embedding.svd.blocks import Operator
from hnn_dist.io.stored.checkpoint import Checkpoint
from hnn_dist.retrieval.exact.matrix import ExactMatrix
from tests.keys import flags_to_join

SOLVERS = ("hnn", "lanczos")

# The command line, with a fault straight after the solver's second checkpoint.
DRIVER = """
import os
from threading import Timer
from hnn_dist.cli import main
from hnn_dist.io.stored.checkpoint import Checkpoint

save, saves = Checkpoint.save, []

def save_then_fail(checkpoint, state):
    save(checkpoint, state)
    if checkpoint.name in {solvers}:
        saves.append(state)
        if len(saves) == 2:
            print(getattr(state, "passes", None) or state.products, flush=True)
            {fault}

Checkpoint.save, Checkpoint.due = save_then_fail, True
main()
"""


def driver(fault):
    return [sys.executable, "-c", DRIVER.format(solvers=SOLVERS, fault=fault)]


@pytest.fixture(scope="module")
def cluster():
    """Two worker processes, which are restarted when they die."""
    with connect(ClusterOptions(workers=2, threads=1, device="cpu")) as runtime:
        yield runtime.client


@pytest.fixture
def work(retrieval, embedding, monkeypatch):
    """Counts the passes, or the vectors multiplied, from now on."""
    done = []

    def counting(cls, name, size):
        method = getattr(cls, name)

        def counted(self, argument, *more):
            done.append(size(argument))
            return method(self, argument, *more)

        monkeypatch.setattr(cls, name, counted)

    for name in ("column_log_sums", "log_marginal"):
        counting(ExactMatrix, name, lambda argument: 1)
    # A product of one vector only finds the matrix's scale.
    counting(Operator, "__matmul__", lambda block: block.shape[1] * (block.shape[1] > 1))
    return done


def whole_work(report):
    return report.get("passes") or report["products"]


class Mine(WorkerPlugin):
    """Kills its worker as the second task from now starts."""

    left = 2

    def transition(self, key, start, finish, **details):
        self.left -= finish == "executing"
        if not self.left:
            os.kill(os.getpid(), signal.SIGKILL)


async def lay_mine(dask_worker):
    await dask_worker.plugin_add(Mine(), "mine")


@pytest.mark.parametrize("victims", [1, 2], ids=["one worker", "every worker"])
def test_workers_killed_mid_pass(retrieval, cluster, victims, cli, tmp_path, monkeypatch):
    cluster.wait_for_workers(2, timeout=60)
    doomed, save = sorted(cluster.nthreads())[:victims], Checkpoint.save

    def save_then_lay(checkpoint, state):
        save(checkpoint, state)
        if checkpoint.name in SOLVERS:
            monkeypatch.setattr(Checkpoint, "save", save)
            cluster.run(lay_mine, workers=doomed)

    monkeypatch.setattr(Checkpoint, "save", save_then_lay)
    result = cli(*retrieval.arguments(tmp_path, *flags_to_join(cluster)))
    assert result.code == 0, result.err
    assert not set(doomed) & set(cluster.nthreads())
    retrieval.check(tmp_path)


def test_a_killed_driver_resumes_without_repeating_work(
    case, embedding, family, work, cli, tmp_path
):
    # The ranks decide when to save, and only one inside the driver is made to do so always.
    where = [] if case is embedding else ["--workers", 1]
    command = [*driver("os.kill(os.getpid(), 9)"), *case.arguments(tmp_path, *where)]
    killed = family.run(command)
    assert killed.returncode == -signal.SIGKILL, killed.stderr
    assert not (tmp_path / "report.json").exists()

    assert cli(*case.arguments(tmp_path)).code == 0
    case.check(tmp_path)
    assert case.report(tmp_path)["resumed"]
    assert whole_work(case.report(tmp_path)) == whole_work(case.report())
    assert sum(work) == whole_work(case.report()) - int(killed.stdout)


@pytest.mark.parametrize(
    ("fault", "number"),
    [
        (
            "Timer(0.01, os.killpg, [0, 2]).start()",
            signal.SIGINT,
        ),  # as a terminal sends it: to every process
        ("Timer(0.01, os.kill, [os.getpid(), 15]).start()", signal.SIGTERM),
    ],
    ids=["Ctrl-C", "SIGTERM"],
)
def test_a_signal_leaves_a_checkpoint_and_no_worker(
    retrieval, family, fault, number, cli, tmp_path
):
    ended = family.run([*driver(fault), *retrieval.arguments(tmp_path, "--workers", 1)])
    assert ended.returncode == 128 + number
    assert "Traceback" not in ended.stderr
    assert "resuming from the checkpoint" in cli(*retrieval.arguments(tmp_path)).err
    retrieval.check(tmp_path)


def interrupt(case, out, cli, monkeypatch):
    """Stop a run at its solver's first checkpoint, and return that file."""
    save, saved = Checkpoint.save, []

    def save_then_stop(checkpoint, state):
        save(checkpoint, state)
        if checkpoint.name in SOLVERS:
            saved.append(checkpoint.path)
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Checkpoint, "save", save_then_stop)
        assert cli(*case.arguments(out)).code == 130
    for thread in threading.enumerate():  # a rank stops at its next step
        if thread.name.startswith("collective-"):
            thread.join()
    return saved[0]


def test_a_truncated_checkpoint_is_not_used(case, work, cli, tmp_path, monkeypatch):
    checkpoint = interrupt(case, tmp_path, cli, monkeypatch)
    os.truncate(checkpoint, checkpoint.stat().st_size // 2)
    work.clear()
    assert "ignoring the damaged checkpoint" in cli(*case.arguments(tmp_path)).err
    case.check(tmp_path)
    assert sum(work) == whole_work(case.report())


def test_a_checkpoint_of_other_settings_is_not_used(case, work, cli, tmp_path, monkeypatch):
    interrupt(case, tmp_path, cli, monkeypatch)
    work.clear()
    assert "other inputs or settings" in cli(*case.arguments(tmp_path, "--tol", 1e-2)).err
    assert not case.report(tmp_path)["resumed"]
    assert sum(work) == whole_work(case.report(tmp_path))


def test_a_full_disk_is_a_clear_error_that_loses_nothing(case, family, unshare, tmp_path):
    disk, kept = tmp_path / "disk", tmp_path / "kept"
    disk.mkdir()
    # With the links, removing an earlier checkpoint frees nothing.
    filling = f"os.system('cd {disk}; exec 2>/dev/null; cp -al out links; cat /dev/zero > filler')"
    command = shlex.join([*driver(filling), *case.arguments(disk / "out")])
    script = f"""
        mount -t tmpfs -o size=4m tmpfs {disk} && cp -r {case.reference} {disk}/out || exit 99
        {command}; status=$?
        cp -r {disk}/out {kept}; exit $status
    """
    full = family.run([*unshare, "sh", "-c", script])
    assert full.returncode == 1, full.stderr
    assert "no space left" in full.stderr
    assert "Traceback" not in full.stderr
    for path in set(case.reference.iterdir()) - {case.reference / "hnn-dist.log"}:
        assert (kept / path.name).read_bytes() == path.read_bytes()
    assert any(any(kept.glob(f".work/checkpoints/{name}.*.npz")) for name in SOLVERS)


def test_four_workers_give_the_same_result(retrieval, embedding, cli, tmp_path):
    with connect(ClusterOptions(workers=4, threads=1, device="cpu", memory=10**9)) as runtime:
        joining = [*flags_to_join(runtime.client), "--min-workers", 4]
        for case, out in ((retrieval, tmp_path / "a"), (embedding, tmp_path / "b")):
            assert cli(*case.arguments(out, *joining)).code == 0
            case.check(out)
            assert case.report(out)["hardware"]["cluster"]["workers"] == 4
    assert retrieval.report(tmp_path / "a")["matrix"]["blocks"] == 4
    assert embedding.report(tmp_path / "b")["team"]["workers"] == 4
