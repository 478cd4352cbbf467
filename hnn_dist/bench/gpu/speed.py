"""The timings of the card, tile shapes, solves, Lanczos, the whole job and other libraries."""

import shutil
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from hnn_dist import decompose
from hnn_dist.bench.gpu.checks import cluster_options, on_cluster, worker_failures
from hnn_dist.bench.gpu.data import EPSILON, planted_pair, skewed_matrix
from hnn_dist.bench.gpu.stages import Row, Setup, attempt, failure, skip
from hnn_dist.bench.results import run_command, timed
from hnn_dist.cluster.connect import connect
from hnn_dist.cluster.runtime import Runtime
from hnn_dist.kernels import sparse as sparse_kernels
from hnn_dist.kernels.arrays import Array, module_of, to_host
from hnn_dist.kernels.gpu import fused, shapes
from hnn_dist.kernels.gpu.panels import PanelLayout, make_panels
from hnn_dist.kernels.gpu.reductions import Reductions
from hnn_dist.kernels.gpu.selfcheck import generation
from hnn_dist.kernels.gpu.shapes import TileShape
from hnn_dist.kernels.select import choose_kernels
from hnn_dist.kernels.tiles import Precision, SampleSpec, slices
from hnn_dist.report import log
from hnn_dist.retrieval.criteria import find_bias
from hnn_dist.retrieval.engine import open_matrix
from hnn_dist.retrieval.matches import joined
from hnn_dist.settings import Settings

TOP_K = 10
WORKSPACE = 1 << 30
_COMPARED_ROWS = 20_000
_HNN = Settings(epsilon=EPSILON, max_passes=40)

Iteration = Callable[[], object]

_TIMED_ROWS = 2**15
_TILE_ENTRIES = 2**29

SHAPES = (
    shapes.HELD,
    replace(shapes.HELD, stages=4),
    replace(shapes.HELD, rows=64, warps=4, stages=2),  # two programs to a multiprocessor
    shapes.WIDE,
    shapes.SQUARE,
    shapes.TALL,
)


def teraflops(m: int, n: int, depth: int, seconds: float) -> float:
    return 2e-12 * m * n * depth / seconds


def ceiling(setup: Setup) -> Iterator[Row]:
    """The library's matrix product on a large cube, and the largest size at that rate."""

    def measure(dtype: str) -> Row:
        side, n = min(setup.sizes[-1], 8192), setup.sizes[-1]
        host = np.random.default_rng(0).standard_normal((side, side), dtype=np.float32)
        a, b = (setup.xp.asarray(host).astype(dtype) for _ in range(2))
        # Many in a row, so that a card that lowers its clock under load has done so.
        count = max(side // 40, 2) if dtype == "float16" else 10
        seconds = setup.seconds(lambda: [(a @ b.T).shape for _ in range(count)]) / count
        rate = teraflops(side, side, side, seconds)
        return {"TFLOP/s": rate, f"one product at {n:,}, s": teraflops(n, n, setup.dimension, rate)}

    for dtype in ("float16", "float32") if setup.device == "cuda" else ("float32",):
        yield attempt({"inputs": dtype}, measure, dtype)


def tile_shapes(setup: Setup) -> Iterator[Row]:
    """Each program's sweep in half precision, under each tile shape."""
    if setup.device != "cuda" or generation() < shapes.AMPERE:
        yield skip("tile shapes belong to the fused GPU kernels")
        return
    xp, n = setup.xp, min(setup.sizes[-1], 2**18)
    sides = planted_pair(n, n, setup.dimension, setup.seed)
    rows, columns = (make_panels(xp.asarray(side), False, WORKSPACE) for side in sides)
    offset, weights = xp.zeros(n), xp.ones(n)
    keys = np.random.default_rng(setup.seed).integers(2**31, size=(2, n), dtype=np.int32)
    draw = SampleSpec(1 / 64, *map(xp.asarray, keys))
    default = shapes.shapes_for("mass", rows.layout, generation())[0]

    def measure(shape: TileShape) -> Row:
        reductions = Reductions(rows, columns, shape, WORKSPACE)
        row_sums = partial(reductions.log_sum_exp, offset, 1 / EPSILON)
        sweep = partial(reductions.sweep, offset, 1 / EPSILON, weights, row_sums())
        row: Row = {"words": n, "row sums, s": setup.seconds(row_sums)}
        row["all sums, s"] = setup.seconds(partial(sweep, None, 0))
        row["and a sample, s"] = setup.seconds(partial(sweep, draw, 0))
        row[f"or the top {TOP_K}, s"] = setup.seconds(partial(sweep, None, TOP_K))
        row["TFLOP/s"] = teraflops(n, n, setup.dimension, row["all sums, s"])
        wrong = not abs(to_host(sweep(None, 0).mass).mean() - 1) < 1e-3
        return row | (failure("the plan's mass is not conserved") if wrong else {})

    for shape in dict.fromkeys((default, *SHAPES)):
        if shape.step or shapes.can_hold(PanelLayout(setup.dimension, split=False)):
            row = attempt(
                {"shape": f"{shape} (default)" if shape == default else str(shape)}, measure, shape
            )
            yield row | (skip("too large for this card") if "OutOfRes" in row["status"] else {})


def solves(setup: Setup) -> Iterator[Row]:
    """HNN to 1e-3 and the top 10 of every source, on one worker, with the default settings."""
    started = time.perf_counter()
    with connect(cluster_options(setup, 1)) as runtime:
        startup = time.perf_counter() - started
        for size in setup.sizes:
            yield attempt({"words": size, "startup": startup}, _solve, setup, runtime, size)


def _solve(setup: Setup, runtime: Runtime, size: int) -> Row:
    sources, targets = planted_pair(size, size, setup.dimension, setup.seed)
    distances = open_matrix(runtime, sources, targets, _HNN, k=TOP_K)
    row: Row = {"compile": timed(distances.compile)[0], "load": timed(distances.place)[0]}
    row["solve"], solution = timed(lambda: find_bias(distances, _HNN))
    row["search"], found = timed(lambda: joined(distances.search(solution.bias, TOP_K)))
    row["solve + search"] = row["solve"] + row["search"]
    row |= {"sweeps": distances.sweeps, "solver": solution.solver, "precision": distances.precision}

    exact = open_matrix(runtime, sources, targets, replace(_HNN, precision="single"))
    preference = np.exp(exact.log_marginal(solution.bias, EPSILON))
    row["error in float32"] = float(np.abs(preference - 1 / size).sum())
    # One more step, in float32, moves the bias towards where a float32 solve would have ended.
    bias = solution.bias - EPSILON * np.log(size * preference)
    compared = np.arange(min(size, _COMPARED_ROWS))
    best = joined(exact.search(bias, 1, rows=compared)).indices[:, 0]
    row["top-1 agreement, %"] = 100 * float(np.mean(best == found.indices[compared, 0]))
    if fallbacks := worker_failures(runtime):
        return row | failure(f"plain CuPy stood in: {fallbacks[0]}")
    return row if solution.converged else row | failure("not converged")


def other_solvers(setup: Setup) -> Iterator[Row]:
    """Both solvers and the approximate mode, at the middle size."""
    size = setup.sizes[len(setup.sizes) // 2]
    sources, targets = planted_pair(size, size, setup.dimension, setup.seed)

    def measure(runtime: Runtime, settings: Settings) -> Row:
        distances = open_matrix(runtime, sources, targets, settings, k=TOP_K)
        distances.compile()
        distances.place()
        seconds, solution = timed(lambda: find_bias(distances, settings))
        searching, found = timed(lambda: joined(distances.search(solution.bias, TOP_K)))
        row = {"solve": seconds, "search": searching, "sweeps": distances.sweeps}
        return row | {"P@1, %": 100 * float(np.mean(found.indices[:, 0] == found.rows))}

    with connect(cluster_options(setup, 1)) as runtime:
        for solver in ("anderson", "sketch"):
            settings = replace(_HNN, solver=solver)
            yield attempt({"words": size, "solver": solver}, measure, runtime, settings)
        settings = replace(_HNN, approximate=True)
        yield attempt({"words": size, "solver": "approximate"}, measure, runtime, settings)


def decomposition(setup: Setup) -> Iterator[Row]:
    """A sparse product with a block of vectors, and a truncated SVD beside the library's."""
    size = setup.sizes[0]
    rank, width = min(100, size // 20), 32
    matrix = skewed_matrix(size, min(200, size // 10), setup.seed)
    held = sparse_kernels.to_device(matrix, setup.device)

    def product() -> Row:
        panel = setup.xp.ones((size, width), dtype=np.float32)
        out = sparse_kernels.zeros(panel.shape, like=panel)
        return {"seconds": setup.seconds(partial(sparse_kernels.add_product, out, held, panel))}

    def ours() -> Row:
        with connect(cluster_options(setup, 1)) as runtime:
            solve = partial(decompose, matrix, rank=rank, **on_cluster(runtime))
            solve(tol=0.5)  # CuPy compiles on first use
            result = solve()
            seconds = result.report["team"]["seconds"]
        return {"seconds": seconds, "last value": float(result.S[-1]), "products": result.products}

    def library() -> Row:
        package = "cupyx.scipy" if setup.device == "cuda" else "scipy"
        svds = import_module(f"{package}.sparse.linalg").svds
        svds(held, k=1)
        seconds, values = timed(lambda: to_host(svds(held, k=rank)[1]))
        return {"seconds": seconds, "last value": float(values.min())}

    labels = {"rows": size, "non-zeros": matrix.nnz}
    yield attempt({"work": f"product with {width} vectors"} | labels, product)
    yield attempt({"work": f"Lanczos, rank {rank}"} | labels, ours)
    yield attempt({"work": f"the library's svds, rank {rank}"} | labels, library)


RUNS = ("first", "again")
"""The first may compile. By the second, the compilers' caches are full."""


def whole_job(setup: Setup) -> Iterator[Row]:
    """``translate`` at the largest size, with every default, on all of this host's GPUs."""
    words, folder = setup.sizes[-1], Path(setup.scratch) / "languages"
    run_command(folder, "generate", "--words", words, "--dimension", setup.dimension)
    for run in RUNS:
        yield attempt({"run": run, "words": words}, _translate, folder, setup.device)


def _translate(folder: Path, device: str) -> Row:
    out, vectors = folder / "out", (folder / "source.h5", folder / "target.h5")
    options = "--train", folder / "train.txt", "--test", folder / "test.txt", "--device", device
    shutil.rmtree(out, ignore_errors=True)
    seconds, report = timed(lambda: run_command(out, "translate", *vectors, *options))
    row = {
        "workers": report["hardware"]["cluster"]["workers"],
        **report["seconds"],
        "with Python": seconds,
    }
    row |= {"sweeps": report["sweeps"], "P@1, %": report["precision"]["1"]}
    lines = (out / log.FILE_NAME).read_text(encoding="utf-8").splitlines()
    if fallbacks := [line for line in lines if "plain CuPy" in line]:
        return row | failure(fallbacks[0])
    return row if report["converged"] else row | failure("not converged")


def peers(setup: Setup) -> Iterator[Row]:
    """One iteration of each library, on some sources and all targets, scaled to all sources."""
    n = setup.sizes[-1]
    m = min(n, _TIMED_ROWS)
    x, y = (setup.xp.asarray(side) for side in planted_pair(m, n, setup.dimension, setup.seed))

    def measure(prepare: Callable[[], Iteration], needs: str | None) -> Row:
        if needs and (setup.device != "cuda" or not find_spec(needs)):
            return skip(f"needs {needs} and a GPU")
        seconds = setup.seconds(prepare(), repeats=1)
        row = {"sources timed": m, "seconds": seconds, f"scaled to {n:,}": seconds * n / m}
        return row | (failure("plain CuPy stood in") if fused.failures and not needs else {})

    entrants: list[tuple[str, Callable[[], Iteration], str | None]] = [
        ("the paper's solver, plain float32", lambda: _paper(x, y), None),
        ("PyTorch, tiled log-sum-exp, TF32", lambda: _torch(x, y), "torch"),
        ("FlashSinkhorn, TF32, not autotuned", lambda: _flash(x, y), "flash_sinkhorn"),
        ("hnn_dist, half", lambda: _ours(setup, "half", x, y), None),
        ("hnn_dist, single", lambda: _ours(setup, "single", x, y), None),
    ]
    for name, prepare, needs in entrants:
        yield attempt({"iteration": name}, measure, prepare, needs)


def _ours(setup: Setup, precision: Precision, x: Array, y: Array) -> Iteration:
    kernels = choose_kernels(setup.device, precision, 1 << 30)
    sides = kernels.pack(x), kernels.pack(y)
    offset, weights = setup.xp.zeros(len(y)), setup.xp.ones(len(x))
    # A solver has these from its previous pass.
    log_normalizers = kernels.log_sum_exp(*sides, offset, 1 / EPSILON)
    return lambda: kernels.sweep(
        *sides, offset, 1 / EPSILON, weights, log_normalizers=log_normalizers
    )


def _paper(x: Array, y: Array) -> Iteration:
    """The gradient of the paper's Algorithm 2, a batch of sources at a time and in place."""
    xp = module_of(x)
    beta = xp.zeros(len(y), dtype=np.float32)

    def gradient() -> Array:
        preference = xp.zeros_like(beta)
        for band in slices(len(x), _TILE_ENTRIES // len(y)):
            plan = (x[band] / EPSILON) @ y.T
            plan += (beta - 1) / EPSILON
            xp.exp(plan, out=plan)
            preference += (1 / plan.sum(axis=1)) @ plan
        return preference / len(x) - 1 / len(y)

    return gradient


def _torch(x: Array, y: Array) -> Iteration:
    torch = import_module("torch")
    torch.backends.cuda.matmul.allow_tf32 = True
    sources, targets = torch.from_dlpack(x), torch.from_dlpack(y)
    offset = torch.zeros_like(targets[:, 0])

    def log_preference() -> object:
        result = torch.full_like(offset, -np.inf)
        for band in slices(len(x), _TILE_ENTRIES // len(y)):
            logits = torch.addmm(offset, sources[band], targets.T, alpha=1 / EPSILON)
            logits -= torch.logsumexp(logits, dim=1, keepdim=True)
            result = torch.logaddexp(result, torch.logsumexp(logits, dim=0))
        return result

    return log_preference


def _flash(x: Array, y: Array) -> Iteration:
    torch = import_module("torch")
    solve = import_module("flash_sinkhorn.sinkhorn_solvers").sinkhorn_flashstyle_alternating
    sides = torch.from_dlpack(x), torch.from_dlpack(y)
    weights = [torch.full_like(side[:, 0], 1 / len(side)) for side in sides]
    # Half the squared distance of unit vectors is 1 - cosine. Autotuning would take minutes.
    return lambda: solve(*sides, *weights, eps=EPSILON, n_iters=1, cost_scale=0.5, autotune=False)
