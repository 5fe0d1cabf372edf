"""A model, a run folder and a grader, opened together: prompts go in and outcomes come out."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from os.path import commonprefix
from pathlib import Path
from sys import intern
from typing import Any, Generic, TypeVar

from flexure.core import (
    CallError,
    Edit,
    FlexureError,
    Notify,
    Outcome,
    Prompt,
    Settings,
    Task,
    Usage,
)
from flexure.core.edits import edited, with_turns_edited
from flexure.core.types import Transcript, read_only
from flexure.models.dialect import tools_length
from flexure.outputs import Grade, Grading
from flexure.prompts import Template
from flexure.runner.options import RunOptions
from flexure.runner.reuse import Reuse, Reused
from flexure.runner.runner import Call, Runner
from flexure.runner.tally import joined_estimates
from flexure.runner.targets import Target

S = TypeVar("S")
T = TypeVar("T")


@read_only
class Episode:
    """A prompt and what came of it. The reply's text stays in the store, under `key`.

    `steps` holds the store's keys of its calls. One that the run never reached has none.
    """

    prompt: Prompt
    key: str
    steps: tuple[str, ...] = ()
    outcomes: tuple[Outcome, ...] = ()
    usage: Usage | None = None
    seconds: float | None = None
    failure: CallError | None = None
    served_model: str | None = None
    transcript: Transcript | None = None

    @property
    def edits(self) -> tuple[Edit, ...]:
        return self.prompt.edits

    @classmethod
    def of(cls, prompt: Prompt, call: Call, grades: Sequence[Grade]) -> "Episode":
        key, reply, failure = call
        if failure:
            grades = [Grade(None, "failed")] * len(prompt.slots)
        outcomes = tuple(
            Outcome(
                condition=prompt.condition,
                task_id=task.id,
                key=key,
                size=len(prompt.slots),
                position=index + 1,
                extracted=grade.extracted,
                # An audit stores no grades, so every run judges what is left.
                status="ungraded" if grade.status == "pending" else grade.status,
            )
            for index, (task, grade) in enumerate(zip(prompt.slots, grades, strict=False))
            if index not in prompt.unscored
        )
        if not reply:
            return cls(prompt=prompt, key=key, outcomes=outcomes, failure=failure)
        return cls(
            prompt=prompt,
            key=key,
            steps=reply.steps if reply.steps or reply.transcript else (key,),
            outcomes=outcomes,
            usage=reply.usage,
            seconds=reply.seconds,
            failure=call.cause_of_failure,
            served_model=reply.model and intern(reply.model),
            transcript=reply.transcript,
        )


@dataclass(frozen=True, kw_only=True)
class Done(Generic[T]):
    """A dry run has only an `estimate`, and a run that had to stop may have no `details`."""

    folder: Path
    details: T | None = None
    estimate: dict[str, Any] | None = None
    stopped: FlexureError | None = None
    this_run: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Session:
    """Writes prompts by `template`, runs them on `target`, and grades them."""

    target: Target
    grading: Grading
    template: Template
    settings: Settings
    options: RunOptions
    folder: Path
    notify: Notify
    judge: Runner | None = None
    # None with a store that the caller gave, which has no generations.
    reuse: Reuse | None = None

    @property
    def runner(self) -> Runner:
        return self.target.runner

    @property
    def reader(self) -> Grading:
        return self.target.reader

    def on(self, runner: Runner, settings: Settings) -> "Session":
        """The same run on another of its models."""
        return replace(self, target=Target(runner, self.reader), settings=settings)

    def using(self, template: Template) -> "Session":
        settings = replace(self.settings, votes=template.votes or None)
        return replace(self, template=template, settings=settings)

    def settings_within(self, ample: int) -> Settings:
        """An embedded model can ramble until its context is full, but thinking needs the room."""
        model, effort = self.runner.model, self.settings.reasoning_effort
        thinks = effort != "none" if effort else model.least_thinking_budget is not None
        return replace(self.settings, max_tokens=ample if model.is_greedy and not thinks else None)

    def describe(self) -> dict[str, Any]:
        """What a result holds for, and what it takes to repeat it."""
        model, price = self.runner.model, self.runner.tally.price
        return {
            "model": model.name,
            "endpoint": model.endpoint,
            "settings": self.settings.given(),
            "template": self.template.to_json(),
            "seed": self.options.seed,
            "price": price.to_json() if price else None,
        }

    def done(self, details: T | None) -> Done[T]:
        stopped, this_run = self.runner.stopped, self.runner.tally.to_json()
        return Done(folder=self.folder, details=details, stopped=stopped, this_run=this_run)

    def estimate(self, *notes: str, beside: Runner | None = None) -> Done[Any]:
        """`beside` is a second model of the run, whose calls count too."""
        judged = ["The judge's calls, one for each answer, come on top."] if self.judge else []
        estimate, shares = self.runner.tally.estimate(), []
        if beside and beside is not self.runner:
            estimate = joined_estimates(estimate, other := beside.tally.estimate())
            shares = [f"Of the calls, {other['calls']:,} go to {beside.model.name}."]
        return Done(folder=self.folder, estimate=estimate | {"notes": [*shares, *notes, *judged]})

    def prompt(
        self,
        tasks: Sequence[Task],
        condition: str,
        sample: str,
        *,
        template: Template | None = None,
        unscored: frozenset[int] = frozenset(),
        edits: Sequence[Edit] = (),
    ) -> Prompt:
        """`edits` only records how the scored task, as it is given here, came about."""
        return (template or self.template).prompt(
            tasks,
            self.settings,
            condition=condition,
            sample=intern(sample),
            unscored=unscored,
            edits=tuple(edits),
        )

    def edited(self, task: Task, edits: Sequence[Edit], condition: str, sample: str) -> Prompt:
        """The prompt for one task with these edits made."""
        return with_turns_edited(self.prompt([edited(task, edits)], condition, sample), edits)

    def with_room(self, prompt: Prompt) -> Prompt:
        """A reply that is stored whole under the user's own limit on tokens is not asked again."""
        if (roomy := self.template.with_room(prompt)) is prompt:
            return prompt
        stored = self.runner.store.get(self.target.key(prompt))
        return prompt if stored and stored.stop != "length" else roomy

    async def complete(self, prompt: Prompt, key: str | None = None) -> Call:
        if self.runner.model.marks_cache and not self.template.is_agent:
            prompt = with_shared(prompt, self.template)
        call = await self.target.run(prompt, key or self.target.key(prompt))
        self.runner.tally.done += bool(call.reply or call.failure)
        # A prompt with no task, such as a rewriter's, measures nothing.
        if self.reuse and self.reuse.has_older and prompt.slots:
            if call.reply:
                self.reuse.note(Reused(False, call.key, self.target, prompt, call.reply))
            elif not call.failure:
                self.reuse.note_new()
        return call

    async def on_one_model(self, work: Callable[[], Awaitable[T]]) -> T:
        """Does the work, and does it again if it used stored replies that prove out of date."""
        result = await work()
        if self.reuse:
            if await self.reuse.must_ask_anew():
                self.runner.tally.start_again()
                result = await work()
            self.runner.tally.reply_age = self.reuse.age()
        return result

    async def episode(self, prompt: Prompt, key: str | None = None) -> Episode:
        call = await self.complete(prompt, key)
        grades = await self.grading.grade(prompt, call.reply) if call.reply else []
        return Episode.of(prompt, call, grades)

    async def episodes(self, prompts: Sequence[Prompt], keys: Sequence[str] = ()) -> list[Episode]:
        """Asks them all, a few at a time, and returns the episodes in order."""
        self.runner.tally.planned += len(prompts)
        return await self.each(lambda pair: self.episode(*pair), list(zip_longest(prompts, keys)))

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


def with_shared(prompt: Prompt, template: Template) -> Prompt:
    """Notes how much of the prompt other rows' prompts start with too, for a provider's cache."""
    if not prompt.slots:
        return prompt
    first, shape = prompt.slots[0], template.shape
    # Providers put these before the messages, so a row that has its own shares nothing.
    has_own_shape = list(first.tools) != shape.get("tools", []) or first.schema != shape.get(
        "schema"
    )
    # A probe may ask tasks of its own, which the user's prompt cannot hold.
    if has_own_shape or prompt.format is not template.format_for(len(prompt.slots)):
        return replace(prompt, shared=0)
    others = template.render([task.saying(f"\0{n}") for n, task in enumerate(prompt.slots)])
    shared = tools_length(prompt)
    for turn, other in zip(prompt.messages, others, strict=False):
        if turn != other:
            if turn.is_plain:
                shared += len(commonprefix([turn.content, other.content]))  # noqa: RUF071 - text
            break
        shared += len(turn.content)
    return replace(prompt, shared=shared)


@asynccontextmanager
async def task_group() -> AsyncIterator[asyncio.TaskGroup]:
    """Raises the first error as it is."""
    try:
        async with asyncio.TaskGroup() as group:
            yield group
    except ExceptionGroup as errors:
        first = errors.exceptions[0]
        raise first from first.__cause__


async def run_together(jobs: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
    async with task_group() as group:
        running = [group.create_task(job) for job in jobs]
    return [job.result() for job in running]
