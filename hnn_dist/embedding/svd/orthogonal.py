"""Orthonormalise a block against a basis, from inner products alone.

Each round asks for the block's products with the basis and with itself in one sum over the
team, and whitens what the projection leaves (SVQB: Stathopoulos and Wu, 2002). A round is exact to
rounding times the square of the block's condition number, so a well-conditioned block needs one.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hnn_dist.embedding.svd.blocks import Block, Space

_WELL_CONDITIONED = 200.0
"""The largest ratio of squared lengths, before and after the projection, that one round serves."""

_MOST_ROUNDS = 8


class Factors(NamedTuple):
    """``block = hstack(basis) @ overlap + orthonormal @ factor``, to rounding."""

    orthonormal: Block
    overlap: np.ndarray
    factor: np.ndarray


def orthonormalize(space: Space, block: Block, basis: Sequence[Block], *, seed: int) -> Factors:
    """Factor a block into its part inside an orthonormal basis and new orthonormal columns.

    Where the block has fewer new directions than columns, which is a breakdown of Lanczos, random
    directions fill the gap, and their rows of ``factor`` are zero.

    Raises
    ------
    FloatingPointError
        If the products are not finite in the block's type.
    """
    dtype, width = block.dtype, block.shape[1]
    rounding, size = np.finfo(dtype).eps, sum(each.shape[1] for each in basis)
    overlap, factor = np.zeros((size, width)), np.eye(width)
    for attempt in range(_MOST_ROUNDS):
        products = space.inner([*basis, block], block)
        if not np.isfinite(products).all():
            break
        inside, gram = products[:size], products[size:]
        squares, directions, before = space.member.agree(
            *np.linalg.eigh(gram - inside.T @ inside), np.linalg.eigvalsh(gram)
        )
        longest = max(before[-1], np.finfo(dtype).tiny)
        if attempt == 0:
            negligible = 8 * rounding * np.sqrt(longest)

        # A direction that rounding hides is stretched only part of the way. The next round sees it.
        lengths = np.sqrt(np.maximum(squares, 16 * rounding * longest))
        overlap += inside @ factor
        factor = (directions * lengths).T @ factor
        whitening = directions / lengths
        blocks, coefficients = [*basis, block], np.vstack([-inside @ whitening, whitening])
        if squares[0] * _WELL_CONDITIONED >= longest:
            return Factors(space.combine(blocks, coefficients), overlap, factor)

        hidden = squares <= 16 * rounding * longest
        empty = hidden & ((np.linalg.norm(factor, axis=1) <= negligible) | (not gram.any()))
        if empty.any():
            factor[empty] = coefficients[:, empty] = 0
            blocks.append(space.random(width, dtype, seed + attempt))
            coefficients = np.vstack([coefficients, np.diag(empty)])
        block = space.combine(blocks, coefficients)
    raise FloatingPointError(f"the products of the matrix are beyond the range of {dtype}")
