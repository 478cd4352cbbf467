"""Awkward numbers, against dense float64."""

import numpy as np
import pytest
from scipy.special import softmax

import hnn_dist
from hnn_dist.retrieval.criteria import find_bias
from hnn_dist.retrieval.engine import open_matrix
from hnn_dist.retrieval.matches import joined
from hnn_dist.settings import METHODS, Settings
from tests import oracles
from tests.oracles import centred

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

FAR = [1, 2, 150]  # the first two are in no evenly spread sample


def paired(n=300, d=16, noise=0.7, seed=0):
    rng = np.random.default_rng(seed)
    y = rng.normal(size=(n, d))
    return (y + noise * rng.normal(size=y.shape)).astype(np.float32), y.astype(np.float32)


def with_far_rows(side, size):
    side = side.copy()
    side[FAR] *= size
    side[FAR[0]] = -size
    return side


def distances(x, y, metric):
    """By differences, which lose nothing to a common mean."""
    if metric == "cosine":
        x, y = (side / np.linalg.norm(side.astype(float), axis=1)[:, None] for side in (x, y))
    return oracles.distances(x, y, "sqeuclidean") / (2 if metric == "cosine" else 1)


@pytest.fixture
def fit(runtime):
    return lambda x, y, **options: hnn_dist.fit(x, y, client=runtime.client, **options)


TROUBLES = {
    "far targets": ("sqeuclidean", lambda x, y: (x, with_far_rows(y, 1e6))),
    "far sources": ("sqeuclidean", lambda x, y: (with_far_rows(x, 1e9), y)),
    "both far": ("sqeuclidean", lambda x, y: (with_far_rows(x, 1e7), with_far_rows(y, 1e5))),
    "rather far targets": ("sqeuclidean", lambda x, y: (x, with_far_rows(y, 30))),
    "common mean": ("sqeuclidean", lambda x, y: (x + 1e4, y + 1e4)),
    "narrow cone": ("cosine", lambda x, y: (x + 1e3, y + 1e3)),
    "large": ("sqeuclidean", lambda x, y: (x * 1e15, y * 1e15)),
    "small": ("sqeuclidean", lambda x, y: (x * 1e-14, y * 1e-14)),
    "any length": ("cosine", lambda x, y: (x * 1e25, y * 1e-25)),
}


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("seed", "trouble"), list(enumerate(TROUBLES)))
def test_every_view_of_a_model_agrees_with_float64(fit, runtime, seed, trouble, method):
    metric, spoil = TROUBLES[trouble]
    x, y = spoil(*paired(seed=seed))
    model = fit(x, y, method=method, metric=metric)
    d, epsilon = distances(x, y, metric), model.settings["epsilon"]
    usual = np.delete(np.arange(len(x)), FAR)
    scores = (model.bias - d)[usual]
    best = scores.argmax(axis=1)
    assert model.converged
    assert np.mean(best == usual) > np.mean(d.argmin(axis=1)[usual] == usual) - 0.03

    inner = model.query_vectors() @ model.index_vectors().T
    assert np.mean(inner.argmax(axis=1)[usual] == best) > 0.99
    lazy = model.distances().compute()
    np.testing.assert_allclose(lazy, d, rtol=1e-3, atol=1e-5 * np.median(d))
    plan = softmax((model.bias - d) / epsilon, axis=1)[usual]
    for found in model.search(k=2), model.search(x, k=2, client=runtime.client):
        chosen = np.take_along_axis(scores, found.indices[usual, :1], 1)[:, 0]
        np.testing.assert_allclose(chosen, scores.max(axis=1), rtol=0, atol=1e-3 * np.median(d))
        if found.probabilities is not None:
            np.testing.assert_allclose(found.probabilities[usual, 0], plan.max(axis=1), atol=2e-3)
    if method in ("isf", "hnn"):
        np.testing.assert_allclose(model.plan().compute()[usual], plan, atol=2e-3)
    if method == "hnn":
        assert oracles.marginal_error(d, model.bias, epsilon, model.settings["balance"]) < 2e-3
    else:
        expected = oracles.bias(d, method, epsilon)[usual]
        close = 1e-4 * np.median(d)
        np.testing.assert_allclose(centred(model.bias[usual]), centred(expected), atol=close)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("size", [50, 1e9])
def test_far_rows_cost_the_approximate_mode_nothing(runtime, method, size):
    settings = Settings(
        method=method, metric="sqeuclidean", epsilon=0.3, balance=0.8, tol=0.05,
        approximate=True, effort=0.05,
    )  # fmt: skip
    x, y = paired(2000, 6, noise=0.2)
    right = []
    for sides in (x, y), (with_far_rows(x, size), with_far_rows(y, -size)):
        matrix = open_matrix(runtime, *sides, settings)
        solution = find_bias(matrix, settings)
        found = joined(matrix.search(solution.bias, 1))
        right.append(np.mean(found.indices[:, 0] == np.arange(len(x))))
    assert right[1] > right[0] - 0.02 > 0.5


@pytest.mark.filterwarnings("ignore::hnn_dist.ConvergenceWarning")
def test_far_rows_do_not_mislead_the_tuning(fit):
    x, y = paired(1200, noise=0.9)
    options = {
        "metric": "sqeuclidean",
        "mapping": "procrustes",
        "normalize": "none",
        "max_passes": 1,
    }
    options["pairs"] = np.arange(200, 1200).repeat(2).reshape(-1, 2)
    clean, spoilt = (
        fit(x, y, **options),
        fit(with_far_rows(x, 1e6), with_far_rows(y, -1e7), **options),
    )
    assert spoilt.settings["balance"] == clean.settings["balance"]
    assert spoilt.settings["epsilon"] == pytest.approx(clean.settings["epsilon"], rel=0.03)


@pytest.mark.parametrize("options", [{"normalize": "center"}, {"preset": "paper"}])
def test_far_rows_drag_neither_the_mean_nor_the_mapping(fit, options):
    x, y = paired(noise=0.1)
    seed = np.arange(100).repeat(2).reshape(-1, 2)
    model = fit(x, with_far_rows(y, 1e6), pairs=seed, metric="sqeuclidean", method="nn", **options)
    assert np.mean(model.search(k=1).indices[:, 0] == np.arange(300)) >= 0.99


def test_a_far_query_gets_true_probabilities(fit):
    x, y = paired()
    model = fit(x, y, metric="sqeuclidean")
    found = model.search(1e8 * x[:20], k=3)
    np.testing.assert_allclose(found.probabilities, np.tile([1, 0, 0], (20, 1)), atol=1e-4)


def test_a_search_keeps_the_precision_of_its_solve(fit, runtime):
    x, y = paired(60)
    model = fit(x, y, epsilon=0.1, tol=1e-9)
    plan = oracles.plan(oracles.distances(x, y), model.bias, 0.1).max(axis=1)
    for found in model.search(k=1), model.search(k=1, client=runtime.client):
        np.testing.assert_allclose(found.probabilities[:, 0], plan, rtol=1e-10)
    assert model.lookup("7")["7"][0].probability == pytest.approx(plan[7], rel=1e-10)


def test_a_large_epsilon_does_not_drown_small_distances(fit):
    x, y = (1e-5 * side for side in paired())
    model, d = fit(x, y, metric="sqeuclidean", method="isf", epsilon=0.1), distances(x, y, "")
    expected = (oracles.bias(d, "isf", 0.1) - d).argmax(axis=1)
    np.testing.assert_array_equal(model.search(k=1).indices[:, 0], expected)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda side: side * 1e20, {}, "beyond the range"),
        (lambda side: side * 1e-25, {"method": "nn"}, "beyond the range"),
        (lambda side: side * 1e-170, {}, "less than float32 can hold"),
        (lambda side: side * 1e-170, {"metric": "cosine"}, "too small for float32"),
        (lambda side: side * 1e60, {}, "too large for float32"),
        (lambda side: side + 1e10, {}, "less than float32 can hold"),
        (lambda side: side * 0, {}, "every target is zero"),
        (lambda side: np.vstack([side, 1e30 + side[:1]]), {}, "row 300 of the sources"),
        (np.copy, {"epsilon": 1e-30}, "lost in the rounding"),
        (np.copy, {"epsilon": 1e-9, "precision": "single"}, "leave out precision"),
        (np.copy, {"epsilon": 1e30}, "drowns"),
    ],
)
def test_numbers_beyond_the_arithmetic_are_refused(fit, change, options, message):
    x, y = (change(side.astype(float)) for side in paired())
    with pytest.raises(hnn_dist.InputError, match=message):
        fit(x, y, **{"metric": "sqeuclidean"} | options)


@pytest.mark.parametrize(
    ("topics", "apart", "metric"),
    [(4, 5, "cosine"), (12, 8, "sqeuclidean"), (3, 1e4, "sqeuclidean")],
)
def test_the_automatic_epsilon_beats_nn_among_tight_topics(fit, topics, apart, metric):
    rng = np.random.default_rng(topics)
    centres = apart * rng.normal(size=(topics, 24))[rng.integers(topics, size=600)]
    x, y = ((side + centres).astype(np.float32) for side in paired(600, 24, noise=1.1))
    nearest = distances(x, y, metric).argmin(axis=1)
    assert (fit(x, y, metric=metric, method="nn").search(k=1).indices[:, 0] == nearest).all()
    found = fit(x, y, metric=metric).search(k=1).indices[:, 0]
    assert np.mean(found == np.arange(600)) > np.mean(nearest == np.arange(600))


@pytest.mark.parametrize("metric", ["cosine", "sqeuclidean"])
def test_one_query_or_none(fit, metric):
    x, y = paired(40)
    model = fit(x, y, metric=metric)
    np.testing.assert_array_equal(model.search(x[5]).indices, model.search().indices[5:6])
    np.testing.assert_array_equal(model.query_vectors(x[5]), model.query_vectors()[5:6])
    for none in x[:0], []:
        found = model.search(none, k=50)
        assert found.indices.shape == found.scores.shape == found.probabilities.shape == (0, 40)
        assert model.query_vectors(none).shape == (0, 17)
    with pytest.raises(hnn_dist.InputError, match="5 dimensions; the model takes 16"):
        model.search(x[0, :5])
