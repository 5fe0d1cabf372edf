"""The files that an audit leaves in its run folder."""

from dataclasses import fields
from pathlib import Path

from flexure.auditing import Findings
from flexure.core import Outcome
from flexure.core.files import write_json, write_text
from flexure.report import ci
from flexure.report.page import audit_page
from flexure.report.spreadsheet import write_csv


def write_findings(
    findings: Findings, junit: Path | None = None, markdown: Path | None = None
) -> None:
    folder, columns = findings.folder, [each.name for each in fields(Outcome)]
    write_json(folder / "summary.json", findings.summary)
    write_text(folder / "report.html", audit_page(findings.summary, findings.flips))
    rows = ([getattr(outcome, name) for name in columns] for outcome in findings.outcomes)
    write_csv(folder / "outcomes.csv", columns, rows)
    if tasks := findings.fragility:
        write_csv(folder / "fragility.csv", list(tasks[0]), (list(row.values()) for row in tasks))
    else:  # An earlier audit's would pass for this one's.
        (folder / "fragility.csv").unlink(missing_ok=True)
    for path, render in ((junit, ci.junit), (markdown, ci.markdown)):
        if path:
            write_text(Path(path), render(findings.summary))
