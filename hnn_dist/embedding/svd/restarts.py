"""Checkpoints of Lanczos: each worker writes its own rows, and any number can read them.

The driver saves a :class:`Manifest` once every worker has written its piece of a restart. Until
then the earlier one stands, so a checkpoint is never a mixture.
"""

import logging
import uuid
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from hnn_dist.cluster.context import Context
from hnn_dist.embedding.svd.bidiagonal import LanczosState
from hnn_dist.embedding.svd.blocks import Operator, own_rows
from hnn_dist.io.stored.checkpoint import Checkpoint
from hnn_dist.locations import Location, contents, remove

log = logging.getLogger("hnn_dist")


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

    def load(self, tall: Operator) -> LanczosState | None:
        """Return this worker's rows, from the pieces that hold any."""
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

    def save(self, tall: Operator, fetch: Callable[[], LanczosState]) -> None:
        """Write this worker's piece and notify the driver, if a save is due on every worker."""
        worker = tall.left.worker
        if worker.gather(int(self._last is None or self._last.due)).all():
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


def _within(wanted: slice, held: slice) -> slice:
    """Return where the wanted rows lie among those held."""
    ends = np.clip([wanted.start, wanted.stop], held.start, held.stop) - held.start
    return slice(*ends)
