"""A perturbed task as edits of single words and tags, any of which can be left out."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from difflib import SequenceMatcher
from typing import NamedTuple

from flexure.core import Task

TAG = r"</?[a-zA-Z][^<>\n]{0,200}>"
_WORD = re.compile(rf"(?:{TAG}|(?:(?!{TAG})\S)+)\s*|\s+")


class Edit(NamedTuple):
    """`before` starts at `start` in one `part` of the task: question, context or `{{variable}}`."""

    part: str
    start: int
    before: str
    after: str


def edits_between(task: Task, changed: Task) -> list[Edit]:
    after = _parts(changed)
    return [
        Edit(part, *each)
        for part, text in _parts(task).items()
        for each in _differences(text, after.get(part, text))
    ]


def edited(task: Task, edits: Iterable[Edit]) -> Task:
    """`edits` are in the order in which they were found."""
    parts, by_part = _parts(task), defaultdict(list)
    for edit in edits:
        by_part[edit.part].append(edit)
    for part, own in by_part.items():
        pieces, done = [], 0
        for _, start, before, after in own:
            pieces += [parts[part][done:start], after]
            done = start + len(before)
        parts[part] = "".join([*pieces, parts[part][done:]])
    fields = task.fields and {n: parts.get(f"{{{{{n}}}}}", v) for n, v in task.fields.items()}
    return replace(
        task, question=parts["question"], context=parts["context"] or None, fields=fields
    )


def _parts(task: Task) -> dict[str, str]:
    variables = {f"{{{{{name}}}}}": task.values[name] for name in task.varied[1:]}
    return {"question": task.question, "context": task.context or "", **variables}


def _differences(text: str, changed: str) -> Iterator[tuple[int, str, str]]:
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
                yield start, word, other
            start += len(word)
