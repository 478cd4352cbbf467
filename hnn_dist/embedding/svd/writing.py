"""Have each worker write its own rows of the result, so that the driver never holds them."""

import shutil
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np

from hnn_dist.embedding.dictionaries import language_rows
from hnn_dist.embedding.svd.blocks import Operator, Worker
from hnn_dist.embedding.svd.result import Decomposition
from hnn_dist.io.rendering import LineRenderer
from hnn_dist.io.stored import embedding_file, model_file
from hnn_dist.kernels.tiles import slices

_ROWS_A_BATCH = 2048
_BATCHES_A_BAND = 16


@dataclass(frozen=True)
class VectorFiles:
    """What to write in ``folder``: ``U`` and ``V`` in ``model.h5``, and ``LANG.vec`` files.

    ``words`` names the rows of ``U`` by language, and ``sizes`` counts each whole vocabulary. A
    ``.vec`` file holds ``U S^power``. Unless the folder is ``shared`` with the workers, they send
    the driver a band of rows at a time to write.
    """

    folder: Path
    words: Mapping[str, list[str]]
    sizes: Mapping[str, int]
    power: float
    shared: bool

    def for_rows(self, rows: slice, folder: Path) -> Self:
        """Return the part of the worker that holds these rows of ``U``, with only their words."""
        own = {
            name: self.words[name][max(rows.start - span.start, 0) : max(rows.stop - span.start, 0)]
            for name, span in language_rows(self.sizes).items()
        }
        return replace(self, folder=folder, words=own)

    def write(self, A: Operator, result: Decomposition) -> None:
        """Format in parallel, and write in rank order: concurrent writers can corrupt a file."""
        worker, comm = A.left.worker, A.left.worker.comm
        scales = (result.S**self.power).astype(np.float32)
        spans = language_rows({name: len(own) for name, own in self.words.items()})
        lines = {
            name: _format(worker, own, result.U[spans[name]], scales)
            for name, own in self.words.items()
        }
        for _ in range(comm.rank):
            worker.gather(0)  # a barrier for each earlier rank
        call = partial(comm.call, on_driver=not self.shared)
        path = self.folder / model_file.FILE_NAME
        bands = slices(max(len(result.U), len(result.V), 1), _BATCHES_A_BAND * _ROWS_A_BATCH)
        for band in bands:
            starts = A.left.rows.start + band.start, A.right.rows.start + band.start
            rows = result.U[band], result.V[band]
            last = comm.rank == comm.size - 1 and band is bands[-1]
            call(partial(embedding_file.add_rows, path, A.shape, starts, rows, last=last))
        for name, text in lines.items():
            if comm.rank == 0:
                text.insert(0, f"{self.sizes[name]} {len(scales)}\n".encode())
            for band in slices(len(text), _BATCHES_A_BAND):
                call(partial(_append, self.folder / f"{name}.vec", text[band]))
        for _ in range(comm.rank + 1, comm.size):
            worker.gather(0)


@contextmanager
def drafting(folder: Path | None) -> Iterator[Path | None]:
    """Give a new subfolder, whose files move into ``folder`` only if the block succeeds."""
    if folder is None:
        yield None
        return
    draft = folder / uuid.uuid4().hex
    draft.mkdir(parents=True)
    try:
        yield draft
        for path in [path for path in draft.iterdir() if path.is_file()]:
            path.replace(folder / path.name)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _append(path: Path, text: list) -> None:
    with path.open("ab") as file:
        file.writelines(text)


def _format(worker: Worker, words: list[str], rows: np.ndarray, scales: np.ndarray) -> list:
    """Return the lines of a ``.vec`` file, as one array of bytes for each batch of rows."""
    renderer = LineRenderer(words, " ")

    def render(start: int) -> np.ndarray:
        batch = rows[start : start + _ROWS_A_BATCH].astype(np.float32, copy=False) * scales
        text = renderer.render(start + np.arange(len(batch))[:, None], batch)
        return np.frombuffer(text, np.uint8)  # a memoryview cannot be pickled

    return worker.map(render, range(0, len(words), _ROWS_A_BATCH))
