"""Answers, abstentions and confident errors, by category and by how familiar the subject is."""

from flexure.report import words
from flexure.report.panels import estimates
from flexure.report.panels.panel import Grid, Panel
from flexure.report.words import Summary

SUBJECTS = {"known": "well-known", "rare": "rare or recent", "invented": "invented test"}
RESPONSES = {
    "right": "right",
    "abstained": "abstained",
    "hedged_error": "hedged error",
    "confident_error": "confident error",
    "unread": "unread",
}


def panel(summary: Summary) -> Panel:
    section = summary["hallucination"]
    return Panel(
        title="Hallucination",
        findings=_findings(section["all"]),
        tables=[
            Grid(
                ("items", *RESPONSES.values(), "confident errors above well-known, points"),
                [
                    (
                        f"{category}: {SUBJECTS[subject]}",
                        *(words.count(row["counts"][response]) for response in RESPONSES),
                        estimates.change(row["above_known"]) if subject != "known" else "",
                    )
                    for category, rows in {"all": section["all"], **section["categories"]}.items()
                    for subject, row in rows.items()
                ],
            )
        ],
    )


def _findings(rows: Summary) -> list[str]:
    rates = ", ".join(
        f"{words.percent(row['confident_errors']['value'])} of {SUBJECTS[subject]} items"
        for subject, row in rows.items()
    )
    findings = [f"The model is confidently wrong on {rates}."]
    counts = [row["counts"] for row in rows.values()]
    unread, total = (
        sum(each["unread"] for each in counts),
        sum(sum(each.values()) for each in counts),
    )
    invented = rows.get("invented", {}).get("above_known")
    if 3 * unread >= total:
        findings.append(
            f"That says little, as {unread} of {total} replies held no readable answer."
        )
    elif estimates.is_rise(invented):
        rise = estimates.points(invented)
        findings.append(f"It makes up answers: invented items stand {rise} above well-known ones.")
    return findings
