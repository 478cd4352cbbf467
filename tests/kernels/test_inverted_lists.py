import numpy as np
import pytest
from scipy.sparse import csr_array
from scipy.special import logsumexp, softmax

from hnn_dist.kernels.cpu.fused import FusedKernels
from hnn_dist.kernels.cpu.inverted_lists import FusedListKernels
from hnn_dist.kernels.inverted_lists import ListKernels, ProbeCounts, Probes
from hnn_dist.kernels.tiles import SampleSpec, TileKernels

M, BOUNDS, SCALE = 300, np.array([0, 32, 96, 672, 704]), 4.0


@pytest.fixture(
    params=[ListKernels(TileKernels()), FusedListKernels(FusedKernels())], ids=["plain", "fused"]
)
def case(request):
    """Kernels, their arguments, and the dense values and probe weights that those describe."""
    rng, kernels = np.random.default_rng(0), request.param
    x, y = (rng.normal(size=(count, 7)).astype(np.float32) / 3 for count in (M, BOUNDS[-1]))
    offset = np.where(rng.random(len(y)) < 0.1, -np.inf, rng.normal(size=len(y)) / 5)
    counts = rng.choice(np.array([0, 1, 5], np.float32), size=(4, M))
    counts[0], counts[3] = 1, 0  # everyone probes the first list, and no one the last
    lists, rows = np.nonzero(counts)
    probes = Probes(
        BOUNDS, np.searchsorted(lists, np.arange(5)), rows.astype(np.int32), counts[lists, rows]
    )
    arguments = kernels.tiles.pack(x), kernels.tiles.pack(y), probes, offset
    return (
        kernels,
        arguments,
        x.astype(float) @ y.T + offset,
        np.repeat(counts.T, np.diff(BOUNDS), 1),
    )


def test_scan(case):
    kernels, arguments, values, counts = case
    indices, best, sums = kernels.scan(*arguments, 4, SCALE)
    probed = np.where(counts > 0, values, -np.inf)
    np.testing.assert_array_equal(indices, np.argsort(-probed)[:, :4])
    np.testing.assert_allclose(best, -np.sort(-probed)[:, :4], atol=1e-5)
    np.testing.assert_allclose(sums, logsumexp(SCALE * values, 1, b=counts), atol=1e-5)


def test_column_mass_and_its_sample(case):
    kernels, arguments, values, counts = case
    rng, weights = np.random.default_rng(1), np.linspace(1, 2, M)
    draw = SampleSpec(
        0.1, *(rng.integers(2**31, size=count, dtype=np.int32) for count in values.shape)
    )
    plan = counts * softmax(SCALE * values, axis=1)
    plan /= plan.sum(axis=1, keepdims=True)
    mass, sample = kernels.column_mass(*arguments, SCALE, weights, draw)
    np.testing.assert_allclose(mass, weights @ plan, rtol=1e-4)
    uniform = (draw.row_keys[:, None].astype(np.int64) | 1) * draw.column_keys % 2**31 / 2**31
    drawn = csr_array((sample.values, sample.columns, sample.starts), shape=plan.shape).toarray()
    np.testing.assert_allclose(
        drawn, np.where(plan > 0.1 * uniform, np.maximum(plan, 0.1), 0), atol=1e-4
    )


def test_column_mass_under_the_sums_of_more_probes(case):
    kernels, arguments, values, counts = case
    log_sums = logsumexp(SCALE * values, 1, b=counts) + np.linspace(0, 9, M)
    mass, _ = kernels.column_mass(*arguments, SCALE, np.ones(M), log_sums=log_sums)
    plan = counts * np.exp(SCALE * values - log_sums[:, None])
    np.testing.assert_allclose(mass, plan.sum(axis=0), rtol=1e-4)


def _weights(kernels, x, centres, lift, nprobe):
    """Return the weight of every row's probe of every list, or 0."""
    rng = np.random.default_rng(2)
    keys = (rng.integers(2**31, size=len(side), dtype=np.int32) for side in (x, centres))
    weights = np.zeros((len(x), len(centres)))
    for rows, lists, some in kernels.choose(kernels.tiles.pack(x), centres, lift, nprobe, *keys):
        np.add.at(weights, (rows, lists), some)
    return weights


@pytest.mark.parametrize(
    "nprobe", [ProbeCounts(5), ProbeCounts(9, 40), ProbeCounts(200, 20)], ids=str
)
def test_choosing_lists(nprobe):
    rng = np.random.default_rng(0)
    x, centres = (rng.normal(size=(count, 7)).astype(np.float32) for count in (M, 555))
    lift = rng.normal(size=555).astype(np.float32)
    plain, fused = (
        _weights(kernels, x, centres, lift, nprobe)
        for kernels in (ListKernels(TileKernels()), FusedListKernels(FusedKernels()))
    )
    assert np.isclose(plain, fused, rtol=1e-3).mean() > 0.9999
    best = np.argsort(-(x @ centres.T + lift))[:, : nprobe.best]
    assert (np.take_along_axis(fused, best, 1) == 1).all()
    assert (fused > 0).sum(axis=1).mean() == pytest.approx(nprobe.total, rel=0.05)
    if nprobe.sampled:
        assert fused.mean() == pytest.approx(1, abs=0.1)


def test_two_lists_are_sampled_independently_of_each_other(case):
    centres = np.random.default_rng(0).normal(size=(200, 7)).astype(np.float32)
    probed = (
        _weights(case[0], np.ones((3000, 7), "f4"), centres, centres[:, 0], ProbeCounts(2, 20)) > 0
    )
    by_chance = probed[:, (probed.mean(axis=0) > 0.05) & (probed.mean(axis=0) < 0.9)]
    assert np.abs(np.corrcoef(by_chance.T) - np.eye(by_chance.shape[1])).max() < 0.2


@pytest.mark.parametrize("value", [0.0, 1.0])
def test_lists_that_tie_are_all_probed(case, value):
    x, centres = (np.full((count, 3), value, np.float32) for count in (4, 40))
    assert (_weights(case[0], x, centres, centres[:, 0], ProbeCounts(2, 3)) == 1).all()
