"""The approximate mode with its lists in shards: held by several workers, or streamed by one."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from distributed import Client, LocalCluster

from hnn_dist.bench.synthetic import Languages
from hnn_dist.cluster.connect import connect
from hnn_dist.cluster.resources import Resources
from hnn_dist.cluster.settings import ClusterOptions
from hnn_dist.io.stored.model_file import Side, write_sides
from hnn_dist.kernels.geometry import Geometry
from hnn_dist.retrieval.criteria import find_bias
from hnn_dist.retrieval.distances.layout import Layout, Workload
from hnn_dist.retrieval.engine import open_matrix
from hnn_dist.retrieval.ivf import self_check
from hnn_dist.retrieval.ivf.matrix import IvfMatrix
from hnn_dist.retrieval.matches import joined
from hnn_dist.settings import METHODS, Settings
from tests.oracles import centred, clouds

ROUGH = Settings(approximate=True, effort=0.1, tol=0.2, solver="sketch")
ROWS = np.array([900, 3, 77, 3, 1100])


@pytest.fixture(scope="module")
def sides():
    vectors = np.concatenate(list(Languages(3000, 24).bands(0)))
    return vectors[::2][:1200], vectors[1::2]


def opened(runtime, sides, settings, shards=1, held=True):
    layout = Layout(400, 0, held, held, False, True, 10**7, 0, shards)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(IvfMatrix, "choose_layout", staticmethod(lambda work: layout))
        return open_matrix(runtime, *sides, settings)


def outcome(matrix, on_step=lambda state: None):
    solution = find_bias(matrix, matrix.settings, on_step=on_step)
    bias = solution.bias
    every, some = (joined(matrix.search(bias, 3, rows=r)) for r in (None, ROWS))
    np.testing.assert_array_equal(some.indices, every.indices[ROWS])
    return bias, every, matrix.check(bias)["agreement"]


def assert_same(a, b):
    np.testing.assert_allclose(centred(a[0]), centred(b[0]), atol=2e-5)
    assert np.mean(a[1].indices == b[1].indices) > 0.999
    if a[1].probabilities is not None:
        np.testing.assert_allclose(a[1].probabilities, b[1].probabilities, atol=1e-3)
    assert a[2] == pytest.approx(b[2], abs=2e-3)


@pytest.mark.parametrize("method", METHODS)
def test_streamed_shards_do_not_change_the_result(runtime, sides, method):
    settings = replace(ROUGH, method=method)
    whole = outcome(opened(runtime, sides, settings))
    assert_same(whole, outcome(opened(runtime, sides, settings, 7, held=False)))


@pytest.mark.slow
@pytest.mark.parametrize("method", ["csls", "hnn"])
def test_shards_on_several_workers_do_not_change_the_result(runtime, three_workers, sides, method):
    settings = replace(ROUGH, method=method)
    whole = outcome(opened(runtime, sides, settings))
    assert_same(whole, outcome(opened(three_workers, sides, settings, 3)))


@pytest.mark.parametrize("shape", [(1, 1), (2, 300), (300, 35)])
def test_one_list_may_fill_many_shards(runtime, shape):
    x, y = (np.repeat(side[:1], len(side), axis=0) for side in clouds(*shape))
    matrix = opened(runtime, (x, y), ROUGH, 5, held=False)
    solution = find_bias(matrix, ROUGH)
    found = joined(matrix.search(solution.bias, 10))
    assert {len(set(row)) for row in found.indices.tolist()} == {min(10, shape[1])}
    np.testing.assert_allclose(found.probabilities, 1 / shape[1], rtol=1e-3)
    assert matrix.check(solution.bias)["agreement"] == 1


@pytest.mark.slow
def test_the_shard_of_a_lost_worker_is_rebuilt(runtime, sides):
    shape = {"n_workers": 2, "threads_per_worker": 1, "processes": False, "protocol": "tcp"}
    with (
        LocalCluster(**shape, host="127.0.0.1", dashboard_address="127.0.0.1:0") as cluster,
        Client(cluster, set_as_default=False) as client,
        connect(ClusterOptions(device="cpu"), client) as two,
    ):

        def lose_one(state):
            if state.passes == 2:
                cluster.sync(cluster.workers[1].close)

        found = outcome(opened(two, sides, ROUGH, 2), lose_one)
        assert len(client.nthreads()) == 1
    assert_same(found, outcome(opened(runtime, sides, ROUGH)))


def test_more_workers_hold_more_words():
    def layout(words, workers):
        cluster, settings = Resources("cpu", workers, 2, 2 * 10**9), Settings(approximate=True)
        work = Workload.of(cluster, (words, words, 300), Geometry(), settings)
        return IvfMatrix.choose_layout(work)

    assert layout(100_000, 8).shards == 1
    assert not layout(1_000_000, 1).holds_targets
    for words, workers in (1_000_000, 4), (2_000_000, 12):
        assert layout(words, workers).holds_targets
        assert workers % layout(words, workers).shards == 0


@pytest.mark.filterwarnings("ignore::hnn_dist.ConvergenceWarning")
@pytest.mark.parametrize(("workers", "megabytes"), [(1, 22), (3, 22)])
@pytest.mark.slow
def test_a_worker_stays_within_its_budget(
    runtime, three_workers, tmp_path, monkeypatch, workers, megabytes
):
    cluster = runtime if workers == 1 else three_workers
    x, y = clouds(400, 4000, d=800)
    stored = write_sides(tmp_path / "vectors.h5", Side([], x, {}), Side([], y, {}))
    monkeypatch.setattr(self_check, "TARGETS", 200)
    monkeypatch.setattr(cluster, "memory", megabytes * 10**6)
    matrix = open_matrix(
        cluster, *stored, replace(ROUGH, solver="auto", precision="half", max_passes=2)
    )
    assert matrix.layout.shards > 1
    assert matrix.layout.holds_targets == (workers > 1)
    matrix.compile()
    tiny = open_matrix(cluster, x[:40], y[:80], matrix.settings)  # what is imported is not counted
    first = find_bias(tiny, tiny.settings)
    tiny.check(first.bias)
    cluster.client.run(tracemalloc.start)
    try:
        solution = find_bias(matrix, matrix.settings)
        joined(matrix.search(solution.bias, 10))
        matrix.check(solution.bias)
    finally:
        # A function of this module would make the workers import it, under the trace.
        peaks = [peak for _, peak in cluster.client.run(tracemalloc.get_traced_memory).values()]
        cluster.client.run(tracemalloc.stop)
    assert max(peaks) <= matrix.layout.peak_bytes <= megabytes * 10**6
