"""Asks the probes' prompts for them, and keeps every trial in a fixed order."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace

from flexure.auditing.record import Recorder
from flexure.core import Prompt, Task
from flexure.runner import Session, Trial


class Asking:
    def __init__(self, session: Session, recorder: Recorder, tasks: Sequence[Task]) -> None:
        self._session, self._recorder = session, recorder
        self._given = {task.id for task in tasks}
        self._batches: dict[tuple[str, ...], tuple[str, asyncio.Future[list[Trial]]]] = {}

    async def ask(self, probe: str, prompts: Sequence[Prompt]) -> list[Trial]:
        session = self._session
        keys = [session.runner.key(prompt) for prompt in prompts]
        # A batch that two probes need is asked, recorded and counted once.
        if (batch := (*keys, *(prompt.condition for prompt in prompts))) in self._batches:
            return await asyncio.shield(self._batches[batch][1])
        result: asyncio.Future[list[Trial]] = asyncio.Future()
        self._batches[batch] = probe, result
        self._recorder.save_prompts(probe, prompts, keys)
        # A user's grader or judge knows nothing of the tasks that a probe brings itself.
        if self._given.isdisjoint(task.id for prompt in prompts for task in prompt.slots):
            session = replace(session, grading=session.reader)
        result.set_result(await session.trials(prompts, keys))
        return result.result()

    def trials(self) -> list[tuple[str, Trial]]:
        """Each with its probe, in the order asked, whoever finished first."""
        return [(probe, each) for probe, done in self._batches.values() for each in done.result()]
