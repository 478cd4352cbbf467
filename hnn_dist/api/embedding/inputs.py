"""The input files of ``embed``, and the checks that need no cluster."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from hnn_dist.api.embedding.counts import Source
from hnn_dist.api.embedding.links import Bitext, Translations, read_parallel, translations_of
from hnn_dist.errors import InputError
from hnn_dist.formats.io.corpus import (
    Labelled,
    check_languages,
    parse_file,
    parse_files,
    split_pair,
)
from hnn_dist.formats.io.text import read_blocks
from hnn_dist.formats.stored import matrices
from hnn_dist.formats.tables.dictionary import read_pairs
from hnn_dist.notes import collecting
from hnn_dist.options import option
from hnn_dist.tilsa.lanczos import check_rank
from hnn_dist.tilsa.settings import CountingOptions


@dataclass(frozen=True, kw_only=True)
class TextInputs:
    """Corpora, and the translation data that links their languages."""

    corpus: tuple[Labelled, ...] = option(
        (),
        parse=parse_file,
        metavar="LANG=FILE",
        help="Plain or compressed text, a sentence on each line. Repeat for each file.",
    )
    dictionary: tuple[Labelled, ...] = option(
        (),
        parse=parse_file,
        metavar="LANG-LANG=FILE",
        help="A word, its translation and perhaps a weight on each line. en-en gives paraphrases.",
    )
    parallel: tuple[Labelled, ...] = option(
        (),
        parse=parse_files,
        metavar="LANG-LANG=FILE,FILE[,LINKS]",
        help="Line-aligned text, in two files or one of 'source ||| target', and its Pharaoh "
        "alignments. Without them it is aligned here.",
    )

    def translations(self, counting: CountingOptions) -> list[Translations | Bitext]:
        """Check the corpora and their names, and read the dictionaries and the parallel text."""
        if not self.corpus:
            raise InputError("give --corpus LANG=FILE for each language")
        languages = list(dict.fromkeys(each.label for each in self.corpus))
        check_languages(languages)
        for each in self.corpus:
            _require_text(each.paths[0])
        pairs = {
            each: split_pair(each.label, languages, each)
            for each in self.dictionary + self.parallel
        }
        found: list[Translations | Bitext] = [
            translations_of(str(each.paths[0]), pairs[each], read_pairs(each.paths[0]))
            for each in self.dictionary
        ]
        return found + [read_parallel(p.paths, pairs[p], counting) for p in self.parallel]


def corpus_sources(files: Sequence[Labelled]) -> list[Source]:
    """Return the text of ``LANG=FILE`` options, unread."""
    return [
        Source(each.label, str(path), read_blocks(path, wrap=True, label=f"reading {path.name}"))
        for each in files
        for path in each.paths
    ]


def _require_text(path: Path) -> None:
    """Refuse a blank corpus before any other is counted. A pipe cannot be read twice."""
    with collecting(quiet=True):
        blank = path.is_file() and not any(map(str.strip, read_blocks(path, wrap=True)))
    if blank:
        raise InputError(f"{path} is empty: a corpus needs text, a sentence on each line")


def read_matrix_shape(matrix: Path, maps: Sequence[Path | None], rank: int) -> tuple[int, int]:
    """Return the shape of a matrix, having checked its two maps and the rank against it."""
    shape = matrices.read_shape(matrix)
    for side, path in enumerate(maps):
        if path:
            matrices.check_map(path, matrices.read_shape(path), matrix, shape, side)
    check_rank(rank, shape, matrix)
    return shape
