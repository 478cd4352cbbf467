import numpy as np
import pytest

from hnn_dist.embedding.svd.bidiagonal import orthonormalize
from hnn_dist.embedding.svd.blocks import Operator

RNG = np.random.default_rng(0)
BASIS = np.linalg.qr(RNG.standard_normal((200, 32)))[0]
NOISE = RNG.standard_normal((200, 16))
INSIDE = BASIS @ RNG.standard_normal((32, 16))
BLOCKS = {
    "random": NOISE,
    "zero": 0 * NOISE,
    "inside the basis": INSIDE,
    "almost inside": INSIDE + 1e-5 * NOISE,
    "columns of the basis": BASIS[:, :16],
    "equal columns": np.repeat(NOISE[:, :2], 8, axis=1),
    "graded": (NOISE * 0.1 ** np.arange(16)) @ np.linalg.qr(NOISE[:16])[0],
}


@pytest.mark.parametrize("dtype", [np.dtype("f4"), np.dtype("f8")])
@pytest.mark.parametrize("name", BLOCKS)
def test_gives_new_orthonormal_columns_that_rebuild_the_block(name, dtype):
    space, block = Operator.of(BASIS).left, BLOCKS[name].astype(dtype)
    basis = [space.place(BASIS.astype(dtype))]
    new, overlap, factor = orthonormalize(space, space.place(block), basis, seed=0)
    both = np.hstack([BASIS, new])
    rounding = 300 * np.finfo(dtype).eps
    np.testing.assert_allclose(both.T @ both, np.eye(48), atol=rounding)
    rebuilt = both @ np.vstack([overlap, factor])
    assert np.linalg.norm(rebuilt - block) <= rounding * np.linalg.norm(block) + 1e-30
