"""The half-precision copy of a set of vectors, which the tensor cores read."""

import math
from dataclasses import dataclass

import numpy as np

from hnn_dist.kernels.arrays import Array, module_of
from hnn_dist.kernels.tiles import Packed, slices

# Panels are padded with zeros to whole tiles of any shape, so the inner loops need no masks.
ROW_MULTIPLE = 256
DEPTH_MULTIPLE = 64

# The largest entry is scaled to just under 2**15, near the top of float16's range.
_TOP_EXPONENT = 15
_MAX_GAIN_EXPONENT = 56  # the reciprocal of two gains must be a normal float32


@dataclass(frozen=True)
class PanelLayout:
    """How vectors of one dimension are stored in float16.

    With ``split``, a row holds its rounded entries ``high`` and then ``low``, the rounded
    remainders. The pair carries 22 of float32's 24 bits, and three tensor-core products,
    ``low . high + high . low + high . high``, match a float32 product in accuracy.
    """

    dimension: int
    split: bool

    @property
    def depth(self) -> int:
        return round_up(self.dimension, DEPTH_MULTIPLE)

    @property
    def stride(self) -> int:
        return self.depth * (2 if self.split else 1)

    def panel_bytes(self, count: int) -> int:
        return round_up(count, ROW_MULTIPLE) * self.stride * 2


@dataclass(frozen=True, kw_only=True)
class Paneled(Packed):
    """Float32 ``vectors``, and ``panels`` that hold ``gain * vectors`` in ``layout``."""

    panels: Array
    layout: PanelLayout
    gain: float


def make_panels(vectors: Array, split: bool, workspace: int) -> Paneled:
    """Add panels to float32 vectors on the device.

    The gain is a power of two, so a vector rounds the same way whichever block it is in.
    """
    xp = module_of(vectors)
    count, dimension = vectors.shape
    layout = PanelLayout(dimension, split)
    _, exponent = math.frexp(float(xp.maximum(vectors.max(), -vectors.min())))
    gain = 2.0 ** min(_TOP_EXPONENT - exponent, _MAX_GAIN_EXPONENT)
    panels = xp.zeros((round_up(count, ROW_MULTIPLE), layout.stride), dtype=np.float16)
    for band in slices(count, workspace // (8 * dimension)):
        scaled = vectors[band] * gain
        panels[band, :dimension] = scaled
        if split:
            scaled -= panels[band, :dimension]
            panels[band, layout.depth : layout.depth + dimension] = scaled
    return Paneled(vectors, panels=panels, layout=layout, gain=gain)


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple
