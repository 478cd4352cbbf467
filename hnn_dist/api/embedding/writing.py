"""The large results of ``embed``, which the members of the team write side by side."""

import os
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from hnn_dist.api.embedding.solver import Sequel, Stage
from hnn_dist.formats.io.rendering import LineRenderer
from hnn_dist.formats.stored import embedding_file, model_file
from hnn_dist.operators.sparse.blocks import Member, Operator
from hnn_dist.tilsa.dictionaries import language_rows
from hnn_dist.tilsa.lanczos import Decomposition

_ROWS_A_BATCH = 2048


@dataclass(frozen=True)
class Output:
    """A folder for ``U`` and ``V`` in ``model.h5``, and for a ``.vec`` of each language."""

    folder: Path
    words: Mapping[str, list[str]]
    power: float

    def sequel(self, rows: slice) -> Sequel:
        """Return the writer of a member that holds these rows of ``U``."""
        sizes = {name: len(words) for name, words in self.words.items()}
        own = {
            name: self.words[name][max(rows.start - span.start, 0) : max(rows.stop - span.start, 0)]
            for name, span in language_rows(sizes).items()
        }
        return partial(replace(self, words=own)._write, sizes)

    def mapped(self, result: Decomposition) -> Decomposition:
        """Give a result the vectors that were written, which are read only as they are used."""
        U, V = embedding_file.map_vectors(self.folder / model_file.FILE_NAME)
        return replace(result, U=U, V=V)

    def _write(self, sizes: Mapping[str, int], A: Operator, result: Decomposition) -> Decomposition:
        member, model = A.left.member, self.folder / model_file.FILE_NAME
        first, rank = member.team.rank == 0, len(result.S)
        if first:
            member.team.tell(Stage("write"))
        scales = (result.S**self.power).astype(np.float32)
        spans = language_rows({name: len(words) for name, words in self.words.items()})
        texts = {}
        for name, words in self.words.items():
            header = [f"{sizes[name]} {rank}\n".encode()] if first else []
            lines = _render(member, words, result.U[spans[name]], scales)
            texts[self.folder / f"{name}.vec"] = [*header, *lines]

        # New files, so that a member of a broken team cannot write in them should it wake.
        for path in (model, *texts) if first else ():
            path.unlink(missing_ok=True)
            path.touch()
        starts = embedding_file.reserve(model, A.shape, rank, result.U.dtype) if first else [0, 0]
        lengths = member.gather([*starts, *(sum(map(len, text)) for text in texts.values())])
        before = np.array([A.left.rows.start, A.right.rows.start])
        u, v = lengths[0, :2] + before * rank * result.U.itemsize
        writes: list[tuple[Path, int, list]] = [(model, u, [result.U]), (model, v, [result.V])]
        writes += zip(
            texts, lengths[: member.team.rank, 2:].sum(axis=0), texts.values(), strict=True
        )
        with ExitStack() as stack:
            files = [stack.enter_context(path.open("r+b")) for path, _, _ in writes]
            member.gather(0)  # the team is still whole, so these are its own files
            for file, (_, offset, buffers) in zip(files, writes, strict=True):
                file.seek(offset)
                file.writelines(buffers)
                file.flush()
                os.fsync(file.fileno())
        return replace(result, U=result.U[:0].copy(), V=result.V[:0].copy())


def _render(member: Member, words: list[str], rows: np.ndarray, scales: np.ndarray) -> list:
    renderer = LineRenderer(words, " ")

    def render(start: int) -> memoryview:
        batch = rows[start : start + _ROWS_A_BATCH].astype(np.float32, copy=False) * scales
        return renderer.render(start + np.arange(len(batch))[:, None], batch)

    return member.map(render, range(0, len(words), _ROWS_A_BATCH))
