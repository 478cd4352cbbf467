"""What changed between two runs."""

from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

from hnn_dist.io.stored.model_file import kind_of
from hnn_dist.io.stored.remote import require_published
from hnn_dist.io.tables.lexicon import Entry, lexicon_in, read_lexicon
from hnn_dist.loading import load_saved
from hnn_dist.locations import locate
from hnn_dist.retrieval.model import Model, check_k


class Change(NamedTuple):
    """A source whose best targets differ."""

    source: str
    change: Literal["added", "removed", "changed"]
    before: tuple[str, ...]
    after: tuple[str, ...]


def diff(before: Any, after: Any, *, k: int = 1) -> list[Change]:
    """Return the sources whose first ``k`` targets differ, in the order of the later run.

    Each run is a :class:`Model`, an output folder, a lexicon or a model file. A change is a named
    tuple of ``source``, ``change`` (added, removed or changed), and the targets ``before`` and
    ``after``.
    """
    check_k(k)
    old, new = (_lists(_entries(run, k), k) for run in (before, after))
    pairs = ((source, old.get(source, ()), new.get(source, ())) for source in new | old)
    return [
        Change(source, "changed" if was and now else "added" if now else "removed", was, now)
        for source, was, now in pairs
        if was != now
    ]


def _entries(run: Any, k: int) -> Iterable[Entry]:
    if not isinstance(run, Model):
        path = locate(run)
        if lexicon := lexicon_in(path) or (not path.is_dir() and not kind_of(path) and path):
            require_published(lexicon, content=lexicon)
            return read_lexicon(lexicon)
        run = Model(load_saved(path))
    return run.dictionary(k=k)


def _lists(lexicon: Iterable[Entry], k: int) -> dict[str, tuple[str, ...]]:
    lists: dict[str, tuple[str, ...]] = {}
    for entry in sorted((each for each in lexicon if each.rank <= k), key=lambda each: each.rank):
        lists[entry.source] = (*lists.get(entry.source, ()), entry.target)
    return lists
