import os
import platform
import subprocess
import sys

import numpy as np
import pytest
from scipy.sparse import csr_array
from scipy.special import logsumexp, softmax

from hnn_dist.io.jit import has_feature
from hnn_dist.kernels import sampled
from hnn_dist.kernels.cpu.fused import FusedKernels
from hnn_dist.kernels.tiles import SampleSpec, TileKernels

# The kernels, and the error allowed in a product of unit vectors.
KERNELS = {
    "plain": (TileKernels(workspace=50_000), 1e-6),
    "double": (TileKernels(precision="double"), 1e-13),
    "single": (FusedKernels(precision="single"), 1e-6),
    "half": (FusedKernels(precision="half"), 8e-5),
    "half, low band": (FusedKernels(precision="half", workspace=0), 8e-5),
}
SHAPES = [(1, 1, 1), (3, 31, 2), (33, 32, 7), (129, 513, 33), (70, 1100, 300)]
SCALE = 30.0


@pytest.fixture(params=KERNELS)
def kernels(request):
    return KERNELS[request.param]


def problem(m, n, d):
    rng = np.random.default_rng(m + n + d)
    x, y = (rng.normal(size=(count, d)) for count in (m, n))
    x, y = ((v / np.linalg.norm(v, axis=1, keepdims=True)).astype(np.float32) for v in (x, y))
    return x, y, rng.normal(size=n), x.astype(float) @ y.astype(float).T


def keys(m, n, threshold, seed=0):
    rng = np.random.default_rng(seed)
    return SampleSpec(threshold, *(rng.integers(2**31, size=c, dtype=np.int32) for c in (m, n)))


@pytest.mark.parametrize("shape", SHAPES)
def test_log_sum_exp(kernels, shape):
    k, error = kernels
    x, y, offset, products = problem(*shape)
    found = k.log_sum_exp(k.pack(x), k.pack(y), offset, SCALE)
    np.testing.assert_allclose(found, logsumexp(SCALE * products + offset, 1), atol=SCALE * error)


@pytest.mark.parametrize("shape", SHAPES)
def test_a_sweep_is_the_same_from_kept_products(kernels, shape):
    k, error = kernels
    x, y, offset, products = problem(*shape)
    weights = np.linspace(1, 2, len(x))
    arguments = k.pack(x), k.pack(y), offset, SCALE, weights
    mass, _, *unasked = k.sweep(*arguments)
    expected = weights @ softmax(SCALE * products + offset, axis=1)
    np.testing.assert_allclose(mass, expected, rtol=2 * SCALE * error, atol=1e-15)
    assert unasked == [None] * 3
    kept = k.products(*arguments[:2])
    assert kept.nbytes == k.kept_bytes(len(x), len(y))
    for _ in range(2):  # a pass must leave the kept tiles as they were
        np.testing.assert_allclose(k.sweep(*arguments, kept=kept)[0], mass, rtol=5e-5)


@pytest.mark.parametrize("shape", SHAPES)
def test_a_sweep_under_guessed_levels_gives_sums_sample_and_search(kernels, shape):
    k, error = kernels
    x, y, offset, products = problem(*shape)
    logits, weights, count = SCALE * products + offset, np.linspace(1, 2, len(x)), min(5, len(y))
    log_normalizers = logsumexp(logits, 1) + np.linspace(-3, 3, len(x))
    entries, draw = np.exp(logits - log_normalizers[:, None]), keys(len(x), len(y), 1 / 20)
    sides = k.pack(x), k.pack(y)
    swept = k.sweep(
        *sides, offset, SCALE, weights, log_normalizers=log_normalizers, draw=draw, k=count
    )
    np.testing.assert_allclose(swept.mass, weights @ entries, rtol=3 * SCALE * error, atol=1e-15)
    np.testing.assert_allclose(swept.log_sums, logsumexp(logits, 1), atol=SCALE * error)
    starts, columns, values = swept.sample
    drawn = csr_array((values, columns, starts), shape=entries.shape).toarray()
    np.testing.assert_allclose(drawn[entries > 0.06], entries[entries > 0.06], rtol=1e-2)
    indices, values, sums = k.top_k_and_log_sum_exp(*sides, offset / SCALE, count, SCALE)
    np.testing.assert_array_equal(swept.indices, indices)
    np.testing.assert_allclose(swept.values, values, atol=1e-14)
    np.testing.assert_allclose(swept.log_sums, sums, atol=1e-12)


@pytest.mark.parametrize("shape", SHAPES)
def test_top_k(kernels, shape):
    k, error = kernels
    x, y, offset, products = problem(*shape)
    count, scores = min(5, len(y)), products + offset / 10
    indices, values, sums = k.top_k_and_log_sum_exp(k.pack(x), k.pack(y), offset / 10, count, SCALE)
    np.testing.assert_allclose(values, -np.sort(-scores)[:, :count], atol=error)
    np.testing.assert_allclose(values, np.take_along_axis(scores, indices, 1), atol=error)
    np.testing.assert_allclose(sums, logsumexp(SCALE * scores, 1), atol=SCALE * error)
    exact = k.pair_products(k.pack(x), k.pack(y), indices)
    np.testing.assert_allclose(exact, np.take_along_axis(products, indices, 1), atol=1e-6)


def test_ties_go_to_the_lower_column(kernels):
    k, _ = kernels
    x, y = np.eye(2, dtype=np.float32), np.tile(np.eye(2, dtype=np.float32), (400, 1))
    indices, _ = k.top_k(k.pack(x), k.pack(y), np.zeros(800), 3)
    assert indices.tolist() == [[0, 2, 4], [1, 3, 5]]


def test_masked_columns_count_for_nothing(kernels):
    k, error = kernels
    x, y, offset, products = problem(9, 700, 8)
    offset[:698] = -np.inf  # more than a whole tile
    a, b = k.pack(x), k.pack(y)
    expected = logsumexp(products[:, 698:] + offset[698:], 1)
    np.testing.assert_allclose(k.log_sum_exp(a, b, offset, 1.0), expected, atol=error)
    assert not k.sweep(a, b, offset, 1.0, np.ones(9))[0][:698].any()
    indices, values = k.top_k(a, b, offset, 3)
    assert (indices[:, :2] >= 698).all()
    assert np.isneginf(values[:, 2]).all()
    assert np.isneginf(k.log_sum_exp(a, b, np.full(700, -np.inf), 1.0)).all()


@pytest.mark.parametrize("length", [1e-12, 1.0, 1e12])
def test_half_precision_follows_the_length_of_each_vector(length):
    k = FusedKernels(precision="half")
    x = np.vstack([np.eye(1, 40), np.ones((1, 40)) / 40**0.5, np.zeros((1, 40))]) * length
    _, values = k.top_k(k.pack(x), k.pack(x), np.zeros(3), 1)
    np.testing.assert_allclose(values[:, 0], [length**2, length**2, 0], rtol=2e-4)


def test_the_sample_follows_its_rule(kernels):
    k, _ = kernels
    x, y, offset, products = problem(140, 600, 16)
    draw, plan = keys(140, 600, 1 / 20), softmax(5 * products + offset, axis=1)
    sample = k.sweep(k.pack(x), k.pack(y), offset, 5.0, np.ones(140), draw=draw).sample
    drawn = csr_array((sample.values, sample.columns, sample.starts), shape=plan.shape).toarray()
    uniform = (draw.row_keys[:, None].astype(np.int64) | 1) * draw.column_keys % 2**31 / 2**31
    expected = np.where(plan > uniform / 20, np.maximum(plan, 1 / 20), 0)
    assert (np.abs(drawn - expected) > 1e-3).sum() <= 3  # entries within rounding of their level
    assert drawn.sum() == pytest.approx(140, rel=0.06)

    factors, weights = np.linspace(0.5, 2, 600), np.linspace(1, 3, 140)
    rounds, columns = sampled.for_rounds(sample, 600), np.ones(600)
    np.testing.assert_allclose(rounds.row_sums(factors), drawn @ factors, rtol=1e-6)
    rounds.add_columns(columns, factors, weights)
    np.testing.assert_allclose(columns, 1 + (weights / (drawn @ factors)) @ drawn, rtol=1e-6)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="names x86 processors")
@pytest.mark.parametrize(
    ("name", "features"),
    [("alderlake", "+avx,+avx2,+fma,+avxvnni"), ("haswell", "+avx,+avx2,+fma"), ("x86-64", "")],
)
@pytest.mark.slow
def test_products_on_other_processors(name, features, tmp_path):
    if not all(has_feature(each[1:]) for each in features.split(",") if each):
        pytest.skip(f"this processor cannot run code for {name}")
    script = """
import numpy as np
from hnn_dist.kernels.cpu.fused import FusedKernels
x = np.random.default_rng(0).normal(size=(45, 9)).astype("f4")
for precision in ("int8", "half", "single"):
    k = FusedKernels(precision=precision)
    print(abs(k.products(k.pack(x), k.pack(x))[0, :45, :45] - x @ x.T).max())
"""
    target = {
        "NUMBA_CPU_NAME": name,
        "NUMBA_CPU_FEATURES": features,
        "NUMBA_CACHE_DIR": str(tmp_path),
    }
    printed = subprocess.check_output([sys.executable, "-c", script], env=os.environ | target)
    int8, half, single = map(float, printed.split())
    assert int8 < 0.2
    assert half < 1e-3
    assert single < 1e-5
