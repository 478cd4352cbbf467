"""Partial transport, against the dense iteration that defines it."""

from dataclasses import replace

import numpy as np
import pytest

from hnn_dist.retrieval.criteria import find_bias
from hnn_dist.retrieval.engine import choose_dustbin_cost, open_matrix
from hnn_dist.retrieval.matches import joined
from hnn_dist.settings import Settings
from tests import oracles
from tests.oracles import clouds, partial_plan

EPSILON, DUSTBIN_COST = 0.05, 0.3


def with_plan_entries(found, dustbin_cost, epsilon):
    """A search's probabilities sum to 1 over the targets. Put the dustbin into that sum."""
    kernel = np.exp(found.scores.astype(float) / epsilon)
    row_sums = kernel[:, :1] / found.probabilities[:, :1]
    return replace(found, probabilities=kernel / (row_sums + np.exp(-dustbin_cost / epsilon)))


def solved(runtime, x, y, dustbin_cost=DUSTBIN_COST, **settings):
    settings = Settings(**{"epsilon": EPSILON, "tol": 1e-5} | settings)
    matrix = open_matrix(runtime, x, y, settings).with_dustbin(dustbin_cost)
    solution = find_bias(matrix, settings)
    found = joined(matrix.search(solution.bias, 10))
    return solution.bias, with_plan_entries(found, dustbin_cost, settings.epsilon)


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
    plan = partial_plan(oracles.distances(x, y), DUSTBIN_COST, EPSILON, settings.get("balance", 1))
    assert 0.1 < plan.sum() / len(x) < 0.9
    assert_is_the_plan(solved(runtime, x, y, **settings)[1], plan)


def test_squared_distances_have_a_dustbin_too(runtime):
    x, y = clouds(80, 70)
    found = solved(runtime, x, y, dustbin_cost=9.0, metric="sqeuclidean", epsilon=1.5)[1]
    assert_is_the_plan(found, partial_plan(oracles.distances(x, y, "sqeuclidean"), 9.0, 1.5))


@pytest.mark.slow
def test_guessed_row_sums_give_the_same_plan_in_one_sweep_a_pass(runtime, monkeypatch):
    monkeypatch.setattr("hnn_dist.kernels.cpu.fused.FusedKernels.normalises", False)
    x, y = clouds(1100, 1000, d=30)
    settings = Settings(epsilon=EPSILON)
    matrix = open_matrix(runtime, x, y, settings).with_dustbin(DUSTBIN_COST)
    solution = find_bias(matrix, settings)
    assert (solution.solver, solution.converged) == ("sketch", True)
    assert matrix.sweeps == solution.passes + 1 <= 7
    found = joined(matrix.search(solution.bias, 3))
    plan = partial_plan(oracles.distances(x, y), DUSTBIN_COST, EPSILON)
    entries = with_plan_entries(found, DUSTBIN_COST, EPSILON).probabilities
    np.testing.assert_allclose(entries, np.take_along_axis(plan, found.indices, 1), atol=3e-3)


@pytest.mark.parametrize(
    "changes", [{"solver": "sketch"}, {"solver": "primal"}, {"approximate": True}]
)
def test_a_dustbin_leaves_the_first_matrix_as_it_was(runtime, changes):
    settings = Settings(epsilon=EPSILON, **changes)
    matrix = open_matrix(runtime, *clouds(90, 100), settings)
    before = find_bias(matrix, settings).bias
    partial = find_bias(matrix.with_dustbin(DUSTBIN_COST), settings).bias
    assert matrix.dustbin_cost is None
    assert not np.allclose(partial, before, atol=0.01)
    np.testing.assert_array_equal(find_bias(matrix, settings).bias, before)


def test_the_chosen_cost_is_the_lower_quartile_of_the_second_nearest_distances(runtime):
    x, y = clouds(90, 100)
    second = np.sort(oracles.distances(x, y))[:, 1]
    cost = choose_dustbin_cost(open_matrix(runtime, x, y, Settings()))
    assert cost == pytest.approx(np.quantile(second, 0.25), abs=1e-3)
