"""`flexure.audit` and `flexure.compare`: running audits, and writing their files."""

import json
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import fields, replace
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import Any, Unpack, overload

from rich.console import Console

from flexure.api.earlier import AUDIT, COMPARISON, EXPLANATION, Keeper
from flexure.api.keywords import (
    AnyPath,
    AuditKeywords,
    Flags,
    sort_keywords,
)
from flexure.api.results import Result, wait_for
from flexure.auditing import AuditOptions, Findings, rebuild_audit, run_audit
from flexure.auditing.audit import OpenTarget
from flexure.auditing.comparison import compare_runs
from flexure.auditing.episodes import episode_lines
from flexure.auditing.explaining.explanation import explanation_of
from flexure.auditing.gate import joined_gates, judge_gate
from flexure.core import InputError, Notify, Outcome
from flexure.core.files import require_writable, write_json, write_text
from flexure.formats import AuditSummary, RunComparison
from flexure.models import load_model
from flexure.options import Points, checked
from flexure.probes.rewriting import RewriteCache
from flexure.report import ci
from flexure.report.advice import next_step
from flexure.report.audit import audit_page
from flexure.report.comparison import comparison_page, print_comparison
from flexure.report.progress import notifier, notify
from flexure.report.table_files import write_csv
from flexure.report.terminal import print_summary, say
from flexure.runner import AnyModel, Done, RunOptions
from flexure.runner.options import RUNS_FOLDER, folder_name
from flexure.runner.reuse import close_runs
from flexure.tasks import TaskSet
from flexure.tasks.task_set import protect_tasks

COMPARISON_FOLDER = RUNS_FOLDER / "comparison"
# The suffixes of prompts, rows, functions and a run's files, which --junit must not replace.
_NEVER_FOR_CI = {".csv", ".html", ".json", ".jsonl", ".py", ".sqlite", ".yaml", ".yml"}


class Audit(Result[AuditSummary]):
    """The result of an audit, which is true unless it is unfinished or its gate fails.

    `audit["typos"]` is one condition.
    """

    _file = "summary.json"
    _report = ""
    # What to do now, and the command for it.
    next_step = ("", "")

    def __getitem__(self, name: str) -> dict[str, Any]:
        conditions: list[dict[str, Any]] = self.summary.get("conditions", [])
        return {each["name"]: each for each in conditions}[name]

    @property
    def fragile(self) -> list[str]:
        """The conditions with an established drop, worst first."""
        conditions = self.details.conditions if self.details else []
        return [each.name for each in conditions if each.verdict == "fragile"]

    @property
    def passed(self) -> bool:
        """Whether it finished and passed its gates, or without any, a gate at a 5-point drop."""
        return self.details is not None and judge_gate(self.details).passed

    @property
    def score(self) -> float | None:
        """The share of the baseline that is kept under the everyday conditions."""
        return self.details.pooled.score if self.details and self.details.pooled else None

    def __bool__(self) -> bool:
        return self.details is not None and not judge_gate(self.details).failures

    def _status(self, details: AuditSummary) -> int:
        if not details.complete:
            return 1
        return 3 if details.gate and details.gate.failures else 0

    def _show(self, console: Console, details: AuditSummary) -> None:
        print_summary(console, details)

    def _page(self, details: AuditSummary) -> str:
        return self._report


class Comparison(Result[RunComparison]):
    """Several audits side by side. It is true unless a gate fails.

    `audits` holds those that were made for it.
    """

    _file = "comparison.json"
    audits: Sequence[Audit] = ()

    @property
    def passed(self) -> bool:
        """Whether it finished, and no gate failed or is undecided."""
        gate = self.details and self.details.gate
        return self.details is not None and not self.exit_status and (not gate or gate.passed)

    def show(self, console: Console) -> None:
        for each in self.audits:
            each.show(console)
            say(console, f"Run folder: {each.folder}\n")
        super().show(console)

    def _status(self, details: RunComparison) -> int:
        if any(each.exit_status == 1 for each in self.audits):
            return 1
        return 3 if details.gate and details.gate.failures else 0

    def _show(self, console: Console, details: RunComparison) -> None:
        print_comparison(console, details)

    def _page(self, details: RunComparison) -> str:
        return comparison_page(details)


@overload
def audit(
    tasks: Any,
    model: AnyModel,
    *,
    junit: AnyPath | None = None,
    markdown: AnyPath | None = None,
    quiet: bool = False,
    **options: Unpack[AuditKeywords],
) -> Audit: ...
@overload
def audit(
    tasks: Any,
    model: list[Any] | tuple[AnyModel, ...],
    *,
    junit: AnyPath | None = None,
    markdown: AnyPath | None = None,
    quiet: bool = False,
    **options: Unpack[AuditKeywords],
) -> Comparison: ...
def audit(
    tasks: Any,
    model: Any,
    *,
    junit: AnyPath | None = None,
    markdown: AnyPath | None = None,
    quiet: bool = False,
    **options: Unpack[AuditKeywords],
) -> Audit | Comparison:
    """Finds the conditions under which `model` gets worse on `tasks`.

    `tasks` is a path, a list of dicts, a pandas frame or a Hugging Face dataset. `model` is
    "provider/name", your own function from prompt to reply, or a list of those to compare. The
    other keywords are the flags of `flexure audit`. A run that has to stop writes its partial
    results and raises FlexureError.
    """
    what, flags = sort_keywords(options, AuditOptions, quiet)
    make = make_audits if isinstance(model, list | tuple) else make_audit
    return make(tasks, model, what, flags, junit, markdown).unless_stopped()


def compare(
    *runs: AnyPath | Sequence[AnyPath],
    max_regression: float | None = None,
    strict: bool = False,
    out: AnyPath = COMPARISON_FOLDER,
    junit: AnyPath | None = None,
    markdown: AnyPath | None = None,
) -> Comparison:
    """Compares audits, or their folders, with the first. It calls no model."""
    given: Any = runs[0] if len(runs) == 1 and isinstance(runs[0], list | tuple) else runs
    allowed = checked("max_regression", Points | None, max_regression)
    withdraw_for_ci(junit, markdown)
    found, summaries = wait_for(lambda _: compare_runs(given, allowed, strict), quiet=True)
    write_for_ci(summaries, junit, markdown)
    return _write_comparison(found, Path(out), notify)


def make_audit(
    tasks: Any,
    model: AnyModel,
    options: AuditOptions,
    flags: Flags,
    junit: AnyPath | None = None,
    markdown: AnyPath | None = None,
    *,
    command: str | None = None,
    series: RewriteCache | None = None,
) -> Audit:
    """Audits one model, and writes the run's files."""
    source = source_for_ci(tasks, options, flags, junit, markdown)
    with Keeper(AUDIT, EXPLANATION, notify=notifier(flags.quiet)) as keeper:
        work = partial(run_audit, source, model, options, flags.run, command=command, series=series)
        work = partial(work, open_target=target_opener(options.agent, options.max_steps))
        return _write_audit(wait_for(work, flags.quiet, keeper), junit, markdown)


def target_opener(agent: str | Callable[..., Any] | None, max_steps: int) -> OpenTarget:
    if agent is None:
        return nullcontext
    from flexure.gateway.agent import open_agent  # Only an agent needs the server.

    return partial(open_agent, agent=agent, max_steps=max_steps)


def source_for_ci(
    tasks: Any, options: AuditOptions, flags: Flags, junit: AnyPath | None, markdown: AnyPath | None
) -> TaskSet:
    """Takes back an earlier run's verdict, since this run may give none, and reads the tasks."""
    protect_tasks(tasks, junit, markdown)
    if not flags.run.dry_run:
        withdraw_for_ci(junit, markdown)
    if isinstance(tasks, TaskSet):
        return tasks
    return flags.source(tasks, for_agent=options.agent is not None, takes_service=True)


def reopen_audit(
    folder: Path, junit: AnyPath | None, markdown: AnyPath | None, by: Sequence[str] = ()
) -> Audit:
    """Writes a stored audit's files again, with no model call."""
    withdraw_for_ci(junit, markdown)
    findings = wait_for(lambda watch: rebuild_audit(folder, with_flips=True, by=by), quiet=False)
    return _write_audit(Done(folder=folder, details=findings), junit, markdown)


def _write_audit(done: Done[Any], junit: AnyPath | None, markdown: AnyPath | None) -> Audit:
    findings: Findings | None = done.details
    if not findings:
        return Audit(done, {})
    folder, summary = done.folder, findings.summary
    write_json(folder / Audit._file, stored := summary.to_json())
    result = Audit(replace(done, details=summary), stored)
    result._report, result.next_step = write_report(findings, folder)
    columns = [each.name for each in fields(Outcome)]
    write_csv(folder / "outcomes.csv", columns, map(attrgetter(*columns), findings.outcomes))
    if tasks := findings.fragility:
        write_csv(folder / "fragility.csv", list(tasks[0]), (list(row.values()) for row in tasks))
    else:  # An earlier audit's would pass for this one's.
        (folder / "fragility.csv").unlink(missing_ok=True)
    if summary.agent:
        lines = (json.dumps(line) + "\n" for line in episode_lines(findings.evidence))
        write_text(folder / "episodes.jsonl", "".join(lines))
    else:
        (folder / "episodes.jsonl").unlink(missing_ok=True)
    write_for_ci([summary], junit, markdown)
    return result


def write_report(findings: Findings, folder: Path) -> tuple[str, tuple[str, str]]:
    """Writes report.html, and returns the page and the next step that it advises."""
    explanation = explanation_of(folder, findings.evidence)
    step = next_step(findings.summary, folder, is_explained=bool(explanation))
    page = audit_page(findings.summary, findings.flips, explanation, step)
    write_text(folder / "report.html", page)
    return page, step


def withdraw_for_ci(junit: AnyPath | None, markdown: AnyPath | None) -> None:
    """Makes an earlier run's JUnit and Markdown files say that there is no result yet."""
    paths = [Path(each) for each in (junit, markdown) if each]
    if len({each.resolve() for each in paths}) < len(paths):
        raise InputError("--junit and --markdown name the same file")
    for path in paths:
        require_writable(path)
        if path.exists() and path.suffix.lower() in _NEVER_FOR_CI:
            raise InputError(f"{path} is no JUnit or Markdown file to replace: choose another name")
    for given, text in ((junit, ci.NO_JUNIT), (markdown, ci.NO_MARKDOWN)):
        if given and Path(given).is_file():
            write_text(Path(given), text)


def write_for_ci(
    summaries: Sequence[AuditSummary], junit: AnyPath | None, markdown: AnyPath | None
) -> None:
    for path, render in ((junit, ci.junit), (markdown, ci.markdown)):
        if path:
            write_text(Path(path), render(*summaries))


def make_audits(
    tasks: Any,
    models: Sequence[AnyModel],
    options: AuditOptions,
    flags: Flags,
    junit: AnyPath | None = None,
    markdown: AnyPath | None = None,
) -> Comparison:
    """Audits several models in turn under one spending cap, and compares them.

    Without --against, --max-regression is the fall from the first model.
    """
    loaded = [
        load_model(each, base_url=flags.run.base_url, service=flags.run.service) for each in models
    ]
    names = [each.name for each in loaded]
    if len(set(map(folder_name, names))) < max(2, len(names)):
        raise InputError(f"give two or more models with different names, not {', '.join(names)}")
    source = source_for_ci(tasks, options, flags, junit, markdown)
    run, audits, book = flags.run, list[Audit](), RewriteCache()
    is_from_first = options.against is None and options.max_regression is not None
    # The model that the others are set against is no gate itself, but it is a part of theirs.
    asks_anew = is_from_first and not options.reuse
    for model, name, each in zip(models, names, loaded, strict=True):
        own = options
        if is_from_first and audits and not run.dry_run:
            own = replace(options, against=audits[0].folder)
        elif is_from_first:
            is_gate = options.max_drop is not None or options.min_accuracy is not None
            own = replace(options, max_regression=None, strict=options.strict and is_gate)
        out = run.out and run.out / folder_name(name)
        fresh = run.fresh or (asks_anew and not each.is_pinned)
        its_flags = flags._replace(run=replace(run, out=out, fresh=fresh))
        audits.append(made := make_audit(source, model, own, its_flags, series=book))
        book.is_closed = True
        if made.stopped:
            if (run.max_cost, run.max_calls) != (flags.run.max_cost, flags.run.max_calls):
                notifier(flags.quiet)(
                    f"The models share one cap, and {name} had what was left of it."
                )
            break
        run = _what_is_left(run, made)
    folder, summaries = run.out or COMPARISON_FOLDER, [a.details for a in audits if a.details]
    if made.details:  # Or else the files would tell only of the models that came before.
        write_for_ci(summaries, junit, markdown)
    if run.dry_run or made.stopped:
        result = Comparison(Done(folder=folder, stopped=made.stopped), {})
    else:
        _close(audits)
        found, _ = wait_for(lambda _: compare_runs([each.folder for each in audits]), quiet=True)
        if gates := {each.model: each.gate for each in summaries if each.gate}:
            found.gate = joined_gates(gates)
        result = _write_comparison(found, folder, notifier(flags.quiet))
    result.audits = audits
    return result


def _close(audits: Sequence[Audit]) -> None:
    """Marks the audits as finished once all are. Until then, a rerun pays for none twice."""
    if all(each.details and each.details.complete for each in audits):
        for each in audits:
            close_runs(each.folder, "audit")


def _what_is_left(run: RunOptions, made: Audit) -> RunOptions:
    """Lowers the caps on cost and calls by what an audit spent."""
    if not (spent := made.details and made.details.this_run):
        return run
    cost, calls = (spent.cost or 0) + (spent.other_cost or 0), spent.calls + spent.other_calls
    return replace(
        run,
        max_cost=run.max_cost and max(0.0, run.max_cost - cost),
        max_calls=run.max_calls and max(0, run.max_calls - calls - spent.retries),
    )


def _write_comparison(found: RunComparison, folder: Path, notify: Notify) -> Comparison:
    with Keeper(COMPARISON, notify=notify) as keeper:
        keeper.keep(folder)
        write_json(folder / Comparison._file, stored := found.to_json())
        write_text(folder / "comparison.html", comparison_page(found))
    return Comparison(Done(folder=folder, details=found), stored)
