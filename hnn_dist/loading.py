"""Open whatever model a command or :meth:`Model.save` wrote."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from hnn_dist.errors import InputError
from hnn_dist.io.cache import local_copy
from hnn_dist.io.stored.embedding_file import KIND, read_embedding
from hnn_dist.io.stored.folder import require_published, require_whole
from hnn_dist.io.stored.model_file import FILE_NAME, SavedModel, kind_of, read_model
from hnn_dist.io.stored.report import FILE_NAME as REPORT
from hnn_dist.locations import Location, Url, contents, locate
from hnn_dist.retrieval.model import Model

if TYPE_CHECKING:
    from hnn_dist.embedding.space import Embedding


def load(path: str | os.PathLike[str] | Url, *, mmap: bool = False) -> "Model | Embedding":
    """Open a model file, or the output folder that holds one. Either may be a URL.

    Parameters
    ----------
    path : path or URL
    mmap : bool
        Map an embedding's vectors into memory, to be read as they are used. Those of a retrieval
        model always stay on disk.

    Returns
    -------
    Model or Embedding
        A :class:`Model` for the output of ``translate`` or :meth:`Model.save`, and an
        :class:`Embedding` for that of ``embed``, ``align`` or :meth:`Embedding.save`.
    """
    return open_model(locate(path), mapped=mmap)


def open_model(path: Location, *, mapped: bool = True) -> "Model | Embedding":
    """Open either kind of model. A space that is ``mapped`` reads its vectors as they are used."""
    with _fetched(path) as (file, copy):
        if kind_of(copy) != KIND:
            return Model(read_model(copy))
    from hnn_dist.embedding.space import Embedding  # imported late, since it needs SciPy

    return Embedding.from_saved(read_embedding(file, mapped=mapped), str(file))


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
def _fetched(path: Location) -> Iterator[tuple[Location, Path]]:
    """Give the model file and a local copy, having checked that an output folder is complete."""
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
