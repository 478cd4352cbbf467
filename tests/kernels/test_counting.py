import numpy as np
import pytest
from scipy import sparse

from hnn_dist.kernels.counting import UNKNOWN, cooccurrences, row_totals
from hnn_dist.kernels.tokens import LINE_END
from hnn_dist.kernels.weighting import Weighting


def by_definition(lines, size, window):
    pairs = [
        (word, other)
        for line in lines
        for i, word in enumerate(line)
        for j, other in enumerate(line)
        if 0 < abs(i - j) <= window and UNKNOWN not in (word, other)
    ]
    return sparse.csr_array((np.ones(len(pairs), int), np.transpose(pairs)), shape=(size, size))


@pytest.mark.parametrize("window", [1, 3, 50])
@pytest.mark.parametrize("size", [5, 64, 9000])
def test_counts_pairs_within_a_line(size, window):
    rng = np.random.default_rng(size)
    choices = [UNKNOWN, 0, size - 1, *rng.integers(size, size=200)]
    lines = [rng.choice(choices, rng.integers(12)).tolist() for _ in range(200)]
    words = np.array([word for line in lines for word in [*line, LINE_END]], np.int32)
    exact = by_definition(lines, size, window)
    for rows in (slice(0, size), slice(2, size - 1)):
        found = cooccurrences(words, rows, size, window)
        assert (found != exact[rows]).nnz == 0
        assert found.has_canonical_format
    np.testing.assert_array_equal(row_totals(words, size, window), exact.sum(axis=1))


@pytest.mark.parametrize("smoothing", [0.75, 1.0])
@pytest.mark.parametrize("scheme", ["counts", "log", "pmi", "ppmi"])
def test_weightings(scheme, smoothing):
    counts = np.random.default_rng(0).poisson(0.6, (12, 12)) ** 3
    counts += counts.T
    counts[4] = counts[:, 4] = 0
    totals = counts.sum(axis=1)
    contexts = totals**smoothing / (totals**smoothing).sum()
    with np.errstate(all="ignore"):
        pmi = np.where(counts, np.log(counts / totals[:, None] / contexts), 0)
    exact = {"counts": counts, "log": np.log1p(counts), "pmi": pmi, "ppmi": pmi.clip(0)}[scheme]

    weighting = Weighting(scheme, smoothing, totals)
    whole = weighting.apply(sparse.csr_array(counts, dtype="f4"), 0, transpose=False)
    np.testing.assert_allclose(whole.toarray(), exact, atol=2e-6)
    assert whole.nnz == np.count_nonzero(exact)
    band = weighting.apply(sparse.csr_array(counts[3:9], dtype="f4"), 3, transpose=True)
    np.testing.assert_array_equal(band.toarray(), whole.toarray().T[3:9])
