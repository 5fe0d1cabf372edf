"""Makes a probe of a perturbation: ask each changed task alone."""

from collections.abc import Callable, Sequence

from flexure.core import Task
from flexure.probes.probe import Group, Perturbation, Probe, Study, perturb_all
from flexure.prompts import state_task

NEVER_APPLIES = "it applies to none of these tasks"
EXAMPLE = Task(
    id="example",
    question="A baker packs 1200 rolls in boxes of 8. How many boxes does the baker fill?",
    answers=("150",),
    kind="number",
)


def perturbing(
    name: str, group: Group, description: str, perturbation: Perturbation, example: Task = EXAMPLE
) -> Probe:
    return perturbing_from_pool(name, group, description, lambda pool: perturbation, [example])


def perturbing_from_pool(
    name: str,
    group: Group,
    description: str,
    build: Callable[[Sequence[Task]], Perturbation],
    examples: Sequence[Task],
) -> Probe:
    """For a perturbation that needs the other tasks."""

    async def run(study: Study) -> None:
        perturbation = build(study.tasks)
        prompts = [
            study.session.prompt([task], name, f"probe:{repeat}")
            for repeat in study.repeats
            for task in perturb_all(name, perturbation, study.tasks, study.seed, repeat)
        ]
        if not prompts:
            study.skip(name, NEVER_APPLIES)
        await study.ask(prompts)

    def example() -> str:
        return state_task(next(perturb_all(name, build(examples), examples, seed=0)))

    return Probe(
        name=name,
        group=group,
        description=description,
        run=run,
        example=example,
        perturbation=build,
    )
