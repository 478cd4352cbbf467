"""GPUs compile while the job aligns, and keep their one slot free meanwhile."""

from threading import Event

import numpy as np

from hnn_dist.cluster.connect import connect
from hnn_dist.cluster.settings import ClusterOptions
from hnn_dist.kernels.gpu import selfcheck
from hnn_dist.kernels.select import choose_kernels, compile_for_gpu
from hnn_dist.retrieval import stages
from hnn_dist.retrieval.settings import RetrievalOptions

STARTED, MAY_END, DIMENSIONS = Event(), Event(), []


def slow_compiler(dimension):
    DIMENSIONS.append(dimension)
    STARTED.set()
    MAY_END.wait(60)


def test_compiling_ahead_holds_up_no_task(monkeypatch):
    monkeypatch.setattr(stages, "compile_for_gpu", slow_compiler)
    with connect(ClusterOptions(threads=1, device="cpu")) as runtime:
        runtime.device = "cuda"
        stages.compile_ahead(runtime, RetrievalOptions(), 4000**2, 5)
        assert STARTED.wait(30)
        assert runtime.submit(abs, -1).result(timeout=30) == 1
        MAY_END.set()
    assert DIMENSIONS == [5]


def test_what_is_compiled_ahead_is_what_a_pass_uses(cupy, monkeypatch):
    compiled = []
    monkeypatch.setattr(selfcheck, "compile_all", compiled.append)
    compile_for_gpu(24)
    packed = choose_kernels("cuda", "half", 1 << 24).pack(cupy.ones((3, 24), np.float32))
    assert compiled == [packed.layout]
