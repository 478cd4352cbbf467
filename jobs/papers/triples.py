"""Section 5 of the TI-LSA paper: embed subjects, verbs and objects by one tensor decomposition.

It writes ROLE.LANG.vec and core.npy. A second decomposition hides some verbs of the last language
from the dictionary, and the tables say how well they are then translated into the first.

    python -m jobs.papers.triples @configs/papers/tilsa-triples.args
"""

import io
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from scipy import sparse
from threadpoolctl import threadpool_limits

import hnn_dist
from hnn_dist import InputError
from jobs.common import (
    Arguments,
    Output,
    Row,
    dictionary_matrix,
    labelled,
    positive,
    read_lines,
    run_script,
    unit,
)
from jobs.papers.parsing.treebank import COLUMNS, Sentence, read_treebank

ROLES = ("subject", "verb", "object")
Triple = tuple[str, ...]


def read_triples(path: Path) -> Counter[Triple]:
    """Count the triples of a treebank, or of lines of three words and perhaps a count."""
    lines = [(n, line) for n, line in enumerate(read_lines(path), 1) if line.strip()]
    lines = [(n, line) for n, line in lines if not line.startswith("#")]
    counts: Counter[Triple] = Counter()
    if lines and len(lines[0][1].split("\t")) == COLUMNS:
        counts.update(triple for each in read_treebank(path) for triple in clauses(each))
    else:
        for number, line in lines:
            cells = line.split("\t") if "\t" in line else line.split()
            count = cells[3] if len(cells) == 4 else "1"
            if len(cells) not in (3, 4) or not count.isdecimal() or not int(count):
                raise InputError(f"{path}, line {number}: give three words, and perhaps a count")
            counts[tuple(cells[:3])] += int(count)
    if not counts:
        raise InputError(f"{path} has no triple: a treebank needs nsubj and obj relations")
    return counts


def clauses(sentence: Sentence) -> Iterator[Triple]:
    """Yield the lower-case lemmas of each subject, verb and object."""
    known = zip(sentence.lemmas, sentence.forms, strict=True)
    words = ["", *((form if lemma == "_" else lemma).lower() for lemma, form in known)]
    arcs = list(zip(words[1:], sentence.heads, sentence.relations, strict=True))
    subjects = {head: word for word, head, relation in arcs if relation == "nsubj" and head}
    for word, head, relation in arcs:
        if relation == "obj" and head in subjects and sentence.tags[head - 1] == "VERB":
            yield subjects[head], words[head], word


class Mode:
    """One axis of the tensor: each language's words in one role, most frequent first.

    ``indices`` has each triple's index on the axis, and ``triples`` the number of distinct triples
    at each index. ``rows`` has each language's indices.
    """

    def __init__(self, counts: dict[str, Counter[Triple]], role: int) -> None:
        ranked = {n: Counter(t[role] for t in each).most_common() for n, each in counts.items()}
        self.words = {name: [word for word, _ in each] for name, each in ranked.items()}
        self.triples = np.array([count for each in ranked.values() for _, count in each])
        labels = [(name, word) for name, words in self.words.items() for word in words]
        index = {label: i for i, label in enumerate(labels)}
        self.indices = [index[name, triple[role]] for name in counts for triple in counts[name]]
        self.rows = {n: np.array([index[n, w] for w in words]) for n, words in self.words.items()}


def main(argv: Sequence[str] | None = None) -> None:
    parser = Arguments(__doc__)
    add = parser.add_argument
    add("--triples", type=labelled, action="append", required=True, metavar="LANG=FILE")
    add("--dictionary", type=labelled, action="append", required=True, metavar="LANG-LANG=FILE")
    add("--rank", type=positive, default=30, help="dimensions of each of the three embeddings")
    add("--seed", type=int, default=0, help="of Lanczos's random start")
    args = parser.parse_args(argv)
    counts: dict[str, Counter[Triple]] = {name: Counter() for name, _ in args.triples}
    for name, path in args.triples:
        counts[name].update(read_triples(path))
    modes = [Mode(counts, role) for role in range(3)]
    maps = [dictionary_matrix(mode.words, args.dictionary) for mode in modes]
    shape, verbs = [len(mode.triples) for mode in modes], modes[1]
    if args.rank > min(shape):
        raise InputError(f"--rank must be at most {min(shape)}, the words of the smallest role")
    out = Output(args, (path for _, path in args.triples + args.dictionary))
    indices = np.column_stack([mode.indices for mode in modes])
    values = np.log1p([count for each in counts.values() for count in each.values()])

    def decompose(verb_map: sparse.csr_array) -> hnn_dist.Tucker:
        chosen = [maps[0], verb_map, maps[2]]
        with threadpool_limits(1):  # small products, which threads only slow
            return hnn_dist.decompose_tensor(
                indices, values, shape, chosen, rank=args.rank, seed=args.seed
            )

    model = decompose(maps[1])
    source, target = list(counts)[-1], next(iter(counts))
    sources, targets, names = verbs.rows[source], verbs.rows[target], verbs.words[target]
    gold = maps[1][sources][:, targets]

    def nearest(tucker: hnn_dist.Tucker, rows: np.ndarray) -> np.ndarray:
        vectors = unit(tucker.factors[1])
        return np.argsort(-vectors[sources[rows]] @ vectors[targets].T)[:, :10]

    def samples(tucker: hnn_dist.Tucker, rows: np.ndarray) -> list[Row]:
        return [
            {"Verb": verbs.words[source][row], "Nearest": ", ".join(names[j] for j in found[:5])}
            | {"Dictionary": ", ".join(names[j] for j in gold[[row]].indices)}
            for row, found in zip(rows[:12], nearest(tucker, rows[:12]), strict=True)
        ]

    tables: dict[str, list[Row]] = {
        "Distinct triples": [{name: len(each) for name, each in counts.items()}],
        "The commonest verbs": samples(model, np.arange(len(sources))),
    }
    # Hide every third verb that has a translation and at least four triples.
    hidden = np.flatnonzero((gold.sum(axis=1) > 0) & (verbs.triples[sources] >= 4))[1::3]
    if source != target and len(hidden):
        mask = sparse.diags_array(1.0 - np.isin(np.arange(shape[1]), sources[hidden]))
        held_out = decompose(mask @ maps[1] @ mask)
        found, pairs = nearest(held_out, hidden), np.column_stack(gold[hidden].nonzero())
        guesses = {"Nearest verbs": found, "Commonest verbs": np.indices(found.shape)[1]}
        tables["Hidden verbs"] = samples(held_out, hidden)
        tables["Precision on the hidden verbs"] = [
            {"Guess": name, "Verbs": len(hidden)}
            | {
                f"P@{k}": hnn_dist.precision_at_k(lists, pairs, min(k, len(names)))
                for k in (1, 5, 10)
            }
            for name, lists in guesses.items()
        ]
    write_model(out, model, modes)
    out.finish(tables, shape=shape, norms=model.norms, converged=model.converged)


def write_model(out: Output, model: hnn_dist.Tucker, modes: Sequence[Mode]) -> None:
    np.save(core := io.BytesIO(), model.core)
    out.write("core.npy", core.getvalue())
    for role, mode, factor in zip(ROLES, modes, model.factors, strict=True):
        for name, words in mode.words.items():
            lines = [f"{len(words)} {factor.shape[1]}\n"]
            for word, row in zip(words, factor[mode.rows[name]], strict=True):
                lines.append(f"{word.replace(' ', '_')} {' '.join(f'{v:.7g}' for v in row)}\n")
            out.write(f"{role}.{name}.vec", "".join(lines))


if __name__ == "__main__":
    run_script(main)
