"""What one probe's section of the summary looks like, whatever it is drawn on."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from flexure.report import words
from flexure.report.charts import Chart, Point
from flexure.report.words import Summary


class Grid(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    shape: Literal["figures", "prose", "matrix"] = "figures"


@dataclass(frozen=True, kw_only=True)
class Panel:
    """The terminal shows only `findings`, which are whole sentences."""

    title: str
    findings: Sequence[str] = ()
    charts: Sequence[Chart] = ()
    tables: Sequence[Grid] = ()
    is_folded: bool = False


def shown_level(figure: Summary | None) -> str:
    if not figure:
        return "n/a"
    return f"{words.percent(figure['value'])} ({words.between(figure['interval'])})"


def shown_change(figure: Summary | None, unit: str = "") -> str:
    if not figure:
        return "n/a"
    return f"{words.points(figure['value'])}{unit} ({words.span(figure['interval'])})"


def shown_points(figure: Summary | None) -> str:
    return shown_change(figure, " points")


def is_drop(figure: Summary | None) -> bool:
    return bool(figure and figure["interval"][1] < 0)


def is_rise(figure: Summary | None) -> bool:
    return bool(figure and figure["interval"][0] > 0)


def point(x: float, figure: Summary) -> Point:
    return Point(x, figure["value"], figure["interval"])
