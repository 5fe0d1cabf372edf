"""Accuracy against the number of steps, beside the fitted p^N."""

from flexure.report import words
from flexure.report.charts import Chart, Point, Series
from flexure.report.panels import estimates
from flexure.report.panels.panel import Grid, Panel
from flexure.report.words import Summary

CURVE_POINTS = 40


def panel(summary: Summary) -> Panel:
    section = summary["chain_length"]
    rows, working = section["lengths"], section["working"]
    first, last = rows[0]["steps"], rows[-1]["steps"]
    along = (first + (last - first) * n / CURVE_POINTS for n in range(CURVE_POINTS + 1))
    return Panel(
        title="Chain length",
        findings=_findings(section),
        charts=[
            Chart(
                title="Accuracy on generated sums",
                caption="The curve is what steps that fail independently would give. Lengths "
                "that depart from it are left out of the fit.",
                x=("steps", "count"),
                y=("accuracy", "percent"),
                series=[
                    Series(
                        "measured",
                        [estimates.point(row["steps"], row["accuracy"]) for row in rows],
                        "dots",
                    ),
                    Series("p^N", [Point(n, section["per_step"] ** n) for n in along], "dashed"),
                ],
            )
        ],
        tables=[
            Grid(
                ("steps", "problems", "accuracy", "p^N", "departs", "cut off"),
                [
                    (
                        str(row["steps"]),
                        words.count(row["accuracy"]["tasks"]),
                        estimates.level(row["accuracy"]),
                        words.percent(row["predicted"]),
                        "yes" if row["departs"] else "no",
                        words.count(row["truncated"]),
                    )
                    for row in rows
                ],
            ),
            Grid(
                ("within one output", ""),
                [
                    ("replies that wrote out every step", words.count(working["replies"])),
                    (
                        "end wrong after a slip in the first half",
                        estimates.level(working["early_slip_carried"]),
                    ),
                    (
                        "slips a step, second half less first",
                        estimates.points(working["late_minus_early_slips"]),
                    ),
                ],
            ),
        ],
    )


def _findings(section: Summary) -> list[str]:
    per_step = estimates.level({"value": section["per_step"], "interval": section["interval"]})
    finding = f"Each step of a chain succeeds {per_step} of the time"
    if departing := [str(row["steps"]) for row in section["lengths"] if row["departs"]]:
        finding += f", but accuracy departs from p^N at {', '.join(departing)} steps"
    if any(2 * row["truncated"] >= row["accuracy"]["tasks"] for row in section["lengths"]):
        finding += "; many replies were cut off, which counts as failure"
    findings = [f"{finding}."]
    if carried := section["working"]["early_slip_carried"]:
        findings.append(
            f"An early slip carries through to a wrong answer in {estimates.level(carried)} of "
            f"{words.plural(carried['tasks'], 'case')}."
        )
    return findings
