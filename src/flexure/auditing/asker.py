"""Asks an audit's prompts for its probes."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from flexure.auditing.record import Asked, Recorder
from flexure.core import Prompt, Task, silent
from flexure.probes import Probe, Study
from flexure.probes.probe import Ask
from flexure.runner import Episode, Session, run_together


class Asker:
    """Records each prompt before it is asked, and keeps every episode in a fixed order."""

    def __init__(self, session: Session, recorder: Recorder, tasks: Sequence[Task]) -> None:
        self.session, self.recorder = session, recorder
        self._given = {task.id for task in tasks}
        self._batches: dict[tuple[str, ...], tuple[str, asyncio.Future[list[Episode]]]] = {}

    async def ask(self, probe: str, prompts: Sequence[Prompt]) -> list[Episode]:
        session = self.session
        keys = [session.target.key(prompt) for prompt in prompts]
        # A batch that two probes need is asked, recorded and counted once.
        if (batch := (*keys, *(prompt.condition for prompt in prompts))) in self._batches:
            return await asyncio.shield(self._batches[batch][1])
        result: asyncio.Future[list[Episode]] = asyncio.Future()
        self._batches[batch] = probe, result
        self.recorder.save_prompts(probe, prompts, keys)
        # A user's grader or judge knows nothing of the tasks that a probe brings itself.
        if self._given.isdisjoint(task.id for prompt in prompts for task in prompt.slots):
            session = replace(session, grading=session.reader)
        result.set_result(await session.episodes(prompts, keys))
        return result.result()

    def asked(self) -> list[Asked]:
        """The episodes in the order asked, whoever finished first."""
        batches = self._batches.values()
        return applicable([Asked(probe, each) for probe, done in batches for each in done.result()])

    def finish(self) -> list[Asked]:
        """The episodes as a rebuild has them, without the messages, which the store holds."""
        asked, self._batches = self.asked(), {}
        for place, (probe, episode) in enumerate(asked):
            prompt = replace(episode.prompt, messages=())
            asked[place] = Asked(probe, replace(episode, prompt=prompt))
        return asked


def applicable(asked: Sequence[Asked]) -> list[Asked]:
    """Leaves out the calls that were refused for their thinking budget, which measure nothing."""
    failures = (each.episode.failure for each in asked)
    return [
        each
        for each, failure in zip(asked, failures, strict=True)
        if not (failure and failure.cause == "no_budget")
    ]


async def collect(
    session: Session,
    baseline: Sequence[Prompt],
    probes: Sequence[Probe],
    study: Callable[[Ask], Study],
) -> None:
    """Finds the replies that a batch API must fetch. It records nothing, and calls no judge."""
    quiet = replace(session, notify=silent, grading=session.reader)
    waiting: set[str] = set()

    async def ask(probe: str, prompts: Sequence[Prompt]) -> list[Episode]:
        # What a probe would ask next, on replies that it lacks, is not what it will ask on them.
        if probe in waiting:
            return [Episode(prompt=prompt, key=quiet.target.key(prompt)) for prompt in prompts]
        episodes = await quiet.episodes(prompts)
        if not all(episode.usage or episode.failure for episode in episodes):
            waiting.add(probe)
        return episodes

    def view(probe: Probe) -> Study:
        return replace(study(partial(ask, probe.name)), session=quiet, skip=lambda *_: None)

    jobs = [probe.run(view(probe)) for probe in probes]
    await run_together([ask("baseline", baseline), *jobs])
