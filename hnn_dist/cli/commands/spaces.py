"""What the commands on a space share: the choice of two languages, and the files of vectors."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from hnn_dist.cluster.settings import ClusterOptions
from hnn_dist.errors import InputError
from hnn_dist.io.corpus import Labelled
from hnn_dist.io.stored.model_file import FILE_NAME
from hnn_dist.locations import Location
from hnn_dist.options import flatten, option
from hnn_dist.retrieval.model import Model

if TYPE_CHECKING:  # a look-up in a retrieval model does not import SciPy
    from hnn_dist.cli.commands.job import Job
    from hnn_dist.embedding.space import Embedding

log = logging.getLogger("hnn_dist")


@dataclass(frozen=True, kw_only=True)
class PairOptions:
    """Two languages of a space."""

    from_: str | None = option(
        None, metavar="LANG", help="In a space, the source language. Default: the first that fits."
    )
    to: str | None = option(
        None, metavar="LANG", help="In a space, the target language. Default: the first other one."
    )
    approximate: bool = option(False, help="In a very large space, solve HNN approximately.")

    def require_unused(self, path: object) -> None:
        if self != PairOptions():
            raise InputError(
                f"{path} is a retrieval model, whose two sides are fixed: --from, --to and "
                "--approximate are for the folders of `embed` and `align`"
            )

    def model(
        self, space: "Embedding", cluster: ClusterOptions, words: Sequence[str] = ()
    ) -> Model:
        """Return the model of the two languages. ``words`` help to choose the source."""
        from hnn_dist.embedding.pairs import direction

        source, target = direction(space.words, self.from_, self.to, words)
        if len(space.words) > 1 and not (self.from_ and self.to):
            log.info("from %s to %s; --from and --to choose others", source, target)
        return space.model(source, target, approximate=self.approximate, **flatten(cluster))


def vector_files(languages: Iterable[str]) -> list[str]:
    return [f"{language}.vec" for language in languages]


def write_vectors(job: "Job", space: "Embedding") -> None:
    """Write ``LANG.vec`` for each language."""
    space.save_vectors(job.output(FILE_NAME).parent)


def texts_by_label(given: Iterable[Labelled]) -> dict[str, list[tuple[Location, ...]]]:
    """Group the values of a repeated ``LABEL=FILE,FILE`` option, as the Python API takes them."""
    grouped: dict[str, list[tuple[Location, ...]]] = {}
    for each in given:
        grouped.setdefault(each.label, []).append(each.paths)
    return grouped


def files_by_label(given: Iterable[Labelled]) -> dict[str, list[Location]]:
    """Group the values of a repeated ``LABEL=FILE`` option."""
    return {label: [path for (path,) in some] for label, some in texts_by_label(given).items()}
