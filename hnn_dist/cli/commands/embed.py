"""The commands that make a space of several languages: ``embed``, ``align`` and ``baseline``."""

import logging
import warnings
from dataclasses import dataclass, field, fields
from itertools import combinations
from typing import Any, Literal

from hnn_dist import Embedding, align, baseline, decompose, embed
from hnn_dist.cli.commands.job import PAGE, Job, print_results
from hnn_dist.cli.commands.spaces import files_by_label, texts_by_label, vector_files
from hnn_dist.cluster.settings import ClusterOptions
from hnn_dist.data_warnings import warn_about_data
from hnn_dist.embedding.align import AlignOptions
from hnn_dist.embedding.dry_run import MatrixSize, describe, estimate_size
from hnn_dist.embedding.inputs import MatrixInputs, as_corpora, read_translations
from hnn_dist.embedding.settings import CountingOptions, EmbeddingOptions
from hnn_dist.errors import ConvergenceWarning, InputError
from hnn_dist.io.corpus import Labelled, parse_file, parse_files
from hnn_dist.io.stored import matrices, model_file
from hnn_dist.io.vectors.load import ReadOptions
from hnn_dist.loading import load_space
from hnn_dist.locations import Location
from hnn_dist.options import declared, flatten, option
from hnn_dist.report.spaces import embedding_page, precision_lines

log = logging.getLogger("hnn_dist")

_FOR_TEXT = {"dictionary", "parallel", "power", "grow", *(f.name for f in fields(CountingOptions))}
_FOR_MATRIX = {"word_map", "context_map"}


@dataclass(frozen=True, kw_only=True)
class EmbedCommand:
    """Embed the words of several languages in one space, and say how well it translates.

    Give a corpus for each language, and dictionaries or parallel text that link them; or give
    ready matrices. With no translation data, the languages are joined by their identical strings.

    Example:
      hnn-dist embed --corpus en=en.txt --corpus es=es.txt --dictionary en-es=pairs.txt --out run
      hnn-dist embed --matrix X.npz --word-map D1.npz --context-map D2.npz --rank 100 --out run
    """

    corpus: tuple[Labelled, ...] = option(
        (),
        parse=parse_file,
        metavar="LANG=FILE",
        help="Text with a sentence on each line, JSON Lines or Parquet. Repeat for each file.",
    )
    dictionary: tuple[Labelled, ...] = option(
        (),
        parse=parse_file,
        metavar="LANG-LANG=FILE",
        help="A word, its translation and perhaps a weight on each line. en-en gives paraphrases.",
    )
    parallel: tuple[Labelled, ...] = option(
        (),
        parse=parse_files,
        metavar="LANG-LANG=FILE,FILE[,LINKS]",
        help="Line-aligned text, in two files or one with a tab or ||| between the sides, and its "
        "Pharaoh alignments. Without them it is aligned here.",
    )
    matrix: Location | None = option(None, help="X as a SciPy .npz file, in place of corpora.")
    word_map: Location | None = option(None, help="D1, over the rows of --matrix, used as it is.")
    context_map: Location | None = option(None, help="D2, over its columns, used as it is.")
    out: Location = option(help="The folder for LANG.vec, model.h5 and report.json.")
    embedding: EmbeddingOptions
    cluster: ClusterOptions

    def __post_init__(self) -> None:
        if bool(self.corpus) == bool(self.matrix):
            raise InputError("give either --corpus LANG=FILE for each language, or --matrix")
        foreign = _FOR_TEXT if self.matrix else _FOR_MATRIX
        values = flatten(self)
        for each in declared(EmbedCommand):
            if each.name in foreign and values[each.name] and values[each.name] != each.default:
                needed = "--corpus" if self.matrix else "--matrix"
                raise InputError(f"{each.flag} works only with {needed}: leave it out")

    def run(self) -> None:
        with Job("embed", self, PAGE, model_file.FILE_NAME, *self._language_files()) as job:
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                embedding = self._embed(job)
            if not embedding.report["converged"]:
                warn_about_data(
                    "Lanczos stopped above --tol: raise --max-restarts or --tol",
                    f"largest residual {embedding.report['max_residual']:.2g}",
                )
            with job.stage("write"):
                _write_induced(job, embedding)
            report = job.finish(
                embedding.report, lambda report: embedding_page(report, embedding.decomposition)
            )
        print(_summary(report, self.out))

    def _embed(self, job: Job) -> Embedding:
        """Call the Python API, which writes ``model.h5`` and the ``.vec`` files."""
        common: dict[str, Any] = {"out": job.staged, "context": job}
        common |= flatten(self.cluster)
        if self.matrix:
            common |= flatten(self.embedding.svd)
            result = decompose(self.matrix, self.word_map, self.context_map, **common)
            return Embedding.from_decomposition({}, result)
        return embed(
            files_by_label(self.corpus),
            files_by_label(self.dictionary),
            parallel=texts_by_label(self.parallel),
            **flatten(self.embedding),
            **common,
        )

    def forecast(self) -> dict[str, Any]:
        """Describe the run, with no cluster. The inputs are checked, but no corpus is counted."""
        counting, svd = self.embedding.counting, self.embedding.svd
        maps = (self.word_map, self.context_map)
        given = self.corpus + self.dictionary + self.parallel
        files = [path for each in given for path in each.paths]
        missing = [str(path) for path in (*files, self.matrix, *maps) if path and not path.exists()]
        if missing:
            log.warning("%s does not exist, so there is nothing to plan from", missing[0])
            return {"missing": missing}
        if self.matrix:
            shape = MatrixInputs(self.matrix, *maps).checked_shape(svd.rank)
            size = MatrixSize(shape, matrices.count_entries(self.matrix), exact=True)
        else:
            corpora = files_by_label(self.corpus)
            as_corpora(corpora)
            linking = files_by_label(self.dictionary), texts_by_label(self.parallel)
            read_translations(list(corpora), *linking, counting)
            size = estimate_size(self.corpus, counting)
        return describe(size, self.embedding, self.cluster)

    def _language_files(self) -> list[str]:
        languages = dict.fromkeys(each.label for each in self.corpus)
        options = self.embedding.as_in_paper() if self.embedding.preset else self.embedding
        pairs = combinations(languages, 2) if options.grow else ()
        return [*vector_files(languages), *(f"{a}-{b}.induced.txt" for a, b in pairs)]


def _write_induced(job: Job, embedding: Embedding) -> None:
    for label, pairs in embedding.induced.items():
        with job.output(f"{label}.induced.txt").open("w", encoding="utf-8") as file:
            file.writelines(f"{source} {target}\n" for source, target in pairs)


def _summary(report: dict[str, Any], out: Location) -> str:
    lines = precision_lines(report)
    if not lines and any(len(group) > 1 for group in report.get("groups", ())):
        lines = ["Precision was not measured: no dictionary words were held out"]
    lines += [
        f"{name}: {each['words']:,} words; the dictionaries cover {each['coverage']['words']:.1f}% "
        f"of them and {each['coverage']['tokens']:.1f}% of their tokens"
        for name, each in report.get("languages", {}).items()
        if each["coverage"]["words"]
    ]
    rows, columns = report["shape"]
    lines += [
        f"Rank {report['rank']} of {rows:,} x {columns:,} with {report['nonzeros']:,} non-zeros: "
        f"largest residual {report['max_residual']:.1e} after {report['products']:,} products",
        f"Wrote {', '.join(report['files'])} to {out} in {report['seconds']['total']:.1f} s",
    ]
    return "\n".join(lines)


@dataclass(frozen=True, kw_only=True)
class _AlignFiles:
    vectors: tuple[Labelled, ...] = option(
        parse=parse_file, metavar="LANG=FILE", help="A language's vectors. Repeat for each."
    )
    dictionary: tuple[Labelled, ...] = option(
        (),
        parse=parse_file,
        metavar="LANG-LANG=FILE",
        help="A seed. Together they must connect the languages. With none, the words that are "
        "spelt as in the first language are the seeds.",
    )
    add_to: Location | None = option(
        None, metavar="SPACE", help="A space that the languages join. Its vectors do not change."
    )
    out: Location = option(metavar="DIR", help="The folder for LANG.vec and model.h5.")


@dataclass(frozen=True, kw_only=True)
class AlignCommand(AlignOptions, _AlignFiles):
    """Map the vectors of several languages into one space, in which any two can be matched.

    Example:
      hnn-dist align --vectors en=en.vec --vectors es=es.vec --dictionary en-es=seed.txt --out space
    """

    def __post_init__(self) -> None:
        if repeated := [n for n, files in files_by_label(self.vectors).items() if len(files) > 1]:
            raise InputError(f"{repeated[0]} is there twice: give each language's vectors once")

    def run(self) -> None:
        with Job("align", self, model_file.FILE_NAME, updates=self.add_to) as job:
            base = load_space(self.add_to) if self.add_to else None
            vectors = {each.label: each.paths[0] for each in self.vectors}
            job.will_write(vector_files([*(base.words if base else ()), *vectors]))
            space = align(
                vectors,
                files_by_label(self.dictionary),
                add_to=base,
                unsupervised=self.unsupervised,
                self_learning=self.self_learning,
                out=job.staged,
                context=job,
                **flatten(self.reading),
                **flatten(self.cluster),
            )
            sizes = {name: {"words": len(words)} for name, words in space.words.items()}
            facts = {key: space.report[key] for key in ("held_out", "links")}
            report = job.finish({"languages": sizes, **facts})
        counts = ", ".join(f"{name}: {n['words']:,} words" for name, n in sizes.items())
        print_results(report, "\n".join([*precision_lines(report), counts]))


@dataclass(frozen=True, kw_only=True)
class BaselineCommand:
    """Put ready vectors of two languages in one space, by CCA or by projection.

    cca is Faruqui and Dyer's method. projection is Guo et al.'s: the first language keeps its
    vectors, and each word of the second takes the mean of those that it is aligned with. Writes
    LANG.vec for both, as embed does.

    Example:
      hnn-dist baseline cca --vectors en=en.vec --vectors de=de.vec --dictionary en-de=p.txt --out d
    """

    method: Literal["cca", "projection"] = option(positional=True, help="cca or projection.")
    vectors: tuple[Labelled, ...] = option(
        parse=parse_file, metavar="LANG=FILE", help="The vectors of one language; give two."
    )
    dictionary: tuple[Labelled, ...] = option(
        (), parse=parse_file, metavar="LANG-LANG=FILE", help="Pairs of words, as for embed."
    )
    parallel: tuple[Labelled, ...] = option(
        (),
        parse=parse_files,
        metavar="LANG-LANG=FILE,FILE[,LINKS]",
        help="Line-aligned text, as for embed.",
    )
    out: Location = option(metavar="DIR", help="The folder for LANG.vec and report.json.")
    reading: ReadOptions = field(default_factory=ReadOptions)
    cluster: ClusterOptions = field(default_factory=ClusterOptions)

    def __post_init__(self) -> None:
        if len(self.vectors) != 2 or self.vectors[0].label == self.vectors[1].label:
            raise InputError("give --vectors LANG=FILE twice, for two languages")
        if not (self.dictionary or self.parallel):
            raise InputError("give --dictionary or --parallel, to link the two languages")

    def run(self) -> None:
        with Job("baseline", self, *vector_files(each.label for each in self.vectors)) as job:
            space = baseline(
                self.method,
                {each.label: each.paths[0] for each in self.vectors},
                files_by_label(self.dictionary),
                parallel=texts_by_label(self.parallel),
                context=job,
                **flatten(self.reading),
                **flatten(self.cluster),
            )
            with job.stage("write"):
                space.save_vectors(job.staged)
            report = job.finish(space.report)
        form = "{0}: {words:,} words, {linked:,} linked, {written:,} written"
        lines = (form.format(name, **each) for name, each in report["languages"].items())
        print_results(report, "\n".join(lines))
