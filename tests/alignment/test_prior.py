import numpy as np
import pytest

import hnn_dist
from hnn_dist.alignment.prior import TargetPrior
from tests.languages import languages

DATA = languages(3000, rotate=False, noise=0.1)


def log_weights(rows):
    prior = TargetPrior.fit(DATA.x, DATA.y, DATA.pairs(rows))
    return np.log(prior.weights(DATA.y)) if prior else np.zeros(len(DATA.y))


def inflected(count=500, forms=3, d=24):
    """Each source has a lemma and other forms, which differ in their last coordinate.

    The last third of the targets are rare words with no translation.
    """
    data, rng = languages(count, d, noise=0.2, shuffle=0), np.random.default_rng(0)
    y = np.pad(data.y, ((0, 0), (0, 1))).repeat(forms, axis=0)
    y += 0.25 * rng.standard_normal(y.shape, np.float32)
    y[::forms, -1] += 1
    order = np.argsort(np.arange(len(y)) + len(y) * rng.uniform(-0.4, 0.4, len(y)))
    y = np.vstack([y[order], rng.standard_normal((len(y) // 2, d + 1), np.float32)])
    return data.x, y, np.column_stack([np.arange(count), np.argsort(order)[::forms]])


def test_unseen_lemmas_outweigh_other_forms():
    x, y, pairs = inflected()
    weights = TargetPrior.fit(x, y, pairs[:300]).weights(y)
    assert np.median(weights[pairs[300:, 1]]) > 2 * np.median(np.delete(weights, pairs[:, 1]))


def test_a_fit_prefers_the_forms_that_the_seed_lists(runtime):
    x, y, pairs = inflected()
    learnt, plain = (
        hnn_dist.fit(x, y, pairs=pairs[:300], marginals=kind, client=runtime.client)
        for kind in ("auto", "rank")
    )
    after, before = (
        hnn_dist.precision_at_k(model.search(k=1).indices, pairs[300:]) for model in (learnt, plain)
    )
    assert after > max(85, before + 10)
    assert learnt.report["alignment"]["marginals"] == "rank and seed"


@pytest.mark.parametrize("rows", [slice(20), slice(600), slice(None, None, 5), slice(None)])
def test_a_seed_like_any_other_words_changes_little(rows):
    assert log_weights(rows).std() < 0.15


def test_a_glossary_of_one_topic_says_little_of_other_words():
    assert log_weights(np.argsort(DATA.x[:, 0])[:200]).std() < 0.15


def test_zero_rows_and_fill_values_get_finite_weights():
    x, y, pairs = inflected()
    y[0], y[1] = 0, 1e30
    weights = TargetPrior.fit(x, y, pairs[:300]).weights(y)
    assert np.all((weights > 0.04) & (weights < 21))
    assert TargetPrior.fit(0 * x, 0 * y, pairs) is None
