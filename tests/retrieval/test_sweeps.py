"""The sketch solver reads all pairs once a pass, and its last pass is the search."""

from dataclasses import replace

import numpy as np
import pytest

from hnn_dist import ConvergenceWarning
from hnn_dist.cluster.communicator import CommunicatorError
from hnn_dist.kernels.cpu.fused import FusedKernels
from hnn_dist.retrieval.criteria import find_bias
from hnn_dist.retrieval.distances.sketch import DistributedSketch
from hnn_dist.retrieval.engine import open_matrix
from hnn_dist.retrieval.matches import joined
from hnn_dist.settings import Settings
from tests import oracles

X, Y = oracles.clouds(1100, 1000, d=30)
D = oracles.distances(X, Y)
SETTINGS = Settings(epsilon=0.05)


@pytest.fixture
def calls(monkeypatch):
    """The precision and the rows of each call of a kernel that reads all targets."""
    made = []

    def count(name):
        kernel = getattr(FusedKernels, name)

        def counted(self, rows, *more, **options):
            made.append((self.precision, len(rows)))
            return kernel(self, rows, *more, **options)

        monkeypatch.setattr(FusedKernels, name, counted)

    count("sweep")
    count("_scan")
    return made


@pytest.fixture
def guessing(monkeypatch):
    """Kernels that, as on a GPU, must be told the rows' sums."""
    monkeypatch.setattr(FusedKernels, "normalises", False)


def test_the_search_shares_the_last_sweep_and_gives_what_its_own_would(runtime, calls):
    matrix = open_matrix(runtime, X, Y, SETTINGS)
    solution = find_bias(matrix, SETTINGS)
    shared = joined(matrix.search(solution.bias, 10))
    assert solution.solver == "sketch"
    assert matrix.sweeps == solution.passes == sum(rows for _, rows in calls) / len(X) <= 5
    alone = joined(matrix.search(solution.bias, 10, rows=np.arange(len(X))))
    assert matrix.sweeps == solution.passes + 1
    for name in "rows", "indices", "scores", "probabilities":
        np.testing.assert_array_equal(getattr(shared, name), getattr(alone, name))
    longer = joined(matrix.search(solution.bias, 12))
    assert longer.indices.shape == (len(X), 12)
    unbiased = joined(matrix.search(np.zeros(len(Y)), 1))
    np.testing.assert_array_equal(unbiased.indices[:, 0], D.argmin(axis=1))


@pytest.mark.parametrize("balance", [1.0, 0.7])
def test_guessed_row_sums_cost_one_sweep_and_never_understate_the_error(runtime, guessing, balance):
    settings = replace(SETTINGS, balance=balance)
    matrix = open_matrix(runtime, X, Y, settings)
    solution = find_bias(matrix, settings)
    true_error = oracles.marginal_error(D, solution.bias, settings.epsilon, balance)
    assert true_error <= solution.marginal_error <= min(3 * true_error, settings.tol)
    found = joined(matrix.search(solution.bias, 3))
    assert matrix.sweeps == solution.passes + 1 <= 7
    plan = oracles.plan(D, solution.bias, settings.epsilon)
    np.testing.assert_allclose(found.probabilities, -np.sort(-plan)[:, :3], rtol=1e-4)


def test_a_wild_guess_is_noticed_and_made_good(runtime, guessing, monkeypatch):
    log_normalizers = DistributedSketch.log_normalizers
    monkeypatch.setattr(
        DistributedSketch,
        "log_normalizers",
        lambda *a: [part - 200 for part in log_normalizers(*a)],
    )
    matrix = open_matrix(runtime, X[:200], Y[:200], replace(SETTINGS, solver="sketch"))
    solution = find_bias(matrix, matrix.settings)
    assert oracles.marginal_error(D[:200, :200], solution.bias, 0.05) < SETTINGS.tol
    assert matrix.sweeps == 3 * solution.passes - 1


def test_an_unconverged_error_is_the_true_one_under_guesses_too(runtime, guessing):
    settings = replace(SETTINGS, max_passes=2)
    with pytest.warns(ConvergenceWarning):
        solution = find_bias(open_matrix(runtime, X, Y, settings), settings)
    true_error = oracles.marginal_error(D, solution.bias, settings.epsilon)
    assert solution.marginal_error == pytest.approx(true_error, rel=1e-3)


@pytest.mark.parametrize(("stated", "first"), [("auto", "half"), ("single", "single")])
def test_early_passes_are_in_half_precision_unless_one_is_stated(runtime, calls, stated, first):
    x, y = oracles.clouds(2100, 500, d=30)
    settings = replace(SETTINGS, tol=1e-4, keep_tiles="never", precision=stated)
    solution = find_bias(open_matrix(runtime, x, y, settings), settings)
    assert (calls[0][0], calls[-1][0]) == (first, "single")
    true_error = oracles.marginal_error(oracles.distances(x, y), solution.bias, settings.epsilon)
    assert solution.marginal_error == pytest.approx(true_error, abs=2e-6)


def test_a_step_is_repeated_after_a_lost_worker(runtime, monkeypatch):
    expected = find_bias(open_matrix(runtime, X, Y, SETTINGS), SETTINGS).bias
    run_collective, failures = runtime.run_collective, [CommunicatorError("a rank was lost")]

    def failing(*arguments, **options):
        if failures:
            raise failures.pop()
        return run_collective(*arguments, **options)

    monkeypatch.setattr(runtime, "run_collective", failing)
    found = find_bias(open_matrix(runtime, X, Y, SETTINGS), SETTINGS).bias
    np.testing.assert_array_equal(found, expected)
    assert not failures
