"""Confirms that a flip repeats, and shrinks its perturbation by delta debugging."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field, replace
from random import Random
from typing import Any, NamedTuple

from flexure.causes.cases import PHASE, Case
from flexure.core import SCORED, Prompt, Task
from flexure.probes.evidence import in_original_terms
from flexure.runner import Session

# A flip that so many smaller prompts have not pinned down has no small cause.
MOST_TRIES = 24


class Undecided(Exception):
    """A call failed or was not made, or its answer could not be graded."""


class Culprit(NamedTuple):
    """The `parts` that still flip the task, in `prompt`, to `answer`."""

    case: Case
    parts: Sequence[Any]
    prompt: Prompt
    answer: str | None
    # Whether other neighbours flip it as well.
    is_any_company: bool


async def find_culprit(
    session: Session, case: Case, others: Sequence[Task], by_agreement: bool = False
) -> Culprit | None:
    """None where the flip does not repeat. `others` may stand in for its neighbours."""
    test = _Test(session, case, by_agreement)
    whole = case.asking(case.parts)
    if not await test.fails(whole, 0) or await test.fails(case.alone, 0):
        return None
    if not await test.flips(whole):
        return None
    parts = await shrink(case.parts, lambda kept: test.flips(case.asking(kept)))
    prompt, is_any_company = case.asking(parts), False
    if len(prompt.slots) == 2 and case.parts:
        taken = {case.task.question, *(each.question for each in case.parts)}
        drawn = Random(case.task.question).sample(others, min(len(others), len(taken) + 1))
        for stranger in [each for each in drawn if each.question not in taken][:1]:
            pair = [each if each.id == case.task.id else stranger for each in prompt.slots]
            swapped = session.prompt(pair, case.condition, PHASE, unscored=prompt.unscored)
            is_any_company = await test.flips(swapped)
    return Culprit(case, parts, prompt, test.answers[_sent(prompt)], is_any_company)


async def shrink(
    parts: Sequence[Any], flips: Callable[[Sequence[Any]], Awaitable[bool]]
) -> Sequence[Any]:
    """Keeps a piece that is enough, or drops one that is not needed, in ever smaller pieces."""
    kept, count, tried = tuple(range(len(parts))), 2, set[tuple[int, ...]]()
    while len(kept) > 1:
        pieces = [kept[len(kept) * n // count : len(kept) * (n + 1) // count] for n in range(count)]
        rests = [tuple(at for at in kept if at not in piece) for piece in pieces]
        for candidate in (each for each in (*pieces, *rests) if each not in tried):
            if len(tried) == MOST_TRIES:
                return [parts[at] for at in kept]
            tried.add(candidate)
            if await flips([parts[at] for at in candidate]):
                kept, count = candidate, 2 if candidate in pieces else max(2, count - 1)
                break
        else:
            if count == len(kept):
                break
            count *= 2
        count = min(count, len(kept))
    return [parts[at] for at in kept]


def _sent(prompt: Prompt) -> object:
    return prompt.messages, repr(prompt.tools)


@dataclass
class _Test:
    session: Session
    case: Case
    by_agreement: bool
    # The last wrong one, by what was sent.
    answers: dict[object, str | None] = field(default_factory=dict)
    _known: dict[object, bool] = field(default_factory=dict)

    async def flips(self, prompt: Prompt) -> bool:
        """Twice in three, unless the first try says no or decoding is greedy."""
        model, temperature = self.session.runner.model, self.session.settings.temperature
        if temperature == 0 or (temperature is None and model.is_greedy):
            return await self.fails(prompt, 0)
        return await self.fails(prompt, 0) and (
            await self.fails(prompt, 1) or await self.fails(prompt, 2)
        )

    async def fails(self, prompt: Prompt, repeat: int) -> bool:
        if (key := (_sent(prompt), repeat)) not in self._known:
            self._known[key] = await self._ask(prompt, repeat)
        return self._known[key]

    async def _ask(self, prompt: Prompt, repeat: int) -> bool:
        self.session.runner.tally.planned += 1
        trial = await self.session.trial(replace(prompt, sample=f"{PHASE}:{repeat}"))
        if not trial.usage or trial.failure:
            raise Undecided
        (outcome,) = trial.outcomes
        is_right: bool | None = outcome.status == "correct" if outcome.status in SCORED else None
        asked, case = prompt.slots[outcome.position - 1], self.case
        answer = in_original_terms(outcome.extracted, asked, case.task)
        if self.by_agreement:
            is_right = await self.session.grading.same(case.task, answer, case.lone)
        if is_right is None:
            raise Undecided
        if not is_right:
            self.answers[_sent(prompt)] = answer
        return not is_right
