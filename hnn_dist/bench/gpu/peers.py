"""One iteration of ours and of the alternatives, on the same vectors in one process."""

from collections.abc import Callable, Iterator
from importlib import import_module
from importlib.util import find_spec

import numpy as np

from hnn_dist.bench.gpu.data import EPSILON, planted_pair
from hnn_dist.bench.gpu.stages import Row, Setup, attempt, failure, skip
from hnn_dist.kernels.arrays import Array, module_of
from hnn_dist.kernels.gpu import fused
from hnn_dist.kernels.select import choose_kernels
from hnn_dist.kernels.tiles import Precision, slices

Iteration = Callable[[], object]

_TIMED_ROWS = 2**15
_TILE_ENTRIES = 2**29


def iterations(setup: Setup) -> Iterator[Row]:
    """Each is timed on some sources against all targets, and scaled to all sources."""
    n = setup.sizes[-1]
    m = min(n, _TIMED_ROWS)
    x, y = (setup.xp.asarray(side[:]) for side in planted_pair(m, n, setup.dimension, setup.seed))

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
    log_normalizers = kernels.log_sum_exp(
        *sides, offset, 1 / EPSILON
    )  # a solver has these from before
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
