"""Open whatever model a command or :meth:`Model.save` wrote."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hnn_dist.errors import InputError
from hnn_dist.io.stored.embedding_file import KIND
from hnn_dist.io.stored.model_file import FILE_NAME, SavedModel, kind_of, read_model
from hnn_dist.io.stored.remote import require_published, require_whole
from hnn_dist.io.stored.report import FILE_NAME as REPORT
from hnn_dist.io.transfer import local_copy
from hnn_dist.locations import Location, Url, contents, locate
from hnn_dist.retrieval.model import Model

if TYPE_CHECKING:
    from hnn_dist.embedding.result import Embedding


def load(path: str | os.PathLike[str]) -> Any:
    """Open a model file, or the output folder that holds one. Either may be a URL.

    Returns
    -------
    Model or Embedding
        A :class:`Model` for the output of ``translate`` or :meth:`Model.save`, and an
        :class:`Embedding` for that of ``embed``, ``align`` or :meth:`Embedding.save`.
    """
    return open_model(locate(path), mapped=False)


def open_model(path: Location, *, mapped: bool = True) -> "Model | Embedding":
    """Open either kind of model. A space that is ``mapped`` reads its vectors as they are used."""
    with _fetched(path) as (file, copy):
        if kind_of(copy) != KIND:
            return Model(read_model(copy))
    from hnn_dist.embedding.result import load_embedding  # a look-up should not pay for SciPy

    return load_embedding(file, mapped=mapped)


def load_space(path: Location) -> "Embedding":
    """Open a space of words, or the one in an output folder."""
    space = open_model(path)
    if isinstance(space, Model) or not space.words:
        raise InputError(
            f"{path} is not a space of words: name the --out of `embed --corpus` or of `align`"
        )
    return space


def load_saved(path: Location) -> SavedModel:
    """Open a retrieval model, or the one in an output folder."""
    with _fetched(path) as (_, copy):
        return read_model(copy)


@contextmanager
def _fetched(path: Location) -> Iterator[tuple[Any, Path]]:
    """Give the model file and a local copy. A file is whole by itself; a folder must say so."""
    if folder := path.is_dir():
        require_whole(path)
        names = [each.name for each in contents(path)]
        if FILE_NAME not in names:
            raise InputError(
                f"{path} holds no {FILE_NAME}: name the --out of a finished `translate`, `embed` "
                "or `align`"
            )
        if isinstance(path, Url) and REPORT not in names and len(names) > 1:
            raise InputError(
                f"{path} is incomplete, as it has no {REPORT}: run its command again, or name "
                f"{path / FILE_NAME} itself"
            )
    file = path / FILE_NAME if folder else path
    with local_copy(file) as copy:
        if folder:
            require_published(file, copy)
        yield file, copy
