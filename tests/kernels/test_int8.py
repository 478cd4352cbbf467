"""Eight-bit kernels rank as float32 does, and their sums err by little."""

import llvmlite.binding as llvm
import numpy as np
import pytest
from llvmlite import ir
from scipy.special import logsumexp, softmax

from hnn_dist.kernels.cpu import dots
from hnn_dist.kernels.cpu.edges import CompiledEdgeKernels
from hnn_dist.kernels.cpu.fused import FusedKernels
from hnn_dist.kernels.cpu.simd import INTS
from hnn_dist.kernels.geometry import unit
from hnn_dist.kernels.inverted_lists import Probes
from hnn_dist.kernels.pool import ALONE
from hnn_dist.kernels.select import choose_list_kernels

INT8, HALF = FusedKernels(precision="int8"), FusedKernels(precision="half")


def normal(count, d=100, seed=0):
    return np.random.default_rng(seed).standard_normal((count, d), np.float32)


def clusters(count, width, seed):
    return unit(normal(20)[np.arange(count) % 20] + width * normal(count, seed=seed))


SIDES = {
    "spread": (unit(normal(150, 301, 1)), unit(normal(1120, 301, 2))),
    "tight clusters": (clusters(150, 0.3, 1), clusters(1120, 1e-3, 2)),
    "duplicates": (clusters(150, 0.3, 1), clusters(1120, 0.0, 2)),
    "whole numbers": (np.sign(normal(150, 64, 1)), np.sign(normal(1120, 64, 2))),
    "three dimensions": (normal(150, 3, 1), normal(1120, 3, 2)),
    "one large coordinate": (normal(150, seed=1) + 50 * np.eye(1, 100), normal(1120, seed=2)),
    "unequal lengths": (normal(150, seed=1), normal(1120, seed=2) * np.exp(normal(1120, 1) * 3)),
    "tiny": (1e-12 * normal(150, seed=1), 1e-12 * normal(1120, seed=2)),
    "huge": (1e15 * normal(150, seed=1), 1e15 * normal(1120, seed=2)),
    "zeros": (0 * normal(150), normal(1120)),
}


@pytest.mark.parametrize("k", [1, 10, 70])
@pytest.mark.parametrize("name", SIDES)
def test_every_search_ranks_as_float32_does(name, k):
    a, b = map(INT8.pack, SIDES[name])
    m, n = len(a), len(b)
    products = INT8.pair_products(a, b, np.tile(np.arange(n), (m, 1)))
    best, zero = np.argsort(-products, axis=1, kind="stable")[:, :k], np.zeros(n)
    rows = np.tile(np.arange(m, dtype=np.int32), 2)
    probes = Probes(np.array([0, 64, n]), np.array([0, m, 2 * m]), rows, np.ones(2 * m, "f4"))
    for indices, values in (
        INT8.top_k(a, b, zero, k),
        INT8.sweep(a, b, zero, 1 / (float(abs(products).max()) or 1), np.ones(m), k=k)[3:],
        choose_list_kernels(INT8).scan(a, b, probes, zero, k, 0.0)[:2],
    ):
        np.testing.assert_array_equal(indices, best)
        np.testing.assert_array_equal(values, np.take_along_axis(products, best, 1))


def test_masked_columns_come_last_and_count_for_nothing():
    x, y = SIDES["spread"]
    offset, (a, b) = np.where(np.arange(len(y)) < 1118, -np.inf, 0), map(INT8.pack, (x, y))
    indices, values, sums = INT8.top_k_and_log_sum_exp(a, b, offset, 3, 30.0)
    assert (np.sort(indices[:, :2]) == [1118, 1119]).all()
    assert np.isneginf(values[:, 2]).all()
    np.testing.assert_allclose(sums, logsumexp(30 * x @ y[1118:].T, axis=1), atol=1e-5)


@pytest.mark.parametrize("name", ["spread", "one large coordinate"])
def test_a_cosine_errs_as_the_choice_of_precision_assumes(name):
    x, y = (unit(side)[:128].astype("f4") for side in SIDES[name])
    errors = INT8.products(INT8.pack(x), INT8.pack(y))[0, :, :128] - x @ y.T
    assert errors.std() < 0.011 / x.shape[1] ** 0.5


def test_a_sweep_has_its_large_entries_from_float32():
    x, y = SIDES["spread"]
    logits, weights = 60 * x.astype(float) @ y.T, np.full(len(x), 1 / len(x))

    def errors(large_entry):
        kernels = FusedKernels(precision="int8", large_entry=large_entry)
        swept = kernels.sweep(kernels.pack(x), kernels.pack(y), np.zeros(len(y)), 60.0, weights)
        misses = swept.mass - weights @ softmax(logits, axis=1)
        return np.array([abs(misses).sum(), abs(swept.log_sums - logsumexp(logits, axis=1)).mean()])

    assert (errors(INT8.large_entry) < errors(1.0) / 5).all()
    assert (errors(1e-5) < 3e-4).all()


@pytest.mark.parametrize("width", [1.0, 1e-2])
def test_neighbour_searches_lose_none_of_the_nearest_to_int8(width, monkeypatch):
    monkeypatch.setattr(dots, "INT8", dots.INT8 or dots.SDOT)  # else it would not be chosen
    packed, pack = [], FusedKernels.pack
    monkeypatch.setattr(FusedKernels, "pack", lambda k, v: packed.append(k.precision) or pack(k, v))
    x, y = (
        np.vstack([unit(normal(900, seed=s)), clusters(3000, width, s + 2)[::20]]) for s in (1, 2)
    )
    costs, kernels = (np.zeros(len(x)), np.zeros(len(y))), CompiledEdgeKernels(ALONE)
    lists = (
        *kernels.nearest_both_ways(HALF, x, y, costs, 16),
        kernels.nearest(HALF, x, y, costs[1], 8),
    )
    assert set(packed) == {"int8"}
    for found, products in zip(lists, (x @ y.T, y @ x.T, x @ y.T), strict=True):
        listed = np.sort(np.take_along_axis(products, found, axis=1))[:, -8:]
        np.testing.assert_allclose(listed, np.sort(products)[:, -8:], atol=1e-6)


@pytest.mark.parametrize(
    ("instruction", "triple", "features", "assembly", "count"),
    [
        (dots.SDOT, "aarch64-unknown-linux-gnu", "+dotprod", "\tsdot", 4),
        (dots.SDOT, "arm64-apple-darwin", "+dotprod", "\tsdot", 4),
        (dots.VNNI_256, "x86_64-unknown-linux-gnu", "+avxvnni", "vpdpbusd", 2),
        (dots.VNNI_512, "x86_64-unknown-linux-gnu", "+avx512vnni", "vpdpbusd", 1),
    ],
)
def test_each_processor_gets_its_dot_product(instruction, triple, features, assembly, count):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    try:
        machine = llvm.Target.from_triple(triple).create_target_machine(features=features)
    except RuntimeError:
        pytest.skip(f"this LLVM cannot compile for {triple}")
    module = ir.Module()
    function = ir.Function(module, ir.FunctionType(INTS, [INTS] * 3), "products")
    builder = ir.IRBuilder(function.append_basic_block())
    builder.ret(dots.add_int8_products(builder, *function.args, instruction))
    compiled = llvm.parse_assembly(str(module))
    compiled.triple = triple
    compiled.verify()
    assert machine.emit_assembly(compiled).count(assembly) == count
