"""What the commands on a space share: the choice of two languages, and the files of vectors."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from hnn_dist.cluster.settings import ClusterOptions
from hnn_dist.errors import InputError
from hnn_dist.io.stored.model_file import FILE_NAME, SavedModel
from hnn_dist.options import option

if TYPE_CHECKING:  # a look-up in a retrieval model should not pay for SciPy
    from hnn_dist.cli.commands.job import Job
    from hnn_dist.embedding.result import Embedding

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
    ) -> SavedModel:
        """Return the model of the two languages. ``words`` help to choose the source."""
        from hnn_dist.embedding.pairs import direction
        from hnn_dist.embedding.result import pair_model

        source, target = direction(space.words, self.from_, self.to, words)
        if len(space.words) > 1 and not (self.from_ and self.to):
            log.info("from %s to %s; --from and --to choose others", source, target)
        return pair_model(space, source, target, self.approximate, cluster)


def vector_files(languages: Iterable[str]) -> list[str]:
    return [f"{language}.vec" for language in languages]


def write_space(job: "Job", space: "Embedding") -> None:
    """Write ``model.h5`` and ``LANG.vec`` for a space of ready vectors."""
    from hnn_dist.embedding.result import save_embedding

    with job.stage("write"):
        save_embedding(job.output(FILE_NAME), space, space.report)
        write_vectors(job, space)


def write_vectors(job: "Job", space: "Embedding") -> None:
    """Write ``LANG.vec`` for each language."""
    from hnn_dist.embedding.result import rows_of
    from hnn_dist.io.tables.exports import on_one_line
    from hnn_dist.io.vectors.load import write_vec

    for language, words in space.words.items():
        write_vec(job.output(f"{language}.vec"), on_one_line(words), rows_of(space, language))
