from pathlib import Path

from flexure.auditing.comparing import compare_runs
from flexure.cli.common import output
from flexure.core.files import write_json, write_text
from flexure.report.comparison import comparison_page, print_comparison
from flexure.report.progress import run_with_progress
from flexure.report.terminal import say
from flexure.runner.options import RUNS_FOLDER


def compare(*runs: Path, out: Path = RUNS_FOLDER / "comparison") -> None:
    """
    Parameters
    ----------
    runs
        The run folders of two or more audits. The others are set against the first.
    out
        The folder for comparison.json and comparison.html.
    """
    comparison = run_with_progress(lambda watch: compare_runs(runs))
    write_json(out / "comparison.json", comparison)
    write_text(out / "comparison.html", comparison_page(comparison))
    print_comparison(output, comparison)
    say(output, f"Report: {out / 'comparison.html'}")
