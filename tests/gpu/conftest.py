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
