"""`flexure.plan`, `flexure.answer` and their results."""

from collections.abc import Iterator
from html import escape
from pathlib import Path
from typing import Any

from flexure.api.calling import (
    as_frame,
    as_text,
    notifier,
    raise_if_stopped,
    split_options,
    wait_for,
)
from flexure.batching import AnswerOptions, Done, PlanOptions, run_answer, run_plan
from flexure.report import print_estimate
from flexure.report.batching import plan_page, print_job, print_plan, write_plan_page
from flexure.report.export import check_export, export_answers, read_answers
from flexure.runner import AnyModel, RunOptions
from flexure.tasks import ReadOptions, read_tasks


class Plan:
    """A batching plan, which can stand wherever the path of its `plan.json` can."""

    def __init__(self, done: Done) -> None:
        self.path: Path = done.folder / "plan.json"
        self.summary: dict[str, Any] = done.summary
        self.estimate: dict[str, Any] | None = done.estimate

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        if self.estimate:
            return as_text(print_estimate, self.estimate)
        return as_text(print_plan, self.summary)

    def _repr_html_(self) -> str | None:
        return None if self.estimate else as_frame(plan_page(self.summary))


class Answers:
    """Iterates over `answers.jsonl`: a dict of id, answer, status and size for each input row."""

    def __init__(self, done: Done) -> None:
        self.path: Path = done.folder / "answers.jsonl"
        self.summary: dict[str, Any] = done.summary
        self.estimate: dict[str, Any] | None = done.estimate

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return iter(()) if self.estimate else read_answers(self.path)

    def __len__(self) -> int:
        return int(self.summary.get("rows", 0))

    def __repr__(self) -> str:
        if self.estimate:
            return as_text(print_estimate, self.estimate)
        return as_text(print_job, self.summary)

    def _repr_html_(self) -> str:
        return f"<pre>{escape(repr(self))}</pre>"


def plan(tasks: Any, model: AnyModel, *, quiet: bool = False, **options: Any) -> Plan:
    """Measures which of `tasks` survive batching. Keywords are the flags of `flexure plan`."""
    what, run, read = split_options(options, PlanOptions, RunOptions, ReadOptions)
    source = read_tasks(tasks, read, notifier(quiet))
    done = wait_for(lambda watch: run_plan(source, model, what, run, watch), quiet)
    raise_if_stopped(done.stopped)
    if done.summary:
        write_plan_page(done.folder, done.summary)
    return Plan(done)


def answer(tasks: Any, model: AnyModel, *, quiet: bool = False, **options: Any) -> Answers:
    """Answers every task, in batches where it can. Keywords are the flags of `flexure answer`."""
    what, run, read = split_options(options, AnswerOptions, RunOptions, ReadOptions)
    source = read_tasks(tasks, read, notifier(quiet))
    if what.export:
        check_export(Path(what.export), source, tasks)
    done = wait_for(lambda watch: run_answer(source, model, what, run, watch), quiet)
    answers = Answers(done)
    if what.export and done.summary:
        export_answers(Path(what.export), source, answers.path)
    raise_if_stopped(done.stopped)
    return answers
