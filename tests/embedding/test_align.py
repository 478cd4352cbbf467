from dataclasses import replace
from functools import partial

import numpy as np
import pytest

import hnn_dist
from tests.languages import languages, topical


@pytest.mark.parametrize("rounds", [0, 2])
def test_a_seed_that_is_out_of_step_is_called_useless(runtime, rounds):
    data = languages(1000, 32)
    en, de = ([f"{name}{i}" for i in range(1000)] for name in ("en", "de"))

    def align(shift):
        seed = [(en[i], de[j]) for i, j in enumerate(np.roll(data.truth, shift)[:400])]
        vectors = {"en": (en, data.x), "de": (de, data.y)}
        space = hnn_dist.align(
            vectors, {"en-de": seed}, self_learning=rounds, client=runtime.client
        )
        assert space.report["links"]["en-de"]["seed_pairs"] == 400
        return space.report["held_out"]["en-de"]

    assert align(0)["precision"]["1"] > 95
    with pytest.raises(hnn_dist.InputError, match="joins nothing: of 80 held-out words"):
        align(1)


@pytest.fixture
def sides():
    data = languages(1000, 32)
    en, de, ru = ([f"{name}{i}" for i in range(1000)] for name in ("en", "de", "ru"))
    unrelated = np.random.default_rng(1).standard_normal((1000, 32))
    seed = [(en[i], de[j]) for i, j in enumerate(data.truth[:400])]
    return {"en": (en, data.x), "de": (de, data.y), "ru": (ru, unrelated)}, seed


def _space(vectors, *names):
    return hnn_dist.Embedding.from_vectors(*({n: vectors[n][i] for n in names} for i in (0, 1)))


def test_a_useless_seed_is_refused_in_either_direction(runtime, sides):
    vectors, _ = sides
    en, ru = vectors["en"], vectors["ru"]
    wrong, where = {"en-ru": list(zip(en[0], ru[0], strict=True))}, {"client": runtime.client}
    with pytest.raises(hnn_dist.InputError, match="joins nothing"):
        hnn_dist.align({"ru": ru, "en": en}, wrong, **where)
    with pytest.raises(hnn_dist.InputError, match="joins nothing"):
        hnn_dist.align({"ru": ru}, wrong, add_to=_space(vectors, "en"), **where)
    with pytest.raises(hnn_dist.InputError, match="Give a dictionary"):
        hnn_dist.align({"en": en, "ru": (en[0], ru[1])}, **where)


def test_a_new_language_joins_only_the_group_that_its_dictionary_reaches(runtime, sides):
    vectors, seed = sides
    apart = replace(_space(vectors, "ru", "en"), report={"groups": [["ru"], ["en"]]})
    add = partial(hnn_dist.align, {"de": vectors["de"]}, client=runtime.client)
    space, alone = (add({"en-de": seed}, add_to=each) for each in (apart, _space(vectors, "en")))
    np.testing.assert_allclose(space.vectors("de"), alone.vectors("de"), atol=1e-5)
    assert space.shares_space("de", "en")
    assert not space.shares_space("de", "ru")
    with pytest.raises(hnn_dist.InputError, match="ru and en share no space"):
        add({"en-de": seed, "ru-de": [("ru0", "de0")]}, add_to=apart)


def test_an_unsupervised_seed_does_not_vouch_for_itself(runtime):
    sides = zip(("en", "de"), topical(), strict=True)
    both = {name: ([f"{name}{i}" for i in range(len(rows))], rows) for name, rows in sides}
    space = hnn_dist.align(both, unsupervised=True, client=runtime.client)
    assert space.report["links"]["en-de"]["seed_pairs"] > 100
    assert space.report["held_out"] == {}
