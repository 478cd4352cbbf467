"""What a step of Lanczos costs a team, and so which team is the fastest.

A step multiplies a block by the operator and by its transpose, and orthonormalises both products.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

_WIDTH, _ROW_BYTES = 32, 128


class Rates(NamedTuple):
    """Seconds that a core, or a GPU, takes for a unit of each kind of work."""

    nonzero: float
    """To multiply a row of a block by an entry."""
    element: float
    """To pass an element of a basis through an inner product or a combination."""
    round: float
    """For one round of messages, of any size."""
    byte: float


# Those of a GPU follow from its memory's bandwidth and have not been measured.
RATES = {"cpu": Rates(4e-9, 1e-9, 1e-3, 1e-9), "cuda": Rates(5e-11, 2e-12, 5e-5, 2e-11)}


def step_seconds(
    shape: tuple[int, int], nonzeros: int, rank: int, members: int, threads: int, rates: Rates
) -> float:
    """Estimate a step, as if every member read all rows of a block: one language, at worst."""
    basis = max(1.75 * rank, 4 * _WIDTH)  # its mean size between restarts
    elements = 3 * min(shape) * basis + 4 * sum(shape) * _WIDTH
    arithmetic = (2 * nonzeros * rates.nonzero + elements * rates.element) / (members * threads)
    if members == 1:
        return arithmetic
    rounds = 6 + 2 * math.ceil(math.log2(members))  # an exchange for each factor, and two sums
    received = sum(shape) * _ROW_BYTES * (members - 1) / members
    return arithmetic + rounds * rates.round + received * rates.byte


def fastest_size(
    shape: tuple[int, int],
    nonzeros: int,
    rank: int,
    sizes: Iterable[int],
    threads: int,
    device: str,
) -> int:
    """Return the one of ``sizes`` whose team takes the least time for a step."""
    cores = threads if device == "cpu" else 1
    return min(sizes, key=lambda n: step_seconds(shape, nonzeros, rank, n, cores, RATES[device]))
