"""The leading singular triplets of an operator, by restarted block Lanczos."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from hnn_dist.embedding.svd.bidiagonal import (
    Bidiagonalization,
    LanczosState,
    misses_a_value,
    orthonormalize,
)
from hnn_dist.embedding.svd.blocks import Operator, Worker
from hnn_dist.embedding.svd.result import Decomposition
from hnn_dist.errors import ConvergenceError, InputError

SINGLE, DOUBLE = np.dtype(np.float32), np.dtype(np.float64)
BLOCK_WIDTH = 32
KEEP, CAPACITY = 1.25, 2.5  # the bases after a restart and at most, in multiples of the rank
ROUGH_TOL = 1e-3
"""From this tolerance up, a step may multiply by a block in half precision.

That perturbs a vector by 2e-4 of its length, and adds about as much to a residual, at right angles
to its estimated part. The first steps and the final measurement are exact.
"""
PATIENCE = 100  # restarts with no progress, after which Lanczos has stalled
_LIVE_BLOCKS = 4  # the front, and a product's input, bands and result

OnRestart = Callable[[Callable[[], LanczosState]], None]


class LanczosProgress(NamedTuple):
    """``found`` triplets have converged. ``error`` is the largest residual, once one is known."""

    products: int
    restarts: int
    found: int
    error: float | None

    def products_left(self, rank: int) -> float:
        """Extrapolate the rate at which triplets converge, blended at first with the usual cost."""
        final_check, share = 2 * rank, self.found / rank
        usual = max(usual_products(rank) - final_check - self.products, self.products / 2)
        return final_check + (1 - share) * (self.products + (1 - share) * usual if share else usual)


class Sizes(NamedTuple):
    """Columns in a block, in a basis after a restart, in a basis at most, and in the result."""

    width: int
    keep: int
    capacity: int
    rank: int

    def bytes(self, shape: tuple[int, int], dtype: np.dtype) -> int:
        """Return the peak size of the blocks: when a checkpoint or the result is copied out."""
        rows = sum(shape) if dtype == DOUBLE else min(shape)  # float32 has no left basis
        bases = max(rows * (self.capacity + self.keep), 2 * sum(shape) * self.rank)
        return (bases + sum(shape) * _LIVE_BLOCKS * self.width) * dtype.itemsize


def lanczos_svd(
    operator: Any,
    rank: int,
    *,
    tol: float = 1e-3,
    seed: int = 0,
    max_restarts: int | None = None,
    start: LanczosState | None = None,
    on_restart: OnRestart | None = None,
    callback: Callable[[LanczosProgress | str], None] = lambda event: None,
) -> Decomposition:
    """Find the ``rank`` largest singular values of a matrix and their vectors.

    Every worker of the operator calls this, and passes and receives its own rows of all vectors.
    The solver works in float32 where that can meet ``tol``, and turns to float64 if the spectrum
    shows that it cannot. A block finds at most as many values of a tight cluster as it has
    columns, so if the deflated operator shows one more, it begins again with a wider block.

    Parameters
    ----------
    operator : Operator, array, SciPy matrix or LinearOperator
    max_restarts : int, optional
        Return what there is after so many. Without it, a solve that stalls above ``tol`` raises
        :class:`ConvergenceError`.
    start : LanczosState, optional
        Go on from a state that ``on_restart`` received in a call with the same arguments.
    on_restart : callable, optional
        Called after each restart with a function that fetches the state, which is large.
    callback : callable, optional
        Called with the progress at every step, and with a message if the solver starts again.
    """
    if not isinstance(operator, Operator):
        operator = Operator.of(operator)
    check_rank(rank, operator.shape)
    wide = operator.left.size < operator.right.size
    solver = _Solver(rank, tol, seed, max_restarts, on_restart, callback)
    # The worker's own threads share out the rows, and idle BLAS threads would spin on their cores.
    with threadpool_limits(1, "blas"):
        result = solver.solve(operator.tall, start)
    result = replace(result, U=result.V, V=result.U) if wide else result
    return _with_fixed_signs(operator.left.worker, result)


def check_rank(rank: int, shape: tuple[int, int], name: object = "the matrix") -> None:
    """Refuse a rank that a matrix of this shape cannot have."""
    if rank > min(shape):
        raise InputError(
            f"--rank {rank} is above the size of {name}, which is {shape[0]:,} x {shape[1]:,}: "
            f"use --rank {min(shape)} or less"
        )


def usual_products(rank: int) -> int:
    """Return about how many products a matrix of words takes at the default tolerance."""
    return 9 * rank + 700


def first_dtype(tol: float) -> np.dtype:
    """Return the precision that the solver tries first."""
    return SINGLE if tol >= 1e-4 else DOUBLE


def choose_sizes(
    shape: tuple[int, int], rank: int, dtype: np.dtype, memory: float, width: int = 0
) -> Sizes:
    """Return the fastest sizes that fit in ``memory`` bytes."""
    width = width or BLOCK_WIDTH
    keep = width * math.ceil(max(KEEP * rank, rank + width / 2) / width)
    capacity = max(width * math.ceil(CAPACITY * rank / width), keep + 6 * width)
    if capacity + width > min(shape):  # one block can span the whole space
        choices = [Sizes(min(shape), min(shape), min(shape), min(shape))]
    else:
        choices = [Sizes(width, keep, each, rank) for each in range(capacity, keep + width, -width)]
    for sizes in choices:
        if sizes.bytes(shape, dtype) <= memory:
            return sizes
    lacking = (choices[-1].bytes(shape, dtype) - memory) / 1e6
    raise InputError(
        f"the matrix and its Lanczos bases need {math.ceil(lacking):,} MB more than the workers "
        "may hold together; raise --memory, add workers, or lower --rank"
    )


def relative(errors: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return the residuals of triplets with these errors. Those of the zero matrix are zero."""
    scales = np.maximum(values, 1e-3 * values.max())
    return np.divide(errors, scales, out=np.zeros(len(values)), where=scales > 0)


@dataclass(frozen=True)
class _Solver:
    rank: int
    tol: float
    seed: int
    max_restarts: int | None
    on_restart: OnRestart | None
    callback: Callable[[LanczosProgress | str], None]

    def solve(self, operator: Operator, start: LanczosState | None) -> Decomposition:
        """Iterate, and begin again in float64 or with a wider block if the result calls for it."""
        dtype, width, products = start.front.dtype if start else first_dtype(self.tol), 0, 0
        while True:
            scaled, unit = _within_range(operator) if dtype == DOUBLE else (operator, 1.0)
            if start:
                bases, start = Bidiagonalization.resume(scaled, start, self.seed), None
            else:
                bases = self._begin(scaled, dtype, width, products)
            bases.rough = dtype == SINGLE and self.tol >= ROUGH_TOL
            result, width = self._attempt(bases), bases.width
            if result is None:
                self.callback(
                    "float32 cannot reach the tolerance on this matrix; turning to float64"
                )
                dtype = DOUBLE
            elif result.converged and misses_a_value(bases, result.S, result.residuals, self.tol):
                self.callback(
                    f"over {width} singular values lie close together; widening the block"
                )
                width *= 2
            elif math.isinf(float(result.S[0]) * unit):
                raise InputError("the singular values are beyond the range of float64: scale X")
            else:
                return replace(result, S=result.S * unit, products=bases.products)
            products = bases.products

    def _begin(self, A: Operator, dtype: np.dtype, width: int, products: int) -> Bidiagonalization:
        partition, width = A.right, choose_sizes(A.shape, self.rank, dtype, A.memory, width).width
        block = partition.random(width, dtype, self.seed)
        front = orthonormalize(partition, block, [], seed=self.seed + 1).orthonormal
        bases = Bidiagonalization(A, front, self.seed)
        bases.products = products
        return bases

    def _attempt(self, bases: Bidiagonalization) -> Decomposition | None:
        """Return the result, or None if float32 falls short."""
        try:
            values = self._iterate(bases)
        except FloatingPointError as error:
            if bases.dtype == SINGLE:
                return None
            raise InputError(f"{error}; scale the matrix, and remove NaN and infinity") from None
        if not self._resolves(values, bases.dtype):
            return None
        residuals = relative(bases.measure_errors(self.rank), values[: self.rank])
        converged = bool(residuals.max() <= self.tol)
        if not converged and bases.dtype == SINGLE and not self._at_limit(bases):
            return None
        if not converged and self.max_restarts is None:
            raise ConvergenceError(
                f"Lanczos has stalled at a residual of {residuals.max():.2g} after "
                f"{bases.restarts:,} restarts, and --tol is {self.tol:g}. Raise --tol or --memory; "
                f"or accept this residual with --max-restarts {bases.restarts}"
            )
        return Decomposition(
            U=bases.operator.left.collect(bases.left, self.rank),
            S=values[: self.rank],
            V=bases.operator.right.collect(bases.right, self.rank),
            residuals=residuals,
            converged=converged,
            products=bases.products,
            restarts=bases.restarts,
        )

    def _iterate(self, bases: Bidiagonalization) -> np.ndarray:
        """Leave the Ritz vectors in ``bases``, and return their values."""
        A = bases.operator
        sizes = choose_sizes(A.shape, self.rank, bases.dtype, A.memory, bases.width)
        width, keep, capacity, _ = sizes
        found, error = self._assess(*bases.kept()) if bases.size else (0, None)
        most, least, progressed = 0, math.inf, bases.restarts
        while True:
            goal = min(max(bases.size + width * self._steps(bases, found), keep), capacity)
            while bases.size < goal:
                self.callback(LanczosProgress(bases.products, bases.restarts, found, error))
                bases.extend()
            ritz = bases.ritz(keep)
            found, error = self._assess(ritz.values, ritz.errors)
            self.callback(LanczosProgress(bases.products, bases.restarts, found, error))

            if found > most or error < 0.9 * least:
                most, least, progressed = max(found, most), min(error, least), bases.restarts
            full = bases.size == capacity
            stalled = self.max_restarts is None and bases.restarts - progressed >= PATIENCE
            hopeless = stalled or not self._resolves(ritz.values, bases.dtype)
            if found == self.rank or (full and (hopeless or self._at_limit(bases))):
                bases.restart(ritz, width * math.ceil(self.rank / width))
                return ritz.values[: bases.size]
            if full:
                bases.restart(ritz, keep)
                bases.restarts += 1
                if self.on_restart:
                    self.on_restart(bases.state)

    def _at_limit(self, bases: Bidiagonalization) -> bool:
        return self.max_restarts is not None and bases.restarts >= self.max_restarts

    def _assess(self, values: np.ndarray, errors: np.ndarray) -> tuple[int, float]:
        """Return how many triplets have converged, and the largest estimated residual."""
        target = max(0.9 * self.tol, 1e-15)  # a margin for the rounding that estimates do not see
        residuals = relative(errors[: self.rank], values[: self.rank])
        return int((residuals <= target).sum()), float(residuals.max())

    def _steps(self, bases: Bidiagonalization, found: int) -> int:
        """Return how many steps to take before the next test, which costs as much as a step.

        Triplets converge at a steady rate, so this is most of the way to the expected end.
        """
        taken = bases.products / (2 * bases.width)
        return max(1, round(0.7 * taken * min((self.rank - found) / max(found, 1), 2)))

    def _resolves(self, values: np.ndarray, dtype: np.dtype) -> bool:
        """Say whether float32, if in use, has the range and the digits for these values."""
        largest, smallest = values[0], values[self.rank - 1]
        enough = max(10 * np.finfo(SINGLE).eps / self.tol, 1e-3)
        return dtype == DOUBLE or (1e-9 < largest < 1e15 and smallest >= enough * largest)


def _within_range(A: Operator) -> tuple[Operator, float]:
    """Return ``A / unit`` and ``unit``: 1, or a power of two if squares of ``A`` leave float64."""
    size = abs(A.left.inner([A.left.random(1, DOUBLE, 1)], A @ A.right.random(1, DOUBLE, 0)).item())
    if 1e-100 < size < 1e100:
        return A, 1.0
    unit = 2.0**-600 if size < 1 else 2.0**600
    return A.scaled(1 / unit), unit


def _with_fixed_signs(worker: Worker, result: Decomposition) -> Decomposition:
    extremes = [result.U.max(axis=0, initial=0), -result.U.min(axis=0, initial=0)]
    highest, lowest = worker.gather(extremes).max(axis=0)
    signs = np.where(highest >= lowest, 1, -1).astype(result.U.dtype)
    for vectors in (result.U, result.V):
        vectors *= signs
    return result
