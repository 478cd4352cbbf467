"""``hnn-dist export``: a model and its lexicon, in the forms that other tools read."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from hnn_dist.api.loading import load_saved
from hnn_dist.api.retrieval.model import Model
from hnn_dist.commands.job import Job
from hnn_dist.errors import InputError
from hnn_dist.formats.stored.model_file import FILE_NAME, SavedModel
from hnn_dist.formats.stored.remote import require_published
from hnn_dist.formats.stored.report import read_report
from hnn_dist.formats.tables import exports
from hnn_dist.formats.tables.lexicon import Entry, read_lexicon
from hnn_dist.formats.vectors.load import write_vec
from hnn_dist.locations import Location, size_of
from hnn_dist.notes import note
from hnn_dist.operators.distance.augmented import Augmented
from hnn_dist.operators.distance.geometry import Geometry
from hnn_dist.options import FRACTION, POSITIVE, option
from hnn_dist.runtime.settings import ClusterOptions
from hnn_dist.settings import Settings


@dataclass(frozen=True)
class Options:
    """Export MODEL, the output folder of `translate` or a model file, for other tools.

    index gives queries.npy and index.npy, whose plain inner product ranks as the model does, with
    their words. muse gives dictionary.txt, csv gives lexicon.csv for spreadsheets, and vec gives
    the aligned source.vec and target.vec. Only --mutual, and a model with no lexicon beside it,
    need a search, which is what the cluster's options are for.

    Example:
      hnn-dist export en-de --out en-de-export --mutual
    """

    model: Location = option(positional=True, help="A folder from `translate`, or a model file.")
    out: Location = option(metavar="DIR", help="The folder for the results.")
    format: tuple[Literal["index", "muse", "csv", "vec"], ...] = option(
        ("index", "muse", "csv"), help="What to write. Repeat it for several."
    )
    top_k: int = option(1, within=POSITIVE, help="Keep this many translations of a word, at most.")
    min_probability: float | None = option(
        None, within=FRACTION, help="Keep only translations at least this probable (ISF and HNN)."
    )
    mutual: bool = option(False, help="Keep only pairs that are each other's best match.")
    cluster: ClusterOptions = field(default_factory=ClusterOptions)

    def __post_init__(self) -> None:
        if (self.mutual or self.min_probability or self.top_k > 1) and not self.has_pairs:
            raise InputError(
                "--top-k, --min-probability and --mutual filter pairs: add --format muse or csv"
            )

    @property
    def has_pairs(self) -> bool:
        return "muse" in self.format or "csv" in self.format


def run(options: Options) -> None:
    described = options.model.is_dir() and read_report(options.model)
    saved = load_saved(options.model)
    settings = Settings(**saved.settings)
    if options.min_probability and not settings.has_plan:
        raise InputError(
            f"--min-probability needs an ISF or HNN model, and {options.model} is "
            f"{settings.method.upper()}, which has no probabilities: use --mutual"
        )

    with Job("export", options) as job:
        report: dict[str, Any] = {"method": settings.method}
        if options.has_pairs:
            with job.stage("search"):
                entries = _select(job, options, Model(saved))
            report["pairs"] = len(entries)
        with job.stage("write"):
            if "muse" in options.format:
                exports.write_muse(job.output("dictionary.txt"), entries)
            if "csv" in options.format:
                exports.write_spreadsheet(job.output("lexicon.csv"), entries, settings.has_plan)
            _write_vectors(job, options, saved, settings)
        saved.require_current()
        if described and read_report(options.model) != described:
            raise InputError(f"{options.model} was written again meanwhile: export it again")
        files = job.finish(report)["files"]
    if options.has_pairs:
        print(f"{len(entries):,} pairs")
    print(f"wrote {', '.join(files)} to {options.out}")


def _select(job: Job, options: Options, model: Model) -> list[Entry]:
    cluster = asdict(options.cluster)
    lexicon, is_folder = options.model / "lexicon.parquet", options.model.is_dir()
    lexicon = lexicon if is_folder and lexicon.is_file() else options.model / "lexicon.tsv"
    if is_folder and lexicon.exists():
        entries = _read_whole(lexicon, model, options.top_k)
    else:
        entries = list(_search(model, options.top_k, cluster))
    depth = max((entry.rank for entry in entries), default=0)
    if depth < min(options.top_k, len(model.target_words)):
        example = f"{lexicon} has {depth}; export {options.model / FILE_NAME} to search again"
        note("the lexicon lists fewer translations than --top-k", example)
    if options.min_probability:
        entries = [e for e in entries if (e.probability or 0) >= options.min_probability]
    if options.mutual:
        pairs = model.mutual_pairs(**cluster).tolist()
        mutual = {(model.source_words[i], model.target_words[j]) for i, j in pairs}
        entries = [entry for entry in entries if (entry.source, entry.target) in mutual]
    if not entries:
        note("no pair passed the filters", str(options.model))
    return entries


def _read_whole(lexicon: Location, model: Model, k: int) -> list[Entry]:
    """Return the first ``k`` ranks of a lexicon. Refuse one that has lost its end."""
    require_published(lexicon, content=lexicon)
    with lexicon.open("rb") as file:
        file.seek(max(size_of(lexicon) - 4, 0))
        ends_a_line = file.read().rstrip(b"\0").endswith((b"\n", b"\r"))
    whole = ends_a_line or lexicon.suffix == ".parquet"  # which cannot be read without its end
    entries = [e for e in read_lexicon(lexicon) if e.rank <= k] if whole else []
    if not entries or _stops_early(entries, read_report(lexicon.parent), model, k):
        raise InputError(
            f"{lexicon} was cut short: copy it again, or export {lexicon.parent / FILE_NAME} to "
            "search anew"
        )
    return entries


def _stops_early(entries: list[Entry], report: dict[str, Any], model: Model, k: int) -> bool:
    """Say whether the last words or ranks are missing. Lines taken out in between are an edit."""
    ranks, settings = Counter(entry.source for entry in entries), report.get("settings", {})
    *others, last = ranks.values()
    depth = min(k, settings.get("top_k", 1), len(model.target_words))
    if len(usual := set(others or [depth])) == 1 and last < min(usual):
        return True
    words = model.source_words
    if not settings.get("words"):
        return len(ranks) < len(words) and list(ranks) == list(words[: len(ranks)])
    # A report of 1.0.0 counts the words of --words together with the test words, and names a few.
    least = report.get("listed", report["hubness"]["sources"] - (report["words_scored"] or 0))
    return len(ranks) < least or any(each["source"] not in ranks for each in report["samples"])


def _search(model: Model, k: int, cluster: dict[str, Any]) -> Iterator[Entry]:
    found = model.search(k=k, **cluster)
    for row, source in enumerate(model.source_words):
        for place, target in enumerate(found.indices[row].tolist()):
            score = float(found.scores[row, place])
            chance = None if found.probabilities is None else float(found.probabilities[row, place])
            yield Entry(source, place + 1, model.target_words[target], score, chance)


def _write_vectors(job: Job, options: Options, saved: SavedModel, settings: Settings) -> None:
    sources, targets = saved.source.rows, saved.target.rows
    if "index" in options.format:
        augmented = Augmented(targets, saved.bias, Geometry.of(settings.metric, sources, targets))
        exports.write_npy(
            job.output("queries.npy"), len(sources), lambda span: augmented.queries(sources[span])
        )
        exports.write_npy(job.output("index.npy"), len(targets), augmented.index)
    if "index" in options.format or "vec" in options.format:
        for name, side in (("source", saved.source), ("target", saved.target)):
            words = exports.on_one_line(side.words)
            if "index" in options.format:
                exports.write_word_list(job.output(f"{name}_words.txt"), words)
            if "vec" in options.format:
                write_vec(job.output(f"{name}.vec"), words, side.rows)
