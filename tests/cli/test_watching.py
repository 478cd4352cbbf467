import io
import logging
import queue
import re
import sys
from contextlib import contextmanager

import numpy as np
import pytest
import yaml
from scipy import sparse

import hnn_dist
from hnn_dist import progress
from hnn_dist.cli.console import be_verbose, reporting
from hnn_dist.cluster.context import CallContext
from hnn_dist.embedding.svd.lanczos import lanczos_svd
from hnn_dist.embedding.svd.solver import ProgressBar
from hnn_dist.errors import InputError
from hnn_dist.locations import Url
from hnn_dist.report.log import FILE_NAME, kept

log = logging.getLogger("hnn_dist")
STAMP = r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d "


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def now(monkeypatch):
    """A clock that moves only when the test adds to it."""
    clock = [0.0]
    monkeypatch.setattr(progress, "monotonic", lambda: clock[0])
    return clock


@contextmanager
def heard(caplog):
    lines = queue.Queue()
    handler = logging.Handler()
    handler.emit = lambda record: lines.put(record.getMessage())
    caplog.set_level(logging.INFO, "hnn_dist")
    log.addHandler(handler)
    try:
        yield iter(lambda: lines.get(timeout=60), None)
    finally:
        log.removeHandler(handler)


def test_a_silent_task_is_reported_to_a_python_caller(caplog, monkeypatch):
    monkeypatch.setattr(progress, "SECONDS_BETWEEN_LINES", 0.01)
    with heard(caplog) as lines, CallContext("fit", None) as job, job.stage("solve"):
        with progress.converging(1e-3, 5, 100) as report:
            report(2, [0.25])
            line = next(line for line in lines if "error" in line)
        assert re.fullmatch(r"solve: pass 2, error 0.25, about \S+ left, \S+ in all", line)
        assert next(line for line in lines if re.fullmatch(r"solve: \S+ in all", line))


def test_a_python_call_prints_nothing(runtime, capfd, monkeypatch):
    monkeypatch.setattr(progress, "SECONDS_BETWEEN_LINES", 0.01)
    vectors = np.random.default_rng(0).standard_normal((50, 8))
    hnn_dist.fit(vectors, vectors, method="csls", client=runtime.client)
    assert capfd.readouterr() == ("", "")


def test_stages_that_take_turns_are_announced_once(capsys):
    with reporting(), CallContext("translate", None) as job, job.stage("search"):
        for _ in range(100):
            with job.stage("write"):
                pass
    lines = capsys.readouterr().err.splitlines()
    assert [re.match(STAMP + r"(\w+)", line)[1] for line in lines] == [
        "search",
        "write",
        "translate",
    ]


def test_the_time_left_follows_the_pass_and_then_the_errors(now):
    with progress.watching() as watch, progress.converging(1e-6, 4, 8) as report:
        with progress.track("pass", 10) as advance:
            now[0] += 30
            advance(5)
            assert "about 0:03:30 left" in watch.describe()
        now[0] += 150
        report(3, [0.2, 0.02])
        assert "pass 3, error 0.02, about 0:05:00 left" in watch.describe()
        now[0] += 60
        report(4, [0.2, 0.02, 0.19])
        assert "about 0:04:00 left" in watch.describe()  # to the limit on passes
        now[0] += 10
        assert "about 0:03:50 left" in watch.describe()


def test_passes_of_an_earlier_run_do_not_count_towards_the_pace(now):
    with progress.watching() as watch, progress.converging(1e-3, 10, 100, done=7) as report:
        now[0] += 60
        report(8, [0.5])
        assert "about 0:02:00 left" in watch.describe()


def test_lanczos_reports_its_restart_and_error():
    matrix, lines = np.random.default_rng(0).standard_normal((900, 700)), []

    def tell(standing):
        bar.update(standing)
        lines.append(watch.describe())

    with progress.watching() as watch, ProgressBar(10) as bar:
        result = lanczos_svd(matrix, 10, callback=tell)
    assert result.restarts > 0 and "left" in lines[1]
    last = re.search(r"restart (\d+), error (\S+), 10 of 10", lines[-1])
    assert int(last[1]) == result.restarts
    assert float(last[2]) == pytest.approx(result.max_residual, rel=0.1)


def test_a_terminal_has_a_bar_in_place_of_the_lines(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", screen := Terminal())
    with reporting(), CallContext("fit", None) as job, job.stage("solve"):  # noqa: SIM117
        with progress.converging(1e-3, 5, 100) as report:
            report(2, [0.25])
            with progress.track("[pass]", 3):
                pass
    assert "solve: pass 2, error 0.25, [pass] 0%" in screen.getvalue()
    assert "started" not in screen.getvalue() and sys.stderr is screen


def test_details_are_printed_only_on_request(capsys):
    with reporting():
        log.debug("first")
        be_verbose()
        log.debug("second")
        log.warning("third")
    assert re.fullmatch(STAMP + "second\nwarning: third\n", capsys.readouterr().err)


@pytest.mark.parametrize("remote", [False, True])
def test_the_log_outlives_a_failure_grows_and_hides_credentials(tmp_path, capsys, remote):
    folder = Url(f"local://{tmp_path}") if remote else tmp_path
    with pytest.raises(OSError), reporting(), kept(folder, "translate"):
        log.info("reading https://me:hunter2@host.invalid/a?signature=hunter2")
        raise OSError("lost s3://key:hunter2@bucket/b")
    with reporting(), kept(folder, "translate"):
        log.debug("again")
    text = (tmp_path / FILE_NAME).read_text()
    assert re.search(f"{STAMP}reading.*{STAMP}failed: lost.*Traceback.*again", text, re.DOTALL)
    assert "hunter2" not in text + capsys.readouterr().err


def test_a_line_is_in_the_file_at_once(tmp_path):
    with reporting(), kept(tmp_path, "embed"):
        log.info("größe")
        assert (tmp_path / FILE_NAME).read_bytes().endswith("größe\n".encode())


def test_a_refused_run_starts_no_log_and_loses_none(tmp_path):
    def refuse():
        with pytest.raises(InputError), reporting(), kept(tmp_path, "embed"):
            raise InputError("no such file")

    refuse()
    assert not list(tmp_path.iterdir())
    (tmp_path / FILE_NAME).write_text("earlier\n")
    refuse()
    assert re.match("earlier\n.*refused: no such", (tmp_path / FILE_NAME).read_text(), re.DOTALL)


@pytest.fixture
def embed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sparse.save_npz("X.npz", sparse.random_array((60, 50), density=0.2, format="csr", rng=0))
    return ["embed", "--matrix", "X.npz", "--rank", "4", "--out", "out"]


@pytest.mark.slow
def test_a_command_tells_its_stages_and_keeps_the_details_in_its_log(cli, embed, tmp_path):
    plain = cli(*embed)
    assert re.search(
        f"(?m)^{STAMP}svd: started\n(.*\n)*{STAMP}ended at restart 0, error", plain.err
    )
    assert "the cluster: " not in plain.err
    assert "the cluster: " in cli("run", "out/config.yaml", "verbose=true").err
    assert (tmp_path / "out" / FILE_NAME).read_text().count("the cluster: ") == 2


def test_a_command_takes_a_dry_run_itself(cli, embed, tmp_path):
    plan = yaml.safe_load(cli(*embed, "--dry-run").out)["plan"]
    assert plan["matrix"] == "60 x 50 with 600 non-zeros"
    assert not (tmp_path / "out").exists()
