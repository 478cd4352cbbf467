"""``lexicon.parquet``: the columns of ``lexicon.tsv``, typed, and written a row group at a time."""

from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Self

import numpy as np

from hnn_dist.io.parquet import FORMAT_VERSION, VERSION_KEY, arrow
from hnn_dist.io.tables.lexicon import columns

ROWS_A_GROUP = 1 << 19


def require_pyarrow() -> Any:
    return arrow("--lexicon-format parquet")


class ParquetLexiconWriter:
    """Does as :class:`~hnn_dist.io.tables.lexicon.LexiconWriter` does.

    The ids of a side are written as integers if all of them are, unless ``as_text`` says otherwise.
    """

    def __init__(
        self,
        path: Path,
        source_words: Sequence[str],
        target_words: Sequence[str],
        with_probability: bool,
        as_text: Sequence[bool] = (False, False),
        with_confidence: bool = False,
    ) -> None:
        self._path, self._pa = path, require_pyarrow()
        self._sources, self._targets = map(self._ids, (source_words, target_words), as_text)
        # Large strings are the same in the file, and readers are better served by the usual type.
        source, target = (
            "string" if ids.type == "large_string" else ids.type
            for ids in (self._sources, self._targets)
        )
        names = columns(with_probability, with_confidence)
        types = source, "int32", target, *["float32"] * (len(names) - 3)
        metadata = {VERSION_KEY: str(FORMAT_VERSION)}
        self._schema = self._pa.schema(zip(names, types, strict=True), metadata)
        self._held: list[Any] = []

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            # Through Python's file, a full disk is an OSError with its number.
            self._writer = self._pa.parquet.ParquetWriter(
                stack.enter_context(self._path.open("wb")),
                self._schema,
                use_dictionary=["source", "rank"],
                write_page_checksum=True,
            )
            stack.enter_context(self._writer)
            self._close = stack.pop_all()
        return self

    def __exit__(self, kind: Any, *failure: object) -> None:
        with self._close:
            if kind is None:
                self._flush()

    def write(
        self,
        source_rows: Any,
        target_indices: np.ndarray,
        scores: np.ndarray,
        *measures: np.ndarray | None,
    ) -> None:
        """Append the (r, k) results of r sources, best first, but for the empty places."""
        if isinstance(source_rows, slice):
            source_rows = range(len(self._sources))[source_rows]
        found = (target_indices >= 0) & np.isfinite(scores)
        rows, places = np.nonzero(found)
        numbers = [scores, *(m for m in measures if m is not None)][: len(self._schema) - 3]
        arrays = [
            self._sources.take(np.asarray(source_rows, np.int64)[rows]),
            (places + 1).astype(np.int32),
            self._targets.take(target_indices[found]),
            *(column[found].astype(np.float32) for column in numbers),
        ]
        self._held.append(self._pa.table(arrays, self._schema.names).cast(self._schema))
        if sum(map(len, self._held)) >= ROWS_A_GROUP:
            self._flush()

    def _flush(self) -> None:
        if self._held:
            self._writer.write_table(self._pa.concat_tables(self._held), 2 * ROWS_A_GROUP)
            self._held = []

    def _ids(self, words: Sequence[str], as_text: bool) -> Any:
        texts = self._pa.array(words, "large_string")
        for integer in () if as_text else ("int64", "uint64"):
            with suppress(self._pa.ArrowInvalid):
                if (numbers := texts.cast(integer)).cast(texts.type) == texts:  # 007 is not 7
                    return numbers
        return texts
