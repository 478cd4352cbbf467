import numpy as np
import pytest

from hnn_dist.kernels.select import choose_kernels


@pytest.mark.parametrize("precision", ["single", "half"])
def test_a_fused_sweep_leaves_the_dustbin_its_share(cupy, fused_only, precision):
    rng = np.random.default_rng(0)
    x, y = rng.standard_normal((2, 40, 16), np.float32) / 4
    dustbin_logits, kernels = rng.uniform(2, 6, 40), choose_kernels("cuda", precision, 1 << 20)
    sides = (kernels.pack(cupy.asarray(side)) for side in (x, y))
    swept = kernels.sweep(
        *sides, cupy.zeros(40), 3.0, cupy.ones(40), dustbin_logits=cupy.asarray(dustbin_logits)
    )
    entries = np.exp(3.0 * x @ y.T)
    expected = (entries / (entries.sum(axis=1) + np.exp(dustbin_logits))[:, None]).sum(axis=0)
    np.testing.assert_allclose(swept.mass.get(), expected, rtol=5e-3)
