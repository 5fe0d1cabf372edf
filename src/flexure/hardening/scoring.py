"""Asks one candidate prompt under every variant, and scores it by its worst case."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from flexure.core import SCORED, Task
from flexure.prompts import Template, rotated_groups
from flexure.runner import Session
from flexure.runner.tally import Spend
from flexure.stats.robust import Objective, robust_weights


@dataclass(frozen=True)
class Variant:
    """The tasks under one perturbation. Those that it declines stand as they are."""

    tasks: Sequence[Task]
    size: int = 1


@dataclass(frozen=True)
class Trying:
    """`scores` is by variant and task. `replies` names the prompt that a task shared, if any."""

    scores: dict[str, dict[str, float]]
    replies: dict[str, str]
    spend: Spend
    correct: int

    def weights(self, tasks: Sequence[str], objective: Objective, rho: float) -> list[float]:
        return robust_weights([1 - each for each in self.accuracies(tasks)], objective, rho)

    def accuracies(self, tasks: Sequence[str]) -> list[float]:
        return [fmean(variant[task] for task in tasks) for variant in self.scores.values()]

    def weighted(self, task: str, weights: Sequence[float]) -> float:
        return fmean([variant[task] for variant in self.scores.values()], weights)

    def to_json(self, tasks: Sequence[str], objective: Objective, rho: float) -> dict[str, Any]:
        accuracies = self.accuracies(tasks)
        return {
            "robust": fmean(accuracies, self.weights(tasks, objective, rho)),
            "worst": min(accuracies),
            "mean": fmean(accuracies),
            "accuracies": dict(zip(self.scores, accuracies, strict=True)),
            **self.spend.per_correct(self.correct),
        }


async def try_candidate(
    session: Session, template: Template, variants: Mapping[str, Variant], samples: int
) -> Trying:
    session = session.using(template)
    prompts = [
        session.prompt(group.tasks, name, f"harden:{repeat}", unscored=group.unscored)
        for name, variant in variants.items()
        for repeat in range(samples)
        for group in rotated_groups(
            variant.tasks, 1 if template.alone else variant.size, str(session.options.seed), repeat
        )
    ]
    seen: dict[str, dict[str, list[bool]]] = {name: defaultdict(list) for name in variants}
    trials, replies, correct = await session.trials(prompts), {}, 0
    spend = Spend.of(session.runner.tally.price, (trial.usage for trial in trials))
    for trial in trials:
        for outcome in (each for each in trial.outcomes if each.status in SCORED):
            seen[outcome.condition][outcome.task_id].append(outcome.status == "correct")
            correct += outcome.status == "correct"
            if outcome.size > 1:
                replies[outcome.task_id] = outcome.key
    scores = {name: {task: fmean(each) for task, each in by.items()} for name, by in seen.items()}
    return Trying(scores, replies, spend, correct)


def scored_by_all(tryings: Sequence[Trying]) -> list[str]:
    """A task whose call failed anywhere leaves every side of the comparison."""
    variants = [set(variant) for trying in tryings for variant in trying.scores.values()]
    return sorted(set.intersection(*variants))
