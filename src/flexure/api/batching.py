"""`flexure.plan`, `flexure.answer` and their results."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from flexure.api.calling import (
    Result,
    as_frame,
    notifier,
    raise_if_stopped,
    split_options,
    wait_for,
)
from flexure.batching import AnswerOptions, PlanOptions, run_answer, run_plan
from flexure.report.batching import plan_page, print_job, print_plan, write_plan_page
from flexure.report.export import check_export, export_answers, read_answers
from flexure.runner import AnyModel, RunOptions
from flexure.tasks import ReadOptions, read_tasks


class Plan(Result):
    """A batching plan, which can be given as `plan=` to `answer`."""

    _file = "plan.json"
    _print = staticmethod(print_plan)

    def _repr_html_(self) -> str:
        return super()._repr_html_() if self.estimate else as_frame(plan_page(self.summary))


class Answers(Result):
    """Iterates over `answers.jsonl`: a dict of id, answer, status and size for each input row."""

    _file = "answers.jsonl"
    _print = staticmethod(print_job)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return iter(()) if self.estimate else read_answers(self.path)

    def __len__(self) -> int:
        return int(self.summary.get("rows", 0))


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
        check_export(Path(what.export), source)
    done = wait_for(lambda watch: run_answer(source, model, what, run, watch), quiet)
    answers = Answers(done)
    if what.export and done.summary:
        export_answers(Path(what.export), source, answers.path, notifier(quiet))
    raise_if_stopped(done.stopped)
    return answers
