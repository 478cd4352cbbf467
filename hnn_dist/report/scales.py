"""From data to pixels along one axis, with round ticks."""

import math
from dataclasses import dataclass

import numpy as np

from hnn_dist.report.elements import Axis

_TICKS = 6
_FLOAT_POWERS = 308
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


@dataclass(frozen=True)
class Scale:
    """``low`` and ``high`` are logarithms on a logarithmic axis, and land on ``pixels``."""

    low: float
    high: float
    pixels: tuple[float, float]
    log: bool
    ticks: dict[float, str]

    def __call__(self, values: np.ndarray | float) -> np.ndarray:
        values = np.log10(values) if self.log else np.asarray(values)
        start, stop = self.pixels
        return start + (values - self.low) / (self.high - self.low) * (stop - start)


def drawable(axis: Axis, values: np.ndarray) -> np.ndarray:
    """Say which values have a place on the axis."""
    return np.isfinite(values) & (values > 0 if axis.log else True)


def fit_scale(axis: Axis, values: np.ndarray, pixels: tuple[float, float]) -> Scale:
    """Return a scale that shows all of ``values`` that can be drawn."""
    if axis.categories:
        names = {float(i): name for i, name in enumerate(axis.categories)}
        return Scale(-0.5, len(names) - 0.5, pixels, False, names)
    values = values[drawable(axis, values)]
    spread = np.log10(values) if axis.log else values
    low, high = (float(spread.min()), float(spread.max())) if len(values) else (0.0, 1.0)
    margin = 0.04 * (high - low) if high - low > 1e-9 * abs(high) else max(abs(high) / 10, 0.5)
    low, high = low - margin, high + margin
    if axis.log:
        ticks = _log_ticks(low, high)
    else:
        ticks = _linear_ticks(low, high, whole=bool((values == np.round(values)).all()))
    return Scale(low, high, pixels, axis.log, {tick: _label(tick) for tick in ticks})


def _linear_ticks(low: float, high: float, whole: bool = False) -> list[float]:
    rough = max((high - low) / _TICKS, 1.0 if whole else 0.0)
    unit = 10.0 ** math.floor(math.log10(rough))
    step = next(size * unit for size in (1, 2, 5, 10) if size * unit >= rough)
    return [i * step for i in range(math.ceil(low / step), math.floor(high / step) + 1)]


def _log_ticks(low: float, high: float) -> list[float]:
    if high - low < 0.8:
        return [tick for tick in _linear_ticks(10**low, 10**high) if tick > 0]
    sizes = (1, 2, 5) if high - low < 2.7 else (1,)
    powers = range(math.floor(low), math.ceil(high) + 1, math.ceil((high - low) / (_TICKS + 1)))
    return [
        size * 10.0**power
        for power in powers
        for size in sizes
        if low <= power + math.log10(size) <= high and abs(power) < _FLOAT_POWERS
    ]


def _label(value: float) -> str:
    if value == 0 or 1e-4 <= abs(value) < 1e7:
        return f"{value:,.7g}".replace("-", "−")
    size, power = f"{value:.2e}".split("e")
    factor = "" if float(size) == 1 else f"{float(size):g}×"
    return f"{factor}10{str(int(power)).translate(_SUPERSCRIPTS)}"
