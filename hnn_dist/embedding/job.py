"""From text, or from a ready matrix, to one space for all languages."""

from collections.abc import Mapping, Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any

from scipy import sparse

from hnn_dist.cluster.context import Context
from hnn_dist.cluster.executor import Runtime
from hnn_dist.cluster.reach import is_shared
from hnn_dist.cluster.settings import ClusterOptions
from hnn_dist.data_warnings import warn_about_data
from hnn_dist.embedding.dictionaries import Links, coverage, dictionary_matrix
from hnn_dist.embedding.dry_run import least_workers, require_room
from hnn_dist.embedding.growth import grow
from hnn_dist.embedding.induction import extended
from hnn_dist.embedding.inputs import MatrixInputs, TextInputs, check_growth, corpus_sources
from hnn_dist.embedding.result import Embedding
from hnn_dist.embedding.settings import EmbeddingOptions, SvdOptions
from hnn_dist.embedding.svd.lanczos import Decomposition, check_rank
from hnn_dist.embedding.svd.sharded import InvariantMatrix
from hnn_dist.embedding.svd.solver import Decomposer
from hnn_dist.embedding.text import cooccurrence
from hnn_dist.embedding.text.counts import Counted, Language, count_corpora
from hnn_dist.embedding.text.links import Translations
from hnn_dist.embedding.text.parallel import Bitext
from hnn_dist.embedding.writing import Output
from hnn_dist.io.identity import fingerprint
from hnn_dist.io.stored import matrices
from hnn_dist.io.tables.vocabulary import Vocabulary
from hnn_dist.kernels import sparse as kernels
from hnn_dist.locations import Location

LOW_COVERAGE = 50.0
"""The percentage of a language's words with a translation below which the user is warned."""


def embed_text(
    context: Context,
    text: TextInputs,
    options: EmbeddingOptions,
    cluster: ClusterOptions,
    out: Path | None = None,
) -> Embedding:
    """Count the corpora, link their languages, and decompose.

    With ``out``, the workers write the vectors in that folder, and the result only maps them.
    """
    counting = options.counting
    context.start(cluster)
    with context.stage("load"):
        translations = text.translations(counting)
        check_growth(options, translations)
        identity = (text.contents() if context.resumable else None, counting)
    runtime = _connect(context, cluster, counts=True)
    require_room(runtime, options.svd, (options.svd.rank,) * 2)

    def on_vocabulary(size: int) -> None:
        check_rank(options.svd.rank, (size, size))
        require_room(runtime, options.svd, (size, size))

    with context.stage("count"):
        checkpoint = context.checkpoint("counts", *identity, context.work)
        counted = checkpoint.load(Counted)
        if counted is None or not (counted.rows.is_intact() and counted.columns.is_intact()):
            folder = context.work / checkpoint.path.stem
            sources = corpus_sources(text.corpus)
            counted = count_corpora(runtime, sources, counting, folder, on_vocabulary)
            checkpoint.save(counted)
    return embed_counted(context, counted, translations, options, cluster, identity, out)


def embed_matrix(
    context: Context,
    given: MatrixInputs,
    options: SvdOptions,
    cluster: ClusterOptions,
    out: Path | None = None,
) -> Embedding:
    """Decompose a ready matrix. One in a file is streamed to parts that the workers read."""
    with context.stage("load"):
        shape = given.checked_shape(options.rank)
        runtime = _connect(context, cluster, counts=False)
        require_room(runtime, options, shape)  # first, since a map takes memory for every row
        word_map, context_map = given.read_maps()
        if isinstance(given.matrix, Location):
            parts = matrices.store_matrix(given.matrix, context.work / matrices.PARTS_FOLDER)
            matrix, identity = InvariantMatrix(*parts), fingerprint(given.matrix)
            shared = is_shared(runtime, context.work)
        else:
            matrix, identity, shared = InvariantMatrix.of(given.matrix), None, False
    least = least_workers(cluster)
    decompose = Decomposer(runtime, matrix, options, context, least, identity, shared)
    output = Output(out, {}, 0.0, shared) if out else None
    result = _deliver(decompose, output, word_map, context_map)
    return Embedding({}, result, 0.0, decompose.report(result))


def _deliver(decompose: Decomposer, output: Output | None, *arguments: Any) -> Decomposition:
    """Decompose, and bring the vectors to the driver or write them."""
    if output is None:
        return decompose(*arguments)
    return output.accept(decompose(*arguments, sequel=output.sequel))


def _connect(context: Context, cluster: ClusterOptions, *, counts: bool) -> Runtime:
    runtime = context.connect(cluster)
    with context.stage("startup"):
        runtime.wait(runtime.map(kernels.warm_up, [runtime.device] * runtime.workers))
        if counts:
            cooccurrence.warm_up(runtime)
    return runtime


def embed_counted(
    context: Context,
    counted: Counted,
    translations: Sequence[Translations | Bitext],
    options: EmbeddingOptions,
    cluster: ClusterOptions,
    identity: Any = None,
    out: Path | None = None,
) -> Embedding:
    """Build the dictionary matrix and decompose. ``identity`` is as for :class:`Decomposer`."""
    languages, runtime = counted.languages, context.connect(cluster)
    check_rank(options.svd.rank, (counted.rows.width, counted.rows.width))
    with context.stage("count"):
        links = find_links(runtime, languages, translations)
        dictionary = dictionary_matrix(counted.sizes, links) if links else None
        facts = _describe(languages, dictionary)
        _warn_of_coverage(facts, growing=options.grow > 0)
    seams = list(accumulate(counted.sizes.values()))[:-1]
    matrix = InvariantMatrix(counted.rows, counted.columns, seams=seams)
    least, shared = least_workers(cluster), is_shared(runtime, context.work)
    decompose = Decomposer(runtime, matrix, options.svd, context, least, identity, shared)
    words = {each.name: each.words for each in languages}
    output = Output(out, words, options.power, shared) if out else None
    if dictionary is None or not options.grow:
        result = _deliver(decompose, output, dictionary, dictionary)
        report: dict[str, Any] = decompose.report(result) | {"languages": facts}
        return Embedding(words, result, options.power, report)

    growth = grow(decompose, counted, dictionary, options.grow)
    dictionary = extended(dictionary, counted.sizes, growth.induced)
    result = _deliver(decompose, output, dictionary, dictionary, growth.guide)
    products = result.products + sum(each["products"] for each in growth.rounds)
    report = decompose.report(result)
    report |= {"products": products, "languages": facts, "growth": growth.rounds}
    for name, grown in _describe(languages, dictionary).items():
        facts[name]["grown_coverage"] = grown["coverage"]
    induced = {
        f"{each.source}-{each.target}": [
            (words[each.source][i], words[each.target][j]) for i, j in each.pairs.tolist()
        ]
        for each in growth.induced
    }
    return Embedding(words, result, options.power, report, induced)


def find_links(
    runtime: Runtime,
    languages: Sequence[Language],
    translations: Sequence[Translations | Bitext],
) -> list[Links]:
    """Align what needs it, and find every table's words in the vocabularies."""
    vocabularies = {each.name: Vocabulary(each.words) for each in languages}
    tables = (t.align(runtime) if isinstance(t, Bitext) else t for t in translations)
    return [table.links(vocabularies) for table in tables]


def _describe(
    languages: Sequence[Language], dictionary: sparse.csr_array | None
) -> dict[str, dict[str, Any]]:
    frequencies = {each.name: each.frequencies for each in languages}
    size = sum(map(len, frequencies.values()))
    shares = coverage(
        sparse.csr_array((size, size)) if dictionary is None else dictionary, frequencies
    )
    return {
        each.name: {"tokens": each.tokens, "words": len(each.words), "coverage": shares[each.name]}
        for each in languages
    }


def _warn_of_coverage(facts: Mapping[str, Mapping[str, Any]], growing: bool) -> None:
    shares = {name: each["coverage"]["words"] for name, each in facts.items()}
    if len(shares) == 1:
        return
    if alone := [name for name, share in shares.items() if share == 0]:
        kind = "a language with no dictionary gets plain LSA, and shares no dimension with others"
        warn_about_data(kind, ", ".join(alone))
    low = [f"{name} {share:.1f}%" for name, share in shares.items() if 0 < share < LOW_COVERAGE]
    if low and not growing:
        kind = (
            "dictionary coverage is low, so words outside the dictionaries will translate poorly: "
            "add --grow 2, larger dictionaries or parallel text"
        )
        warn_about_data(kind, f"words covered: {', '.join(low)}")
