"""What an answer loses against the task's isolated ones, with a reference or without."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from statistics import fmean
from typing import NamedTuple

from flexure.batching.asking import Answer, Asker
from flexure.core import SCORED, Task
from flexure.grading import Grading

# Below this, disagreement says so little about accuracy that scaling it up is guesswork.
LEAST_SENSITIVITY = 0.25
YES_OR_NO = frozenset({"yes", "no", "true", "false"})


class Isolated(NamedTuple):
    """A task's answers alone: one where it can be graded, else two, to learn the model's noise."""

    task: Task
    answers: tuple[Answer, ...]
    score: float

    @property
    def is_graded(self) -> bool:
        return len(self.answers) == 1

    @property
    def cost(self) -> float:
        return sum(answer.cost.total for answer in self.answers)

    @property
    def form(self) -> str:
        """Tasks of one form are taken to have about as many plausible answers."""
        if self.is_graded:
            return "graded"
        if (self.answers[0].text or "").lower().strip(" .") in YES_OR_NO:
            return "yesno"
        return f"{self.task.kind}{len(self.task.choices) or ''}"


async def isolate(asker: Asker, task: Task, repeat: int = 0) -> Isolated | None:
    """None where a call failed, or the answer could not be graded."""
    graded = bool(task.answers) or asker.session.has_own_grader
    first = await asker.alone(task, repeat if graded else 2 * repeat)
    if graded or not first.usable:
        return (
            Isolated(task, (first,), first.status == "correct") if first.status in SCORED else None
        )
    second = await asker.alone(task, 2 * repeat + 1)
    if not second.usable:
        return None
    agree = await asker.session.grading.same(task, first.text, second.text)
    return Isolated(task, (first, second), agree)


async def loss_of(asker: Asker, isolated: Isolated, answer: Answer) -> float:
    """The fall in accuracy, or else the excess disagreement. Noise can make it negative."""
    if isolated.is_graded:
        return isolated.score - (answer.status == "correct")
    return await excess_disagreement(asker.session.grading, isolated, answer)


async def excess_disagreement(grading: Grading, isolated: Isolated, answer: Answer) -> float:
    agreements = [
        await grading.same(isolated.task, answer.text, each.text) for each in isolated.answers
    ]
    return isolated.score - fmean(agreements)


def corrections(sample: Iterable[Isolated]) -> dict[str, float]:
    """For each form, what turns excess disagreement into an estimate of the fall in accuracy.

    A model that is right with probability p, and otherwise picks among K - 1 wrong answers, agrees
    with itself at g = p² + (1 - p)² / (K - 1). Each point that it loses then shows as
    sqrt((K g - 1) / (K - 1)) points of disagreement, which is 2p - 1 for yes or no.
    """
    by_form = defaultdict(list)
    for each in sample:
        if not each.is_graded:
            by_form[each.form].append(each)
    factors = {}
    for form, group in by_form.items():
        # Wrong answers cluster, so even an open question counts as three options.
        distinct = len({(each.answers[0].text or "").lower() for each in group})
        options = 2 if form == "yesno" else max(2, min(3, distinct))
        agreement = fmean(each.score for each in group)
        sensitivity = math.sqrt(max(0.0, options * agreement - 1) / (options - 1))
        factors[form] = 1 / max(LEAST_SENSITIVITY, sensitivity)
    return factors


def correction_for(isolated: Isolated, factors: Mapping[str, float]) -> float:
    if isolated.is_graded:
        return 1.0
    return factors.get(isolated.form) or max(factors.values(), default=1.0)
