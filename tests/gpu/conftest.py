import os
import subprocess
from pathlib import Path
from shutil import which

import pytest


@pytest.fixture
def cupy():
    """The strict stand-in as ``cupy``, with Triton's interpreter running the programs."""
    pytest.importorskip("cupy", reason="the stand-in checks names against CuPy (the dev extra)")
    from hnn_dist.kernels.gpu import fused
    from tests.gpu import interpreter, standin

    interpreter.prepare()
    interpreter.launches.clear()
    standin.traffic.clear()
    fused.failures.clear()
    with standin.installed() as module:
        yield module


@pytest.fixture
def fused_only(cupy):
    """Fail a test in which a fused kernel quietly gave way to the plain one."""
    from hnn_dist.kernels.gpu import fused

    yield
    assert not fused.failures


@pytest.fixture(scope="session")
def stub_driver(tmp_path_factory):
    """The environment of a process that takes libcuda.c for NVIDIA's driver."""
    pytest.importorskip("cupy", reason="the stand-in checks names against CuPy (the dev extra)")
    if not which("cc"):
        pytest.skip("building the stub driver needs a C compiler")
    folder = tmp_path_factory.mktemp("driver")
    source = Path(__file__).with_name("libcuda.c")
    flags = ["-shared", "-fPIC", "-Wl,-soname,libcuda.so.1"]
    subprocess.run(["cc", *flags, "-o", folder / "libcuda.so.1", source], check=True)
    paths = [str(Path(__file__).parents[2]), *filter(None, [os.environ.get("PYTHONPATH")])]
    return {
        "LD_LIBRARY_PATH": f"{folder}:{os.environ.get('LD_LIBRARY_PATH', '')}".rstrip(":"),
        "TRITON_LIBCUDA_PATH": str(folder),
        "PYTHONPATH": os.pathsep.join(paths),
    }


def pytest_collection_modifyitems(items):
    for item in items:
        if Path(__file__).parent in item.path.parents:
            item.add_marker(pytest.mark.slow)
