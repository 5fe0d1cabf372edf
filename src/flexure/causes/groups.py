"""Gathers the flips that have the same culprit into causes."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from flexure.causes.edits import TAG, Edit
from flexure.causes.shrink import Culprit
from flexure.core import Task
from flexure.formats import Cause
from flexure.prompts import state_task

# With more edits than this, it is their number that does it.
MOST_EDITS = 3
MOST_SHOWN, LONGEST_TEXT = 5, 2000
_WORD = re.compile(rf"{TAG}(?=\s*\Z)|\w(?:.*\w)?", re.DOTALL)


class _Blame(NamedTuple):
    kind: Any
    text: str = ""
    becomes: str = ""


def causes_of(culprits: Iterable[Culprit]) -> list[Cause]:
    """The commonest first. Letter case, and the value of a number, do not part two causes."""
    alike = defaultdict(list)
    for culprit in culprits:
        kind, text, _ = blame = _blame(culprit)
        key = text if kind == "neighbour" else re.sub(r"\d+", "0", text.casefold())
        alike[culprit.case.condition, kind, key].append((culprit, blame))
    causes = [_cause(*zip(*each, strict=True)) for each in alike.values()]
    return sorted(
        causes, key=lambda each: (-len(each.tasks), not each.text, each.condition, each.text)
    )


def _cause(culprits: Sequence[Culprit], blames: Sequence[_Blame]) -> Cause:
    text, ids = _commonest(each.text for each in blames)[0], [c.case.task.id for c in culprits]
    # Ties go to the first, so the example then shows the text and the answers that are quoted.
    ranked = sorted(zip(culprits, blames, strict=True), key=lambda pair: pair[1].text != text)
    culprits, blames = zip(*ranked, strict=True)
    first = culprits[0]
    (example,) = (each for each in first.prompt.slots if each.id == first.case.task.id)
    answers = ((_clipped(each.case.lone), _clipped(each.answer)) for each in culprits)
    return Cause(
        condition=first.case.condition,
        kind=blames[0].kind,
        text=text,
        tasks=ids,
        becomes=_commonest(each.becomes for each in blames if each.becomes),
        confusions=_commonest(answers),
        example=state_task(example)[:LONGEST_TEXT],
    )


def _commonest(values: Iterable[Any]) -> list[Any]:
    return [value for value, _ in Counter(values).most_common(MOST_SHOWN)]


def _clipped(answer: str | None) -> str | None:
    return answer and answer[:LONGEST_TEXT]


def _blame(culprit: Culprit) -> _Blame:
    parts = culprit.parts
    if parts and isinstance(parts[0], Task):
        is_one = len(parts) == 1 and not culprit.is_any_company
        return _Blame("neighbour", parts[0].question) if is_one else _Blame("company")
    if not 0 < len(parts) <= MOST_EDITS:
        return _Blame("whole")
    if not isinstance(parts[0], Edit):
        return _Blame("tool", " … ".join(each["name"] for each in parts))
    spans = list(map(_span, parts))
    before, after = (" … ".join(filter(None, side)) for side in zip(*spans, strict=True))
    if not before:
        return _Blame("inserted", after)
    return _Blame("replaced" if after else "removed", before, after)


def _span(edit: Edit) -> tuple[str, str]:
    """The words without the marks around them; or the marks, where the words are the same."""
    before, after = ("".join(_WORD.findall(each)) for each in (edit.before, edit.after))
    if before != after:
        return before, after
    marks, others = (_WORD.sub("", each) for each in (edit.before, edit.after))
    return (marks, others) if marks.strip() == others.strip() else (marks.strip(), others.strip())
