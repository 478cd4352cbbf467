"""Options that name a model: one file of vectors, or a file for each of two languages."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hnn_dist.errors import InputError
from hnn_dist.evaluation.similarity import WordVectors
from hnn_dist.formats.tables.vocabulary import Vocabulary
from hnn_dist.formats.vectors.load import ReadOptions, load_vectors


@dataclass(frozen=True)
class Named:
    """One or two files under the name that tables give them."""

    name: str
    paths: tuple[Path, ...]

    def __str__(self) -> str:
        return f"{self.name}={','.join(map(str, self.paths))}"


def parse_named(value: Any) -> Named:
    """Read ``[NAME=]FILE[,FILE]``. Without a name, the first file is the name."""
    name, equals, files = str(value).partition("=")
    if not equals:
        name, files = "", name
    paths = files.split(",")
    if len(paths) > 2 or not all(paths):
        raise ValueError("give one file, or two separated by a comma, perhaps after NAME=")
    return Named(name or paths[0], tuple(Path(path).expanduser() for path in paths))


def require_distinct(names: Sequence[str], flag: str) -> None:
    """Refuse names that a table could not tell apart."""
    if repeated := [name for name in names if names.count(name) > 1]:
        raise InputError(f"{flag} has {repeated[0]!r} twice: give each a name of its own")


def short_names(paths: Sequence[Path]) -> list[str]:
    """Name files for a table: by their own names, their folders' or in full, whichever differ."""
    for names in ([path.name for path in paths], [path.parent.name for path in paths]):
        if all(names) and len(set(names)) == len(paths):
            return names
    return list(map(str, paths))


def load_model(model: Named, reading: ReadOptions) -> tuple[WordVectors, WordVectors]:
    """Return the vectors of the first language and of the second, which may be the same."""
    stores = [load_vectors(path, reading) for path in model.paths]
    first, second = (store.rows.shape[1] for store in (stores[0], stores[-1]))
    if first != second:
        raise InputError(
            f"{model.paths[0]} has {first} dimensions and {model.paths[1]} has {second}: the two "
            "files of a model must share one space"
        )
    sides = [WordVectors(store.rows, Vocabulary(store.words).find) for store in stores]
    return sides[0], sides[-1]
