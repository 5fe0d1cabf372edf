"""A task is asked in a prompt; the reply gives one outcome for each task that it held."""

from collections.abc import Callable, Mapping
from dataclasses import astuple, dataclass, field
from typing import Any, Literal, NamedTuple, get_args

Kind = Literal["number", "math", "choice", "yesno", "text"]
KINDS: tuple[Kind, ...] = get_args(Kind)

Status = Literal["correct", "wrong", "no_answer", "truncated", "refused", "failed", "ungraded"]
# The statuses that count towards accuracy. The other two say nothing about the model.
SCORED: frozenset[Status] = frozenset({"correct", "wrong", "no_answer", "truncated", "refused"})

# `shortened`: the endpoint cut the prompt without saying so. `unknown`: an unfamiliar reason.
Stop = Literal["stop", "length", "refusal", "shortened", "unknown"]

Notify = Callable[[str], None]


def silent(message: str) -> None:
    """The `Notify` that tells nobody."""


def letter(index: int) -> str:
    """The key of the option at `index`: A to Z, then AA, AB and so on."""
    rounds, place = divmod(index, 26)
    return (letter(rounds - 1) if rounds else "") + chr(ord("A") + place)


@dataclass(frozen=True, slots=True, kw_only=True)
class Task:
    """One question. `answers` holds every accepted form (letters for a choice), or nothing."""

    id: str
    question: str
    answers: tuple[str, ...] = ()
    kind: Kind = "text"
    choices: tuple[str, ...] = ()
    context: str | None = None
    metadata: Mapping[str, Any] = field(default_factory=dict, hash=False)

    def to_line(self) -> dict[str, Any]:
        """The task as `flexure tasks` prints it."""
        answer = list(self.answers) if len(self.answers) > 1 else next(iter(self.answers), None)
        line: dict[str, Any] = {
            "id": self.id,
            "question": self.question,
            "answer": answer,
            "kind": self.kind,
            "choices": list(self.choices) or None,
        }
        if self.context:
            line["context"] = self.context
        if self.metadata:
            line["metadata"] = dict(self.metadata)
        return line


class Message(NamedTuple):
    role: Literal["system", "user", "assistant"]
    content: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Settings:
    """How to sample. Whatever is None is left to the endpoint."""

    temperature: float | None = None
    max_tokens: int | None = None
    reasoning_effort: str | None = None
    thinking_budget: int | None = None
    logprobs: bool | None = None
    # Phrasings to vote across. The runner asks each; no endpoint sees this.
    votes: tuple[str, ...] | None = None
    extra_body: Mapping[str, Any] | None = field(default=None, hash=False)

    def given(self) -> dict[str, Any]:
        """Only what was set, so that a field added later leaves old store keys as they are."""
        names = self.__dataclass_fields__
        return {name: value for name in names if (value := getattr(self, name)) is not None}


@dataclass(frozen=True, slots=True, kw_only=True)
class Prompt:
    """One call. `sample` names the phase and repeat ("baseline:0"), which keeps repeats apart.

    `unscored` holds the indices of slots that are only there as company for the others.
    """

    messages: tuple[Message, ...]
    slots: tuple[Task, ...] = ()
    condition: str = "baseline"
    sample: str = "baseline:0"
    settings: Settings = Settings()
    unscored: frozenset[int] = frozenset()

    @property
    def phase(self) -> str:
        return self.sample.partition(":")[0]


@dataclass(frozen=True, slots=True, kw_only=True)
class Usage:
    """Token counts; None is unknown. `cached` is part of `input`, `reasoning` of `output`."""

    input: int | None = None
    cached: int | None = None
    output: int | None = None
    reasoning: int | None = None


def total_usage(*usages: Usage) -> Usage:
    """A count that is unknown in any of them is unknown in the total."""
    read, cached, written, reasoning = (
        None if None in counts else sum(counts)
        for counts in zip(*map(astuple, usages), strict=True)
    )
    return Usage(input=read, cached=cached, output=written, reasoning=reasoning)


@dataclass(frozen=True, slots=True, kw_only=True)
class Reply:
    """What a finished call returned. `text` never holds reasoning; `raw` is the body as JSON."""

    text: str
    reasoning: str | None = None
    # A provider's summary of the reasoning says nothing of its length.
    reasoning_is_summary: bool = False
    stop: Stop = "stop"
    usage: Usage = Usage()
    model: str | None = None
    logprobs: tuple[tuple[str, float], ...] | None = None
    raw: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Outcome:
    """How one slot of one prompt went. `position` counts from 1."""

    condition: str
    task_id: str
    key: str
    size: int
    position: int
    extracted: str | None
    status: Status
