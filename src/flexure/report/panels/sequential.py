"""A task after other problems, beside its controls."""

from flexure.report import words
from flexure.report.panels import estimates
from flexure.report.panels.panel import Grid, Panel
from flexure.report.words import Summary

WAYS = {
    "baseline": "in a fresh context",
    "sequential:prompt": "last in one prompt",
    "sequential:first": "first in that prompt",
    "sequential:prompt-filler": "after filler in one prompt",
    "sequential:turns": "after earlier turns",
    "sequential:turns-filler": "after turns of filler",
}


def panel(summary: Summary) -> Panel:
    section = summary["sequential"]
    scores, tokens = section["scores"], section["tokens_per_problem"]
    return Panel(
        title=f"After {words.plural(section['earlier'], 'earlier problem')}",
        findings=_findings(section["changes"]),
        tables=[
            Grid(
                ("the task is asked", words.level_name(summary), "output tokens for each problem"),
                [
                    (way, estimates.level(scores[name]), words.count(tokens[name]))
                    for name, way in WAYS.items()
                ],
            ),
            Grid(
                ("the task is asked", "rather than", "change, in points"),
                [
                    (WAYS[name], WAYS[control], estimates.change(change))
                    for name, changes in section["changes"].items()
                    for control, change in changes.items()
                ],
            ),
        ],
    )


def _findings(changes: Summary) -> list[str]:
    beyond = {name: each[f"{name}-filler"] for name, each in changes.items()}
    drops = {name: change for name, change in beyond.items() if estimates.is_drop(change)}
    shown = (drops or beyond).items()
    listed = " and ".join(
        f"{estimates.points(change)} {WAYS[name]}" for name, change in shown if change
    )
    if not listed:
        return []
    if not drops:
        return [f"Earlier problems are not shown to do more harm than filler: {listed}."]
    return [
        f"Earlier problems do more harm than filler of equal length: {listed}.",
        "Whether they divide attention or shrink the thinking spent on the task is not settled.",
    ]
