"""``hnn-dist generate``: synthetic input of any size for ``translate``."""

from dataclasses import dataclass

from hnn_dist.bench.synthetic import Languages
from hnn_dist.cli.commands.job import Job
from hnn_dist.io.stored.store import create_store
from hnn_dist.locations import Location
from hnn_dist.options import NON_NEGATIVE, POSITIVE, Range, option

FILES = "source.h5", "target.h5", "train.txt", "test.txt"
SEED_PAIRS = 5000
TEST_PAIRS = 20_000


@dataclass(frozen=True, kw_only=True)
class Options:
    """Write source.h5, target.h5, train.txt and test.txt: two synthetic languages.

    They have clusters, hubs and words with no translation, as real vectors do.

    Example:
      hnn-dist generate --words 1000000 --out million
    """

    words: int = option(within=Range("at least 100", lambda n: n >= 100), help="Words a side.")
    out: Location = option(metavar="DIR", help="The folder for the files.")
    dimension: int = option(300, within=POSITIVE, help="Length of a vector.")
    seed: int = option(0, within=NON_NEGATIVE, help="The same seed gives the same languages.")


def run(options: Options) -> None:
    languages = Languages(options.words, options.dimension, options.seed)
    with Job("generate", options, *FILES) as job, job.stage("write"):
        for language, name in enumerate(("source", "target")):
            with create_store(job.output(f"{name}.h5")) as store:
                start = 0
                for band in languages.bands(language):
                    store.append([f"{name[0]}{i}" for i in range(start, start + len(band))], band)
                    start += len(band)
        pairs = languages.pairs()
        seeds = min(SEED_PAIRS, len(pairs) // 3)
        step = max((len(pairs) - seeds) // TEST_PAIRS, 1)
        for name, chosen in (("train", pairs[:seeds]), ("test", pairs[seeds::step])):
            text = "".join(f"s{i} t{j}\n" for i, j in chosen.tolist())
            job.output(f"{name}.txt").write_text(text, encoding="utf-8")
        report = job.finish({"translations": len(pairs)})
    print(f"wrote {', '.join(report['files'])} to {options.out}")
