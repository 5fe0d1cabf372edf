"""One flip, as the parts of its perturbation and a way to ask with only some of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from flexure.causes.edits import edited, edits_between
from flexure.core import Message, Prompt, Task
from flexure.probes import PROBES
from flexure.runner import Session

# The sample label, whose number is set for each repeat.
PHASE = "explain"
# Half of such a change is another task, which a sound model would fail too.
_INDIVISIBLE_GROUPS = ("rewrites", "encodings")
_INDIVISIBLE_PROBES = (
    "paraphrase",
    "rename-variables",
    "reorder-premises",
    "split-sentences",
    "flip-conditionals",
    "retrieval",
)


@dataclass(frozen=True, kw_only=True)
class Case:
    """`parts` are edits, neighbours or tools, and empty where it cannot be taken apart.

    `lone` is the task's own answer as it stands, and `alone` the prompt for that.
    """

    condition: str
    task: Task
    lone: str | None
    alone: Prompt
    parts: Sequence[Any] = ()
    asking: Callable[[Sequence[Any]], Prompt]
    # Whether the task of that prompt is all there is to it, so that a task file can hold it.
    is_task: bool = True


def case_of(
    session: Session, task: Task, lone: str | None, asked: Prompt, sent: Sequence[Message]
) -> Case | None:
    """`asked` flipped the task, with the messages `sent`. None where those cannot be sent again."""

    def prompt(*tasks: Task) -> Prompt:
        others = frozenset(at for at, each in enumerate(tasks) if each.id != task.id)
        return session.prompt(tasks, asked.condition, PHASE, unscored=others)

    def case(**fields: Any) -> Case:
        return Case(condition=asked.condition, task=task, lone=lone, alone=alone, **fields)

    alone, slots, sent = prompt(task), asked.slots, tuple(sent)
    if len(slots) == 1 and (offered := slots[0].tools) != task.tools:
        added = [each for each in offered if each not in task.tools]

        def offering(kept: Sequence[Any]) -> Prompt:
            tools = (each for each in offered if each in kept or each not in added)
            return prompt(replace(task, tools=tuple(tools)))

        # A prompt file's own tools would take the place of a row's.
        return case(parts=added, asking=offering, is_task=False)
    if sent == alone.messages:  # Only its settings differed.
        return None
    if len(slots) > 1 and prompt(*slots).messages == sent:
        return case(
            parts=[each for each in slots if each.id != task.id],
            asking=lambda kept: prompt(*(t for t in slots if t.id == task.id or t in kept)),
        )
    versions = (slots[0], _with_frame(task, alone.messages, sent)) if len(slots) == 1 else ()
    if changed := next((each for each in versions if prompt(each).messages == sent), None):
        edits = edits_between(task, changed)
        # A part of a shuffle would need a key of its own.
        is_whole = _is_indivisible(asked.condition) or changed.answers != task.answers
        if is_whole or prompt(edited(task, edits)).messages != sent:
            return case(asking=lambda _: prompt(changed))
        return case(parts=edits, asking=lambda kept: prompt(edited(task, kept)))
    return case(asking=lambda _: replace(prompt(*slots), messages=sent), is_task=False)


def _is_indivisible(condition: str) -> bool:
    probe = PROBES.get(condition.partition(":")[0])
    return bool(probe and (probe.group in _INDIVISIBLE_GROUPS or probe.name in _INDIVISIBLE_PROBES))


def _with_frame(task: Task, plain: Sequence[Message], sent: Sequence[Message]) -> Task:
    """Words that a probe put around the question, as if they were part of it."""
    before, found, after = plain[-1].content.rpartition(task.question or "\0")
    inner = sent[-1].content.removeprefix(before).removesuffix(after)
    return replace(task, question=inner) if found and task.question in inner else task
