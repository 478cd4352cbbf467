"""The ``embed`` command."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from hnn_dist.errors import InputError
from hnn_dist.formats import corpus as corpora
from hnn_dist.formats import matrices
from hnn_dist.formats.corpus import Labelled, parse_file, parse_files
from hnn_dist.formats.dictionary import read_pairs
from hnn_dist.formats.embedding_file import write_embedding
from hnn_dist.formats.notes import Notes
from hnn_dist.formats.text import read_blocks
from hnn_dist.formats.vectors import write_vec
from hnn_dist.operators.sparse import ShardedMatrix
from hnn_dist.options import declared, flatten, option
from hnn_dist.pipelines.embed_counts import Counted, Source, count_corpora
from hnn_dist.pipelines.embed_links import Bitext, Table, read_parallel, table_of_pairs
from hnn_dist.pipelines.embed_space import Decomposer, embed_counted
from hnn_dist.pipelines.job import Job
from hnn_dist.runtime.settings import ClusterOptions
from hnn_dist.tilsa.lanczos import Decomposition, check_rank
from hnn_dist.tilsa.settings import CountingOptions, EmbeddingOptions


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
        help="Plain or compressed text, a sentence on each line. Repeat for each file.",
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
        help="Line-aligned text, in two files or one of 'source ||| target', and its Pharaoh "
        "alignments. Without them it is aligned here.",
    )
    matrix: Path | None = option(None, help="X as a SciPy .npz file, in place of corpora.")
    word_map: Path | None = option(None, help="D1, over the rows of --matrix, used as it is.")
    context_map: Path | None = option(None, help="D2, over its columns, used as it is.")
    out: Path = option(help="The folder for LANG.vec, model.h5 and report.json.")
    embedding: EmbeddingOptions
    cluster: ClusterOptions

    def __post_init__(self) -> None:
        if bool(self.corpus) == bool(self.matrix):
            raise InputError("give either --corpus LANG=FILE for each language, or --matrix")
        text = {"dictionary", "parallel", "power", "grow"} | {
            f.name for f in fields(CountingOptions)
        }
        foreign = text if self.matrix else {"word_map", "context_map"}
        values = flatten(self)
        for each in declared(Options):
            if each.name in foreign and (values[each.name] or None) != (each.default or None):
                needed = "--corpus" if self.matrix else "--matrix"
                raise InputError(f"{each.flag} works only with {needed}: leave it out")


def run(options: Options) -> None:
    """Embed, write the folder, and print a summary."""
    with Job("embed", options, options.out) as job:
        report = _embed_matrix(job, options) if options.matrix else _embed_text(job, options)
        if not report["converged"]:
            job.notes.add(
                "Lanczos stopped above --tol: raise --max-restarts or --tol",
                f"largest residual {report['max_residual']:.2g}",
            )
        report = job.finish(report)
    print(_summary(report, options.out))


def read_translations(options: Options, notes: Notes) -> list[Table | Bitext]:
    """Check the names of the languages, and read the dictionaries and the parallel text."""
    languages = list(dict.fromkeys(each.label for each in options.corpus))
    corpora.check_languages(languages)
    pairs = {
        each: corpora.split_pair(each.label, languages, each)
        for each in options.dictionary + options.parallel
    }
    found: list[Table | Bitext] = [
        table_of_pairs(str(each.paths[0]), pairs[each], read_pairs(each.paths[0], notes))
        for each in options.dictionary
    ]
    counting = options.embedding.counting
    return found + [read_parallel(p.paths, pairs[p], counting, notes) for p in options.parallel]


def read_matrix_shape(options: Options) -> tuple[int, int]:
    """Return the shape of ``--matrix``, having checked the maps and the rank against it."""
    assert options.matrix
    shape = matrices.read_shape(options.matrix)
    for side, path in enumerate((options.word_map, options.context_map)):
        if path:
            matrices.check_map(path, matrices.read_shape(path), options.matrix, shape, side)
    check_rank(options.embedding.svd.rank, shape, options.matrix)
    return shape


def corpus_sources(files: Sequence[Labelled], notes: Notes) -> list[Source]:
    """Return the text of ``LANG=FILE`` options, unread."""
    return [
        Source(
            each.label, str(path), read_blocks(path, notes, wrap=True, label=f"Reading {path.name}")
        )
        for each in files
        for path in each.paths
    ]


def _embed_text(job: Job, options: Options) -> dict[str, Any]:
    counting = options.embedding.counting
    with job.stage("load"):
        translations = read_translations(options, job.notes)
        contents = [(each.label, corpora.fingerprint(each.paths[0])) for each in options.corpus]
    runtime = job.connect(options.cluster)
    with job.stage("count"):
        checkpoint = job.checkpoint("counts", contents, counting, job.work.absolute())
        counted = checkpoint.load(Counted)
        if counted is None or not (counted.rows.is_intact() and counted.columns.is_intact()):
            sources = corpus_sources(options.corpus, job.notes)
            counted = count_corpora(runtime, sources, counting, job.work / checkpoint.path.stem)
            checkpoint.save(counted)
    identity = (contents, counting)
    embedding = embed_counted(job, runtime, counted, translations, options.embedding, identity)
    with job.stage("write"):
        _write_model(job, embedding.decomposition, embedding.words)
        for language, words in embedding.words.items():
            write_vec(job.output(f"{language}.vec"), words, embedding.vectors(language))
    return embedding.report


def _embed_matrix(job: Job, options: Options) -> dict[str, Any]:
    assert options.matrix
    with job.stage("load"):
        read_matrix_shape(options)
        maps = [
            path and matrices.read_matrix(path) for path in (options.word_map, options.context_map)
        ]
        folder = job.work.absolute() / matrices.PARTS_FOLDER
        rows, columns = matrices.store_matrix(options.matrix, folder)
        identity = corpora.fingerprint(options.matrix)
        runtime = job.connect(options.cluster)
        runtime.require_readable(folder)
        matrix = ShardedMatrix(runtime, rows, columns)
    decompose = Decomposer(job, matrix, options.embedding.svd, identity)
    result = decompose(*maps)
    with job.stage("write"):
        _write_model(job, result, {})
    return decompose.report(result)


def _write_model(job: Job, result: Decomposition, words: Any) -> None:
    arrays = {"U": result.U, "S": result.S, "V": result.V, "residuals": result.residuals}
    write_embedding(job.output("model.h5"), arrays, words)


def _summary(report: dict[str, Any], out: Path) -> str:
    lines = [
        f"{name}: {each['words']:,} words; the dictionaries cover {each['coverage']['words']:.1f}% "
        f"of them and {each['coverage']['tokens']:.1f}% of their tokens"
        for name, each in report.get("languages", {}).items()
    ]
    rows, columns = report["shape"]
    lines += [
        f"Rank {report['rank']} of {rows:,} x {columns:,} with {report['nonzeros']:,} non-zeros: "
        f"largest residual {report['max_residual']:.1e} after {report['products']:,} products",
        f"Wrote {', '.join(report['files'])} to {out} in {report['seconds']['total']:.1f} s",
    ]
    return "\n".join(lines)
