"""Gives each slot of a reply its status."""

import asyncio
import inspect
import re
from collections.abc import Awaitable, Callable, Container, Sequence
from typing import NamedTuple, Self

from flexure.core import FlexureError, InputError, Reply, Status, Task
from flexure.grading.markers import declined, is_blank
from flexure.grading.maths import LONGEST, plainly_equal, tidy
from flexure.grading.numbers import SCALES, equal_numbers, parse_number
from flexure.grading.options import read_choice, read_yesno
from flexure.grading.quantities import read_maths, read_number
from flexure.grading.splitting import Section, sections
from flexure.grading.words import answer_text, mentions, words
from flexure.grading.worker import Question, Worker

Grader = Callable[[Task, str], bool | Awaitable[bool | None] | None]

_WHOLE_REPLY: dict[str, Status] = {
    "shortened": "failed",
    "unknown": "ungraded",
    "refusal": "refused",
}
_CONCLUSION = re.compile(r"(?:=|\b(?:is|are|was|were)\b) [^,;?\n]{1,40}$")
_IN_SCALE = re.compile(rf"\b(?:in|many) ({'|'.join(SCALES)})")


class Grade(NamedTuple):
    extracted: str | None
    status: Status


class Grading:
    """Grades replies, many at once. Close it, since it may have started a process."""

    def __init__(self, grader: Grader | None = None) -> None:
        self._grader = grader
        self._worker = Worker()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        await self._worker.aclose()

    async def grade(
        self, tasks: Sequence[Task], reply: Reply, unscored: Container[int] = ()
    ) -> list[Grade]:
        """One grade for each task of the reply's prompt. No judge is paid for `unscored` slots."""
        if status := _WHOLE_REPLY.get(reply.stop):
            return [Grade(None, status)] * len(tasks)
        cut_off = reply.stop == "length"
        if cut_off and len(tasks) == 1:
            return [Grade(None, "truncated")]
        found = sections(reply.text, len(tasks))
        if not cut_off and not any(found):
            return [Grade(None, declined(reply.text) or "no_answer")] * len(tasks)
        found = [None if index in unscored else each for index, each in enumerate(found)]
        slots = [self._slot(task, each, cut_off) for task, each in zip(tasks, found, strict=True)]
        if not self._grader:
            return [await slot for slot in slots]
        # A judge is a call to a model, so the slots wait for it together.
        grades = await asyncio.gather(*slots, return_exceptions=True)
        for grade in grades:
            if isinstance(grade, BaseException):
                raise grade
        return [grade for grade in grades if isinstance(grade, Grade)]

    async def same(self, task: Task, first: str | None, second: str | None) -> bool:
        """Whether two extracted answers agree. A missing one, or an undecided pair, does not."""
        if first is None or second is None:
            return False
        if first == second:
            return True
        if _integrand(task):
            return bool(await self._algebra("same_derivative", *sorted((first, second))))
        return bool(
            await self._matches(task, first, second) or await self._matches(task, second, first)
        )

    async def _slot(self, task: Task, section: Section | None, cut_off: bool) -> Grade:
        if cut_off and not (section and _finished(section)):
            return Grade(None, "truncated")
        text = _without_question(task, section.text) if section else ""
        if not text:
            return Grade(None, "truncated" if cut_off else "no_answer")
        excuse = declined(text)
        if excuse and not self._grader and words(text) in map(words, task.answers):
            return Grade(text, "correct")
        extracted = None if excuse else _read(task, text)
        if self._grader:
            answer = answer_text(text)
            verdict = await _call(self._grader, task, answer)
            if excuse and not verdict:
                return Grade(None, excuse)
            extracted = extracted or answer
        elif not extracted:
            return Grade(None, excuse or ("truncated" if cut_off else "no_answer"))
        else:
            verdict = await self._verdict(task, extracted)
        return Grade(
            extracted, "ungraded" if verdict is None else "correct" if verdict else "wrong"
        )

    async def _verdict(self, task: Task, answer: str) -> bool | None:
        if integrand := _integrand(task):
            return await self._algebra("antiderivative", integrand, answer)
        if not task.answers:
            return None
        if task.kind == "text":
            return mentions(answer, *task.answers)
        verdicts = []
        for reference in task.answers:
            verdicts.append(await self._matches(task, reference, answer))
            if verdicts[-1]:
                return True
        return None if None in verdicts else False

    async def _matches(self, task: Task, reference: str, answer: str) -> bool | None:
        if reference == answer:
            return True
        if task.kind == "text":
            return mentions(answer, reference)
        if task.kind in ("choice", "yesno"):
            expected = _read(task, reference.strip())
            return None if expected is None else expected == answer
        if task.kind == "number":
            reference = read_number(reference.strip(), task.question) or reference
            if (verdict := _equal_amounts(task, reference, answer)) is not None:
                return verdict
        verdict = plainly_equal(tidy(reference), tidy(answer))
        return await self._algebra("equal", reference, answer) if verdict is None else verdict

    async def _algebra(self, question: Question, reference: str, answer: str) -> bool | None:
        if len(reference) > LONGEST:
            return None
        if len(answer) > LONGEST:  # a reply that loops
            return False
        return await self._worker.decide(question, tidy(reference), tidy(answer))


def _read(task: Task, text: str) -> str | None:
    match task.kind:
        case "number":
            return read_number(text, task.question)
        case "math":
            return read_maths(text)
        case "choice":
            return read_choice(text, task.choices)
        case "yesno":
            return read_yesno(text)
    answer = answer_text(text)
    return None if is_blank(answer) or declined(answer) else answer


def _finished(section: Section) -> bool:
    """Whether a slot had its answer before the reply was cut off."""
    return not section.open and (section.clear or bool(_CONCLUSION.search(section.text[-60:])))


def _without_question(task: Task, text: str) -> str:
    """A question that is repeated is not an answer, though it holds numbers and options."""
    question = task.question.strip()
    opening, rest = text.lstrip("*")[: len(question)], text.lstrip("*")[len(question) :]
    if " " in question and opening.lower() == question.lower():
        rest = rest.removeprefix("**").strip()
        # Unless returning it unchanged may be the task, as in proofreading.
        return rest if rest or question.endswith("?") or task.kind != "text" else text
    return text


def _integrand(task: Task) -> str | None:
    integrand = task.metadata.get("antiderivative_of") if task.kind == "math" else None
    return None if integrand is None else str(integrand)


def _equal_amounts(task: Task, reference: str, answer: str) -> bool | None:
    expected, given = parse_number(reference), parse_number(answer)
    if not expected or not given:
        return None
    if equal_numbers(expected, given):
        return True
    # Asked for an amount "in millions", "3 million" is 3.
    scale = _IN_SCALE.search(task.question.lower())
    return bool(scale and given.value == expected.value * SCALES[scale[1]])


async def _call(grader: Grader, task: Task, answer: str) -> bool | None:
    name = getattr(grader, "__name__", type(grader).__name__)
    try:
        result = grader(task, answer)
        verdict = await result if inspect.isawaitable(result) else result
        if verdict not in (True, False, None):
            raise TypeError(f"it returned {verdict!r}, not True, False or None")
    except FlexureError:  # a judge's bad key or spent budget stops the run as any other does
        raise
    except Exception as error:
        problem = f"{type(error).__name__}: {error}"
        raise InputError(f"the grader {name} failed on task {task.id}: {problem}") from error
    return None if verdict is None else bool(verdict)
