"""Map some languages into one space and smooth it by character n-grams, on the workers.

The n-grams are shared between languages, so a rare word also borrows from its cognates. Smoothing
mixes rows but not columns. So the bands of rows are cut into panels of columns, a task solves each
panel with no message to any other, and the panels are cut into bands again.
"""

from collections.abc import Mapping, Sequence
from itertools import chain

import numpy as np
from scipy import sparse

from hnn_dist.alignment.pairs import HEAD
from hnn_dist.alignment.projection import Projection
from hnn_dist.cluster.runtime import Remote, Runtime
from hnn_dist.embedding.monolingual import Monolingual
from hnn_dist.embedding.subwords import Smoother
from hnn_dist.kernels.geometry import unit
from hnn_dist.kernels.tiles import slices

_PANEL = 32


def smoothed(
    runtime: Runtime,
    languages: Mapping[str, Monolingual],
    maps: Mapping[str, Projection],
    dictionary: sparse.csr_array | None = None,
) -> dict[str, list[Remote]]:
    """Return each language's bands of unit vectors in the shared space.

    With a ``dictionary`` ``D`` over the stacked vocabularies, they are then multiplied by
    ``I + D``: as in TI-LSA, each word is averaged with its translations.
    """
    runtime, sides = runtime.on_cores(), list(languages.values())
    sizes, dimension = [len(each.words) for each in sides], min(each.dimension for each in sides)
    words = runtime.share("\n".join(chain.from_iterable(each.words for each in sides)))
    counts = runtime.share(np.concatenate([each.frequencies for each in sides]))
    smoother = runtime.submit(_smoother, words, counts, [each.strength for each in sides], sizes)

    steps = [(maps[name], band) for name, each in languages.items() for band in each.bands]
    bands = runtime.starmap(Projection.apply, steps)
    cuts = [[(band, np.s_[:, span]) for band in bands] for span in slices(dimension, _PANEL)]
    panels = runtime.map(_smooth, [runtime.anywhere(_part, each) for each in cuts], smoother)
    if dictionary is not None and dictionary.nnz:
        lengths = runtime.submit(_lengths, runtime.map(_squares, panels))
        panels = runtime.map(_average, panels, lengths, runtime.share(dictionary))

    found, first = {}, 0
    for name, size in zip(languages, sizes, strict=True):
        spans = [slice(first + span.start, first + span.stop) for span in slices(size, HEAD)]
        parts = [runtime.anywhere(_part, [(panel, span) for panel in panels]) for span in spans]
        found[name], first = runtime.map(_band, parts, dimension), first + size
    return found


def _smoother(
    lines: str, counts: np.ndarray, strengths: Sequence[float], sizes: Sequence[int]
) -> Smoother:
    return Smoother.of(lines.split("\n"), counts, np.repeat(strengths, sizes))


def _part(array: np.ndarray, index: slice | tuple[slice, slice]) -> np.ndarray:
    return array[index].copy()  # a view would keep the whole alive


def _smooth(parts: Sequence[np.ndarray], smoother: Smoother) -> np.ndarray:
    panel = np.concatenate(parts)
    return smoother.apply(np.pad(panel, ((0, 0), (0, _PANEL - panel.shape[1]))))


def _squares(panel: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", panel, panel)


def _lengths(squares: Sequence[np.ndarray]) -> np.ndarray:
    return np.sqrt(np.maximum(np.sum(squares, axis=0), np.float32(1e-30)))[:, None]


def _average(panel: np.ndarray, lengths: np.ndarray, dictionary: sparse.csr_array) -> np.ndarray:
    units = panel / lengths
    return units + dictionary @ units


def _band(parts: Sequence[np.ndarray], dimension: int) -> np.ndarray:
    return unit(np.hstack(parts)[:, :dimension])
