"""``model.h5`` of a retrieval model.

==============================  ==============================================================
attributes                      ``format``, ``format_version``; ``settings``, ``solution``
                                and ``checksums`` as JSON
``bias``                        (n,) float64, in units of distance
``sources``, ``targets``        (m, d) and (n, d) float32, in the shared space; or if sparse, a
                                group with CSR's ``data``, ``indices``, ``indptr`` and ``shape``
``source_words``, ``target_words``  JSON arrays, as bytes
``source_projection``, ``target_projection``  the steps from raw vectors to the shared space
``source_zero_rows``, ``source_zero_words``  optional, as for targets: see :class:`Side`
``parts``                       optional groups of arrays; see below
==============================  ==============================================================

The attribute ``source_ids`` or ``target_ids`` is ``text`` if ids that look like integers are not.
The vectors are written first, while the workers find the bias.

The part ``plan`` holds the marginals and the row log-normalisers. It only saves work when a model
is reused, so a file with no other part has version 1. The other parts belong to the post-processor
and change the answers. Their file has version 2, which older releases refuse. A file with a sparse
side or the part ``margins`` has version 3.
"""

import json
import os
import threading
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError, wait
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import h5py
import numpy as np

from hnn_dist.csr import canonical, is_sparse
from hnn_dist.errors import InputError
from hnn_dist.io.files import atomic_write, in_background, in_threads, stamp
from hnn_dist.io.stored import hdf5
from hnn_dist.io.stored.hdf5 import (
    DAMAGE,
    check_version,
    guarded,
    open_hdf5,
    read_label,
    read_words,
    write_hdf5,
    write_words,
)
from hnn_dist.io.stored.store import map_matrix, read_rows
from hnn_dist.io.tables.vocabulary import TextIds, typed_like
from hnn_dist.locations import Location

FORMAT = "hnn_dist retrieval model"
FORMAT_VERSION = 3
FILE_NAME = "model.h5"

_POSTPROCESSED_VERSION, _SPARSE_VERSION, _MARGINS_VERSION = 2, 3, 3
_CSR_ARRAYS = "data", "indices", "indptr"
_BAND_BYTES = 8 << 20
_SECONDS_TO_STOP = 5

Parts = Mapping[str, Mapping[str, Any]]

Read = Callable[[Any, slice], np.ndarray]
"""Returns a band of a side's rows. Those that are not a NumPy array need ``cluster.rows.read``."""

# The file's names for the parts and their arrays, wherever the code has others.
_STORED_NAMES = {
    "log_normalizers": "levels",
    "reranker": "judge",
    "spelling_reranker": "judge_of_words",
    "softmax_weights": "order",
    "top_weights": "favourite",
    "rest_weights": "others",
    "reorders": "reranks",
    "feature_statistics": "census",
    "temperature": "unit",
    "min_distance": "nearest",
    "max_log_probability": "likeliest",
    "affix_counts": "spellings",
    "training": "taught",
    "seed_rows": "seed",
    "threshold": "cutoff",
    "dustbin_cost": "way_out",
    "max_distance": "farthest",
    "min_confidence": "least",
}
_CODE_NAMES = {stored: name for name, stored in _STORED_NAMES.items()}


@dataclass(frozen=True)
class Side:
    """The sources or the targets: ids, vectors in the shared space, and the map into it.

    ``words`` and ``rows`` are those that were fitted. Under the cosine, zero rows are not among
    them: ``zero_words`` has the id of each, by its ascending row number in the user's input.
    """

    words: Sequence[str]
    rows: Any
    projection: Mapping[str, np.ndarray]
    zero_words: Mapping[int, str] = field(default_factory=dict)

    @cached_property
    def zero(self) -> np.ndarray:
        return np.fromiter(self.zero_words, np.int64)

    @cached_property
    def all_words(self) -> Sequence[str]:
        """The ids of the fitted rows and of the zero ones, in the user's order."""
        if not (zero := self.zero_words):
            return self.words
        fitted, rows = iter(self.words), range(len(self.words) + len(zero))
        return typed_like(self.words, (zero[i] if i in zero else next(fitted) for i in rows))


@dataclass(frozen=True)
class SavedModel:
    """The content of a model file. The vectors stay on disk until they are read.

    ``origin`` is that file and its stamp, or None for a model that is in memory. A ``derived``
    model, such as a reversed one, reads its vectors from that file but differs from it.
    """

    source: Side
    target: Side
    bias: np.ndarray
    settings: dict[str, Any]
    solution: dict[str, Any]
    origin: tuple[Path, object] | None = None
    parts: Parts = field(default_factory=dict)
    derived: bool = False

    def require_current(self) -> None:
        """Refuse to mix this bias with the vectors of a file that has since been written again."""
        if self.origin and stamp(self.origin[0]) != self.origin[1]:
            raise InputError(
                f"{self.origin[0]} has changed or gone since it was loaded: load it again"
            )


def write_sides(
    path: Path, source: Side, target: Side, read: Read = read_rows
) -> tuple[np.ndarray, np.ndarray]:
    """Start a model file, a band of rows at a time, and map its two matrices."""
    filled = {}
    with write_hdf5(path, "w", seal=False) as file:
        file.attrs.update(format=FORMAT, format_version=1)
        for name, side in (("source", source), ("target", target)):
            write_words(file, f"{name}_words", side.words)
            if isinstance(side.words, TextIds):
                file.attrs[f"{name}_ids"] = "text"
            if side.zero_words:
                file[f"{name}_zero_rows"] = side.zero
                write_words(file, f"{name}_zero_words", list(side.zero_words.values()))
            file.create_group(f"{name}_projection").update(side.projection)
            if (whole := _read_if_sparse(side.rows, read)) is not None:
                arrays = {part: getattr(whole, part) for part in (*_CSR_ARRAYS, "shape")}
                file.create_group(f"{name}s").update(arrays)
                file.attrs["format_version"] = _SPARSE_VERSION
            else:
                data = file.create_dataset(f"{name}s", side.rows.shape, "<f4")
                filled[f"{name}s"] = hdf5.fill(data, _bands(side.rows, read))
        hdf5.add_checksums(file, filled)
    with path.open("r+b") as raw:
        os.fsync(raw.fileno())  # now, so that publishing the file need not wait for the disk
    return _map_sides(path)


def _map_sides(path: Path) -> tuple[np.ndarray, np.ndarray]:
    with open_hdf5(path, verify=False) as file:
        return _open_rows(path, file["sources"]), _open_rows(path, file["targets"])


def _open_rows(path: Path, stored: h5py.Dataset | h5py.Group) -> Any:
    """Map a dense side into memory, or read a sparse one."""
    if isinstance(stored, h5py.Dataset):
        return map_matrix(path, stored)
    from scipy.sparse import csr_array

    arrays = tuple(stored[part][:] for part in _CSR_ARRAYS)
    return canonical(path, csr_array(arrays, tuple(stored["shape"][:].tolist()), np.float32))


def _read_if_sparse(rows: Any, read: Read) -> Any:
    """Return all of a sparse side, which is in memory already, or None for a dense one."""
    return read(rows, slice(None)) if is_sparse(read(rows, slice(0, 0))) else None


def in_memory(rows: Any, read: Read) -> np.ndarray:
    """Return the rows bit for bit as :func:`write_sides` stores them, mapped in the same bands."""
    if (sparse := _read_if_sparse(rows, read)) is not None:
        return sparse
    whole, start = np.empty(rows.shape, np.float32), 0
    for band in _bands(rows, read):
        whole[start : start + len(band)] = band
        start += len(band)
    return whole


def _bands(rows: Any, read: Read) -> Iterator[np.ndarray]:
    """Read in several threads, because reading may map the rows too."""
    count, width = rows.shape
    step = max(_BAND_BYTES // (4 * width), 1)
    return in_threads(lambda start: read(rows, slice(start, start + step)), range(0, count, step))


def write_solution(
    path: Path,
    bias: np.ndarray,
    settings: Mapping[str, Any],
    solution: Mapping[str, Any],
    parts: Parts | None = None,
) -> None:
    """Complete the file that :func:`write_sides` started."""
    with write_hdf5(path, "r+") as file:
        file["bias"] = bias
        file.attrs.update(settings=json.dumps(settings), solution=json.dumps(solution))
        for name, arrays in _renamed(parts or {}, _STORED_NAMES).items():
            file.create_group(f"parts/{name}").update(arrays)
            if name != "plan":
                version = _MARGINS_VERSION if name == "margins" else _POSTPROCESSED_VERSION
                file.attrs["format_version"] = max(int(file.attrs["format_version"]), version)


def write_model(path: Path, model: SavedModel, read: Read = read_rows) -> None:
    write_sides(path, model.source, model.target, read)
    write_solution(path, model.bias, model.settings, model.solution, model.parts)


class ModelWriter:
    """Writes the vectors of a model in a background thread, before its bias is known.

    It is a context manager. The file appears at :meth:`finish`, and otherwise not at all. ``poll``
    is called every second of waiting, and raises if the vectors can no longer arrive.
    """

    def __init__(
        self, path: Path, source: Side, target: Side, read: Read, poll: Callable[[], object]
    ) -> None:
        self._read = read
        self.path, self._sides, self._poll = path.resolve(), (source, target), poll
        self._draft = self.path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.part")
        self._cancelled = threading.Event()

    def __enter__(self) -> Self:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self._writing = in_background(write_sides, self._draft, *self._sides, self._band)
        return self

    def __exit__(self, *error: object) -> None:
        self._cancelled.set()
        wait([self._writing], _SECONDS_TO_STOP)
        self._draft.unlink(missing_ok=True)

    def finish(self, model: SavedModel) -> SavedModel:
        """Complete the file, and return the model with its vectors there."""
        while not wait([self._writing], 1).done:
            self._poll()
        self._writing.result()
        write_solution(self._draft, model.bias, model.settings, model.solution, model.parts)
        with atomic_write(self.path) as complete:
            self._draft.replace(complete)
        sources, targets = _map_sides(self.path)
        return replace(
            model,
            source=replace(model.source, rows=sources),
            target=replace(model.target, rows=targets),
            origin=(self.path, stamp(self.path)),
        )

    def _band(self, rows: Any, span: slice) -> np.ndarray:
        if self._cancelled.is_set():
            raise CancelledError
        return self._read(rows, span)


def read_model(path: Path) -> SavedModel:
    """Open a model file, or the one in an output folder."""
    if path.is_dir() and not (path / FILE_NAME).exists():
        raise InputError(f"{path} holds no {FILE_NAME}: name the --out of a finished `translate`")
    path = path / FILE_NAME if path.is_dir() else path
    origin = path.resolve(), stamp(path)
    with open_hdf5(path) as file:
        if read_label(file, "format") != FORMAT:
            raise InputError(f"{path} is not a retrieval model: use the output of `translate`")
        check_version(path, file, FORMAT_VERSION)
        source, target = (_read_side(path, file, name) for name in ("source", "target"))
        settings, solution = (json.loads(file.attrs[name]) for name in ("settings", "solution"))
        stored = {name: _arrays(group) for name, group in file.get("parts", {}).items()}
        parts = _renamed(stored, _CODE_NAMES)
        return SavedModel(source, target, file["bias"][:], settings, solution, origin, parts)


def _read_side(path: Path, file: h5py.File, name: str) -> Side:
    words, zero = read_words(file, f"{name}_words"), {}
    if f"{name}_zero_rows" in file:
        rows = file[f"{name}_zero_rows"][:].tolist()
        zero = dict(zip(rows, read_words(file, f"{name}_zero_words"), strict=True))
    words = TextIds(words) if f"{name}_ids" in file.attrs else words
    return Side(
        words, _open_rows(path, file[f"{name}s"]), _arrays(file[f"{name}_projection"]), zero
    )


def _arrays(group: h5py.Group) -> dict[str, np.ndarray]:
    return {name: values[()] for name, values in group.items()}


def _renamed(parts: Parts, names: Mapping[str, str]) -> Parts:
    return {
        names.get(part, part): {names.get(name, name): array for name, array in arrays.items()}
        for part, arrays in parts.items()
    }


def kind_of(path: Location) -> str | None:
    """Return the unverified format label of an hnn_dist file, or None for any other path."""
    if not path.is_file():
        return None
    with suppress(*DAMAGE), guarded(path.open("rb")) as file:
        return read_label(file, "format") or read_label(file, "kind") or None
    return None


def require_replaceable(path: Location, kind: str) -> None:
    """Refuse to write one kind of model over another."""
    if (found := kind_of(path)) not in (None, kind):
        raise InputError(
            f"{path} holds another kind of result ({found}), which would be lost: choose another "
            "place to write to"
        )
