"""``align``: map the ready vectors of several languages into one space, by multi-set CCA."""

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import combinations, compress, permutations
from typing import Any

import numpy as np

from hnn_dist.alignment import joint, linear
from hnn_dist.alignment.joint import Link
from hnn_dist.alignment.pairs import (
    HEAD,
    MIN_IDENTICAL_PAIRS,
    NO_PAIRS,
    among,
    identical_pairs,
    merged,
)
from hnn_dist.alignment.projection import Projection, fit_normalization
from hnn_dist.alignment.unsupervised import find_seed
from hnn_dist.cluster.context import Context, open_call
from hnn_dist.cluster.rows import for_task, mapped, read, scan
from hnn_dist.cluster.runtime import Remote, Runtime
from hnn_dist.cluster.settings import ClusterOptions
from hnn_dist.embedding import held_out
from hnn_dist.embedding.dictionaries import groups_of, reached
from hnn_dist.embedding.held_out import Known
from hnn_dist.embedding.inputs import InMemory, as_language, labelled, load_language
from hnn_dist.embedding.space import Embedding, kept, output_folder
from hnn_dist.errors import InputError
from hnn_dist.io.corpus import check_languages, split_pair
from hnn_dist.io.tables.columns import InputOptions
from hnn_dist.io.vectors.load import ReadOptions
from hnn_dist.kernels.pool import DevicePool
from hnn_dist.options import NON_NEGATIVE, build, option
from hnn_dist.retrieval.inputs import Vectors, load_pairs
from hnn_dist.retrieval.prepare import summed_moments

log = logging.getLogger("hnn_dist")


@dataclass(frozen=True, kw_only=True)
class AlignOptions:
    """How languages are brought into one space."""

    unsupervised: bool = option(
        False, help="Link a language that no dictionary reaches by its vectors alone. It can fail."
    )
    self_learning: int = option(
        2,
        within=NON_NEGATIVE,
        metavar="ROUNDS",
        help="Times that the space is refitted to HNN's matches between all pairs of languages.",
    )
    reading: ReadOptions = field(default_factory=ReadOptions)
    cluster: ClusterOptions = field(default_factory=ClusterOptions)


def align(
    vectors: Mapping[str, Any],
    dictionaries: Mapping[str, Any] | None = None,
    *,
    add_to: Embedding | None = None,
    unsupervised: bool = AlignOptions.unsupervised,
    self_learning: int = AlignOptions.self_learning,
    out: str | os.PathLike[str] | None = None,
    client: Any = None,
    context: Context | None = None,
    **options: Any,
) -> Embedding:
    """Map ready vectors of several languages into one space, as ``hnn-dist align`` does.

    Parameters
    ----------
    vectors : mapping
        For each language, most frequent word first: a file, a data frame of words and vectors, or
        a pair of the words and their (n, d) array or tensor. Every row keeps its place, and a zero
        vector stays zero.
    dictionaries : mapping, optional
        For pairs such as ``"en-es"``, what :func:`hnn_dist.fit` takes as ``pairs``, or a list of
        ``Path`` objects. Together they must connect the languages. With none, the seeds are the
        words that each language spells as the first does.
    add_to : Embedding, optional
        A space that the languages join, one at a time. Its own vectors do not change.
    unsupervised : bool
        Link a language that no dictionary reaches by its vectors alone.
    self_learning : int
        How often the space is refitted to HNN's matches between all pairs of languages.
    out : path, optional
        A local folder for ``model.h5`` and ``LANG.vec``. The result then maps the vectors from
        there, and does not hold them in memory.
    client : distributed.Client, optional
        The cluster to work on. Without it, one is started for this call.
    context : Context, optional
        Shares a cluster, timings and warnings with other calls.
    **options
        The options of ``hnn-dist align`` for reading files and for the cluster.
    """
    stated = InputOptions.taken_from(options)
    options |= {"unsupervised": unsupervised, "self_learning": self_learning}
    settings = build(AlignOptions, options)
    with stated.applied():
        given = {name: as_language(name, each) for name, each in dict(vectors).items()}
    out = output_folder(out, [*(add_to or ()), *given])
    seeds = _checked_seeds(add_to, list(given), dictionaries, settings.unsupervised)
    with stated.applied(), open_call(context, "align", settings, client) as context:
        return kept(context, _align(context, given, seeds, add_to, settings), out)


def _checked_seeds(
    base: Embedding | None,
    new: list[str],
    dictionaries: Mapping[str, Any] | None,
    unsupervised: bool,
) -> list[tuple[Link, Any]]:
    """Return each dictionary with its two languages, having checked that they connect them all."""
    fixed = list(base or ())
    names = fixed + new
    check_languages(names)
    if repeated := [name for name in new if name in fixed]:
        raise InputError(f"{repeated[0]} is there twice: give each language's vectors once")
    if len(names) < 2:
        raise InputError("a space needs two languages or more: give --vectors LANG=FILE for each")
    seeds = []
    for each in labelled("dictionaries", dictionaries):
        if each.paths and not each.paths[0].exists():
            raise InputError(f"{each.paths[0]} does not exist: check the path")
        link = split_pair(each.label, names, "a dictionary", "--vectors")
        seeds.append((link, each.items if isinstance(each, InMemory) else each.paths[0]))
    links = [link for link, _ in seeds]
    if same := [a for a, b in links if a == b or {a, b} <= set(fixed)]:
        raise InputError(f"a dictionary from {same[0]} links no new language: leave it out")
    for a, b in combinations(fixed, 2):
        if b in reached([a], links + _shared(base)) and b not in reached([a], _shared(base)):
            raise InputError(
                f"{a} and {b} share no space, and their vectors cannot change: give dictionaries "
                "that lead to only one of them"
            )
    loose = [name for name in names if name not in reached(fixed or names[:1], links)]
    if loose and links and not unsupervised:
        raise InputError(
            f"no dictionaries lead from {names[0]} to {', '.join(loose)}: add one, such as "
            f"--dictionary {names[0]}-{loose[0]}=FILE, or --unsupervised"
        )
    return seeds


def _align(
    context: Context,
    vectors: Mapping[str, Any],
    dictionaries: Sequence[tuple[Link, Any]],
    base: Embedding | None,
    options: AlignOptions,
) -> Embedding:
    """Load, normalise, seed and fit. The result maps its rows as they are read."""
    context.start(options.cluster)
    with context.stage("load"):
        sides = {name: Vectors(base.words[name], base[name].rows) for name in base} if base else {}
        fixed, names = list(sides), [*sides, *vectors]
        for name, given in vectors.items():
            sides[name] = load_language(context, name, given, options.reading)
        seeds: dict[Link, np.ndarray] = {}
        for (a, b), given in dictionaries:
            pairs = load_pairs(given, sides[a], sides[b], seed=True)
            seeds[a, b] = merged([seeds.get((a, b), NO_PAIRS), pairs])
    runtime = context.connect(options.cluster)
    with context.stage("align"):
        words = {name: list(side.words) for name, side in sides.items()}
        usable = {
            name: np.concatenate([*scan(runtime, partial(np.any, axis=1), sides[name].rows)])
            for name in vectors
        }
        with_zeros = {name: mask for name, mask in usable.items() if not mask.all()}
        for name, mask in with_zeros.items():
            sides[name], seeds = _without_zero_rows(name, sides[name], seeds, mask)
        for name in vectors:
            steps = fit_normalization(
                "unit,center,unit", sides[name].rows, partial(scan, runtime), read
            )
            sides[name] = replace(sides[name], rows=mapped(sides[name].rows, steps.apply))
        heads = {
            name: runtime.submit(read, for_task(runtime, side.rows, slice(HEAD)), home=home)
            for home, (name, side) in enumerate(sides.items())
        }
        problem, given_links = _Problem(runtime, sides, heads, seeds), set(map(frozenset, seeds))
        while loose := [n for n in names if n not in reached(fixed or names[:1], [*seeds])]:
            seed = problem.induce_seed(names[0], loose[0], options.unsupervised)
            seeds = seeds | {(names[0], loose[0]): seed}
            problem = replace(problem, seeds=seeds)
        counts: dict[str, dict[str, Any]] = {}
        joined = [*seeds, *_shared(base)]
        if fixed:
            for name in reached(fixed, [*seeds])[len(fixed) :]:
                links = [(name, other) for other in fixed if other in reached([name], joined)]
                maps, found = problem.fit(links, options.self_learning, only=name)
                problem, counts, fixed = problem.moved(maps), counts | found, [*fixed, name]
            rows = {name: side.rows for name, side in problem.sides.items()}
        else:
            maps, counts = problem.fit(list(combinations(names, 2)), options.self_learning)
            rows = {name: mapped(sides[name].rows, maps[name].apply) for name in names}
        for name, mask in with_zeros.items():
            found = read(rows[name])
            rows[name] = whole = np.zeros((len(mask), found.shape[1]), np.float32)
            whole[mask] = found
    precision = {}
    for a, b in permutations(names, 2):
        result, is_given = counts.get(f"{a}-{b}", {}).pop("held_out", None), {a, b} in given_links
        if result and (is_given or not options.unsupervised):  # an induced seed would judge itself
            precision[f"{a}-{b}"] = result = result | {"identical_strings": not is_given}
            held_out.refuse_chance(f"{a}-{b}", result, len(words[b]))
    held_out.warn_if_poor(precision, "check the dictionary, or try a larger one")
    report = {"links": counts, "held_out": precision, "groups": groups_of(names, joined)}
    return Embedding(words, rows, (base.report if base else {}) | report)


def _shared(space: Embedding | None) -> list[Link]:
    """Return the pairs of languages whose vectors can be compared."""
    return [link for link in combinations(space, 2) if space.shares_space(*link)] if space else []


def _without_zero_rows(
    name: str, side: Vectors, seeds: Mapping[Link, np.ndarray], kept: np.ndarray
) -> tuple[Vectors, dict[Link, np.ndarray]]:
    """Return a language's ``kept`` rows, and the seeds renumbered for them.

    Centring would give every zero vector the same false direction.
    """
    renumbered = dict(seeds)
    for link in (link for link in seeds if name in link):
        column = link.index(name)
        renumbered[link] = pairs = seeds[link][kept[seeds[link][:, column]]]
        pairs[:, column] = (np.cumsum(kept) - 1)[pairs[:, column]]
        if not len(pairs):
            raise InputError(f"every pair of {'-'.join(link)} has a zero vector: check {name}")
    rows = read(side.rows, np.flatnonzero(kept))
    return Vectors(list(compress(side.words, kept)), rows), renumbered


@dataclass(frozen=True)
class _Problem:
    """Normalised vectors, their most frequent rows on the workers (``heads``), and seed pairs."""

    runtime: Runtime
    sides: Mapping[str, Vectors]
    heads: Mapping[str, Remote]
    seeds: Mapping[Link, np.ndarray]

    def induce_seed(self, a: str, b: str, unsupervised: bool) -> np.ndarray:
        """Return pairs for two languages with no dictionary: from vectors or identical strings."""
        if unsupervised:
            log.info("linking %s to %s with no seed", b, a)
            pool = held_out.pool_for(self.runtime, 1)
            task = self.runtime.submit(find_seed, self.heads[a], self.heads[b], pool)
            return self.runtime.gather([task], "aligning")[0][0]
        if len(alike := self._identical(a, b)) < MIN_IDENTICAL_PAIRS:
            raise InputError(
                f"only {len(alike)} words are spelt alike in {a} and {b}, too few to start from: "
                f"give --dictionary {a}-{b}=FILE, or --unsupervised"
            )
        return alike

    def fit(
        self, links: Sequence[Link], rounds: int, only: str | None = None
    ) -> tuple[dict[str, Projection], dict[str, dict[str, Any]]]:
        """Fit every language's map, or ``only`` one, and refit it in ``rounds`` of self-learning.

        Also return the number of seed and of induced pairs in each link, and the precision on its
        held-out words, which join only the last fit.
        """

        def solve(moments: dict[Link, linear.Moments]) -> dict[str, Projection]:
            return {only: joint.into([*moments.values()])} if only else joint.together(moments)

        def moments(link: Link, pairs: np.ndarray) -> linear.Moments:
            return summed_moments(self.runtime, [self.sides[name].rows for name in link], pairs)

        seeds = {link: self._seed(*link) for link in links}
        known = {link: self._known(link, seeds[link]) for link in links}
        training = {link: moments(link, known[link].seed) for link in links}
        induced = {link: moments(link, NO_PAIRS) for link in links}
        for _ in range(max(rounds, 1)):
            found = self._matched(known, solve({k: training[k] + induced[k] for k in links}))
            induced = {link: found[link][0] for link in links} if rounds else induced
        counts: dict[str, dict[str, Any]] = {}
        for link, (_, hits) in found.items():
            facts = counts["-".join(link)] = {"seed_pairs": len(seeds[link])}
            facts |= {"induced_pairs": induced[link].count} if rounds else {}
            if len(hits):
                facts["held_out"] = held_out.precision_report(known[link].held_out, hits)
                training[link] += moments(link, seeds[link][~among(seeds[link], known[link].seed)])
        return solve({link: training[link] + induced[link] for link in links}), counts

    def moved(self, maps: Mapping[str, Projection]) -> "_Problem":
        """Return the problem with these languages moved into the shared space."""
        sides, heads = dict(self.sides), dict(self.heads)
        for name, steps in maps.items():
            sides[name] = replace(sides[name], rows=mapped(sides[name].rows, steps.apply))
            heads[name] = self.runtime.submit(steps.apply, heads[name])
        return replace(self, sides=sides, heads=heads)

    def _matched(
        self, known: Mapping[Link, Known], maps: Mapping[str, Projection]
    ) -> dict[Link, tuple[linear.Moments, np.ndarray]]:
        """Return :func:`_match` of each link, from a task for each."""
        mappings = (linear.Mapping(*(maps.get(name, Projection()) for name in k)) for k in known)
        parts = [
            (self.heads[a], self.heads[b], mapping, known[a, b])
            for (a, b), mapping in zip(known, mappings, strict=True)
        ]
        tasks = self.runtime.starmap(_match, parts, held_out.pool_for(self.runtime, len(parts)))
        return dict(zip(known, self.runtime.gather(tasks, "matching"), strict=True))

    def _seed(self, a: str, b: str) -> np.ndarray:
        ahead, back = (self.seeds.get(link, NO_PAIRS) for link in ((a, b), (b, a)))
        return merged([ahead, back[:, ::-1]])

    def _known(self, link: Link, seed: np.ndarray) -> Known:
        """Split a seed. If it is the identical strings, they must not give held-out ones away."""
        (training, tested), identical = held_out.split(seed), self._identical(*link)
        is_alike = len(tested) and among(seed, identical).all()
        return Known(training, tested, training if is_alike else identical)

    def _identical(self, a: str, b: str) -> np.ndarray:
        return identical_pairs((self.sides[a].words, self.sides[b].words))


def _match(
    x: np.ndarray, y: np.ndarray, mapping: linear.Mapping, known: Known, pool: DevicePool
) -> tuple[linear.Moments, np.ndarray]:
    """Return the moments of HNN's confident matches, and the hits of the held-out words."""
    mapped = held_out.matching(x, y, mapping, known, pool)
    induced = mapped.training_pairs(mapped.induced(known.seed))
    return induced.moments, held_out.first_hits(mapped, known.held_out)
