"""The job of ``align``: ready vectors of several languages into one space."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations
from typing import Any

import numpy as np

from hnn_dist.alignment import joint, linear
from hnn_dist.alignment.joint import Link
from hnn_dist.alignment.normalization import fit_normalization
from hnn_dist.alignment.projection import Projected, Projection
from hnn_dist.alignment.sample import HEAD, NO_PAIRS, spelt_alike
from hnn_dist.alignment.unsupervised import find_seed
from hnn_dist.cluster.context import Context
from hnn_dist.cluster.executor import Remote, Runtime
from hnn_dist.cluster.rows import Portion
from hnn_dist.cluster.settings import ClusterOptions
from hnn_dist.embedding.result import Embedding, rows_of
from hnn_dist.errors import InputError
from hnn_dist.io.corpus import check_languages, split_pair
from hnn_dist.io.stored.embedding_file import Ready
from hnn_dist.io.vectors.load import ReadOptions
from hnn_dist.kernels.pool import DevicePool
from hnn_dist.locations import Location
from hnn_dist.options import NON_NEGATIVE, option
from hnn_dist.retrieval.inputs import Vectors, load_pairs, load_side
from hnn_dist.retrieval.postprocess.lists import merged
from hnn_dist.retrieval.prepare import LEAST_ALIKE, summed_moments

log = logging.getLogger("hnn_dist")

Given = Sequence[tuple[str, Any]]


@dataclass(frozen=True, kw_only=True)
class JoinOptions:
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


def join(
    context: Context,
    vectors: Given,
    dictionaries: Given,
    base: Embedding | None,
    options: JoinOptions,
) -> Embedding:
    """Return the space. Each of the ``vectors`` is a file, or words and an array.

    The languages of a ``base`` stay as they are, and the others join them one at a time.
    """
    fixed = list(base.words) if base else []
    names = _checked([*fixed, *(name for name, _ in vectors)], [*vectors, *dictionaries])
    links = [split_pair(label, names, "a dictionary", "--vectors") for label, _ in dictionaries]
    if same := [a for a, b in links if a == b or {a, b} <= set(fixed)]:
        raise InputError(f"a dictionary from {same[0]} links no new language: leave it out")
    loose = [name for name in names if name not in _reached(fixed or names[:1], links)]
    if loose and links and not options.unsupervised:
        raise InputError(
            f"no dictionaries lead from {names[0]} to {', '.join(loose)}: add one, such as "
            f"--dictionary {names[0]}-{loose[0]}=FILE, or --unsupervised"
        )
    context.start(options.cluster)
    with context.stage("load"):
        sides = {name: Vectors(base.words[name], rows_of(base, name)) for name in fixed if base}
        for name, given in vectors:
            words, rows = (None, given) if isinstance(given, Location) else given
            sides[name] = load_side(context, name, rows, words, options.reading, "cosine", None)
        seeds: dict[Link, np.ndarray] = {}
        for (a, b), (_, given) in zip(links, dictionaries, strict=True):
            pairs = load_pairs(given, sides[a], sides[b], seed=True)
            seeds[a, b] = merged([seeds.get((a, b), NO_PAIRS), pairs])
    runtime = context.connect(options.cluster)
    with context.stage("align"):
        for name in names[len(fixed) :]:
            steps = fit_normalization("unit,center,unit", sides[name].rows, runtime.supply.scan)
            sides[name] = replace(sides[name], rows=Projected(sides[name].rows, steps))
        fit = _Fit(runtime, sides, seeds)
        while loose := [n for n in names if n not in _reached(fixed or names[:1], [*seeds])]:
            seeds[names[0], loose[0]] = fit.found_seed(names[0], loose[0], options.unsupervised)
        if fixed:
            for name in _reached(fixed, [*seeds])[len(fixed) :]:
                fit.add(name, fixed, options.self_learning)
                fixed.append(name)
        else:
            fit.together(options.self_learning)
    ready = Ready({name: Projected(sides[name].rows, fit.maps[name]) for name in names})
    report = (base.report if base else {}) | {"links": fit.facts}
    return Embedding({n: list(sides[n].words) for n in names}, None, 0.0, report, _ready=ready)


class _Fit:
    """The maps so far, from normalised vectors. Each pair of languages is a task of its own."""

    def __init__(
        self, runtime: Runtime, sides: dict[str, Vectors], seeds: dict[Link, np.ndarray]
    ) -> None:
        self._runtime, self._sides, self._seeds = runtime, sides, seeds
        self._heads = {
            name: runtime.submit(Portion.read, runtime.supply.portion(side.rows, span), home=home)
            for home, (name, side) in enumerate(sides.items())
            for span in [slice(0, min(HEAD, len(side.words)))]
        }
        self.maps = dict.fromkeys(sides, Projection())
        self.facts: dict[str, dict[str, int]] = {}

    def found_seed(self, a: str, b: str, unsupervised: bool) -> np.ndarray:
        if unsupervised:
            log.info("linking %s to %s with no seed", b, a)
            task = self._runtime.submit(find_seed, self._heads[a], self._heads[b], self._pool(1))
            return self._runtime.gather([task], "aligning")[0][0]
        if len(alike := self._alike(a, b)) < LEAST_ALIKE:
            raise InputError(
                f"only {len(alike)} words are spelt alike in {a} and {b}, too few to start from: "
                f"give --dictionary {a}-{b}=FILE, or --unsupervised"
            )
        return alike

    def together(self, rounds: int) -> None:
        given = self._given(list(combinations(self._sides, 2)))
        self.maps = joint.together(given)
        for _ in range(rounds):
            self.maps = joint.together(self._with_induced(given))

    def add(self, name: str, fixed: Sequence[str], rounds: int) -> None:
        given = self._given([(name, other) for other in fixed])
        self.maps[name] = joint.into([*given.values()])
        for _ in range(rounds):
            self.maps[name] = joint.into([*self._with_induced(given).values()])
        # For the languages that follow, this one is a part of the space.
        side, steps = self._sides[name], self.maps[name]
        self._sides[name] = replace(side, rows=Projected(side.rows, steps))
        self._heads[name] = self._runtime.submit(steps.apply, self._heads[name])
        self.maps[name] = Projection()

    def _given(self, links: Sequence[Link]) -> dict[Link, linear.Moments]:
        rows = {name: side.rows for name, side in self._sides.items()}
        self.facts |= {f"{a}-{b}": {"seed_pairs": len(self._seed(a, b))} for a, b in links}
        return {
            (a, b): summed_moments(self._runtime, (rows[a], rows[b]), self._seed(a, b))
            for a, b in links
        }

    def _with_induced(self, given: Mapping[Link, linear.Moments]) -> dict[Link, linear.Moments]:
        runtime, pool = self._runtime, self._pool(len(given))

        def start(home: int, a: str, b: str) -> Remote:
            heads, known = (self._heads[a], self._heads[b]), (self._seed(a, b), self._alike(a, b))
            mapping = linear.Mapping(self.maps[a], self.maps[b])
            return runtime.submit(joint.induced, *heads, mapping, known, pool, home=home)

        found = runtime.gather([start(i, *link) for i, link in enumerate(given)], "matching")
        for (a, b), each in zip(given, found, strict=True):
            self.facts[f"{a}-{b}"]["induced_pairs"] = each.count
        return {link: given[link] + each for link, each in zip(given, found, strict=True)}

    def _seed(self, a: str, b: str) -> np.ndarray:
        ahead, back = (self._seeds.get(link, NO_PAIRS) for link in ((a, b), (b, a)))
        return merged([ahead, back[:, ::-1]])

    def _alike(self, a: str, b: str) -> np.ndarray:
        return spelt_alike((self._sides[a].words, self._sides[b].words))

    def _pool(self, tasks: int) -> DevicePool:
        runtime = self._runtime
        return DevicePool(
            runtime.device, max(runtime.host_slots() // tasks, 1) if runtime.device == "cpu" else 1
        )


def _checked(names: list[str], given: Given) -> list[str]:
    check_languages(names)
    if repeated := [name for name in names if names.count(name) > 1]:
        raise InputError(f"{repeated[0]} is there twice: give each language's vectors once")
    if len(names) < 2:
        raise InputError("a space needs two languages or more: give --vectors LANG=FILE for each")
    for _, path in given:
        if isinstance(path, Location) and not path.exists():
            raise InputError(f"{path} does not exist: check the path")
    return names


def _reached(start: Sequence[str], links: Sequence[Link]) -> list[str]:
    """Return ``start``, and then the languages that links lead to, the nearest first."""
    reached = list(start)
    for name in reached:
        near = (b if a == name else a for a, b in links if name in (a, b))
        reached += [other for other in dict.fromkeys(near) if other not in reached]
    return reached
