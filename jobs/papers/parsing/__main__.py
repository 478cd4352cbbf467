"""Table 1 of the TI-LSA paper: train a dependency parser in one language, and test it in another.

The word vectors are frozen. Treebanks are CoNLL-U, and their words and parts of speech are taken as
given. A control with no vectors always runs. An interrupted run keeps the parsers that it scored.

    python -m jobs.papers.parsing @configs/papers/tilsa-table1.args
"""

import argparse
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

import hnn_dist
from hnn_dist import InputError
from jobs.common import Arguments, Output, Row, positive, run_script, unit, word_finder
from jobs.papers.parsing.parser import Examples, Tokens, attachment_scores, parse, train
from jobs.papers.parsing.treebank import read_treebank

CONTROL = "no vectors"


def named_files(text: str) -> tuple[str, list[Path]]:
    """Parse ``[NAME=]FILE[,FILE]``."""
    name, _, files = text.rpartition("=")
    if len(paths := files.split(",")) > 2 or not all(paths):
        raise argparse.ArgumentTypeError("give one file, or two separated by a comma")
    return name or paths[0], list(map(Path, paths))


def token_vectors(path: Path, tokens: Tokens, treebank: Path) -> np.ndarray:
    """Return a row of zeros, and then a unit vector or zeros for each of ``tokens.spellings``."""
    words, vectors = hnn_dist.read_vectors(path)
    find = word_finder(words)
    table = np.zeros((len(tokens.spellings) + 1, vectors.shape[1]), np.float32)
    for place, form in enumerate(tokens.spellings, 1):
        # A form with spaces is looked up whole, with underscores, and else word by word.
        for parts in [form], [form.replace(" ", "_")], form.split(" "):
            if len(rows := [row for row in map(find, parts) if row is not None]) == len(parts):
                table[place] = unit(vectors[rows]).sum(axis=0)
                break
    if not table.any():
        raise InputError(f"{path} has a vector for no word of {treebank}: check the languages")
    return unit(table)


def main(argv: Sequence[str] | None = None) -> None:
    parser = Arguments(__doc__)
    add = parser.add_argument
    add("--train", type=Path, required=True, help="a treebank of the first language")
    add("--test", type=Path, action="append", required=True, help="treebanks of the second")
    add("--dev", type=Path, help="a treebank of the first language, scored as well")
    add("--vectors", type=named_files, action="append", default=[], metavar="[NAME=]FILE[,FILE]")
    add("--seeds", type=positive, default=3, help="parsers to train for each --vectors")
    add("--epochs", type=positive, default=4)
    args = parser.parse_args(argv)
    if len({CONTROL, *dict(args.vectors)}) <= len(args.vectors):
        parser.error("give each --vectors a name of its own")
    paths = [args.train, *args.test, *filter(None, [args.dev])]
    examples = Examples(read_treebank(args.train))
    if not len(examples.actions):
        raise InputError(f"{args.train} has no projective tree with one root: train on another")
    tests = [Tokens(read_treebank(path), examples.tokens.sentences) for path in paths[1:]]
    treebanks = [examples.tokens, *tests]
    vectors = {CONTROL: [np.zeros((len(each.spellings) + 1, 0), np.float32) for each in treebanks]}
    for name, files in args.vectors:
        sides = [files[0], *[files[-1]] * len(args.test), files[0]]
        vectors[name] = list(map(token_vectors, sides, treebanks, paths))
        if len({table.shape[1] for table in vectors[name]}) > 1:
            raise InputError(f"the files of {name} differ in dimension: they must share one space")
    out = Output(args, paths + [path for _, files in args.vectors for path in files])

    def score(name: str, seed: int) -> list[tuple[float, float]]:
        weights = train(examples, vectors[name][0], epochs=args.epochs, seed=seed)
        pairs = zip(tests, vectors[name][1:], strict=True)
        return [attachment_scores(test.sentences, parse(weights, test, v)) for test, v in pairs]

    def run(name: str, seed: int) -> list[tuple[float, float]]:
        return out.resumed(f"{list(vectors).index(name)}-{seed}", partial(score, name, seed))

    with threadpool_limits(1), ThreadPoolExecutor(os.cpu_count()) as pool:
        runs = list(pool.map(lambda job: run(*job), product(vectors, range(args.seeds))))
    scores = np.reshape(runs, (len(vectors), args.seeds, len(tests), 2))
    tables: dict[str, list[Row]] = {}
    for i, (path, test) in enumerate(zip(paths[1:], tests, strict=True)):
        rows = tables[f"{path}, mean of {args.seeds} seeds"] = []
        for name, by_seed in zip(vectors, scores[:, :, i], strict=True):
            row: Row = {"Vectors": name, "LAS": by_seed[:, 0].mean(), "UAS": by_seed[:, 1].mean()}
            if args.seeds > 1:
                row["LAS, deviation"], row["UAS, deviation"] = by_seed.std(axis=0, ddof=1)
            covered = vectors[name][i + 1][test.words[test.words > 0]].any(axis=1)
            rows.append(row | {"Words with a vector, %": 100 * covered.mean()})
    trained_on = len(np.unique(examples.sentences))  # only projective trees with one root
    out.finish(tables, trees=len(examples.tokens.sentences), trees_trained_on=trained_on)


if __name__ == "__main__":
    run_script(main)
