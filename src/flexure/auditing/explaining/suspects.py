"""Merges minimal failures into suspected causes, and carries a suspect over to other tasks.

A part of a failure has features, from the most specific, such as its very word, to the most
general, such as being an id. A suspect is a feature that failures share.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from difflib import SequenceMatcher
from os.path import commonprefix
from random import Random
from typing import Any, NamedTuple

from flexure.auditing.explaining.changes import Change
from flexure.auditing.explaining.shrinking import MOST_PARTS, Case, Failure, Neighbour, is_of_text
from flexure.core import Edit, Message, Task
from flexure.core.edits import REASONING, ROW, TAG, TOOLS, TURNS, text_at
from flexure.core.errors import shortened
from flexure.core.messages import as_transcript
from flexure.formats import Cause
from flexure.perturbations.apply import protected_in
from flexure.perturbations.prose import prose_words
from flexure.perturbations.word_classes import FUNCTION_WORDS
from flexure.probes.neighbours import filler
from flexure.prompts import state_task

# An edit that replaces more words than this is a rewording, and one that adds more a sentence.
MOST_WORDS = 3
MOST_SHOWN, LONGEST_TEXT, LONGEST_QUOTE = 5, 2000, 120
# The characters that an example keeps on each side of an edit.
AROUND = 60
# A control is drawn from so many parts that are nearest in size.
NEAREST = 3
_WORD = re.compile(rf"{TAG}(?=\s*\Z)|\w(?:.*\w)?", re.DOTALL)


class Feature(NamedTuple):
    kind: str
    key: Any = None


Features = tuple[Feature, ...]


def features_of(task: Task, part: Any) -> list[Feature]:
    """The most specific comes first. A part that cannot be named has none."""
    if isinstance(part, Change):
        return [Feature("change", part)]
    if isinstance(part, Neighbour):
        return [Feature("neighbour", state_task(part.task))]
    if not isinstance(part, Edit) or part.site in (ROW, REASONING):
        return []
    if part.site in (TOOLS, TURNS):
        kind = "tool" if part.site == TOOLS else "turn"
        return [Feature(kind, _texts(task, part)[1])] if part.start == part.end else []
    old, new = _texts(task, part)
    if not old:
        is_sentence = len(new.split()) > MOST_WORDS
        return [Feature("text", _folded(new)), *([Feature("sentence")] if is_sentence else [])]
    if len(old.split()) > MOST_WORDS or part.end - part.start == len(text_at(task, part.site)):
        return []
    if not re.search(r"\w", old):
        return [Feature("mark", (old, new))]
    return [Feature("word", _folded(old)), *_classes(task, part, old)]


def _classes(task: Task, edit: Edit, word: str) -> Iterator[Feature]:
    """The kinds of word that this one is of."""
    for column, cell in task.metadata.items():
        is_cell = isinstance(cell, str | int) and str(cell).casefold() == word.casefold()
        if is_cell and column not in task.varied:
            yield Feature("column", column)
    before = text_at(task, edit.site)[max(0, edit.start - AROUND) : edit.start]
    previous = re.search(r"([^\W\d]+)[ :#]+\Z", before)
    if previous and previous[1].lower() not in FUNCTION_WORDS:
        yield Feature("after", previous[1].lower())
    if re.search(r"\d", word):
        yield Feature("id")
    if len(task.varied) > 1:
        yield Feature("variable", edit.site.name or task.varied[0])


def _folded(text: str) -> str:
    """Letter case, and the value of a number, do not part two causes."""
    return re.sub(r"\d+", "0", text.casefold())


def _texts(task: Task, part: Any) -> tuple[str, str]:
    """What a part takes out, and what it puts in. Words come without the marks around them."""
    if isinstance(part, Change):
        return part.old or "", part.new or ""
    if isinstance(part, Neighbour):
        return "", part.task.question
    if part.site == TOOLS:
        return "", ", ".join(tool["name"] for tool in part.new)
    if part.site == TURNS:
        return "", as_transcript(part.new)
    old, new = text_at(task, part.site)[part.start : part.end], part.new
    before, after = ("".join(_WORD.findall(each)) for each in (old, new))
    if before != after:
        return before, new.strip() if before and before in after else after
    marks, others = (_WORD.sub("", each) for each in (old, new))
    return (marks, others) if marks.strip() == others.strip() else (marks.strip(), others.strip())


def descriptions_of(failure: Failure) -> list[Features]:
    """The ways to describe a failure, with a feature for each part. The most specific is first."""
    features = [features_of(failure.case.task, part) for part in failure.parts]
    if not (failure.is_minimal and all(features) and len(features) <= MOST_PARTS):
        return []
    if len(features) == 1:
        return [(each,) for each in features[0]]
    return [tuple(own[0] for own in features)]


def recorded_parts(features: Features, case: Case) -> list[Any] | None:
    """The case's own parts that have these features, if it has them all."""
    parts: list[Any] = []
    for feature in features:
        parts += _recorded(feature, case, parts)[:1]
    return parts if len(parts) == len(features) else None


def _recorded(feature: Feature, case: Case, taken: Sequence[Any]) -> list[Any]:
    return [p for p in case.parts if feature in features_of(case.task, p) and p not in taken]


class Suspect(NamedTuple):
    """A possible cause, and the failures that suggest it."""

    features: Features
    failures: list[Failure]

    @property
    def is_general(self) -> bool:
        """Whether it is a kind of edit, and not one word, text, tool, turn or neighbour."""
        return self.features != descriptions_of(self.failures[0])[0]

    def parts_in(self, case: Case) -> list[Any] | None:
        """The suspect in another task: as the audit made it there, or else made anew."""
        first, parts = self.failures[0], list[Any]()
        for feature, example in zip(self.features, first.parts, strict=True):
            found = _recorded(feature, case, parts) or _made(feature, first, example, case)
            parts += [each for each in found if each not in parts][:1]
        return parts if len(parts) == len(self.features) else None

    def control_in(
        self, case: Case, parts: Sequence[Any], suspected: Collection[Feature], rng: Random
    ) -> list[Any] | None:
        """As many parts, and as large, that are not suspected. None if the task has none."""
        controls: list[Any] = []
        for feature, part in zip(self.features, parts, strict=True):
            found = [
                each
                for each in _controls(feature, case, part, suspected, rng)
                if not any(_overlap(each, other) for other in controls)
            ]
            # With no other change to make, the earlier prompt itself is the control.
            if not found and feature.kind != "change":
                return None
            controls += [rng.choice(found)] if found else []
        return controls

    @property
    def control_in_words(self) -> str:
        return {
            "change": "another change, or none,",
            "neighbour": "another neighbour",
            "tool": "another tool",
            "turn": "other turns",
            "text": "neutral text in its place",
            "sentence": "a neutral sentence at the other end",
        }.get(self.features[0].kind, "a like edit elsewhere")

    def as_cause(self, confirming: Sequence[Failure] = ()) -> Cause:
        """`confirming` are its failures on other tasks."""
        failures = [*self.failures, *confirming]
        texts = [_joined_texts(each) for each in failures]
        ((text, _),) = Counter(old or new for old, new in texts).most_common(1)
        # The example then shows the text and the answers that are quoted.
        shown = next(at for at, (old, new) in enumerate(texts) if (old or new) == text)
        first, (old, new) = failures[shown], texts[shown]
        kind: Any = self.features[0].kind
        if kind == "change":
            text = " … ".join(part.text for part in first.parts)
        if kind not in ("neighbour", "tool", "turn"):
            kind = "inserted" if not old else "replaced" if new else "removed"
        alike = (after for before, after in texts if before and before == old)
        return cause_of(
            [first, *(each for each in failures if each is not first)],
            kind=kind,
            text=text,
            what=self._in_words(first, old, new),
            becomes=commonest(filter(None, alike)),
        )

    def _in_words(self, first: Failure, old: str, new: str) -> str:
        kind, key = self.features[0]
        if kind == "change":
            return " and ".join(part.in_words() for part in first.parts)
        if not old:
            places = {_place(f.case.task, f.parts[0]) for f in self.failures}
            place = places.pop() if len(places) == 1 else ""
            return {
                "neighbour": f"sharing a prompt with {quoted(new)}",
                "tool": f"offering the tool {quoted(new)} too",
                "turn": f"the earlier exchange {quoted(new)}",
                "sentence": f"adding a sentence such as {quoted(new)}{place}",
            }.get(kind, f"adding {quoted(new)}{place}")
        subject = {
            "column": f"the row's {key}",
            "after": f"the word after {key!r}",
            "id": "an id or a number",
            "variable": f"a word of the row's {key}",
        }.get(kind)
        such = f" (such as {quoted(old)})" if subject else ""
        subject = f"{subject}{such}" if subject else quoted(old)
        if not new:
            return f"leaving out {subject}"
        if new == old.upper():
            return f"writing {subject} in capitals"
        if _is_misspelling(old, new):
            return f"misspelling {subject}"
        return f"changing {subject}" if such else f"changing {subject} to {quoted(new)}"


def _is_misspelling(old: str, new: str) -> bool:
    """Whether a word is changed by two letters at most."""
    same = sum(each.size for each in SequenceMatcher(None, old, new).get_matching_blocks())
    slips = max(len(old), len(new)) - same
    return any(map(str.isalpha, old)) and slips <= 2 * len(old.split()) and slips < same


def _joined_texts(failure: Failure) -> tuple[str, str]:
    texts = [_texts(failure.case.task, part) for part in failure.parts]
    old, new = (" … ".join(filter(None, side)) for side in zip(*texts, strict=True))
    return old, new


START, END = " at the start", " at the end"


def _place(task: Task, part: Any) -> str:
    if not is_of_text(part):
        return ""
    if part.site.part == "result":
        return " to a tool's result"
    return {len(text_at(task, part.site)): END, 0: START}.get(part.start, "")


def _made(feature: Feature, failure: Failure, example: Any, case: Case) -> list[Any]:
    """Parts with the feature for a task that the audit gave none, after an example."""
    task = case.task
    if feature.kind == "neighbour":
        return [] if example.task.question == task.question else [example]
    if isinstance(example, Edit) and example.site.part == "result":
        return []  # Another step has other results.
    if feature.kind == "word":
        old, new = _texts(failure.case.task, example)
        pattern = re.sub(r"\d+", r"\\d+", re.escape(old))
        found = re.finditer(rf"(?<!\w){pattern}(?!\w)", text_at(task, example.site), re.IGNORECASE)
        return list(_alike(task, example, (old, new), list(found)))
    if feature.kind not in ("text", "tool", "turn") or _has_already(task, example):
        return []
    place = _place(failure.case.task, example)
    if place:
        at = 0 if place == START else len(text_at(task, example.site))
        return [example._replace(start=at, end=at)]
    own = (p for p in case.parts if isinstance(p, Edit) and p.site == example.site)
    return [each._replace(new=example.new) for each in own if each.start == each.end]


def _has_already(task: Task, insertion: Edit) -> bool:
    _, new = _texts(task, insertion) if insertion.site in (TOOLS, TURNS) else ("", insertion.new)
    if insertion.site == TOOLS:
        return any(tool["name"] == new for tool in task.tools)
    if insertion.site == TURNS:
        return task.question in new
    return len(new.split()) > MOST_WORDS and new.strip() in state_task(task)


def _alike(
    task: Task, example: Edit, texts: tuple[str, str], words: Sequence[re.Match[str]]
) -> Iterator[Edit]:
    """Does to each of the words what the example did to its own. Protected words are spared."""
    old, new = texts
    protected = protected_in(task)
    spared = list(protected.finditer(text_at(task, example.site))) if protected else []
    for match in words:
        word = match[0]
        if word == old:
            changed = new
        elif old in new:
            changed = new.replace(old, word)
        elif new in (old.upper(), old.lower()):
            changed = word.upper() if new == old.upper() else word.lower()
        elif not new:
            changed = word[: max(0, len(word) - len(old))]
        else:
            middle = len(word) // 2
            changed = word[:middle] + word[middle] + word[middle:]
        is_spared = any(s.start() < match.end() and match.start() < s.end() for s in spared)
        if changed != word and not is_spared:
            yield Edit(example.site, *match.span(), changed)


def _controls(
    feature: Feature, case: Case, part: Any, suspected: Collection[Feature], rng: Random
) -> list[Any]:
    """Parts that could stand for this one: the few that are nearest to it in size."""
    task = case.task
    if feature.kind == "text":
        before, text, after = part.new.partition(part.new.strip() or part.new)
        return [part._replace(new=before + neutral(len(text), rng) + after)]
    if feature.kind == "sentence":
        text, end = neutral(len(part.new.strip()), rng), len(text_at(task, part.site))
        is_first = part.start == 0
        return [
            Edit(part.site, end, end, f" {text}") if is_first else Edit(part.site, 0, 0, f"{text} ")
        ]

    def is_innocent(other: Any) -> bool:
        features = features_of(task, other)
        return bool(features) and not any(each in suspected for each in features)

    others = list(filter(is_innocent, case.parts))
    if not others and is_of_text(part):
        words = prose_words(text_at(task, part.site))
        others = list(filter(is_innocent, _alike(task, part, _texts(task, part), words)))
    if not others and feature.kind == "turn":
        turns = [
            Message("user" if turn.role == "tool" else turn.role, neutral(len(turn.content), rng))
            for turn in part.new
        ]
        return [part._replace(new=tuple(turns))]
    if isinstance(part, Neighbour):
        others = [each._replace(is_before=part.is_before) for each in others]
    size = len("".join(_texts(task, part)))
    return sorted(others, key=lambda each: abs(len("".join(_texts(task, each))) - size))[:NEAREST]


def neutral(length: int, rng: Random) -> str:
    """Text of about this length that says nothing of any task."""
    text = filler(length, rng)
    return f"{text.rstrip('.,')}." if len(text.split()) > MOST_WORDS else text


def _overlap(one: Any, other: Any) -> bool:
    if not (is_of_text(one) and is_of_text(other)):
        return bool(one == other)
    return bool(one.site == other.site and one.start < other.end and other.start < one.end)


def cause_of(failures: Sequence[Failure], **fields: Any) -> Cause:
    """A cause with these failures' condition, tasks and answers. The first is its example."""
    answers = ((_clipped(each.case.lone), _clipped(each.answer)) for each in failures)
    usual = {
        "condition": commonest(each.case.condition for each in failures)[0],
        "tasks": list(dict.fromkeys(each.case.task.id for each in failures)),
        "confusions": commonest(answers),
        "example": _example(failures[0]),
        "becomes": [],
    }
    return Cause(**usual | fields)


def _example(failure: Failure) -> str:
    """The task with only these parts, cut down to what stands around them."""
    task = failure.case.task
    (asked,) = (each for each in failure.case.asking(failure.parts).slots if each.id == task.id)
    before, after = state_task(task), state_task(asked)
    if before == after:
        return shortened(after, 4 * AROUND)
    start = _shared_length(before, after)
    end = len(after) - _shared_length(before[start:][::-1], after[start:][::-1])
    opening = (
        after[:start] if start <= AROUND else f"… {after[start - AROUND : start].split(' ', 1)[-1]}"
    )
    closing = (
        after[end:]
        if len(after) - end <= AROUND
        else f"{after[end : end + AROUND].rsplit(' ', 1)[0]} …"
    )
    return opening + shortened(after[start:end], 4 * AROUND) + closing


def _shared_length(one: str, other: str) -> int:
    return len(commonprefix([one, other]))  # noqa: RUF071 - text


def quoted(text: str) -> str:
    return repr(shortened(text, LONGEST_QUOTE))


def commonest(values: Iterable[Any]) -> list[Any]:
    return [value for value, _ in Counter(values).most_common(MOST_SHOWN)]


def _clipped(answer: str | None) -> str | None:
    return answer and answer[:LONGEST_TEXT]
