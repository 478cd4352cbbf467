import logging
import signal
from dataclasses import dataclass

import pytest

from hnn_dist.cli.entry import run
from hnn_dist.cluster.connect import connect
from hnn_dist.cluster.settings import ClusterOptions
from hnn_dist.data_warnings import collecting


@pytest.fixture(autouse=True, scope="session")
def _private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HNN_DIST_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def _interruptible():
    """A shell's background job ignores Ctrl-C, and importing dask-jobqueue takes it over."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup():
    """A cluster silences every handler on Dask's and Bokeh's loggers, so keep pytest's off."""
    for handler in logging.getLogger().handlers:
        for name in "distributed", "bokeh":
            logging.getLogger(name).removeHandler(handler)


pytest_runtest_call = pytest_runtest_setup  # pytest attaches its handlers anew for each phase


@pytest.fixture(scope="session")
def runtime():
    """One worker with two threads, in this process."""
    with connect(ClusterOptions(threads=2, device="cpu")) as runtime:
        yield runtime


@pytest.fixture(scope="session")
def three_workers():
    """Three worker processes."""
    with connect(ClusterOptions(workers=3, threads=1, device="cpu")) as runtime:
        yield runtime


@pytest.fixture
def notes():
    """The warnings about input that the test has given so far."""
    with collecting() as found:
        yield found


@dataclass
class Outcome:
    code: int
    out: str
    err: str


@pytest.fixture
def cli(capsys):
    """Run a command line in this process."""

    def invoke(*arguments):
        code = run([str(argument) for argument in arguments])
        return Outcome(code, *capsys.readouterr())

    return invoke
