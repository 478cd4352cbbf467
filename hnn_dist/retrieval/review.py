"""Keep the first choices down to a threshold whose precision is known from labels on a sample."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import xxhash

from hnn_dist.errors import InputError
from hnn_dist.io.files import atomic_write, new_output
from hnn_dist.io.tables.exports import as_text, write_csv
from hnn_dist.io.tables.lexicon import Entry
from hnn_dist.io.tables.names import read_row_names
from hnn_dist.io.tables.review import Label, read_labels
from hnn_dist.io.tables.vocabulary import are_words
from hnn_dist.locations import Url, locate
from hnn_dist.metrics.sampling import CONFIDENCE_LEVEL, TopPrecision, stratified_places
from hnn_dist.options import FRACTION, POSITIVE, build, option
from hnn_dist.retrieval.export import entries_by_source
from hnn_dist.retrieval.matches import Matches, as_frame
from hnn_dist.retrieval.postprocess.processor import PostProcessor
from hnn_dist.retrieval.zeros import to_given

if TYPE_CHECKING:
    import pandas

    from hnn_dist.retrieval.model import Model

REVIEW_DEPTH = 5
"""The length of the lists that a review needs: a first choice and its rivals."""

SIZE = 200


@dataclass(frozen=True)
class _Numbers:
    size: int = option(SIZE, within=POSITIVE, help="The pairs in a sample.")
    min_precision: float = option(1.0, within=FRACTION, help="The precision to keep.")


@dataclass(frozen=True)
class Selection:
    """The pairs that the labels of a :class:`Review` vouch for.

    Attributes
    ----------
    pairs : list of named tuples
        Lines of a lexicon: the first choices down to the threshold, less those labelled 0, and with
        any below it that are labelled 1 or pinned.
    threshold : float
        The least ``review_score``.
    precision, lower_bound : float
        Their estimated precision, and what it is at least, with a confidence of ``level``.
    labels : int
        The number of pairs that were labelled.
    """

    pairs: list[Entry] = field(repr=False)
    threshold: float
    precision: float
    lower_bound: float
    labels: int
    level: float = CONFIDENCE_LEVEL

    def __str__(self) -> str:
        return (
            f"the threshold is a review_score of {self.threshold:.4g}: by {self.labels:,} labels, "
            f"the precision is about {self.precision:.1%}, and at least "
            f"{np.floor(1000 * self.lower_bound) / 1000:.1%} with {self.level:.0%} confidence"
        )


class Review:
    """A model's first choices, likeliest first. Get one from :meth:`hnn_dist.Model.review`.

    Sources with no match take part with their best candidate. Pinned sources do not, nor those of
    a seed that confidences were learnt on, which would flatter the others.
    """

    def __init__(self, model: "Model", processor: PostProcessor, found: Matches) -> None:
        self._found, self._first = found, found.indices[:, 0]
        self._ids = model.source_words, model.target_words
        self._pins = np.bincount(model.pins[:, 0], minlength=len(found.rows))
        described = model.settings["method"], model.postprocessing, found.indices.shape[0]
        self._model = xxhash.xxh3_64_intdigest(repr(described).encode() + model.bias.tobytes())

        calibrator, self._scores = processor.calibrator, relative_margins(found, model.bias)
        if calibrator and found.confidences is not None and all(map(are_words, self._ids)):
            self._scores = found.confidences[:, 0].astype(np.float64)
        rows = np.argsort(-self._scores, kind="stable")
        rows = rows[self._first[rows] >= 0]
        if processor.assigned:  # a source that was left over may take a target that is free
            assigned = np.isin(rows, to_given(processor.assigned.sources, model.zero_sources))
            claims = np.argsort(~assigned, kind="stable")
            rows = rows[np.sort(claims[np.unique(self._first[rows[claims]], return_index=True)[1]])]
        self._ranked = rows = rows[self._pins[rows] == 0]
        seen = np.isin(
            rows, to_given(calibrator.seed_rows, model.zero_sources) if calibrator else ()
        )
        self._population = rows if seen.all() else rows[~seen]

    def to_frame(
        self, size: int = SIZE, *, source_words: Any = None, target_words: Any = None, seed: int = 0
    ) -> "pandas.DataFrame":
        """Return a stratified sample of ``size`` pairs, shuffled, with an empty column ``match``.

        ``source_words`` and ``target_words`` give a name for each row of a side, to show beside
        its id. Another ``seed`` draws another sample.
        """
        return as_frame(self._sample(size, (source_words, target_words), seed))

    def save(
        self,
        path: str | os.PathLike[str],
        size: int = SIZE,
        *,
        source_words: Any = None,
        target_words: Any = None,
        seed: int = 0,
    ) -> None:
        """Write the sample of :meth:`to_frame` as CSV for a spreadsheet. No file is replaced."""
        file: Path = new_output("path", locate(path))
        columns = self._sample(size, (source_words, target_words), seed)
        rows = zip(*columns.values(), strict=True)
        with atomic_write(file) as draft:
            cells = ([as_text(c) if isinstance(c, str) else c for c in row] for row in rows)
            write_csv(draft, list(columns), cells)

    def select(self, labels: Any, min_precision: float) -> Selection:
        """Return the most pairs for which ``labels``, a labelled sample, vouch.

        Their estimated precision is at least ``min_precision``, and its lower confidence bound is
        within three points of that. ``labels`` is a file or a frame.

        Raises
        ------
        InputError
            If the labels are of another model, or vouch for no threshold.
        """
        wanted = build(_Numbers, {"min_precision": min_precision}).min_precision
        places, right = self._labelled(labels)
        top = TopPrecision.of(places, right)
        # Above the first unlabelled pair, a threshold would only repeat the labels.
        useful = (places > np.arange(len(places))) | (len(places) == len(self._population))
        vouched = np.where(right & useful, top.vouched, 0)
        if not len(passing := np.flatnonzero(vouched >= wanted)):
            raise _unvouched(wanted, right, vouched.max(), top.uncorrected[useful].max(initial=0))
        last = passing[-1]
        row = self._population[places[last]]
        lengths = self._pins.copy()
        lengths[self._ranked[: np.flatnonzero(self._ranked == row)[0] + 1]] = 1
        lengths[self._population[places]] = right
        (kept,) = np.nonzero(lengths)
        lists = entries_by_source(self._found.take(kept).head(len(kept), lengths.max()), *self._ids)
        pairs = [entry for each, n in zip(lists, lengths[kept], strict=True) for entry in each[:n]]
        figures = self._scores[row], top.estimates[last], top.bounds[last]
        threshold, precision, lower_bound = map(float, figures)
        return Selection(pairs, threshold, precision, lower_bound, len(places))

    def _sample(self, size: int, names: Sequence[Any], seed: int) -> dict[str, list[Any]]:
        size, rng = build(_Numbers, {"size": size}).size, np.random.default_rng(seed)
        if not len(self._population):
            raise InputError("there is nothing to review: every first choice is pinned")
        # Shuffled, so that a reviewer who stops early has still labelled all of the ranking.
        rows = rng.permutation(
            self._population[stratified_places(len(self._population), size, rng)]
        )
        sides = {"source": rows.tolist(), "target": self._first[rows].tolist()}
        columns: dict[str, list[Any]] = {}
        for (side, chosen), ids, given in zip(sides.items(), self._ids, names, strict=True):
            columns[side] = [ids[row] for row in chosen]
            if given is not None:
                named = _names(given, len(ids), side)
                columns[f"{side}_name"] = [named[row] for row in chosen]
        return columns | {
            "match": [None] * len(rows),
            "review_score": self._scores[rows].round(6).tolist(),
            "score": self._found.scores[rows, 0].astype(np.float64).round(6).tolist(),
            **{f"{side}_row": chosen for side, chosen in sides.items()},
            "review_key": list(map(self._key, sides["source"])),
        }

    def _pair(self, row: int) -> tuple[str, str]:
        return self._ids[0][row], self._ids[1][self._first[row]]

    def _key(self, row: int) -> str:
        """Name a source's row, first choice and model, in a way that no spreadsheet rewrites."""
        pair = repr((row, self._pair(row))).encode()
        return f"r{row}x{xxhash.xxh3_64_hexdigest(pair, self._model)[:8]}"

    def _labelled(self, labels: Any) -> tuple[np.ndarray, np.ndarray]:
        """Return the ascending places in the population that have a label, and those labels."""
        place_of = np.full(len(self._first), -1)
        place_of[self._population] = np.arange(len(self._population))
        known: dict[int, bool] = {}
        first_blank = len(place_of)
        for label in read_labels(_located(labels)):
            row = self._row_of(label)
            if row is None or (place := int(place_of[row])) < 0:
                raise InputError(
                    f"{label.where} is not from a review of this model: give the model that the "
                    "sample was drawn from, or label a new one (`export --format review`)"
                )
            if label.match is None:
                first_blank = min(first_blank, place)
            elif known.setdefault(place, label.match) != label.match:
                raise InputError(f"{label.where}: this pair is labelled both 1 and 0; keep one")
        if not known:
            raise InputError("no pair is labelled: put 1 or 0 under `match`, and save the file")
        if all(known.values()) and first_blank < max(known):
            raise InputError(
                "some pairs are labelled 1 and none 0, so a blank may mean no match: put 0 for "
                "those, or delete the rows that were not looked at"
            )
        places = sorted(known)
        return np.array(places), np.array([known[place] for place in places])

    def _row_of(self, label: Label) -> int | None:
        if not label.key:
            return self._rows_by_ids.get((label.source, label.target))
        number = label.key[1:].partition("x")[0]
        is_row = number.isdecimal() and int(number) < len(self._first)
        return int(number) if is_row and self._key(int(number)) == label.key else None

    @cached_property
    def _rows_by_ids(self) -> dict[tuple[str, ...], int]:
        """The row of each pair of ids, as they are and as a spreadsheet was given them."""
        pairs = {self._pair(row): row for row in self._population.tolist()}
        return {tuple(map(as_text, pair)): row for pair, row in pairs.items()} | pairs


def relative_margins(found: Matches, bias: np.ndarray) -> np.ndarray:
    """Return ``lead / (distance + |lead|)`` of each first choice, (q,), from -1 to 1.

    ``lead`` is its score less the mean of its rivals'. So a match is convincing if it is near and
    stands out, on any scale of distances. This is Lowe's ratio test, under a bias.
    """
    listed = found.indices[:, :REVIEW_DEPTH] >= 0
    scores = np.where(listed, found.scores[:, :REVIEW_DEPTH], 0).astype(np.float64)
    rivals = listed[:, 1:].sum(axis=1)
    leads = (rivals * scores[:, 0] - scores[:, 1:].sum(axis=1)) / rivals.clip(1)
    distances = (bias[found.indices[:, 0]] - scores[:, 0]).clip(0)
    return leads / (distances + abs(leads)).clip(np.finfo(float).tiny)


def _unvouched(wanted: float, right: np.ndarray, vouched: float, estimate: float) -> InputError:
    remedies = ["use better vectors, as too few of even the best pairs are right"]
    if estimate >= wanted or not estimate:
        remedies.insert(0, "label more pairs (`export --format review --size N`, to a new folder)")
    if lower := np.floor(100 * vouched) / 100:
        remedies.insert(0, f"lower --min-precision to {lower:g}")
    return InputError(
        f"{len(right):,} labels, {right.sum():,} of them matches, vouch for no threshold at a "
        f"precision of {wanted:g}: {', or '.join(remedies[:2])}"
    )


def _located(value: Any) -> Any:
    return locate(value) if isinstance(value, str | os.PathLike | Url) else value


def _names(given: Any, count: int, side: str) -> Sequence[str]:
    if not isinstance(given, list | tuple | np.ndarray):
        return read_row_names(_located(given), count)
    if len(given) != count:
        raise InputError(f"{side}_words has {len(given):,} names for {count:,} rows: give one each")
    return list(map(str, given))
