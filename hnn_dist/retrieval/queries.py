"""Check new queries or targets, and map them into a fitted model's shared space."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from hnn_dist.alignment.projection import Projection
from hnn_dist.cluster.rows import Rows, is_dask, mapped
from hnn_dist.csr import is_sparse
from hnn_dist.errors import InputError
from hnn_dist.io.stored.model_file import Side
from hnn_dist.io.tables.columns import naming_columns
from hnn_dist.retrieval.arrays import Vectors, as_ids, as_queries, split_ids

if TYPE_CHECKING:
    from distributed import Client


class MappedVectors(NamedTuple):
    """Vectors in the shared space, their ids, and the raw vectors unless they are the model's."""

    rows: Rows
    ids: Sequence[str] | None
    raw: "Rows | None" = None

    @property
    def size(self) -> int:
        return self.rows.shape[0] if self.ids is None else len(self.ids)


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
