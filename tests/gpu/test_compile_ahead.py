"""GPUs compile while the job reads, and keep their one slot free meanwhile."""

from threading import Event

import numpy as np

from hnn_dist.cluster.context import Context
from hnn_dist.cluster.settings import ClusterOptions
from hnn_dist.kernels.gpu import selfcheck
from hnn_dist.kernels.select import choose_kernels, compile_for_gpu
from hnn_dist.retrieval import compiling, inputs

STARTED, MAY_END, DIMENSIONS = Event(), Event(), []


def slow_compiler(dimension):
    DIMENSIONS.append(dimension)
    STARTED.set()
    MAY_END.wait(60)


def test_compiling_starts_before_the_target_is_read_and_holds_up_no_task(monkeypatch):
    def load_side(context, side, *arguments, original=inputs.load_side):
        assert side == "source" or STARTED.wait(30)
        return original(context, side, *arguments)

    monkeypatch.setattr(inputs, "load_side", load_side)
    monkeypatch.setattr(compiling, "compile_for_gpu", slow_compiler)
    options = inputs.FitOptions(cluster=ClusterOptions(threads=1, device="cpu"))
    with Context("fit", options) as context:
        runtime = context.connect(options.cluster)
        runtime.device, side = "cuda", np.ones((4000, 5))
        inputs.load_inputs(context, options, side, side, on_cluster=True)
        assert runtime.submit(abs, -1).result(timeout=30) == 1
        MAY_END.set()
    assert DIMENSIONS == [5]


def test_what_is_compiled_ahead_is_what_a_pass_uses(cupy, monkeypatch):
    compiled = []
    monkeypatch.setattr(selfcheck, "compile_all", compiled.append)
    compile_for_gpu(24)
    packed = choose_kernels("cuda", "half", 1 << 24).pack(cupy.ones((3, 24), np.float32))
    assert compiled == [packed.layout]
