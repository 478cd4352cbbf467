"""The ``embed`` command."""

import logging
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from hnn_dist.api.embedding import forecast
from hnn_dist.api.embedding.counts import Counted, count_corpora
from hnn_dist.api.embedding.inputs import TextInputs, corpus_sources, read_matrix_shape
from hnn_dist.api.embedding.solver import Decomposer
from hnn_dist.api.embedding.space import Embedding, check_growth, embed_counted
from hnn_dist.commands.job import Job
from hnn_dist.errors import InputError
from hnn_dist.formats.io.corpus import fingerprint
from hnn_dist.formats.stored import matrices
from hnn_dist.formats.stored.embedding_file import write_embedding
from hnn_dist.formats.vectors.load import write_vec
from hnn_dist.notes import note
from hnn_dist.operators.sparse import sharded
from hnn_dist.operators.text import cooccurrence
from hnn_dist.options import declared, flatten, option
from hnn_dist.report import html
from hnn_dist.report.embedding import embedding_page
from hnn_dist.runtime.executor import Runtime
from hnn_dist.runtime.settings import ClusterOptions
from hnn_dist.tilsa.settings import CountingOptions, EmbeddingOptions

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

    text: TextInputs
    matrix: Path | None = option(None, help="X as a SciPy .npz file, in place of corpora.")
    word_map: Path | None = option(None, help="D1, over the rows of --matrix, used as it is.")
    context_map: Path | None = option(None, help="D2, over its columns, used as it is.")
    out: Path = option(help="The folder for LANG.vec, model.h5 and report.json.")
    embedding: EmbeddingOptions
    cluster: ClusterOptions

    def __post_init__(self) -> None:
        if bool(self.text.corpus) == bool(self.matrix):
            raise InputError("give either --corpus LANG=FILE for each language, or --matrix")
        foreign = _FOR_TEXT if self.matrix else _FOR_MATRIX
        values = flatten(self)
        for each in declared(Options):
            if each.name in foreign and (values[each.name] or None) != (each.default or None):
                needed = "--corpus" if self.matrix else "--matrix"
                raise InputError(f"{each.flag} works only with {needed}: leave it out")


def run(options: Options) -> None:
    """Embed, write the folder, and print a summary."""
    with Job("embed", options, options.out) as job:
        embedding = _embed_matrix(job, options) if options.matrix else _embed_text(job, options)
        if not embedding.decomposition.converged:
            note(
                "Lanczos stopped above --tol: raise --max-restarts or --tol",
                f"largest residual {embedding.decomposition.max_residual:.2g}",
            )
        with job.stage("write"):
            _write(job, embedding)
        report = job.finish(embedding.report)
    print(_summary(report, options.out))


def plan(options: Options) -> dict[str, Any]:
    """Describe the run, with no cluster. The inputs are checked, but no corpus is counted."""
    text, counting, svd = options.text, options.embedding.counting, options.embedding.svd
    maps = (options.word_map, options.context_map)
    files = [path for each in text.corpus + text.dictionary + text.parallel for path in each.paths]
    missing = [str(path) for path in (*files, options.matrix, *maps) if path and not path.exists()]
    if missing:
        log.warning("%s does not exist, so there is nothing to plan from", missing[0])
        return {"missing": missing}
    if options.matrix:
        shape = read_matrix_shape(options.matrix, maps, svd.rank)
        problem = forecast.Problem(shape, matrices.count_entries(options.matrix), exact=True)
    else:
        check_growth(options.embedding, text.translations(counting))
        problem = forecast.estimate(text.corpus, counting)
    return forecast.describe(problem, options.embedding, options.cluster)


def _embed_text(job: Job, options: Options) -> Embedding:
    counting = options.embedding.counting
    with job.stage("load"):
        translations = options.text.translations(counting)
        check_growth(options.embedding, translations)
        contents = [(each.label, fingerprint(each.paths[0])) for each in options.text.corpus]
    runtime = _connect(job, options)
    with job.stage("count"):
        checkpoint = job.checkpoint("counts", contents, counting, job.work.absolute())
        counted = checkpoint.load(Counted)
        if counted is None or not (counted.rows.is_intact() and counted.columns.is_intact()):
            sources = corpus_sources(options.text.corpus)
            counted = count_corpora(runtime, sources, counting, job.work / checkpoint.path.stem)
            checkpoint.save(counted)
    identity = (contents, counting)
    return embed_counted(job, runtime, counted, translations, options.embedding, identity)


def _embed_matrix(job: Job, options: Options) -> Embedding:
    assert options.matrix
    with job.stage("load"):
        map_files = (options.word_map, options.context_map)
        read_matrix_shape(options.matrix, map_files, options.embedding.svd.rank)
        maps = [matrices.read_matrix(path) if path else None for path in map_files]
        folder = job.work.absolute() / matrices.PARTS_FOLDER
        rows, columns = matrices.store_matrix(options.matrix, folder)
        identity = fingerprint(options.matrix)
        runtime = _connect(job, options)
        runtime.require_readable(folder)
        matrix = sharded.ShardedMatrix(runtime, rows, columns)
    decompose = Decomposer(job, matrix, options.embedding.svd, identity)
    result = decompose(maps[0], maps[1])
    return Embedding({}, result, 0.0, decompose.report(result))


def _connect(job: Job, options: Options) -> Runtime:
    runtime = job.connect(options.cluster)
    with job.stage("startup"):
        sharded.warm_up(runtime)
        if not options.matrix:
            cooccurrence.warm_up(runtime)
    return runtime


def _write(job: Job, embedding: Embedding) -> None:
    result = embedding.decomposition
    arrays = {"U": result.U, "S": result.S, "V": result.V, "residuals": result.residuals}
    write_embedding(job.output("model.h5"), arrays, embedding.words)
    for language, words in embedding.words.items():
        write_vec(job.output(f"{language}.vec"), words, embedding.vectors(language))
    for label, pairs in embedding.induced.items():
        with job.output(f"{label}.induced.txt").open("w", encoding="utf-8") as file:
            file.writelines(f"{source} {target}\n" for source, target in pairs)
    report = job.report(embedding.report)
    page = embedding_page(report, result, embedding.words)
    html.write_page(job.output(html.FILE_NAME), page, report)


def _summary(report: dict[str, Any], out: Path) -> str:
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
