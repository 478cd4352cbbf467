"""Build pairs of distant languages for the accuracy benchmark, with dictionaries made by people.

Vectors come from a spaCy model, and word pairs from FreeDict's dictd files. A pair S-T gets the
seed S-T.0-5000.txt, of the words among the first 5,000 of S. Its other words are dealt by a hash
to S-T.development.txt, on which methods are chosen, and to S-T.txt, the test.

It does not import hnn_dist, so it can run in an environment that holds only spaCy:

    apt-get download dict-freedict-eng-pol && dpkg -x dict-freedict-eng-pol_*.deb freedict
    micromamba create -y --no-deps -p pl -c conda-forge spacy-model-pl_core_news_md
    python jobs/benchmarks/hard_pairs.py --vectors en=data/vectors/en.vec.gz --model pl=pl \\
        --dictionary en-pl=freedict/usr/share/dictd/freedict-eng-pol.dict.dz --out data/hard
"""

import argparse
import gzip
import re
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

WORDS, SEED_ROWS = 20_000, 5000

_HEADWORD = re.compile(r"(\S.*?) /[^/]+/")
_SENSE = re.compile(r"\s*(\d+|[IVX]+)\.\s")
_REMARK = re.compile(r"<.*?>|\[.*?\]|\(.*?\)|\b(\d+|[IVX]+)\.")


def model_vectors(model: Path) -> tuple[list[str], np.ndarray]:
    """Return a spaCy model's most frequent words, lower-cased, each with a vector of its own."""
    import srsly
    from spacy.strings import StringStore

    vocab = next(model.rglob("vocab/vectors")).parent
    table, strings = np.load(vocab / "vectors"), StringStore().from_disk(vocab / "strings.json")
    seen, rows = set(), dict[str, int]()
    for key, row in srsly.read_msgpack(vocab / "key2row").items():  # most frequent first
        word = strings[key].lower()
        if row not in seen and word.split() == [word] and table[row].any():
            rows.setdefault(word, row)
        seen.add(row)
    return list(rows)[:WORDS], table[list(rows.values())[:WORDS]]


def freedict_pairs(text: str) -> Iterator[tuple[str, str]]:
    """Yield the lower-cased pairs of single words in the text of a dictd file.

    Translations stand on an entry's first line and on its numbered ones. The rest are definitions,
    and phrases, which repeat the headword after a colon.
    """
    headword, first = "", False
    for line in filter(str.strip, text.splitlines()):
        if entry := _HEADWORD.match(line):
            headword, first = entry[1].lower(), True
            continue
        if (first or _SENSE.match(line)) and "(:" not in line and headword.isalpha():
            words = map(str.strip, re.split("[,;]", _REMARK.sub("", line).lower()))
            yield from ((headword, word) for word in words if word.isalpha())
        first = False


def part_of(word: str, row: int) -> str:
    """Return the suffix of the file that a source word's pairs go to."""
    if row < SEED_ROWS:
        return ".0-5000"
    return ".development" if zlib.crc32(word.encode()) % 2 else ""


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    for flag, form in (
        ("vectors", "LANG=FILE.gz"),
        ("model", "LANG=DIR"),
        ("dictionary", "S-T=FILE"),
    ):
        parser.add_argument(
            f"--{flag}", metavar=form, type=lambda s: s.split("=", 1), action="append", default=[]
        )
    parser.add_argument("--out", type=Path, required=True, help="a new folder for the data")
    args = parser.parse_args(argv)
    args.out.mkdir(parents=True)

    texts = {name: gzip.decompress(Path(path).read_bytes()).decode() for name, path in args.vectors}
    for name, model in args.model:
        words, table = model_vectors(Path(model))
        numbers = " %.2f" * table.shape[1] + "\n"
        lines = (word + numbers % tuple(row) for word, row in zip(words, table, strict=True))
        texts[name] = "{} {}\n".format(*table.shape) + "".join(lines)
    rows = {}
    for name, text in texts.items():
        (args.out / f"{name}.vec").write_text(text, encoding="utf-8")
        rows[name] = {line.partition(" ")[0]: i for i, line in enumerate(text.split("\n")[1:-1])}

    for pair, path in args.dictionary:
        sources = rows[pair.partition("-")[0]]
        found = dict.fromkeys(freedict_pairs(gzip.decompress(Path(path).read_bytes()).decode()))
        parts: dict[str, list[str]] = {}
        for word, translation in found:
            if word in sources:
                parts.setdefault(part_of(word, sources[word]), []).append(f"{word} {translation}\n")
        for part, entries in parts.items():
            (args.out / f"{pair}{part}.txt").write_text("".join(entries), encoding="utf-8")


if __name__ == "__main__":
    main()
