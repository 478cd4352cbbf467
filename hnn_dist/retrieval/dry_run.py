"""The plan of a dry run: a retrieval job's layout, memory, traffic and time, with no cluster."""

import math
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from dask.utils import format_bytes
from numba.core.event import install_recorder

from hnn_dist.alignment.sample import HEAD
from hnn_dist.alignment.selection import recipes_for
from hnn_dist.alignment.unsupervised import COOLING, SETTLING, STARTS
from hnn_dist.alignment.unsupervised import HEAD as SEEDING_HEAD
from hnn_dist.cluster import timing
from hnn_dist.cluster.executor import FAN_IN
from hnn_dist.cluster.resources import expected_resources
from hnn_dist.kernels.select import choose_kernels
from hnn_dist.kernels.tiles import TileKernels
from hnn_dist.retrieval import marginals, tuning
from hnn_dist.retrieval.exact.strategy import Strategy
from hnn_dist.retrieval.forecast import assumed_rate, expected_passes, strategy_for
from hnn_dist.retrieval.inputs import FitOptions
from hnn_dist.retrieval.ivf.inverted_lists import list_count, probe_counts
from hnn_dist.retrieval.outline import Outline
from hnn_dist.retrieval.solvers import hnn
from hnn_dist.settings import Method, Settings

# Seconds of the reference core for each word, beside the products: in a round of self-learning,
# in tuning a method, and in the rounds on one sketch.
_LEARNING, _TUNING, _SKETCH = 2e-5, 2e-5, 1e-5
# In matrix products of a word by a square matrix: a closed-form fit, and a contrastive one.
_FIT, _CONTRAST = 3, 20
_PASS, _KEPT = 1.1, 0.6  # a pass of HNN, and one over kept tiles, beside a sweep that only sums
_OTHER_KERNELS = 2.0  # their compiling, beside that of the probed ones
_PROBING = 2.0  # a probe's product beside a pass's, which has long rows and no gathering
_PROBED_ROWS, _PROBED_COLUMNS, _WORKSPACE = 512, 16_384, 64 << 20


class Request(NamedTuple):
    """What a command asks beyond its options.

    It lists ``k`` targets for ``queries`` of the sources (None is all), has a seed dictionary if
    ``seeded``, and also runs the ``rivals``, in which case it writes no lexicon.
    """

    k: int = 10
    seeded: bool = False
    queries: int | None = None
    rivals: Sequence[Method] = ()
    learns_confidence: bool = False


def plan(source: Outline, target: Outline, options: FitOptions, request: Request) -> dict[str, Any]:
    """Describe a run, or raise ``InputError`` if it does not fit in the workers' memory."""
    cluster, shape = expected_resources(options.cluster), (source.words, target.words)
    settings = options.alignment.under_preset(options.retrieval)[1].resolve()
    strategy = strategy_for(cluster, source.sample, target.sample, settings, request.k, shape)
    layout, (m, n, d) = strategy.layout, strategy.size
    blocks, passes = strategy.blocks, expected_passes(settings, strategy.favours_sketch)
    reads = m * (1 if layout.holds_sources else passes + 1)
    reads += n * (cluster.workers if layout.holds_targets else (passes + 1) * blocks)
    started = time.process_time()
    with install_recorder("numba:compile") as compilations:
        seconds = _seconds(strategy, source.seconds + target.seconds, options, request)
    if compilations.buffer:  # then the job's other kernels have not been compiled either
        seconds["startup"] += _OTHER_KERNELS * (time.process_time() - started)
    return {
        "matrix": f"{m:,} x {n:,} words of {d} dimensions, in {strategy.precision} precision",
        "cluster": str(cluster),
        "blocks": f"{blocks:,} of up to {min(layout.block_rows, m):,} rows",
        "tiles": "kept between passes" if layout.keeps_tiles else "recomputed in every pass",
        "passes": f"about {passes}, and the search",
        "memory a worker": f"{format_bytes(layout.peak_bytes)} of {format_bytes(cluster.memory)}",
        "bytes moved": {
            "from the store": format_bytes(4 * d * reads),
            "a pass, between workers": format_bytes(_traffic(blocks, cluster.workers) * 8 * n),
            "a pass, to and from the driver": format_bytes((1 + _root_values(blocks)) * 8 * n),
        },
        **timing.account(seconds),
    }


def _seconds(
    strategy: Strategy, reading: float, options: FitOptions, request: Request
) -> dict[str, float]:
    (m, n, d), cluster = strategy.size, strategy.cluster
    cores, queries = timing.cores(cluster, options.cluster), min(request.queries or m, m)
    # Reading, mapping and learning happen on one machine.
    local = min(cores, cluster.threads) if cluster.device == "cpu" else cores
    square = np.ones((max(d, 512), d), np.float32)
    mapping = timing.cpu_seconds(lambda: square @ square[:d]) / len(square)
    if cluster.device == "cpu":
        summing, searching = (each / cores for each in _probe(strategy.kernels, n, d, request.k))
    else:
        summing = searching = d / assumed_rate(strategy)
    solve = search = 0.0
    for method in (*request.rivals, strategy.settings.method):
        settings = replace(strategy.settings, method=method)
        sums, searches, sketches = _sweeps(settings, strategy, queries / m)
        solve += m * n * sums * summing + sketches * m * _SKETCH * timing.pace() / cores
        search += m * n * searches * searching
    stored = 4 * (m + n) * d
    rehearsal = solve * (request.learns_confidence and not options.aligned)
    lines = 0 if request.rivals else queries * request.k
    return {
        "startup": timing.startup_seconds(options.cluster),
        "load": (reading + (m + n) * 4 * mapping) / local + stored / timing.DISK_BYTES,
        "align": _aligning(strategy, options, request, mapping) / local + rehearsal,
        "solve": solve,
        "search": search,
        "write": timing.writing_seconds(lines, 2, stored),
    }


def _sweeps(settings: Settings, strategy: Strategy, share: float) -> tuple[float, float, int]:
    """Count the sweeps over all pairs that sum and that search, and the sketches that are solved.

    ``share`` of the sources are searched for.
    """
    passes = expected_passes(settings, strategy.favours_sketch)
    is_sketch = hnn.solver_for(settings, strategy.favours_sketch) == "sketch"
    sketches = passes - 1 if settings.method == "hnn" and is_sketch else 0
    if not settings.approximate:
        layout = strategy.layout
        if settings.method != "hnn":
            return passes, share, 0
        cost = _KEPT if layout.keeps_tiles else _PASS if layout.holds_targets else 2
        return passes * cost, 0 if is_sketch and layout.holds_targets else share, sketches
    m, n, _ = strategy.size
    lists = list_count(n)
    light, wide = (min(nprobe.total / lists, 1) for nprobe in probe_counts(settings.effort))
    # A pass makes its probes twice, and each probing first rates every list.
    sums = 2 * max(passes - 2, 0) * light + min(passes, 2) * wide
    clustering = (4 + 3 * min(passes, 2)) * lists / n
    searches = (0 if settings.method == "hnn" else share * wide) + min(4000 / m, 1)
    return _PROBING * (sums + clustering), _PROBING * searches, sketches


def _aligning(strategy: Strategy, options: FitOptions, request: Request, mapping: float) -> float:
    """Return one core's seconds. ``mapping`` is those of a vector times a square matrix."""
    m, n, d = strategy.size
    alignment, retrieval = options.alignment.under_preset(options.retrieval)
    methods = (replace(retrieval, method=each) for each in (retrieval.method, *request.rivals))
    weights = None if retrieval.balance == "auto" else marginals.UNIFORM
    opened = [tuning.open_options(each, weights) for each in methods]
    tuned = request.seeded * sum(map(bool, opened))
    shape = min(m, HEAD), min(n, HEAD)
    graphs, fits = int(bool(tuned) or ("marginals" in opened[0] and not options.aligned)), 0
    if not options.aligned:
        recipes = recipes_for(alignment, shape, d)[0]
        rounds = max(recipes[0].rounds, recipes[0].mapping == "contrastive")
        graphs = max(graphs, rounds)
        fits = _FIT * len(recipes) + (rounds + request.learns_confidence) * _CONTRAST
    searching = _probe(choose_kernels("cpu", "half", _WORKSPACE), n, d, 40)[1] if graphs else 0.0
    arithmetic = graphs * math.prod(shape) * searching + (fits * sum(shape) + m + n) * mapping
    if options.unsupervised:  # two starts as a rule, with two products a round
        rounds_pairs = len(COOLING) * STARTS[0][0].words ** 2 + len(SETTLING) * SEEDING_HEAD**2
        arithmetic += 4 * min(rounds_pairs, len(COOLING) * m * n) * mapping / d
    rest = sum(shape) * (graphs * _LEARNING + tuned * _TUNING) * timing.pace()
    return arithmetic + rest


def _probe(kernels: TileKernels, targets: int, dimension: int, k: int) -> tuple[float, float]:
    """Return one core's seconds for a pair, in a sweep that sums and in one that searches."""
    count = min(max(targets, _PROBED_ROWS), _PROBED_COLUMNS, (1 << 23) // dimension)
    vectors = np.random.default_rng(0).random((count, dimension), np.float32) - np.float32(0.5)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    rows, columns = kernels.pack(vectors[:_PROBED_ROWS]), kernels.pack(vectors)
    offset, k, pairs = np.zeros(count), min(k + 8, count), len(rows) * count
    summing = timing.cpu_seconds(lambda: kernels.log_sum_exp(rows, columns, offset, 30.0))
    searching = timing.cpu_seconds(
        lambda: kernels.top_k_and_log_sum_exp(rows, columns, offset, k, 30.0)
    )
    return summing / pairs, searching / pairs


def _traffic(blocks: int, workers: int) -> int:
    """Count the vectors that cross between workers: the bias out, and the sums up the tree."""
    merged = blocks - _root_values(blocks)
    return workers - 1 + min(merged, round(merged * (1 - 1 / workers) * FAN_IN / (FAN_IN - 1)))


def _root_values(blocks: int) -> int:
    while blocks > FAN_IN:
        blocks = math.ceil(blocks / FAN_IN)
    return blocks
