import numpy as np
import pytest

import hnn_dist
from tests.languages import languages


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
