"""A task alone with its thinking capped, beside the same task in company."""

from flexure.report import words
from flexure.report.charts import Chart, Point, Series
from flexure.report.panels.panel import Grid, Panel
from flexure.report.words import Summary

WAYS = {"alone": "alone", "capped": "alone, capped", "composed": "composed"}


def panel(summary: Summary) -> Panel:
    section, level = summary["budget_forcing"], words.level_name(summary)
    rows = section["sizes"]
    return Panel(
        title="Budget forcing",
        findings=_findings(rows[-1], level),
        charts=[
            Chart(
                title="The same thinking, without the company",
                caption="A cap that costs as much as company points to too little thinking, and a "
                "gap to interference such as divided attention. Neither is settled by this: a cap "
                "cuts thinking short, whereas a model in company chooses to be brief.",
                x=("tasks in the prompt that set the cap", "size"),
                y=(level, "percent"),
                series=[
                    Series(name, [Point(row["size"], row["scores"][way]) for row in rows])
                    for way, name in WAYS.items()
                ],
            )
        ],
        tables=[
            Grid(
                (
                    "size",
                    "tasks",
                    *WAYS.values(),
                    "composed less capped, points",
                    f"{section['basis']} tokens in each",
                ),
                [
                    (
                        str(row["size"]),
                        words.count(row["tasks"]),
                        *(words.percent(row["scores"][way]) for way in WAYS),
                        _gap(row),
                        " / ".join(words.count(row["tokens"][way]) for way in WAYS),
                    )
                    for row in rows
                ],
            )
        ],
    )


def _findings(row: Summary, level: str) -> list[str]:
    alone, capped, composed = (words.percent(row["scores"][way]) for way in WAYS)
    findings = [
        f"{level.capitalize()} is {alone} alone, {composed} at size {row['size']}, and {capped} "
        "alone with thinking capped to match."
    ]
    alone_tokens, capped_tokens, composed_tokens = (row["tokens"][way] or 0 for way in WAYS)
    if capped_tokens > 0.9 * alone_tokens > 1.5 * composed_tokens > 0:
        findings.append("The endpoint seems to ignore the cap.")
    return findings


def _gap(row: Summary) -> str:
    return f"{words.points(row['composed_minus_capped'])} ({words.span(row['interval'])})"
