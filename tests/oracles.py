"""Retrieval in dense float64, straight from the formulas."""

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import logsumexp, softmax


def clouds(m, n, d=12, seed=0):
    """Two sets of vectors off the origin and of mixed lengths, so that there are hubs."""
    rng = np.random.default_rng(seed)
    return tuple(
        ((rng.normal(size=(count, d)) + 0.4) * rng.uniform(0.7, 1.3, (count, 1))).astype(np.float32)
        for count in (m, n)
    )


def distances(x, y, metric="cosine"):
    return cdist(x.astype(float), y.astype(float), metric)


def plan(d, bias, epsilon):
    return softmax((bias - d) / epsilon, axis=1)


def marginal_error(d, bias, epsilon, balance=1.0):
    wanted = softmax(-bias * (1 - balance) / (balance * epsilon))
    return np.abs(plan(d, bias, epsilon).mean(axis=0) - wanted).sum()


def bias(d, method, epsilon, balance=1.0, k=10):
    if method == "nn":
        return np.zeros(d.shape[1])
    if method == "csls":
        return np.sort(d, axis=0)[:k].mean(axis=0) / 2
    beta = -epsilon * logsumexp(-d / epsilon, axis=0)
    while method == "hnn" and marginal_error(d, beta, epsilon, balance) > 1e-8:
        log_u = -logsumexp((beta - d) / epsilon, axis=1, keepdims=True)
        beta = -balance * epsilon * logsumexp(log_u - d / epsilon, axis=0)
    return beta


def centred(values):
    return values - values.mean()
