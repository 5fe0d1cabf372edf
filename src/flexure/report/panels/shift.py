"""Accuracy beside confidence: the calibration chart, and each group of tasks."""

from flexure.report import words
from flexure.report.charts import Chart, Point, Series
from flexure.report.panels import estimates
from flexure.report.panels.panel import Grid, Panel
from flexure.report.words import Summary

BASES = {
    "logprobs": "the probability of the answer's tokens",
    "agreement": "the share of further samples that give the same answer",
}


def panel(summary: Summary) -> Panel:
    section = summary["shift"]
    column, groups = section["column"], section["groups"]
    meaning = f"Confidence is {BASES[section['basis']]}. Below the line, it is too high."
    charts = [_chart("Calibration", meaning, Series("answers", _points(section["calibration"])))]
    if column:
        series = (
            Series(
                name, _points([each for each in groups if each["overconfident"] == flag]), "dots"
            )
            for name, flag in (("overconfident", True), ("other groups", False))
        )
        charts.append(_chart(f"By {column}", "Each mark is a row of the table.", *series))
    return Panel(
        title="Confidence and shift",
        findings=_findings(section),
        charts=charts,
        tables=[
            Grid(
                (column or "tasks", "answers", "accuracy", "confidence", "gap, in points"),
                [
                    (
                        group["name"],
                        words.count(group["accuracy"]["tasks"]),
                        estimates.level(group["accuracy"]),
                        words.percent(group["confidence"]),
                        estimates.change(group["gap"]),
                    )
                    for group in groups
                ],
            )
        ],
    )


def _points(rows: list[Summary]) -> list[Point]:
    return [estimates.point(row["confidence"], row["accuracy"]) for row in rows]


def _chart(title: str, caption: str, *series: Series) -> Chart:
    return Chart(
        title=title,
        caption=caption,
        x=("confidence", "percent"),
        y=("accuracy", "percent"),
        series=[Series("calibrated", [Point(0, 0), Point(1, 1)], "dashed"), *series],
    )


def _findings(section: Summary) -> list[str]:
    overall = (
        f"The model is {words.percent(section['confidence'])} confident on average, and right in "
        f"{words.percent(section['accuracy']['value'])} of the answers that it gives."
    )
    if section["never_varies"]:
        return [overall, "Its samples never differ, so their agreement may not reflect confidence."]
    flagged = [group for group in section["groups"] if group["overconfident"]]
    if not flagged:
        return [overall, "No overconfidence is established."]
    worst = flagged[0]
    where = (
        f", most of all where {section['column']} is {worst['name']}" if section["column"] else ""
    )
    gap = estimates.points(worst["gap"])
    return [overall, f"It is overconfident{where}: accuracy less confidence is {gap}."]
