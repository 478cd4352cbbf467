"""Every GPU path against dense float64 on the host."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import logsumexp, softmax

from hnn_dist import decompose
from hnn_dist.bench.gpu.data import EPSILON, planted_pair, skewed_matrix
from hnn_dist.bench.gpu.stages import Row, Setup, attempt, failure, skip
from hnn_dist.cluster.connect import connect
from hnn_dist.cluster.devices import count_gpus
from hnn_dist.cluster.runtime import Runtime
from hnn_dist.cluster.settings import ClusterOptions
from hnn_dist.kernels.arrays import to_host
from hnn_dist.kernels.gpu import fused
from hnn_dist.kernels.select import choose_kernels
from hnn_dist.kernels.tiles import SampleSpec, TileKernels
from hnn_dist.retrieval.criteria import find_bias
from hnn_dist.retrieval.engine import open_matrix
from hnn_dist.retrieval.matches import joined
from hnn_dist.settings import Settings

K = 5
WORKERS = (1, 2)
WORKSPACE = 1 << 28
_LARGEST = 3001  # words a side: ragged in every tile shape, and quick in float64
_LONG_VECTORS = 2.5  # times the dimension: rows that stream where the others are held
_ALLOWED = {"half": 2e-2, "single": 3e-4, "double": 1e-10}

CRITERIA: dict[str, dict[str, Any]] = {
    "nn": {"method": "nn"},
    "isf": {"method": "isf"},
    "csls": {"method": "csls"},
    "hnn": {"solver": "anderson"},
    "hnn, float32": {"solver": "anderson", "precision": "single"},
    "hnn, sketch": {"solver": "sketch"},
    "hnn, primal": {"solver": "primal", "precision": "single", "balance": 0.8},
    # At this effort every cell is visited, so the result must be the exact one.
    "hnn, approximate": {"approximate": True, "effort": 100.0},
    "csls, approximate": {"method": "csls", "approximate": True, "effort": 100.0},
}


def kernels(setup: Setup) -> Iterator[Row]:
    """The largest error of each reduction, with masked columns and ragged sizes."""
    plain = TileKernels(setup.device, "single", WORKSPACE)
    yield attempt({"kernels": "plain"}, _check_kernels, setup, plain, setup.dimension)
    long = round(_LONG_VECTORS * setup.dimension)
    for precision, dimension in (
        ("half", setup.dimension),
        ("single", setup.dimension),
        ("double", setup.dimension),
        ("half", long),
    ):
        chosen = choose_kernels(setup.device, precision, WORKSPACE)  # type: ignore[arg-type]
        yield attempt({"kernels": precision}, _check_kernels, setup, chosen, dimension)
    yield attempt({"kernels": "half, past 2**31 entries"}, _check_far_offsets, setup)


def _check_kernels(setup: Setup, kernels: TileKernels, dimension: int) -> Row:
    xp, n, scale = setup.xp, min(setup.sizes[0], _LARGEST), 1 / EPSILON
    x, y = planted_pair(n // 3, n, dimension, setup.seed)
    random = np.random.default_rng(setup.seed)
    bias, weights = random.normal(0, EPSILON, n), random.random(len(x))
    bias[: n // 4] = -np.inf
    keys = [random.integers(2**31, size=len(side), dtype=np.int32) for side in (x, y)]
    scores = x.astype(np.float64) @ y.astype(np.float64).T + bias
    total = logsumexp(scale * scores, axis=1)
    log_normalizers = total + random.uniform(-1, 1, len(x))  # as a solver guesses them
    plan = np.exp(scale * scores - log_normalizers[:, None])
    best = -np.sort(-scores, axis=1)[:, :K]

    sides = kernels.pack(x), kernels.pack(y)
    offset, draw = xp.asarray(scale * bias), SampleSpec(0.01, *map(xp.asarray, keys))
    sweep = partial(kernels.sweep, *sides, offset, scale, xp.asarray(weights))
    swept = [
        sweep(log_normalizers=xp.asarray(log_normalizers), draw=d, k=k)
        for d in (None, draw)
        for k in (0, K)
    ]
    sample = swept[-1].sample
    again = sweep(log_normalizers=xp.asarray(log_normalizers), draw=draw, k=K)
    mass = weights @ plan + 1e-20
    found, _ = kernels.top_k(*sides, xp.asarray(bias), K)
    _, values, also_total = kernels.top_k_and_log_sum_exp(*sides, xp.asarray(bias), K, scale)
    rescored = to_host(kernels.pair_products(*sides, found)) + bias[to_host(found)]
    level = draw.threshold / 2**31 * ((keys[0][:, None] | 1) * keys[1] & 0x7FFFFFFF)
    drawn = np.where(plan > level, np.maximum(plan, draw.threshold), 0)
    assert sample is not None and again.sample is not None
    twice = zip((*swept[-1][:2], *sample), (*again[:2], *again.sample), strict=True)
    if not all(np.array_equal(to_host(a), to_host(b)) for a, b in twice):
        return failure("a sweep does not repeat to the last bit")
    starts, columns, entries = map(to_host, sample)
    drawn[np.repeat(np.arange(len(x)), np.diff(starts)), columns] -= entries
    drawn /= np.maximum(plan, 1)
    clear = abs(plan - level) > _ALLOWED[kernels.precision] * plan  # else rounding may decide

    errors = {
        "log-sum-exp": _largest(to_host(kernels.log_sum_exp(*sides, offset, scale)) - total),
        "sweep's rows": _largest(*(to_host(each.log_sums) - total for each in swept)),
        "sweep's columns": _largest(*((to_host(each.mass) + 1e-20) / mass - 1 for each in swept)),
        "sweep's top k": scale * _largest(*(to_host(each.values) - best for each in swept[1::2])),
        "top k": scale * _largest(rescored - best),
        "top k and sum": _largest(scale * (to_host(values) - best), to_host(also_total) - total),
    }
    allowed = _ALLOWED[kernels.precision]
    row = {"dimension": dimension, **errors, "sample": _largest(drawn[clear])}
    # A sample's values are float32 in every precision.
    passed = all(e <= allowed for e in errors.values()) and row["sample"] <= max(allowed, 1e-6)
    return row | _verdict(passed, list(fused.failures.values()))


def _check_far_offsets(setup: Setup) -> Row:
    """Hide real vectors behind so many zeros that a 32-bit address could not reach them."""
    xp, n = setup.xp, 2**31 // setup.dimension + 1000
    if setup.device != "cuda" or xp.cuda.Device().mem_info[0] < 24 << 30:
        return skip("needs 24 GB of GPU memory")
    x, y = planted_pair(300, 500, setup.dimension, setup.seed)
    scores = x.astype(np.float64) @ y.astype(np.float64).T
    vectors, offset = xp.zeros((n, setup.dimension), dtype=np.float32), xp.full(n, -np.inf)
    vectors[-len(y) :], offset[-len(y) :] = xp.asarray(y), 0.0
    chosen = choose_kernels(setup.device, "half", WORKSPACE)
    sides = chosen.pack(x), chosen.pack(vectors)
    mass = chosen.sweep(*sides, offset, 10.0, xp.ones(len(x))).mass
    _, values = chosen.top_k(*sides, offset, K)
    errors = {
        "mass": _largest(to_host(mass[-len(y) :]) / softmax(10 * scores, axis=1).sum(axis=0) - 1),
        "top k": _largest(to_host(values) + np.sort(-scores, axis=1)[:, :K]) / EPSILON,
    }
    passed = all(error <= _ALLOWED["half"] for error in errors.values())
    return {"dimension": setup.dimension, **errors} | _verdict(passed, [*fused.failures.values()])


def solvers(setup: Setup) -> Iterator[Row]:
    """Whole solves and searches, and Lanczos, on one worker and on two."""
    for workers in WORKERS:
        with connect(cluster_options(setup, workers)) as runtime:
            for name, settings in CRITERIA.items():
                labels = {"workers": workers, "work": name}
                yield attempt(labels, check_retrieval, setup, runtime, settings)
            for tol in (1e-3, 1e-8):  # float32 and float64
                labels = {"workers": workers, "work": f"lanczos to {tol:g}"}
                yield attempt(labels, check_lanczos, setup, runtime, tol)


def cluster_options(setup: Setup, workers: int) -> ClusterOptions:
    if setup.device == "cuda":  # by default a host's only GPU is driven from this process
        return ClusterOptions(workers=None if workers == count_gpus() else workers, device="cuda")
    return ClusterOptions(workers=None if workers == 1 else workers, device="cpu")


def on_cluster(runtime: Runtime) -> dict[str, Any]:
    """Return the options under which a public function uses all of ``runtime``."""
    return {"client": runtime.client, "min_workers": runtime.workers, "device": runtime.device}


def check_retrieval(setup: Setup, runtime: Runtime, changes: dict[str, Any]) -> Row:
    """Compare the bias with its definition, and the search with a dense one at that bias."""
    n = min(setup.sizes[0], _LARGEST)
    sources, targets = planted_pair(n - n // 8, n, setup.dimension, setup.seed)
    stated: dict[str, Any] = {"precision": "half", "epsilon": 0.1, **changes}
    settings = Settings(**stated)
    distances = open_matrix(runtime, sources, targets, settings, k=K)
    solution = find_bias(distances, settings)
    found = joined(distances.search(solution.bias, K))

    dense = 1 - sources[:].astype(np.float64) @ targets[:].astype(np.float64).T
    scores = solution.bias - dense
    error = _bias_error(solution.bias, dense, settings)
    score_error = _largest(found.scores + np.sort(-scores, axis=1)[:, :K])
    agreement = 100 * float(np.mean(found.indices[:, 0] == scores.argmax(axis=1)))
    passed = error <= 1.5 * settings.tol and score_error <= 1e-5 and agreement >= 99.9
    row = {"passes": solution.passes, "error": error, "score error": score_error}
    return row | {"top-1 agreement, %": agreement} | _verdict(passed, worker_failures(runtime))


def _bias_error(bias: np.ndarray, dense: np.ndarray, settings: Settings) -> float:
    eps, t = settings.epsilon, settings.balance
    if settings.method == "hnn":
        preference = softmax((bias - dense) / eps, axis=1).mean(axis=0)
        return float(abs(preference - softmax(-bias * (1 - t) / (t * eps))).sum())
    if settings.method == "isf":
        return _largest(bias + eps * logsumexp(-dense / eps, axis=0))
    if settings.method == "csls":
        return _largest(bias - np.sort(dense, axis=0)[: settings.csls_k].mean(axis=0) / 2)
    return _largest(bias)


def check_lanczos(setup: Setup, runtime: Runtime, tol: float) -> Row:
    """Compare the singular values of TI-LSA's operator with those of its dense matrix."""
    size, rank = min(setup.sizes[0], 800), 8
    matrix = skewed_matrix(size, 20, setup.seed).sign()
    partners = np.random.default_rng(setup.seed).permutation(size)
    links = sparse.eye_array(size, format="csr", dtype=np.float32)[partners]
    result = decompose(matrix, links, links, rank=rank, tol=tol, **on_cluster(runtime))
    mix = (np.eye(size) + links.toarray()) / 2
    expected = np.linalg.svd(mix @ matrix.toarray() @ mix.T, compute_uv=False)[:rank]
    error = _largest((result.S - expected) / np.maximum(expected, 1e-3 * expected[0]))
    return {"error": error} | _verdict(result.converged and error <= tol, [])


def worker_failures(runtime: Runtime) -> list[str]:
    """Return why fused kernels gave way to plain ones on the workers, if any did."""
    reports = runtime.gather(runtime.map(_failures, range(runtime.workers)))
    return [reason for report in reports for reason in report]


def _failures(_: int) -> list[str]:
    return list(fused.failures.values())


def _verdict(passed: bool, fallbacks: list[str]) -> Row:
    if not passed:
        return failure("the error is too large")
    return failure(f"plain CuPy stood in: {fallbacks[0]}") if fallbacks else {}


def _largest(*errors: np.ndarray) -> float:
    return float(np.max([np.abs(each).max() for each in errors]))
