"""Compare `hnn-dist embed` with gensim's fastText followed by `hnn-dist translate`.

Both get the same two corpora and seed dictionary. Each is scored on the test dictionary, by CSLS in
its shared space, and on word similarity in the first language. Times are processor seconds.
--keep names a folder for fastText's vectors and their training time, which a later run reuses.

    python -m jobs.benchmarks.fasttext en=en.txt es=es.txt --train seed.txt --test test.txt \\
        --similarity wordsim/EN-*.txt --keep runs/fasttext-vectors --out runs/fasttext
"""

import hashlib
import json
import os
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from scipy.stats import spearmanr

import hnn_dist
from jobs.common import (
    Arguments,
    Output,
    Row,
    command,
    dictionary_rows,
    known,
    labelled,
    mapped_vectors,
    positive,
    read_lines,
    run_script,
    unit,
    word_finder,
)

_TOKEN = re.compile(r"[^\W_]+")


@contextmanager
def processor_time(row: Row) -> Iterator[None]:
    """Add the processor seconds of this process and its children to ``row``."""
    before = sum(os.times()[:4])
    yield
    row["processor seconds"] = row.get("processor seconds", 0.0) + sum(os.times()[:4]) - before


def fasttext_vectors(corpus: Path, rank: int, folder: Path) -> tuple[Path, float]:
    """Return a file of skip-gram vectors with n-grams, and the processor seconds of training.

    The tokens, the window and the least count are those of ``embed``. The rest is fastText's own
    default. Tokenising and writing are not timed.
    """
    settings = {"vector_size": rank, "sg": 1, "alpha": 0.05, "sample": 1e-4, "epochs": 5}
    with corpus.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256")
    digest.update(json.dumps([settings, version("gensim")]).encode())
    vectors = folder / f"{corpus.name}.{digest.hexdigest()[:12]}.vec"
    if not (record := vectors.with_suffix(".json")).exists():
        from gensim.models import FastText

        with TemporaryDirectory(dir=folder) as name:
            with (tokens := Path(name, "tokens")).open("w", encoding="utf-8") as text:
                lines = (" ".join(_TOKEN.findall(line.lower())) for line in read_lines(corpus))
                text.writelines(f"{line}\n" for line in lines)
            started = time.process_time()
            model = FastText(corpus_file=str(tokens), workers=os.cpu_count(), **settings)
            seconds = time.process_time() - started
        model.wv.save_word2vec_format(str(vectors))
        record.write_text(json.dumps(settings | {"processor seconds": seconds}))
    return vectors, json.loads(record.read_text())["processor seconds"]


def precision(
    words: Sequence[list[str]], vectors: Sequence[np.ndarray], train: Path, test: Path
) -> Row:
    """Return P@1 by CSLS on the test words outside the seed, and on those spelt differently."""
    gold = known(dictionary_rows(test, *words))
    gold = gold[~np.isin(gold[:, 0], dictionary_rows(train, *words)[:, 0])]
    found = hnn_dist.fit(*vectors, aligned=True, method="csls", csls_k=10).search(k=1).indices
    alike = [i for i, j in gold.tolist() if words[0][i] == words[1][j]]
    unlike = gold[~np.isin(gold[:, 0], alike)]
    return {
        "test words": len(np.unique(gold[:, 0])),
        "P@1": hnn_dist.precision_at_k(found, gold),
        "P@1, spelt differently": hnn_dist.precision_at_k(found, unlike) if len(unlike) else None,
    }


def similarity(words: list[str], vectors: np.ndarray, sets: Sequence[Path]) -> float | None:
    """Return the mean of Spearman's correlations, over the pairs that have vectors."""
    find, rows, scores = word_finder(words), unit(vectors), []
    for path in sets:
        entries = [(find(a), find(b), rating) for a, b, rating in map(str.split, read_lines(path))]
        pairs = [(rows[i] @ rows[j], float(r)) for i, j, r in entries if None not in (i, j)]
        scores.append(spearmanr(pairs).statistic)
    return float(np.mean(scores)) if scores else None


def main(argv: Sequence[str] | None = None) -> None:
    parser = Arguments(__doc__)
    add = parser.add_argument
    add("corpora", type=labelled, nargs=2, metavar="LANG=FILE")
    add("--train", type=Path, required=True, help="the seed dictionary")
    add("--test", type=Path, required=True, help="the test dictionary")
    add("--similarity", type=Path, nargs="*", default=[], help="files of two words and a rating")
    add("--rank", type=positive, default=300)
    add("--keep", type=Path, help="a folder in which fastText's vectors are kept and found")
    args = parser.parse_args(argv)
    if not find_spec("gensim"):
        parser.error("this needs gensim: pip install gensim")
    (a, _), (b, _) = args.corpora
    out = Output(args, [args.train, args.test, *(path for _, path in args.corpora)])
    with out.scratch() as name:
        folder = Path(name)
        ours: Row = {"method": "hnn-dist embed"}
        flags = [f"--corpus={language}={path}" for language, path in args.corpora]
        flags += [f"--dictionary={a}-{b}={args.train}", f"--rank={args.rank}"]
        with processor_time(ours):
            command("embed", *flags, out=folder / "space")
        space = hnn_dist.load(folder / "space")
        words, vectors = [space.words[a], space.words[b]], [space.vectors(a), space.vectors(b)]
        ours |= precision(words, vectors, args.train, args.test)
        ours["similarity"] = similarity(words[0], vectors[0], args.similarity)

        (kept := args.keep or folder).mkdir(parents=True, exist_ok=True)
        trained = [fasttext_vectors(path, args.rank, kept) for _, path in args.corpora]
        files, seconds = zip(*trained, strict=True)
        theirs: Row = {"method": "fastText, then translate", "processor seconds": sum(seconds)}
        with processor_time(theirs):
            flags = [f"--train={args.train}", f"--cache={folder}/cache"]
            command("translate", *files, *flags, out=folder / "mapped")
        model = hnn_dist.load(folder / "mapped")
        words = [list(model.source_words), list(model.target_words)]
        theirs |= precision(words, mapped_vectors(model), args.train, args.test)
        theirs["similarity"] = similarity(*hnn_dist.read_vectors(files[0]), args.similarity)
    out.finish({f"{a}-{b} from text": [ours, theirs]}, gensim=version("gensim"))


if __name__ == "__main__":
    run_script(main)
