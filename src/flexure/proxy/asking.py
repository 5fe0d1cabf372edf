"""Asks tasks in the plan's template, and gives each its own answer and its share of the usage."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from flexure.batching.asking import usable_slots
from flexure.core import Reply, Task
from flexure.grading import Grade, Grading
from flexure.prompts import Template, state_task
from flexure.proxy.metrics import Metrics
from flexure.proxy.responses import share_usage
from flexure.proxy.upstream import Caller, Upstream


class Slot(NamedTuple):
    """`reply` is what the caller is to get, and `size` that of the prompt that gave it."""

    reply: Reply
    grade: Grade
    usable: bool
    size: int


@dataclass(frozen=True)
class LiveAsker:
    upstream: Upstream
    template: Template
    grading: Grading
    metrics: Metrics

    async def ask(self, caller: Caller, tasks: Sequence[Task]) -> list[Slot]:
        """Raises Failure."""
        reply = await self.upstream.complete(caller, self.template.render(tasks))
        grades = await self.grading.grade(tasks, reply)
        size, whole = len(tasks), self._length(tasks)
        own = [len(state_task(task)) for task in tasks]
        # Each task bears its own words and an equal part of the rest.
        usages = share_usage(reply.usage, [each * size + whole - sum(own) for each in own])
        slots = []
        for grade, usage, usable in zip(grades, usages, usable_slots(grades), strict=True):
            # Where a lone task has no readable answer, the model's own words are the best there is.
            text, stop = grade.extracted or (reply.text if size == 1 else ""), reply.stop
            share = Reply(
                text=text, stop="stop" if usable else stop, usage=usage, model=reply.model
            )
            slots.append(Slot(share, grade, usable, size))
        self._count(tasks, slots, reply)
        return slots

    def _count(self, tasks: Sequence[Task], slots: Sequence[Slot], reply: Reply) -> None:
        read, written = reply.usage.input or 0, reply.usage.output or 0
        self.metrics.add("prompts_total", len(tasks))
        self.metrics.add("tokens_total", "input", amount=read)
        self.metrics.add("tokens_total", "output", amount=written)
        if len(tasks) > 1:
            pairs = list(zip(tasks, slots, strict=True))
            apart = sum(self._length([task]) for task, slot in pairs if slot.usable)
            wasted = sum(slot.reply.usage.output or 0 for slot in slots if not slot.usable)
            saved = round(read * apart / self._length(tasks)) - read - wasted
            self.metrics.add("tokens_saved_estimate", amount=saved)

    def _length(self, tasks: Sequence[Task]) -> int:
        return sum(len(message.content) for message in self.template.render(tasks))
