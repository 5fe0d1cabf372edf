from typing import Annotated

from cyclopts import Parameter

from flexure.batching import PlanOptions, run_plan
from flexure.cli.common import ModelName, Reading, Running, TasksFile, output, stopped_status
from flexure.report import print_estimate
from flexure.report.batching import print_plan, write_plan_page
from flexure.report.progress import notify, run_with_progress
from flexure.report.terminal import say
from flexure.runner import RunOptions
from flexure.tasks import ReadOptions, read_tasks


def plan(
    tasks: TasksFile,
    /,
    *,
    model: ModelName,
    options: Annotated[PlanOptions, Parameter(name="*", group="The plan")] = PlanOptions(),
    run: Running = RunOptions(),
    read: Reading = ReadOptions(),
) -> int:
    source = read_tasks(tasks, read, notify)
    done = run_with_progress(lambda watch: run_plan(source, model, options, run, watch))
    if done.stopped:
        return stopped_status(done.stopped)
    if done.estimate:
        print_estimate(output, done.estimate)
        return 0
    write_plan_page(done.folder, done.summary)
    print_plan(output, done.summary)
    say(output, f"Plan: {done.folder / 'plan.json'}\nChart: {done.folder / 'plan.html'}")
    return 0
