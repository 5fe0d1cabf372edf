"""A model, a run folder and a grader, opened together: prompts go in and outcomes come out."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import zip_longest
from pathlib import Path
from typing import Any, TypeVar

from flexure.core import (
    CallError,
    Notify,
    Outcome,
    Prompt,
    Settings,
    Task,
    Usage,
)
from flexure.grading import Grade, Grading
from flexure.prompts import Template
from flexure.runner.options import RunOptions
from flexure.runner.runner import Result, Runner
from flexure.runner.voting import ask_by_vote

S = TypeVar("S")
T = TypeVar("T")


@dataclass(frozen=True, slots=True, kw_only=True)
class Trial:
    """A prompt and what came of it. The reply's text stays in the store, under `key`.

    A prompt that the run never reached has no outcomes.
    """

    prompt: Prompt
    key: str
    outcomes: tuple[Outcome, ...] = ()
    usage: Usage | None = None
    failure: CallError | None = None
    served_model: str | None = None

    @classmethod
    def of(cls, prompt: Prompt, result: Result, grades: Sequence[Grade]) -> "Trial":
        key, reply, failure = result
        if failure:
            grades = [Grade(None, "failed")] * len(prompt.slots)
        elif reply and reply.stop == "shortened":
            failure = CallError("the endpoint shortened the prompt without saying so", "overflow")
        outcomes = tuple(
            Outcome(
                condition=prompt.condition,
                task_id=task.id,
                key=key,
                size=len(prompt.slots),
                position=index + 1,
                extracted=grade.extracted,
                status=grade.status,
            )
            for index, (task, grade) in enumerate(zip(prompt.slots, grades, strict=False))
            if index not in prompt.unscored
        )
        usage, served = (reply.usage, reply.model) if reply else (None, None)
        return cls(
            prompt=prompt,
            key=key,
            outcomes=outcomes,
            usage=usage,
            failure=failure,
            served_model=served,
        )


@dataclass(frozen=True, kw_only=True)
class Session:
    runner: Runner
    grading: Grading
    # The built-in grading, whatever the user's is.
    reader: Grading
    template: Template
    settings: Settings
    options: RunOptions
    folder: Path
    notify: Notify
    judge: Runner | None = None

    @property
    def has_own_grader(self) -> bool:
        return bool(self.options.grader or self.options.judge)

    def using(self, template: Template) -> "Session":
        settings = replace(self.settings, votes=template.votes or None)
        return replace(self, template=template, settings=settings)

    def describe(self) -> dict[str, Any]:
        """What a result holds for, and what it takes to repeat it."""
        model, price = self.runner.model, self.runner.tally.price
        return {
            "model": model.name,
            "endpoint": model.endpoint,
            "settings": self.settings.given(),
            "template": self.template.to_json(),
            "seed": self.options.seed,
            "price": asdict(price) if price else None,
        }

    def estimate(self, *notes: str) -> dict[str, Any]:
        judged = ["The judge's calls, one for each answer, come on top."] if self.judge else []
        return self.runner.tally.estimate() | {"notes": [*notes, *judged]}

    def prompt(
        self,
        tasks: Sequence[Task],
        condition: str,
        sample: str,
        *,
        template: Template | None = None,
        unscored: frozenset[int] = frozenset(),
    ) -> Prompt:
        return Prompt(
            messages=(template or self.template).render(tasks),
            slots=tuple(tasks),
            condition=condition,
            sample=sample,
            settings=self.settings,
            unscored=unscored,
        )

    async def trial(self, prompt: Prompt, key: str | None = None) -> Trial:
        if prompt.settings.votes and prompt.slots:
            key = key or self.runner.key(prompt)
            result = await ask_by_vote(self.runner, self.reader, prompt, key)
        else:
            result = await self.runner.ask(prompt, key)
        grades: Sequence[Grade] = ()
        if result.reply and prompt.slots:
            grades = await self.grading.grade(prompt.slots, result.reply, prompt.unscored)
        self.runner.tally.done += bool(result.reply or result.failure)
        return Trial.of(prompt, result, grades)

    async def trials(self, prompts: Sequence[Prompt], keys: Sequence[str] = ()) -> list[Trial]:
        """Asks them all, a few at a time, and returns the trials in order."""
        self.runner.tally.planned += len(prompts)
        return await self.each(lambda pair: self.trial(*pair), list(zip_longest(prompts, keys)))

    async def each(self, job: Callable[[S], Awaitable[T]], items: Sequence[S]) -> list[T]:
        """Does a job that calls the model for every item, with only a few under way at once."""
        done: dict[int, T] = {}
        queue = enumerate(items)

        async def work() -> None:
            for index, item in queue:
                done[index] = await job(item)
                if index % 256 == 0:
                    await asyncio.sleep(0)  # Stored replies never yield, and Ctrl-C needs a turn.

        # More workers than calls in flight, since some are grading or waiting to retry.
        workers = min(len(items), max(8, 2 * self.runner.concurrency))
        await run_together(work() for _ in range(workers))
        return [done[index] for index in range(len(items))]


async def run_together(jobs: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
    """Like a task group, but raises the first error as it is."""
    try:
        async with asyncio.TaskGroup() as group:
            running = [group.create_task(job) for job in jobs]
    except ExceptionGroup as errors:
        first = errors.exceptions[0]
        raise first from first.__cause__
    return [job.result() for job in running]
