"""Asks a sample of tasks alone and at each size, and lays the losses and costs out as arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from flexure.batching.differences import Difference
from flexure.batching.features import Floats
from flexure.batching.group import Answer, ask_alone, ask_group
from flexure.batching.routes import Routes, Way
from flexure.batching.spot_check import SpotCheck, corrections, spot_check
from flexure.core import StopRun, Task
from flexure.prompts import rotated_groups
from flexure.runner import Session

Integers = NDArray[np.intp]
FEWEST_TASKS = 20


class Observation(NamedTuple):
    """One task, asked in one way."""

    loss: float
    cost: float
    reply: str
    differs: bool = False
    answer: str | None = None


@dataclass(frozen=True, kw_only=True)
class Measurements:
    """`loss`, `cost` and `reply` are by task, pass and size; `alone` is each task's own cost.

    With several routes, the sizes of one follow those of another.
    """

    tasks: list[Task]
    sizes: list[int]
    loss: Floats
    cost: Floats
    reply: Integers
    alone: Floats

    @property
    def cost_ratios(self) -> Floats:
        """For each size, the cost of a task over its cost alone."""
        return np.asarray(self.cost.mean(axis=1).sum(axis=0) / self.alone.sum())

    @property
    def cost_alone(self) -> float:
        return float(self.alone.mean())

    def of_tasks(self, rows: Integers) -> "Measurements":
        arrays = {name: getattr(self, name)[rows] for name in ("loss", "cost", "reply", "alone")}
        return replace(self, tasks=[self.tasks[row] for row in rows], **arrays)

    def halves(self) -> tuple["Measurements", "Measurements"]:
        """The even passes and the odd ones, which share no reply."""
        return self._of_passes(slice(0, None, 2)), self._of_passes(slice(1, None, 2))

    def _of_passes(self, passes: slice) -> "Measurements":
        arrays = {name: getattr(self, name)[:, passes] for name in ("loss", "cost", "reply")}
        return replace(self, **arrays)


@dataclass
class Sample:
    """Grows by rounds. `spent` counts all but each task's first isolated answer, which is kept."""

    routes: Routes
    passes: int
    spent: float = 0.0
    drawn: int = 0
    isolated: dict[str, list[SpotCheck]] = field(default_factory=dict)
    readings: dict[tuple[str, int, Way], Observation] = field(default_factory=dict)

    @property
    def session(self) -> Session:
        return self.routes.own

    async def add(self, tasks: Sequence[Task], ways: Sequence[Way]) -> None:
        session, shares = self.session, sum(1 / way.size for way in ways)
        calls = sum((1 if task.answers else 2) + shares for task in tasks)
        session.runner.tally.planned = session.runner.tally.done + round(calls * self.passes)
        await session.each(self._isolate, tasks)
        # Dealt from all the tasks, so that one failed call does not change every group.
        groups = [
            (way.route, group.tasks, group.unscored, repeat)
            for repeat in range(self.passes)
            for way in ways
            for group in rotated_groups(tasks, way.size, str(session.options.seed), repeat)
        ]
        await session.each(lambda group: self._compose(*group), groups)

    async def _isolate(self, task: Task) -> None:
        passes = [await spot_check(self.routes[""], task, repeat) for repeat in range(self.passes)]
        if len(whole := [each for each in passes if each]) == self.passes:
            self.isolated[task.id] = whole
            self.spent += sum(each.cost for each in whole) - whole[0].answers[0].cost.total

    async def _compose(
        self, route: str, tasks: Sequence[Task], unscored: frozenset[int], repeat: int
    ) -> None:
        if len(tasks) > 1:
            answers = await ask_group(self.routes[route], tasks, f"probe:{repeat}")
        else:
            only = await ask_alone(self.routes[route], tasks[0], repeat)
            answers = [only._replace(usable=only.text is not None)] * bool(only.call.key)
        self.spent += sum(answer.cost.total for answer in answers)
        # A long task writes more of a shared reply than a short one does.
        lengths = [self._output_alone(task) for task in tasks]
        for index, (task, answer) in enumerate(zip(tasks, answers, strict=False)):
            if index not in unscored and task.id in self.isolated:
                share = lengths[index] / fmean(lengths) if all(lengths) else 1.0
                if reading := await self._read(self.isolated[task.id][repeat], answer, share):
                    self.readings[task.id, repeat, Way(route, len(tasks))] = reading

    async def _read(self, isolated: SpotCheck, answer: Answer, share: float) -> Observation | None:
        cost, grading = answer.cost.input + answer.cost.output * share, self.session.grading
        if not answer.usable:  # A job asks such a slot again, so it costs money and not accuracy.
            return Observation(0.0, cost + isolated.answers[0].cost.total, answer.call.key)
        if (loss := await isolated.loss(grading, answer.text, answer.status)) is None:
            return None
        # Only a route's running check needs this, and no judge is paid for it.
        if loss or grading.is_custom or len(self.routes.sessions) == 1:
            return Observation(loss, cost, answer.call.key, bool(loss), answer.text)
        is_same = await grading.same(isolated.task, answer.text, isolated.answers[0].text)
        return Observation(loss, cost, answer.call.key, not is_same, answer.text)

    def _output_alone(self, task: Task) -> float:
        return self.isolated[task.id][0].answers[0].cost.output if task.id in self.isolated else 0.0

    def differences(self) -> list[Difference]:
        """One for each task and way, however many passes showed it."""
        found = {
            (id, way): Difference.of(alone.task, *way, reading.answer, alone.answers[0].text)
            for (id, repeat, way), reading in sorted(self.readings.items())
            for alone in [self.isolated[id][repeat]]
            if reading.differs and reading.answer != alone.answers[0].text
        }
        return list(found.values())

    def corrections(self) -> dict[str, float]:
        return corrections(each for passes in self.isolated.values() for each in passes)

    def measurements(self, ways: Sequence[Way]) -> Measurements | None:
        cells = [(repeat, way) for repeat in range(self.passes) for way in ways]
        ids = sorted(id for id in self.isolated if all((id, *c) in self.readings for c in cells))
        if not ids or not ways:
            return None
        readings = [self.readings[id, *cell] for id in ids for cell in cells]
        shape, factors = (len(ids), self.passes, len(ways)), self.corrections()
        scale = [[[each.scale(factors)] for each in self.isolated[id]] for id in ids]
        replies = np.unique([each.reply for each in readings], return_inverse=True)[1]
        alone = [
            fmean(answer.cost.total for each in self.isolated[id] for answer in each.answers)
            for id in ids
        ]
        return Measurements(
            tasks=[self.isolated[id][0].task for id in ids],
            sizes=[way.size for way in ways],
            loss=np.reshape([each.loss for each in readings], shape) * np.array(scale),
            cost=np.reshape([each.cost for each in readings], shape),
            reply=replies.reshape(shape),
            alone=np.maximum(alone, 1e-12),
        )

    def required(self, ways: Sequence[Way]) -> Measurements:
        if self.session.runner.stopped:
            raise self.session.runner.stopped
        measured = self.measurements(ways)
        if not measured or len(measured.tasks) < FEWEST_TASKS / 2:
            raise StopRun(
                f"only {len(self.isolated)} of {self.drawn} calibration tasks got an answer "
                "that could be graded; `flexure audit` shows why"
            )
        return measured
