import dask.array as da
import numpy as np
import pytest

from hnn_dist.alignment.projection import Projected, fit_normalization
from hnn_dist.cluster.rows import LazyRows, Portion

X = np.random.default_rng(0).normal(size=(5000, 4)).astype(np.float32)
HEIGHTS = (1, 0, 2999, 2000)
SPANS = [slice(0, 5000), slice(2990, 3010), slice(7, 7), np.array([4999, 0, 3000, 0]), np.arange(0)]


@pytest.mark.parametrize("span", SPANS)
def test_blocks_read_as_one_array(span):
    pieces = np.split(X, np.cumsum(HEIGHTS)[:-1])
    np.testing.assert_array_equal(Portion(pieces, span).read(), X[span])
    np.testing.assert_array_equal(Portion(pieces, span).part(slice(1, 3)).read(), X[span][1:3])
    np.testing.assert_array_equal(LazyRows(da.from_array(X, (HEIGHTS, 3)))[span], X[span])


def test_the_workers_find_the_same_centre_and_rows_as_the_driver(runtime):
    lazy = LazyRows(da.from_array(X, (HEIGHTS, 4)))
    projection = fit_normalization("unit,center", lazy, runtime.supply.scan)
    np.testing.assert_array_equal(projection.apply(X), fit_normalization("unit,center", X).apply(X))
    portions = [runtime.supply.portion(Projected(lazy, projection), span) for span in SPANS]
    for span, rows in zip(SPANS, runtime.gather(runtime.map(Portion.read, portions)), strict=True):
        np.testing.assert_array_equal(rows, projection.apply(X[span]))
