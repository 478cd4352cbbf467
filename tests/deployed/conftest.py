"""Small jobs for both engines, and their undisturbed results."""

import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np
import psutil
import pytest
import yaml
from scipy import sparse

from hnn_dist.cli.entry import run


@pytest.hookimpl(tryfirst=True)  # before -m selects
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.is_relative_to(Path(__file__).parent):
            item.add_marker(pytest.mark.slow)


@dataclass
class Case:
    """A config, and the folder that it gives when nothing goes wrong."""

    config: Path
    reference: Path

    def arguments(self, out, *more):
        return ["run", str(self.config), "--out", str(out), *map(str, more)]

    def report(self, out=None):
        return json.loads(((out or self.reference) / "report.json").read_text())

    def check(self, out):
        """Assert the reference's result, as far as another cut of the data keeps its rounding."""
        assert self.report(out)["converged"]
        assert not (out / ".work").exists()
        with h5py.File(out / "model.h5") as ours, h5py.File(self.reference / "model.h5") as theirs:
            for name in {"bias", "S", "U"} & set(theirs):
                np.testing.assert_allclose(ours[name], theirs[name], rtol=1e-6, atol=1e-6)
        if (self.reference / "lexicon.tsv").exists():
            assert translations(out) == translations(self.reference)


def translations(out):
    return [line.split("\t")[:3] for line in (out / "lexicon.tsv").read_text().splitlines()]


def make_case(folder, **config):
    case = Case(folder / "run.yaml", folder / "reference")
    case.config.write_text(yaml.safe_dump(config))
    assert run(case.arguments(case.reference, "--device", "cpu")) == 0
    return case


@pytest.fixture(scope="session")
def retrieval(tmp_path_factory):
    """Large enough to be cut into a block for each worker."""
    folder = tmp_path_factory.mktemp("retrieval")
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(4096, 16)) + 0.5
    for name in ("x.npy", "y.npy"):
        np.save(folder / name, (centres + 0.1 * rng.normal(size=centres.shape)).astype("f4"))
    settings = {"epsilon": 0.1, "balance": 1, "solver": "sinkhorn", "precision": "single"}
    files = {"source": "x.npy", "target": "y.npy", "aligned": True}
    return make_case(folder, command="translate", top_k=1, tol=1e-4, **files, **settings)


@pytest.fixture(scope="session")
def embedding(tmp_path_factory):
    """A flat spectrum, so that Lanczos restarts."""
    folder = tmp_path_factory.mktemp("embedding")
    for seed, (name, density) in enumerate({"x.npz": 0.05, "d.npz": 0.002}.items()):
        sparse.save_npz(folder / name, sparse.random(700, 700, density, "csr", random_state=seed))
    maps = {"word_map": "d.npz", "context_map": "d.npz"}
    return make_case(folder, command="embed", matrix="x.npz", rank=4, tol=1e-9, **maps)


@pytest.fixture(params=["retrieval", "embedding"])
def case(request):
    return request.getfixturevalue(request.param)


class Family:
    """Starts commands, and finds all that they started in turn by a mark in the environment."""

    def __init__(self, mark):
        self.mark = mark
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        self.environment = os.environ | {"HNN_TEST_FAMILY": mark, "PATH": path}

    def run(self, command, *, cwd=None, **variables):
        return subprocess.run(
            [str(word) for word in command],
            env=self.environment | {name: str(value) for name, value in variables.items()},
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=300,
            start_new_session=True,
        )

    def alive(self):
        processes = psutil.process_iter(["environ"])
        return [
            p for p in processes if (p.info["environ"] or {}).get("HNN_TEST_FAMILY") == self.mark
        ]


@pytest.fixture
def family(tmp_path):
    """Runs commands, and fails the test if they leave a process behind."""
    family = Family(str(tmp_path))
    yield family
    deadline = time.monotonic() + 10
    while (strays := family.alive()) and time.monotonic() < deadline:
        time.sleep(0.1)
    commands = [process.cmdline() for process in strays]
    for process in strays:
        process.kill()
    assert not commands


@pytest.fixture(scope="session")
def unshare():
    """A command prefix that gives private mounts and a network of loopback alone."""
    prefix = ["unshare", "--mount", "--net", *(["--map-root-user"] if os.geteuid() else [])]
    try:
        subprocess.run([*prefix, "true"], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("this system does not let the tests make namespaces")
    return prefix
