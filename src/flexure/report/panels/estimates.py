"""A section's figures in words and as points. A figure is None where nothing was scored."""

from flexure.report import words
from flexure.report.charts import Point
from flexure.report.words import Summary


def level(figure: Summary | None) -> str:
    if not figure:
        return "n/a"
    low, high = map(words.percent, figure["interval"])
    return f"{words.percent(figure['value'])} ({low} to {high})"


def change(figure: Summary | None, unit: str = "") -> str:
    if not figure:
        return "n/a"
    return f"{words.points(figure['value'])}{unit} ({words.span(figure['interval'])})"


def points(figure: Summary | None) -> str:
    return change(figure, " points")


def is_drop(figure: Summary | None) -> bool:
    return bool(figure and figure["interval"][1] < 0)


def is_rise(figure: Summary | None) -> bool:
    return bool(figure and figure["interval"][0] > 0)


def point(x: float, figure: Summary) -> Point:
    return Point(x, figure["value"], figure["interval"])
