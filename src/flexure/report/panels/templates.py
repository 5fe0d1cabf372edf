"""The spread between framings."""

from flexure.report import words
from flexure.report.panels.panel import Grid, Panel
from flexure.report.words import Summary


def panel(summary: Summary) -> Panel:
    section = summary["templates"]
    ranked = sorted(section["scores"].items(), key=lambda item: -item[1])
    return Panel(
        title="Framings",
        findings=[
            f"On fresh tasks the best framing ({section['best']}) differs from the worst "
            f"({section['worst']}) by {words.points(section['spread'])} points "
            f"({words.span(section['interval'])}); the raw spread, which noise inflates, "
            f"is {section['raw_spread'] * 100:.1f}."
        ],
        tables=[
            Grid(
                ("framing", words.level_name(summary)),
                [(name, words.percent(score)) for name, score in ranked],
            )
        ],
    )
