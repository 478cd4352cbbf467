"""Where ``auto`` takes eight bits, the true error meets ``tol`` and the ranks are float32's."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import softmax

from hnn_dist.bench.synthetic import Languages
from hnn_dist.kernels.cpu import dots
from hnn_dist.kernels.cpu.fused import FusedKernels
from hnn_dist.kernels.geometry import unit
from hnn_dist.retrieval.criteria import find_bias
from hnn_dist.retrieval.distances import layout
from hnn_dist.retrieval.engine import open_matrix
from hnn_dist.retrieval.exact import layout as exact_layout
from hnn_dist.retrieval.matches import joined
from hnn_dist.retrieval.solvers import hnn
from hnn_dist.settings import Settings
from tests import oracles

WORDS = unit(np.concatenate(list(Languages(3600, 256).bands(0))))
X, Y = WORDS[:2400], WORDS[2400:]
D = oracles.distances(X, Y)
SETTINGS = Settings(epsilon=0.04)


@pytest.fixture(autouse=True)
def as_if_large(monkeypatch):
    monkeypatch.setattr(dots, "INT8", dots.INT8 or dots.SDOT)  # else it would not be chosen
    monkeypatch.setattr(layout, "PAIRS_FOR_HALF", 0)
    monkeypatch.setattr(exact_layout, "_PAIRS_FOR_INT8", 0)
    monkeypatch.setattr(hnn, "_PAIRS_FOR_START", 0)


@pytest.fixture
def swept(monkeypatch):
    """The precision of each sweep, or "kept" where it read kept tiles."""
    made, sweep = [], FusedKernels.sweep

    def recorded(self, *arguments, kept=None, **options):
        made.append(self.precision if kept is None else "kept")
        return sweep(self, *arguments, kept=kept, **options)

    monkeypatch.setattr(FusedKernels, "sweep", recorded)
    return made


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"balance": 0.7},
        {"tol": 1e-5},
        {"tol": 4e-3},
        {"solver": "anderson"},
        {"metric": "sqeuclidean"},
    ],
    ids=str,
)
def test_early_passes_are_in_int8_and_the_error_is_the_true_one(runtime, swept, changes):
    settings = replace(SETTINGS, keep_tiles="never", **changes)
    d = oracles.distances(X, Y, settings.metric)
    matrix = open_matrix(runtime, X, Y, settings)
    solution = find_bias(matrix, settings)
    assert "int8" in swept
    assert matrix.precision != "int8"
    assert swept[-1] == ("int8" if settings.tol > 1e-3 else matrix.precision)
    true_error = oracles.marginal_error(d, solution.bias, settings.epsilon, settings.balance)
    assert true_error <= settings.tol
    assert solution.marginal_error == pytest.approx(true_error, abs=settings.tol / 4)
    found, scores = joined(matrix.search(solution.bias, 10)), solution.bias - d
    np.testing.assert_allclose(found.scores, -np.sort(-scores)[:, :10], atol=2e-6)
    plan = softmax(scores / settings.epsilon, axis=1)
    np.testing.assert_allclose(found.probabilities[:, 0], plan.max(axis=1), rtol=3e-3)


def test_a_solve_ends_even_if_int8_errs_far_more_than_expected(runtime, monkeypatch):
    monkeypatch.setattr(exact_layout, "_INT8_ERROR", 1e-6)
    monkeypatch.setattr(exact_layout, "_PAIRS_AN_ENTRY", 10**6)
    monkeypatch.setattr(exact_layout, "_COARSE", 0)
    settings = replace(SETTINGS, keep_tiles="never", tol=1e-4)
    solution = find_bias(open_matrix(runtime, X, Y, settings), settings)
    assert oracles.marginal_error(D, solution.bias, settings.epsilon) <= settings.tol
    assert solution.passes < 12


def test_tiles_are_kept_only_once_a_solve_has_proved_long(runtime, swept, monkeypatch):
    find_bias(open_matrix(runtime, X, Y, SETTINGS), SETTINGS)
    assert "kept" not in swept
    monkeypatch.setattr(exact_layout, "_PASSES_FOR_TILES", 2)
    bias = find_bias(open_matrix(runtime, X, Y, SETTINGS), SETTINGS).bias
    assert swept[-1] == "kept"
    assert oracles.marginal_error(D, bias, SETTINGS.epsilon) <= SETTINGS.tol


@pytest.mark.parametrize("approximate", [False, True])
@pytest.mark.parametrize("method", ["nn", "csls"])
def test_a_search_in_int8_ranks_as_float32_does(runtime, method, approximate):
    rng = np.random.default_rng(0)
    crowds = (
        Y[:10].repeat(30, axis=0),
        Y[10:20].repeat(30, axis=0) + rng.normal(0, 1e-3, (300, 256)),
    )
    y, found = np.vstack([Y, *crowds]).astype(np.float32), {}
    for precision in "auto", "single":
        settings = Settings(method=method, approximate=approximate, precision=precision)
        matrix = open_matrix(runtime, X, y, settings)
        found[matrix.precision] = joined(matrix.search(find_bias(matrix, settings).bias, 10))
    np.testing.assert_allclose(found["int8"].scores, found["single"].scores, atol=3e-7)
    assert (found["int8"].indices == found["single"].indices).mean() > 0.999


@pytest.mark.parametrize(
    ("x", "y", "changes"),
    [
        (X[:, :8], Y[:, :8], {"method": "nn"}),
        (X, np.vstack([Y, 100 * Y[:1]]), {"method": "nn", "metric": "sqeuclidean"}),
        (X, Y[:5].repeat(240, axis=0) + 1e-3 * Y, {"method": "nn"}),
        (X, Y, {"epsilon": 0.002, "max_passes": 2}),
        (X, Y, {"precision": "half", "max_passes": 2}),
    ],
    ids=["few dimensions", "an outlier", "tight clusters", "a tiny epsilon", "a stated precision"],
)
@pytest.mark.filterwarnings("ignore::hnn_dist.ConvergenceWarning")
def test_int8_is_left_out_where_it_does_not_resolve_the_data(runtime, swept, x, y, changes):
    settings = replace(SETTINGS, keep_tiles="never", **changes)
    matrix = open_matrix(runtime, x, y, settings)
    find_bias(matrix, settings)
    assert "int8" not in (matrix.precision, *swept)


def test_with_no_int8_product_only_long_vectors_keep_their_tiles_at_once(runtime, monkeypatch):
    monkeypatch.setattr(dots, "INT8", None)
    assert open_matrix(runtime, X, Y, Settings(method="nn")).precision == "half"
    assert open_matrix(runtime, X, Y, SETTINGS).layout.tiles_from > 0
    matrix = open_matrix(runtime, np.tile(X, 2), np.tile(Y, 2), SETTINGS)
    assert (matrix.layout.keeps_tiles, matrix.layout.tiles_from) == (True, 0)


def test_samples_give_a_better_start_unless_each_target_has_one_source(runtime):
    def start(x, y, settings):
        states = []
        hnn.solve(open_matrix(runtime, x, y, settings), settings, on_step=states.append)
        return states[0].bias

    errors = [
        oracles.marginal_error(D, b, 0.08) for b in (start(X, Y, Settings(epsilon=0.08)), 0 * D[0])
    ]
    assert errors[0] < 0.6 * errors[1]
    assert not start(Y + 0.01 * X[:1200], Y, SETTINGS).any()
