"""The geometry of a `usual` control's chart. Places are percentages, so it fits any width with text of one size."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

from karhutla_dq.formats.controls.baseline import Band
from karhutla_dq.formats.controls.usual import Judged


@dataclass(frozen=True)
class Mark:
    x: float
    y: float
    figure: Judged


@dataclass(frozen=True)
class BandChart:
    marks: list[Mark]
    bands: list[str]
    """A polygon's points for each run of figures that have a range."""
    levels: list[tuple[float, str]]
    """The y of each grid line, and its label."""


def band_chart(history: Sequence[Judged]) -> BandChart:
    """One step for each figure, as the control takes them. A day with no rows leaves no gap."""
    ends = [end for each in history if isinstance(each.band, Band) for end in each.band if math.isfinite(end)]
    values = [*ends, *(each.value for each in history)]
    step = _round_up((max(values) - min(values) or abs(values[0]) or 1) / 4)
    lowest = math.floor(min(values) / step)
    steps = max(math.ceil(max(values) / step) - lowest, 1)
    width, places = 100 / len(history), max(-math.floor(math.log10(step)), 0)

    def y(value: float) -> float:
        return round(min(max(100 - (value / step - lowest) / steps * 100, 0), 100), 2)

    bands = []
    ranges = ((at, each.band if isinstance(each.band, Band) else None) for at, each in enumerate(history))
    for _, run in groupby(ranges, lambda pair: pair[1] is None):
        if edges := [((at + side) * width, band) for at, band in run if band for side in (0, 1)]:
            outline = [*((x, band.high) for x, band in edges), *((x, band.low) for x, band in reversed(edges))]
            bands.append(" ".join(f"{x:.2f},{y(value)}" for x, value in outline))
    return BandChart(
        marks=[Mark(round((at + 0.5) * width, 2), y(each.value), each) for at, each in enumerate(history)],
        bands=bands,
        levels=[(y(level * step), f"{level * step:,.{places}f}") for level in range(lowest, lowest + steps + 1)],
    )


def _round_up(size: float) -> float:
    power = 10.0 ** math.floor(math.log10(size))
    return next(power * factor for factor in (1, 2, 5, 10) if power * factor >= size)
