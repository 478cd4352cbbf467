import numpy as np
from scipy.special import log_softmax

from hnn_dist.alignment import contrastive
from hnn_dist.alignment.contrastive import InfoNCEBatch, InfoNCELoss
from hnn_dist.alignment.linear import onto_sphere
from hnn_dist.alignment.projection import Projection
from hnn_dist.kernels.edges import EdgeKernels
from hnn_dist.kernels.geometry import unit
from hnn_dist.kernels.pool import DevicePool
from tests.languages import dense_search, languages

TEMPERATURE = 0.06
KERNELS = EdgeKernels(DevicePool())


def loss(a, b, pairs, neighbors, bias):
    """The docstring's loss, a word at a time."""
    a, b = unit(a), unit(b)
    words = []
    for i in np.unique(pairs[:, 0]):
        golds = pairs[pairs[:, 0] == i, 1]
        negatives = [c for c in neighbors[i, :8] if c not in golds]
        logits = [(b[[j, *negatives]] @ a[i] + bias[[j, *negatives]]) / TEMPERATURE for j in golds]
        words.append(-np.mean(log_softmax(logits, axis=1)[:, 0]))
    return np.mean(words)


def test_the_gradient_is_that_of_the_stated_loss():
    rng = np.random.default_rng(1)
    data = languages(60, 6, noise=0.6, rotate=False)
    x, y = unit(data.x).astype(float), unit(data.y).astype(float)
    ahead, behind = dense_search()(x, y, 10).indices, dense_search()(y, x, 10).indices
    second_meanings = np.column_stack([np.arange(10), ahead[:10, 1]])
    pairs = np.unique(np.concatenate([data.pairs(slice(40)), second_meanings]), axis=0)
    f, g = 0.05 * rng.standard_normal((2, 60))

    def total(matrices):
        a, b = x @ matrices[0], y @ matrices[1]
        return loss(a, b, pairs, ahead, g) + loss(b, a, pairs[:, ::-1], behind, f)

    at, step = np.eye(6) + 0.1 * rng.standard_normal((2, 6, 6)), rng.standard_normal((2, 6, 6))
    batches = InfoNCEBatch.of(pairs, ahead, g), InfoNCEBatch.of(pairs[:, ::-1], behind, f)
    slope = (
        np.vdot(InfoNCELoss.of(KERNELS, x, y, *batches).negative_gradient(*at), step) / -TEMPERATURE
    )
    measured = (total(at + 1e-6 * step) - total(at - 1e-6 * step)) / 2e-6
    np.testing.assert_allclose(slope, measured, rtol=1e-2)


def test_training_improves_retrieval_of_unseen_words():
    data = languages(1500, 64, noise=np.repeat([0.5, 1.6], 32), rotate=False)
    x, y, pairs = unit(data.x), unit(data.y), data.pairs(slice(1000))
    forward = InfoNCEBatch.of(pairs, dense_search()(x, y, 8).indices, np.zeros(1500))
    backward = InfoNCEBatch.of(pairs[:, ::-1], dense_search()(y, x, 8).indices, np.zeros(1500))
    unseen = slice(1000, None)
    before = data.precision(Projection(), Projection(), unseen)
    trained = contrastive.train(
        InfoNCELoss.of(KERNELS, x, y, forward, backward), np.eye(64), np.eye(64)
    )
    assert data.precision(*onto_sphere(*trained), unseen) > before + 20
