"""Alignment on the stand-in gives the CPU's answer, with the vectors staying on the card."""

import numpy as np
import pytest

from hnn_dist.alignment.decisions import decide
from hnn_dist.alignment.unsupervised import find_seed
from hnn_dist.kernels.crew import Crew
from hnn_dist.kernels.tiles import TileKernels
from hnn_dist.operators.distance import resident
from hnn_dist.operators.distance.resident import Resident
from tests.alignment.test_decisions import question_about
from tests.languages import dense_search, languages, topical


@pytest.mark.parametrize(("metric", "seed"), [("cosine", 240), ("sqeuclidean", 60)])
def test_the_card_decides_as_the_cpu_does(cupy, monkeypatch, metric, seed):
    from tests.gpu.standin import traffic

    monkeypatch.setattr(resident, "choose_kernels", TileKernels)  # the interpreter is slow
    data = languages(400, noise=0.4, stretch=0.6)
    question = question_about(data, seed, metric)
    expected, found = (decide(question, (data.x, data.y), Crew(each)) for each in ("cpu", "cuda"))
    assert traffic["operations"] > 1000
    assert found.facts["kind"] == expected.facts["kind"] == "contrastive"
    assert found.verdicts == expected.verdicts
    assert found.contrast == pytest.approx(expected.contrast, rel=0.01)
    cosines = [
        source.apply(data.x) @ target.apply(data.y).T
        for source, target in (found.mapping, expected.mapping)
    ]
    np.testing.assert_allclose(*cosines, atol=0.01)


def test_the_card_finds_a_seed_with_no_dictionary(cupy):
    pairs, _ = find_seed(*topical(300), Crew("cuda"))
    assert np.sum(pairs[:, 0] == pairs[:, 1]) > 280


def test_the_fused_search_lists_the_neighbours(cupy, fused_only):
    data = languages(40, rotate=False)
    space = Resident.of(cupy.asarray(data.x), cupy.asarray(data.y), "sqeuclidean", Crew("cuda"))
    found = space.turned().nearest_among(space.candidates_both_ways(8)[1], 3)
    expected = dense_search("sqeuclidean")(data.y, data.x, 3)
    assert np.array_equal(found.indices, expected.indices)
    np.testing.assert_allclose(found.distances, expected.distances, rtol=1e-4)
