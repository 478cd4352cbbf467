import json

import numpy as np
import pytest
from scipy.special import logsumexp

import hnn_dist
from hnn_dist import InputError
from hnn_dist.bench.synthetic import Languages
from hnn_dist.retrieval.criteria import find_bias
from hnn_dist.retrieval.engine import open_matrix
from hnn_dist.retrieval.matches import joined
from hnn_dist.settings import METHODS, Settings
from tests import oracles
from tests.oracles import centred, clouds


@pytest.fixture(scope="module")
def clustered():
    """Two halves of one synthetic language, so that no mapping is needed."""
    vectors = np.concatenate(list(Languages(7000, 24).bands(0)))
    x, y = vectors[::2][:3000], vectors[1::2]
    return x, y, oracles.distances(x, y)


def solved(runtime, x, y, **settings):
    settings = Settings(approximate=True, **settings)
    matrix = open_matrix(runtime, x, y, settings)
    solution = find_bias(matrix, settings)
    return matrix, solution.bias


@pytest.mark.parametrize(("metric", "epsilon"), [("cosine", 0.1), ("sqeuclidean", 3.0)])
@pytest.mark.parametrize("method", METHODS)
def test_probing_every_cell_is_exact(runtime, method, metric, epsilon):
    x, y = clouds(200, 270)
    d = oracles.distances(x, y, metric)
    matrix, bias = solved(runtime, x, y, method=method, metric=metric, epsilon=epsilon, tol=1e-4)
    expected = oracles.bias(d, method, epsilon)
    np.testing.assert_allclose(centred(bias), centred(expected), atol=3e-3 * epsilon)
    rows = np.array([150, 3, 77])
    found = joined(matrix.search(bias, 5, rows=rows))
    np.testing.assert_array_equal(found.indices, np.argsort(d - bias)[rows, :5])
    if matrix.settings.has_plan:
        entries = np.take_along_axis(oracles.plan(d, bias, epsilon)[rows], found.indices, 1)
        np.testing.assert_allclose(found.probabilities, entries, rtol=2e-3)
    assert matrix.check(bias)["agreement"] == 1


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.slow
def test_the_self_check_tells_the_truth_and_effort_helps(runtime, clustered, method):
    x, y, d = clustered
    settings = Settings(method=method, csls_k=2)
    exact = (find_bias(open_matrix(runtime, x, y, settings), settings).bias - d).argmax(axis=1)
    agreements = []
    for effort in (0.08, 0.16):
        matrix, bias = solved(runtime, x, y, method=method, effort=effort, tol=0.1, csls_k=2)
        found = joined(matrix.search(bias, 10)).indices[:, 0]
        agreements.append(np.mean(found == exact))
        check = matrix.check(bias)
        assert check["visited_a_survey"] < check["cells"] / 2
        searched = np.mean(found == (bias - d).argmax(axis=1))
        assert check["search_agreement"] == pytest.approx(searched, abs=0.01)
        assert 1 - check["agreement"] == pytest.approx(1 - agreements[-1], rel=0.3, abs=0.01)
    assert agreements[0] <= agreements[1]
    assert searched > 0.97


@pytest.mark.parametrize("method", ["csls", "hnn"])
def test_only_a_search_under_the_solved_bias_reuses_the_solve(runtime, clustered, method):
    x, y, d = clustered
    used, bias = solved(runtime, x, y, method=method, effort=0.05, tol=0.5)
    fresh = open_matrix(runtime, x, y, used.settings)
    a, b = (joined(each.search(bias / 2, 3)) for each in (used, fresh))
    np.testing.assert_array_equal(a.indices, b.indices)
    best = (bias - d).argmax(axis=1)
    reused, alone = (joined(each.search(bias, 1)).indices[:, 0] == best for each in (used, fresh))
    assert reused.mean() > alone.mean()


@pytest.mark.parametrize("method", ["csls", "hnn"])
def test_a_later_search_is_as_good_as_the_self_check_says(runtime, clustered, method):
    x, y, d = clustered
    options = {"approximate": True, "effort": 0.01, "method": method, "client": runtime.client}
    model = hnn_dist.fit(x, y, **options)
    found = model.search(k=1, client=runtime.client).indices[:, 0]
    agreement = np.mean(found == (model.bias - d).argmax(axis=1))
    assert agreement == pytest.approx(model.approximation["search_agreement"], abs=0.015)


def test_sampled_sums_are_unbiased(runtime, clustered):
    x, y, d = clustered
    _, bias = solved(runtime, x, y, method="isf", epsilon=0.2, effort=0.1)
    ratios = np.exp(-bias / 0.2 - logsumexp(-d / 0.2, axis=0))
    assert ratios.std() > 0.01
    assert ratios.mean() == pytest.approx(1, abs=0.02)


@pytest.mark.slow
def test_hnn_is_nearly_balanced_on_the_true_matrix_with_any_workers(
    runtime, three_workers, clustered
):
    x, y, d = clustered
    one, three = (
        solved(cluster, x, y, effort=0.3, tol=0.01)[1] for cluster in (runtime, three_workers)
    )
    assert oracles.marginal_error(d, one, 1 / 30) < 0.1
    assert oracles.marginal_error(d, oracles.bias(d, "isf", 1 / 30), 1 / 30) > 0.25
    assert np.median(np.abs(centred(one) - centred(three))) < 1e-4


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("shape", [(1, 1), (2, 300), (300, 2)])
def test_tiny_sides_and_identical_vectors(runtime, method, shape):
    x, y = (np.repeat(side[:1], len(side), axis=0) for side in clouds(*shape))
    matrix, bias = solved(runtime, x, y, method=method)
    found = joined(matrix.search(bias, 10))
    assert np.isfinite(found.scores).all()
    assert {len(set(row)) for row in found.indices.tolist()} == {min(10, shape[1])}


def test_sweeps_are_counted_as_shares_of_all_pairs(runtime, clustered):
    matrix, bias = solved(runtime, *clustered[:2], method="isf", effort=0.1)
    joined(matrix.search(bias, 1))
    matrix.check(bias)
    assert matrix.sweeps == pytest.approx(16 / 46 + 18 / 54, rel=0.1)


def test_a_budget_too_small_is_refused(runtime, monkeypatch):
    monkeypatch.setattr(runtime, "memory", 10**5)
    with pytest.raises(InputError, match="too small for approximate"):
        solved(runtime, *clouds(2000, 2000))


@pytest.mark.slow
def test_generated_languages_are_translated_approximately(cli, tmp_path):
    data, out = tmp_path / "data", tmp_path / "out"
    assert cli("generate", "--words", 3000, "--out", data).code == 0
    outcome = cli(
        *("translate", data / "source.h5", data / "target.h5", "--out", out, "--approximate"),
        *("--train", data / "train.txt", "--test", data / "test.txt", "--effort", 0.2),
        *("--mapping", "procrustes", "--epsilon", 0.05, "--balance", 1),
    )
    report = json.loads((out / "report.json").read_text())
    assert f"{report['approximation']['agreement']:.1%}" in outcome.out
    assert report["converged"]
    assert report["precision"]["1"] > 30
    assert report["coverage"] == 1


def test_the_generator_repeats_under_its_seed():
    first, again, other = (next(Languages(500, 8, seed).bands(1)) for seed in (0, 0, 1))
    np.testing.assert_array_equal(first, again)
    assert not np.allclose(first, other)
