from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from flexure.auditing import rebuild_audit
from flexure.cli.audit import show_findings
from flexure.cli.common import JUnitFile, MarkdownFile
from flexure.report.progress import run_with_progress


def report(
    run: Annotated[Path, Parameter(help="The run folder of an audit.")],
    /,
    *,
    junit: JUnitFile = None,
    markdown: MarkdownFile = None,
) -> None:
    show_findings(run_with_progress(lambda watch: rebuild_audit(run)), junit, markdown)
