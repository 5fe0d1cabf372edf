"""What the model's quotes came to."""

from flexure.report import words
from flexure.report.panels import estimates
from flexure.report.panels.panel import Grid, Panel
from flexure.report.words import Summary

QUOTES = {
    "supported": "is in the context and bears on the answer",
    "related": "is in the context and on the subject, but does not state the answer",
    "unrelated": "is in the context, but about something else",
    "too_long": "is in the context, but too long to point at anything",
    "not_found": "is not in the context",
    "missing": "was not given",
}


def panel(summary: Summary) -> Panel:
    section, level = summary["grounding"], words.level_name(summary)
    findings = [
        f"A real quote supports {estimates.level(section['supported'])} of answers, and "
        f"{words.percent(section['not_found']['value'])} quote words that are not in the context."
    ]
    supported, otherwise = section["score_if_supported"], section["score_otherwise"]
    if supported and otherwise:
        findings.append(
            f"{level.capitalize()} is {estimates.level(supported)} with such support, and "
            f"{estimates.level(otherwise)} without."
        )
    return Panel(
        title="Grounding",
        findings=findings,
        tables=[
            Grid(
                ("the quote", "answers"),
                [(quote, words.count(section["counts"][name])) for name, quote in QUOTES.items()],
            )
        ],
    )
