"""Open whatever model a command or :meth:`Model.save` wrote."""

import os
from pathlib import Path
from typing import Any

from hnn_dist.api.retrieval.model import Model
from hnn_dist.formats.stored.embedding_file import KIND
from hnn_dist.formats.stored.model_file import FILE_NAME, kind_of, read_model


def load(path: str | os.PathLike[str]) -> Any:
    """Open a model file, or the output folder that holds one.

    Returns
    -------
    Model or Embedding
        A :class:`Model` for the output of ``translate`` or :meth:`Model.save`, and an
        :class:`Embedding` for that of ``embed``.
    """
    path = Path(path).expanduser()
    file = path / FILE_NAME if path.is_dir() else path
    if kind_of(file) != KIND:
        return Model(read_model(path))
    from hnn_dist.api.embedding.result import load_embedding  # a look-up should not pay for SciPy

    return load_embedding(file)
