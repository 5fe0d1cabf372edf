from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from flexure.auditing import AuditOptions, Findings, run_audit
from flexure.cli.common import (
    CommandLine,
    JUnitFile,
    MarkdownFile,
    ModelName,
    Reading,
    Running,
    TasksFile,
    output,
    stopped_status,
)
from flexure.report import print_estimate, print_summary, write_findings
from flexure.report.advice import next_step
from flexure.report.progress import notify, run_with_progress
from flexure.report.terminal import say
from flexure.runner import RunOptions
from flexure.tasks import ReadOptions, read_tasks


def audit(
    tasks: TasksFile,
    /,
    *,
    model: ModelName,
    options: Annotated[AuditOptions, Parameter(name="*", group="The audit")] = AuditOptions(),
    run: Running = RunOptions(),
    read: Reading = ReadOptions(),
    junit: JUnitFile = None,
    markdown: MarkdownFile = None,
    invocation: CommandLine = None,
) -> int:
    source = read_tasks(tasks, read, notify)
    source.protect_from(junit, markdown)
    findings = run_with_progress(
        lambda watch: run_audit(source, model, options, run, watch, invocation)
    )
    if findings.estimate:
        print_estimate(output, findings.estimate)
        return 0
    if findings.summary:
        show_findings(findings, junit, markdown)
    if findings.stopped:
        return stopped_status(findings.stopped)
    gate = findings.summary["gate"]
    if not findings.summary["complete"]:
        return 1
    return 3 if gate and not gate["passed"] else 0


def show_findings(findings: Findings, junit: Path | None, markdown: Path | None) -> None:
    write_findings(findings, junit, markdown)
    if findings.summary["spend"]["calls"] or not findings.stopped:
        print_summary(output, findings.summary)
        say(output, f"Report: {findings.folder / 'report.html'}")
        say(output, "Next: {}.\n  {}".format(*next_step(findings.summary)))
