"""``fold`` and ``encode``, which apply a space to new text, and the files of a space."""

from collections.abc import Iterable
from dataclasses import dataclass

from hnn_dist.cli.commands.job import Job, print_results
from hnn_dist.cluster.context import CallContext
from hnn_dist.cluster.settings import ClusterOptions
from hnn_dist.embedding.settings import CountingOptions
from hnn_dist.errors import InputError
from hnn_dist.io.corpus import Labelled, parse_file
from hnn_dist.io.stored import model_file
from hnn_dist.io.stored.folder import open_folder
from hnn_dist.io.stored.guard import Guard
from hnn_dist.loading import load_space
from hnn_dist.locations import Location
from hnn_dist.options import POSITIVE, flatten, inputs_of, option


@dataclass(frozen=True, kw_only=True)
class FoldCommand:
    """Fold the new words of new text into SPACE, the output folder of `embed` or `align`.

    Each gets a vector from the known words around it. Nothing is decomposed again, and no other
    vector changes.

    Example:
      hnn-dist fold space --corpus en=news.txt --out larger
    """

    space: Location = option(positional=True, help="An output folder, or its model file.")
    corpus: tuple[Labelled, ...] = option(
        parse=parse_file, metavar="LANG=FILE", help="Text, as for `embed`. Repeat for each file."
    )
    out: Location = option(metavar="DIR", help="The folder for LANG.vec and model.h5.")
    min_count: int = option(
        CountingOptions.min_count, within=POSITIVE, help="Leave out words that occur fewer times."
    )
    cluster: ClusterOptions

    def run(self) -> None:
        with Job("fold", self, model_file.FILE_NAME, updates=self.space) as job:
            with job.stage("load"):
                space = load_space(self.space)
            job.will_write(vector_files(space.words))
            larger = space.fold_in(
                files_by_label(self.corpus),
                min_count=self.min_count,
                context=job,
                **flatten(self.cluster),
            )
            with job.stage("write"):
                larger.save(job.output(model_file.FILE_NAME))
                larger.save_vectors(job.staged)
            sizes = {
                name: {"words": len(words), "added": len(words) - len(space.words[name])}
                for name, words in larger.words.items()
            }
            report = job.finish({"languages": sizes})
        lines = (f"{name}: {n['words']:,} words, {n['added']:,} new" for name, n in sizes.items())
        print_results(report, "\n".join(lines))


@dataclass(frozen=True, kw_only=True)
class EncodeCommand:
    """Turn each line of TEXT into a vector of SPACE, the output folder of `embed` or `align`.

    Row i of the result is a weighted mean of the words of line i, of length 1, or zero if none of
    them is known. Lines of all the space's languages can be matched by `translate --aligned`.

    Example:
      hnn-dist encode space --language en sentences.txt --out en.npy
    """

    space: Location = option(positional=True, help="An output folder, or its model file.")
    text: Location = option(positional=True, help="Lines of text, JSON Lines or Parquet.")
    language: str | None = option(
        None, metavar="LANG", help="The language of TEXT. Needed if the space has several."
    )
    out: Location = option(metavar="FILE.npy", help="The array of vectors, float32.")
    cluster: ClusterOptions

    def __post_init__(self) -> None:
        if self.out.suffix != ".npy" or self.out.is_dir():
            raise InputError(f"--out must name a file that ends in .npy, not {self.out}")

    def run(self) -> None:
        space = load_space(self.space)
        if not self.language and len(space.words) > 1:
            raise InputError(f"--language is required: use one of {', '.join(space.words)}")
        language = self.language or next(iter(space.words))
        name = self.out.name
        guard = Guard(self.out.parent, "encode", inputs_of(self), record=f".{name}.json")
        with open_folder(guard) as folder, CallContext("encode", self) as context:
            guard.require([name])
            count, width = space.encode(
                self.text,
                language,
                out=folder.staged / name,
                context=context,
                **flatten(self.cluster),
            ).shape
            if not count:
                raise InputError(f"{self.text} is empty: it needs a sentence on each line")
            folder.publish({})
        print(f"wrote {count:,} vectors of {width} dimensions to {self.out}")


def vector_files(languages: Iterable[str]) -> list[str]:
    return [f"{language}.vec" for language in languages]


def texts_by_label(given: Iterable[Labelled]) -> dict[str, list[tuple[Location, ...]]]:
    """Group the values of a repeated ``LABEL=FILE,FILE`` option, as the Python API takes them."""
    grouped: dict[str, list[tuple[Location, ...]]] = {}
    for each in given:
        grouped.setdefault(each.label, []).append(each.paths)
    return grouped


def files_by_label(given: Iterable[Labelled]) -> dict[str, list[Location]]:
    """Group the values of a repeated ``LABEL=FILE`` option."""
    return {label: [path for (path,) in some] for label, some in texts_by_label(given).items()}
