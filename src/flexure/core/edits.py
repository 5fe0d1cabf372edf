"""Applies edits, and finds those that turn one task into another."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import fields, replace
from difflib import SequenceMatcher
from functools import lru_cache
from operator import attrgetter
from typing import Any, TypeVar

from flexure.core.messages import Message
from flexure.core.types import Edit, Prompt, Site, Task

S = TypeVar("S", str, tuple[Any, ...])

QUESTION, CONTEXT, TOOLS, ROW, TURNS = (
    Site("question"),
    Site("context"),
    Site("tools"),
    Site("row"),
    Site("turns"),
)
REASONING = Site("reasoning")
SYSTEM = Site("system")
TAG = r"</?[a-zA-Z][^<>\n]{0,200}>"
_WORD = re.compile(rf"(?:{TAG}|(?:(?!{TAG})\S)+)\s*|\s+")


def row_edit(**changes: Any) -> Edit:
    """One edit that gives these fields of the task other values."""
    return Edit(ROW, 0, 0, changes)


def spliced(value: S, edits: Iterable[Edit]) -> S:
    """The text or the tuple with these edits made. They must not overlap."""
    pieces, done = [], 0
    for edit in sorted(edits, key=attrgetter("start", "end")):
        pieces += [value[done : edit.start], edit.new]
        done = edit.end
    pieces.append(value[done:])
    if isinstance(value, str):
        return "".join(pieces)
    return tuple(item for piece in pieces for item in piece)


def text_at(task: Task, site: Site) -> str:
    """The question, the context, a variable, or a result among the task's recorded turns."""
    if site.part == "result":
        return [turn for turn in task.messages if turn.role == "tool"][int(site.name)].content
    if site.part == "variable":
        return task.values[site.name]
    return task.question if site == QUESTION else task.context or ""


def edited(task: Task, edits: Iterable[Edit]) -> Task:
    """The task with those of the edits made that are of a task, and not of a conversation."""
    by_site = defaultdict(list)
    for edit in edits:
        by_site[edit.site].append(edit)
    changes: dict[str, Any] = {}
    variables = {}
    for site, own in by_site.items():
        if site == ROW:
            changes |= {name: value for edit in own for name, value in edit.new.items()}
        elif site == TOOLS:
            changes["tools"] = spliced(task.tools, own)
        elif site.part == "variable":
            variables[site.name] = spliced(text_at(task, site), own)
        elif site in (QUESTION, CONTEXT):
            changes[site.part] = spliced(text_at(task, site), own)
    changed = replace(task, **changes)
    return replace(changed, fields={**changed.values, **variables}) if variables else changed


def with_turns_edited(prompt: Prompt, edits: Sequence[Edit]) -> Prompt:
    """The prompt with those of the edits made that are of its turns. It records them all."""
    return replace(prompt, messages=edited_turns(prompt.messages, edits), edits=tuple(edits))


def edited_turns(turns: tuple[Message, ...], edits: Sequence[Edit]) -> tuple[Message, ...]:
    """The conversation with those of the edits made that are of turns, results or reasoning."""
    results = [at for at, turn in enumerate(turns) if turn.role == "tool"]
    changed, by_result = list(turns), defaultdict(list)
    for edit in edits:
        if edit.site.part == "result":
            by_result[results[int(edit.site.name)]].append(edit)
        elif edit.site == REASONING:
            span = slice(edit.start, edit.end)
            changed[span] = map(_without_reasoning, changed[span])
    for at, own in by_result.items():
        changed[at] = _with_result(changed[at], tuple(own))
    return spliced(tuple(changed), [edit for edit in edits if edit.site == TURNS])


# The steps of an episode share their turns, and so should share the edited ones.
@lru_cache(maxsize=4096)
def _with_result(turn: Message, edits: tuple[Edit, ...]) -> Message:
    return turn.saying(spliced(turn.content, edits))


_without_reasoning = lru_cache(maxsize=4096)(Message.without_reasoning)


def result_site(number: int) -> Site:
    """The site of a request's tool result, by its place among them from 0."""
    return Site("result", str(number))


def changed_fields(task: Task, changed: Task) -> dict[str, Any]:
    """The fields of `changed` that differ from those of `task`."""
    values = ((each.name, getattr(changed, each.name)) for each in fields(Task))
    return {name: value for name, value in values if value != getattr(task, name)}


def edits_between(task: Task, changed: Task) -> list[Edit]:
    """The edits that give `changed`: word by word where only texts differ, or else as one."""
    differing = changed_fields(task, changed)
    variables = [name for name in task.varied[1:] if name in changed.values]
    sites = (QUESTION, CONTEXT, *(Site("variable", name) for name in variables))
    edits = [
        Edit(site, *each)
        for site in sites
        for each in _differences(text_at(task, site), text_at(changed, site))
    ]
    rebuilt = edited(task, edits)
    if rebuilt.values == changed.values and changed_fields(rebuilt, changed).keys() <= {"fields"}:
        return edits
    return [row_edit(**differing)]


def _differences(text: str, changed: str) -> Iterator[tuple[int, int, str]]:
    """The span of each word or tag that differs, with what stands there now."""
    if text == changed:
        return
    before, after = _WORD.findall(text), _WORD.findall(changed)
    # Word for word where the counts allow, or a common word could pair with a distant twin.
    blocks = [(0, len(before), 0, len(after))]
    if len(before) != len(after):
        matcher = SequenceMatcher(None, list(map(str.strip, before)), list(map(str.strip, after)))
        blocks = [each[1:] for each in matcher.get_opcodes()]
    start = 0
    for first, last, new_first, new_last in blocks:
        old, new = before[first:last], after[new_first:new_last]
        if not old:
            old = [""] * len(new)
        elif len(old) != len(new):
            old, new = ["".join(old)], ["".join(new)]
        for word, other in zip(old, new, strict=True):
            if word != other:
                yield start, start + len(word), other
            start += len(word)
