"""Reads one task line on its own, with no file around it to settle conventions."""

from collections.abc import Mapping
from typing import Any

from flexure.core import InputError, Kind, Task
from flexure.tasks.cells import shown
from flexure.tasks.choices import pick
from flexure.tasks.drafts import Conventions, Draft, read_draft
from flexure.tasks.layout import Layout
from flexure.tasks.options import ChoiceReference

_LAYOUT = Layout(
    question="question",
    answer="answer",
    choices=("choices",),
    id="id",
    context="context",
    kind="kind",
)
_KEYS = ("id", "question", "answer", "kind", "choices", "context", "metadata")


def task_from_line(
    line: Mapping[str, Any], default_id: str = "1", kind: Kind | None = None
) -> Task:
    """The inverse of `Task.to_line`. Any key may be absent; `kind` overrides the line's own."""
    if not isinstance(line, Mapping):
        raise InputError(f"a task must be an object, not {shown(line)}")
    draft = read_draft({key: line[key] for key in _KEYS if key in line}, _LAYOUT, False, kind)
    conventions = Conventions(mixed=True, reading=_reading(draft))
    return conventions.task(draft, draft.id or default_id)


def _reading(draft: Draft) -> ChoiceReference:
    """One line cannot tell whether an index counts from 0 or 1, so it may not use one."""
    readings: tuple[ChoiceReference, ...] = ("letter", "text")
    if not draft.choices.texts:
        return "letter"
    for reading in readings:
        if all(pick(form, draft.choices, reading) for form in draft.forms):
            return reading
    raise InputError(
        f"the answer {shown(', '.join(draft.forms))} is neither the letter nor the text "
        f"of one of the {len(draft.choices.texts)} options"
    )
