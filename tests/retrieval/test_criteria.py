from dataclasses import replace

import numpy as np
import ot
import pytest

from hnn_dist import ConvergenceWarning
from hnn_dist.retrieval.criteria import find_bias
from hnn_dist.retrieval.engine import open_matrix
from hnn_dist.retrieval.matches import joined
from hnn_dist.settings import METHODS, Settings
from tests import oracles
from tests.oracles import centred, clouds

SOLVERS = ("sketch", "anderson", "sinkhorn", "gradient", "primal")


def solved(runtime, x, y, **settings):
    settings = Settings(**settings)
    return find_bias(open_matrix(runtime, x, y, settings), settings)


@pytest.mark.parametrize(("metric", "epsilon"), [("cosine", 0.1), ("sqeuclidean", 3.0)])
@pytest.mark.parametrize("method", METHODS)
def test_every_method_matches_dense_float64(runtime, method, metric, epsilon):
    x, y = clouds(83, 61)
    d = oracles.distances(x, y, metric)
    settings = Settings(method=method, metric=metric, epsilon=epsilon, tol=2e-5)
    distances = open_matrix(runtime, x, y, settings)
    bias = find_bias(distances, settings).bias
    expected = oracles.bias(d, method, epsilon)
    shift = (bias - expected).mean() if method == "hnn" else 0
    np.testing.assert_allclose(bias - shift, expected, atol=1e-3 * epsilon)

    found = joined(distances.search(bias, 4))
    np.testing.assert_array_equal(found.indices, np.argsort(d - bias)[:, :4])
    np.testing.assert_allclose(
        found.scores, np.take_along_axis(bias - d, found.indices, 1), atol=1e-4
    )
    if settings.has_plan:
        entries = np.take_along_axis(oracles.plan(d, bias, epsilon), found.indices, 1)
        np.testing.assert_allclose(found.probabilities, entries, rtol=1e-4)
    else:
        assert found.probabilities is None


@pytest.mark.parametrize("balance", [1.0, 0.7])
@pytest.mark.parametrize("solver", SOLVERS)
def test_solvers_agree_and_report_the_true_error(runtime, solver, balance):
    x, y = clouds(90, 130)
    d = oracles.distances(x, y)
    solution = solved(runtime, x, y, solver=solver, epsilon=0.1, balance=balance, tol=1e-4)
    assert (solution.converged, solution.solver) == (True, solver)
    true_error = oracles.marginal_error(d, solution.bias, 0.1, balance)
    assert solution.marginal_error == pytest.approx(true_error, abs=2e-6)
    expected = oracles.bias(d, "hnn", 0.1, balance)
    np.testing.assert_allclose(centred(solution.bias), centred(expected), atol=3e-4)


def test_the_plan_is_pots_with_any_marginals(runtime):
    x, y = clouds(70, 45)
    d = oracles.distances(x, y)
    a, b = np.linspace(1, 4, 70), np.linspace(5, 1, 45)
    settings = Settings(epsilon=0.05, tol=1e-8)
    distances = open_matrix(runtime, x, y, settings, source_weights=a)
    assert distances.precision == "double"
    bias = find_bias(distances, settings, target_weights=b).bias
    expected = ot.sinkhorn(a / a.sum(), b / b.sum(), d, 0.05, stopThr=1e-13, numItermax=10**5)
    np.testing.assert_allclose(
        (a / a.sum())[:, None] * oracles.plan(d, bias, 0.05), expected, atol=1e-8
    )


def test_balance_is_pots_semi_relaxed_transport(runtime):
    x, y = clouds(40, 55)
    d, t, epsilon = oracles.distances(x, y), 0.8, 0.1
    bias = solved(runtime, x, y, epsilon=epsilon, balance=t, tol=1e-7).bias
    relaxed = (np.inf, epsilon * t / (1 - t))
    expected = ot.sinkhorn_unbalanced(ot.unif(40), ot.unif(55), d, epsilon, relaxed, stopThr=1e-12)
    np.testing.assert_allclose(oracles.plan(d, bias, epsilon) / 40, expected, atol=1e-7)


@pytest.mark.parametrize("solver", ["sinkhorn", "primal"])
def test_isf_is_the_first_sinkhorn_step(runtime, solver):
    x, y = clouds(50, 60)
    with pytest.warns(ConvergenceWarning, match="has not converged.*after 2 passes"):
        first = solved(runtime, x, y, solver=solver, max_passes=2)
    assert not first.converged
    np.testing.assert_allclose(first.bias, solved(runtime, x, y, method="isf").bias, atol=1e-6)


@pytest.mark.parametrize("solver", ["anderson", "sketch"])
@pytest.mark.parametrize("shape", [(60, 90), (90, 40)])
def test_stable_at_a_tiny_epsilon(runtime, solver, shape):
    x, y = clouds(*shape)
    solution = solved(runtime, x, y, solver=solver, epsilon=1e-3)
    assert solution.converged
    assert oracles.marginal_error(oracles.distances(x, y), solution.bias, 1e-3) < 1.1e-3


@pytest.mark.parametrize("solver", SOLVERS)
def test_an_unconverged_result_is_finite_and_honest(runtime, solver):
    x, y = clouds(60, 90)
    with pytest.warns(ConvergenceWarning):
        solution = solved(runtime, x, y, solver=solver, epsilon=1e-3, max_passes=4)
    true_error = oracles.marginal_error(oracles.distances(x, y), solution.bias, 1e-3)
    assert (solution.passes, solution.converged) == (4, False)
    assert solution.marginal_error == pytest.approx(true_error, abs=1e-3)


def test_acceleration_saves_passes(runtime):
    x, y = clouds(400, 400, d=30)
    sketch, anderson, plain = (
        solved(runtime, x, y, solver=s, epsilon=0.02).passes for s in SOLVERS[:3]
    )
    assert sketch < anderson < plain


@pytest.mark.parametrize("solver", SOLVERS[:3])
def test_a_resumed_solve_repeats_no_pass(runtime, solver):
    x, y = clouds(80, 80)
    settings = Settings(solver=solver, epsilon=0.05)
    distances = open_matrix(runtime, x, y, settings)
    states, later = [], []
    whole = find_bias(distances, settings, on_step=states.append)
    resumed = find_bias(distances, settings, start=states[2], on_step=later.append)
    np.testing.assert_array_equal(resumed.bias, whole.bias)
    assert [state.passes for state in later] == list(range(states[2].passes + 1, whole.passes + 1))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("shape", [(1, 1), (1, 3), (3, 1)])
def test_fewer_words_than_k(runtime, method, shape):
    x, y = clouds(*shape)
    settings = replace(Settings(), method=method)
    distances = open_matrix(runtime, x, y, settings)
    found = joined(distances.search(find_bias(distances, settings).bias, 10))
    assert found.indices.shape == shape
    assert np.isfinite(found.scores).all()
