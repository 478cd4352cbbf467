"""Check new queries or targets, and map them into a fitted model's shared space."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from hnn_dist.alignment.projection import Projection
from hnn_dist.cluster.rows import Rows, is_dask, mapped
from hnn_dist.csr import is_sparse
from hnn_dist.errors import InputError
from hnn_dist.io.stored.model_file import Side
from hnn_dist.io.tables.columns import naming_columns
from hnn_dist.io.tables.vocabulary import Vocabulary, are_numbers
from hnn_dist.retrieval.arrays import Vectors, as_ids, as_queries, split_ids
from hnn_dist.retrieval.postprocess.processor import PostProcessor, QueryInfo
from hnn_dist.retrieval.reuse import fitted_rows
from hnn_dist.retrieval.zeros import NO_ZEROS, find_zeros, to_fitted

if TYPE_CHECKING:
    from distributed import Client

    from hnn_dist.cluster.runtime import Runtime


class MappedVectors(NamedTuple):
    """Vectors in the shared space, their ids, and the raw vectors unless they are the model's."""

    rows: Rows
    ids: Sequence[str] | None
    raw: "Rows | None" = None

    @property
    def size(self) -> int:
        return self.rows.shape[0] if self.ids is None else len(self.ids)

    def zeros(self, runtime: "Runtime | None", metric: str) -> np.ndarray:
        """Return the new rows that have no cosine."""
        has_cosines = self.raw is not None and metric == "cosine"
        return find_zeros(runtime, self.raw) if has_cosines else NO_ZEROS

    def info(self, source: Side, vocabulary: Vocabulary, processor: PostProcessor) -> QueryInfo:
        """Return what post-processing needs to know of these queries, such as which were fitted."""
        if self.raw is None:
            return processor.query_info(source.words)
        if not ((ids := self.ids) and processor.steps):
            return QueryInfo(np.full(self.size, -1))
        origins = fitted_rows(source, ids, self.rows)
        info = processor.query_info(ids, origins)
        if are_numbers(ids) or are_numbers(source.words):  # they may start again in each batch
            return info if (origins >= 0).all() else QueryInfo(origins)
        namesakes = to_fitted(vocabulary.find_all(ids), source.zero)
        return replace(info, namesakes=np.where(origins < 0, namesakes, origins))


def map_vectors(
    side: Side,
    metric: str,
    vectors: Any,
    words: Any,
    client: "Client | None",
    columns: Mapping[str, Any],
) -> MappedVectors:
    """Map raw vectors into the shared space: an array at once, and the others as read."""
    sized = (len(values) for _, values in sorted(side.projection.items()) if values.size)
    dimension = next(sized, side.rows.shape[1])
    projection = Projection.from_arrays(side.projection)
    if isinstance(vectors, Vectors) and vectors.rows.shape[1] != dimension:
        raise InputError(
            f"{vectors.name} has {vectors.rows.shape[1]} dimensions, and the model takes "
            f"{dimension} on that side: give raw vectors of the kind that it was fitted on"
        )
    with naming_columns(**columns):
        if isinstance(vectors, Vectors):
            raw = vectors.rows
            rows = projection.apply(raw) if is_sparse(raw) else mapped(raw, projection.apply)
            if words is vectors.words:  # checked, and of their own type
                return MappedVectors(rows, words, raw)
        else:
            ids, matrix = split_ids("queries", vectors, with_ids=words is None)
            raw = as_queries(matrix, dimension, client, directions=metric == "cosine")
            rows = mapped(raw, projection.apply) if is_dask(raw) else projection.apply(raw)
            words = ids if words is None else words
        return MappedVectors(
            rows, None if words is None else as_ids("words", words, raw.shape[0]), raw
        )
