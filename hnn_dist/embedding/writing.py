"""The large results of ``embed``, of which each member of the team writes its own rows."""

import shutil
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from hnn_dist.cluster import errands
from hnn_dist.embedding.dictionaries import language_rows
from hnn_dist.embedding.svd.blocks import Member, Operator
from hnn_dist.embedding.svd.lanczos import Decomposition
from hnn_dist.embedding.svd.solver import Sequel, Stage
from hnn_dist.io.rendering import LineRenderer
from hnn_dist.io.stored import embedding_file, model_file
from hnn_dist.kernels.tiles import slices

_ROWS_A_BATCH = 2048
_BATCHES_A_BAND = 16


@dataclass
class Output:
    """A folder for ``U`` and ``V`` in ``model.h5``, and for a ``.vec`` of each language.

    Each team writes in a draft folder of its own, which a member of a broken one cannot reach.
    Unless the folder is ``shared``, the members pass their rows to the driver, a band at a time.
    """

    folder: Path
    words: Mapping[str, list[str]]
    power: float
    shared: bool
    _draft: Path | None = None

    def sequel(self, rank: int, rows: slice) -> Sequel:
        """Return the writer of the member that holds these rows of ``U``. Ranks ask in order."""
        if rank == 0 and self._draft:
            shutil.rmtree(self._draft)
        if rank == 0 or not self._draft:
            self._draft = self.folder / uuid.uuid4().hex
            self._draft.mkdir()
        sizes = {name: len(words) for name, words in self.words.items()}
        own = {
            name: self.words[name][max(rows.start - span.start, 0) : max(rows.stop - span.start, 0)]
            for name, span in language_rows(sizes).items()
        }
        return partial(_write, self._draft, self.shared, sizes, own, self.power)

    def accept(self, result: Decomposition) -> Decomposition:
        """Keep the last team's files. The result maps their vectors, and reads them when used."""
        assert self._draft
        for path in list(self._draft.iterdir()):
            path.replace(self.folder / path.name)
        self._draft.rmdir()
        U, V = embedding_file.map_vectors(self.folder / model_file.FILE_NAME)
        return replace(result, U=U, V=V)


def _write(
    folder: Path,
    shared: bool,
    sizes: Mapping[str, int],
    words: Mapping[str, list[str]],
    power: float,
    A: Operator,
    result: Decomposition,
) -> Decomposition:
    """Render side by side, and write in turn: hosts that share a file can undo each other."""
    member, comm = A.left.member, A.left.member.comm
    if comm.rank == 0:
        comm.tell(Stage("write"))
    scales = (result.S**power).astype(np.float32)
    spans = language_rows({name: len(own) for name, own in words.items()})
    lines = {name: _render(member, words[name], result.U[spans[name]], scales) for name in words}
    for _ in range(comm.rank):
        member.gather(0)
    call, path = errands.caller(comm, shared=shared), folder / model_file.FILE_NAME
    bands = slices(max(len(result.U), len(result.V), 1), _BATCHES_A_BAND * _ROWS_A_BATCH)
    for band in bands:
        starts = A.left.rows.start + band.start, A.right.rows.start + band.start
        rows, last = (result.U[band], result.V[band]), comm.rank == comm.size - 1
        last &= band is bands[-1]
        call(partial(embedding_file.add_rows, path, A.shape, starts, rows, last=last))
    for name, text in lines.items():
        text[:0] = [f"{sizes[name]} {len(scales)}\n".encode()] if comm.rank == 0 else []
        for band in slices(len(text), _BATCHES_A_BAND):
            call(partial(_append, folder / f"{name}.vec", text[band]))
    for _ in range(comm.rank + 1, comm.size):
        member.gather(0)
    return replace(result, U=result.U[:0].copy(), V=result.V[:0].copy())


def _append(path: Path, text: list) -> None:
    with path.open("ab") as file:
        file.writelines(text)


def _render(member: Member, words: list[str], rows: np.ndarray, scales: np.ndarray) -> list:
    renderer = LineRenderer(words, " ")

    def render(start: int) -> np.ndarray:
        batch = rows[start : start + _ROWS_A_BATCH].astype(np.float32, copy=False) * scales
        text = renderer.render(start + np.arange(len(batch))[:, None], batch)
        return np.frombuffer(text, np.uint8)  # which, unlike a view, can be sent

    return member.map(render, range(0, len(words), _ROWS_A_BATCH))
