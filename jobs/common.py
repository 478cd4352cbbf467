"""What the scripts share: arguments, an output folder, dictionaries, and running ``hnn-dist``."""

import argparse
import io
import json
import os
import platform
import shlex
import subprocess
import sys
import time
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

import numpy as np
import psutil
from matplotlib.figure import Figure
from scipy import sparse
from xopen import xopen

import hnn_dist
from hnn_dist import InputError

T = TypeVar("T")
Row = dict[str, Any]

PAPER_FLAGS = ("--mapping=procrustes", "--epsilon=1/30", "--balance=1", "--csls-k=10")


class Arguments(argparse.ArgumentParser):
    """A script's command line. It has ``--out``, and ``@FILE`` stands for the flags in a file."""

    def __init__(self, description: str | None) -> None:
        super().__init__(
            description=description,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            fromfile_prefix_chars="@",
            allow_abbrev=False,
        )
        self.add_argument("--out", type=Path, required=True, help="a new folder for the results")

    def convert_arg_line_to_args(self, arg_line: str) -> list[str]:
        return shlex.split(arg_line, comments=True)


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def labelled(text: str) -> tuple[str, Path]:
    """Parse ``LABEL=FILE``, such as ``en=en.vec``."""
    label, _, path = text.partition("=")
    if not (path and label.replace("-", "").replace("_", "").isalnum()):
        raise argparse.ArgumentTypeError("give a label and a file, as in en=en.vec")
    return label, Path(path)


def run_script(main: Callable[[], None]) -> None:
    """Call ``main``, and report bad input as ``hnn-dist`` does: in one line, with exit code 2."""
    try:
        main()
    except (InputError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)


class Output:
    """The folder ``arguments.out``, in which files are created but never replaced.

    It must be new, empty, or left unfinished by a run with the same arguments and ``inputs``.
    """

    def __init__(self, arguments: argparse.Namespace, inputs: Iterable[Path] = ()) -> None:
        self.folder: Path = arguments.out
        settings = {k: v for k, v in vars(arguments).items() if k not in ("out", "stop_after")}
        stamps = {str(path): (path.stat().st_size, path.stat().st_mtime_ns) for path in inputs}
        run = _json({"hnn_dist": hnn_dist.__version__, "arguments": settings, "inputs": stamps})
        self.folder.mkdir(parents=True, exist_ok=True)
        record = self.folder / "run.json"
        alone = list(self.folder.iterdir()) == [record]
        if alone and record.read_bytes().startswith(b'{\n  "hnn_dist": '):
            record.unlink()  # all that is left of a run that failed at its start
        if not any(self.folder.iterdir()):
            self.write(record.name, run)
        same_run = record.is_file() and record.read_bytes() == run.encode()
        if not same_run or (self.folder / "results.json").exists():
            raise InputError(f"{self.folder} is not empty: choose another --out, or move it away")

    def write(self, name: str, content: str | bytes) -> None:
        """Create a file, or raise ``FileExistsError`` if one with other content has its name."""
        path, data = self.folder / name, content.encode() if isinstance(content, str) else content
        if not (path.is_file() and path.read_bytes() == data):
            with path.open("xb") as file:
                file.write(data)

    def scratch(self) -> TemporaryDirectory[str]:
        """Return a temporary folder on the same disk."""
        return TemporaryDirectory(dir=self.folder)

    def resumed(self, name: str, compute: Callable[[], Any]) -> Any:
        """Return the JSON that an interrupted run saved as ``name``, or compute and save it."""
        path = self.folder / "runs" / f"{name}.json"
        if not path.exists():
            path.parent.mkdir(exist_ok=True)
            self.write(f"runs/{path.name}", _json(compute()))
        return json.loads(path.read_bytes())

    def save_figure(self, name: str, figure: Figure) -> None:
        figure.savefig(svg := io.BytesIO(), format="svg")
        self.write(f"{name}.svg", svg.getvalue())

    def finish(self, tables: Mapping[str, Sequence[Row]], **facts: Any) -> None:
        """Print the tables, and write ``tables.md`` and ``results.json``."""
        text = "\n".join(f"## {title}\n\n{_markdown(rows)}\n" for title, rows in tables.items())
        print(text)
        machine = {"platform": platform.platform(), "cores": os.cpu_count()}
        self.write("tables.md", text)
        self.write("results.json", _json({"tables": tables, "machine": machine, **facts}))


def command(*arguments: object, out: Path, code: Path | None = None) -> dict[str, Any]:
    """Run ``hnn-dist``, or that of the checkout ``code``, in a new process.

    Return its report, with the ``peak GB`` that it used and the ``wall s`` from start to exit.
    """
    line = [sys.executable, "-m", "hnn_dist", *map(str, arguments), "--out", str(out)]
    other = {"PYTHONPATH": str(code.absolute()), "PYTHONSAFEPATH": "1"} if code else {}
    peak, started = 0, time.perf_counter()
    with psutil.Popen(line, stdout=subprocess.DEVNULL, env=os.environ | other) as process:
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):  # it ended while it was being measured
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(each.memory_info().rss for each in family))
            time.sleep(0.1)
    if process.returncode:
        raise InputError(f"hnn-dist {arguments[0]} failed with exit code {process.returncode}")
    measured = {"peak GB": peak / 1e9, "wall s": time.perf_counter() - started}
    return json.loads((out / "report.json").read_bytes()) | measured


def timed(work: Callable[[], T], repeats: int = 1) -> tuple[float, T]:
    """Return the shortest wall time of ``work``, and its last result."""
    best = float("inf")
    for _ in range(repeats):
        started = time.perf_counter()
        result = work()
        best = min(best, time.perf_counter() - started)
    return best, result


def unit(rows: np.ndarray) -> np.ndarray:
    """Scale rows to length 1. A row of zeros stays."""
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    return rows / np.where(lengths > 0, lengths, 1)


def mapped_vectors(model: hnn_dist.Model) -> tuple[np.ndarray, np.ndarray]:
    """Return a model's sources and targets in their shared space: unit rows, without the bias."""
    return unit(model.query_vectors()[:, :-1]), unit(model.index_vectors()[:, :-1])


def read_lines(path: Path) -> Iterator[str]:
    """Yield the lines of a UTF-8 file, which may be compressed."""
    try:
        with xopen(path, "rt", encoding="utf-8-sig", threads=0) as file:
            yield from (line.rstrip("\n") for line in file)
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8: convert it, for example with iconv") from None


def read_dictionary(path: Path) -> list[tuple[str, str]]:
    """Read a dictionary in MUSE's format: a word and a translation on each line."""
    pairs = []
    for number, line in enumerate(read_lines(path), 1):
        match line.split("\t") if "\t" in line else line.split():
            case source, target:
                pairs.append((source, target))
            case _ if line.strip():
                raise InputError(f"{path}, line {number}: give a word and one translation")
    return pairs


def word_finder(words: Sequence[str]) -> Callable[[str], int | None]:
    """Return a function that gives a word's first row: as written, or else in any case."""

    def folded(word: str) -> str:
        return unicodedata.normalize("NFC", word).lower()

    exact = {word: row for row, word in reversed(list(enumerate(words)))}
    loose = {folded(word): row for row, word in reversed(list(enumerate(words)))}
    return lambda word: exact[word] if word in exact else loose.get(folded(word))


def dictionary_rows(path: Path, sources: Sequence[str], targets: Sequence[str]) -> np.ndarray:
    """Return a dictionary's distinct pairs as (p, 2) rows. A word that is not there has row -1."""
    source_row, target_row = word_finder(sources), word_finder(targets)
    found = dict.fromkeys((source_row(a), target_row(b)) for a, b in read_dictionary(path))
    rows = np.array([[-1 if row is None else row for row in pair] for pair in found])
    if not len(rows) or not len(known(rows)):
        raise InputError(f"{path} has no pair of known words: check the languages and their order")
    return rows


def known(pairs: np.ndarray) -> np.ndarray:
    """Keep the :func:`dictionary_rows` in which both words were found."""
    return pairs[(pairs >= 0).all(axis=1)]


def dictionary_matrix(
    words: Mapping[str, Sequence[str]], dictionaries: Iterable[tuple[str, Path]]
) -> sparse.csr_array:
    """Return TI-LSA's ``D`` over the stacked vocabularies, from files labelled ``LANG-LANG``.

    A pair links both ways, and each word's links into one language add up to 1.
    """
    links = {(a, b): sparse.csr_array((len(words[a]), len(words[b]))) for a in words for b in words}
    languages = {f"{a}-{b}": (a, b) for a, b in links}
    for label, path in dictionaries:
        if label not in languages:
            raise InputError(f"--dictionary {label} must join two of {', '.join(words)}")
        a, b = languages[label]
        pairs = known(dictionary_rows(path, words[a], words[b]))
        block = sparse.csr_array((np.ones(len(pairs)), tuple(pairs.T)), links[a, b].shape)
        links[a, b] += block
        links[b, a] += block.T
    for block in links.values():
        block.data /= np.repeat(block.sum(axis=1), np.diff(block.indptr))
    blocks = [[links[a, b] for b in words] for a in words]
    return sparse.block_array(blocks, format="csr", dtype=np.float32)


def _markdown(rows: Sequence[Row]) -> str:
    def cell(value: Any) -> str:
        if isinstance(value, float):
            return f"{value:.2f}" if abs(value) >= 1 else f"{value:.3g}"
        return "" if value is None else str(value)

    names = list(dict.fromkeys(name for row in rows for name in row))
    lines = [names, ["---"] * len(names), *([cell(row.get(n)) for n in names] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _json(value: Any) -> str:
    return json.dumps(
        value, indent=2, default=lambda v: v.tolist() if hasattr(v, "tolist") else str(v)
    )
