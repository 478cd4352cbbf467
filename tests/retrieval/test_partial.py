"""Partial transport, against the dense iteration that defines it."""

import numpy as np
import pytest

from hnn_dist.retrieval import partial
from hnn_dist.retrieval.criteria import find_bias
from hnn_dist.retrieval.exact.matrix import DistanceMatrix
from hnn_dist.retrieval.ivf.matrix import open_matrix
from hnn_dist.retrieval.matches import joined
from hnn_dist.settings import Settings
from tests import oracles
from tests.oracles import clouds, partial_plan

EPSILON, WAY_OUT = 0.05, 0.3


def solved(runtime, x, y, dustbin_cost=WAY_OUT, **settings):
    settings = Settings(**{"epsilon": EPSILON, "tol": 1e-5} | settings)
    matrix = open_matrix(runtime, x, y, settings)
    matrix.dustbin_cost = dustbin_cost
    solution = find_bias(matrix, settings)
    found = joined(matrix.search(solution.bias, 10, candidates=solution.candidates))
    return solution.bias, partial.Cutoff(dustbin_cost).in_plan(found, settings.epsilon)


def assert_is_the_plan(found, plan, atol=1e-3):
    np.testing.assert_array_equal(found.indices[:, 0], plan.argmax(axis=1))
    expected = np.take_along_axis(plan, found.indices, 1)
    np.testing.assert_allclose(found.probabilities, expected, atol=atol)


@pytest.mark.parametrize("shape", [(90, 130), (130, 60)])
@pytest.mark.parametrize(
    "settings",
    [
        *({"solver": each} for each in ("sketch", "anderson", "sinkhorn", "primal")),
        {"solver": "gradient", "max_passes": 3000},
        {"approximate": True},
        {"balance": 0.7},
    ],
    ids=str,
)
def test_every_solver_finds_the_partial_plan(runtime, settings, shape):
    x, y = clouds(*shape)
    plan = partial_plan(oracles.distances(x, y), WAY_OUT, EPSILON, settings.get("balance", 1))
    assert 0.1 < plan.sum() / len(x) < 0.9
    assert_is_the_plan(solved(runtime, x, y, **settings)[1], plan)


def test_squared_distances_have_a_way_out_too(runtime):
    x, y = clouds(80, 70)
    found = solved(runtime, x, y, dustbin_cost=9.0, metric="sqeuclidean", epsilon=1.5)[1]
    assert_is_the_plan(found, partial_plan(oracles.distances(x, y, "sqeuclidean"), 9.0, 1.5))


def test_guessed_row_sums_give_the_same_plan_in_one_sweep_a_pass(runtime, monkeypatch):
    monkeypatch.setattr("hnn_dist.kernels.cpu.fused.FusedKernels.normalises", False)
    x, y = clouds(1100, 1000, d=30)
    settings = Settings(epsilon=EPSILON)
    matrix = DistanceMatrix(runtime, x, y, settings)
    matrix.dustbin_cost = WAY_OUT
    solution = find_bias(matrix, settings)
    assert (solution.solver, solution.converged) == ("sketch", True)
    assert matrix.sweeps == solution.passes + 1 <= 7
    found = joined(matrix.search(solution.bias, 3, candidates=solution.candidates))
    plan = partial_plan(oracles.distances(x, y), WAY_OUT, EPSILON)
    entries = partial.Cutoff(WAY_OUT).in_plan(found, EPSILON).probabilities
    np.testing.assert_allclose(entries, np.take_along_axis(plan, found.indices, 1), atol=3e-3)


def test_matching_again_on_the_lists_is_near_a_whole_solve(runtime):
    x, y = clouds(90, 100)
    d, (bias, found) = oracles.distances(x, y), solved(runtime, x, y)
    struck = np.zeros(found.indices.shape, bool)
    struck[::2, 0] = True
    d[np.arange(0, 90, 2), found.indices[::2, 0]] = np.inf
    again = partial.rematched(found, struck, bias, EPSILON)
    best = partial_plan(d, WAY_OUT, EPSILON).max(axis=1)
    np.testing.assert_allclose(again.probabilities[:, 0], best, atol=0.02)
