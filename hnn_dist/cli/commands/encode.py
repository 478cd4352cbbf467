"""``hnn-dist encode``: a vector for each line of a text, in a space of words."""

from dataclasses import dataclass

from hnn_dist.cluster.context import CallContext
from hnn_dist.cluster.settings import ClusterOptions
from hnn_dist.errors import InputError
from hnn_dist.io.stored.folder import open_folder
from hnn_dist.io.stored.guard import Guard
from hnn_dist.loading import load_space
from hnn_dist.locations import Location
from hnn_dist.options import flatten, inputs_of, option


@dataclass(frozen=True, kw_only=True)
class Options:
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


def run(options: Options) -> None:
    space = load_space(options.space)
    if not options.language and len(space.words) > 1:
        raise InputError(f"--language is required: use one of {', '.join(space.words)}")
    language = options.language or next(iter(space.words))
    name = options.out.name
    guard = Guard(options.out.parent, "encode", inputs_of(options), record=f".{name}.json")
    with open_folder(guard) as folder, CallContext("encode", options) as context:
        guard.require([name])
        count, width = space.encode(
            options.text,
            language,
            out=folder.staged / name,
            context=context,
            **flatten(options.cluster),
        ).shape
        if not count:
            raise InputError(f"{options.text} is empty: it needs a sentence on each line")
        folder.publish({})
    print(f"wrote {count:,} vectors of {width} dimensions to {options.out}")
