"""The spot check: a task asked alone, and what a batched answer loses against that."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from flexure.batching.group import Answer, Route, ask_alone
from flexure.batching.plan import BatchPlan
from flexure.core import SCORED, Status, Task
from flexure.outputs import Grading
from flexure.runner import Call

# Below this, disagreement says so little about accuracy that scaling it up is guesswork.
LEAST_SENSITIVITY = 0.25
YES_OR_NO = frozenset({"yes", "no", "true", "false"})


class SpotCheck(NamedTuple):
    """For a plan, which sets many answers against it: one answer if it is graded, or else two."""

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
        return "graded" if self.is_graded else form_of(self.task, self.answers[0].text)

    async def loss(self, grading: Grading, text: str | None, status: Status) -> float | None:
        """The fall in accuracy, or else the excess disagreement. Noise can make it negative.

        None where a grader or a judge has not decided.
        """
        if self.is_graded:
            return self.score - (status == "correct") if status in SCORED else None
        agreement = await grading.agreement(self.task, text, [each.text for each in self.answers])
        return None if agreement is None else self.score - agreement

    def scale(self, factors: Mapping[str, float]) -> float:
        """What turns its loss into lost accuracy, by these `corrections`."""
        return _scale(self.form, factors)


async def spot_check(route: Route, task: Task, repeat: int = 0) -> SpotCheck | None:
    """None where a call failed, or the answer could not be graded."""

    async def alone(number: int) -> Answer:
        answer = await ask_alone(route, task, number)
        return answer._replace(call=Call(answer.call.key))  # Thousands of replies are too large.

    if task.answers or route.grading.is_own:
        only = await alone(repeat)
        return SpotCheck(task, (only,), only.status == "correct") if only.status in SCORED else None
    if (first := await alone(2 * repeat)).usable and (second := await alone(2 * repeat + 1)).usable:
        agree = await route.grading.same(task, first.text, second.text)
        return None if agree is None else SpotCheck(task, (first, second), agree)
    return None


class CheckResult(NamedTuple):
    """One answer against the row's own alone. `loss` is -1, 0 or 1, and right on average."""

    alone: Answer
    cost: float
    loss: int
    differs: bool
    form: str

    def under(self, plan: BatchPlan, route: str = "") -> float:
        """As a loss of accuracy."""
        harmless = plan.routes[route].harmless if route else None
        if harmless is None or self.form == "graded":
            return self.loss * _scale(self.form, plan.corrections)
        return self.differs - harmless


async def check_answer(
    route: Route, task: Task, text: str | None, status: Status, *, asks_twice: bool = True
) -> CheckResult | None:
    """The row is asked alone, and again only if that answer differs and cannot be graded.

    The loss is then whether the second sides with the first, less whether it sides with `text`.
    None where a call failed, or a judge has yet to answer.
    """
    first, same = await ask_alone(route, task), route.grading.same
    if not first.usable or "pending" in (status, first.status):
        return None
    cost, form = first.cost.total, form_of(task, first.text)
    if task.answers or route.grading.is_own:
        if status not in SCORED or first.status not in SCORED:
            # With no verdict, any change of answer is taken for a loss.
            return CheckResult(first, cost, int(text != first.text), text != first.text, "graded")
        loss = (first.status == "correct") - (status == "correct")
        # A judge is not paid to say whether two answers differ.
        differs = bool(loss) or not (route.grading.is_custom or await same(task, text, first.text))
        return CheckResult(first, cost, loss, differs, "graded")
    if (agrees := await same(task, text, first.text)) or not asks_twice:
        return CheckResult(first, cost, int(not agrees), not agrees, form)
    if not (second := await ask_alone(route, task, 1)).usable:
        return None
    with_first, with_text = [await same(task, each, second.text) for each in (first.text, text)]
    is_unjudged = None in (agrees, with_first, with_text)
    loss = 1 if is_unjudged else bool(with_first) - bool(with_text)
    return CheckResult(first, cost + second.cost.total, loss, True, form)


def form_of(task: Task, answer: str | None) -> str:
    """Tasks of one form are taken to have about as many plausible answers."""
    if (answer or "").lower().strip(" .") in YES_OR_NO:
        return "yesno"
    return f"{task.kind}{len(task.choices) or ''}"


def _scale(form: str, factors: Mapping[str, float]) -> float:
    return 1.0 if form == "graded" else factors.get(form) or max(factors.values(), default=1.0)


class Steadiness:
    """How often the model agrees with itself, and so how much loss its disagreement hides.

    A model that is right with probability p, and otherwise picks among K - 1 wrong answers, agrees
    with itself at g = p² + (1 - p)² / (K - 1). Each point that it loses then shows as
    sqrt((K g - 1) / (K - 1)) points of disagreement, which is 2p - 1 for yes or no.
    """

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self._agreed: dict[str, float] = defaultdict(float)
        self._answers: dict[str, set[str]] = defaultdict(set)

    def add(self, form: str, answer: str | None, agreed: float) -> None:
        self.counts[form] += 1
        self._agreed[form] += agreed
        # Wrong answers cluster, so even an open question counts as three options.
        if len(self._answers[form]) < 3:
            self._answers[form].add((answer or "").lower())

    @property
    def agreement(self) -> float | None:
        return sum(self._agreed.values()) / self.counts.total() if self.counts else None

    def corrections(self) -> dict[str, float]:
        """For each form, what turns excess disagreement into a fall in accuracy."""
        factors = {}
        for form, count in self.counts.items():
            options = 2 if form == "yesno" else max(2, len(self._answers[form]))
            excess = max(0.0, options * self._agreed[form] / count - 1)
            factors[form] = 1 / max(LEAST_SENSITIVITY, math.sqrt(excess / (options - 1)))
        return factors


def corrections(sample: Iterable[SpotCheck]) -> dict[str, float]:
    steadiness = Steadiness()
    for each in sample:
        if not each.is_graded:
            steadiness.add(each.form, each.answers[0].text, each.score)
    return steadiness.corrections()
