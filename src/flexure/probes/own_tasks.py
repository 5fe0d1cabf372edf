"""Tasks that a probe brings itself. The audit grades them by their references alone."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from flexure.core import Prompt, Task
from flexure.probes.probe import Study
from flexure.prompts import Template


def own_prompts(
    study: Study, tasks: Iterable[Task], condition: str, sample: str, *, system: bool = True
) -> Iterator[Prompt]:
    """The user's template is written for other tasks, so at most its system prompt is kept."""
    template = Template(system=study.session.template.system if system else None)
    taken = {task.id for task in study.tasks}
    for task in tasks:
        name = f"{condition}/{task.id}"
        while name in taken:
            name = f"~{name}"
        yield study.session.prompt([replace(task, id=name)], condition, sample, template=template)


def how_many(study: Study, usual: int, parts: int) -> int:
    """Tasks for each of so many parts, so that together they keep near --limit."""
    return usual if study.limit is None else min(usual, -(-study.limit // parts))
