"""A row's parts, read as far as is possible without knowing the rest of the file."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from flexure.core import KINDS, InputError, Kind, Task, letter
from flexure.tasks.cells import as_text, is_chat, plain, shown
from flexure.tasks.choices import Choices, bare_letter, lists_options, pick, read_choices
from flexure.tasks.layout import Layout, kind_key
from flexure.tasks.numerals import read_number
from flexure.tasks.options import ChoiceReference, DecimalMark
from flexure.tasks.references import likely_kind, normalise, read_references
from flexure.tasks.table import Row


class Draft(NamedTuple):
    """`kind` is None until the file as a whole decides it."""

    id: str
    question: str
    forms: tuple[str, ...]
    kind: Kind | None
    choices: Choices
    context: str | None
    metadata: Mapping[str, Any]


def read_draft(row: Row, layout: Layout, flat: bool, kind: Kind | None) -> Draft:
    """`kind` overrides the row's own."""
    cells: dict[Any, Any] = {str(name): plain(value) for name, value in row.items()}
    question, options = cells.get(layout.question), None
    if isinstance(question, dict) and "stem" in question:  # ARC and CommonsenseQA as published
        question, options = question["stem"], question.get("choices")
    system = ""
    if is_chat(question):
        system, question = _from_chat(question)
    if layout.choices:
        values = [cells.get(name) for name in layout.choices]
        options = values if len(values) > 1 else values[0]
    question = str(as_text(question, "the question"))
    forms = read_references(cells.get(layout.answer), flat)
    choices = read_choices(options)
    if kind is None and layout.kind:
        kind = _stated_kind(cells.get(layout.kind))
    if kind is None and (choices.texts or _names_a_listed_option(question, forms)):
        kind = "choice"
    used = layout.used
    metadata = {name: value for name, value in cells.items() if name not in used}
    if isinstance(metadata.get("metadata"), dict):
        metadata |= metadata.pop("metadata")
    identifier = str(_joined(cells.get(layout.id))) if layout.id else ""
    context = str(_joined(cells.get(layout.context))) if layout.context else ""
    context = "\n\n".join(filter(None, (system, context)))
    return Draft(identifier, question, forms, kind, choices, context or None, metadata)


def _from_chat(turns: list[dict[str, str]]) -> tuple[str, str]:
    """The system text and the question, from the layout of OpenAI's evals and inspect_ai."""
    *before, last = turns
    roles = [turn["role"].strip().lower() for turn in turns]
    if roles[-1] != "user" or set(roles[:-1]) - {"system", "developer"}:
        raise InputError(
            f"the question is a conversation with the roles {shown(roles)}, and a task is one "
            "user message after any system messages; worked examples go in --template"
        )
    return "\n\n".join(turn["content"].strip() for turn in before), last["content"]


def _stated_kind(value: object) -> Kind | None:
    text = as_text(value, "the kind")
    if not text:
        return None
    key = kind_key(text)
    for kind in KINDS:
        if kind == key:
            return kind
    raise InputError(f"the kind {shown(text)} is not one of {', '.join(KINDS)} (--kind)")


def _names_a_listed_option(question: str, forms: tuple[str, ...]) -> bool:
    key = bare_letter(forms[0]) if len(forms) == 1 else None
    return key is not None and lists_options(question, key)


def _joined(value: object) -> str:
    if isinstance(value, list):
        return "\n\n".join(filter(None, map(_joined, value)))
    return json.dumps(value, ensure_ascii=False) if isinstance(value, dict) else as_text(value, "")


@dataclass(frozen=True, kw_only=True)
class Conventions:
    """What is decided once for a whole file."""

    kind: Kind = "text"
    # Most references are of one strict kind; each of the others takes the kind it looks like.
    mixed: bool = False
    reading: ChoiceReference = "letter"
    decimal: DecimalMark = "."
    commas_in_math: bool = False

    def task(self, draft: Draft, identifier: str) -> Task:
        kind = draft.kind or self.kind
        if self.mixed and draft.forms and not draft.kind:
            kind = likely_kind(draft.forms, self.decimal)
        return Task(
            id=identifier,
            question=draft.question,
            answers=tuple(dict.fromkeys(self._answers(draft, kind))),
            kind=kind,
            choices=draft.choices.texts if kind == "choice" else (),
            context=draft.context,
            metadata=draft.metadata,
        )

    def _answers(self, draft: Draft, kind: Kind) -> list[str]:
        forms, choices = list(draft.forms), draft.choices
        if choices.texts:
            places = [place for form in forms for place in pick(form, choices, self.reading)]
            if kind == "choice":
                return [letter(place) for place in places]
            # Asked without its options, the task is answered by the right option's text.
            return [normalise(choices.texts[place], kind, ".") for place in places]
        if kind == "choice":
            return [_letter_of(form) for form in forms]
        if kind == "math" and self.commas_in_math:
            return [read_number(form, ",") or str(form) for form in forms]
        return [normalise(form, kind, self.decimal) for form in forms]


def _letter_of(form: str) -> str:
    if key := bare_letter(form):
        return key
    raise InputError(f"the kind is choice, but there are no choices for the answer {shown(form)}")
