"""The running check on live requests. No caller waits for it."""

import asyncio
from collections.abc import Coroutine
from dataclasses import dataclass, field
from random import Random
from typing import Any, TypeVar

from flexure.batching.asking import Answer, Cost
from flexure.batching.losses import Isolated, correction_for, excess_disagreement
from flexure.batching.monitor import Monitor, Stretch
from flexure.core import Notify
from flexure.proxy.asking import LiveAsker, Slot
from flexure.proxy.coverage import Covered
from flexure.proxy.responses import Failure

T = TypeVar("T")

STRETCH = 200
# Beyond this many under way, the upstream is struggling and checks are passed over.
MOST_CHECKS = 256


@dataclass
class _Gathering:
    """A stretch that is not yet judged. `steps` is where the sizes stood as it began."""

    steps: int
    requests: int = 0
    merged: int = 0
    expected_loss: float = 0.0
    checks: list[asyncio.Task[float | None]] = field(default_factory=list)


class Checker:
    def __init__(self, asker: LiveAsker, monitor: Monitor, notify: Notify, rng: Random) -> None:
        self._asker, self._monitor, self._notify, self._rng = asker, monitor, notify, rng
        self._stretch = _Gathering(monitor.steps)
        self.under_way: set[asyncio.Task[Any]] = set()

    def allowed(self, covered: Covered) -> int:
        return self._monitor.plan.step_down(covered.placement.size, self._monitor.steps)

    def note(self, covered: Covered, slot: Slot) -> None:
        """Hears of every covered request that was answered."""
        stretch = self._stretch
        stretch.requests += 1
        stretch.expected_loss += covered.placement.expected_loss
        if slot.size > 1:
            stretch.merged += 1
            if self._rng.random() < self._monitor.share and len(self.under_way) < MOST_CHECKS:
                stretch.checks.append(self._start(self._loss(covered, slot)))
        if stretch.requests >= STRETCH:
            self._stretch = _Gathering(self._monitor.steps)
            self._start(self._judge(stretch))

    def _start(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        started = asyncio.create_task(work)
        self.under_way.add(started)
        started.add_done_callback(self.under_way.discard)
        return started

    async def _loss(self, covered: Covered, slot: Slot) -> float | None:
        """A live request has no reference, so two answers alone give the model's own noise."""
        try:
            first, second = await self._alone(covered), await self._alone(covered)
        except Failure:
            return None
        if "failed" in (first.status, second.status):
            return None
        grading, task = self._asker.grading, covered.task
        agree = await grading.same(task, first.text, second.text)
        isolated = Isolated(task, (first, second), agree)
        loss = await excess_disagreement(grading, isolated, _answer(slot))
        self._asker.metrics.add("checks_total")
        return loss * correction_for(isolated, self._monitor.plan.corrections)

    async def _alone(self, covered: Covered) -> Answer:
        (slot,) = await self._asker.ask(covered.caller, [covered.task])
        spent = (slot.reply.usage.input or 0) + (slot.reply.usage.output or 0)
        self._asker.metrics.add("tokens_saved_estimate", amount=-spent)
        return _answer(slot)

    async def _judge(self, stretch: _Gathering) -> None:
        losses = [loss for loss in await asyncio.gather(*stretch.checks) if loss is not None]
        # Losses at sizes that have since been given up are no reason to step down again.
        if stretch.steps != self._monitor.steps:
            return
        count = stretch.requests
        seen = Stretch(stretch.merged / count, stretch.expected_loss / count, losses)
        if alarm := self._monitor.observe(seen):
            plan, steps = self._monitor.plan, self._monitor.steps
            self._asker.metrics.add("steps_down", amount=steps - stretch.steps)
            self._notify(
                f"The running check puts the loss at {alarm.loss * 100:.1f} points, over the "
                f"{alarm.allowed * 100:.1f} allowed. Sizes step down: the largest is now "
                f"{plan.step_down(max(plan.sizes, default=1), steps)}."
            )


def _answer(slot: Slot) -> Answer:
    return Answer(slot.grade.extracted, slot.grade.status, slot.usable, Cost(), "")
