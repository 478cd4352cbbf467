"""Run Lanczos on a cluster: one task on each worker, retried from a checkpoint if one is lost.

Each worker saves its own rows of a restart as a piece, and any number of workers can read them. The
driver saves a :class:`Manifest` once every piece is written. Until then the earlier one stands, so
a checkpoint is never a mixture.
"""

import logging
import math
import time
import uuid
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hnn_dist import progress
from hnn_dist.cluster.communicator import Communicator, CommunicatorError
from hnn_dist.cluster.context import Context
from hnn_dist.cluster.resources import Resources
from hnn_dist.cluster.runtime import is_shared
from hnn_dist.cluster.settings import ClusterOptions
from hnn_dist.embedding.settings import SvdOptions
from hnn_dist.embedding.svd.bidiagonal import LanczosState
from hnn_dist.embedding.svd.blocks import Operator, own_rows
from hnn_dist.embedding.svd.lanczos import (
    BLOCK_WIDTH,
    DOUBLE,
    LanczosProgress,
    choose_sizes,
    first_dtype,
    lanczos_svd,
)
from hnn_dist.embedding.svd.result import Decomposition
from hnn_dist.embedding.svd.sharded import InvariantMatrix, Shard
from hnn_dist.embedding.svd.writing import VectorFiles, drafting
from hnn_dist.io.stored import embedding_file, model_file
from hnn_dist.io.stored.checkpoint import WORK_PER_SAVE, Checkpoint
from hnn_dist.io.stored.matrices import StoredMatrix
from hnn_dist.locations import Location, contents, remove

log = logging.getLogger("hnn_dist")

MIN_NONZEROS_A_WORKER = 1_000_000
"""With a smaller share of ``X``, a worker's messages take longer than its products."""

_SAVED_BYTES_A_SECOND, _FREE_BYTES = 500e6, 25e6
"""What a first checkpoint is expected to cost, and the size up to which that is of no account."""

MAX_ATTEMPTS = 4
"""A job ends when this many attempts in a row lose a worker before they reach a checkpoint."""


def truncated_svd(
    context: Context,
    matrix: InvariantMatrix,
    options: SvdOptions,
    *,
    files: VectorFiles | None = None,
    name: str = "lanczos",
) -> Decomposition:
    """Return the leading singular triplets.

    With ``files``, the workers write ``U`` and ``V``, and the result holds memory maps of them.
    ``name`` is that of the checkpoint.
    """
    parts = _run_with_retries(context, name, matrix, options, files)
    if files:
        U, V = embedding_file.map_vectors(files.folder / model_file.FILE_NAME)
    else:
        U, V = _stack([part.result.U for part in parts]), _stack([part.result.V for part in parts])
    result = parts[0].result
    report = {
        "shape": matrix.shape,
        "nonzeros": matrix.nonzeros,
        "rank": len(result.S),
        "max_residual": result.max_residual,
        "converged": result.converged,
        "products": result.products,
        "restarts": result.restarts,
        "dtype": str(U.dtype),
        "team": {key: max(part.costs[key] for part in parts) for key in parts[0].costs},
    }
    return replace(result, U=U, V=V, report=report)


def require_memory(cluster: Resources, options: SvdOptions, shape: tuple[int, int]) -> None:
    """Refuse a matrix whose Lanczos bases alone cannot fit, before it is counted or read."""
    choose_sizes(shape, options.rank, first_dtype(options.tol), cluster.memory * cluster.workers)


def matrix_bytes(shape: tuple[int, int], nonzeros: int) -> int:
    """Return the size of ``X`` and its transpose as float32 CSR matrices."""
    return 2 * 8 * nonzeros + 4 * sum(shape)


def workers_wanted(
    cluster: ClusterOptions, memory: int, shape: tuple[int, int], nonzeros: int, rank: int
) -> int:
    """Return how many workers of ``memory`` bytes a decomposition should use, if there are so many.

    It is the largest of the number that the user stated, the number that can hold the matrix and
    float64 bases, and the number that ``X`` keeps busy.
    """
    bases = choose_sizes(shape, rank, DOUBLE, math.inf).bytes(shape, DOUBLE)
    to_hold = math.ceil((bases + matrix_bytes(shape, nonzeros)) / memory)
    return max(cluster.workers or cluster.min_workers, to_hold, nonzeros // MIN_NONZEROS_A_WORKER)


class DamagedPiece(Exception):
    """A worker found a piece missing or damaged. The argument is its path."""


@dataclass(frozen=True)
class Manifest:
    """One restart of one attempt, and the row bounds of its pieces."""

    attempt: str
    products: int
    left: tuple[int, ...]
    right: tuple[int, ...]

    @property
    def name(self) -> str:
        return f"{self.attempt}-{self.products}"

    def piece(self, folder: Location, rank: int) -> Checkpoint:
        return Checkpoint(folder / self.name, f"worker{rank}", self)


@dataclass
class Pieces:
    """Loads and saves one worker's rows. ``start`` is the checkpoint to resume from.

    Unless the folder is ``shared``, the driver reads and writes for the worker.
    """

    folder: Location
    start: Manifest | None
    attempt: str
    shared: bool
    _last: Checkpoint | None = None
    _began: float = 0.0

    def load(self, tall: Operator) -> LanczosState | None:
        """Return this worker's rows, from the pieces that hold any."""
        self._began = time.monotonic()
        if self.start is None:
            return None
        read = partial(self._read, self.start, tall.left.rows, tall.right.rows)
        return tall.left.worker.comm.call(read, on_driver=not self.shared)

    def _read(self, saved: Manifest, own_left: slice, own_right: slice) -> LanczosState:
        states = []
        for rank in range(len(saved.left) - 1):
            left = _within(own_left, own_rows(saved.left, rank))
            right = _within(own_right, own_rows(saved.right, rank))
            if left.stop > left.start or right.stop > right.start:
                piece = saved.piece(self.folder, rank)
                if (whole := piece.load(LanczosState, quiet=True)) is None:
                    raise DamagedPiece(piece.path)
                rows = whole.left[left], whole.right[right], whole.front[right]
                states.append(replace(whole, left=rows[0], right=rows[1], front=rows[2]))
        return replace(
            states[0],
            left=np.concatenate([state.left for state in states]),
            right=np.concatenate([state.right for state in states]),
            front=np.concatenate([state.front for state in states]),
        )

    def save(self, tall: Operator, size: int, fetch: Callable[[], LanczosState]) -> None:
        """Write this worker's piece and notify the driver, if a save is due on every worker.

        ``size`` is about the bytes of all pieces together.
        """
        worker = tall.left.worker
        wait = WORK_PER_SAVE * (size - _FREE_BYTES) / _SAVED_BYTES_A_SECOND
        due = self._last.due if self._last else time.monotonic() - self._began > wait
        if worker.comm.unanimous(due):
            state = fetch()
            manifest = Manifest(self.attempt, state.products, tall.left.bounds, tall.right.bounds)
            self._last = manifest.piece(self.folder, worker.comm.rank)
            with self._last.paced():
                worker.comm.call(partial(self._last.save, state), on_driver=not self.shared)
            worker.comm.emit(manifest)


class Restarts:
    """Tracks the ``latest`` complete checkpoint of one decomposition, on the driver.

    ``identity`` is all that the decomposition depends on.
    """

    def __init__(self, context: Context, name: str, *identity: Any) -> None:
        self._context = context
        self._checkpoint = context.checkpoint(name, *identity)
        self._written: Counter[Manifest] = Counter()
        self.latest: Manifest | None = self._checkpoint.load(Manifest)

    @property
    def _folder(self) -> Location:
        return self._context.checkpoints / f"{self._checkpoint.path.stem}.pieces"

    def new_attempt(self, *, shared: bool) -> Pieces:
        """Remove what earlier attempts left unfinished, and return what the workers save with."""
        for each in contents(self._folder):
            if not self.latest or each.name != self.latest.name:
                with suppress(OSError):
                    remove(each)
        # The workers may lack the credentials for a URL.
        shared = shared and isinstance(self._folder, Path)
        return Pieces(self._folder, self.latest, uuid.uuid4().hex[:8], shared)

    def record(self, manifest: Manifest) -> None:
        """Count a piece as written. The last of a restart makes that the checkpoint."""
        self._written[manifest] += 1
        if self._written[manifest] == len(manifest.left) - 1:
            earlier, self.latest = self.latest, manifest
            with self._context.stage("checkpoint"):
                self._checkpoint.save(manifest)
                if earlier:
                    with suppress(OSError):
                        remove(self._folder / earlier.name)

    def discard(self, damage: DamagedPiece) -> None:
        """Give up the checkpoint, so that the next attempt starts afresh."""
        log.warning("ignoring the damaged checkpoint %s", damage)
        self.latest, self._checkpoint.resumed = None, False


@dataclass(frozen=True)
class _TaskResult:
    """One worker's rows. Those that it wrote are left out."""

    result: Decomposition
    costs: dict[str, float]


class _StageStarted(NamedTuple):
    """The event with which the workers move the job's timer on."""

    name: str


def _run_with_retries(
    context: Context,
    name: str,
    matrix: InvariantMatrix,
    options: SvdOptions,
    files: VectorFiles | None,
) -> list[_TaskResult]:
    """Run :func:`_solve_on_worker` on the workers that remain, until an attempt finishes."""
    runtime, cluster = context.connect(), context.cluster_options
    wanted = workers_wanted(cluster, runtime.memory, matrix.shape, matrix.nonzeros, options.rank)
    restarts = Restarts(context, name, matrix.identity, options)
    stored = isinstance(matrix.rows, StoredMatrix)
    shared, failures = stored and is_shared(runtime, context.work), 0
    solve = partial(
        _solve_on_worker,
        options=options,
        memory=runtime.memory,
        via_driver=stored and not shared,
    )

    def arguments(pieces: Pieces | None, draft: Path | None, rank: int, size: int) -> tuple:
        shard = matrix.shard(rank, size, runtime.threads)
        left = own_rows(shard.left, rank)
        return shard, pieces, files.for_rows(left, draft) if files and draft else None

    while True:
        workers, start = runtime.remaining(), restarts.latest
        if wanted < workers:
            log.info(
                "Lanczos uses %d of the %d workers, since more would be slower for this matrix; "
                "--min-workers sets the least",
                wanted,
                workers,
            )
        size = min(wanted, workers)
        # One worker with no later run to resume gains nothing from checkpoints.
        saves = stored and (size > 1 or context.resumable or start)
        pieces = restarts.new_attempt(shared=shared) if saves else None
        try:
            with (
                context.stage("load"),
                _event_handler(context, restarts, options.rank) as on_event,
                # Each attempt has its own folder: a stalled worker of an earlier one may yet write.
                drafting(files.folder if files else None) as draft,
            ):
                shares = partial(arguments, pieces, draft)
                return runtime.run_collective(solve, size, shares, on_event)
        except DamagedPiece as damage:
            restarts.discard(damage)
        except CommunicatorError as error:
            failures = failures + 1 if restarts.latest == start else 0
            if failures == MAX_ATTEMPTS:
                raise
            origin = "its last checkpoint" if restarts.latest else "the start"
            log.warning("%s; Lanczos goes on from %s", error, origin)


def _solve_on_worker(
    comm: Communicator,
    shard: Shard,
    pieces: Pieces | None,
    files: VectorFiles | None,
    *,
    options: SvdOptions,
    memory: int,
    via_driver: bool,
) -> _TaskResult:
    """Find this rank's rows, and write them to ``files`` if there are any."""
    emit = comm.emit if comm.rank == 0 else lambda event: None
    operator = shard.open(comm, memory, via_driver)
    emit(_StageStarted("svd"))
    start = pieces.load(operator.tall) if pieces else None
    size = 4 * min(operator.shape) * options.rank
    before = [start.products if start else 0, time.perf_counter(), comm.messages, comm.bytes]
    result = lanczos_svd(
        operator,
        **vars(options),
        start=start,
        on_restart=partial(pieces.save, operator.tall, size) if pieces else None,
        callback=emit,
    )
    after = [result.products, time.perf_counter(), comm.messages, comm.bytes]
    products, seconds, messages, sent = np.subtract(after, before).tolist()
    steps = products / (2 * BLOCK_WIDTH)
    costs = {"workers": comm.size, "steps": steps, "seconds": seconds}
    costs |= {"waited": comm.waited, "messages_a_step": messages / steps}
    costs |= {"bytes_a_step": sent / steps}

    if files:
        emit(_StageStarted("write"))
        files.write(operator, result)
        result = replace(result, U=result.U[:0].copy(), V=result.V[:0].copy())
    return _TaskResult(result, costs)


@contextmanager
def _event_handler(
    context: Context, restarts: Restarts, rank: int
) -> Iterator[Callable[[int, object], None]]:
    """Give the driver's handler of the workers' events, for a decomposition of this ``rank``."""

    def on_event(worker: int, event: object) -> None:
        match event:
            case Manifest():
                restarts.record(event)
            case _StageStarted(name):
                bar.close()
                stage.close()
                stage.enter_context(context.stage(name))
            case LanczosProgress():
                bar.update(event)
            case str(message):
                log.info(message)

    with ExitStack() as stage, ProgressBar(rank) as bar:
        yield on_event


class ProgressBar(ExitStack):
    """Shows the restart, the error and the time left of a decomposition of some ``rank``."""

    def __init__(self, rank: int) -> None:
        super().__init__()
        self._rank = rank
        self._show: Callable[..., None] | None = None

    def update(self, now: LanczosProgress) -> None:
        status = f"restart {now.restarts}"
        if now.error is not None:
            status += f", error {now.error:.2g}, {now.found} of {self._rank} values found"
        total = now.products + now.products_left(self._rank)
        if self._show is None:  # the first event says how much a resumed run had done
            self._show = self.enter_context(progress.iterating(status, total, now.products))
        self._show(status, now.products, total)


def _stack(parts: list[np.ndarray]) -> np.ndarray:
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def _within(wanted: slice, held: slice) -> slice:
    """Return where the wanted rows lie among those held."""
    ends = np.clip([wanted.start, wanted.stop], held.start, held.stop) - held.start
    return slice(*ends)
