"""Compare the translations of two runs."""

import os
from collections import Counter
from collections.abc import Iterable
from typing import Literal, NamedTuple

from hnn_dist.data_warnings import warn_about_data
from hnn_dist.io.stored.folder import require_published
from hnn_dist.io.stored.model_file import kind_of
from hnn_dist.io.stored.report import read_report
from hnn_dist.io.tables.lexicon import Entry, by_row, lexicon_in, read_lexicon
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

    If a lexicon was written with fewer ranks, only those are compared, with a warning. Sources that
    share an id are compared in their order.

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
    runs = [_entries(run, k) for run in (before, after)]
    shallow, deep = sorted(min(depth, k) for _, depth in runs)
    if shallow < deep:
        warn_about_data("one lexicon has fewer ranks, so only those were compared", f"{shallow}")
    old, new = (_lists(entries, shallow if shallow < deep else k) for entries, _ in runs)
    pairs = ((key[0], old.get(key, ()), new.get(key, ())) for key in new | old)
    return [
        Change(source, "changed" if was and now else "added" if now else "removed", was, now)
        for source, was, now in pairs
        if was != now
    ]


def _entries(run: Run, k: int) -> tuple[list[Entry], int]:
    """Return the first ``k`` ranks of a run, and how many it was asked to list."""
    if not isinstance(run, Model):
        path = locate(run)
        is_lexicon = not (path.is_dir() or kind_of(path))
        if lexicon := path if is_lexicon else lexicon_in(path):
            require_published(lexicon, content=lexicon)
            entries = [entry for entry in read_lexicon(lexicon) if entry.rank <= k]
            report = read_report(lexicon.parent)
            settings = report.get("settings", {}) if lexicon.name in report.get("files", ()) else {}
            return entries, settings.get("top_k") or max((e.rank for e in entries), default=k)
        run = Model(load_saved(path))
    return run.dictionary(k=k), k


def _lists(lexicon: Iterable[Entry], k: int) -> dict[tuple[str, int], tuple[str, ...]]:
    """Return the targets of each row, by its source and its number among those with that id."""
    rows: dict[tuple[int, str], list[tuple[int, str]]] = {}
    for row, source, rank, target in by_row(each[:3] for each in lexicon if 0 <= each.rank <= k):
        rows.setdefault((row, source), []).append((rank, target))
    lists, seen = {}, Counter[str]()
    for (_, source), ranked in rows.items():
        seen[source] += 1
        lists[source, seen[source]] = tuple(target for _, target in sorted(ranked))
    return lists
