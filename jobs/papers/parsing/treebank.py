"""Treebanks in CoNLL-U."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

from hnn_dist import InputError
from jobs.common import read_lines

COLUMNS = 10


@dataclass(frozen=True)
class Sentence:
    """The syntactic words of a sentence, so "del" is "de" and "el", and its basic tree.

    ``tags`` are universal parts of speech. ``heads`` count from 1, and 0 is the root. ``relations``
    have no subtype: "nmod:poss" is "nmod".
    """

    forms: list[str]
    lemmas: list[str]
    tags: list[str]
    heads: list[int]
    relations: list[str]


def read_treebank(path: Path) -> list[Sentence]:
    """Read every sentence, passing over the lines of multiword tokens and of empty nodes."""
    try:
        from conllu.exceptions import ParseException
        from conllu.parser import parse_token_and_metadata
    except ImportError:
        raise InputError(f"reading {path} needs the package conllu: pip install conllu") from None
    sentences = []
    for number, lines in _paragraphs(path):
        where = f"{path}, sentence at line {number}"
        try:
            tokens = parse_token_and_metadata("\n".join(lines), field_parsers=_UNPARSED)
        except ParseException as error:
            raise InputError(f"{where}: {error}; correct it") from None
        if words := [token for token in tokens if isinstance(token["id"], int)]:
            sentences.append(_sentence(words, where))
    if not sentences:
        raise InputError(f"{path} has no sentence: a treebank must be in CoNLL-U")
    return sentences


# These columns are not used, and parsing them is most of the library's time.
_UNPARSED: dict[str, Any] = dict.fromkeys(("feats", "deps", "misc"), lambda cells, i: None)


def _paragraphs(path: Path) -> Iterator[tuple[int, list[str]]]:
    """Yield each sentence's lines of tokens, and the number of its first."""
    held: list[str] = []
    for number, line in enumerate(chain(read_lines(path), [""]), 1):
        if not line.strip():
            if held:
                yield number - len(held), held
            held = []
        elif not line.startswith("#"):
            if len(line.rstrip().split("\t")) != COLUMNS:
                raise InputError(
                    f"{path}, line {number}: {line[:40]!r} is not CoNLL-U, which has "
                    f"{COLUMNS} columns separated by tabs"
                )
            held.append(line)


def _sentence(words: list[Any], where: str) -> Sentence:
    heads = [word["head"] for word in words]
    if [word["id"] for word in words] != list(range(1, len(words) + 1)):
        raise InputError(f"{where}: words must be numbered 1, 2, ...; is a blank line missing?")
    if not all(head is not None and 0 <= head <= len(words) for head in heads):
        raise InputError(f"{where}: every word needs a HEAD from 0 to {len(words)}")
    if not _reaches_root(heads):
        raise InputError(f"{where}: the heads form a cycle, and must form a tree")
    forms, lemmas, tags = ([word[name] for word in words] for name in ("form", "lemma", "upos"))
    return Sentence(forms, lemmas, tags, heads, [w["deprel"].partition(":")[0] for w in words])


def _reaches_root(heads: list[int]) -> bool:
    ancestors = [0, *heads]
    for _ in range(len(heads).bit_length()):
        ancestors = [ancestors[each] for each in ancestors]
    return not any(ancestors)
