"""Sparse vectors, in a file that ``scipy.sparse.save_npz`` wrote. They need no cache."""

import hashlib
import json
from itertools import compress

import numpy as np

from hnn_dist import csr
from hnn_dist.io.stored.hdf5 import checksum
from hnn_dist.io.stored.store import VectorStore
from hnn_dist.io.streams import check_rows, zip_members
from hnn_dist.io.tables.names import read_row_names
from hnn_dist.io.vectors.batches import Batch, RowValidator
from hnn_dist.locations import Location

_MEMBERS = {"format.npy", "shape.npy", "data.npy"}


def is_sparse_file(path: Location) -> bool:
    return path.is_file() and set(zip_members(path)) >= _MEMBERS


def read_sparse(validator: RowValidator, words_file: Location | None) -> VectorStore:
    """Read the validator's file whole, and keep its rows by the rules of any other array."""
    from hnn_dist.io.stored.matrices import read_shape, read_unchecked  # imports SciPy

    path = validator.path
    check_rows(path, count := read_shape(path)[0])
    given = csr.canonical(path, read_unchecked(path))
    rows = csr.in_float32(given)
    words = read_row_names(words_file, count) if words_file else list(map(str, range(count)))
    peaks = csr.peaks(rows)  # a row's peak is zero or not finite just if the row is
    peaks[(peaks == 0) & (csr.peaks(given) > 0)] = np.nan
    ((_, keep),) = validator.select([Batch(words, peaks[:, None], np.arange(count))])
    if not keep.all():
        words, rows = list(compress(words, keep.tolist())), rows[np.flatnonzero(keep)]
    parts = [rows.data, rows.indices, rows.indptr] if csr.is_sparse(rows) else [rows]
    content = json.dumps([words, rows.shape, checksum(parts)])
    return VectorStore(words, rows, hashlib.sha256(content.encode()).hexdigest())
