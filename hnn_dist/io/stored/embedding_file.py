"""``model.h5`` of a space: its vectors, the words of their rows, and what made them.

Version 1 holds singular triplets. Version 2 holds ready vectors in their place, as
``vectors/LANG``, and only ``S`` if they came from text.
"""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from operator import getitem
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np

from hnn_dist.io.cache import local_copy
from hnn_dist.io.stored import hdf5
from hnn_dist.io.stored.hdf5 import check_version, open_hdf5, read_words, write_hdf5, write_words
from hnn_dist.io.stored.report import read_report
from hnn_dist.io.stored.store import map_matrix
from hnn_dist.locations import Location, contents

KIND = "embedding"
FORMAT_VERSION = 2
ARRAYS = ("U", "S", "V", "residuals")
VECTORS = ("U", "V")

_ROWS_A_BAND = 8192


class SavedEmbedding(NamedTuple):
    """The content of a file. Either ``arrays`` has the ``ARRAYS``, or ``vectors`` each language."""

    arrays: Mapping[str, np.ndarray]
    vectors: Mapping[str, Any]
    words: Mapping[str, list[str]]
    report: dict[str, Any]
    induced: Mapping[str, list[tuple[str, str]]]


def add_rows(
    path: Path,
    shape: Sequence[int],
    starts: Sequence[int],
    rows: Sequence[np.ndarray],
    *,
    last: bool,
) -> None:
    """Write some rows of ``U`` and ``V``, for a matrix of ``shape``. ``last`` adds checksums."""
    with write_hdf5(path, "r+" if path.exists() else "w", seal=last) as file:
        for name, size, start, part in zip(VECTORS, shape, starts, rows, strict=True):
            dataset = file.require_dataset(name, (size, part.shape[1]), part.dtype)
            dataset[start : start + len(part)] = part


def map_vectors(path: Path, *, single: bool = False, verify: bool = False) -> list[np.ndarray]:
    """Map ``U`` and ``V`` into memory. In ``single`` precision, workers can map them too."""
    with open_hdf5(path, verify=verify) as file:
        return [(map_matrix if single else _mapped)(path, file[name]) for name in VECTORS]


def map_languages(path: Path) -> dict[str, np.ndarray]:
    """Map the ready vectors of a file that has just been written."""
    with open_hdf5(path, verify=False) as file:
        return {name: _mapped(path, data) for name, data in file["vectors"].items()}


def write_embedding(
    path: Path, saved: SavedEmbedding, read: Callable[[Any, slice], np.ndarray] = getitem
) -> None:
    """Write a file, or add all but ``U`` and ``V`` to one that :func:`add_rows` filled."""
    filled = {}
    with write_hdf5(path, "r+" if path.exists() else "w", seal=False) as file:
        version = 1 if saved.arrays else FORMAT_VERSION
        file.attrs.update(format_version=version, kind=KIND, report=json.dumps(saved.report))
        file.update({name: array for name, array in saved.arrays.items() if name not in file})
        if "S" not in file and "singular_values" in saved.report:
            file["S"] = saved.report["singular_values"]
        for language, rows in saved.vectors.items():
            data = file.create_dataset(name := f"vectors/{language}", rows.shape, "<f4")
            starts = range(0, len(data), _ROWS_A_BAND)
            filled[name] = hdf5.fill(data, (read(rows, slice(i, i + _ROWS_A_BAND)) for i in starts))
        write_words(file, "languages", list(saved.words))
        for language, words in saved.words.items():
            write_words(file, f"words/{language}", words)
        for label, pairs in saved.induced.items():
            write_words(file, f"induced/{label}", [word for pair in pairs for word in pair])
        hdf5.add_checksums(file, filled)


def read_embedding(path: Location, *, mapped: bool = False) -> SavedEmbedding:
    """Read the whole file, or all but the vectors, which are then ``mapped`` into memory.

    Release 1.0.0 kept the report and the pairs only in files beside it.
    """
    with local_copy(path) as copy, open_hdf5(copy) as file:
        check_version(copy, file, FORMAT_VERSION)

        def read(name: str) -> np.ndarray:
            return _mapped(copy, file[name]) if mapped and file[name].ndim == 2 else file[name][:]

        words = {name: read_words(file, f"words/{name}") for name in read_words(file, "languages")}
        arrays, vectors = {}, {}
        if "vectors" in file:
            vectors = {name: read(f"vectors/{name}") for name in words}
        else:
            arrays = {name: read(name) for name in ARRAYS}
        if "report" in file.attrs:
            report = json.loads(file.attrs["report"])
            flat = {name: read_words(file, f"induced/{name}") for name in file.get("induced", ())}
        else:
            report, flat = _beside(path)
    induced = {label: list(zip(each[::2], each[1::2], strict=True)) for label, each in flat.items()}
    return SavedEmbedding(arrays, vectors, words, report, induced)


def _mapped(path: Path, data: h5py.Dataset) -> np.ndarray:
    offset = data.id.get_offset()  # None if another tool has compressed it
    return data[:] if offset is None else np.memmap(path, data.dtype, "r", offset, data.shape)


def _beside(path: Location) -> tuple[dict[str, Any], dict[str, list[str]]]:
    report = read_report(path.parent)
    if report.get("command") != "embed" or path.name not in report["files"]:
        return {}, {}
    return report, {
        file.name.partition(".")[0]: re.split(r"\r?\n| ", file.read_bytes().decode())[:-1]
        for file in contents(path.parent)
        if file.name.endswith(".induced.txt") and file.name in report["files"]
    }
