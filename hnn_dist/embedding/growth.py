"""Grow a dictionary by self-learning: map the languages, smooth, match by HNN, and repeat.

It works on each language's ``HEAD`` most frequent words, so its cost does not grow with the
vocabulary. The vectors stay on the workers, and the driver sees pairs and (d, d) moments.
"""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, count
from typing import Any, Literal

import numpy as np
from scipy import sparse
from scipy.special import bdtrc

from hnn_dist.alignment import joint, linear
from hnn_dist.alignment.joint import Link
from hnn_dist.alignment.pairs import HEAD, NO_PAIRS, among, identical_pairs, merged
from hnn_dist.alignment.projection import Projection
from hnn_dist.cluster.context import Context
from hnn_dist.embedding import held_out
from hnn_dist.embedding.dictionaries import groups_of, language_rows, reached
from hnn_dist.embedding.held_out import Known
from hnn_dist.embedding.monolingual import Monolingual
from hnn_dist.embedding.smoothing import smoothed
from hnn_dist.kernels.pool import DevicePool

log = logging.getLogger("hnn_dist")

Rounds = int | Literal["auto"]
Languages = Mapping[str, Monolingual]

_MAX_ROUNDS = 10
_PAIRS_A_DIMENSION = 4
_MIN_SEED = 10
"""Fewer pairs map all words onto a few directions, so they are no link."""
_WORDS_TO_JUDGE = 200
"""Fewer held-out words cannot show a round's gain, so growth goes on until the pairs settle."""
_MIN_GAIN, _MIN_NEW = 0.002, 0.1  # in mean reciprocal rank; as a share of the pairs
_MIN_FOUND, _SIGNIFICANCE = 0.05, 1e-5


@dataclass(frozen=True)
class Induced:
    """Induced ``pairs`` (p, 2) of two languages, and the ``hits`` of the held-out words."""

    source: str
    target: str
    pairs: np.ndarray
    hits: np.ndarray


@dataclass(frozen=True)
class Growth:
    """The state between two rounds.

    ``kept`` has the pairs of the best round, with the hits of the space that was fitted to them.
    ``proposed`` has the next round's pairs, or nothing if growth has ended.
    """

    kept: tuple[Induced, ...] = ()
    proposed: tuple[Induced, ...] = ()
    rounds: tuple[dict[str, float], ...] = ()


@dataclass(frozen=True)
class Joined:
    """Languages that share a space: the ``maps`` into it, and what growth found and measured."""

    maps: dict[str, Projection]
    induced: tuple[Induced, ...] = ()
    rounds: tuple[dict[str, float], ...] = ()
    precision: tuple[tuple[str, dict[str, Any]], ...] = ()


def join_languages(
    context: Context,
    languages: Languages,
    dictionaries: Mapping[Link, np.ndarray],
    rounds: Rounds,
    origin: object,
) -> list[Joined]:
    """Return the groups of languages that can be joined, by dictionaries or by identical strings.

    Identical strings may mean nothing. So a link by them stands only if, after growth, contexts
    alone match those that were held out.
    """
    heads, names = {name: each.head() for name, each in languages.items()}, list(languages)
    seeds = {link: pairs[pairs.max(axis=1) < HEAD] for link, pairs in dictionaries.items()}
    seeds = {link: each if len(each) >= _MIN_SEED else NO_PAIRS for link, each in seeds.items()}
    identical = {(a, b): identical_pairs((heads[a].words, heads[b].words)) for a, b in seeds}
    candidates = [link for link in seeds if len(held_out.split(identical[link])[1])]
    candidates.sort(key=lambda link: -len(identical[link]))
    while True:
        links = [link for link, pairs in seeds.items() if len(pairs)]
        guessed: list[Link] = []
        for a, b in candidates:
            if b not in reached([a], links + guessed):
                guessed.append((a, b))
        known = _known(heads, seeds, identical, guessed)
        groups = [
            _Group(context, {name: heads[name] for name in group}, seeds, known, guessed)
            for group in groups_of(names, links + guessed)
        ]
        growths = [group.grow(rounds, origin) for group in groups]
        hits = {(e.source, e.target): e.hits for growth in growths for e in growth.kept}
        failed = [(a, b) for a, b in guessed if not _above_chance(hits[a, b], len(heads[b].words))]
        if not failed:
            return [group.finish(growth) for group, growth in zip(groups, growths, strict=True)]
        candidates = [link for link in candidates if link not in failed]


def _known(
    heads: Languages,
    seeds: Mapping[Link, np.ndarray],
    identical: Mapping[Link, np.ndarray],
    guessed: Sequence[Link],
) -> dict[Link, Known]:
    """Hold words out of each link. Two languages with no dictionary are tested through a third."""
    known = {link: Known(*held_out.split(pairs), identical[link]) for link, pairs in seeds.items()}
    both_ways = {(b, a): pairs[:, ::-1] for (a, b), pairs in seeds.items()} | dict(seeds)
    held = {link: each.held_out for link, each in known.items()}
    held |= {(b, a): pairs[:, ::-1] for (a, b), pairs in held.items()}
    for a, b in (link for link, pairs in seeds.items() if not len(pairs)):
        if (a, b) in guessed:
            kept, tested = held_out.split_by_stem(identical[a, b], heads[a].words)
            known[a, b] = Known(NO_PAIRS, tested, kept)
        else:
            routes = (_chained(held[a, c], both_ways[c, b]) for c in heads if c not in (a, b))
            known[a, b] = known[a, b]._replace(held_out=merged([*routes]))
    return known


def _chained(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    a, b = (sparse.csr_array((np.ones(len(p)), p.T), (HEAD, HEAD)) for p in (first, second))
    return np.column_stack((a @ b).nonzero())


def _above_chance(hits: np.ndarray, targets: int) -> bool:
    """Say whether more held-out words find their partner than luck can explain.

    It must be among the first ten of ``HEAD`` targets, and among fewer in proportion.
    """
    depth = max(10 * targets // HEAD, 1)
    found, chance = int(np.sum(hits <= depth)), depth / targets
    return found >= _MIN_FOUND * len(hits) and bdtrc(found - 1, len(hits), chance) < _SIGNIFICANCE


@dataclass(frozen=True)
class _Group:
    """The most frequent words of connected languages. ``guessed`` links have no dictionary."""

    context: Context
    heads: Languages
    seeds: Mapping[Link, np.ndarray]
    known: Mapping[Link, Known]
    guessed: Sequence[Link]

    @property
    def links(self) -> list[Link]:
        return list(combinations(self.heads, 2))

    def grow(self, rounds: Rounds, origin: object) -> Growth:
        """Run so many rounds, or until they stop gaining. Each replaces the pairs of the last."""
        known = [self.known[link] for link in self.links]
        checkpoint = self.context.checkpoint(
            "-".join(["growth", *self.heads]), origin, known, rounds
        )
        first = tuple(Induced(*link, self._start(link, rounds), np.empty(0)) for link in self.links)
        state = checkpoint.load(Growth) or Growth(proposed=first)
        for number in count(len(state.rounds)):
            if not state.proposed:
                break
            scored, proposed = self._round(state.proposed)
            facts = self._facts(scored, state.kept)
            log.info("round %d: %s induced pairs", number, f"{facts['pairs']:,}")
            if rounds == "auto" and state.rounds:
                better, goes_on = _progress(state.rounds[-1], facts)
                goes_on &= number < _MAX_ROUNDS
            else:
                better, goes_on = True, number != rounds
            kept = scored if better else state.kept
            state = Growth(kept, proposed if goes_on else (), (*state.rounds, facts))
            checkpoint.save(state)
        return state

    def finish(self, growth: Growth) -> Joined:
        """Fit the maps to the whole dictionaries, held-out words too, and to the induced pairs."""
        if not self.links:
            return Joined(dict.fromkeys(self.heads, Projection()))
        found = {}
        for link, each in zip(self.links, growth.kept, strict=True):
            given = np.isin(each.pairs[:, 0], self.seeds[link][:, 0])
            found[link] = replace(each, pairs=each.pairs[~given])
        maps = self._fit({link: merged([self.seeds[link], e.pairs]) for link, e in found.items()})
        precision = tuple(
            (
                "-".join(link),
                held_out.precision_report(self.known[link].held_out, each.hits)
                | {"identical_strings": link in self.guessed},
            )
            for link, each in found.items()
            if len(each.hits)
        )
        return Joined(maps, tuple(found.values()), growth.rounds, precision)

    def _start(self, link: Link, rounds: Rounds) -> np.ndarray:
        """Return the identical strings if the seed is too small to start from, or else no pairs."""
        seed, tested, identical = self.known[link]
        few = 0 < len(seed) < _PAIRS_A_DIMENSION * self.heads[link[0]].dimension
        if link in self.guessed or (few and rounds):
            return identical[~np.isin(identical[:, 0], np.r_[seed, tested][:, 0])]
        return NO_PAIRS

    def _fit(self, pairs: Mapping[Link, np.ndarray]) -> dict[str, Projection]:
        cores, heads = self.context.connect().on_cores(), self.heads
        parts = [(*heads[a].bands, *heads[b].bands, each) for (a, b), each in pairs.items()]
        moments = cores.gather(cores.starmap(linear.Moments.of, parts))
        return joint.together(dict(zip(pairs, moments, strict=True)))

    def _round(self, induced: Sequence[Induced]) -> tuple[tuple[Induced, ...], tuple[Induced, ...]]:
        """Fit a space to these pairs. Return them with its hits, and the pairs that it induces."""
        runtime = self.context.connect()
        found = dict(zip(self.links, induced, strict=True))
        maps = self._fit({k: merged([self.known[k].seed, e.pairs]) for k, e in found.items()})
        spelt = smoothed(runtime, self.heads, maps)
        parts = []
        for a, b in self.links:
            mapping = linear.Mapping(maps[a], maps[b])
            unspelt = (*self.heads[a].bands, *self.heads[b].bands, mapping)
            judged_on = unspelt if (a, b) in self.guessed else None
            parts.append((*spelt[a], *spelt[b], self.known[a, b], judged_on))
        tasks = runtime.starmap(_match, parts, held_out.pool_for(runtime, len(parts)))
        results = list(zip(induced, runtime.gather(tasks, "matching"), strict=True))
        scored = tuple(replace(each, hits=hits) for each, (_, hits) in results)
        return scored, tuple(replace(each, pairs=pairs) for each, (pairs, _) in results)

    def _facts(self, scored: Sequence[Induced], earlier: Sequence[Induced]) -> dict[str, float]:
        """Count all pairs and new ones. Give the mean reciprocal rank if dictionaries allow."""
        facts: dict[str, float] = {"pairs": sum(len(each.pairs) for each in scored)}
        old = (among(a.pairs, b.pairs).sum() for a, b in zip(scored, earlier, strict=False))
        facts["new_pairs"] = facts["pairs"] - int(sum(old))
        hits = np.concatenate([each.hits for each in scored])
        if len(hits) >= _WORDS_TO_JUDGE and not set(self.guessed) & set(self.links):
            facts["reciprocal_rank"] = float(np.mean(1 / hits))
        return facts


def _progress(before: Mapping[str, float], now: Mapping[str, float]) -> tuple[bool, bool]:
    """Say whether a round is worth keeping, and whether another is worth trying."""
    if "reciprocal_rank" not in now:
        return True, now["new_pairs"] > _MIN_NEW * now["pairs"]
    gain = now["reciprocal_rank"] - before["reciprocal_rank"]
    return gain >= 0, gain > _MIN_GAIN


def _match(
    x: np.ndarray,
    y: np.ndarray,
    known: Known,
    judged_on: tuple[np.ndarray, np.ndarray, linear.Mapping] | None,
    pool: DevicePool,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the pairs that smoothed vectors induce, and the hits of the held-out words.

    Identical strings would find each other by their n-grams. So they are ``judged_on`` vectors
    that are not smoothed, and are never induced.
    """
    mapped = held_out.matching(x, y, linear.Mapping(), known, pool)
    pairs = mapped.induced(known.seed)
    pairs = pairs[x[pairs[:, 0]].any(axis=1) & y[pairs[:, 1]].any(axis=1)]
    if judged_on:
        pairs = pairs[~np.isin(pairs[:, 0], known.held_out[:, 0])]
        mapped = held_out.matching(*judged_on, known, pool)
    return pairs, held_out.first_hits(mapped, known.held_out)


def extended(
    dictionary: sparse.csr_array, sizes: Mapping[str, int], induced: Iterable[Induced]
) -> sparse.csr_array:
    """Give each word its induced translation, unless the dictionary has one in that language."""
    rows, grown = language_rows(sizes), dictionary
    for each in induced:
        sides = [(rows[each.source], each.pairs[:, 0]), (rows[each.target], each.pairs[:, 1])]
        for (own, words), (other, translations) in (sides, sides[::-1]):
            new = np.diff(dictionary[own, other].indptr)[words] == 0
            new &= np.bincount(words)[words] == 1  # or its weights would not add up to 1
            where = (own.start + words[new], other.start + translations[new])
            grown = grown + sparse.csr_array((np.ones(new.sum(), np.float32), where), grown.shape)
    return grown
