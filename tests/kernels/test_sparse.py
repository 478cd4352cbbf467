import numpy as np
import pytest
from scipy import sparse

from hnn_dist.kernels import sparse as kernels

every_path = pytest.mark.parametrize(
    ("width", "dtype"), [(16, "f4"), (32, "f4"), (48, "f4"), (64, "f4"), (5, "f4"), (32, "f8")]
)
awkward_heights = pytest.mark.parametrize("rows", [1, 7, 128, 333])


@pytest.fixture(autouse=True)
def _own_dense_kernel(monkeypatch):
    monkeypatch.setattr(kernels, "_OWN_DENSE_KERNEL", True)


def noise(dtype, *shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def assert_close(found, exact, dtype):
    np.testing.assert_allclose(found, exact, atol=2000 * np.finfo(dtype).eps)


@every_path
@awkward_heights
@pytest.mark.parametrize("stored", ["f4", "f8"])
def test_sparse_product(rows, width, dtype, stored):
    matrix = sparse.random_array((rows, 41), density=0.07, dtype=stored, rng=0, format="csr")
    out, panel = noise(dtype, rows, width), noise(dtype, 41, width)
    exact = out + matrix.toarray().astype(float) @ panel
    kernels.add_product(out, kernels.to_device(matrix, "cpu"), panel)
    assert_close(out, exact, dtype)


@every_path
@awkward_heights
def test_dense_products(rows, width, dtype):
    panels = [noise(dtype, rows, 16), noise(dtype, rows, 32)]
    out, coefficients = noise(dtype, rows, width), noise("f8", 48, width)
    basis = np.hstack(panels).astype(float)
    assert_close(kernels.inner_products(panels, out), basis.T @ out, dtype)
    exact = out + basis @ coefficients
    kernels.add_combination(out, panels, coefficients)
    assert_close(out, exact, dtype)


@every_path
def test_overwriting_ignores_what_was_there(width, dtype):
    matrix = sparse.random_array((333, 333), density=0.003, dtype="f4", rng=0, format="csr")
    panel, coefficients = noise(dtype, 333, width), noise("f8", width, width)
    first, second = np.full((2, 333, width), np.nan, dtype)
    kernels.add_product(first, kernels.to_device(matrix, "cpu"), panel, overwrite=True)
    kernels.add_combination(second, [panel], coefficients, overwrite=True)
    assert_close(first, matrix @ panel, dtype)
    assert_close(second, panel @ coefficients, dtype)


@pytest.mark.skipif(not kernels._CONVERTS_HALVES, reason="the processor has no half precision")
@pytest.mark.parametrize("width", [16, 32, 48])
@pytest.mark.parametrize("power", [-60, 0, 60])
def test_a_rounded_panel_is_the_nearest_in_half_precision_at_any_scale(monkeypatch, width, power):
    monkeypatch.setattr(kernels, "_CACHE_BYTES", 0)
    matrix = sparse.random_array((77, 301), density=0.1, dtype="f4", rng=0, format="csr")
    panel, out = noise("f4", 301, width), np.empty((77, width), "f4")
    panel[300, 3] = -20  # the largest magnitude, in the last part
    halves = kernels.rounded(panel * 2.0**power, lambda *call: list(map(*call)), 3)
    kernels.add_product(out, kernels.to_device(matrix, "cpu"), halves, overwrite=True)
    assert_close(out / 2.0**power, matrix @ panel.astype("f2").astype("f8"), "f4")


def test_long_inner_products_do_not_drift():
    panel = np.full((300_000, 16), 0.1, np.float32)
    np.testing.assert_allclose(kernels.inner_products([panel], panel), 3000, rtol=3e-6)
