"""Generate text in two languages, embed it, and report the time and the peak memory.

The dictionary covers the more frequent half of the words. At the default size the files take 5 GB
while the run lasts. Any flag that is not listed here, such as --workers, goes to `hnn-dist embed`.

    python -m jobs.benchmarks.embed --words 1000000 --rank 100 --out runs/embed-million
"""

from collections.abc import Sequence
from pathlib import Path

from jobs.benchmarks.text import Topics
from jobs.common import Arguments, Output, command, positive, run_script


def main(argv: Sequence[str] | None = None) -> None:
    parser = Arguments(__doc__)
    parser.add_argument("--words", type=positive, default=1_000_000, help="in both languages")
    parser.add_argument("--tokens-a-word", type=positive, default=30, help="the text's length")
    parser.add_argument("--rank", type=positive, default=100)
    args, flags = parser.parse_known_args(argv)
    args.flags = list(flags)
    if args.words < 100:
        parser.error("--words must be at least 100")
    out, words = Output(args), args.words // 2
    model = Topics(words, topics=max(words // 250, 2 * args.rank))
    with out.scratch() as name:
        folder = Path(name)
        for number, language in enumerate("ab"):
            with (folder / language).open("w") as file:
                file.writelines(model.text(number, args.tokens_a_word * words))
            flags.append(f"--corpus={language}={folder / language}")
        pairs = zip(*(model.spellings(number)[: words // 2] for number in (0, 1)), strict=True)
        (folder / "pairs").write_bytes(b"".join(b"%b %b\n" % pair for pair in pairs))
        flags += [f"--dictionary=a-b={folder / 'pairs'}", f"--rank={args.rank}", "--min-count=1"]
        report = command("embed", *flags, out=folder / "run")
    names = "nonzeros", "rank", "products", "max_residual", "converged", "peak GB"
    row = {"words": report["shape"][0]} | {name: report[name] for name in names}
    out.finish({"TI-LSA of generated text": [row], "Seconds": [report["seconds"]]})


if __name__ == "__main__":
    run_script(main)
