"""Checkpoints of Lanczos: each member writes its own rows, and a team of any size reads them.

The driver saves a :class:`Manifest` once every member has written its piece of a restart. Until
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

from hnn_dist.cluster import errands
from hnn_dist.cluster.context import Context
from hnn_dist.embedding.svd.bidiagonal import LanczosState
from hnn_dist.embedding.svd.blocks import Operator, own_rows
from hnn_dist.io.stored.checkpoint import Checkpoint
from hnn_dist.locations import Location, contents, remove

log = logging.getLogger("hnn_dist")

LAYOUT = "pieces.v1"


class DamagedPiece(Exception):
    """A member found a piece missing or damaged. The argument is its path."""


@dataclass(frozen=True)
class Manifest:
    """One restart of one team, and the bounds of the rows in its pieces."""

    comm: str
    products: int
    left: tuple[int, ...]
    right: tuple[int, ...]

    @property
    def name(self) -> str:
        return f"{self.comm}-{self.products}"

    def piece(self, folder: Location, rank: int) -> Checkpoint:
        return Checkpoint(folder / self.name, f"member{rank}", self)


@dataclass
class Pieces:
    """A member's side: where the pieces are, which to start from, and its team's name.

    Unless the folder is ``shared``, the driver reads and writes for the member.
    """

    folder: Location
    start: Manifest | None
    comm: str
    shared: bool
    _last: Checkpoint | None = None

    def load(self, tall: Operator) -> LanczosState | None:
        """Return this member's rows, from the pieces that hold any."""
        if self.start is None:
            return None
        call = errands.caller(tall.left.member.comm, shared=self.shared)
        return call(partial(self._read, self.start, tall.left.rows, tall.right.rows))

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
        """Write this member's piece and tell the driver, if every member thinks it is time."""
        member = tall.left.member
        if member.gather(int(self._last is None or self._last.due)).all():
            state = fetch()
            manifest = Manifest(self.comm, state.products, tall.left.bounds, tall.right.bounds)
            self._last = manifest.piece(self.folder, member.comm.rank)
            with self._last.paced():
                errands.caller(member.comm, shared=self.shared)(partial(self._last.save, state))
            member.comm.tell(manifest)


class Restarts:
    """The driver's side, for one decomposition. ``identity`` is all that it depends on."""

    def __init__(self, context: Context, name: str, *identity: Any) -> None:
        self._context = context
        self._checkpoint = context.checkpoint(name, *identity, LAYOUT)
        self._written: Counter[Manifest] = Counter()
        self.latest: Manifest | None = None
        whole = context.checkpoint(name, *identity)  # as release 1.0.0 wrote it
        if self._checkpoint.path.exists() or not whole.path.exists():
            self.latest = self._checkpoint.load(Manifest)
        elif state := whole.load(LanczosState):
            self.latest = Manifest("whole", 0, (0, len(state.left)), (0, len(state.right)))
            self.latest.piece(self._folder, 0).save(state)

    @property
    def _folder(self) -> Location:
        return self._context.checkpoints / f"{self._checkpoint.path.stem}.{LAYOUT}"

    def for_new_team(self, shared: bool) -> Pieces:
        """Remove what earlier teams left unfinished, and give the members their side."""
        for each in contents(self._folder):
            if not self.latest or each.name != self.latest.name:
                with suppress(OSError):
                    remove(each)
        # The workers may lack the credentials for a URL.
        shared = shared and isinstance(self._folder, Path)
        return Pieces(self._folder, self.latest, uuid.uuid4().hex[:8], shared)

    def hear(self, manifest: Manifest) -> None:
        """Count a piece as written. The last of a restart makes that the checkpoint."""
        self._written[manifest] += 1
        if self._written[manifest] == len(manifest.left) - 1:
            earlier, self.latest = self.latest, manifest
            with self._context.stage("checkpoint"):
                self._checkpoint.save(manifest)
                if earlier:
                    with suppress(OSError):
                        remove(self._folder / earlier.name)

    def forget(self, damage: DamagedPiece) -> None:
        log.warning("ignoring the damaged checkpoint %s", damage)
        self.latest, self._checkpoint.resumed = None, False


def _within(wanted: slice, held: slice) -> slice:
    """Return where the wanted rows lie among those held."""
    ends = np.clip([wanted.start, wanted.stop], held.start, held.stop) - held.start
    return slice(*ends)
