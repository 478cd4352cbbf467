"""What a step of Lanczos costs a team, and so which team is the fastest.

A step multiplies a block by the operator and by its transpose, and orthonormalises both products.
``hnn-dist bench scaling`` tests these counts, and fits the rates of the cluster that it runs on.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

_WIDTH, _ROW_BYTES = 32, 128


class Work(NamedTuple):
    """The kinds of work in one member's step: how much of each, or the seconds for a unit."""

    nonzeros: float
    """Entries that a core multiplies by a row of a block."""
    elements: float
    """Elements of the bases that a core passes through an inner product or a combination."""
    projected: float
    """Elements of the small projected matrix. Every member decomposes all of it, on one core."""
    messages: float
    bytes: float


# No GPU has been measured. These are 45% of an H100's bandwidths, to its memory and over NVLink.
GPU_BYTES, _LINK_BYTES = 1.5e12, 2e11
RATES = {
    # Fitted on two cores of an Intel Xeon at 2.6 GHz, over loopback.
    "cpu": Work(2.6e-9, 1.2e-9, 1.5e-8, 7.6e-4, 8.1e-10),
    "cuda": Work((8 + _ROW_BYTES) / GPU_BYTES, 16 / GPU_BYTES, 1.5e-8, 5e-5, 1 / _LINK_BYTES),
}


def step_work(
    shape: tuple[int, int], nonzeros: int, rank: int, members: int, threads: int, languages: int = 1
) -> Work:
    """Count a step, for languages of equal size and a dictionary with one translation a word."""
    kept = max(1.25 * rank, _WIDTH)
    capacity = kept + max(kept, 6 * _WIDTH)
    rotated = capacity * kept / (capacity - kept)  # a restart's share
    elements = min(shape) * (kept + capacity) + sum(shape) * (rotated + 4 * _WIDTH)

    # A band of X reads what it needs of its own language, and a band of a map the translations.
    words, fellows = sum(shape) / 2, max(members / languages, 1)
    needed = -math.expm1(-nonzeros / members / (words / languages))
    strangers = members - fellows if languages > 1 else members - 1
    rows = 2 * needed * (fellows - 1) * words / members + 4 * bool(strangers) * words / members
    rounds = math.log2(members)  # of each of the two sums
    return Work(
        nonzeros=2 * nonzeros / (members * threads),
        elements=elements / (members * threads),
        projected=capacity**2,
        messages=2 * (fellows - 1) + 4 * strangers + 2 * rounds,
        bytes=rows * _ROW_BYTES + rounds * 8 * _WIDTH * ((kept + capacity) / 2 + 2 * _WIDTH),
    )


def fastest_size(
    shape: tuple[int, int],
    nonzeros: int,
    rank: int,
    sizes: Iterable[int],
    threads: int,
    device: str,
) -> int:
    """Return the one of ``sizes`` whose team is fastest, in the worst case of one language."""
    cores = threads if device == "cpu" else 1
    return min(
        sizes, key=lambda n: np.dot(step_work(shape, nonzeros, rank, n, cores), RATES[device])
    )
