"""Compare the translations of two runs."""

import os
from collections.abc import Iterable
from typing import Literal, NamedTuple

from hnn_dist.io.stored.folder import require_published
from hnn_dist.io.stored.model_file import kind_of
from hnn_dist.io.tables.lexicon import Entry, lexicon_in, read_lexicon
from hnn_dist.loading import load_saved
from hnn_dist.locations import Location, locate
from hnn_dist.retrieval.model import Model, check_k

Run = Model | str | os.PathLike[str] | Location


class Change(NamedTuple):
    """A source whose best targets differ."""

    source: str
    change: Literal["added", "removed", "changed"]
    before: tuple[str, ...]
    after: tuple[str, ...]


def diff(before: Run, after: Run, *, k: int = 1) -> list[Change]:
    """Return the sources whose first ``k`` targets differ, in the order of the later run.

    Parameters
    ----------
    before, after : Model or path
        A path is an output folder, a lexicon or a model file.

    Returns
    -------
    list of Change
        Named tuples of ``source``, ``change`` (added, removed or changed), and the targets
        ``before`` and ``after``.
    """
    check_k(k)
    old, new = (_lists(_entries(run, k), k) for run in (before, after))
    pairs = ((source, old.get(source, ()), new.get(source, ())) for source in new | old)
    return [
        Change(source, "changed" if was and now else "added" if now else "removed", was, now)
        for source, was, now in pairs
        if was != now
    ]


def _entries(run: Run, k: int) -> Iterable[Entry]:
    if not isinstance(run, Model):
        path = locate(run)
        is_lexicon = not (path.is_dir() or kind_of(path))
        if lexicon := path if is_lexicon else lexicon_in(path):
            require_published(lexicon, content=lexicon)
            return read_lexicon(lexicon)
        run = Model(load_saved(path))
    return run.dictionary(k=k)


def _lists(lexicon: Iterable[Entry], k: int) -> dict[str, tuple[str, ...]]:
    lists: dict[str, tuple[str, ...]] = {}
    for entry in sorted((each for each in lexicon if each.rank <= k), key=lambda each: each.rank):
        lists[entry.source] = (*lists.get(entry.source, ()), entry.target)
    return lists
