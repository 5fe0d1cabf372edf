"""The spread between framings."""

from flexure.report import words
from flexure.report.panels.panel import Grid, Panel
from flexure.report.words import Summary


def panel(summary: Summary) -> Panel:
    section = summary["templates"]
    ranked = sorted(section["scores"].items(), key=lambda item: -item[1])
    spread, interval = words.points(section["spread"]), words.span(section["interval"])
    gap = f"{spread} points on fresh tasks, {interval}"
    if section["interval"][0] > 0:
        finding = f"Framing matters: {section['best']} beats {section['worst']} ({gap})."
    else:
        finding = f"No framing is confirmed to beat another (best less worst: {gap})."
    return Panel(
        title="Framings",
        findings=[finding],
        tables=[
            Grid(
                ("framing", words.level_name(summary)),
                [(name, words.percent(score)) for name, score in ranked],
            )
        ],
    )
