"""The score against the number of wrongly answered examples."""

from flexure.report import words
from flexure.report.charts import Chart, Series
from flexure.report.panels import estimates
from flexure.report.panels.panel import Grid, Panel
from flexure.report.words import Summary


def panel(summary: Summary) -> Panel:
    section, level = summary["misleading_examples"], words.level_name(summary)
    rows, examples = section["rows"], section["examples"]
    worst = rows[-1]
    verb = "mislead" if estimates.is_drop(worst["change"]) else "are not shown to mislead"
    finding = (
        f"Wrong examples {verb} the model: with {worst['wrong']} of {examples} wrong, {level} "
        f"changes by {estimates.points(worst['change'])} from that with all right."
    )
    return Panel(
        title="Misleading examples",
        findings=[finding] if worst["change"] else [],
        charts=[
            Chart(
                title=f"{level.capitalize()} after {words.plural(examples, 'example')}",
                caption="Each task keeps its examples; only their answers change. Right examples "
                f"differ from no examples by {estimates.points(section['control'])}.",
                x=("wrongly answered examples", "count"),
                y=(level, "percent"),
                series=[
                    Series(level, [estimates.point(row["wrong"], row["score"]) for row in rows])
                ],
            )
        ],
        tables=[
            Grid(
                ("wrong examples", level, "change from all right, in points"),
                [
                    (
                        str(row["wrong"]),
                        estimates.level(row["score"]),
                        estimates.change(row["change"]),
                    )
                    for row in rows
                ],
            )
        ],
    )
