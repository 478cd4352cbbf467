"""LSA of each language alone. Its vectors stay on the workers, in bands of rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hnn_dist.alignment.pairs import HEAD
from hnn_dist.cluster.context import Context
from hnn_dist.cluster.rows import Rows, for_task, read
from hnn_dist.cluster.runtime import Remote, Runtime, is_shared
from hnn_dist.embedding.dictionaries import language_rows
from hnn_dist.embedding.settings import EmbeddingOptions
from hnn_dist.embedding.subwords import spelling_strength
from hnn_dist.embedding.svd.result import Decomposition
from hnn_dist.embedding.svd.sharded import InvariantMatrix
from hnn_dist.embedding.svd.solver import truncated_svd
from hnn_dist.embedding.svd.writing import VectorFiles
from hnn_dist.embedding.text.counts import Counted
from hnn_dist.errors import InputError
from hnn_dist.io.stored.embedding_file import map_vectors
from hnn_dist.io.stored.matrices import StoredMatrix
from hnn_dist.io.stored.model_file import FILE_NAME
from hnn_dist.kernels.geometry import unit
from hnn_dist.kernels.tiles import slices

_POWER = 0.25


@dataclass(frozen=True)
class Monolingual:
    """One language: centred unit vectors in ``bands`` of ``HEAD`` rows, most frequent word first.

    ``strength`` is its :func:`~hnn_dist.embedding.subwords.spelling_strength`.
    """

    words: list[str]
    frequencies: np.ndarray
    bands: list[Remote]
    dimension: int
    strength: float

    def head(self) -> "Monolingual":
        """Return the words of the first band alone."""
        words, frequencies = self.words[:HEAD], self.frequencies[:HEAD]
        return replace(self, words=words, frequencies=frequencies, bands=self.bands[:1])


def monolingual_lsa(
    context: Context, counted: Counted, options: EmbeddingOptions, origin: object
) -> tuple[dict[str, Monolingual], dict[str, Decomposition]]:
    """Decompose each diagonal block of ``X``. The decompositions map their rows from the disk."""
    runtime, spans = context.connect().on_cores(), language_rows(counted.sizes)
    power = _POWER if options.power == "auto" else options.power
    languages, results = {}, {}
    for each in counted.languages:
        rows, columns = (_block(side, spans[each.name]) for side in (counted.rows, counted.columns))
        matrix = InvariantMatrix(rows, columns, origin=origin)
        result = results[each.name] = _decomposed(context, each.name, matrix, options)
        with context.stage("load"):
            bands = _bands(runtime, result, result.S**power, rows.row_sizes > 0)
            task = runtime.submit(spelling_strength, runtime.share(each.words[:HEAD]), bands[0])
            facts = len(result.S), *runtime.gather([task])
        languages[each.name] = Monolingual(each.words, each.frequencies, bands, *facts)
    return languages, results


def _block(matrix: StoredMatrix, span: slice) -> StoredMatrix:
    """Return one language's diagonal block, in the same files."""
    parts = tuple(
        replace(part, row=part.row - span.start, column=part.column - span.start)
        for part in matrix.parts
        if span.start <= part.row < span.stop
    )
    return StoredMatrix(parts, matrix.row_sizes[span], span.stop - span.start)


def _decomposed(
    context: Context, language: str, matrix: InvariantMatrix, options: EmbeddingOptions
) -> Decomposition:
    """Have the workers write ``U`` and ``V`` in the work folder, unless an earlier run did."""
    svd = replace(options.svd, rank=min(options.svd.rank, *matrix.shape))
    key = matrix.identity, svd, svd.max_restarts, context.work
    checkpoint = context.checkpoint(f"lsa-{language}", *key)
    folder = context.work / checkpoint.path.stem
    if result := checkpoint.load(Decomposition):
        try:
            U, V = map_vectors(folder / FILE_NAME, single=True, verify=True)
            return replace(result, U=U, V=V)
        except InputError:
            (folder / FILE_NAME).unlink(missing_ok=True)
    folder.mkdir(exist_ok=True)
    files = VectorFiles(folder, {}, {}, 0.0, is_shared(context.connect(), folder))
    result = truncated_svd(context, matrix, svd, files=files, name=f"lanczos-{language}")
    checkpoint.save(replace(result, U=result.U[:0], V=result.V[:0]))
    U, V = map_vectors(folder / FILE_NAME, single=True)
    return replace(result, U=U, V=V)


def _bands(
    runtime: Runtime, result: Decomposition, scales: np.ndarray, usable: np.ndarray
) -> list[Remote]:
    parts = [
        (for_task(runtime, result.U, span), for_task(runtime, result.V, span), usable[span])
        for span in slices(len(usable), HEAD)
    ]
    bands = runtime.starmap(_word_plus_context, parts, scales.astype(np.float32))
    total = runtime.reduce(np.add, runtime.map(np.sum, bands, 0, np.float64))
    return runtime.map(_centred, bands, (total / usable.sum()).astype(np.float32))


def _word_plus_context(U: Rows, V: Rows, usable: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """Add a word's two roles, which brings words that occur together nearer (Levy et al., 2015)."""
    return unit((unit(read(U)) + unit(read(V))) * scales) * usable[:, None]


def _centred(rows: np.ndarray, mean: np.ndarray) -> np.ndarray:
    return unit(rows - mean) * rows.any(axis=1, keepdims=True)


def solver_report(results: Sequence[Decomposition]) -> dict[str, Any]:
    """Return the report of several decompositions, in the keys of one."""
    reports = [each.report for each in results]
    sums = {key: sum(each[key] for each in reports) for key in ("nonzeros", "products", "restarts")}
    worst = max(reports, key=lambda each: each["max_residual"])
    # X is block diagonal, so its leading singular values are the largest of the languages'.
    values = np.sort(np.concatenate([each.S for each in results]))[::-1][: len(results[0].S)]
    return (
        worst
        | sums
        | {
            "singular_values": values.tolist(),
            "shape": [sum(each["shape"][0] for each in reports)] * 2,
        }
    )
