"""`flexure.audit` and its result."""

from html import escape
from pathlib import Path
from typing import Any
from warnings import warn

from flexure.api.calling import (
    as_frame,
    as_text,
    notifier,
    raise_if_stopped,
    split_options,
    wait_for,
)
from flexure.auditing import AuditOptions, Findings, run_audit
from flexure.auditing.gate import judge_gate
from flexure.report import print_estimate, print_summary, write_findings
from flexure.report.page import audit_page
from flexure.runner import AnyModel, RunOptions
from flexure.tasks import ReadOptions, read_tasks


class Audit:
    """The result of an audit. `summary` is what `summary.json` holds; a dry run has `estimate`."""

    def __init__(self, findings: Findings) -> None:
        self._findings = findings
        self.folder: Path = findings.folder
        self.summary: dict[str, Any] = findings.summary
        self.estimate: dict[str, Any] | None = findings.estimate

    def __getitem__(self, name: str) -> dict[str, Any]:
        """One condition, such as "typos" or "compose:6"."""
        conditions: list[dict[str, Any]] = self.summary["conditions"]
        return {each["name"]: each for each in conditions}[name]

    @property
    def fragile(self) -> list[str]:
        """The conditions with an established drop, worst first."""
        return [each["name"] for each in self.summary["conditions"] if each["verdict"] == "fragile"]

    @property
    def passed(self) -> bool:
        """Whether the gate passes, at `max_drop` or else at 5 points."""
        return bool(judge_gate(self.summary)["passed"])

    def __bool__(self) -> bool:
        """So that `assert result` is a check that can fail."""
        return self.passed

    def __repr__(self) -> str:
        if self.estimate:
            return as_text(print_estimate, self.estimate)
        return as_text(print_summary, self.summary)

    def _repr_html_(self) -> str:
        if self.estimate:
            return f"<pre>{escape(repr(self))}</pre>"
        return as_frame(audit_page(self.summary, self._findings.flips))


def audit(
    tasks: Any,
    model: AnyModel,
    *,
    junit: Path | None = None,
    markdown: Path | None = None,
    quiet: bool = False,
    **options: Any,
) -> Audit:
    """Finds the conditions under which `model` gets worse on `tasks`.

    `tasks` is a path, a list of dicts, a pandas frame or a Hugging Face dataset. `model` is
    "provider/name" or your own function from prompt to reply. The other keywords are the flags of
    `flexure audit`. A run that has to stop writes its partial results and raises FlexureError.
    """
    what, run, read = split_options(options, AuditOptions, RunOptions, ReadOptions)
    source = read_tasks(tasks, read, notifier(quiet))
    source.protect_from(junit, markdown)
    findings = wait_for(lambda watch: run_audit(source, model, what, run, watch), quiet)
    if findings.summary:
        write_findings(findings, junit, markdown)
    raise_if_stopped(findings.stopped)
    if findings.summary.get("gate") and not findings.summary["this_run"]["calls"]:
        warn(
            "The gate judged only stored replies. If the model changed, pass fresh=True.",
            stacklevel=2,
        )
    return Audit(findings)
