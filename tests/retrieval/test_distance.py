import tracemalloc
from contextlib import contextmanager
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import logsumexp

from hnn_dist import InputError
from hnn_dist.io.stored.model_file import Side, write_sides
from hnn_dist.retrieval.criteria import find_bias
from hnn_dist.retrieval.distances.layout import Layout
from hnn_dist.retrieval.engine import open_matrix
from hnn_dist.retrieval.exact.matrix import ExactMatrix
from hnn_dist.retrieval.matches import joined
from hnn_dist.retrieval.solvers.hnn import solver_for
from hnn_dist.settings import METHODS, Settings
from tests import oracles
from tests.oracles import centred, clouds


@contextmanager
def patched(target, name, value):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(target, name, value)
        yield


def stored(folder, x, y):
    return write_sides(folder / "vectors.h5", Side([], x, {}), Side([], y, {}))


@settings(max_examples=30, deadline=None, derandomize=True, database=None)
@given(
    shape=st.tuples(st.integers(1, 150), st.integers(1, 600), st.integers(2, 20)),
    block_rows=st.integers(16, 160),
    chunk_rows=st.integers(40, 600),
    holding=st.sampled_from(["tiles", "both", "targets", "nothing"]),
    workspace=st.sampled_from([0, 10**5, 10**8]),
    metric=st.sampled_from(["cosine", "sqeuclidean"]),
    precision=st.sampled_from(["half", "single", "double"]),
)
def test_no_layout_changes_a_reduction(
    runtime, shape, block_rows, chunk_rows, holding, workspace, metric, precision
):
    x, y = clouds(*shape)
    d, epsilon = oracles.distances(x, y, metric), 0.2 if metric == "cosine" else 10.0
    held = holding in ("tiles", "both"), holding != "nothing", holding == "tiles"
    layout = Layout(block_rows, chunk_rows, *held, False, workspace, 0)
    chosen = Settings(metric=metric, epsilon=epsilon, precision=precision, tol=1.0)
    with patched(ExactMatrix, "choose_layout", staticmethod(lambda work: layout)):
        matrix = open_matrix(runtime, x, y, chosen)
    bias = epsilon * np.random.default_rng(0).normal(size=len(y))
    close = {"atol": 1e-3 if precision == "half" else 2e-5}

    expected = np.log(oracles.plan(d, bias, epsilon).mean(axis=0))
    np.testing.assert_allclose(matrix.log_marginal(bias, epsilon), expected, **close)
    np.testing.assert_allclose(matrix.column_log_sums(epsilon), logsumexp(-d / epsilon, 0), **close)
    np.testing.assert_allclose(matrix.column_nearest(3), np.sort(d, 0)[:3].mean(0), atol=3e-5)
    found = joined(matrix.search(bias, 5))
    np.testing.assert_array_equal(found.rows, np.arange(len(x)))
    np.testing.assert_allclose(found.scores, -np.sort(d - bias)[:, :5], atol=3e-5)
    entries = np.take_along_axis(oracles.plan(d, bias, epsilon), found.indices, 1)
    np.testing.assert_allclose(found.probabilities, entries, **close)


@pytest.mark.parametrize("solver", ["anderson", "sketch"])
@pytest.mark.slow
def test_three_workers_give_what_one_gives(runtime, three_workers, tmp_path, solver):
    x, y = stored(tmp_path, *clouds(2300, 1500, d=20))
    chosen = Settings(solver=solver, epsilon=0.05)
    results = []
    for cluster in (runtime, three_workers):
        matrix = open_matrix(cluster, x, y, chosen)
        assert matrix.describe()["blocks"] == cluster.slots
        solution = find_bias(matrix, chosen)
        results.append((solution.bias, joined(matrix.search(solution.bias, 3)).indices))
    np.testing.assert_allclose(centred(results[0][0]), centred(results[1][0]), atol=1e-6)
    np.testing.assert_array_equal(results[0][1][:, 0], results[1][1][:, 0])


@pytest.mark.parametrize(
    ("method", "megabytes"),
    [("isf", 3), ("hnn", 3), ("csls", 6), *product(METHODS[1:], [8, 20, 100])],
)
@pytest.mark.slow
def test_a_worker_stays_within_its_budget(runtime, tmp_path, megabytes, method):
    x, y = stored(tmp_path, *clouds(1500, 2500, d=200))
    chosen = Settings(method=method, epsilon=0.1, precision="half", tol=0.01)
    with patched(runtime, "memory", megabytes * 10**6):
        matrix = open_matrix(runtime, x, y, chosen)
    roomy = open_matrix(runtime, x, y, chosen)
    roomy.compile()
    same_solver = replace(chosen, solver=solver_for(chosen, matrix.layout.default_solver))
    expected = find_bias(roomy, same_solver).bias
    tracemalloc.start()
    try:
        bias = find_bias(matrix, chosen).bias
        assert sum(len(block.rows) for block in matrix.search(bias, 10)) == 1500
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    # The trace also sees the driver and the scheduler, which share this process.
    assert peak <= matrix.layout.peak_bytes + 10**6
    assert matrix.layout.peak_bytes <= megabytes * 10**6
    assert matrix.layout.keeps_tiles == (method == "hnn" and megabytes == 100)
    np.testing.assert_allclose(centred(bias), centred(expected), atol=1e-5)


@pytest.mark.parametrize(
    ("memory", "solver", "message"),
    [(10**4, "auto", "too small.*at least"), (2 * 10**7, "primal", "whole 2,000 x 2,000 plan")],
)
def test_a_budget_too_small_is_refused(runtime, memory, solver, message):
    with patched(runtime, "memory", memory), pytest.raises(InputError, match=message):
        open_matrix(runtime, *clouds(2000, 2000), Settings(solver=solver))


@pytest.mark.parametrize(
    ("changes", "precision"),
    [
        ({}, "half"),
        ({"epsilon": 1e-3}, "single"),
        ({"tol": 1e-4}, "single"),
        ({"tol": 1e-7}, "double"),
        ({"metric": "sqeuclidean", "epsilon": 0.1}, "single"),
        ({"method": "csls", "epsilon": 1e-3}, "half"),
    ],
)
def test_precision_resolves_epsilon_and_tolerance(runtime, changes, precision):
    matrix = open_matrix(runtime, *clouds(4000, 4000), Settings(**changes))
    assert matrix.precision == precision


def test_half_precision_ranks_near_duplicates_exactly(runtime):
    rng = np.random.default_rng(0)
    x, y = ((1 + 0.004 * rng.normal(size=(count, 6))).astype(np.float32) for count in (20, 400))
    matrix = open_matrix(runtime, x, y, Settings(method="nn", precision="half"))
    found = joined(matrix.search(np.zeros(400), 1))
    d = oracles.distances(x, y)
    np.testing.assert_allclose(np.take_along_axis(d, found.indices, 1)[:, 0], d.min(1), atol=4e-7)


def test_squared_distances_far_from_the_origin(runtime):
    x, y = (side + 1000 for side in clouds(40, 50))
    matrix = open_matrix(runtime, x, y, Settings(method="nn", metric="sqeuclidean"))
    found = joined(matrix.search(np.zeros(50), 2, rows=np.array([7, 3])))
    expected = -np.sort(oracles.distances(x, y, "sqeuclidean")[[7, 3]])[:, :2]
    np.testing.assert_allclose(found.scores, expected, rtol=1e-4)


def test_derived_matrices_share_the_placed_vectors(runtime, monkeypatch):
    x, y = clouds(60, 70)
    matrix = open_matrix(runtime, x, y, Settings())
    matrix.place()
    monkeypatch.delattr("hnn_dist.retrieval.distances.matrix.for_task")  # nothing can be loaded now
    other = matrix.under(replace(matrix.settings, method="csls"))
    expected = oracles.bias(oracles.distances(x, y), "csls", 0)
    np.testing.assert_allclose(find_bias(other, other.settings).bias, expected, atol=1e-6)
