"""``model.h5`` of ``embed``: the singular triplets, the words of their rows, and what made them."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hnn_dist.formats.stored.report import read_report
from hnn_dist.formats.stored.store import (
    check_version,
    open_hdf5,
    read_words,
    write_hdf5,
    write_words,
)

KIND = "embedding"
FORMAT_VERSION = 1
ARRAYS = ("U", "S", "V", "residuals")


class SavedEmbedding(NamedTuple):
    """The ``ARRAYS``, each language's words in row order, the report, and the induced pairs."""

    arrays: Mapping[str, np.ndarray]
    words: Mapping[str, list[str]]
    report: dict[str, Any]
    induced: Mapping[str, list[tuple[str, str]]]


def write_embedding(path: Path, saved: SavedEmbedding) -> None:
    with write_hdf5(path, "w") as file:
        file.attrs.update(format_version=FORMAT_VERSION, kind=KIND, report=json.dumps(saved.report))
        file.update(saved.arrays)
        write_words(file, "languages", list(saved.words))
        for language, words in saved.words.items():
            write_words(file, f"words/{language}", words)
        for label, pairs in saved.induced.items():
            write_words(file, f"induced/{label}", [word for pair in pairs for word in pair])


def read_embedding(path: Path) -> SavedEmbedding:
    """Read the whole file. Release 1.0.0 kept the report and the pairs only in files beside it."""
    with open_hdf5(path) as file:
        check_version(path, file, FORMAT_VERSION)
        arrays = {name: file[name][:] for name in ARRAYS}
        words = {name: read_words(file, f"words/{name}") for name in read_words(file, "languages")}
        if "report" in file.attrs:
            report = json.loads(file.attrs["report"])
            flat = {name: read_words(file, f"induced/{name}") for name in file.get("induced", ())}
        else:
            report, flat = _beside(path)
    induced = {label: list(zip(each[::2], each[1::2], strict=True)) for label, each in flat.items()}
    return SavedEmbedding(arrays, words, report, induced)


def _beside(path: Path) -> tuple[dict[str, Any], dict[str, list[str]]]:
    report = read_report(path.parent)
    if report.get("command") != "embed" or path.name not in report["files"]:
        return {}, {}
    return report, {
        file.name.partition(".")[0]: file.read_text("utf-8").replace("\n", " ").split(" ")[:-1]
        for file in path.parent.glob("*.induced.txt")
        if file.name in report["files"]
    }
