"""Triples of words, from a table or as the subjects, verbs and objects of a treebank."""

from collections import Counter
from collections.abc import Iterator

from hnn_dist.data_warnings import collecting
from hnn_dist.errors import InputError
from hnn_dist.io.tables.reader import WEIGHT, Table
from hnn_dist.io.text import read_lines
from hnn_dist.locations import Location
from jobs.papers.parsing.treebank import COLUMNS, Sentence, read_treebank

Triple = tuple[str, str, str]

_HEADINGS = ("subject|head", "verb|relation", "object|tail")


def read_triples(path: Location) -> Counter[Triple]:
    """Count the triples of a file. Those of a treebank are lemmas, in lower case."""
    with collecting(quiet=True):
        lines = (line for line in read_lines(path) if line.strip())
        first = next((line for line in lines if not line.startswith("#")), "")
    if len(first.split("\t")) == COLUMNS:
        counts = Counter(triple for each in read_treebank(path) for triple in _clauses(each))
    else:
        counts = _read_rows(path)
    if not counts:
        raise InputError(
            f"{path} has no triple: give a treebank with nsubj and obj relations, or three words "
            "on each line"
        )
    return counts


def _clauses(sentence: Sentence) -> Iterator[Triple]:
    known = zip(sentence.lemmas, sentence.forms, strict=True)
    words = ["", *((form if lemma == "_" else lemma).lower() for lemma, form in known)]
    arcs = list(zip(words[1:], sentence.heads, sentence.relations, strict=True))
    subjects = {head: word for word, head, relation in arcs if relation == "nsubj" and head}
    for word, head, relation in arcs:
        if relation == "obj" and head in subjects and sentence.tags[head - 1] == "VERB":
            yield subjects[head], words[head], word


def _read_rows(path: Location) -> Counter[Triple]:
    holds = "three words, and perhaps a whole count from 1"
    table = Table(path, holds, _HEADINGS, (WEIGHT,), strict=True)
    counts: Counter[Triple] = Counter()
    for line, cells in table.rows():
        count = table.weight((line, cells)) if cells[3] else 1
        if count < 1 or count % 1:
            table.reject((line, cells))
        else:
            counts[cells[0], cells[1], cells[2]] += int(count)
    return counts
