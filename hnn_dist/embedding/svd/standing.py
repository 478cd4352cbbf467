"""Where Lanczos stands, and how far it has to go."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from hnn_dist import progress

# Measured on matrices of words, at the default tolerance.
_PRODUCTS_A_TRIPLET, _PRODUCTS_AT_LEAST = 9, 700


class Standing(NamedTuple):
    """``found`` triplets have converged. ``error`` is the largest residual, once one is known."""

    products: int
    restarts: int
    found: int
    error: float | None


def expected_products(rank: int) -> int:
    """Return about how many products a decomposition takes."""
    return _PRODUCTS_A_TRIPLET * rank + _PRODUCTS_AT_LEAST


@contextmanager
def following(rank: int) -> Iterator[Callable[[Standing | None], None]]:
    """Give a function that reports each standing as progress. None ends the iteration."""
    update = None

    def report(now: Standing | None) -> None:
        nonlocal update
        if now is None:
            update = None
            stack.close()
            return
        status = f"restart {now.restarts}"
        if now.error is not None:
            status += f", error {now.error:.2g}, {now.found} of {rank} values found"
        total = now.products + _products_left(now, rank)
        if update is None:  # only now is it known how much a resumed run had done
            update = stack.enter_context(progress.iterating(status, total, now.products))
        update(status, now.products, total)

    with ExitStack() as stack:
        yield report


def _products_left(now: Standing, rank: int) -> float:
    """Triplets converge at a steady rate. While few have, the usual cost is the better guide."""
    check, share = 2 * rank, now.found / rank
    usual = max(expected_products(rank) - check - now.products, now.products / 2)
    return check + (1 - share) * (now.products + (1 - share) * usual if share else usual)
