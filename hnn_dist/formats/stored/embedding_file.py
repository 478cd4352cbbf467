"""``model.h5`` of ``embed``: the singular triplets, the words of their rows, and what made them."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hnn_dist.formats.io.transfer import local_copy
from hnn_dist.formats.stored.report import read_report
from hnn_dist.formats.stored.store import (
    check_version,
    open_hdf5,
    read_words,
    write_hdf5,
    write_words,
)
from hnn_dist.locations import Location, contents

KIND = "embedding"
FORMAT_VERSION = 1
ARRAYS = ("U", "S", "V", "residuals")
VECTORS = ("U", "V")


class SavedEmbedding(NamedTuple):
    """The ``ARRAYS``, each language's words in row order, the report, and the induced pairs."""

    arrays: Mapping[str, np.ndarray]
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
    """Write some rows of ``U`` and ``V``, for a matrix of ``shape``. The last adds checksums."""
    with write_hdf5(path, "r+" if path.exists() else "w", seal=last) as file:
        for name, size, start, part in zip(VECTORS, shape, starts, rows, strict=True):
            dataset = file.require_dataset(name, (size, part.shape[1]), part.dtype)
            dataset[start : start + len(part)] = part


def map_vectors(path: Path) -> list[np.ndarray]:
    """Map ``U`` and ``V`` into memory."""
    with open_hdf5(path, verify=False) as file:
        datasets = [file[name] for name in VECTORS]
        return [np.memmap(path, d.dtype, "r", d.id.get_offset(), d.shape) for d in datasets]


def complete(path: Path, saved: SavedEmbedding) -> None:
    """Add all but ``U`` and ``V`` to a file that :func:`add_rows` filled."""
    with write_hdf5(path, "r+") as file:
        file.attrs.update(format_version=FORMAT_VERSION, kind=KIND, report=json.dumps(saved.report))
        file.update({name: saved.arrays[name] for name in ARRAYS if name not in VECTORS})
        write_words(file, "languages", list(saved.words))
        for language, words in saved.words.items():
            write_words(file, f"words/{language}", words)
        for label, pairs in saved.induced.items():
            write_words(file, f"induced/{label}", [word for pair in pairs for word in pair])


def read_embedding(path: Location) -> SavedEmbedding:
    """Read the whole file. Release 1.0.0 kept the report and the pairs only in files beside it."""
    with local_copy(path) as copy, open_hdf5(copy) as file:
        check_version(copy, file, FORMAT_VERSION)
        arrays = {name: file[name][:] for name in ARRAYS}
        words = {name: read_words(file, f"words/{name}") for name in read_words(file, "languages")}
        if "report" in file.attrs:
            report = json.loads(file.attrs["report"])
            flat = {name: read_words(file, f"induced/{name}") for name in file.get("induced", ())}
        else:
            report, flat = _beside(path)
    induced = {label: list(zip(each[::2], each[1::2], strict=True)) for label, each in flat.items()}
    return SavedEmbedding(arrays, words, report, induced)


def _beside(path: Location) -> tuple[dict[str, Any], dict[str, list[str]]]:
    report = read_report(path.parent)
    if report.get("command") != "embed" or path.name not in report["files"]:
        return {}, {}
    return report, {
        file.name.partition(".")[0]: re.split(r"\r?\n| ", file.read_bytes().decode())[:-1]
        for file in contents(path.parent)
        if file.name.endswith(".induced.txt") and file.name in report["files"]
    }
