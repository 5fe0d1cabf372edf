"""Other tasks to set before a target."""

from collections.abc import Hashable, Iterable
from random import Random

from flexure.core import Task
from flexure.prompts import state_task


def distinct(tasks: Iterable[Task]) -> list[Task]:
    return list({_identity(task): task for task in tasks}.values())


def others(target: Task, pool: list[Task], count: int, rng: Random) -> list[Task]:
    """From a pool of distinct tasks; never the target, nor a row that repeats it."""
    drawn = rng.sample(pool, min(len(pool), count + 1))
    return [task for task in drawn if _identity(task) != _identity(target)][:count]


def rng_for(task: Task, *labels: object) -> Random:
    """Seeded by what the task says, so that a rerun builds the same prompt."""
    return Random("/".join(map(str, (*labels, state_task(task)))))


def _identity(task: Task) -> Hashable:
    return task.context, *task.question.casefold().split(), frozenset(task.choices)
