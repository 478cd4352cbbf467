from functools import partial

import dask.array as da
import numpy as np
import pytest

from hnn_dist.alignment.projection import fit_normalization
from hnn_dist.cluster.rows import concatenated, for_task, mapped, read, scan, sliced

X = np.random.default_rng(0).normal(size=(5000, 4)).astype(np.float32)
HEIGHTS = (1, 0, 2999, 2000)
SPANS = [slice(0, 5000), slice(2990, 3010), slice(7, 7), np.array([4999, 0, 3000, 0]), np.arange(0)]


@pytest.mark.parametrize("span", SPANS)
def test_blocks_read_as_one_array(span):
    pieces = np.split(X, np.cumsum(HEIGHTS)[:-1])
    np.testing.assert_array_equal(read(concatenated(*pieces), span), X[span])
    np.testing.assert_array_equal(
        read(sliced(concatenated(*pieces), span), slice(1, 3)), X[span][1:3]
    )
    np.testing.assert_array_equal(read(da.from_array(X, (HEIGHTS, 4)), span), X[span])


@pytest.mark.parametrize("stacked", [False, True])
def test_the_workers_find_the_same_centre_and_rows_as_the_driver(runtime, stacked):
    lazy = da.from_array(X, (HEIGHTS, 4))
    given = concatenated(mapped(-lazy[:3000], np.negative), X[3000:]) if stacked else lazy
    projection = fit_normalization("unit,center", given, partial(scan, runtime), read)
    np.testing.assert_array_equal(projection.apply(X), fit_normalization("unit,center", X).apply(X))
    parts = [for_task(runtime, mapped(given, projection.apply), span) for span in SPANS]
    for span, rows in zip(SPANS, runtime.gather(runtime.map(read, parts)), strict=True):
        np.testing.assert_array_equal(rows, projection.apply(X[span]))
