"""A pass over an audit's probes that only finds out which replies are missing."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from flexure.core import Prompt, silent
from flexure.probes import Probe, Study
from flexure.runner import Session, Trial, run_together


async def collect(
    session: Session,
    baseline: Sequence[Prompt],
    probes: Sequence[Probe],
    study: Callable[..., Study],
) -> None:
    """It records nothing, says nothing and calls no judge: the audit proper comes afterwards."""
    quiet = replace(session, notify=silent, grading=session.reader)
    waiting: set[str] = set()

    async def ask(probe: str, prompts: Sequence[Prompt]) -> list[Trial]:
        # What a probe would ask next, on replies that it lacks, is not what it will ask on them.
        if probe in waiting:
            return [Trial(prompt=prompt, key=quiet.runner.key(prompt)) for prompt in prompts]
        trials = await quiet.trials(prompts)
        if not all(trial.usage or trial.failure for trial in trials):
            waiting.add(probe)
        return trials

    study = partial(study, session=quiet, skip=lambda condition, reason: None)
    jobs = [probe.run(study(ask=partial(ask, probe.name))) for probe in probes]
    await run_together([ask("baseline", baseline), *jobs])
