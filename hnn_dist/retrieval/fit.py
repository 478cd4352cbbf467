"""Fit a retrieval model: read, normalise and align, tune, solve, post-process."""

import logging
import os
import weakref
from collections.abc import Callable, Iterator, Mapping, Sized
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from hnn_dist.alignment.settings import MappingName
from hnn_dist.cluster.context import Context, open_call
from hnn_dist.cluster.rows import read
from hnn_dist.errors import InputError
from hnn_dist.io.files import new_output
from hnn_dist.io.stored.model_file import ModelWriter
from hnn_dist.io.tables.columns import naming_columns
from hnn_dist.io.text import decoding
from hnn_dist.io.vectors.load import ReadOptions
from hnn_dist.locations import Location, locate
from hnn_dist.options import build
from hnn_dist.retrieval import stages
from hnn_dist.retrieval.arrays import pop_columns
from hnn_dist.retrieval.inputs import Inputs, load_inputs
from hnn_dist.retrieval.model import Model, check_k, model_path
from hnn_dist.retrieval.postprocess.fitting import check_postprocessing, fit_postprocessor
from hnn_dist.retrieval.postprocess.processor import PostprocessOptions
from hnn_dist.retrieval.stages import ModelOptions
from hnn_dist.settings import METHODS, Method, Metric

if TYPE_CHECKING:
    from distributed import Client

log = logging.getLogger("hnn_dist")

Auto = Literal["auto"]

_DATA = "pairs", "pin", "reject", "source_words", "target_words", "source_weights", "target_weights"


def fit(
    sources: Any,
    targets: Any,
    *,
    pairs: Any = None,
    aligned: bool | None = None,
    unsupervised: bool = False,
    mapping: MappingName | Auto | None = None,
    method: Method = "hnn",
    metric: Metric = "cosine",
    epsilon: float | Auto = "auto",
    balance: float | Auto = "auto",
    csls_k: int | Auto = "auto",
    approximate: bool = False,
    confidence: bool = False,
    rerank: bool = False,
    no_match: bool | float | Auto | None = None,
    one_to_one: bool = False,
    pin: Any = None,
    reject: Any = None,
    source_words: Any = None,
    target_words: Any = None,
    source_weights: Any = None,
    target_weights: Any = None,
    k: int = 10,
    file: str | os.PathLike[str] | None = None,
    client: "Client | None" = None,
    context: Context | None = None,
    **options: Any,
) -> Model:
    """Map two sets of vectors into one space, and find the bias that ranks their matches.

    Every method ranks target ``j`` for source ``i`` by ``bias[j] - D[i, j]``. HNN's bias is the
    dual potential of an entropic optimal transport. ``hnn-dist translate`` calls this function.

    Parameters
    ----------
    sources, targets : paths, (m, d) and (n, d) arrays, or frames
        Files of vectors; NumPy, CuPy, Dask or SciPy sparse arrays; PyTorch tensors; frames of
        pandas, Polars or Arrow, whose columns are picked as in a file; or columns of vectors. Under
        the cosine, a zero row keeps its place, gets no answer and is never offered as a target.
    pairs : path, frame, mapping, pairs of ids, or (p, 2) integer array of rows, optional
        The seed dictionary. Without one, a mapping starts from identical strings.
    aligned : bool, optional
        Whether the vectors share a space already, so that no mapping is fitted. By default only two
        arrays with no ``pairs``, ``mapping``, ``self_learning`` or ``unsupervised`` are taken to.
    unsupervised : bool
        Find the mapping with no dictionary and no spellings.
    mapping : str, optional
        The kind of mapping. ``"auto"`` chooses on held-out pairs.
    method : {"hnn", "csls", "isf", "nn"}
    metric : {"cosine", "sqeuclidean"}
    epsilon, balance, csls_k : number or "auto"
        The temperature of ISF and HNN, in units of distance; how strictly HNN enforces the targets'
        marginal, from 0 to 1; and CSLS's number of neighbours. ``"auto"`` tunes them.
    approximate : bool
        Skip most pairs with an inverted file index, for very large sets.
    confidence, rerank : bool
        Add calibrated confidences; also reorder the best targets by spelling and other features.
    no_match : True or a distance, optional
        Let a source have no match. True estimates the threshold.
    one_to_one : bool
        Make no target the first choice of two sources.
    pin, reject : like ``pairs``, or a list of paths, optional
        Pairs that are always listed first, and pairs that are never listed.
    source_words, target_words : sequences, frames, mappings or paths, optional
        Ids for the rows of an array. They are ``"0"``, ``"1"``, ... by default.
    source_weights, target_weights : (m,) and (n,) arrays, frames, mappings or paths, optional
        HNN's marginals, of any scale.
    k : int
        The length of the top-k lists that the solver's last pass keeps, which post-processing and
        a command's lexicon reuse. It does not limit later searches.
    file : local path, optional
        Save the model in this new file, and keep its vectors there. They are written meanwhile.
        Without ``file``, the model holds a float32 copy in memory, except of a large Dask array.
    client : distributed.Client, optional
        The cluster to work on. Without it or a ``context``, one is started for this call.
    context : Context, optional
        Keeps the cluster, the checkpoints, the timings and the warnings across calls.
    **options
        The other options of ``hnn-dist translate`` for reading, retrieval, alignment and the
        cluster, with underscores: ``tol``, ``max_words``, ``workers``, ``device`` and so on. Among
        them are the columns of tables and frames: ``id_column``, ``vector_column``,
        ``source_column``, ``target_column``, ``weight_column`` and ``text_column``.

    Returns
    -------
    Model

    Raises
    ------
    ConvergenceError
        If HNN stalls above ``tol``. Given ``max_passes``, it stops there and only warns.
    """
    check_k(k)
    path = None if file is None else new_output("file", model_path(file))
    data = pairs, pin, reject, source_words, target_words, source_weights, target_weights
    options |= dict(zip(_DATA, data, strict=True))
    options |= {"aligned": aligned, "unsupervised": unsupervised, "mapping": mapping}
    options |= {"method": method, "metric": metric, "approximate": approximate}
    options |= {"epsilon": epsilon, "balance": balance, "csls_k": csls_k}
    options |= {"confidence": confidence, "rerank": rerank}
    options |= {"no_match": no_match, "one_to_one": one_to_one}
    columns = pop_columns(options)
    chosen = _checked_options(sources, targets, options)
    with (
        decoding(options.get("encoding")),
        naming_columns(**columns),
        open_call(context, "fit", chosen, client, inputs=(sources, targets, *data)) as call,
    ):
        return _fit(call, _read(call, sources, targets, options, chosen), chosen, k, path)


def _fit(
    context: Context, inputs: Inputs, options: ModelOptions, k: int, file: Path | None
) -> Model:
    check_postprocessing(inputs, options.postprocess)
    runtime = stages.scatter_vectors(context, inputs, options)
    inputs = stages.matchable(context, runtime, inputs, options)
    depth = stages.search_depth(inputs, options, k)

    prepared = stages.align_and_tune(context, inputs, options)
    rerankers = stages.fit_held_out_rerankers(context, inputs, options, prepared, depth)
    source, target = stages.mapped_sides(inputs, prepared)

    matrix = stages.place_matrix(context, runtime, (source, target), prepared, depth)
    writer = (
        context.enter(ModelWriter(file, source, target, read, runtime.remaining)) if file else None
    )
    solved = stages.solve(context, inputs, prepared, matrix, depth)
    with context.stage("search"):
        processor, report = fit_postprocessor(inputs, options.postprocess, solved, rerankers)
        agreement = solved.check()

    if not writer:
        source, target = (stages.detached(context, runtime, side) for side in (source, target))
    record = stages.model_record(
        (source, target), prepared, solved, processor.to_parts(), agreement
    )
    model = Model(record, {"alignment": prepared.report, **report}, solved, writer)
    # A command's context goes on after this call. Until it ends, the model searches the matrix that
    # is on the workers, and its file is still being written. Only that file needs it kept alive.
    context.enter(_closing((lambda: model) if writer else weakref.ref(model)))
    return model


def fit_each_method(
    sources: Any, targets: Any, *, k: int = 10, context: Context | None = None, **options: Any
) -> Iterator[Model]:
    """Yield the models of NN, ISF, CSLS and HNN, each tuned and solved in one shared space.

    The mapping is fitted once, and the vectors go to the workers once. Searching a model's sources
    inside the loop, in the same ``context``, uses them there. The models copy no vectors and read
    their inputs, so save those that you keep. The arguments are those of :func:`fit`, without
    ``method``, ``file``, ``client`` and the post-processing.
    """
    check_k(k)
    columns = pop_columns(options)
    chosen = _checked_options(sources, targets, options)
    corrected = options.get("pin") is not None or options.get("reject") is not None
    if corrected or chosen.retrieval.method != "hnn" or chosen.postprocess != PostprocessOptions():
        raise InputError("all four methods are fitted with no post-processing: use fit for one")
    data = sources, targets, *map(options.get, _DATA)
    with open_call(context, "fit", chosen, inputs=data) as call:
        with decoding(options.get("encoding")), naming_columns(**columns):
            inputs = _read(call, sources, targets, options, chosen)
            runtime = stages.scatter_vectors(call, inputs, chosen)
            inputs = stages.matchable(call, runtime, inputs, chosen)
            prepared = stages.align_and_tune(call, inputs, chosen, METHODS[:-1])
        sides = stages.mapped_sides(inputs, prepared)
        shared = stages.place_matrix(call, runtime, sides, prepared, k)
        for settings in (*prepared.rivals, prepared.settings):
            log.info("running %s", settings.method.upper())
            matrix = shared if settings is prepared.settings else shared.under(settings)
            solved = stages.solve(call, inputs, prepared, matrix, k)
            record = stages.model_record(sides, prepared, solved, {}, None)
            model = Model(record, {"alignment": prepared.report}, solved)
            call.enter(_closing(weakref.ref(model)))
            yield model


def _checked_options(sources: Any, targets: Any, keywords: Mapping[str, Any]) -> ModelOptions:
    """Convert and check the keywords that are options, and decide ``aligned``."""
    values = {name: value for name, value in keywords.items() if name not in (*_DATA, "encoding")}
    for name in "source_weights", "target_weights":
        if _is_path(keywords.get(name)):
            values[name] = keywords[name]
    if values.get("mapping") is None:
        values.pop("mapping", None)
    if isinstance(values.get("no_match"), bool):
        values["no_match"] = "auto" if values["no_match"] else None
    has_file = _is_path(sources) or _is_path(targets)
    if values.get("aligned") is None:
        maps = "mapping" in values or "self_learning" in values or values.get("unsupervised")
        values["aligned"] = not (has_file or keywords.get("pairs") is not None or maps)
    chosen = build(ModelOptions, values)
    if not has_file and chosen.reading != ReadOptions():
        raise InputError("max_words and the other options for reading need files: leave them out")
    return chosen


def _read(
    context: Context, sources: Any, targets: Any, keywords: Mapping[str, Any], options: ModelOptions
) -> Inputs:
    """Read or check the keywords that are data, while the cluster starts."""
    p, q = (_located(keywords.get(name)) for name in ("source_weights", "target_weights"))
    return load_inputs(
        context,
        options,
        _located(sources),
        _located(targets),
        pairs=_located(keywords.get("pairs")),
        pins=_dictionaries(keywords.get("pin")),
        rejects=_dictionaries(keywords.get("reject")),
        words=(keywords.get("source_words"), keywords.get("target_words")),
        weights=(p, q),
        on_cluster=True,
    )


def _dictionaries(given: Any) -> list[Any]:
    """Return corrections, which are none, one dictionary or a list of files, as a list."""
    if isinstance(given, list | tuple) and all(map(_is_path, given)):
        return list(map(locate, given))
    is_empty = isinstance(given, Sized) and not (_is_path(given) or len(given))
    return [] if given is None or is_empty else [_located(given)]


def _is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike | Location)


def _located(value: Any) -> Any:
    return locate(value) if _is_path(value) else value


@contextmanager
def _closing(reference: Callable[[], Model | None]) -> Iterator[None]:
    """Close a model, if it still exists, when the block ends without an error."""
    yield
    if model := reference():
        model.close()
