"""``hnn-dist export``: a model and its lexicon, in the forms that other tools read."""

import logging
from collections import Counter
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from hnn_dist import Model, load
from hnn_dist.cli.commands.job import Job
from hnn_dist.cli.commands.lookup import PairOptions
from hnn_dist.cli.commands.spaces import vector_files
from hnn_dist.data_warnings import warn_about_data
from hnn_dist.errors import InputError
from hnn_dist.io.files import checksum
from hnn_dist.io.stored.folder import require_published
from hnn_dist.io.stored.model_file import FILE_NAME
from hnn_dist.io.stored.report import read_report
from hnn_dist.io.tables import exports
from hnn_dist.io.tables.lexicon import Entry, by_row, columns, lexicon_in, read_lexicon
from hnn_dist.io.tables.review import FILE_NAME as REVIEW
from hnn_dist.io.vectors.word2vec import write_vec
from hnn_dist.locations import Location, size_of
from hnn_dist.options import POSITIVE, option
from hnn_dist.retrieval.export import DictionaryOptions
from hnn_dist.retrieval.review import SIZE, Review

if TYPE_CHECKING:
    from hnn_dist import Embedding

log = logging.getLogger("hnn_dist")

_NEXT_STEP = f"put 1 or 0 under `match` in {REVIEW}, then export with --min-precision and --labels"
_FILES = {
    "index": ("queries.npy", "index.npy", "source_words.txt", "target_words.txt"),
    "muse": ("dictionary.txt",),
    "csv": ("lexicon.csv",),
    "vec": ("source.vec", "target.vec"),
    "review": (REVIEW,),
}


@dataclass(frozen=True, kw_only=True)
class ReviewOptions:
    """The sample of --format review."""

    size: int = option(SIZE, within=POSITIVE, help="Pairs in the sample to review.")
    source_words: Location | None = option(None, help="Names to show beside the sources' ids.")
    target_words: Location | None = option(None, help="Names to show beside the targets' ids.")


@dataclass(frozen=True)
class ExportCommand:
    """Export MODEL, the output folder of `translate`, `embed` or `align`, for other tools.

    index gives queries.npy and index.npy, whose plain inner product ranks as the model does, with
    their words; a model that reranks, assigns or may find no match has none. muse gives
    dictionary.txt, csv gives lexicon.csv for spreadsheets, and vec gives the aligned source.vec and
    target.vec. review gives review.csv, a sample of first choices to label for --labels. Only a
    review, --min-precision, --mutual, and a model with no lexicon as deep as --top-k beside it may
    need a search, which is what the cluster's options are for.

    A space gives LANG.vec for each language, which gensim reads. The other formats are for the two
    languages of --from and --to.

    Example:
      hnn-dist export en-de --out en-de-export --mutual
    """

    model: Location = option(positional=True, help="An output folder, or a model file.")
    out: Location = option(metavar="DIR", help="The folder for the results.")
    format: tuple[Literal["index", "muse", "csv", "vec", "review"], ...] = option(
        ("index", "muse", "csv"), help="What to write. Repeat it for several."
    )
    selection: DictionaryOptions = field(default_factory=DictionaryOptions)
    labels: Location | None = option(
        None,
        metavar="FILE",
        help="A review.csv with 1 or 0 under `match`, which sets the threshold of --min-precision.",
    )
    sample: ReviewOptions = field(default_factory=ReviewOptions)
    pair: PairOptions = field(default_factory=PairOptions)

    def __post_init__(self) -> None:
        if self.labels:
            self.selection.labelled_precision()
        if self.sample != ReviewOptions() and "review" not in self.format:
            raise InputError(
                "--size, --source-words and --target-words describe a sample: add --format review"
            )
        if self.selection.filters and not self.has_pairs:
            raise InputError(
                "--top-k, --min-probability, --min-precision and --mutual filter pairs: add "
                "--format muse or csv"
            )

    @property
    def has_pairs(self) -> bool:
        return "muse" in self.format or "csv" in self.format

    @property
    def wants_only_vectors(self) -> bool:
        """Whether only vec is asked for. For a space, that is also the default."""
        silent = self.format == ExportCommand.format and self.pair == PairOptions()
        return set(self.format) == {"vec"} or (silent and not self.selection.filters)

    def run(self) -> None:
        described = self.model.is_dir() and read_report(self.model)
        opened, formats = load(self.model, mmap=True), set(self.format)
        if isinstance(opened, Model):
            self.pair.require_unused(self.model)
            space = None
            if self.format == ExportCommand.format and (why := opened.index_obstacle):
                log.info("writing no index: none ranks as this model does, as %s", why)
                formats.remove("index")
        else:
            space = opened
            formats = {"vec"} if self.wants_only_vectors and space.words else formats
        languages = vector_files(space.words) if space and "vec" in formats else []
        formats -= {"vec"} if space else set()

        with Job("export", self, *languages, *(n for f in formats for n in _FILES[f])) as job:
            if space and languages:
                space.save_vectors(job.staged)
                if not formats:
                    print(f"wrote {', '.join(job.finish({})['files'])} to {self.out}")
                    return
            model = opened if isinstance(opened, Model) else self._pair_model(opened)
            if "index" in formats:  # refuse a model that has no index, before any search
                model.index_vectors(rows=slice(1))
            report: dict[str, Any] = {"method": model.settings["method"]}
            notes = []
            if self.labels or "review" in formats:
                with job.stage("search"):
                    review = self._review(model)
            if self.labels:
                kept = review.select(self.labels, self.selection.labelled_precision())
                entries, notes = kept.pairs, [str(kept)]
                report["review"] = {n: value for n, value in vars(kept).items() if n != "pairs"}
            elif self.has_pairs:
                with job.stage("search"):
                    entries = self._select(model)
            if self.has_pairs:
                report["pairs"] = len(entries)
                notes.insert(0, f"{len(entries):,} pairs")
            with job.stage("write"):
                if "review" in formats:
                    review.save(job.output(REVIEW), **vars(self.sample))
                    notes.append(_NEXT_STEP)
                if "muse" in formats:
                    exports.write_muse(job.output("dictionary.txt"), entries)
                if "csv" in formats:
                    header = columns(model.has_probabilities, model.has_confidences)
                    exports.write_spreadsheet(job.output("lexicon.csv"), entries, header)
                if "index" in formats:
                    _write_index(job, model)
                if "vec" in formats:
                    _write_vec(job, model)
            model.require_current()
            if described and read_report(self.model) != described:
                raise InputError(f"{self.model} was written again meanwhile: export it again")
            files = job.finish(report)["files"]
        print(*notes, f"wrote {', '.join(files)} to {self.out}", sep="\n")

    def _pair_model(self, space: "Embedding") -> Model:
        model = self.pair.model(space, self.selection.cluster)
        if (self.has_pairs or "review" in self.format) and model.source_words is model.target_words:
            raise InputError("a dictionary needs two languages: choose them with --from and --to")
        return model

    def _review(self, model: Model) -> Review:
        """Rank all first choices anew, unless that would undo the edits of a lexicon."""
        path = lexicon_in(self.model)
        if path and (report := read_report(self.model)).get("command") != "search":
            _require_searchable(path, report, "may have been edited, or lists only some sources")
        return model.review(**asdict(self.selection.cluster))

    def _select(self, model: Model) -> list[Entry]:
        """Filter the lexicon beside the model, so that its edits count, or else search anew."""
        chosen = self.selection
        path, k, entries = lexicon_in(self.model), chosen.top_k, None
        # The lexicon of `search` may be that of other sources.
        if path and (report := read_report(self.model)).get("command") != "search":
            entries = _read_whole(path, report, model, k)
            needs_confidences = chosen.min_precision and model.has_confidences
            if needs_confidences and any(entry.confidence is None for entry in entries):
                raise InputError(f"{path} has lost its confidences: export {FILE_NAME} beside it")
            deepest = max((entry.rank for entry in entries), default=k)
            depth = report.get("settings", {}).get("top_k", deepest)
            if depth < min(k, len(model.bias)):
                problem = f"lists only {depth} translations of a word"
                _require_searchable(path, report, problem, "lower --top-k, or ")
                entries = None
        entries = model.dictionary(
            k=k,
            min_probability=chosen.min_probability,
            min_precision=chosen.min_precision,
            mutual=chosen.mutual,
            lexicon=entries,
            **asdict(chosen.cluster),
        )
        if not entries:
            warn_about_data("no pair passed the filters", str(self.model))
        return entries


def _require_searchable(
    lexicon: Location, report: dict[str, Any], problem: str, remedy: str = ""
) -> None:
    """Refuse to replace a lexicon by a new search, unless it is complete and unedited."""
    written = report.get("checksums", {}).get(lexicon.name, {}).get("xxh3")
    if written != checksum(lexicon) or report["settings"].get("words"):
        raise InputError(
            f"{lexicon} {problem}: {remedy}export {lexicon.parent / FILE_NAME} to search anew for "
            "all words"
        )


def _read_whole(lexicon: Location, report: dict[str, Any], model: Model, k: int) -> list[Entry]:
    """Return the first ``k`` ranks of a lexicon, and its pins. Refuse one that was truncated."""
    require_published(lexicon, content=lexicon)
    with lexicon.open("rb") as file:
        file.seek(max(size_of(lexicon) - 4, 0))
        ends_a_line = file.read().rstrip(b"\0").endswith((b"\n", b"\r"))
    whole = ends_a_line or lexicon.suffix == ".parquet"  # which cannot be read without its end
    depth = int(np.bincount(model.pins[:, 0]).max(initial=k))
    entries = [e for e in read_lexicon(lexicon) if 0 <= e.rank <= depth] if whole else []
    if not model.postprocessing:
        whole = bool(entries) and not _stops_early(entries, report, model, k)
    elif whole and "lexicon" in report:  # sources may lack rows, and lists differ in length
        whole = report["lexicon"]["last"] in {None, *(entry.source for entry in entries)}
    if not whole:
        raise InputError(
            f"{lexicon} was cut short: copy it again, or export {lexicon.parent / FILE_NAME} to "
            "search anew"
        )
    return entries


def _stops_early(entries: list[Entry], report: dict[str, Any], model: Model, k: int) -> bool:
    """Say whether the last words or ranks are missing. Lines taken out in between are an edit."""
    ranks = Counter(each[:2] for each in by_row(entry[:3] for entry in entries))
    listed, settings = [source for _, source in ranks], report.get("settings", {})
    *others, last = ranks.values()
    depth = min(k, settings.get("top_k", 1), len(model.bias) - len(model.zero_targets))
    if len(usual := set(others or [depth])) == 1 and last < min(usual):
        return True
    zero = set(model.zero_sources.tolist())
    words = [word for row, word in enumerate(model.source_words) if row not in zero]
    if not settings.get("words"):
        return len(ranks) < len(words) and listed == words[: len(ranks)]
    # A report of 1.0.0 counts the words of --words together with the test words, and names a few.
    least = report.get("listed", report["hubness"]["sources"] - (report["words_scored"] or 0))
    least = report.get("lexicon", {}).get("sources", least)  # without the zero rows
    samples = {each["source"] for each in report["samples"] if any(each["found"].values())}
    return len(ranks) < least or not samples.issubset(listed)


def _write_index(job: Job, model: Model) -> None:
    sources, targets = model.source_words, model.target_words
    queries, index = job.output("queries.npy"), job.output("index.npy")
    exports.write_npy(queries, len(sources), lambda span: model.query_vectors(rows=span))
    exports.write_npy(index, len(targets), lambda span: model.index_vectors(rows=span))
    exports.write_word_list(job.output("source_words.txt"), exports.on_one_line(sources))
    exports.write_word_list(job.output("target_words.txt"), exports.on_one_line(targets))


def _write_vec(job: Job, model: Model) -> None:
    sources, targets = map(exports.on_one_line, (model.source_words, model.target_words))
    write_vec(job.output("source.vec"), sources, model.source_vectors)
    write_vec(job.output("target.vec"), targets, model.target_vectors)
