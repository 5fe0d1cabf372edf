from typing import Annotated

from cyclopts import Parameter

from flexure.batching import AnswerOptions, run_answer
from flexure.cli.common import ModelName, Reading, Running, TasksFile, output, stopped_status
from flexure.report import print_estimate
from flexure.report.batching import print_job
from flexure.report.export import check_export, export_answers
from flexure.report.progress import notify, run_with_progress
from flexure.report.terminal import say
from flexure.runner import RunOptions
from flexure.tasks import ReadOptions, read_tasks


def answer(
    tasks: TasksFile,
    /,
    *,
    model: ModelName,
    options: Annotated[AnswerOptions, Parameter(name="*", group="The job")] = AnswerOptions(),
    run: Running = RunOptions(),
    read: Reading = ReadOptions(),
) -> int:
    source = read_tasks(tasks, read, notify)
    if options.export:
        check_export(options.export, source)
    done = run_with_progress(lambda watch: run_answer(source, model, options, run, watch))
    if done.estimate:
        print_estimate(output, done.estimate)
        return 0
    answers = done.folder / "answers.jsonl"
    if options.export:
        export_answers(options.export, source, answers, notify)
    print_job(output, done.summary)
    say(output, f"Answers: {answers}" + (f" and {options.export}" if options.export else ""))
    if done.stopped:
        return stopped_status(done.stopped)
    if failed := done.summary["statuses"].get("failed"):
        notify(
            f"{failed:,} rows have no answer because their calls failed. Run again to retry them."
        )
    return 1 if failed else 0
