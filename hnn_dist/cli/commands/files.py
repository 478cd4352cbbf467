"""What ``translate``, ``compare`` and ``search`` share: their input files and their lexicon."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields
from typing import Any, Literal

import numpy as np

from hnn_dist.cli.commands.job import Job
from hnn_dist.cluster.context import CallContext, Context
from hnn_dist.io.tables.lexicon import LexiconWriter, ParquetLexiconWriter, require_pyarrow
from hnn_dist.locations import Location
from hnn_dist.options import POSITIVE, option
from hnn_dist.retrieval.dry_run import Outline, is_large, outline, plan
from hnn_dist.retrieval.inputs import FitOptions, Inputs, load_inputs
from hnn_dist.retrieval.matches import Matches
from hnn_dist.retrieval.model import Model
from hnn_dist.retrieval.prepare import apply_preset

log = logging.getLogger("hnn_dist")

_USUAL_DIMENSION = 300


def keywords(*groups: Any) -> dict[str, Any]:
    """Return groups of options as the keyword arguments of the Python API."""
    flat: dict[str, Any] = {}
    for group in groups:
        for field in fields(group):
            value = getattr(group, field.name)
            flat |= {field.name: value} if field.metadata else keywords(value)
    return flat


def rounded_sweeps(count: float) -> float:
    """Round a count of sweeps over all pairs. A search of some sources is a fraction of one."""
    return int(count) if count == int(count) else round(count, 3)


def input_sizes(inputs: Inputs) -> dict[str, Any]:
    """Return the part of a report that describes the vectors and the test dictionary."""
    gold = inputs.gold
    return {
        "coverage": gold.coverage if gold else None,
        "words_scored": len(gold.rows) if gold else None,
        "sources": inputs.shape[0],
        "targets": inputs.shape[1],
    }


class Lexicon:
    """A lexicon that is being written.

    ``size`` counts its sources and rows, and names its last source, so that a truncated copy can
    be recognised.
    """

    def __init__(
        self, writer: LexiconWriter | ParquetLexiconWriter, sources: Sequence[str]
    ) -> None:
        self._writer, self._sources = writer, sources
        self.size: dict[str, Any] = {"sources": 0, "rows": 0, "last": None}

    def append(self, block: Matches) -> None:
        measures = block.scores, block.probabilities, block.distances, block.confidences
        self._writer.write(block.rows, block.indices, *measures)
        filled = block.indices >= 0
        if len(matched := block.rows[filled.any(axis=1)]):
            self.size["sources"] += len(matched)
            self.size["rows"] += int(filled.sum())
            self.size["last"] = self._sources[matched[-1]]


@dataclass(frozen=True, kw_only=True)
class LexiconOptions:
    """The lexicon that a command writes."""

    top_k: int = option(10, within=POSITIVE, help="Translations to list for each source word.")
    lexicon_format: Literal["tsv", "parquet"] = option(
        "tsv", help="Write lexicon.tsv, or lexicon.parquet, in which integer ids stay integers."
    )

    def __post_init__(self) -> None:
        if self.lexicon_format == "parquet":
            require_pyarrow()

    @property
    def lexicon_name(self) -> str:
        return f"lexicon.{self.lexicon_format}"

    @contextmanager
    def open_lexicon(
        self, job: Job, model: Model, sources: Sequence[str], as_text: Iterable[bool]
    ) -> Iterator[Lexicon]:
        """Open the job's lexicon. ``as_text`` marks the sides whose ids are strings."""
        path, words = job.output(self.lexicon_name), (sources, model.target_words)
        has_plan, confident = model.has_probabilities, model.has_confidences
        with (
            LexiconWriter(path, *words, has_plan, confident)
            if self.lexicon_format == "tsv"
            else ParquetLexiconWriter(path, *words, has_plan, list(as_text), confident)
        ) as writer:
            yield Lexicon(writer, sources)


@dataclass(frozen=True, kw_only=True)
class _Paths:
    source: Location = option(positional=True, help="Vectors of the language to translate from.")
    target: Location = option(positional=True, help="Vectors of the language to translate into.")
    out: Location = option(metavar="DIR", help="The folder for the results.")
    train: Location | None = option(
        None,
        metavar="DICT",
        help="The seed dictionary. By default, identically spelt words are the seed.",
    )
    test: Location | None = option(
        None, metavar="DICT", help="A dictionary to measure precision on."
    )
    source_words: Location | None = option(None, help="Names for the rows of a bare source array.")
    target_words: Location | None = option(None, help="Names for the rows of a bare target array.")


@dataclass(frozen=True, kw_only=True)
class FileOptions(FitOptions, _Paths):
    """Two files of vectors, their dictionaries, and how to match them."""

    def load(self, context: Context, *, on_cluster: bool = True, **corrections: Any) -> Inputs:
        """Read the vectors and the dictionaries, while the cluster starts."""
        words = self.source_words, self.target_words
        given: dict[str, Any] = {"pairs": self.train, "test": self.test, "words": words}
        return load_inputs(
            context, self, self.source, self.target, **given | corrections, on_cluster=on_cluster
        )

    def fit_keywords(self) -> dict[str, Any]:
        """Return the options that ``fit`` needs once the inputs are read."""
        groups = keywords(self.retrieval, self.alignment, self.cluster)
        return {"aligned": self.aligned, "unsupervised": self.unsupervised, **groups}

    def forecast(self, k: int, *other_files: Location | None) -> dict[str, Any]:
        """Describe the run, with no cluster. Only the first rows of a large input are read."""
        files = (self.source, self.target, self.train, self.test, *other_files)
        missing = [str(path) for path in files if path and not path.exists()]
        if missing and (words := self.reading.max_words):
            log.warning("%s does not exist; planning for --max-words vectors", missing[0])
            sides = [Outline.of(np.broadcast_to(np.float32(1), (words, _USUAL_DIMENSION)))] * 2
        elif not missing and (is_large(self.source) or is_large(self.target)):
            named = (self.source, self.source_words), (self.target, self.target_words)
            sides = [outline(path, self.reading, names) for path, names in named]
        else:
            with CallContext("forecast", self) as context:
                inputs = self.load(context, on_cluster=False)
            sides = [Outline.of(inputs.source.rows), Outline.of(inputs.target.rows)]
        settings = apply_preset(self.alignment, self.retrieval)[1].resolve()
        described = plan(sides[0], sides[1], settings, self.cluster, k)
        return ({"missing": missing} if missing else {}) | described
