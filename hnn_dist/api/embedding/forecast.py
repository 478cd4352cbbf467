"""What an ``embed`` job will cost, known before it starts."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from dask.utils import format_bytes

from hnn_dist.api.embedding.inputs import InMemory
from hnn_dist.formats.io.corpus import Labelled
from hnn_dist.locations import size_of
from hnn_dist.operators.sparse.cost import fastest_size
from hnn_dist.runtime.resources import Resources, expected_resources
from hnn_dist.runtime.settings import ClusterOptions
from hnn_dist.tilsa.lanczos import DOUBLE, choose_sizes, first_dtype
from hnn_dist.tilsa.settings import CountingOptions, EmbeddingOptions, SvdOptions

# Rules of thumb from ten million words each of English and Spanish novels.
_BYTES_A_TOKEN = 5.5
_EXPANSION = {".gz": 2.6, ".zip": 2.6, ".bz2": 3.4, ".xz": 3.0}
_WORDS_A_ROOT_TOKEN = 30.0  # Heaps' law, at a minimum count of 1
_ENTRIES_A_PAIR = 0.1
_PRODUCTS_A_TRIPLET, _PRODUCTS_A_COLUMN = 9, 22


class Problem(NamedTuple):
    """The size of ``X``, read from a file or estimated."""

    shape: tuple[int, int]
    nonzeros: int
    exact: bool


def estimate(corpora: Sequence[Labelled | InMemory], options: CountingOptions) -> Problem:
    """Guess the size of ``X`` from the sizes of the files."""
    sizes: dict[str, float] = defaultdict(float)
    for each in corpora:
        sizes[each.label] += sum(size_of(p) * _EXPANSION.get(p.suffix, 1) for p in each.paths)
    words = nonzeros = 0
    for size in sizes.values():
        tokens = size / _BYTES_A_TOKEN
        kept = math.ceil(_WORDS_A_ROOT_TOKEN * math.sqrt(tokens / options.min_count))
        kept = min(kept, options.max_words or kept)
        words += kept
        nonzeros += round(min(kept**2, _ENTRIES_A_PAIR * 2 * options.window * tokens))
    return Problem((max(words, 1),) * 2, nonzeros, exact=False)


def require_room(cluster: Resources, options: SvdOptions, shape: tuple[int, int]) -> None:
    """Refuse a matrix whose Lanczos bases alone cannot fit, before it is counted or read."""
    choose_sizes(shape, options.rank, first_dtype(options.tol), cluster.memory * cluster.workers)


def least_workers(options: ClusterOptions) -> int:
    """Return the number of workers that the user has stated."""
    return options.workers or options.min_workers


def team_size(
    cluster: Resources, sizes: range, shape: tuple[int, int], nonzeros: int, options: SvdOptions
) -> int:
    """Return the fastest of ``sizes`` that has room to spare, should the solver need float64."""
    bases = choose_sizes(shape, options.rank, DOUBLE, math.inf).bytes(shape, DOUBLE)
    need = bases + _matrix_bytes(shape, nonzeros)
    roomy = [size for size in sizes if size * cluster.memory >= need] or [sizes[-1]]
    return fastest_size(shape, nonzeros, options.rank, roomy, cluster.threads, cluster.device)


def _matrix_bytes(shape: tuple[int, int], nonzeros: int) -> int:
    return 2 * 8 * nonzeros + 4 * sum(shape)


def describe(problem: Problem, options: EmbeddingOptions, where: ClusterOptions) -> dict[str, Any]:
    """Return the plan, or raise ``InputError`` if the job does not fit in the workers' memory."""
    cluster, (m, n), dtype = expected_resources(where), problem.shape, first_dtype(options.svd.tol)
    held = _matrix_bytes(problem.shape, problem.nonzeros)
    rank = min(options.svd.rank, m, n)
    choices = range(min(least_workers(where), cluster.workers), cluster.workers + 1)
    members = team_size(cluster, choices, (m, n), problem.nonzeros, options.svd)
    sizes = choose_sizes((m, n), rank, dtype, cluster.memory * members - held)
    peak = (held + sizes.bytes((m, n), dtype)) // members
    products = (_PRODUCTS_A_TRIPLET * rank + _PRODUCTS_A_COLUMN * sizes.width) * (1 + options.grow)
    column = sizes.width * dtype.itemsize
    # At worst every worker reads the whole block, and its whole share of the result.
    exchanged = (members - 1) * (m + n) * column
    basis = "" if problem.exact else " (estimated from the sizes of the corpora)"
    return {
        "matrix": f"{m:,} x {n:,} with {problem.nonzeros:,} non-zeros{basis}",
        "cluster": str(cluster),
        "team": f"{members} of the {cluster.workers} workers",
        "blocks": f"{sizes.width} vectors of {dtype}, in bases of up to {sizes.capacity:,}",
        "passes": f"about {products // sizes.width:,} over X, which is {products:,} products",
        "memory a worker": f"{format_bytes(peak)} of {format_bytes(cluster.memory)}",
        "bytes moved": {
            "from the stored matrix": format_bytes(held),
            "a pass, between workers": f"at most {format_bytes(exchanged)}",
            "the result, to the disk": format_bytes((m + n) * rank * dtype.itemsize),
        },
    }
