"""The files of ``translate`` and ``compare``."""

import logging
from dataclasses import dataclass
from typing import Any

import numpy as np

from hnn_dist.api.context import Context
from hnn_dist.api.retrieval.forecast import forecast
from hnn_dist.api.retrieval.inputs import FitOptions, Inputs, load_inputs
from hnn_dist.kernels.arrays import Rows
from hnn_dist.locations import Location
from hnn_dist.options import option

log = logging.getLogger("hnn_dist")

_USUAL_DIMENSION = 300


@dataclass(frozen=True, kw_only=True)
class _Paths:
    source: Location = option(positional=True, help="Vectors of the language to translate from.")
    target: Location = option(positional=True, help="Vectors of the language to translate into.")
    out: Location = option(metavar="DIR", help="The folder for the results.")
    train: Location | None = option(
        None,
        metavar="DICT",
        help="The seed dictionary. Without it or --aligned, identically spelt words are the seed.",
    )
    test: Location | None = option(
        None, metavar="DICT", help="A dictionary to measure precision on."
    )
    source_words: Location | None = option(None, help="Names for the rows of a bare source array.")
    target_words: Location | None = option(None, help="Names for the rows of a bare target array.")


@dataclass(frozen=True, kw_only=True)
class FileOptions(FitOptions, _Paths):
    """Two files of vectors, their dictionaries, and how to match them."""

    def load(self, context: Context) -> Inputs:
        words = self.source_words, self.target_words
        return load_inputs(
            context, self, self.source, self.target, pairs=self.train, test=self.test, words=words
        )

    def forecast(self, k: int) -> dict[str, Any]:
        """Describe the run, with no cluster. The inputs are read and checked if they exist."""
        files = (self.source, self.target, self.train, self.test)
        missing = [str(path) for path in files if path and not path.exists()]
        sources: Rows
        targets: Rows
        if missing and (words := self.reading.max_words):
            log.warning("%s does not exist; planning for --max-words vectors", missing[0])
            sources = targets = np.broadcast_to(np.float32(1), (words, _USUAL_DIMENSION))
        else:
            with Context("forecast", self) as context:
                inputs = self.load(context)
            sources, targets = inputs.source.rows, inputs.target.rows
        described = forecast(sources, targets, self.retrieval.resolve(), self.cluster, k)
        return ({"missing": missing} if missing else {}) | described
