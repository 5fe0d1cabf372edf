"""A task after other problems, in one prompt or as earlier chat turns (arXiv:2604.08571).

The baseline is the fresh context. Filler of equal length tells work from mere length, and the
same prompt with the target first tells position from size.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from random import Random
from statistics import fmean
from typing import Any

from flexure.core import Message, Prompt, Task
from flexure.probes.evidence import Evidence, contrast, level
from flexure.probes.neighbours import distinct, last_question, others, rng_for
from flexure.probes.probe import EXAMPLE, NEVER_SHARED, Probe, Study
from flexure.prompts import Template

# Passive: it asks nothing, and holds no number.
FILLER = (
    "The river runs slowly past the meadow and on towards the sea.",
    "In autumn the leaves turn brown and gather along the path.",
    "Clouds drift over the hills, and their shadows cross the fields.",
    "The old wall is covered with moss on the side that faces north.",
    "A light wind moves through the reeds at the edge of the pond.",
    "Towards evening the lane grows quiet and the air turns cool.",
    "Rain has darkened the stones of the yard behind the barn.",
    "Beyond the orchard the ground rises gently to a line of trees.",
)
NAME = "sequential"
PROMPT, TURNS = f"{NAME}:prompt", f"{NAME}:turns"
FIRST, PROMPT_FILLER, TURNS_FILLER = f"{NAME}:first", f"{PROMPT}-filler", f"{TURNS}-filler"
CONTROLS = {PROMPT: ("baseline", PROMPT_FILLER, FIRST), TURNS: ("baseline", TURNS_FILLER)}

# A target, its repeat, and the problems that come before it.
Arrangement = tuple[Task, int, list[Task]]


async def run(study: Study) -> None:
    pool, count = distinct(study.tasks), study.options.earlier
    if len(pool) < 2:
        study.skip(NAME, "it needs at least two different tasks")
        return
    cases = [
        (task, repeat, others(task, pool, count, rng_for(task, study.seed, NAME, repeat)))
        for repeat in study.repeats
        for task in study.tasks
    ]
    if all(map(study.session.template.can_batch, study.tasks)):
        await study.ask([prompt for case in cases for prompt in _in_one_prompt(study, *case)])
    else:
        study.skip(PROMPT, NEVER_SHARED)
    if any(task.tools for task in pool):
        study.skip(TURNS, "an earlier turn that calls a tool would need that tool's result")
    else:
        await _ask_as_turns(study, pool, cases)


def _in_one_prompt(study: Study, task: Task, repeat: int, earlier: list[Task]) -> Iterator[Prompt]:
    session, before, control = study.session, range(len(earlier)), f"control:{repeat}"
    last = session.prompt([*earlier, task], PROMPT, f"probe:{repeat}", unscored=frozenset(before))
    yield last
    after = frozenset(index + 1 for index in before)
    yield session.prompt([task, *earlier], FIRST, control, unscored=after)
    added = len(last.messages[-1].content) - len(session.template.render([task])[-1].content)
    filler = _filler(added - 2, rng_for(task, study.seed, repeat))
    padded = replace(session.template, instruction=f"{filler}\n\n{session.template.instruction}")
    yield session.prompt([task], PROMPT_FILLER, control, template=padded)


async def _ask_as_turns(study: Study, pool: list[Task], cases: Sequence[Arrangement]) -> None:
    session, exchanges = study.session, await _exchanges(study, pool)
    prompts = []
    for task, repeat, earlier in cases:
        # A stand-in for a missing reply would make a prompt that the next run does not ask.
        if any(each.id not in exchanges for each in earlier):
            continue
        turns = [turn for each in earlier for turn in exchanges[each.id]]
        rng = rng_for(task, study.seed, repeat)
        filler = [Message(role, _filler(len(content), rng)) for role, content in turns]
        for condition, phase, history in (
            (TURNS, "probe", turns),
            (TURNS_FILLER, "control", filler),
        ):
            template = replace(session.template, examples=(*session.template.examples, *history))
            prompts.append(
                session.prompt([task], condition, f"{phase}:{repeat}", template=template)
            )
    if not prompts:
        study.skip(TURNS, "no reply to the earlier problems was obtained")
    await study.ask(prompts)


async def _exchanges(study: Study, pool: list[Task]) -> dict[str, tuple[Message, Message]]:
    """Each problem with the model's own reply, from a call that is not scored."""
    runner = study.session.runner
    prompts = (study.session.prompt([task], f"{NAME}:history", "history:0") for task in pool)
    trials = await study.ask([replace(prompt, slots=()) for prompt in prompts])
    exchanges = {}
    for task, trial in zip(pool, trials, strict=True):
        reply = None if trial.failure else runner.store.get(trial.key)
        text = reply.text.strip() if reply else "(a reply)" if runner.dry_run else ""
        if text:
            exchanges[task.id] = (last_question(trial.prompt.messages), Message("assistant", text))
    return exchanges


def _filler(length: int, rng: Random) -> str:
    """So many characters, less the part of a word."""
    text = " ".join(rng.choices(FILLER, k=length // min(map(len, FILLER)) + 1))
    return text[: length + 1].rpartition(" ")[0] or "Yes"


def analyse(evidence: Evidence) -> dict[str, Any] | None:
    if not any(map(evidence.of, CONTROLS)):
        return None
    names = ("baseline", PROMPT, FIRST, PROMPT_FILLER, TURNS, TURNS_FILLER)
    return {
        "earlier": max(
            (len(each.prompt.unscored) for each in evidence.trials.get(PROMPT, ())), default=0
        ),
        "scores": {name: level(evidence, evidence.of(name)) for name in names},
        "tokens_per_problem": {name: _tokens_per_problem(evidence, name) for name in names},
        "changes": {
            name: {control: contrast(evidence, name, control) for control in controls}
            for name, controls in CONTROLS.items()
        },
    }


def _tokens_per_problem(evidence: Evidence, condition: str) -> float | None:
    shares = [
        usage.output / each.outcome.size
        for each in evidence.of(condition)
        if (usage := each.trial.usage) and usage.output is not None
    ]
    return fmean(shares) if shares else None


def example() -> str:
    earlier = replace(EXAMPLE, question="A tank holds 90 litres and loses 15. How many are left?")
    return f"{Template().render([earlier, EXAMPLE])[-1].content}\n(only the last is scored)"


PROBE = Probe(
    name=NAME,
    group="context",
    description="Asks each task after --earlier other problems, in one prompt and as chat turns.",
    run=run,
    example=example,
    section="sequential",
    analyse=analyse,
)
