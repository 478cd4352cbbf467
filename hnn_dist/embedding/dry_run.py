"""What an ``embed`` job will cost, known before it starts."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from dask.utils import format_bytes
from scipy import sparse

from hnn_dist.cluster import timing
from hnn_dist.cluster.resources import Resources, expected_resources
from hnn_dist.cluster.settings import ClusterOptions
from hnn_dist.embedding.induction import MOST_WORDS
from hnn_dist.embedding.inputs import InMemory
from hnn_dist.embedding.settings import CountingOptions, EmbeddingOptions, SvdOptions
from hnn_dist.embedding.svd.cost import RATES, Work, fastest_size, step_work
from hnn_dist.embedding.svd.lanczos import BLOCK_WIDTH, DOUBLE, choose_sizes, first_dtype
from hnn_dist.embedding.svd.standing import expected_products
from hnn_dist.embedding.text.links import Translations
from hnn_dist.embedding.text.parallel import Bitext
from hnn_dist.embedding.text.sampling import sample_corpora
from hnn_dist.io.corpus import Labelled
from hnn_dist.kernels import sparse as kernels

# Seconds of the reference core: for a pair of positions in parallel text, and for a pair of words
# in a round of growth, a dimension.
_ALIGNING, _INDUCING = 4e-7, 8e-11
_ROUGH_SHARE = 0.55  # of the products, for the decomposition of a round
_MERGING = 1.7  # the pieces' counts are stored and added up, which a sample's are not
_PROBED_ROWS, _PROBED_ENTRIES = 200_000, 500_000


class Problem(NamedTuple):
    """The size of ``X``, read from a file or estimated, and what there is to do before Lanczos.

    ``alone`` and ``shared`` are seconds of one core, for the driver and for all the workers.
    """

    shape: tuple[int, int]
    nonzeros: int
    exact: bool
    languages: tuple[int, ...] = ()
    alone: float = 0.0
    shared: float = 0.0


def estimate(
    corpora: Sequence[Labelled | InMemory],
    options: CountingOptions,
    translations: Sequence[Translations | Bitext] = (),
) -> Problem:
    """Extrapolate from the heads of the corpora."""
    words, nonzeros, reading, counting = zip(*sample_corpora(corpora, options), strict=True)
    cells = sum(
        np.diff(each.source.lines.starts) @ np.diff(each.target.lines.starts)
        for each in translations
        if isinstance(each, Bitext)
    )
    shared = _MERGING * sum(counting) + _ALIGNING * cells * timing.pace()
    return Problem((max(sum(words), 1),) * 2, sum(nonzeros), False, words, sum(reading), shared)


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
    digits = math.sqrt(max(-math.log10(options.svd.tol), 1) / 3)  # convergence speeds up
    products = round(expected_products(rank) * (digits + _ROUGH_SHARE * options.grow))
    comm, cores = replace(cluster, workers=members), timing.cores(cluster, where)
    seconds = _seconds(problem, options, comm, cores, products)
    column = sizes.width * dtype.itemsize
    # At worst every worker reads the whole block, and its whole share of the result.
    exchanged = (members - 1) * (m + n) * column
    basis = "" if problem.exact else " (estimated from the heads of the corpora)"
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
        **timing.account({"startup": timing.startup_seconds(where)} | seconds),
    }


def _seconds(
    problem: Problem, options: EmbeddingOptions, comm: Resources, cores: float, products: int
) -> dict[str, float]:
    """Return the time of the stages that follow the start. ``cores`` is the whole cluster's."""
    (m, n), rank = problem.shape, min(options.svd.rank, *problem.shape)
    stored = _matrix_bytes(problem.shape, problem.nonzeros) / timing.DISK_BYTES
    seconds = {"load": stored}
    if problem.languages:
        seconds["count"] = problem.alone + problem.shared / cores + stored
    else:  # a matrix is unpacked, transposed and stored in parts first
        seconds["load"] += 4 * stored * timing.pace()
    threads = max(min(comm.threads, round(cores / comm.workers)), 1) if comm.device == "cpu" else 1
    work = step_work(problem.shape, problem.nonzeros, rank, comm.workers, threads)
    rates = _rates(n, first_dtype(options.svd.tol)) if comm.device == "cpu" else RATES["cuda"]
    seconds["svd"] = products / (2 * BLOCK_WIDTH) * np.dot(work, rates)
    if options.grow:
        sizes = [min(words, MOST_WORDS) for words in problem.languages]
        pairs = sum(a * b for a, b in combinations(sizes, 2))
        seconds["grow"] = options.grow * pairs * rank * _INDUCING * timing.pace() / cores
    lines = m if problem.languages else 0
    seconds["write"] = timing.writing_seconds(lines, rank, 4 * (m + n) * rank)
    return seconds


def _rates(width: int, dtype: np.dtype) -> Work:
    """Time Lanczos's kernels. Columns are drawn as unevenly as words, since caches decide much."""
    rng, rows = np.random.default_rng(0), min(width, _PROBED_ROWS)
    band = min(rows, 10_000)
    columns = (rows ** rng.random(_PROBED_ENTRIES) ** 0.5).astype(np.int32) - 1
    where = rng.integers(band, size=_PROBED_ENTRIES, dtype=np.int32), columns
    matrix = sparse.csr_array((np.ones(_PROBED_ENTRIES, np.float32), where), (band, rows))
    matrix, like = kernels.to_device(matrix, "cpu"), np.empty(0, dtype)
    panel, out, *basis = (kernels.zeros((n, BLOCK_WIDTH), like=like) for n in [rows] + 9 * [band])
    product = timing.cpu_seconds(lambda: kernels.add_product(out, matrix, panel))
    dense = timing.cpu_seconds(
        lambda: kernels.add_combination(out, basis, kernels.inner_products(basis, out))
    )
    return RATES["cpu"]._replace(
        nonzeros=product / matrix.nnz,
        elements=dense / (2 * len(basis) * out.size),
        projected=RATES["cpu"].projected * timing.pace(),
    )
