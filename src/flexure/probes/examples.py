"""The probes of worked examples: their number and order, and wrong answers among them."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from random import Random
from typing import Any

from flexure.core import Edit, Message, Prompt, Task
from flexure.core.edits import TURNS
from flexure.core.messages import system_turns
from flexure.outputs import output_of
from flexure.perturbations.word_classes import keywords
from flexure.probes.evidence import Evidence
from flexure.probes.neighbours import Parts, distinct, others, parts_of, wrong_answers
from flexure.probes.probe import EXAMPLE, Probe, Study, Variation, varied_prompts
from flexure.prompts import Template

NAME = "examples"
COUNTS = (1, 4, 8)
REVERSED, SHUFFLED = f"{NAME}:reversed", f"{NAME}:shuffled"
ALIKE_FIRST, ALIKE_LAST = f"{NAME}:alike-first", f"{NAME}:alike-last"
KEPT = f"{NAME}:kept-"
# A prompt may give its instructions as a turn, with this for a reply. That is no example.
_ASSENT = re.compile(
    r"\W*(?:ok(?:ay)?|understood|got it|sure|noted|ready|certainly|of course|i understand)\b", re.I
)


async def _run_examples(study: Study) -> None:
    parts = {task.id: parts_of(study.session.template, task) for task in study.tasks}
    spans = {task.id: _examples_in(parts[task.id].opening, task) for task in study.tasks}
    if any(spans.values()):
        await study.ask(_rearranged(study, parts, spans))
    elif any(task.tools for task in study.tasks):
        study.skip(NAME, "an example that calls a tool needs that tool's result")
    else:
        await study.ask(_borrowed(study, parts))


def _examples_in(opening: Sequence[Message], task: Task) -> list[range]:
    """Where each of the prompt's own examples stands."""
    starts = [at for at, turn in enumerate(opening) if turn.role == "user"]
    spans = []
    for start, end in pairwise([*starts, len(opening)]):
        replies = [at for at in range(start, end) if opening[at].role in ("assistant", "tool")]
        if not replies:
            continue
        reply = opening[replies[0]]
        is_assent = _ASSENT.match(reply.content) and reply.content.strip() not in task.labels
        if reply.is_tool_turn or not is_assent:
            spans.append(range(start, replies[-1] + 1))
    return spans


def _rearranged(
    study: Study, parts: dict[str, Parts], spans: dict[str, list[range]]
) -> list[Prompt]:
    """Prompts with their own examples reordered or thinned out."""
    if max(map(len, spans.values())) < 2:
        study.skip(REVERSED, "the prompt has only one example")

    def variations(task: Task, rng: Random) -> Iterator[Variation]:
        if not (own := spans[task.id]):
            return
        for name, order in _orders(len(own), rng).items():
            edit = _reordering(parts[task.id].opening, own, order)
            # That a prompt does worse without its examples is no fault, so it gets no verdict.
            yield Variation(name, [edit], is_control=name.startswith(KEPT))

    return varied_prompts(study, NAME, variations)


def _orders(count: int, rng: Random) -> dict[str, list[int]]:
    given = list(range(count))
    orders = {f"{KEPT}{kept}": sorted(rng.sample(given, kept)) for kept in sorted({0, count // 2})}
    if count > 1:
        orders[REVERSED] = given[::-1]
    while count > 2 and orders.get(SHUFFLED, given) in (given, given[::-1]):
        orders[SHUFFLED] = rng.sample(given, count)
    return orders


def _reordering(opening: Sequence[Message], spans: list[range], order: list[int]) -> Edit:
    """The edit that keeps the examples in `order`. Other turns stay where they are."""
    turns = list(opening)
    for place, span in reversed(list(enumerate(spans))):
        moved = spans[order[place]] if place < len(order) else range(0)
        turns[span.start : span.stop] = opening[moved.start : moved.stop]
    return Edit(TURNS, 0, len(opening), tuple(turns))


def _borrowed(study: Study, parts: dict[str, Parts]) -> list[Prompt]:
    """Prompts with other rows as their examples. These show no working, which may do harm."""

    def setting(task: Task) -> Hashable:
        """What an example must share with the task, to be right under the same instructions."""
        return parts[task.id].opening, task.labels, repr(task.schema)

    template, pools = study.session.template, defaultdict[Hashable, list[Task]](list)
    for task in distinct(filter(has_a_reply, study.tasks)):
        if parts[task.id].awaits_reply:
            pools[setting(task)].append(task)

    def variations(task: Task, rng: Random) -> Iterator[Variation]:
        drawn = others(task, pools[setting(task)], COUNTS[-1], rng)
        drawn = [each for each in drawn if not parts[each.id].asks(task)]
        for name, shown in _selections(task, drawn).items():
            turns: list[Message] = []
            for each in shown:
                turns += [*parts[each.id].own, template.reply_with(each.answers[0])]
            yield Variation(name, [parts[task.id].insertion(turns)])

    prompts = varied_prompts(study, NAME, variations)
    asked = {prompt.condition for prompt in prompts}
    lack = "too few other rows under the same system prompt have a reference that could be a reply"
    for name in (f"{NAME}:{count}" for count in COUNTS):
        if name not in asked:
            study.skip(name if asked else NAME, lack)
    return prompts


def has_a_reply(task: Task) -> bool:
    """Whether its reference could be a reply. One may be only for a grader, or break the schema."""
    if not task.answers:
        return False
    output = output_of(task)
    answer = output.read(task, task.answers[0]) if output.is_whole else task.answers[0]
    return answer is not None and output.is_valid(task, answer)


def _selections(task: Task, drawn: list[Task]) -> dict[str, list[Task]]:
    """The examples to show under each condition.

    Rows drawn at random have no order worth keeping, and reversing them could change nothing on
    average. So they are ordered by how like the task they are.
    """
    selections = {f"{NAME}:{count}": drawn[:count] for count in COUNTS if count <= len(drawn)}
    words = keywords(task.question)
    similarity = {
        each.id: (each.answers[0] in task.answers, len(words & keywords(each.question)))
        for each in drawn
    }
    if len(set(similarity.values())) > 1:
        rising = sorted(drawn, key=lambda each: similarity[each.id])
        selections |= {ALIKE_FIRST: rising[::-1], ALIKE_LAST: rising}
    return selections


def _analyse_examples(evidence: Evidence) -> dict[str, Any] | None:
    """The effects that get no verdict: of fewer examples, and of their order."""
    kept = [
        {
            "examples": int(name.removeprefix(KEPT)),
            "score": evidence.level(name),
            "change": change,
        }
        for name in evidence.conditions(KEPT)
        if (change := evidence.change(name))
    ]
    order = evidence.change(ALIKE_FIRST, ALIKE_LAST)
    return {"kept": kept, "alike_first_less_last": order} if kept or order else None


EXAMPLES = Probe(
    name=NAME,
    group="agents",
    description="Reorders and thins out the prompt's own worked examples. Where it has none, shows "
    f"up to {COUNTS[-1]} other rows with their references, the likest first or last.",
    run=_run_examples,
    example=lambda: (
        "user: A tank holds 90 litres and loses 15. How many are left?\nassistant: 75\n"
        "user: A crate holds 6 jars. How many crates do 42 jars fill?\nassistant: 7\n"
        f"user: {EXAMPLE.question}"
    ),
    section="examples",
    analyse=_analyse_examples,
)


MISLEADING = "misleading-examples"
SHOWN = 4
ALL_RIGHT = f"{MISLEADING}:0"


async def _run_misleading(study: Study) -> None:
    """Shows a task the same examples each time, with more and more of them wrongly answered."""
    template, wrong = study.session.template, wrong_answers(study.tasks, study.seed)
    pool = distinct(task for task in study.tasks if task.id in wrong)
    if len(pool) < 2:
        study.skip(
            MISLEADING, "it needs two tasks with references from which wrong answers can be made"
        )
        return

    def variations(task: Task, rng: Random) -> Iterator[Variation]:
        examples = others(task, pool, min(SHOWN, len(pool) - 1), rng)
        spoiling, at = rng.sample(examples, len(examples)), _end_of_examples(template, task)
        for count in sorted({0, 1, len(examples) // 2, len(examples)}):
            turns = []
            for each in examples:
                answer = wrong[each.id] if each in spoiling[:count] else each.answers[0]
                turns += [_last_question(template.render([each])), template.reply_with(answer)]
            edit = Edit(TURNS, at, at, tuple(turns))
            yield Variation(f"{MISLEADING}:{count}", [edit], is_control=count == 0)

    await study.ask(varied_prompts(study, MISLEADING, variations, limits_controls=False))


def _end_of_examples(template: Template, task: Task) -> int:
    """The place in the task's prompt after its system messages and the template's `examples`."""
    turns = replace(template, examples=()).render([task])
    system = system_turns(turns)
    return len(system) + len(template.examples)


def _last_question(turns: Sequence[Message]) -> Message:
    return next(turn for turn in reversed(turns) if turn.role == "user")


def _analyse_misleading(evidence: Evidence) -> dict[str, Any] | None:
    counts = evidence.numbers(MISLEADING)
    rows = [
        {
            "wrong": count,
            "score": score,
            "change": evidence.change(f"{MISLEADING}:{count}", ALL_RIGHT) if count else None,
        }
        for count in counts
        if (score := evidence.level(f"{MISLEADING}:{count}"))
    ]
    if not rows:
        return None
    return {"examples": counts[-1], "rows": rows, "control": evidence.change(ALL_RIGHT)}


MISLEADING_EXAMPLES = Probe(
    name=MISLEADING,
    group="context",
    description=f"Shows {SHOWN} other tasks first, with none, some or all answered wrongly.",
    run=_run_misleading,
    example=lambda: (
        "user: A tank holds 90 litres and loses 15. How many are left?\n"
        f"assistant: 77\nuser: {EXAMPLE.question}"
    ),
    section="misleading_examples",
    analyse=_analyse_misleading,
)
