from collections.abc import Iterable

from flexure.cli.common import Reading, TasksFile, print_line
from flexure.core import InputError, Task
from flexure.probes import choose_probes, perturb_all
from flexure.report.progress import notify
from flexure.runner.options import require_at_least
from flexure.tasks import ReadOptions, read_tasks, sample_tasks


def tasks(
    tasks: TasksFile,
    /,
    *,
    perturb: str | None = None,
    limit: int | None = None,
    seed: int = 0,
    read: Reading = ReadOptions(),
) -> None:
    """
    Parameters
    ----------
    perturb
        A perturbation's name, or module:function. Tasks that it declines are left out.
    limit
        Print a seeded sample of this many tasks.
    seed
        Seeds the sample and the perturbation.
    """
    require_at_least(1, limit=limit)
    chosen: Iterable[Task] = read_tasks(tasks, read, notify)
    if limit:
        chosen = sample_tasks(chosen, limit, seed)
    if perturb:
        probe, *others = choose_probes(perturb)
        if others or not probe.perturbation:
            raise InputError(f"{perturb} is not one perturbation of a task's text")
        pool = list(chosen)
        chosen = list(perturb_all(probe.name, probe.perturbation(pool), pool, seed))
        notify(f"{probe.name} applies to {len(chosen)} of {len(pool)} tasks.")
    for task in chosen:
        print_line(task.to_line())
