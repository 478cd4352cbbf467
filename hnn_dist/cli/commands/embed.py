"""The ``embed`` command."""

import logging
import warnings
from dataclasses import dataclass, fields
from itertools import combinations
from typing import Any

from hnn_dist.cli.commands.job import PAGE, Job
from hnn_dist.cli.commands.spaces import files_by_label, texts_by_label, vector_files
from hnn_dist.cluster.settings import ClusterOptions
from hnn_dist.data_warnings import warn_about_data
from hnn_dist.embedding.dry_run import MatrixSize, describe, estimate_size
from hnn_dist.embedding.embed import decompose, embed
from hnn_dist.embedding.inputs import MatrixInputs, as_corpora, check_growth, read_translations
from hnn_dist.embedding.settings import CountingOptions, EmbeddingOptions
from hnn_dist.embedding.space import Embedding
from hnn_dist.errors import ConvergenceWarning, InputError
from hnn_dist.io.corpus import Labelled, parse_file, parse_files
from hnn_dist.io.stored import matrices, model_file
from hnn_dist.locations import Location
from hnn_dist.options import declared, flatten, option
from hnn_dist.report.pages import embedding_page

log = logging.getLogger("hnn_dist")

_FOR_TEXT = {"dictionary", "parallel", "power", "grow", *(f.name for f in fields(CountingOptions))}
_FOR_MATRIX = {"word_map", "context_map"}


@dataclass(frozen=True, kw_only=True)
class Options:
    """Embed the words of several languages in one space, by translation-invariant LSA.

    Give a corpus for each language, and dictionaries or parallel text that link them; or give
    ready matrices. With no translation data the result is plain LSA.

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
        for each in declared(Options):
            if each.name in foreign and (values[each.name] or None) != (each.default or None):
                needed = "--corpus" if self.matrix else "--matrix"
                raise InputError(f"{each.flag} works only with {needed}: leave it out")


def run(options: Options) -> None:
    with Job("embed", options, PAGE, model_file.FILE_NAME, *_language_files(options)) as job:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            embedding = _embed(job, options)
        result = embedding.decomposition
        assert result
        if not result.converged:
            warn_about_data(
                "Lanczos stopped above --tol: raise --max-restarts or --tol",
                f"largest residual {result.max_residual:.2g}",
            )
        with job.stage("write"):
            _write_induced(job, embedding)
        report = job.finish(
            embedding.report, lambda report: embedding_page(report, result, embedding.words)
        )
    print(_summary(report, options.out))


def _embed(job: Job, options: Options) -> Embedding:
    """Call the Python API, which writes ``model.h5`` and the ``.vec`` files."""
    common: dict[str, Any] = {"out": job.output(model_file.FILE_NAME).parent, "context": job}
    common |= flatten(options.cluster)
    if options.matrix:
        common |= flatten(options.embedding.svd)
        result = decompose(options.matrix, options.word_map, options.context_map, **common)
        return Embedding.from_decomposition({}, result)
    return embed(
        files_by_label(options.corpus),
        files_by_label(options.dictionary),
        parallel=texts_by_label(options.parallel),
        **flatten(options.embedding),
        **common,
    )


def forecast(options: Options) -> dict[str, Any]:
    """Describe the run, with no cluster. The inputs are checked, but no corpus is counted."""
    counting, svd = options.embedding.counting, options.embedding.svd
    maps = (options.word_map, options.context_map)
    given = options.corpus + options.dictionary + options.parallel
    files = [path for each in given for path in each.paths]
    missing = [str(path) for path in (*files, options.matrix, *maps) if path and not path.exists()]
    if missing:
        log.warning("%s does not exist, so there is nothing to plan from", missing[0])
        return {"missing": missing}
    if options.matrix:
        shape = MatrixInputs(options.matrix, *maps).checked_shape(svd.rank)
        size = MatrixSize(shape, matrices.count_entries(options.matrix), exact=True)
    else:
        corpora = files_by_label(options.corpus)
        as_corpora(corpora)
        linking = files_by_label(options.dictionary), texts_by_label(options.parallel)
        check_growth(options.embedding, read_translations(list(corpora), *linking, counting))
        size = estimate_size(options.corpus, counting)
    return describe(size, options.embedding, options.cluster)


def _language_files(options: Options) -> list[str]:
    languages = dict.fromkeys(each.label for each in options.corpus)
    pairs = combinations(languages, 2) if options.embedding.grow else ()
    return [*vector_files(languages), *(f"{a}-{b}.induced.txt" for a, b in pairs)]


def _write_induced(job: Job, embedding: Embedding) -> None:
    for label, pairs in embedding.induced.items():
        with job.output(f"{label}.induced.txt").open("w", encoding="utf-8") as file:
            file.writelines(f"{source} {target}\n" for source, target in pairs)


def _summary(report: dict[str, Any], out: Location) -> str:
    lines = [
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
