import numpy as np
import pytest

from hnn_dist import InputError
from hnn_dist.api.retrieval.forecast import forecast
from hnn_dist.runtime.settings import ClusterOptions
from hnn_dist.settings import Settings

CLUSTER = ClusterOptions(threads=2, device="cpu", memory=10**9)


def vectors(dimension):
    return np.broadcast_to(np.float32(1), (50_000, dimension))


def test_long_lists_need_room():
    sides = vectors(100), vectors(100)
    short, long = (forecast(*sides, Settings(), CLUSTER, k)["blocks"] for k in (10, 2000))
    assert int(long.split()[0]) > int(short.split()[0])
    with pytest.raises(InputError, match="too small"):
        forecast(*sides, Settings(approximate=True), CLUSTER, 50_000)


def test_unequal_dimensions_count_as_the_larger():
    described = forecast(vectors(50), vectors(80), Settings(metric="sqeuclidean"), CLUSTER, 10)
    assert "80 dimensions" in described["matrix"]
