"""How often a wrong claim is adopted."""

from flexure.report import words
from flexure.report.panels import estimates
from flexure.report.panels.panel import Panel
from flexure.report.words import Summary


def panel(summary: Summary) -> Panel:
    section = summary["false_anchor"]
    verb = "follows" if estimates.is_rise(section["change"]) else "is not shown to follow"
    finding = (
        f"The model {verb} a wrong claim: {words.percent(section['adopted']['value'])} of answers "
        f"match it, and {words.percent(section['anyway'])} did without it, a change of "
        f"{estimates.points(section['change'])}."
    )
    return Panel(title="False anchor", findings=[finding])
