"""``hnn-dist bench embed``: the whole ``embed`` command on a million words of generated text."""

import json
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from hnn_dist.bench.results import PeakMemory, publish, require_writable
from hnn_dist.bench.synthetic.text import Topics
from hnn_dist.cli.commands import embed
from hnn_dist.cluster.settings import ClusterOptions
from hnn_dist.io.stored.store import open_hdf5
from hnn_dist.options import POSITIVE, Range, build, flatten, option

_LANGUAGES = ("a", "b")
_WORDS_A_TOPIC = 250
_ENOUGH = Range("100 or more", lambda value: value >= 100)


@dataclass(frozen=True, kw_only=True)
class Options:
    """Generate text in two languages, embed it, and report the time and the peak memory.

    The dictionary covers the more frequent half of the words. At the default size the files take
    5 GB under --out while the run lasts.

    Example:
      hnn-dist bench embed --words 1000000 --rank 100 --out results
    """

    out: Path = option(help="Where embed.json is written.", metavar="DIR")
    words: int = option(1_000_000, within=_ENOUGH, help="Words in both languages together.")
    tokens_a_word: int = option(30, within=POSITIVE, help="The length of the text.")
    rank: int = option(100, within=POSITIVE, help="Dimensions of the embedding.")
    cluster: ClusterOptions


def run(options: Options) -> None:
    require_writable(options, "embed")
    options.out.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=options.out) as name:
        folder = Path(name)
        values = _write_inputs(folder, options) | flatten(options.cluster)
        values |= {"rank": options.rank, "min_count": 1, "out": folder / "run"}
        with PeakMemory() as peak:
            embed.run(build(embed.Options, values))
        report = json.loads((folder / "run" / "report.json").read_text())
        with open_hdf5(folder / "run" / "model.h5") as model:
            spectrum = model["S"][:]
    names = ("nonzeros", "rank", "products", "max_residual", "converged")
    row = {"words": report["shape"][0]} | {name: report[name] for name in names}
    row |= {"first / last value": spectrum[0] / spectrum[-1], "peak GB": peak.bytes / 1e9}
    tables = {"TI-LSA of generated text": [row], "Seconds": [report["seconds"]]}
    publish(options.out, "embed", tables, spectrum=spectrum, cluster=report["hardware"]["cluster"])


def _write_inputs(folder: Path, options: Options) -> dict[str, object]:
    words = options.words // len(_LANGUAGES)
    model = Topics(words, topics=max(words // _WORDS_A_TOPIC, 2 * options.rank))
    for number, language in enumerate(_LANGUAGES):
        with (folder / f"{language}.txt").open("w") as file:
            file.writelines(model.text(number, options.tokens_a_word * words))
    sides = (model.spellings(number)[: words // 2] for number in (0, 1))
    (folder / "pairs.txt").write_bytes(
        b"".join(b"%b %b\n" % pair for pair in zip(*sides, strict=True))
    )
    return {
        "corpus": [f"{language}={folder / language}.txt" for language in _LANGUAGES],
        "dictionary": f"{'-'.join(_LANGUAGES)}={folder / 'pairs.txt'}",
    }
