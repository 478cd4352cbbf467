"""Block Golub-Kahan bidiagonalisation with thick restart (Baglama and Reichel, 2006).

With orthonormal ``U`` and ``V``, and one more orthonormal block ``F``, it keeps

    A V = U B        A^T U = V B^T + F C^T

where ``C`` is zero but for its last rows. The singular triplets of the small matrix ``B`` give
approximate ones of ``A``, and ``C`` gives their residuals without a product.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import linalg

from hnn_dist.embedding.svd.blocks import Block, Operator, Space
from hnn_dist.embedding.svd.orthogonal import Factors, orthonormalize


@dataclass(frozen=True)
class LanczosState:
    """A member's rows of the factorisation after a restart: all that it needs to go on."""

    left: np.ndarray
    values: np.ndarray
    right: np.ndarray
    front: np.ndarray
    coupling: np.ndarray
    products: int
    restarts: int


class Ritz(NamedTuple):
    """Leading singular triplets of ``B``, and ``|A^T u - s v|`` for what they lift to."""

    left: np.ndarray
    values: np.ndarray
    right: np.ndarray
    errors: np.ndarray


class Bidiagonalization:
    """The growing factorisation. ``A`` has at least as many rows as columns.

    In float32 only ``V`` is reorthogonalised, which halves the dense work. That keeps a left Ritz
    vector orthogonal to within rounding times ``s_max / s`` (Simon and Zha, 2000), and the solver
    turns to float64, where both sides are, when that is not enough.

    Attributes
    ----------
    left, right : list of Block
        ``U`` and ``V``, in blocks of ``width`` columns.
    deflated : sequence of Block
        Orthonormal vectors to which ``V`` is kept orthogonal.
    products : int
        Vectors that ``A`` or its transpose has multiplied.
    """

    def __init__(
        self, operator: Operator, front: Block, seed: int, deflated: Sequence[Block] = ()
    ) -> None:
        self.operator, self.dtype, self.width = operator, front.dtype, front.shape[1]
        self.left: list[Block] = []
        self.right: list[Block] = []
        self.products = self.restarts = 0
        self._front, self.seed, self.deflated = front, seed, deflated
        self._projected = np.zeros((0, 0))
        self._coupling = np.zeros((0, self.width))

    @classmethod
    def resume(cls, operator: Operator, state: LanczosState, seed: int) -> "Bidiagonalization":
        """Put a saved state back on the device."""
        self = cls(operator, operator.right.place(state.front), seed)
        count = len(state.values) // self.width
        self.left = [operator.left.place(part) for part in np.hsplit(state.left, count)]
        self.right = [operator.right.place(part) for part in np.hsplit(state.right, count)]
        self._projected, self._coupling = np.diag(state.values), state.coupling
        self.products, self.restarts = state.products, state.restarts
        return self

    @property
    def size(self) -> int:
        return len(self._projected)

    def extend(self) -> None:
        """Add one block to each side, in two products and two sums."""
        A, size, width, v = self.operator, self.size, self.width, self._front
        known, rest = len(self._coupling), A @ v
        if known:
            A.left.combine(self.left[-(known // width) :], -self._coupling, onto=rest)
        earlier = self.left if self.dtype == np.float64 else []
        u, overlap, diagonal = self._orthonormalize(A.left, rest, earlier)

        self._projected = linalg.block_diag(self._projected, diagonal)
        self._projected[size - known : size, size:] = self._coupling
        self._projected[: len(overlap), size:] += overlap
        self.left.append(u)
        self.right.append(v)

        if self.size == A.right.size:  # V is a whole basis, so nothing is left over
            self._coupling = np.zeros((width, width))
            return
        rest = A.right.combine([v], -diagonal.T, onto=A.T @ u)
        self._front, _, below = self._orthonormalize(A.right, rest, [*self.deflated, *self.right])
        self._coupling = below.T

    def ritz(self, count: int) -> Ritz:
        """Return the ``count`` leading triplets of ``B``."""
        left, values, right = _leading_triplets(self._projected, count, self.dtype)
        errors = np.linalg.norm(left[-len(self._coupling) :].T @ self._coupling, axis=1)
        return Ritz(*self.operator.left.member.agree(left, values, right, errors))

    def restart(self, ritz: Ritz, count: int) -> None:
        """Shrink the bases to ``count`` Ritz vectors, a multiple of the width."""
        self.left = self._rotate(self.operator.left, self.left, ritz.left[:, :count])
        self.right = self._rotate(self.operator.right, self.right, ritz.right[:, :count])
        self._projected = np.diag(ritz.values[:count])
        self._coupling = ritz.left[-len(self._coupling) :, :count].T @ self._coupling

    def kept(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the values and errors of the Ritz triplets. Valid straight after a restart."""
        return np.diag(self._projected), np.linalg.norm(self._coupling, axis=1)

    def state(self) -> LanczosState:
        """Copy the factorisation to main memory. Valid straight after a restart."""
        left, right = self.operator.left, self.operator.right
        return LanczosState(
            left=left.collect(self.left),
            values=np.diag(self._projected),
            right=right.collect(self.right),
            front=right.collect([self._front]),
            coupling=self._coupling,
            products=self.products,
            restarts=self.restarts,
        )

    def _orthonormalize(self, space: Space, product: Block, basis: list[Block]) -> Factors:
        # Seeds follow from the count of products, so a resumed run draws what the first would have.
        self.products += self.width
        return orthonormalize(space, product, basis, seed=(self.seed << 40) + (self.products << 4))

    def _rotate(self, space: Space, basis: list[Block], vectors: np.ndarray) -> list[Block]:
        parts = np.hsplit(vectors.astype(self.dtype), vectors.shape[1] // self.width)
        return [space.combine(basis, part) for part in parts]


def _leading_triplets(
    matrix: np.ndarray, count: int, dtype: np.dtype
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    if dtype == np.float32:
        # Squaring in float64 loses nothing that float32 vectors hold, and takes a third the time.
        squares, right = linalg.eigh(matrix.T @ matrix, driver="evd", check_finite=False)
        squares, right = squares[::-1][:count], np.ascontiguousarray(right[:, ::-1][:, :count])
        if squares[-1] > 1e-8 * squares[0]:
            values = np.sqrt(squares)
            return matrix @ right / values, values, right
    left, values, right = linalg.svd(matrix, check_finite=False)
    return left[:, :count], values[:count], right[:count].T
