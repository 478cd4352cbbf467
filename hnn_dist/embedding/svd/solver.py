"""Lanczos inside a job: one task on each worker of a team, and a new team if that one breaks."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from hnn_dist.cluster import errands
from hnn_dist.cluster.communicator import Communicator, CommunicatorError
from hnn_dist.cluster.context import Context
from hnn_dist.cluster.executor import Runtime
from hnn_dist.embedding.dry_run import team_size
from hnn_dist.embedding.settings import SvdOptions
from hnn_dist.embedding.svd.blocks import Operator, own_rows
from hnn_dist.embedding.svd.lanczos import BLOCK_WIDTH, Decomposition, lanczos_svd
from hnn_dist.embedding.svd.restarts import DamagedPiece, Manifest, Pieces, Restarts
from hnn_dist.embedding.svd.sharded import InvariantMatrix, Shard
from hnn_dist.embedding.svd.standing import Standing, following
from hnn_dist.io.stored.matrices import StoredMatrix

log = logging.getLogger("hnn_dist")

MOST_TEAMS = 4
"""A job ends when this many teams in a row break before they reach a checkpoint."""

Sequel = Callable[[Operator, Decomposition], Decomposition]
"""What a member does with its rows of the result. It returns those that the driver is to get."""


class Stage(NamedTuple):
    """News that the members have begun another stage of the job."""

    name: str


@dataclass
class Decomposer:
    """Decomposes one ``X`` on the workers, under any dictionaries.

    Attributes
    ----------
    least : int, optional
        The team is the fastest of at least so many workers. By default it has them all.
    identity
        All that ``X`` depends on.
    shared : bool
        Whether the workers can read and write in ``context.work``. If not, the driver does so for
        them. A matrix that is not stored there has no checkpoints, and a new team starts afresh.
    team : dict
        Of the last call: the workers, the steps that they took and their seconds, and the most
        messages and bytes that one of them sent in a step.
    """

    runtime: Runtime
    matrix: InvariantMatrix
    options: SvdOptions
    context: Context = field(default_factory=partial(Context, "decompose", None))
    least: int | None = None
    identity: Any = None
    shared: bool = False
    comm: dict[str, float] = field(default_factory=dict)

    def __call__(
        self,
        word_map: sparse.csr_array | None = None,
        context_map: sparse.csr_array | None = None,
        guess: Decomposition | None = None,
        *,
        rough: float | None = None,
        name: str = "lanczos",
        sequel: Callable[[int, slice], Sequel] | None = None,
    ) -> Decomposition:
        """Return the result, or with the tolerance ``rough`` one that may miss a value.

        ``sequel`` gives each member's, from its rank and its rows of ``U``.
        """
        options = replace(self.options, tol=rough or self.options.tol)
        matrix = replace(self.matrix, word_map=word_map, context_map=context_map)

        def arguments(pieces: Pieces | None, rank: int, size: int) -> list[_Work]:
            shard = matrix.shard(rank, size, self.runtime.threads)
            left, right = own_rows(shard.left, rank), own_rows(shard.right, rank)
            own = guess and replace(guess, U=guess.U[left], V=guess.V[right])
            then = sequel(rank, left) if sequel else None
            memory, relayed = self.runtime.memory, self._stored and not self.shared
            return [_Work(shard, memory, relayed, options, not rough, own, pieces, then)]

        with self.context.stage("load"):
            maps = (arrays_of(word_map), arrays_of(context_map))
            restarts = Restarts(self.context, name, self.identity, maps, options)
            parts, costs = zip(*self._persevere(arguments, restarts), strict=True)
        self.comm = {key: max(cost[key] for cost in costs) for key in costs[0]}
        if len(parts) == 1:
            return parts[0]
        U, V = np.concatenate([p.U for p in parts]), np.concatenate([p.V for p in parts])
        return replace(parts[0], U=U, V=V)

    def report(self, result: Decomposition) -> dict[str, Any]:
        """Summarise the last result."""
        return {
            "shape": self.matrix.shape,
            "nonzeros": self.matrix.nonzeros,
            "rank": len(result.S),
            "max_residual": result.max_residual,
            "converged": result.converged,
            "products": result.products,
            "restarts": result.restarts,
            "dtype": str(result.U.dtype),
            "team": self.comm,
        }

    @property
    def _stored(self) -> bool:
        return isinstance(self.matrix.rows, StoredMatrix)

    def _persevere(self, arguments: Callable[..., list["_Work"]], restarts: Restarts) -> list[Any]:
        """Form teams until one finishes."""
        broken = 0
        while True:
            size, start = self._size(), restarts.latest
            # A lone worker with nothing to resume later is not worth the time that saving takes.
            saves = self._stored and (size > 1 or self.context.resumable or start)
            pieces = restarts.for_new_team(self.shared) if saves else None
            try:
                with self._listening(restarts) as hear:
                    return self.runtime.run_collective(
                        _lanczos, size, partial(arguments, pieces), hear
                    )
            except DamagedPiece as damage:
                restarts.forget(damage)
            except CommunicatorError as error:
                broken = broken + 1 if restarts.latest == start else 0
                if broken == MOST_TEAMS:
                    raise
                origin = "its last checkpoint" if restarts.latest else "the start"
                log.warning("%s; Lanczos goes on from %s", error, origin)

    def _size(self) -> int:
        workers, matrix = self.runtime.remaining(), self.matrix
        sizes = range(min(self.least or workers, workers), workers + 1)
        size = team_size(self.runtime, sizes, matrix.shape, matrix.nonzeros, self.options)
        if size < workers:
            log.info(
                "Lanczos uses %d of the %d workers, since more would be slower for this matrix; "
                "--min-workers sets the least",
                size,
                workers,
            )
        return size

    @contextmanager
    def _listening(self, restarts: Restarts) -> Iterator[Callable[[int, Any], None]]:
        def hear(rank: int, event: Any) -> None:
            match event:
                case Manifest():
                    restarts.hear(event)
                case Stage(name):
                    report(None)
                    stage.close()
                    stage.enter_context(self.context.stage(name))
                case Standing():
                    report(event)
                case str(news):
                    log.info(news)

        with ExitStack() as stage, following(self.options.rank) as report:
            yield hear


def arrays_of(matrix: sparse.csr_array | None) -> tuple[np.ndarray, ...]:
    """Return what identifies a matrix to a checkpoint."""
    return () if matrix is None else (matrix.indptr, matrix.indices, matrix.data)


@dataclass(frozen=True)
class _Work:
    shard: Shard
    memory: int
    relayed: bool
    options: SvdOptions
    thorough: bool
    guess: Decomposition | None
    pieces: Pieces | None
    sequel: Sequel | None


def _lanczos(comm: Communicator, work: _Work) -> tuple[Decomposition, dict[str, float]]:
    """Do one member's part. Return its rows of the result, and what the steps cost it."""
    tell = comm.tell if comm.rank == 0 else lambda news: None
    relay = errands.caller(comm, shared=False) if work.relayed else None
    operator, pieces = work.shard.open(comm, work.memory, relay), work.pieces
    tell(Stage("svd"))
    start = pieces.load(operator.tall) if pieces else None
    save = partial(pieces.save, operator.tall) if pieces else None
    before = np.array(
        [start.products if start else 0, time.perf_counter(), comm.messages, comm.bytes]
    )
    result = lanczos_svd(
        operator,
        **vars(work.options),
        thorough=work.thorough,
        guess=work.guess,
        start=start,
        on_restart=save,
        tell=tell,
    )
    after = [result.products, time.perf_counter(), comm.messages, comm.bytes]
    products, seconds, messages, size = (after - before).tolist()
    steps = products / (2 * BLOCK_WIDTH)
    cost = {"workers": comm.size, "steps": steps, "seconds": seconds}
    cost |= {"messages_a_step": messages / steps, "bytes_a_step": size / steps}
    return work.sequel(operator, result) if work.sequel else result, cost
