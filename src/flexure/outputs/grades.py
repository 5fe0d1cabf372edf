"""Gives each slot of a reply its answer and its status."""

import asyncio
import hashlib
import inspect
from collections.abc import Awaitable, Callable, Container, Iterable, Sequence
from typing import Any, NamedTuple, Self, TypeVar

from flexure.core import FlexureError, InputError, Reply, Status, Task
from flexure.outputs.algebra.notation import LONGEST, tidy
from flexure.outputs.algebra.worker import Equivalence, Question, Worker
from flexure.outputs.kinds import output_of
from flexure.outputs.markers import declined
from flexure.outputs.numbered.prose import is_doubtful, prose_sections
from flexure.outputs.numbered.sections import Section, as_asked, by_label
from flexure.outputs.output import Match
from flexure.outputs.rows import split_rows
from flexure.outputs.tools import calls_as_json
from flexure.outputs.words import answer_text, words

T = TypeVar("T")
Grader = Callable[[Task, str], bool | Awaitable[bool | None] | None]
# Whether a reply is as good as another, or as a reference.
Comparer = Callable[[Task, str, str], Awaitable[bool | None]]

_WHOLE_REPLY: dict[str, Status] = {
    "shortened": "failed",
    "unknown": "invalid",
    "refusal": "refused",
}


class NotJudged(FlexureError):
    """The judge has not answered, and may when it is asked again."""


class Written(str):
    """What a grader is given: the whole reply, with the answer in it as `value`."""

    value: Any


class Grade(NamedTuple):
    """`raw` is what the model wrote for this slot. A doubtful one may be a neighbour's, or cut."""

    extracted: str | None
    status: Status
    raw: str | None = None
    is_doubtful: bool = False


class Grading:
    """Grades replies, many at once. Close it, since it may have started a process."""

    def __init__(self, grader: Grader | None = None, comparer: Comparer | None = None) -> None:
        self._grader, self._comparer = grader, comparer
        self._worker = Worker()
        # Whether every answer gets a verdict, with a reference or without.
        self.is_own = grader is not None
        self.is_custom = self.is_own or comparer is not None
        # What the comparer said of pairs of answers, for a rebuild that cannot call it.
        self.compared: dict[str, bool | None] = {}

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        await self._worker.aclose()

    def can_compare(self, task: Task) -> bool:
        return self.is_custom or not output_of(task).needs_judge(task)

    def require_comparable(self, tasks: Iterable[Task], advice: str = "") -> None:
        if not all(map(self.can_compare, tasks)):
            raise InputError(
                "these answers are free text, and no rule can say whether two of them are the "
                "same: give a --grader, or a --judge with a --judge-prompt, or say what they "
                f"are with --labels, --schema, --fields or --kind{advice}"
            )

    async def grade(
        self, tasks: Sequence[Task], reply: Reply, unscored: Container[int] = ()
    ) -> list[Grade]:
        """One grade for each task of the reply's prompt. No judge is paid for `unscored` slots."""
        is_alone, cut_off = len(tasks) == 1, reply.stop == "length"
        raw = all_of(reply) if is_alone else None
        written = output_of(tasks[0]).written(reply)
        if cut_off and is_alone and output_of(tasks[0]).is_finished(tasks[0], reply.text):
            cut_off = False
        if cut_off and (is_alone or tasks[0].verbatim):
            return [Grade(None, "truncated", raw)] * len(tasks)
        if written is None or reply.stop in _WHOLE_REPLY:
            return [Grade(None, _WHOLE_REPLY.get(reply.stop, "invalid"), raw)] * len(tasks)
        if tasks[0].verbatim:
            texts, doubted = ([written], False) if is_alone else split_rows(written, tasks)
            texts = [None if index in unscored else each for index, each in enumerate(texts)]
            slots = [self._whole(task, each) for task, each in zip(tasks, texts, strict=True)]
        else:
            found, doubted = _sections(written, tasks)
            if not cut_off and not any(found):
                return [Grade(None, declined(written) or "no_answer", raw)] * len(tasks)
            found = [None if index in unscored else each for index, each in enumerate(found)]
            texts = [each.text if each else None for each in found]
            slots = [self._slot(task, one, cut_off) for task, one in zip(tasks, found, strict=True)]
        # A judge is a call to a model, so the slots wait for it together.
        grades = await together(slots) if self.is_custom else [await slot for slot in slots]
        return [
            Grade(extracted, status, raw if is_alone else text, doubted)
            for (extracted, status), text in zip(grades, texts, strict=True)
        ]

    async def same(self, task: Task, first: str | None, second: str | None) -> bool | None:
        """Whether two answers agree. A missing one does not; None where a judge has not said."""
        if first is None or second is None or first == second:
            return first is not None and first == second
        if self._comparer or self.compared:
            pair = hashlib.sha256(ascii((task.id, first, second)).encode()).hexdigest()[:24]
            if self._comparer:
                try:
                    self.compared[pair] = await self._comparer(task, first, second)
                except NotJudged:
                    self.compared[pair] = None
            return self.compared.get(pair)
        return bool(await self._any(output_of(task).agreements(task, first, second)))

    async def agreement(
        self, task: Task, answer: str | None, others: Sequence[str | None]
    ) -> float | None:
        """The share of the others that it agrees with; None where a judge has not said."""
        verdicts = [await self.same(task, answer, other) for other in others]
        return None if None in verdicts else verdicts.count(True) / len(verdicts)

    async def _whole(self, task: Task, text: str | None) -> tuple[str | None, Status]:
        output = output_of(task)
        if not text:
            return None, "no_answer"
        excuse = output.excuse(task, text)
        answer = None if excuse else text if output.is_prose else output.read(task, text)
        if answer is None and (output.unreadable == "invalid" or not self._grader):
            return None, excuse or output.unreadable
        status = await self._status(task, answer or text, text)
        if status != "correct" and (excuse or not output.is_valid(task, answer or text)):
            return None, excuse or "invalid"
        return answer or text, status

    async def _slot(
        self, task: Task, section: Section | None, cut_off: bool
    ) -> tuple[str | None, Status]:
        output = output_of(task)
        missing: Status = "truncated" if cut_off else "no_answer"
        text = _without_question(task, section.text) if section else ""
        if not (section and text) or (cut_off and not section.is_finished):
            return None, missing
        excuse = output.excuse(task, text)
        if excuse and not self._grader and words(text) in map(words, task.answers):
            return text, "correct"
        read = output.read_announced if section.is_announced else output.read
        answer = None if excuse else read(task, text)
        if not (answer or self._grader):
            return None, excuse or missing
        shown = (
            answer if answer and output.is_prose else answer_text(text) if self.is_custom else ""
        )
        status = await self._status(task, answer or shown, shown)
        return (None, excuse) if excuse and status != "correct" else (answer or shown, status)

    async def _status(self, task: Task, answer: str, whole: str) -> Status:
        try:
            if self._grader:
                written = Written(whole)
                written.value = output_of(task).value(task, answer)
                verdict = await _call(self._grader, task, written)
            elif self._comparer:
                compare = self._comparer
                verdict = await self._any([await compare(task, whole, one) for one in task.answers])
            else:
                verdict = await self._any(output_of(task).verdicts(task, answer))
        except NotJudged:
            return "pending"
        return "ungraded" if verdict is None else "correct" if verdict else "wrong"

    async def _any(self, verdicts: Iterable[Match]) -> bool | None:
        """None where there are none, or one that might have been true was not decided."""
        seen = set()
        for each in verdicts:
            if decided := await self._algebra(*each) if isinstance(each, Equivalence) else each:
                return True
            seen.add(decided)
        return False if seen == {False} else None

    async def _algebra(self, question: Question, reference: str, answer: str) -> bool | None:
        if len(reference) > LONGEST:
            return None
        if len(answer) > LONGEST:  # a reply that loops
            return False
        return await self._worker.decide(question, tidy(reference), tidy(answer))


async def together(jobs: Iterable[Awaitable[T]]) -> list[T]:
    """Lets every one end before an error is raised, since each may be paying for a call."""
    results = await asyncio.gather(*jobs, return_exceptions=True)
    for result in results:
        if isinstance(result, BaseException):
            raise result
    return [result for result in results if not isinstance(result, BaseException)]


def all_of(reply: Reply) -> str:
    calls = calls_as_json(reply) if reply.tool_calls else ""
    return "\n".join(filter(None, (reply.text, calls)))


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
