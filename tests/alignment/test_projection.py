import numpy as np
import pytest

from hnn_dist.alignment.projection import Projection, fit_normalization
from hnn_dist.alignment.settings import parse_steps
from hnn_dist.errors import InputError
from hnn_dist.kernels.geometry import unit

rng = np.random.default_rng(0)


def test_the_centre_is_the_mean_of_every_row_after_the_earlier_steps():
    rows = rng.standard_normal((5000, 6)) + np.linspace(0, 4, 5000)[:, None]
    expected = rows / np.linalg.norm(rows, axis=1, keepdims=True)
    expected -= expected.mean(axis=0)
    expected /= np.linalg.norm(expected, axis=1, keepdims=True)
    projection = fit_normalization("unit,center,unit", rows)
    np.testing.assert_allclose(projection.apply(rows), expected, atol=1e-5)


@pytest.mark.parametrize("scale", [1e-30, 1.0, 1e30])
def test_unit_survives_extreme_and_zero_rows(scale):
    rows = np.array([[3, 4], [0, 0]], np.float32) * np.float32(scale)
    np.testing.assert_allclose(unit(rows), [[0.6, 0.8], [0, 0]], atol=1e-6)


def test_arrays_restore_a_long_chain_in_its_order():
    projection = Projection()
    for _ in range(4):
        projection = projection.then("center", rng.standard_normal(3)).then("unit")
        projection = projection.then("linear", rng.standard_normal((3, 3)))
    arrays = dict(reversed(projection.to_arrays().items()))
    rows = rng.standard_normal((5, 3)).astype(np.float32)
    before = rows.copy()
    assert np.array_equal(Projection.from_arrays(arrays).apply(rows), projection.apply(rows))
    assert np.array_equal(rows, before)


def test_an_unknown_step_asks_for_an_upgrade():
    with pytest.raises(InputError, match="upgrade"):
        Projection.from_arrays({"00-warp": np.ones(2)})


def test_steps_are_checked():
    assert parse_steps("Unit, centre") == "unit,center"
    for text in ("", "unit,none", "whiten"):
        with pytest.raises(ValueError, match="joined by commas"):
            parse_steps(text)
