"""Alignment on the stand-in gives the CPU's answer, with the vectors staying on the card."""

import numpy as np
import pytest

from hnn_dist.alignment import distances
from hnn_dist.alignment.distances import PairwiseDistances
from hnn_dist.alignment.unsupervised import find_seed
from hnn_dist.kernels.edges import Pattern
from hnn_dist.kernels.geometry import unit
from hnn_dist.kernels.gpu import sparse
from hnn_dist.kernels.gpu.edges import DeviceEdgeKernels
from hnn_dist.kernels.pool import DevicePool
from hnn_dist.kernels.tiles import TileKernels
from hnn_dist.retrieval.prepare import fit_alignment
from tests.languages import dense_search, languages, topical
from tests.retrieval.test_prepare import problem_of

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("metric", "seed"), [("cosine", 240), ("sqeuclidean", 60)])
def test_the_card_aligns_as_the_cpu_does(cupy, monkeypatch, metric, seed):
    from tests.gpu.standin import traffic

    monkeypatch.setattr(distances, "choose_kernels", TileKernels)  # the interpreter is slow
    data = languages(400, noise=0.4, stretch=0.6)
    problem = problem_of(data, seed, metric)
    expected, found = (
        fit_alignment(problem, (data.x, data.y), DevicePool(each)) for each in ("cpu", "cuda")
    )
    assert traffic["operations"] > 1000
    assert found.facts["kind"] == expected.facts["kind"] == "contrastive"
    assert found.tuned == expected.tuned
    assert found.contrast == pytest.approx(expected.contrast, rel=0.01)
    cosines = [
        source.apply(data.x) @ target.apply(data.y).T
        for source, target in (found.mapping, expected.mapping)
    ]
    np.testing.assert_allclose(*cosines, atol=0.01)


def test_the_card_finds_a_seed_with_no_dictionary(cupy):
    pairs, _ = find_seed(*topical(300), DevicePool("cuda"))
    assert np.sum(pairs[:, 0] == pairs[:, 1]) > 280


def test_the_fused_search_lists_the_neighbours(cupy, fused_only):
    data = languages(40, rotate=False)
    space = PairwiseDistances.of(
        cupy.asarray(data.x), cupy.asarray(data.y), "sqeuclidean", DevicePool("cuda")
    )
    found = space.transposed().nearest_among(space.candidates_both_ways(8)[1], 3)
    expected = dense_search("sqeuclidean")(data.y, data.x, 3)
    assert np.array_equal(found.indices, expected.indices)
    np.testing.assert_allclose(found.distances, expected.distances, rtol=1e-4)


@pytest.mark.parametrize("size", [1e-25, 1e20])
def test_very_short_and_very_long_vectors_are_normalised(cupy, size):
    rows = np.float32(size) * np.float32([[3, 4], [0, 0]])
    np.testing.assert_allclose(unit(cupy.asarray(rows)).get(), [[0.6, 0.8], [0, 0]], rtol=1e-6)


@pytest.mark.parametrize("program_works", [True, False])
def test_sums_over_listed_pairs_match_dense_ones(cupy, monkeypatch, program_works):
    if not program_works:
        monkeypatch.setattr(sparse, "works", lambda *variant: False)
    random, kernels = np.random.default_rng(0), DeviceEdgeKernels(DevicePool("cuda"))
    dense = random.random((40, 7)) * (random.random((40, 7)) < np.linspace(0, 1, 40)[:, None])
    edges = Pattern.of(*map(cupy.asarray, np.nonzero(dense)), dense.shape)[0].ahead
    values, panel, out = cupy.asarray(dense[dense > 0]), random.random((7, 5)), cupy.ones((20, 5))
    kernels.add_product(out, edges, values, cupy.asarray(panel), slice(13, 33))
    np.testing.assert_allclose(out.get(), 1 + dense[13:33] @ panel)
    np.testing.assert_allclose(kernels.row_sums(edges, values).get(), dense.sum(axis=1))
