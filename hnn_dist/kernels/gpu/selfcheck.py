"""Choose each program's tile shape by running it, since a compiler's mistake would be silent."""

import logging
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import get_args

import numpy as np
from scipy import sparse

from hnn_dist import progress
from hnn_dist.kernels.arrays import Array, module_for, to_host
from hnn_dist.kernels.gpu.launch import LEAST_SPAN, LaunchError
from hnn_dist.kernels.gpu.panels import Paneled, PanelLayout, make_panels
from hnn_dist.kernels.gpu.reductions import Reductions
from hnn_dist.kernels.gpu.shapes import Program, TileShape, shapes_for
from hnn_dist.kernels.tiles import Packed, SampleSpec, SparseRows, TileKernels

log = logging.getLogger("hnn_dist.kernels.gpu")

SCALE, K, WORKSPACE = 10.0, 3, 1 << 26
_ALLOWED = 2e-4
_SECONDS_FROM_CACHE = 3.0  # longer than this, and the programs are being compiled
_BORDERLINE = 3  # entries of a sample that rounding may decide

# Until 3.11.8, Python's parser, which Triton calls, can fail in two threads at once.
_THREADS = 1 if sys.version_info < (3, 11, 8) else len(get_args(Program))

_compiling = threading.Lock()  # a task may need the programs that another has started on


def generation() -> int:
    """Return the major compute capability of this thread's GPU."""
    return int(module_for("cuda").cuda.Device().compute_capability) // 10


@cache
def compile_all(layout: PanelLayout) -> None:
    """Compile and check the programs side by side: Triton's compiler releases the GIL.

    A failure here decides nothing. That program is tried again alone when it is first needed.
    """
    runtime = module_for("cuda").cuda.runtime
    pool = ThreadPoolExecutor(
        _THREADS, "hnn-dist-compile", runtime.setDevice, (runtime.getDevice(),)
    )
    notice = threading.Timer(_SECONDS_FROM_CACHE, progress.announce_compiling, ["GPU"])
    notice.start()
    with _compiling, pool:
        for program in get_args(Program):
            pool.submit(_checked, program, layout, shapes_for(program, layout, generation())[0])
    notice.cancel()


@cache
def working_shape(program: Program, layout: PanelLayout) -> TileShape:
    """Return the first tile shape with which a program compiles, fits this GPU and is right."""
    *preferred, last = shapes_for(program, layout, generation())
    with _compiling:
        for shape in preferred:
            try:
                return _checked(program, layout, shape)
            except LaunchError as error:
                log.info("the tile shape %s is unusable for the %s: %s", shape, program, error)
        return _checked(program, layout, last)


@cache
def _checked(program: Program, layout: PanelLayout, shape: TileShape) -> TileShape:
    check(program, layout, shape)
    return shape


def check(program: Program, layout: PanelLayout, shape: TileShape) -> None:
    """Compare each branch of a program with NumPy, on two blocks of rows and two chunks.

    The first chunk has tiles enough to refill every buffer of the pipeline.
    """
    xp, random = module_for("cuda"), np.random.default_rng(0)
    m, n = shape.rows + 3, (LEAST_SPAN + 1) * shape.columns + 3
    (x, rows), (y, columns) = (vectors(random, count, layout) for count in (m, n))
    offset, weights, plain = np.linspace(-1, 1, n), random.random(m), TileKernels("cpu", "double")
    log_normalizers = plain.log_sum_exp(x, y, offset, SCALE) + random.uniform(-1, 1, m)
    keys = [random.integers(2**31, size=count, dtype=np.int32) for count in (m, n)]
    right = plain.sweep(
        x,
        y,
        offset,
        SCALE,
        weights,
        log_normalizers=log_normalizers,
        draw=SampleSpec(0.05, *keys),
        k=K,
    )
    reductions = Reductions(rows, columns, shape, WORKSPACE)
    offset, weights, log_normalizers = map(xp.asarray, (offset, weights, log_normalizers))
    if program == "search":
        compare(reductions.top_k(offset / SCALE, K)[1], right.values)
    elif program == "sum":
        compare(reductions.log_sum_exp(offset, SCALE), right.log_sums)
        _, values, log_sums = reductions.top_k(offset / SCALE, K, SCALE)
        compare(values, right.values)
        compare(log_sums, right.log_sums)
    else:
        draw = SampleSpec(0.05, *map(xp.asarray, keys)) if program == "sample" else None
        for k in (0, K):
            found = reductions.sweep(offset, SCALE, weights, log_normalizers, draw, k)
            compare(xp.log(found.mass), np.log(right.mass))
            compare(found.log_sums, right.log_sums)
            if k:
                compare(found.values, right.values)
            if found.sample and right.sample:
                compare_samples(found.sample, right.sample, (m, n))


def vectors(random: np.random.Generator, count: int, layout: PanelLayout) -> tuple[Packed, Paneled]:
    """Return unit vectors that the layout holds all but exactly: in float64, and on the GPU."""
    drawn = random.standard_normal((count, layout.dimension))
    drawn /= np.linalg.norm(drawn, axis=1, keepdims=True)
    drawn = drawn.astype(np.float32 if layout.split else np.float16).astype(np.float32)
    held = make_panels(module_for("cuda").asarray(drawn), layout.split, WORKSPACE)
    return Packed(drawn.astype(np.float64)), held


def compare(found: Array, right: Array) -> None:
    """Raise ``LaunchError`` unless a result on the GPU is the right one."""
    error = np.abs(to_host(found) - right).max()
    if not error < _ALLOWED:
        raise LaunchError(f"the compiled program is wrong by {error:.1g}")


def compare_samples(found: SparseRows, right: SparseRows, shape: tuple[int, int]) -> None:
    """Raise ``LaunchError`` unless two samples are the same, but for what rounding decides."""
    a, b = (sparse.csr_array(tuple(map(to_host, s[::-1])), shape).toarray() for s in (found, right))
    if (wrong := np.count_nonzero(~np.isclose(a, b, rtol=_ALLOWED))) > _BORDERLINE:
        raise LaunchError(f"the compiled program is wrong in {wrong} entries of its sample")
