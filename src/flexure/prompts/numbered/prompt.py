"""The built-in prompt for bare questions, and its format.

It is the same for a task alone and for many, so that only the number of tasks differs.
"""

import re
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, ClassVar, cast

from pydantic import BaseModel, ValidationError

from flexure.core import InputError, Json, Message, Prompt, Settings, Slot, Status, Task, letter
from flexure.core.messages import Role
from flexure.core.reasoning import without_any_reasoning
from flexure.formats import first_fault
from flexure.outputs import output_of
from flexure.outputs.markers import declined
from flexure.outputs.text import answer_text
from flexure.prompts.formats import TOKENS_AROUND_A_ROW, Format, Written, joined, state_task
from flexure.prompts.matching import split_choices, system_of
from flexure.prompts.numbered.sections import (
    Section,
    as_asked,
    by_label,
    is_doubtful,
    prose_sections,
)
from flexure.prompts.template import Template

INSTRUCTION = "Answer each numbered problem. The problems are independent of one another."
LABEL = "Q{nn}. "
CLOSING = "End your reply with the final answers, one line for each problem:\nANSWERS:\n{slots}"
# Limits on tokens: one that the numbered prompt's own words strain, and one that any model takes.
LOW_LIMIT, SAFE_LIMIT = 256, 4096

_IMITATION = re.compile(
    r"""
      \bQ\d{2,}\b | \bQ\d\s*[.:)]
    | \b(?:problem|question|task|item)\s*\#?\d+\s*(?:[.:)]|$)
    | \banswers\s*: | \banswers?\s+(?:to|for)\s+(?:\w+\s+)?\#?\d
    | ^[\s*#>_-]{0,8}[(\[]?\d{1,2}[.:)\]](?!\d)
    | </?(?:think|thinking|thought|answers?)> | <\|\w+\|>
    """,
    re.IGNORECASE | re.MULTILINE | re.VERBOSE,
)


class Numbered(Format):
    """Labels each task, and finds each one's answer in a reply that may also show its working."""

    name = "numbered"
    is_whole = False

    def write(self, template: Template, tasks: Sequence[Task], settings: Settings) -> Written:
        words = cast(NumberedPrompt, template)
        if len(tasks) > 1:
            words = words.with_numbers()
        problems = [
            words.label.replace("{nn}", f"{number:02d}").replace("{n}", str(number))
            + words.frame.replace("{question}", state_task(task))
            for number, task in enumerate(tasks, 1)
        ]
        slots = "\n".join(f"{n}. {output_of(task).placeholder}" for n, task in enumerate(tasks, 1))
        text = joined(words.instruction, *problems, words.closing.replace("{slots}", slots))
        return Written((*words.written(), *words.examples, Message("user", text)), settings)

    def read_text(
        self, tasks: Sequence[Task], text: str, cut_off: bool, unscored: Container[int]
    ) -> list[Slot]:
        text, _, ends_in_reasoning = without_any_reasoning(text)
        cut_off = cut_off or ends_in_reasoning
        if cut_off and len(tasks) == 1:
            return [Slot(fault="truncated", is_final=True)]
        sections, in_doubt = _sections(text, tasks)
        if not cut_off and not any(sections):
            return [Slot(fault=declined(text) or "no_answer", is_final=True)] * len(tasks)
        slots = [
            _slot(task, None if at in unscored else section, cut_off)
            for at, (task, section) in enumerate(zip(tasks, sections, strict=True))
        ]
        return [slot._replace(is_doubtful=True) for slot in slots] if in_doubt else slots

    def for_grader(self, task: Task, slot: Slot) -> str:
        if slot.answer and output_of(task).is_prose:
            return slot.answer
        return answer_text(_without_question(task, slot.raw or ""))

    def is_imitated_by(self, task: Task) -> bool:
        texts = (task.question, task.context or "", *task.choices)
        return any(_IMITATION.search(text) for text in texts if text)


NUMBERED = Numbered()


class _Example(BaseModel, defer_build=True):
    role: Role
    content: str


class _TemplateFile(BaseModel, defer_build=True):
    system: str | None = None
    examples: list[_Example] = []
    instruction: str = INSTRUCTION
    label: str = LABEL
    frame: str = "{question}"
    closing: str = CLOSING
    votes: tuple[str, ...] = ()
    alone: bool = False


@dataclass(frozen=True, kw_only=True)
class NumberedPrompt(Template):
    """Flexure's words around the tasks. What never varies comes first, where it is cached."""

    lone_format: ClassVar[Format] = NUMBERED
    batch_format: ClassVar[Format] = NUMBERED

    instruction: str = INSTRUCTION
    label: str = LABEL
    closing: str = CLOSING

    @classmethod
    def like(cls, given: Template) -> "NumberedPrompt":
        """The prompt for tasks that a probe brings itself, in a run that has this template."""
        if not isinstance(given, cls):
            return cls()
        usual = cls(system=given.system)
        return usual if given.is_numbered else usual.bare()

    @property
    def is_numbered(self) -> bool:
        return bool(self.label) or "{slots}" in self.closing

    def bare(self) -> "NumberedPrompt":
        """An instruction of the user's own is part of the task, and stays."""
        instruction = "" if self.instruction == INSTRUCTION else self.instruction
        return replace(self, instruction=instruction, label="", closing="")

    def with_numbers(self) -> "NumberedPrompt":
        """Even a bare prompt numbers several tasks, or their answers could not be told apart."""
        if self.is_numbered:
            return self
        instruction = f"{INSTRUCTION} {self.instruction}".strip()
        return replace(self, instruction=instruction, label=LABEL, closing=self.closing or CLOSING)

    def task_of(self, messages: Sequence[Message], blank: Task) -> Task | None:
        """An application sends the bare question, as one message after the system prompt."""
        roles = ["system", "user"] if self.system else ["user"]
        is_plain = [turn.role if turn.is_plain else None for turn in messages] == roles
        if not (is_plain and self.fits_system(messages)):
            return None
        text = messages[-1].content.strip()
        question, choices = split_choices(text) if output_of(blank).has_options else (text, ())
        return replace(blank, question=question, choices=choices)

    def fits_system(self, messages: Sequence[Message]) -> bool:
        return system_of(messages).strip() == (self.system or "").strip()

    def content_of(self, task: Task, answer: str, raw: str | None) -> str | None:
        return answer

    def for_model(self, takes_grammar: bool) -> "NumberedPrompt":
        return self

    def with_room(self, prompt: Prompt) -> Prompt:
        """A low limit on tokens was meant for one answer, with no block of answers around it."""
        limit, size = prompt.settings.max_tokens, len(prompt.slots)
        if not limit or limit >= (LOW_LIMIT if size == 1 else SAFE_LIMIT):
            return prompt
        roomy = min(SAFE_LIMIT, (limit + TOKENS_AROUND_A_ROW) * size + TOKENS_AROUND_A_ROW)
        return replace(prompt, settings=replace(prompt.settings, max_tokens=roomy))

    def retry(self, prompt: Prompt, status: Status) -> Prompt | None:
        return None

    def reply_with(self, answer: str) -> Message:
        opening = "ANSWERS:\n1. " if "{slots}" in self.closing else ""
        return Message("assistant", opening + answer)

    def for_judge(self, task: Task) -> dict[str, str | None]:
        options = (f"{letter(index)}. {text}" for index, text in enumerate(task.choices))
        return {"Context": task.context, "Question": task.question, "Options": "\n".join(options)}

    def read_with(self, task: Task) -> tuple[Any, ...]:
        return ()

    def unfilled(self, columns: Iterable[str]) -> Iterator[str]:
        filled = {"frame": ["question"], "label": ["n", "nn"], "closing": ["slots"]}
        for part, name in product(("frame", "label", "instruction", "closing"), columns):
            if f"{{{name}}}" in getattr(self, part) and name not in filled.get(part, ()):
                yield name

    def to_json(self) -> dict[str, Any]:
        return self.words_to_json() | {"label": self.label}

    @classmethod
    def from_json(cls, stored: Json) -> "NumberedPrompt":
        known = _TemplateFile.model_fields
        if unknown := stored.keys() - known:
            raise InputError(f"a template has no {min(unknown)!r}; it has {', '.join(known)}")
        try:
            words = dict(_TemplateFile.model_validate(stored))
        except ValidationError as error:
            raise InputError(f"in the template, {first_fault(error)}") from None
        examples = tuple(Message(each.role, each.content) for each in words.pop("examples"))
        return cls(examples=examples, **words)


def _slot(task: Task, section: Section | None, cut_off: bool) -> Slot:
    missing: Status = "truncated" if cut_off else "no_answer"
    if section is None:
        return Slot(fault=missing, is_final=True)
    text, output = _without_question(task, section.text), output_of(task)
    if not text or (cut_off and not section.is_finished):
        return Slot(section.text, fault=missing, is_final=True)
    if excuse := output.excuse(task, text):
        return Slot(section.text, fault=excuse, is_excuse=True)
    read = output.read_announced if section.is_announced else output.read
    return Slot(section.text, read(task, text) or None, missing)


def _sections(text: str, tasks: Sequence[Task]) -> tuple[list[Section | None], bool]:
    """Each slot's text, and whether some may have been cut or shifted."""
    size, is_prose = len(tasks), any(output_of(task).is_prose for task in tasks)
    if found := prose_sections(text, tasks) if is_prose else as_asked(text, size):
        return found, False
    found = by_label(text, size, whole=is_prose and not any(task.answers for task in tasks))
    return found, size > 1 and is_doubtful(text, found, is_prose)


def _without_question(task: Task, text: str) -> str:
    """A question that is repeated is not an answer, though it holds numbers and options."""
    question = task.question.strip()
    # Prose may rightly begin with what it was given, as in proofreading or completing code.
    if " " not in question or (output_of(task).is_prose and not question.endswith("?")):
        return text
    opening, rest = text.lstrip("*")[: len(question)], text.lstrip("*")[len(question) :]
    return rest.removeprefix("**").strip() if opening.lower() == question.lower() else text
