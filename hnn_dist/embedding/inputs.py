"""The arguments of the public functions: files or objects, checked before any cluster works."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, NamedTuple

from scipy import sparse

from hnn_dist.cluster.context import Context
from hnn_dist.csr import densified
from hnn_dist.data_warnings import collecting
from hnn_dist.embedding.dictionaries import Translations, translations_of
from hnn_dist.embedding.settings import CountingOptions
from hnn_dist.embedding.svd.lanczos import check_rank
from hnn_dist.embedding.text.parallel import Bitext, read_parallel
from hnn_dist.embedding.text.tokens import Source
from hnn_dist.errors import InputError
from hnn_dist.io.corpus import Labelled, check_languages, read_corpus, read_sentences, split_pair
from hnn_dist.io.files import fingerprint
from hnn_dist.io.parquet import find_parts
from hnn_dist.io.stored import matrices
from hnn_dist.io.tables.dictionary import read_pairs
from hnn_dist.io.tables.table import is_frame
from hnn_dist.io.vectors.load import ReadOptions
from hnn_dist.io.vectors.tabular import as_array, frame_vectors
from hnn_dist.locations import Location, Url, locate
from hnn_dist.retrieval.inputs import Vectors, load_side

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


Given = Labelled | InMemory


def labelled(argument: str, given: Mapping[str, Any] | None) -> list[Given]:
    """Flatten a mapping whose values are each a file, a list of path objects, or the items."""
    found: list[Given] = []
    for label, value in dict(given or {}).items():
        if _is_file(value):
            found.append(Labelled(label, (locate(value),)))
        elif _is_list_of(value, os.PathLike | Url):  # a list of strings is of sentences
            found += [Labelled(label, (locate(path),)) for path in value]
        else:
            found.append(InMemory(label, f"{argument}[{label!r}]", value))
    return found


def as_corpora(corpora: Mapping[str, Any]) -> list[Given]:
    """Check the names of the languages, and refuse a blank file before any corpus is counted."""
    if not (isinstance(corpora, Mapping) and corpora):
        raise InputError("corpora must give each language its text, as in {'en': 'en.txt'}")
    check_languages(list(corpora))
    found = labelled("corpora", corpora)
    for language, path in ((each.label, path) for each in found for path in each.paths):
        rereadable = path.is_file() or path.is_dir()  # a pipe is not
        with collecting(quiet=True):
            blank = rereadable and not any(map(str.strip, read_corpus(path, language=language)))
        if blank:
            raise InputError(f"{path} is empty: a corpus needs text, a sentence on each line")
    return found


def corpus_sources(corpora: Sequence[Given]) -> list[Source]:
    """Return the text of the corpora, unread."""
    sources = []
    for each in corpora:
        if isinstance(each, InMemory):
            sentences = read_sentences(each.items, each.name, each.label)
            sources.append(Source(each.label, each.name, _blocks(sentences)))
        for path in each.paths:
            blocks = read_corpus(path, f"reading {path.name}", language=each.label)
            sources.append(Source(each.label, str(path), blocks, path))
    return sources


def corpus_fingerprints(corpora: Sequence[Given]) -> list[tuple[str, str]]:
    """Return what identifies the corpora's files to a checkpoint."""
    with collecting(quiet=True):
        files = [(c.label, find_parts(p) or [p]) for c in corpora for p in c.paths]
    return [(label, fingerprint(file)) for label, some in files for file in some]


def read_translations(
    languages: Sequence[str],
    dictionaries: Mapping[str, Any] | None,
    parallel: Mapping[str, Any] | None,
    counting: CountingOptions,
    flag: str = "--corpus",
) -> list[Translations | Bitext]:
    """Read the dictionaries and the parallel text. ``flag`` is the option that adds a language."""
    lists = labelled("dictionaries", dictionaries)
    texts = [
        Labelled(label, tuple(map(locate, [files] if _is_file(files) else files)))
        for label, value in dict(parallel or {}).items()
        for files in (value if _is_list_of(value, list | tuple) else [value])
    ]
    linking: list[Given] = [*lists, *texts]
    pairs = {each.label: split_pair(each.label, languages, each, flag) for each in linking}
    found: list[Translations | Bitext] = []
    for each in lists:
        if isinstance(each, InMemory):
            found.append(translations_of(each.name, pairs[each.label], _entries(each.items)))
        else:
            (path,) = each.paths
            found.append(translations_of(str(path), pairs[each.label], read_pairs(path)))
    return found + [read_parallel(each.paths, pairs[each.label], counting) for each in texts]


def _entries(given: Any) -> Iterable[Any]:
    """Return the pairs of a frame, of a mapping, or of a Series that is indexed by the sources."""
    if hasattr(type(given), "columns"):
        return read_pairs(given)
    is_series = hasattr(given, "iloc") and any(isinstance(each, str) for each in given)
    return given.items() if is_series or isinstance(given, Mapping) else given


def as_language(name: str, given: Any) -> Location | tuple[Sequence[str], Any]:
    """Return one language's ready vectors as a file that exists, or as words and an array."""
    if _is_file(given):
        if not (path := locate(given)).exists():
            raise InputError(f"{path} does not exist: check the path")
        return path
    if is_frame(given):
        words, rows = frame_vectors(given, f"vectors[{name!r}]")
        if words is None:
            raise InputError(
                f"the index of vectors[{name!r}] holds row numbers: make it the words, with "
                "set_index"
            )
        return words, rows
    if not (isinstance(given, tuple | list) and len(given) == 2):
        raise InputError(
            f"vectors[{name!r}] must be a file, a data frame, or a pair of words and an array"
        )
    words, rows = given
    return words, as_array(rows) if hasattr(type(rows), "detach") or is_frame(rows) else rows


def load_language(
    context: Context, name: str, given: Location | tuple[Sequence[str], Any], reading: ReadOptions
) -> Vectors:
    """Read or check what :func:`as_language` returned."""
    words, rows = (None, given) if isinstance(given, Location) else given
    side = load_side(context, name, rows, words, reading, "cosine", None)
    return replace(side, rows=densified(side.rows, "a space of words"))


class MatrixInputs(NamedTuple):
    """``X``, ``D1`` and ``D2``: each an ``.npz`` file or a matrix in main memory."""

    matrix: Location | sparse.csr_array
    word_map: Location | sparse.csr_array | None
    context_map: Location | sparse.csr_array | None

    @classmethod
    def of(cls, *given: Any) -> "MatrixInputs":
        """Take three files or matrices of any kind. The two maps may be None."""

        def convert(name: str, value: Any) -> Any:
            if value is None and name != "matrix":
                return None
            return locate(value) if _is_file(value) else _as_matrix(value, name)

        return cls(*map(convert, cls._fields, given))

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


def _as_matrix(matrix: Any, name: str) -> sparse.csr_array:
    """Bring any kind of matrix into main memory, a Dask array one block at a time."""
    if hasattr(matrix, "dask") and matrix.ndim == 2:
        rows, columns = matrix.numblocks
        blocks = [
            [
                _as_matrix(matrix.blocks[i, j].compute(), f"block {i, j} of {name}")
                for j in range(columns)
            ]
            for i in range(rows)
        ]
        return sparse.block_array(blocks, format="csr")
    if type(matrix).__module__.startswith("cupy"):
        matrix = matrix.get()
    return matrices.checked(matrix if sparse.issparse(matrix) else as_array(matrix), name)


def _is_file(value: Any) -> bool:
    return isinstance(value, str | os.PathLike | Url)


def _is_list_of(value: Any, kind: Any) -> bool:
    is_list = isinstance(value, list | tuple) and len(value) > 0
    return is_list and all(isinstance(each, kind) for each in value)


def _blocks(sentences: Iterator[str]) -> Iterator[str]:
    while some := list(islice(sentences, _LINES_A_BLOCK)):
        yield "\n".join(some) + "\n"
