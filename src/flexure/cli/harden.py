from typing import Annotated

from cyclopts import Parameter

from flexure.cli.common import ModelName, Reading, Running, TasksFile, output, stopped_status
from flexure.hardening import HardenOptions, run_harden
from flexure.hardening.harden import prompt_path
from flexure.report import print_estimate
from flexure.report.hardening import print_hardening
from flexure.report.progress import notify, run_with_progress
from flexure.report.terminal import say
from flexure.runner import RunOptions
from flexure.tasks import ReadOptions, read_tasks


def harden(
    tasks: TasksFile,
    /,
    *,
    model: ModelName,
    options: Annotated[HardenOptions, Parameter(name="*", group="The search")] = HardenOptions(),
    run: Running = RunOptions(),
    read: Reading = ReadOptions(),
) -> int:
    source = read_tasks(tasks, read, notify)
    done = run_with_progress(lambda watch: run_harden(source, model, options, run, watch))
    if done.stopped:
        return stopped_status(done.stopped)
    if done.estimate:
        print_estimate(output, done.estimate)
        return 0
    print_hardening(output, done.summary)
    say(
        output,
        f"Use the {done.summary['winner']} prompt with --template {prompt_path(done.folder)}",
    )
    return 1 if done.summary["this_run"]["given_up"] else 0
