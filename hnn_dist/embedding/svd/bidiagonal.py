"""Block Golub-Kahan bidiagonalisation with thick restart (Baglama and Reichel, 2006).

With orthonormal ``U`` and ``V``, and one more orthonormal block ``F``, it keeps

    A V = U B        A^T U = V B^T + F C^T

where ``C`` is zero but for its last rows. The singular triplets of the small matrix ``B`` give
approximate ones of ``A``, and ``C`` gives their residuals without a product.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import linalg

from hnn_dist.embedding.svd.blocks import Block, Operator, Partition
from hnn_dist.kernels.arrays import to_host

_WELL_CONDITIONED = 200.0
"""One round is enough up to this ratio of squared lengths, before and after the projection."""

_MAX_ROUNDS = 8

_ROUGH_SPREAD = 100.0
"""Steps are exact if the largest singular value is over this many times those that they work on."""

_PROBE_WIDTH, _PROBE_CAPACITY, _PROBE_MIN_STEPS = 16, 128, 4


@dataclass(frozen=True)
class LanczosState:
    """A worker's rows of the factorisation after a restart: all that it needs to go on."""

    left: np.ndarray
    values: np.ndarray
    right: np.ndarray
    front: np.ndarray
    coupling: np.ndarray
    products: int
    restarts: int


class Ritz(NamedTuple):
    """Leading triplets of ``B``, and ``|A^T u - s v|`` of the corresponding triplets of ``A``."""

    left: np.ndarray
    values: np.ndarray
    right: np.ndarray
    errors: np.ndarray


class Factors(NamedTuple):
    """``block = hstack(basis) @ overlap + orthonormal @ factor``, to rounding."""

    orthonormal: Block
    overlap: np.ndarray
    factor: np.ndarray


class Bidiagonalization:
    """The growing factorisation. ``A`` has at least as many rows as columns.

    In float32 only ``V`` is reorthogonalised, and of ``U`` only the last block is kept, which
    halves the dense work and the memory. The left Ritz vectors are then ``A V / s``, orthogonal to
    within rounding times ``s_max / s`` (Simon and Zha, 2000). When that is not enough the solver
    turns to float64, where both sides are kept.

    Attributes
    ----------
    left, right : list of Block
        ``U`` and ``V``, in blocks of ``width`` columns.
    deflated : sequence of Block
        Orthonormal vectors to which ``V`` is kept orthogonal.
    rough : bool
        Whether a step may multiply by blocks in half precision.
    products : int
        The number of matrix-vector products so far.
    """

    def __init__(
        self, operator: Operator, front: Block, seed: int, deflated: Sequence[Block] = ()
    ) -> None:
        self.operator, self.dtype, self.width = operator, front.dtype, front.shape[1]
        self.left: list[Block] = []
        self.right: list[Block] = []
        self.two_sided, self.rough = self.dtype == np.float64, False
        self.products = self.restarts = 0
        self._front, self.seed, self.deflated = front, seed, deflated
        self._projected = np.zeros((0, 0))
        self._coupling = np.zeros((0, self.width))

    @classmethod
    def resume(cls, operator: Operator, state: LanczosState, seed: int) -> "Bidiagonalization":
        """Put a saved state back on the device."""
        self = cls(operator, operator.right.place(state.front), seed)
        count = len(state.values) // self.width
        if self.two_sided:
            self.left = [operator.left.place(part) for part in np.hsplit(state.left, count)]
        self.right = [operator.right.place(part) for part in np.hsplit(state.right, count)]
        self._projected, self._coupling = np.diag(state.values), state.coupling
        self.products, self.restarts = state.products, state.restarts
        return self

    @property
    def size(self) -> int:
        return len(self._projected)

    def extend(self) -> None:
        """Add one block to each side, in two products and two all-reduces."""
        A, size, width, v = self._step_operator(), self.size, self.width, self._front
        known, earlier = len(self._coupling), self.left if self.two_sided else []
        u, overlap, diagonal = self._orthonormalize(A.left, self._next_left(A), earlier)

        self._projected = linalg.block_diag(self._projected, diagonal)
        self._projected[size - known : size, size:] = self._coupling
        self._projected[: len(overlap), size:] += overlap
        self.left = [*earlier, u]
        self.right.append(v)

        if self.size == A.right.size:  # V is a whole basis, so nothing is left over
            self._coupling = np.zeros((width, width))
            return
        rest = A.right.combine([v], -diagonal.T, onto=A.T @ u)
        self._front, _, below = self._orthonormalize(A.right, rest, [*self.deflated, *self.right])
        self._coupling = below.T

    def ritz(self, count: int) -> Ritz:
        """Return the ``count`` leading triplets of ``B``."""
        worker = self.operator.left.worker
        left, values, right = _leading_triplets(self._projected, count, self.dtype, worker.xp)
        errors = np.linalg.norm(left[-len(self._coupling) :].T @ self._coupling, axis=1)
        return Ritz(*worker.broadcast(left, values, right, errors, on_device=True))

    def restart(self, ritz: Ritz, count: int) -> None:
        """Shrink the bases to ``count`` Ritz vectors, a multiple of the width."""
        A = self.operator
        self.left = A.left.rotate(self.left, ritz.left[:, :count]) if self.two_sided else []
        self.right = A.right.rotate(self.right, ritz.right[:, :count])
        self._projected = np.diag(ritz.values[:count])
        self._coupling = ritz.left[-len(self._coupling) :, :count].T @ self._coupling

    def kept(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the values and errors of the Ritz triplets. Valid straight after a restart."""
        return np.diag(self._projected), np.linalg.norm(self._coupling, axis=1)

    def state(self) -> LanczosState:
        """Copy the factorisation to main memory. Valid straight after a restart."""
        left, right = self.operator.left, self.operator.right
        return LanczosState(
            left=left.collect(self.left) if self.left else np.empty((left.height, 0)),
            values=np.diag(self._projected),
            right=right.collect(self.right),
            front=right.collect([self._front]),
            coupling=self._coupling,
            products=self.products,
            restarts=self.restarts,
        )

    def measure_errors(self, count: int) -> np.ndarray:
        """Return the larger of ``|A v - s u|`` and ``|A^T u - s v|`` for the leading triplets.

        The products are exact. This also completes ``U``. Valid straight after a restart.
        """
        A, values, errors = self.operator, np.diag(self._projected), []
        scales = np.zeros(self.size)
        if not self.two_sided:
            scales[:count] = 1 / values[:count]
        for number, v in enumerate(self.right):
            columns, image = slice(number * self.width, (number + 1) * self.width), A @ v
            if not self.two_sided:
                self.left.append(_gram_schmidt(A.left, self.left, image, scales[columns]))
            u, s = self.left[number], values[columns]
            forward = _distances(A.left, image, u, s)
            errors.append(np.maximum(forward, _distances(A.right, A.T @ u, v, s)))
        self.products += 2 * self.size
        return np.concatenate(errors)[:count]

    def _step_operator(self) -> Operator:
        """Return the rough operator once ``B`` shows that no value would magnify its errors."""
        if not self.rough or self.size < 2 * self.width:
            return self.operator
        lengths = np.linalg.norm(self._projected, axis=0)
        safe = lengths.max() <= _ROUGH_SPREAD * lengths[-self.width :].mean()
        return self.operator.rough if safe else self.operator

    def _next_left(self, A: Operator) -> Block:
        """Return ``A F - U C``."""
        front, coupling = self._front, self._coupling
        if self.left:
            recent = self.left[-(len(coupling) // self.width) :]
            return A.left.combine(recent, -coupling, onto=A @ front)
        if not self.size:
            return A @ front
        # After a restart U = A V / s. Where s is lost in rounding, B needs no such column.
        values = np.diag(self._projected)
        resolved = values > 8 * np.finfo(self.dtype).eps * values[0]
        self._coupling = coupling * resolved[:, None]
        shares = self._coupling / np.where(resolved, values, 1)[:, None]
        return A @ A.right.combine([*self.right, front], np.vstack([-shares, np.eye(self.width)]))

    def _orthonormalize(self, partition: Partition, product: Block, basis: list[Block]) -> Factors:
        # Seeds follow from the count of products, so a resumed run draws what the first would have.
        self.products += self.width
        return orthonormalize(
            partition, product, basis, seed=(self.seed << 40) + (self.products << 4)
        )


def _gram_schmidt(
    partition: Partition, basis: list[Block], block: Block, scales: np.ndarray
) -> Block:
    """Orthonormalise ``block * scales`` in order, to first order in its small defect.

    Rounding leaves a trace of the leading left vectors in ``A v``, which ``A^T`` would magnify.
    """
    products = partition.inner([*basis, block], block) * scales
    inside, gram = products[: -len(scales)], scales[:, None] * products[-len(scales) :]
    own = np.diag((3 - np.diag(gram)) / 2) - np.triu(gram, 1)
    return partition.combine([*basis, block], np.vstack([-inside, scales[:, None] * own]))


def _distances(partition: Partition, image: Block, block: Block, scales: np.ndarray) -> np.ndarray:
    """Return the lengths of the columns of ``image - block * scales``. It overwrites ``image``."""
    rest = partition.combine([block], -np.diag(scales), onto=image)
    return np.sqrt(np.diag(partition.inner([rest], rest)))


def _leading_triplets(
    matrix: np.ndarray, count: int, dtype: np.dtype, xp: Any
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    if dtype == np.float32:
        # Squaring in float64 loses nothing that float32 vectors hold, and takes a third the time.
        # Every worker repeats this, so GPUs would gain little from each other if it ran on a CPU.
        held = xp.asarray(matrix)
        squares, right = map(to_host, xp.linalg.eigh(held.T @ held))
        squares, right = squares[::-1][:count], np.ascontiguousarray(right[:, ::-1][:, :count])
        if squares[-1] > 1e-8 * squares[0]:
            values = np.sqrt(squares)
            return matrix @ right / values, values, right
    left, values, right = linalg.svd(matrix, check_finite=False)
    return left[:, :count], values[:count], right[:count].T


def orthonormalize(
    partition: Partition, block: Block, basis: Sequence[Block], *, seed: int
) -> Factors:
    """Factor a block into its part inside an orthonormal basis and new orthonormal columns.

    Each round takes the block's inner products with the basis and with itself in one all-reduce,
    and whitens what the projection leaves (SVQB: Stathopoulos and Wu, 2002). Its error is rounding
    times the square of the block's condition number, so a well-conditioned block needs one round.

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
    for attempt in range(_MAX_ROUNDS):
        products = partition.inner([*basis, block], block)
        if not np.isfinite(products).all():
            break
        inside, gram = products[:size], products[size:]
        squares, directions, before = partition.worker.broadcast(
            *np.linalg.eigh(gram - inside.T @ inside), np.linalg.eigvalsh(gram)
        )
        longest = max(before[-1], np.finfo(dtype).tiny)
        if attempt == 0:
            negligible = 8 * rounding * np.sqrt(longest)

        # Lengths below the rounding error are clamped. The next round measures them accurately.
        lengths = np.sqrt(np.maximum(squares, 16 * rounding * longest))
        overlap += inside @ factor
        factor = (directions * lengths).T @ factor
        whitening = directions / lengths
        blocks, coefficients = [*basis, block], np.vstack([-inside @ whitening, whitening])
        if squares[0] * _WELL_CONDITIONED >= longest:
            return Factors(partition.combine(blocks, coefficients), overlap, factor)

        hidden = squares <= 16 * rounding * longest
        empty = hidden & ((np.linalg.norm(factor, axis=1) <= negligible) | (not gram.any()))
        if empty.any():
            factor[empty] = coefficients[:, empty] = 0
            blocks.append(partition.random(width, dtype, seed + attempt))
            coefficients = np.vstack([coefficients, np.diag(empty)])
        block = partition.combine(blocks, coefficients)
    raise FloatingPointError(f"the products of the matrix are beyond the range of {dtype}")


def misses_a_value(
    bases: Bidiagonalization, values: np.ndarray, residuals: np.ndarray, tol: float
) -> bool:
    """Say whether the deflated operator has a singular value above the last of ``values``.

    Small residuals do not rule that out. A block finds at most ``width`` directions of a cluster
    of values that the tolerance does not resolve. The others remain in ``A (I - V V^T)``, where a
    fresh random start finds them.

    ``bases`` starts with the Ritz vectors. The search runs only if there is such a cluster. It
    takes half as many steps as the solve, since a value shows long before it converges.
    """
    scales = np.maximum(values, 1e-3 * values[0])
    bar = values[-1] + max(tol, 1e-12) * scales[-1]
    errors = residuals * scales + 10 * np.finfo(bases.dtype).eps * values[0]
    if len(values) <= bases.width or not _has_cluster(values, errors, bases.width // 2, bar):
        return False
    partition, (*whole, last) = bases.operator.right, bases.right
    wanted = np.arange(bases.width) < len(values) - len(whole) * bases.width
    found = [*whole, partition.combine([last], np.diag(wanted))]
    seed = bases.seed + bases.products
    noise = partition.random(_PROBE_WIDTH, bases.dtype, seed)
    front = orthonormalize(partition, noise, found, seed=seed + 1).orthonormal
    probe = Bidiagonalization(bases.operator, front, seed, deflated=found)
    taken = (bases.products - 2 * bases.size) // (2 * bases.width)  # less those for the residuals
    for _ in range(max(taken // 2, _PROBE_MIN_STEPS)):
        probe.extend()
        ritz = probe.ritz(2 * _PROBE_WIDTH)
        if missed := bool(ritz.values[0] > bar):
            break
        if probe.size == _PROBE_CAPACITY:
            probe.restart(ritz, 2 * _PROBE_WIDTH)
    bases.products += probe.products
    return missed


def _has_cluster(values: np.ndarray, errors: np.ndarray, count: int, bar: float) -> bool:
    """Say whether some ``count`` values above ``bar`` are closer than their errors resolve.

    A vector that mixes those of several values has an error of about their spread. And to converge
    on the last value, the solver has resolved any that lie about as far from it as from each other.
    """
    top, bottom = values[: len(values) - count + 1], values[count - 1 :]
    unresolved = top - bottom <= 20 * sliding_window_view(errors, count).max(axis=1)
    return bool((unresolved & (bottom - bar > 4 * (top - bottom))).any())
