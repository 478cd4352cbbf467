import numpy as np

from hnn_dist.alignment import contrastive
from hnn_dist.alignment.contrastive import Examples
from hnn_dist.alignment.linear import onto_sphere
from hnn_dist.alignment.projection import Projection
from hnn_dist.kernels.edges import EdgeKernels
from hnn_dist.kernels.geometry import unit
from hnn_dist.kernels.pool import DevicePool
from tests.languages import dense_search, languages

TEMPERATURE = 0.1
KERNELS = EdgeKernels(DevicePool())


def loss(a, b, pairs, neighbors, drawn, bias):
    """The docstring's loss, a word at a time. Eight random negatives count for 3 sqrt(n) words."""
    a, b = unit(a), unit(b)
    words = []
    for i in np.unique(pairs[:, 0]):
        golds, terms = pairs[pairs[:, 0] == i, 1], np.exp((b @ a[i] + bias) / TEMPERATURE)
        wrong = np.where(np.isin(np.arange(len(b)), golds), 0, terms)
        far = 3 * np.sqrt(len(b)) * wrong[drawn[pairs[:, 0] == i]].mean(axis=1)
        words.append(np.mean(np.log1p((wrong[neighbors[i]].sum() + far) / terms[golds])))
    return np.mean(words)


def test_the_gradient_is_that_of_the_stated_loss():
    rng = np.random.default_rng(1)
    data = languages(60, 6, noise=0.6, rotate=False)
    x, y = unit(data.x).astype(float), unit(data.y).astype(float)
    ahead = dense_search()(x, y, 10).indices
    second_meanings = np.column_stack([np.arange(10), ahead[:10, 1]])
    pairs = np.unique(np.concatenate([data.pairs(slice(40)), second_meanings]), axis=0)
    bias = 0.05 * rng.standard_normal(60)
    at, step = np.eye(6) + 0.1 * rng.standard_normal((2, 6, 6))
    examples = Examples.of(pairs, ahead, bias, 60)
    gradient = contrastive.negative_gradient(KERNELS, x, y, examples, at)
    fixed = y, pairs, ahead, examples.candidates[:, -8:], bias
    after, before = (loss(x @ (at + h * step), *fixed) for h in (1e-6, -1e-6))
    slope = np.vdot(gradient, step) / -TEMPERATURE
    np.testing.assert_allclose(slope, (after - before) / 2e-6, rtol=1e-2)


def train(own, other, pairs):
    neighbors, size = dense_search()(own, other, 20).indices, len(other)
    examples = Examples.of(pairs, neighbors, np.zeros(size), size)
    return contrastive.train(KERNELS, own, other, examples)


def test_training_keeps_the_directions_that_tell_topics_apart():
    rng = np.random.default_rng(0)
    topics = np.eye(64)[rng.integers(8, size=4000)]
    meanings = topics + np.append(np.zeros(8), np.ones(56)) * rng.standard_normal((4000, 64)) / 8
    x, y = map(unit, (meanings + rng.standard_normal((2, 4000, 64)) / 8).astype(np.float32))
    correction = train(x, y, np.arange(4000).repeat(2).reshape(-1, 2))[:8, :8]
    contrast = np.diag(correction).mean() - correction[0, 1:].mean()
    assert contrast > 0.4


def test_training_improves_retrieval_of_unseen_words():
    data = languages(1500, 64, noise=np.repeat([0.5, 1.6], 32), rotate=False)
    x, y, pairs = unit(data.x), unit(data.y), data.pairs(slice(1000))
    trained = []
    for own, other, ordered in (x, y, pairs), (y, x, pairs[:, ::-1]):
        trained.append(train(own, other, ordered))
    unseen = slice(1000, None)
    before = data.precision(Projection(), Projection(), unseen)
    assert data.precision(*onto_sphere(*trained), unseen) > before + 20
