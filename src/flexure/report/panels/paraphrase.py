"""How many rewrites were fit to ask."""

from flexure.report import words
from flexure.report.panels.panel import Grid, Panel
from flexure.report.words import Summary

STAGES = {
    "rewritten": "rewrites",
    "checked": "passed the rules, and were checked for meaning",
    "kept": "kept",
    "decoys": "pairs of different questions, to test that check",
    "decoys_passed": "of those, wrongly called the same",
}


def panel(summary: Summary) -> Panel:
    section = summary["paraphrase"]
    rewrites = words.plural(section["rewritten"], "paraphrase")
    return Panel(
        title="Paraphrases",
        findings=[f"Of the model's {rewrites}, {section['kept']:,} passed the checks."],
        tables=[
            Grid(
                ("stage", "count"),
                [(stage, words.count(section[name])) for name, stage in STAGES.items()],
            )
        ],
    )
