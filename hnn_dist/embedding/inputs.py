"""The inputs of TI-LSA, from files or from memory, and the checks that need no cluster."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from hnn_dist.data_warnings import collecting
from hnn_dist.embedding.settings import CountingOptions, EmbeddingOptions
from hnn_dist.embedding.svd.lanczos import check_rank
from hnn_dist.embedding.text.counts import Source
from hnn_dist.embedding.text.links import Translations, translations_of
from hnn_dist.embedding.text.parallel import Bitext, read_parallel
from hnn_dist.errors import InputError
from hnn_dist.io.corpus import Labelled, check_languages, parse_file, parse_files, split_pair
from hnn_dist.io.identity import fingerprint
from hnn_dist.io.parquet import find_parts
from hnn_dist.io.sentences import read_corpus
from hnn_dist.io.stored import matrices
from hnn_dist.io.tables.dictionary import read_pairs
from hnn_dist.locations import Location, Url, locate
from hnn_dist.options import option

_LINES_A_BLOCK = 10_000


@dataclass(frozen=True)
class InMemory:
    """Sentences or pairs of words that a caller passes in place of a :class:`Labelled` file."""

    label: str
    name: str
    items: Iterable[Any]
    paths: tuple[Location, ...] = ()

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True, kw_only=True)
class TextInputs:
    """Corpora, and the translation data that links their languages."""

    corpus: tuple[Labelled | InMemory, ...] = option(
        (),
        parse=parse_file,
        metavar="LANG=FILE",
        help="Text with a sentence on each line, JSON Lines or Parquet. Repeat for each file.",
    )
    dictionary: tuple[Labelled | InMemory, ...] = option(
        (),
        parse=parse_file,
        metavar="LANG-LANG=FILE",
        help="A word, its translation and perhaps a weight on each line. en-en gives paraphrases.",
    )
    parallel: tuple[Labelled, ...] = option(
        (),
        parse=parse_files,
        metavar="LANG-LANG=FILE,FILE[,LINKS]",
        help="Line-aligned text, in two files or one with a tab or ||| between the sides, and its "
        "Pharaoh alignments. Without them it is aligned here.",
    )

    def translations(self, counting: CountingOptions) -> list[Translations | Bitext]:
        """Check the corpora and their names, and read the dictionaries and the parallel text."""
        if not self.corpus:
            raise InputError("give --corpus LANG=FILE for each language")
        languages = list(dict.fromkeys(each.label for each in self.corpus))
        check_languages(languages)
        require_text(self.corpus)
        linking = [*self.dictionary, *self.parallel]
        pairs = iter([split_pair(each.label, languages, each) for each in linking])
        found: list[Translations | Bitext] = []
        for each in self.dictionary:
            if isinstance(each, InMemory):
                entries = each.items.items() if isinstance(each.items, Mapping) else each.items
                found.append(translations_of(each.name, next(pairs), entries))
            else:
                (path,) = each.paths
                found.append(translations_of(str(path), next(pairs), read_pairs(path)))
        return found + [read_parallel(each.paths, next(pairs), counting) for each in self.parallel]

    def contents(self) -> list[tuple[str, str]]:
        """Return what identifies the corpora to a checkpoint."""
        with collecting(quiet=True):
            files = [(c.label, find_parts(p) or [p]) for c in self.corpus for p in c.paths]
        return [(label, fingerprint(file)) for label, some in files for file in some]


def as_given(argument: str, label: str, value: Any) -> Labelled | InMemory:
    """Take an entry of a Python call's mapping, which is a path or the items themselves."""
    if isinstance(value, str | os.PathLike | Url):
        return Labelled(label, (locate(value),))
    return InMemory(label, f"{argument}[{label!r}]", value)


def as_corpora(corpora: Any) -> tuple[Labelled | InMemory, ...]:
    if not (isinstance(corpora, Mapping) and corpora):
        raise InputError("corpora must give each language its text, as in {'en': 'en.txt'}")
    return tuple(as_given("corpora", *each) for each in corpora.items())


def corpus_sources(corpora: Sequence[Labelled | InMemory]) -> list[Source]:
    """Return the text of the corpora, unread."""
    sources = []
    for each in corpora:
        if isinstance(each, InMemory):
            sources.append(Source(each.label, each.name, _blocks(iter(each.items))))
        for path in each.paths:
            blocks = read_corpus(path, f"reading {path.name}")
            sources.append(Source(each.label, str(path), blocks, path))
    return sources


def check_growth(options: EmbeddingOptions, translations: Sequence[Translations | Bitext]) -> None:
    """Refuse to grow a dictionary from nothing."""
    if options.grow and all(len(set(each.languages)) == 1 for each in translations):
        raise InputError("--grow needs a --dictionary or --parallel text between two languages")


def _blocks(sentences: Iterator[str | Sequence[str]]) -> Iterator[str]:
    while some := list(islice(sentences, _LINES_A_BLOCK)):
        yield "".join((each if isinstance(each, str) else " ".join(each)) + "\n" for each in some)


def require_text(corpora: Sequence[Labelled | InMemory]) -> None:
    """Refuse a blank or unreadable corpus before any is counted. A pipe cannot be read twice."""
    for path in (path for each in corpora for path in each.paths):
        with collecting(quiet=True):
            blank = (path.is_file() or path.is_dir()) and not any(map(str.strip, read_corpus(path)))
        if blank:
            raise InputError(f"{path} is empty: a corpus needs text, a sentence on each line")


class MatrixInputs(NamedTuple):
    """``X``, ``D1`` and ``D2``: each a file, or what :func:`as_matrix` gives."""

    matrix: Location | sparse.csr_array
    word_map: Location | sparse.csr_array | None
    context_map: Location | sparse.csr_array | None

    def checked_shape(self, rank: int) -> tuple[int, int]:
        """Return the shape of ``X``, having checked the two maps and the rank against it."""
        name, shape = _name_and_shape(self.matrix, "the matrix")
        for side, (field, given) in enumerate(zip(self._fields[1:], self[1:], strict=True)):
            if given is not None:
                matrices.check_map(*_name_and_shape(given, field), name, shape, side)
        check_rank(rank, shape, name)
        return shape

    def read_maps(self) -> list[sparse.csr_array | None]:
        return [
            matrices.read_matrix(each) if isinstance(each, Location) else each for each in self[1:]
        ]


def _name_and_shape(
    given: Location | sparse.csr_array, name: str
) -> tuple[object, tuple[int, int]]:
    return (
        (given, matrices.read_shape(given)) if isinstance(given, Location) else (name, given.shape)
    )


def as_matrix(matrix: Any, name: str) -> sparse.csr_array:
    """Bring any kind of matrix into main memory, a Dask array one block at a time."""
    if hasattr(matrix, "dask") and matrix.ndim == 2:
        rows, columns = matrix.numblocks
        blocks = [
            [
                as_matrix(matrix.blocks[i, j].compute(), f"block {i, j} of {name}")
                for j in range(columns)
            ]
            for i in range(rows)
        ]
        return sparse.block_array(blocks, format="csr")
    if type(matrix).__module__.startswith("cupy"):
        matrix = matrix.get()
    return matrices.checked(matrix if sparse.issparse(matrix) else np.asarray(matrix), name)
