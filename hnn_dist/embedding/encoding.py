"""Stream lines of text through an encoder: a few in this process, and many on the workers."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain, islice

import numpy as np

from hnn_dist.cluster.context import Context
from hnn_dist.cluster.rows import Portion
from hnn_dist.cluster.settings import ClusterOptions
from hnn_dist.data_warnings import warn_about_data
from hnn_dist.embedding.settings import CountingOptions
from hnn_dist.embedding.text.encoder import Encoded, Encoder
from hnn_dist.io.sentences import is_unsegmented, on_one_line, read_corpus
from hnn_dist.io.stored.model_file import Side
from hnn_dist.locations import Location

_LINES_A_TASK = 4096
_LOCAL_TASKS = 4  # which take less time than starting a cluster
_LEAST_KNOWN = 0.5


class Encoding:
    """The encoder of one language of a space, wherever it is needed."""

    def __init__(self, language: str, side: Side, counting: CountingOptions) -> None:
        self._language, self._side = language, side
        self._rules = counting.pretokenized, counting.keep_case

    def blocks(
        self,
        context: Context,
        text: Location | Iterable[str | Sequence[str]],
        cluster: ClusterOptions,
    ) -> Iterator[np.ndarray]:
        """Yield the vectors of the lines, in order, with few of either in memory at a time."""
        name = str(text) if isinstance(text, Location) else "the text"
        batches = _batches(text)
        head = list(islice(batches, _LOCAL_TASKS + 1))
        if head and is_unsegmented(head[0]):
            warn_about_data(
                "text with no spaces between its words: segment it as the corpus was", name
            )
        usual = context.client is None and cluster == ClusterOptions()
        if usual and len(head) <= _LOCAL_TASKS:
            results: Iterator[Encoded] = map(self._local.encode, head)
        else:
            results = self._on_workers(context, cluster, chain(head, batches))
        lines = tokens = known = blank = first_blank = 0
        for each in results:
            (zero,) = np.nonzero(~each.rows.any(axis=1))
            if len(zero) and not blank:
                first_blank = lines + zero[0] + 1
            lines, blank = lines + len(each.rows), blank + len(zero)
            tokens, known = tokens + each.tokens, known + each.known
            yield each.rows
        if blank:
            kind = "lines with no known word got a zero vector"
            warn_about_data(kind, f"{name}, line {first_blank}", blank)
        if known < _LEAST_KNOWN * tokens:
            kind = "most tokens have no vector: check the language, or fold the new words in"
            warn_about_data(kind, f"{known / tokens:.0%} of {name} is known in {self._language}")

    @cached_property
    def _local(self) -> Encoder:
        vectors = Portion([self._side.rows], slice(None))
        return Encoder(self._language, self._side.words, vectors, *self._rules)

    def _on_workers(
        self, context: Context, cluster: ClusterOptions, batches: Iterable[str]
    ) -> Iterator[Encoded]:
        runtime = context.connect(cluster).on_cores()
        words = runtime.share(self._side.words)
        vectors = runtime.supply.portion(self._side.rows, slice(None))
        encoder = runtime.submit(Encoder, self._language, words, vectors, *self._rules)
        tasks = (
            runtime.submit(Encoder.encode, encoder, batch, home=home)
            for home, batch in enumerate(batches)
        )
        return runtime.in_order(tasks, 0)


def _batches(text: Location | Iterable[str | Sequence[str]]) -> Iterator[str]:
    """Yield whole lines, so few at a time that their vectors are small."""
    if isinstance(text, Location):
        for block in read_corpus(text, f"encoding {text.name}", by_record=True):
            yield from _batches(block.split("\n")[:-1])
        return
    lines = (on_one_line(each if isinstance(each, str) else " ".join(each)) for each in text)
    while some := list(islice(lines, _LINES_A_TASK)):
        yield "\n".join(some) + "\n"
