"""The GPU kernels' own source, on the strict stand-in, against dense float64."""

import sys
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse
from scipy.special import logsumexp, softmax

from hnn_dist.kernels.gpu import fused, gpu_kernels, launch, sample, selfcheck, shapes
from hnn_dist.kernels.gpu.panels import PanelLayout
from hnn_dist.kernels.tiles import SampleSpec, TileKernels
from hnn_dist.retrieval.distances.blocks import KernelConfig
from hnn_dist.retrieval.exact.tasks import best_columns

pytestmark = pytest.mark.usefixtures("fused_only")

WORKSPACE = 1 << 26
SCALE = 30.0
ERROR = {"half": 2e-2, "single": 2e-5, "double": 1e-11, "plain": 2e-5}


@pytest.fixture(autouse=True)
def _no_shortcut(monkeypatch):
    """At these sizes every search would count as narrow, and skip the sweep."""
    monkeypatch.setattr(fused, "NARROW", 0)


def kernels_for(kind, workspace=WORKSPACE):
    plain = TileKernels("cuda", "single", workspace)
    return plain if kind == "plain" else gpu_kernels(kind, workspace)


def problem(m, n, d):
    random = np.random.default_rng([m, n, d])
    x, y = (random.standard_normal((count, d)).astype(np.float32) for count in (m, n))
    x /= np.linalg.norm(x, axis=1, keepdims=True)
    y /= np.linalg.norm(y, axis=1, keepdims=True)
    return x, y, random.standard_normal(n), x.astype(float) @ y.astype(float).T


def check_pass(cupy, kernels, x, y, offset, scale, error):
    logits = scale * x.astype(float) @ y.astype(float).T + offset
    weights = np.linspace(0, 1, len(x) + 1)[::-1][: len(x)]
    sides = kernels.pack(x), kernels.pack(y), cupy.asarray(offset), scale
    total = kernels.log_sum_exp(*sides).get()
    mass, log_sums, *rest = kernels.sweep(
        *sides, cupy.asarray(weights), log_normalizers=cupy.asarray(total)
    )
    assert total.dtype == mass.dtype == log_sums.dtype == np.float64 and rest == [None] * 3
    np.testing.assert_allclose(log_sums.get(), total, atol=error, rtol=0)
    np.testing.assert_allclose(total, logsumexp(logits, axis=1), atol=error, rtol=0)
    np.testing.assert_allclose(mass.get(), weights @ softmax(logits, axis=1), rtol=error)


@pytest.mark.parametrize("kind", ERROR)
@pytest.mark.parametrize("size", [(1, 1, 1), (3, 65, 17), (259, 131, 300)], ids=str)
def test_a_pass_matches_float64(cupy, kind, size):
    x, y, offset, _ = problem(*size)
    check_pass(cupy, kernels_for(kind), x, y, offset, SCALE, ERROR[kind])


@pytest.mark.parametrize("dimension", [64, 233, 320, 321])
def test_every_dimension_is_covered(cupy, dimension):
    x, y, offset, _ = problem(5, 70, dimension)
    x, y = (side.astype(np.float16).astype(np.float32) for side in (x, y))  # so half is exact
    check_pass(cupy, kernels_for("half"), x, y, offset, SCALE, 2e-5)


def test_pieces_tile_the_dimension_within_the_padding():
    for dimension in range(1, shapes.MAX_HELD_DIMENSION + 1):
        starts, widths = shapes.pieces(dimension)
        covered = sorted(k for s, w in zip(starts, widths, strict=True) for k in range(s, s + w))
        assert covered == list(range(len(covered)))
        assert dimension <= len(covered) <= PanelLayout(dimension, False).depth
        assert len(widths) <= 3 and min(widths) >= 16 and widths[-1] == max(widths)


@pytest.mark.parametrize("shape", [shapes.HELD, shapes.WIDE, shapes.SQUARE, shapes.SMALL], ids=str)
def test_every_shape_in_many_bands_and_chunks(cupy, monkeypatch, shape):
    monkeypatch.setattr(selfcheck, "working_shape", lambda program, layout: shape)
    monkeypatch.setattr(launch, "LEAST_SPAN", 2)
    monkeypatch.setattr(launch, "_STREAMED_GANG", 2)
    x, y, offset, products = problem(330, 530, 20)
    kernels = kernels_for("half", 30_000)
    check_pass(cupy, kernels, x, y, offset, SCALE, ERROR["half"])
    found, _ = kernels.top_k(kernels.pack(x[:9]), kernels.pack(y), cupy.asarray(offset), 3)
    np.testing.assert_array_equal(found.get(), np.argsort(-products[:9] - offset)[:, :3])


@pytest.mark.parametrize("kind", ["half", "single"])
@pytest.mark.parametrize(("left", "right"), [(1e7, 1e7), (1e-9, 1e-9), (1e12, 1e-12)])
def test_norms_beyond_the_range_of_float16(cupy, kind, left, right):
    x, y, offset, _ = problem(9, 70, 40)
    x, y = x * np.float32(left), y * np.float32(right)
    check_pass(cupy, kernels_for(kind), x, y, offset, SCALE / (left * right), ERROR[kind])


@pytest.mark.parametrize("kind", ["half", "single", "plain"])
def test_masked_tiles_and_chunks(cupy, monkeypatch, kind):
    monkeypatch.setattr(launch, "LEAST_SPAN", 1)
    x, y, offset, products = problem(7, 600, 24)
    offset[:300] = offset[310:597] = -np.inf
    kernels = kernels_for(kind)
    check_pass(cupy, kernels, x, y, offset, SCALE, ERROR[kind])

    rows, columns = kernels.pack(x), kernels.pack(y)
    indices, values = (a.get() for a in kernels.top_k(rows, columns, cupy.asarray(offset), 15))
    np.testing.assert_array_equal(indices[:, :13], np.argsort(-products - offset)[:, :13])
    assert np.isneginf(values[:, 13:]).all() and indices.min() >= 0 and indices.max() < len(y)
    swept = kernels.sweep(rows, columns, cupy.full(600, -np.inf), 1.0, cupy.ones(7))
    assert np.isneginf(swept.log_sums.get()).all() and not swept.mass.get().any()


@pytest.mark.parametrize(
    ("kind", "narrow"), [("half", 0), ("single", 0), ("half", 999), ("plain", 0)]
)
@pytest.mark.parametrize(("n", "k"), [(1, 1), (21, 21), (700, 4), (800, 11)])
def test_top_k_gives_ties_to_the_lower_column(cupy, monkeypatch, kind, narrow, n, k):
    monkeypatch.setattr(fused, "NARROW", narrow)
    random = np.random.default_rng(n)
    x, y = random.integers(-1, 2, (4, 3)), random.integers(-1, 2, (n, 3))
    x[0] = 0
    offset = -random.integers(0, 2, n).astype(float)  # zeros of both signs are equal
    offset[1::2] += 0.0
    kernels = kernels_for(kind)
    sides = kernels.pack(x), kernels.pack(y), cupy.asarray(offset)
    indices, values = kernels.top_k(*sides, k)
    scores = x @ y.T + offset
    both = kernels.top_k_and_log_sum_exp(*sides, k, 0.7)
    np.testing.assert_array_equal(both[0].get(), indices.get())
    if n == 700 and not narrow:
        swept = kernels.sweep(
            *sides[:2], 3 * sides[2], 3.0, cupy.ones(4), log_normalizers=both[2], k=k
        )
        np.testing.assert_array_equal(swept.indices.get(), indices.get())
    assert indices.dtype == np.int64 and values.dtype == np.float32
    np.testing.assert_array_equal(indices.get(), np.argsort(-scores, kind="stable")[:, :k])
    np.testing.assert_array_equal(values.get(), -np.sort(-scores)[:, :k])


@pytest.mark.parametrize("kind", ["half", "single", "plain"])
def test_search_scores_are_float32_and_come_with_the_normaliser(cupy, kind):
    x, y, offset, products = problem(6, 333, 300)
    offset /= 30
    kernels = kernels_for(kind)
    sides = kernels.pack(x), kernels.pack(y)
    found = kernels.top_k_and_log_sum_exp(*sides, cupy.asarray(offset), 3, SCALE)
    indices, values, total = (a.get() for a in found)
    np.testing.assert_array_equal(indices, np.argsort(-products - offset)[:, :3])
    best = -np.sort(-products - offset)[:, :3]
    np.testing.assert_allclose(values, best, atol=ERROR[kind] / SCALE)
    np.testing.assert_allclose(
        kernels.top_k(*sides, cupy.asarray(offset), 3)[1].get(), best, atol=2e-7
    )
    np.testing.assert_allclose(total, logsumexp(SCALE * (products + offset), 1), atol=ERROR[kind])
    pairs = kernels.pair_products(*sides, cupy.asarray(np.tile([332, 0, -1], (6, 1))))
    np.testing.assert_allclose(pairs.get(), products[:, [332, 0, -1]], atol=2e-7)


def test_half_precision_leaves_no_trace_in_a_dominant_probability(cupy):
    x, y, _, _ = problem(20, 200, 50)
    y[:20] = x
    kernels = kernels_for("half")
    sides = kernels.pack(x), kernels.pack(y), cupy.zeros(200)
    expected = logsumexp(SCALE * x.astype(float) @ y.astype(float).T, axis=1)
    assert abs(kernels.log_sum_exp(*sides, SCALE).get() - expected).max() > 1e-3
    total = best_columns(*sides, 2, KernelConfig(kernels, 1.0, 0.0), SCALE)[2]
    np.testing.assert_allclose(total.get(), expected, atol=2e-5, rtol=0)


@pytest.mark.parametrize("shape", [shapes.HELD, shapes.SQUARE], ids=str)
def test_addresses_beyond_32_bits(cupy, monkeypatch, shape):
    x, y, offset, products = problem(3, 64, 300)
    n = 2**23  # pages of zeros that nothing touches take no memory
    rows, tail = (kernels_for("half").pack(side) for side in (x, y))
    vectors, panels = cupy.zeros((n, 300), np.float32), cupy.zeros((n, 320), np.float16)
    vectors[-64:], panels[-64:] = tail.vectors, tail.panels[:64]
    columns = replace(tail, vectors=vectors, panels=panels)
    pairs = launch.pair_products(rows, columns, cupy.arange(3), cupy.full(3, n - 1))
    np.testing.assert_allclose(pairs.get(), products[:, -1], atol=1e-6)

    far = cupy.full(n, -np.inf, np.float32)
    far[-64:] = cupy.asarray(offset)
    monkeypatch.setattr(launch, "_CHUNK_BYTES", 0)
    sweep = launch.Sweep(rows, columns, shape, far, 1.0)
    peaks, totals, chunks = sweep.partials(slice(0, 3)), sweep.partials(slice(0, 3)), sweep.chunks
    builder = sys.modules["triton.runtime.interpreter"].interpreter_builder
    monkeypatch.setattr(builder, "set_grid_idx", lambda *_: None)
    builder.grid_idx, sweep.chunks = (0, chunks - 1, 0), 1  # run the last program alone
    sweep.run(slice(0, 3), peaks=peaks, totals=totals)
    np.testing.assert_allclose(peaks.get()[-1], (products + offset).max(axis=1), atol=1e-3)


def test_selection_spans_blocks_and_survives_nan(cupy):
    values = np.random.default_rng(0).standard_normal((2, 2500)).astype(np.float32)
    values[1, 5::2] = np.nan
    found = launch.largest(cupy.asarray(values), 4).get()
    np.testing.assert_array_equal(found[0], np.argsort(-values[0])[:4])
    assert found[1].min() >= 0 and found[1].max() < 2500


def drawing(cupy, m, n, threshold):
    """Return a draw on the device, and the number that each entry must exceed."""
    random = np.random.default_rng(1)
    keys = [random.integers(0, 2**32, count, dtype=np.uint32) for count in (m, n)]
    bars = threshold * ((keys[0][:, None] | 1) * keys[1] & 0x7FFFFFFF) / 2**31
    return SampleSpec(threshold, *map(cupy.asarray, keys)), bars


def dense(drawn, n):
    assert [a.dtype for a in drawn] == [np.int64, np.int32, np.float32]
    matrix = sparse.csr_array(tuple(a.get() for a in drawn[::-1]), (len(drawn.starts) - 1, n))
    assert matrix.has_canonical_format
    return matrix.toarray()


@pytest.mark.parametrize(
    ("kind", "threshold"), [("half", 0.05), ("single", 0.05), ("plain", 0.05), ("half", 1e9)]
)
def test_one_product_gives_the_sums_the_sample_and_the_top_k(cupy, monkeypatch, kind, threshold):
    from tests.gpu.interpreter import launches

    monkeypatch.setattr(launch, "LEAST_SPAN", 2)
    x, y, offset, products = problem(140, 270, 32)
    offset[40:50] = -np.inf
    logits, weights = 10 * products + offset, np.linspace(0, 1e-40, 140)
    log_normalizers = logsumexp(logits, axis=1) + np.linspace(-3, 3, 140)
    draw, bars = drawing(cupy, 140, 270, threshold)
    kernels, error = kernels_for(kind, 1_800_000), ERROR[kind]
    if kind == "plain":  # it takes the weights in float32 as they are
        weights *= 1e40
    sides = kernels.pack(x), kernels.pack(y), cupy.asarray(offset), 10.0, cupy.asarray(weights)
    swept = kernels.sweep(*sides, log_normalizers=cupy.asarray(log_normalizers), draw=draw, k=2)
    assert launches["sweep"] == launches["select"] // 2  # one for each band

    plan = np.exp(logits - log_normalizers[:, None])
    np.testing.assert_allclose(swept.mass.get(), weights @ plan, rtol=error)
    np.testing.assert_allclose(swept.log_sums.get(), logsumexp(logits, axis=1), atol=error)
    found = np.take_along_axis(logits, swept.indices.get(), axis=1)
    np.testing.assert_allclose(found, -np.sort(-logits)[:, :2], atol=error)
    np.testing.assert_allclose(swept.values.get(), -np.sort(-logits)[:, :2] / 10, atol=error / 10)
    expected = np.where(plan > bars, np.maximum(plan, threshold), 0)
    clear = abs(plan - bars) > error * plan
    np.testing.assert_allclose(dense(swept.sample, 270)[clear], expected[clear], rtol=error)


def test_levels_far_from_the_sums_neither_lose_a_sum_nor_flood_the_sample(cupy):
    x, y, offset, products = problem(4, 1000, 8)
    logits, kernels = products + offset, kernels_for("single")
    errors = np.array([-60, 60, -20, 0])
    log_normalizers = logsumexp(logits, axis=1) + errors
    draw, bars = drawing(cupy, 4, 1000, 0.5)
    sides = kernels.pack(x), kernels.pack(y), cupy.asarray(offset), 1.0, cupy.ones(4)
    swept = kernels.sweep(*sides, log_normalizers=cupy.asarray(log_normalizers), draw=draw)
    plan = np.exp(logits - log_normalizers[:, None])
    np.testing.assert_allclose(swept.log_sums.get(), log_normalizers - errors, atol=2e-5)
    np.testing.assert_allclose(swept.mass.get(), plan.sum(axis=0), rtol=2e-5)
    excess = np.maximum(np.exp(-errors) / sample.CROWDED, 1)[:, None]
    expected = np.where(plan > excess * bars, np.maximum(plan, excess * 0.5), 0)
    np.testing.assert_allclose(dense(swept.sample, 1000), expected, rtol=1e-4)
    assert 100 < len(swept.sample.values) < 160

    swept = kernels.sweep(
        *sides, log_normalizers=cupy.asarray([-200, np.nan, -np.inf, 200]), draw=draw, k=2
    )
    assert not np.isfinite(swept.log_sums.get()).any() and not len(swept.sample.values)


def test_sizes_are_as_declared(cupy):
    for kind in ("half", "single"):
        kernels = kernels_for(kind)
        packed = kernels.pack(np.ones((300, 70)))
        assert packed.__sizeof__() == kernels.packed_bytes(300, 70)
        assert kernels.kept_bytes(300, 300) is None


@pytest.mark.parametrize("wanted", ["top k", "sums", "sample"])
def test_temporary_arrays_fit_the_workspace(cupy, monkeypatch, wanted):
    def no_program(program, grid, **arguments):  # the interpreter's own arrays would be counted
        for name in ("peaks", "totals", "masses", "maxima", "chosen", "out", "marks", "counts"):
            if arguments.get(name) is not None:
                arguments[name].fill(1)

    kernels = kernels_for("half", 4 << 20)
    side, offset = kernels.pack(np.ones((20_000, 8))), cupy.zeros(20_000)
    few, ones = kernels.pack(np.ones((500, 8))), cupy.ones(500)
    draw = SampleSpec(0.1, cupy.zeros(500, "i4"), cupy.zeros(20_000, "i4"))
    work = {
        "top k": lambda: kernels.top_k(few, side, offset, 10),
        "sums": lambda: kernels.sweep(side, side, offset, 1.0, offset, log_normalizers=offset)[:2],
        "sample": lambda: kernels.sweep(
            few, side, offset, 1.0, ones, log_normalizers=ones, draw=draw
        )[2],
    }
    monkeypatch.setattr(launch, "_launch", no_program)
    tracemalloc.start()
    try:
        results = work[wanted]()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    vectors = 4 * offset.nbytes  # of one number a column, which the layout counts apart
    assert peak - sum(a.nbytes for a in results) - vectors < kernels.workspace
