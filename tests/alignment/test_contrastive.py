import numpy as np
from scipy.special import log_softmax

from hnn_dist.alignment import contrastive
from hnn_dist.alignment.contrastive import Examples
from hnn_dist.alignment.linear import onto_sphere
from hnn_dist.alignment.projection import Projection
from hnn_dist.kernels.edges import EdgeKernels
from hnn_dist.kernels.geometry import unit
from hnn_dist.kernels.pool import DevicePool
from tests.languages import dense_search, languages

TEMPERATURE = 0.12
KERNELS = EdgeKernels(DevicePool())


def loss(a, b, pairs, neighbors, bias):
    """The docstring's loss, a word at a time."""
    a, b = unit(a), unit(b)
    words = []
    for i in np.unique(pairs[:, 0]):
        golds = pairs[pairs[:, 0] == i, 1]
        negatives = [c for c in neighbors[i] if c not in golds]
        logits = [(b[[j, *negatives]] @ a[i] + bias[[j, *negatives]]) / TEMPERATURE for j in golds]
        words.append(-np.mean(log_softmax(logits, axis=1)[:, 0]))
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
    gradient = contrastive.negative_gradient(KERNELS, x, y, Examples.of(pairs, ahead, bias), at)
    after, before = (loss(x @ (at + h * step), y, pairs, ahead, bias) for h in (1e-6, -1e-6))
    slope = np.vdot(gradient, step) / -TEMPERATURE
    np.testing.assert_allclose(slope, (after - before) / 2e-6, rtol=1e-2)


def test_training_improves_retrieval_of_unseen_words():
    data = languages(1500, 64, noise=np.repeat([0.5, 1.6], 32), rotate=False)
    x, y, pairs = unit(data.x), unit(data.y), data.pairs(slice(1000))
    trained = []
    for own, other, ordered in (x, y, pairs), (y, x, pairs[:, ::-1]):
        examples = Examples.of(ordered, dense_search()(own, other, 20).indices, np.zeros(1500))
        trained.append(contrastive.train(KERNELS, own, other, examples))
    unseen = slice(1000, None)
    before = data.precision(Projection(), Projection(), unseen)
    assert data.precision(*onto_sphere(*trained), unseen) > before + 20
