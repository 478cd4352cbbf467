"""The approximate mode's GPU kernels, on the strict stand-in, against dense float64."""

import numpy as np
import pytest
from scipy.sparse import csr_array
from scipy.special import logsumexp, softmax

from hnn_dist.kernels.gpu import gpu_kernels
from hnn_dist.kernels.gpu.inverted_lists import FusedListKernels
from hnn_dist.kernels.inverted_lists import Probes
from hnn_dist.kernels.tiles import SampleSpec

pytestmark = pytest.mark.usefixtures("fused_only")

BOUNDS = np.cumsum([0, 32, 160, 96, 64, 32])
SCALE = 0.7


def case(cupy, m):
    """Small integers, so that ties abound and half precision is exact."""
    random = np.random.default_rng(m)
    x, y = random.integers(-2, 3, (m, 5)), random.integers(-2, 3, (BOUNDS[-1], 5))
    offset = random.integers(-1, 2, len(y)).astype(float)
    offset[20:32] = offset[190:192] = offset[280:288] = -np.inf
    counts = random.choice([0, 1, 1, 6], (len(BOUNDS) - 1, m)).astype(np.float32)
    counts[1], counts[3] = 1, 0  # a list that all probe, and one that none does
    counts[:, 0] = [1, 0, 0, 0, 0]  # a row with one small list
    lists, rows = np.nonzero(counts)
    starts = np.searchsorted(lists, np.arange(len(BOUNDS)))
    probes = Probes(BOUNDS, starts, cupy.asarray(rows, np.int32), cupy.asarray(counts[lists, rows]))
    weights = np.repeat(counts.T, np.diff(BOUNDS), axis=1).astype(float)
    return x, y, offset, probes, weights, np.where(weights > 0, x @ y.T + offset, -np.inf)


@pytest.mark.parametrize(("precision", "m", "k"), [("half", 140, 2), ("single", 7, 25)])
def test_scan(cupy, precision, m, k):
    x, y, offset, probes, weights, scores = case(cupy, m)
    tiles = gpu_kernels(precision, 600_000)
    sides = tiles.pack(x), tiles.pack(y), probes, cupy.asarray(offset)
    indices, values, sums = (a.get() for a in FusedListKernels(tiles).scan(*sides, k, SCALE))
    np.testing.assert_array_equal(values, -np.sort(-scores)[:, :k])
    found = np.isfinite(values)
    np.testing.assert_array_equal(indices[found], np.argsort(-scores, kind="stable")[:, :k][found])
    assert indices.min() >= 0 and indices.max() < len(y)
    np.testing.assert_allclose(sums, logsumexp(SCALE * scores, b=weights, axis=1), atol=1e-5)


def test_a_list_longer_than_the_probed_columns_ends_in_minus_infinity(cupy):
    tiles, one = gpu_kernels("half", 1 << 20), np.array([0, 1])
    probes = Probes(32 * one, one, cupy.zeros(1, np.int32), cupy.ones(1, np.float32))
    sides = tiles.pack(np.ones((1, 1))), tiles.pack(np.arange(32.0)[:, None])
    _, values, _ = FusedListKernels(tiles).scan(*sides, probes, cupy.zeros(32), 70, 0.0)
    assert values.get()[0].tolist() == [*range(31, -1, -1), *[-np.inf] * 38]


def test_column_mass(cupy):
    x, y, offset, probes, weights, scores = case(cupy, 140)
    tiles, shares = gpu_kernels("half", 1 << 20), np.linspace(0, 1, len(x))
    sides = tiles.pack(x), tiles.pack(y), probes, cupy.asarray(offset)
    mass, sample = FusedListKernels(tiles).column_mass(*sides, SCALE, cupy.asarray(shares))
    plan = softmax(SCALE * scores + np.log(np.maximum(weights, 1)), axis=1)
    np.testing.assert_allclose(mass.get(), shares @ plan, rtol=2e-5)
    assert sample is None
    doubled = np.log(2) + logsumexp(SCALE * scores, b=weights, axis=1)  # as if of two shards
    more = cupy.asarray(shares), None, cupy.asarray(doubled)
    half, _ = FusedListKernels(tiles).column_mass(*sides, SCALE, *more)
    np.testing.assert_allclose(half.get(), shares @ plan / 2, rtol=2e-5)


@pytest.mark.parametrize(("precision", "threshold"), [("half", 0.05), ("single", 1e9)])
def test_the_sample_is_that_of_the_dense_plan(cupy, precision, threshold):
    x, y, offset, probes, weights, scores = case(cupy, 140)
    tiles, random = gpu_kernels(precision, 1 << 20), np.random.default_rng(0)
    keys = [random.integers(2**31, size=len(side), dtype=np.int32) for side in (x, y)]
    sides = tiles.pack(x), tiles.pack(y), probes, cupy.asarray(offset)
    draw = SampleSpec(threshold, *map(cupy.asarray, keys))
    _, sample = FusedListKernels(tiles).column_mass(*sides, SCALE, cupy.ones(len(x)), draw)
    plan = softmax(SCALE * scores + np.log(np.maximum(weights, 1)), axis=1)
    uniform = (keys[0][:, None].astype(np.int64) | 1) * keys[1] % 2**31 / 2**31
    expected = np.where(plan > threshold * uniform, np.maximum(plan, threshold), 0)
    drawn = csr_array(tuple(part.get() for part in sample[::-1]), shape=plan.shape)
    assert drawn.has_canonical_format
    np.testing.assert_allclose(drawn.toarray(), expected, rtol=1e-4)


def test_launches_and_waits_do_not_grow_with_the_lists(cupy):
    from tests.gpu import interpreter, standin

    def cost(lists):
        tiles, each = gpu_kernels("half", 1 << 24), np.arange(lists + 1)
        x, y = (tiles.pack(np.ones((count, 3))) for count in (4, 32 * lists))
        who = cupy.asarray(np.tile(np.arange(4, dtype=np.int32), lists))
        probes = Probes(32 * each, 4 * each, who, cupy.ones(len(who), np.float32))
        draw = SampleSpec(0.1, cupy.ones(4, np.int32), cupy.ones(len(y), np.int32))
        interpreter.launches.clear()
        standin.traffic.clear()
        kernels, offset = FusedListKernels(tiles), cupy.zeros(len(y))
        kernels.column_mass(x, y, probes, offset, 1.0, cupy.ones(4), draw)
        kernels.scan(x, y, probes, offset, 2, 1.0)
        return interpreter.launches.total(), standin.traffic["operations"], standin.traffic["waits"]

    assert cost(3) == cost(12)
