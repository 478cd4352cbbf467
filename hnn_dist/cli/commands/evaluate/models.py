"""Name the files and the models of an evaluation, for its tables, and load the models."""

import re
from collections.abc import Sequence
from typing import Any

from hnn_dist.errors import InputError
from hnn_dist.io.corpus import Labelled
from hnn_dist.io.stored.remote import require_published
from hnn_dist.io.stored.store import VectorStore
from hnn_dist.io.tables.vocabulary import Vocabulary
from hnn_dist.io.vectors.load import ReadOptions, load_vectors
from hnn_dist.locations import URL_START, Location, locate, split_files, without_credentials
from hnn_dist.metrics.similarity import WordVectors


def parse_model(value: Any) -> Labelled:
    """Read ``[NAME=]FILE[,FILE]``. Unlike a language, a name is any text: by default, the file."""
    if isinstance(value, Labelled):
        return value
    # An = inside a URL ends no name, unless the name is that of a recorded URL.
    named = re.fullmatch(rf"(?s)((?:(?!://)[^=])*|[^=?]*(?=={URL_START}))=(.*)", str(value))
    name, files = named.groups() if named else ("", str(value))
    paths = split_files(files)
    if len(paths) > 2 or not all(paths):
        raise ValueError("give one file, or two separated by a comma, perhaps after NAME=")
    return Labelled(without_credentials(name or paths[0]), tuple(map(locate, paths)))


def require_distinct(names: Sequence[str], flag: str) -> None:
    """Refuse names that a table could not tell apart."""
    if repeated := [name for name in names if names.count(name) > 1]:
        raise InputError(f"{flag} has {repeated[0]!r} twice: give each a name of its own")


def by_short_name(paths: Sequence[Location], flag: str) -> dict[str, Location]:
    """Name files by their own names, by their folders' or in full, whichever differ."""
    require_distinct(full := list(map(str, paths)), flag)
    choices = [path.name for path in paths], [path.parent.name for path in paths], full
    names = next(each for each in choices if all(each) and len(set(each)) == len(paths))
    return dict(zip(names, paths, strict=True))


def published(path: Location) -> Location:
    """Return a file to evaluate, unless it is at a URL and not what its run put there."""
    require_published(path, content=path)
    return path


def load_model(model: Labelled, reading: ReadOptions) -> tuple[WordVectors, WordVectors]:
    """Return the vectors of the first language and of the second, which may be the same."""
    stores = [load_vectors(published(path), reading) for path in model.paths]
    require_one_dimension(model.paths, stores)
    sides = [WordVectors(store.rows, Vocabulary(store.words).find) for store in stores]
    return sides[0], sides[-1]


def require_one_dimension(paths: Sequence[Location], stores: Sequence[VectorStore]) -> None:
    if (first := stores[0].rows.shape[1]) != (second := stores[-1].rows.shape[1]):
        raise InputError(
            f"{paths[0]} has {first} dimensions and {paths[1]} has {second}, so they cannot share "
            "one space: use vectors of the same dimension"
        )
