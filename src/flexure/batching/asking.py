"""Asks tasks alone or together, exactly as a job will, and says what each answer cost.

Calibration, the job and the running check all go through here, so what was measured is what is
sent.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from flexure.core import Outcome, Status, Task, Usage
from flexure.grading import Grade
from flexure.prompts import state_task
from flexure.runner import Session, Trial
from flexure.runner.tally import CHARACTERS_PER_TOKEN, estimate_input


class Cost(NamedTuple):
    """In dollars where a price is known, and otherwise in tokens."""

    input: float = 0.0
    output: float = 0.0

    @property
    def total(self) -> float:
        return self.input + self.output


class Answer(NamedTuple):
    """`usable` is false for a call that failed, and for a slot that must be asked again alone."""

    text: str | None
    status: Status
    usable: bool
    cost: Cost
    key: str


@dataclass
class Asker:
    session: Session
    # Whether some reply came without token counts, so that its cost is from its length.
    estimated: bool = False

    @property
    def unit(self) -> str:
        price = self.session.runner.tally.price
        return "dollars" if price and (price.input or price.output) else "tokens"

    def key(self, task: Task) -> str:
        """Of the task's first isolated answer, which an audit's baseline shares."""
        return self.session.runner.key(self.session.prompt([task], "baseline", "baseline:0"))

    async def alone(self, task: Task, repeat: int = 0, effort: str | None = None) -> Answer:
        prompt = self.session.prompt([task], "baseline", f"baseline:{repeat}")
        if effort:
            prompt = replace(prompt, settings=replace(prompt.settings, reasoning_effort=effort))
        trial = await self.session.trial(prompt)
        if not trial.outcomes:
            return Answer(None, "failed", False, Cost(), trial.key)
        (outcome,) = trial.outcomes
        usable = outcome.status != "failed"
        return Answer(outcome.extracted, outcome.status, usable, self._cost(trial), trial.key)

    async def together(self, tasks: Sequence[Task], sample: str) -> list[Answer] | None:
        """None where the run stopped first. Each task bears its own words and an equal rest."""
        trial = await self.session.trial(
            self.session.prompt(tasks, f"compose:{len(tasks)}", sample)
        )
        if not trial.outcomes:
            return None
        cost, own = self._cost(trial), [len(state_task(task)) for task in tasks]
        whole = sum(len(message.content) for message in trial.prompt.messages)
        shared = (whole - sum(own)) / len(tasks)
        return [
            Answer(
                outcome.extracted,
                outcome.status,
                usable,
                Cost(cost.input * (length + shared) / whole, cost.output / len(tasks)),
                trial.key,
            )
            for outcome, usable, length in zip(
                trial.outcomes, usable_slots(trial.outcomes), own, strict=True
            )
        ]

    def _cost(self, trial: Trial) -> Cost:
        usage, price = trial.usage, self.session.runner.tally.price
        if usage is None:
            return Cost()
        if usage.input is None or usage.output is None:
            self.estimated = True
            reply = self.session.runner.store.get(trial.key)
            written = len(reply.text) + len(reply.reasoning or "") if reply else 0
            usage = Usage(
                input=estimate_input(trial.prompt), output=written // CHARACTERS_PER_TOKEN + 1
            )
        if not price or self.unit == "tokens":
            return Cost(usage.input or 0, usage.output or 0)
        reading = price.cost(replace(usage, output=0)) or 0.0
        return Cost(reading, (price.cost(usage) or 0.0) - reading)


def usable_slots(outcomes: Sequence[Outcome | Grade]) -> list[bool]:
    read = [each.extracted is not None and each.status != "failed" for each in outcomes]
    # A list that just stops short may have skipped a task and numbered on, shifting all after it.
    stops_short = outcomes[-1].status == "no_answer" and read == sorted(read, reverse=True)
    return [False] * len(read) if stops_short else read
