"""Ranked lists that a search has already produced, here or in another tool."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from operator import itemgetter

import numpy as np

from hnn_dist.errors import InputError
from hnn_dist.io import npy
from hnn_dist.io.parquet import find_parts
from hnn_dist.io.streams import open_bytes
from hnn_dist.io.tables.header import SOURCE, TARGET
from hnn_dist.io.tables.lexicon import MEASURES, read_lexicon
from hnn_dist.io.tables.reader import Table
from hnn_dist.locations import Location

_QUERY = rf"{SOURCE}|(query|word)([ _]?(id|word))?|q?id"


@dataclass(frozen=True)
class NeighbourLists:
    """``indices`` is (sources, depth): places in ``targets``, best first, or -1 past a list's end.

    ``numbered`` says that the file held row numbers, and that the names are those numbers.
    """

    sources: list[str]
    targets: list[str]
    indices: np.ndarray
    numbered: bool = False


def read_neighbours(path: Location, depth: int) -> NeighbourLists:
    """Read the best ``depth`` neighbours of each source.

    The file is a lexicon; an ``.npy`` array of row numbers with a row for each source; or
    text whose lines hold a source and then one or more neighbours, with or without scores.
    """
    if not find_parts(path):
        with open_bytes(path) as stream:
            head = stream.peek(256)[:256]
        if head.startswith(npy.MAGIC):
            return _read_array(path, depth)
    table = Table(path, "a source and a neighbour", (_QUERY, TARGET), MEASURES, ranked=True)
    if table.named and None not in table.places[:4]:
        return _gathered(path, map(itemgetter(0, 1, 2), read_lexicon(path)), depth)
    return _gathered(path, _ranked(table), depth)


def _read_array(path: Location, depth: int) -> NeighbourLists:
    array = npy.read_array(path)
    if array.dtype.kind not in "iu" or array.ndim not in (1, 2) or not array.size:
        raise InputError(
            f"{path} holds {array.dtype} of shape {array.shape}: give the neighbours' row numbers, "
            "as integers with a row for each source, not their distances"
        )
    numbers = np.array(array.reshape(len(array), -1)[:, :depth], np.int64)
    found = numbers >= 0
    if not found.any():
        raise InputError(f"{path} lists no neighbour: all its row numbers are negative")
    targets, numbers[found] = np.unique(numbers[found], return_inverse=True)
    names = [list(map(str, each)) for each in (range(len(numbers)), targets.tolist())]
    return NeighbourLists(names[0], names[1], np.maximum(numbers, -1), numbered=True)


def _ranked(table: Table) -> Iterator[tuple[str, int, str]]:
    listed: dict[str, int] = {}
    last = table.places[1] or 0
    more = [c for c in table.spare if c.place > last and not c.measure and not table.named]
    for _, (source, first, _, _, _, *others) in table.rows(more):
        for neighbour in filter(None, (first, *others)):
            listed[source] = listed.get(source, 0) + 1
            yield source, listed[source], neighbour


def _gathered(path: Location, ranked: Iterable[tuple[str, int, str]], depth: int) -> NeighbourLists:
    sources: dict[str, int] = {}
    targets: dict[str, int] = {}
    entries = (
        (sources.setdefault(source, len(sources)), rank - 1, targets.setdefault(name, len(targets)))
        for source, rank, name in ranked
        if 1 <= rank <= depth
    )
    rows, places, found = np.fromiter(entries, np.dtype((np.int64, 3))).T
    if not sources:
        raise InputError(f"{path} lists no neighbour: a line needs a source, then its neighbours")
    indices = np.full((len(sources), places.max() + 1), -1)
    indices[rows, places] = found
    return NeighbourLists(list(sources), list(targets), indices)
