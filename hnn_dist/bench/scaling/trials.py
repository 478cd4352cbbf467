"""One measurement each: an HNN pass, a Lanczos step, messages alone, and the bare kernels."""

import pickle
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from hnn_dist.cluster.communicator import Communicator
from hnn_dist.cluster.executor import Runtime
from hnn_dist.cluster.timings import TimeSplit
from hnn_dist.embedding.svd.lanczos import BLOCK_WIDTH, lanczos_svd
from hnn_dist.embedding.svd.sharded import InvariantMatrix, Shard
from hnn_dist.kernels import sparse as sparse_kernels
from hnn_dist.kernels.arrays import module_for, to_host
from hnn_dist.kernels.select import choose_kernels
from hnn_dist.retrieval.exact.matrix import DistanceMatrix
from hnn_dist.settings import Settings

DIMENSION = 300
RESTARTS = 1
PASS = Settings(precision="half", keep_tiles="never", solver="anderson")
"""Recomputing the tiles is what a large run does."""


@dataclass(frozen=True)
class Size:
    """A problem. ``rows`` and ``columns`` are words; only Lanczos has ``nonzeros``."""

    rows: int
    columns: int
    nonzeros: int = 0


class Traffic(NamedTuple):
    """What a member of a team sends its peers, and what the driver hears."""

    messages: float = 0
    bytes: float = 0
    driver_messages: float = 0
    driver_bytes: float = 0


@dataclass(frozen=True)
class Trial:
    """The time of one pass, step or round. ``parts`` is how many ways the work was cut."""

    size: Size
    workers: int
    slots: int
    parts: int
    split: TimeSplit
    traffic: Traffic = Traffic()


def hnn_pass(runtime: Runtime, size: Size, repeats: int) -> Trial:
    """Time one evaluation of the preference over all pairs."""
    distances = DistanceMatrix(runtime, _vectors(size.rows, 0), _vectors(size.columns, 1), PASS)
    distances.compile()
    distances.place()
    work = partial(distances.log_preference, np.zeros(size.columns), PASS.epsilon)
    work()
    split = _typical(runtime, work, repeats)
    return Trial(size, runtime.workers, runtime.slots, distances.describe()["blocks"], split)


def lanczos_step(runtime: Runtime, size: Size, rank: int, more: int = 0) -> Trial:
    """Time a decomposition with one restart, or ``more``, and give the members' mean for a step."""
    matrix, dictionary = two_languages(size)
    whole = replace(InvariantMatrix.of(matrix, dictionary, dictionary), seams=[size.rows // 2])
    heard: list[int] = []
    members = runtime.run_collective(
        _decompose,
        runtime.workers,
        lambda i, n: [whole.shard(i, n, runtime.threads), min(rank, size.rows), RESTARTS + more],
        lambda _, event: heard.append(len(pickle.dumps(event))),
    )
    steps, *totals = np.mean(members, axis=0).tolist()
    seconds, waited, *sent = (total / steps for total in (*totals, len(heard), sum(heard)))
    split = TimeSplit(seconds - waited, waited, 0.0, 0.0, tasks=len(members) / steps, rounds=0)
    return Trial(size, runtime.workers, runtime.slots, runtime.slots, split, Traffic(*sent))


def empty_exchange(runtime: Runtime, rows: int, repeats: int) -> Trial:
    """Time an exchange with no arithmetic: each member sends ``rows`` of a block to every other."""
    members = runtime.run_collective(_swap, runtime.workers, lambda *_: [rows, repeats])
    seconds, *sent = np.mean(members, axis=0).tolist()
    split = TimeSplit(0.0, seconds, 0.0, 0.0, tasks=0, rounds=0)
    return Trial(
        Size(rows, 0), runtime.workers, runtime.slots, runtime.slots, split, Traffic(*sent)
    )


def empty_round(runtime: Runtime, parts: int, length: int, repeats: int) -> Trial:
    """Time a pass with no arithmetic: a vector goes to each task, and copies are added up."""
    vector = np.zeros(length)

    def work() -> None:
        runtime.reduce(np.add, runtime.map(_echo, range(parts), runtime.share(vector)))

    split = _typical(runtime, work, repeats)
    return Trial(Size(0, length), runtime.workers, runtime.slots, parts, split)


def bare_seconds(runtime: Runtime, size: Size, repeats: int) -> float:
    """Time an engine's kernel on a private problem of ``size``, on every slot at once.

    No message passes meanwhile. If this grows with the workers, they share a memory bus or a
    core, and no distribution of the work can scale better.
    """
    prepare = _sparse_kernel if size.nonzeros else _dense_kernel
    kernels = runtime.map(prepare, [size] * runtime.slots, runtime.device)
    runtime.wait(kernels)
    return max(runtime.gather(runtime.map(_median_seconds, kernels, repeats)))


def _typical(runtime: Runtime, work: Callable[[], Any], repeats: int) -> TimeSplit:
    """Return the split of the run of median length."""
    splits = []
    for _ in range(repeats):
        with runtime.timed() as ledger:
            work()
        splits.append(ledger.split)
    return sorted(splits, key=lambda split: split.total)[(repeats - 1) // 2]


def _decompose(comm: Communicator, shard: Shard, rank: int, restarts: int) -> list[float]:
    def counters() -> np.ndarray:
        return np.array([time.perf_counter(), comm.waited, comm.messages, comm.bytes])

    sparse_kernels.warm_up(comm.device)
    operator, before = shard.open(comm), counters()
    tell = comm.tell if comm.rank == 0 else lambda news: None
    result = lanczos_svd(operator, rank, max_restarts=restarts, tell=tell)
    return [result.products / (2 * BLOCK_WIDTH), *(counters() - before)]


def _swap(comm: Communicator, rows: int, repeats: int) -> list[float]:
    block = module_for(comm.device).zeros((rows, BLOCK_WIDTH), np.float32)
    peers = {peer: (block.shape, block.dtype) for peer in range(comm.size) if peer != comm.rank}

    def swap() -> None:  # with the copies that a product makes, to pack and to unpack
        for arrived in comm.exchange({peer: block.copy() for peer in peers}, peers).wait().values():
            block[...] = arrived

    return [_median_seconds(swap, repeats), len(peers), len(peers) * block.nbytes]


def _echo(part: int, vector: np.ndarray) -> np.ndarray:
    return vector


def _vectors(count: int, seed: int) -> np.ndarray:
    vectors = np.random.default_rng(seed).standard_normal((count, DIMENSION), np.float32)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def _contexts(size: Size, seed: int) -> sparse.csr_array:
    """Return a random matrix whose first columns are the fullest, as frequent contexts are."""
    rng, each = np.random.default_rng(seed), max(size.nonzeros // size.rows, 1)
    columns = size.columns * rng.random((size.rows, each), np.float32) ** 2
    columns = np.sort(np.minimum(columns.astype(np.int32), size.columns - 1), axis=1)
    values = rng.standard_normal(columns.size, np.float32)
    starts = np.arange(0, columns.size + 1, each)
    return sparse.csr_array((values, columns.ravel(), starts), (size.rows, size.columns))


@lru_cache(maxsize=1)
def two_languages(size: Size) -> tuple[sparse.csr_array, sparse.csr_array]:
    """Return a block-diagonal ``X``, and a dictionary that gives every word one translation."""
    half = Size(size.rows // 2, size.columns // 2, size.nonzeros // 2)
    empty = sparse.csr_array((half.rows, half.columns), dtype=np.float32)  # faster than None
    blocks = [[_contexts(half, 0), empty], [empty, _contexts(half, 1)]]
    order = np.random.default_rng(2).permutation(half.rows)
    links = sparse.eye_array(half.rows, dtype=np.float32, format="csr")[order]
    return sparse.block_array(blocks), sparse.block_array([[None, links], [links.T, None]]).tocsr()


def _dense_kernel(size: Size, device: str) -> Callable[[], Any]:
    xp, kernels = module_for(device), choose_kernels(device, "half", 256 << 20)
    x, y = (kernels.pack(xp.asarray(_vectors(count, 0))) for count in (size.rows, size.columns))
    offset, weights = xp.zeros(size.columns), xp.ones(size.rows)
    return lambda: to_host(kernels.sweep(x, y, offset, 1 / PASS.epsilon, weights).mass)


def _sparse_kernel(size: Size, device: str) -> Callable[[], Any]:
    matrix = sparse_kernels.to_device(_contexts(size, 0), device)
    panel = sparse_kernels.zeros((size.columns, BLOCK_WIDTH), like=matrix.data)
    panel += 1
    result = sparse_kernels.zeros((size.rows, BLOCK_WIDTH), like=panel)

    def multiply() -> None:
        sparse_kernels.add_product(result, matrix, panel)
        to_host(result[:1])  # a GPU returns before it has finished

    return multiply


def _median_seconds(kernel: Callable[[], Any], repeats: int) -> float:
    seconds = []
    for _ in range(repeats + 1):
        started = time.perf_counter()
        kernel()
        seconds.append(time.perf_counter() - started)
    return float(np.median(seconds[1:]))
