"""``model.h5`` of ``embed``: the singular triplets, and the words of their rows."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from hnn_dist.formats.stored.store import write_hdf5, write_words

FORMAT_VERSION = 1


def write_embedding(
    path: Path, arrays: Mapping[str, np.ndarray], words: Mapping[str, Sequence[str]]
) -> None:
    """Write ``arrays`` as datasets, the languages in row order, and each one's ``words/NAME``."""
    with write_hdf5(path, "w") as file:
        file.attrs["format_version"] = FORMAT_VERSION
        file.attrs["kind"] = "embedding"
        for name, array in arrays.items():
            file[name] = array
        write_words(file, "languages", list(words))
        for language, vocabulary in words.items():
            write_words(file, f"words/{language}", vocabulary)
