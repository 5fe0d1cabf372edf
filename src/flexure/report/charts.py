"""Scales for the report's charts, which the page templates draw as SVG."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple


class Point(NamedTuple):
    x: float
    y: float
    interval: Sequence[float] | None = None


class Series(NamedTuple):
    name: str
    points: Sequence[Point]
    style: Literal["line", "dashed", "dots"] = "line"


@dataclass(frozen=True)
class Scale:
    """Maps a value to its share of the axis, from 0 to 1."""

    low: float
    high: float
    ticks: Sequence[tuple[float, str]]
    log: bool = False

    def __call__(self, value: float) -> float:
        low, high, at = (math.log(v) if self.log else v for v in (self.low, self.high, value))
        return (at - low) / (high - low)


Unit = Literal["count", "log", "size", "percent", "points", "plain"]


def fit_scale(values: Iterable[float], unit: Unit) -> Scale:
    seen = sorted(set(values))
    low, high = seen[0], seen[-1]
    if unit in ("log", "size"):
        low, high = low / 1.15, high * 1.15
        marks = _spaced(seen, (high / low) ** 0.06) if unit == "size" else _log_marks(low, high)
        return Scale(low, high, [(at, f"{at:g}") for at in marks if low <= at <= high], log=True)
    rough = max((high - low) / 5, 1 if unit == "count" else 0.004)
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(power * each for each in (1, 2, 5, 10) if power * each >= rough)
    first = math.floor(low / step + 1e-9)
    last = max(first + 1, math.ceil(high / step - 1e-9))
    marks = [round(index * step, 10) for index in range(first, last + 1)]
    return Scale(marks[0], marks[-1], [(at, _label(at, unit)) for at in marks])


def _log_marks(low: float, high: float) -> list[float]:
    if high / low < 3:
        return [at for at, _ in fit_scale((low, high), "plain").ticks]
    powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    steps = (1, 2, 3, 5, 7) if high / low < 8 else (1, 2, 5)
    return [step * 10.0**power for power in powers for step in steps]


def _spaced(values: Sequence[float], least_ratio: float) -> list[float]:
    """The values that were measured, but for those whose labels would touch."""
    kept = [values[0]]
    for value in values:
        if value >= kept[-1] * least_ratio:
            kept.append(value)
    return kept


def _label(value: float, unit: Unit) -> str:
    if unit == "percent":
        return f"{value * 100:g}%"
    return f"{value * 100:+g}" if unit == "points" and value else f"{value:g}"


@dataclass(frozen=True, kw_only=True)
class Chart:
    title: str
    caption: str
    x: tuple[str, Unit]
    y: tuple[str, Unit]
    series: Sequence[Series]
    # Names for x = 0, 1, 2 and so on, where x is no quantity.
    categories: Sequence[str] = ()

    def drawn(self) -> list[Series]:
        return [each for each in self.series if each.points]

    def scales(self) -> tuple[Scale, Scale]:
        points = [point for each in self.series for point in each.points]
        heights = (value for point in points for value in (point.y, *(point.interval or ())))
        if self.categories:
            across = Scale(-0.5, len(self.categories) - 0.5, list(enumerate(self.categories)))
        else:
            across = fit_scale((point.x for point in points), self.x[1])
        return across, fit_scale(heights, self.y[1])
