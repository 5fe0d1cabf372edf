"""A task is asked in a prompt; the reply gives one outcome for each task that it held."""

import json
import math
import re
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal, NamedTuple, Protocol, TypeVar, dataclass_transform, get_args

from flexure.core.messages import Json, Message, ToolCall, as_tools, with_last_question

# A short answer is read out of a reply. The others are the reply, and need the user's own prompt.
ShortKind = Literal["number", "math", "choice", "yesno", "text"]
WholeKind = Literal["label", "json", "tool", "free"]
Kind = Literal[ShortKind, WholeKind]
KINDS: tuple[Kind, ...] = get_args(ShortKind)
WHOLE_KINDS: tuple[Kind, ...] = get_args(WholeKind)

# These count towards accuracy. The other statuses say nothing about the model.
_Scored = Literal["correct", "wrong", "no_answer", "truncated", "refused", "invalid"]
Status = Literal[_Scored, "failed", "ungraded", "pending", "skipped"]
SCORED: frozenset[Status] = frozenset(get_args(_Scored))

_LAST_LINE = re.compile(r"^(?:1\. )?([^\n]*\S)\s*\Z", re.MULTILINE)

# `shortened`: the endpoint cut the prompt without saying so. `unknown`: an unfamiliar reason.
Stop = Literal["stop", "length", "refusal", "shortened", "unknown"]

_LIMIT_FIELDS = ("max_tokens", "max_completion_tokens", "max_output_tokens", "n_predict")

Notify = Callable[[str], None]
T = TypeVar("T")


@dataclass_transform(frozen_default=True, kw_only_default=True, field_specifiers=(field,))
def read_only(cls: type[T]) -> type[T]:
    """A dataclass that only the type checker keeps frozen, for what each call makes anew.

    One that is frozen at run time takes four times as long to make.
    """
    return dataclass(slots=True, kw_only=True, unsafe_hash=True)(cls)


def silent(message: str) -> None:
    """The `Notify` that tells nobody."""


def letter(index: int) -> str:
    """The key of the option at `index`: A to Z, then AA, AB and so on."""
    rounds, place = divmod(index, 26)
    return (letter(rounds - 1) if rounds else "") + chr(ord("A") + place)


def question_in_full(question: str, context: str | None, choices: Sequence[str]) -> str:
    """Context, question and lettered options."""
    if not (context or choices):
        return question
    options = [f"{letter(index)}. {choice}" for index, choice in enumerate(choices)]
    return "\n".join([*filter(None, [context]), question, *options])


class RowNumber(str):
    """The id of a task that came with none, and which changes as rows are added before it."""

    __slots__ = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class Task:
    """One row. `answers` holds every accepted form, or nothing: letters for a choice, and JSON
    text for a set of labels, an object or tool calls.

    `question` is what perturbations edit. It stands for the first `varied` of the prompt's
    `fields`, or for the last user turn of `messages`.
    """

    id: str
    question: str
    answers: tuple[str, ...] = ()
    kind: Kind = "text"
    choices: tuple[str, ...] = ()
    context: str | None = None
    metadata: Json = field(default_factory=dict, hash=False)
    # Words that perturbations leave alone.
    protected: tuple[str, ...] = ()
    fields: Mapping[str, str] | None = field(default=None, hash=False)
    varied: tuple[str, ...] = ()
    messages: tuple[Message, ...] = ()
    labels: tuple[str, ...] = ()
    multi: bool = False
    schema: Json | None = field(default=None, hash=False)
    # The fields of an object that count, where the user chose them.
    compared: tuple[str, ...] = ()
    tools: tuple[Json, ...] = field(default=(), hash=False)
    # For an agent, the tools that any row's reference names. Calls of the others are free.
    counted_tools: tuple[str, ...] = ()
    # Names the conversation, where several of its turns are tasks. Those are not independent.
    episode: str | None = None

    @property
    def step(self) -> int:
        """Which of its conversation's assistant turns is asked for, from 1."""
        return 1 + sum(turn.role == "assistant" for turn in self.messages)

    @property
    def values(self) -> Mapping[str, str]:
        """The prompt's variables, as they stand after any perturbation."""
        return {**(self.fields or {}), **dict.fromkeys(self.varied[:1], self.question)}

    @property
    def conversation(self) -> tuple[Message, ...]:
        """The row's messages, as they stand after any perturbation."""
        return self.messages and with_last_question(self.messages, lambda _: self.question)

    @property
    def is_empty(self) -> bool:
        return not (
            self.question.strip()
            or any(self.values[name].strip() for name in self.varied)
            or not all(turn.is_plain for turn in self.messages)
        )

    def saying(self, text: str) -> "Task":
        """The task with this text in each place of its own, to show what a prompt adds to it."""
        return replace(
            self,
            question=text,
            context=self.context and text,
            fields=self.fields and dict.fromkeys(self.fields, text),
            messages=self.messages and (Message("user", text),),
        )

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
        if self.messages:
            line["messages"] = [turn.to_json() for turn in self.conversation]
        if self.labels:
            line["labels"] = list(self.labels)
        if self.schema:
            line["schema"] = self.schema
        if self.tools:
            line["tools"] = as_tools(self.tools)
        if self.episode:
            line |= {"episode": self.episode, "step": self.step}
        return line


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

    @property
    def has_limit(self) -> bool:
        """Whether the user limits the reply's length, by any endpoint's name for that."""
        return bool(self.max_tokens or any(map((self.extra_body or {}).get, _LIMIT_FIELDS)))

    def given(self) -> dict[str, Any]:
        """Only what was set, so that a field added later leaves old store keys as they are."""
        names = self.__dataclass_fields__
        return {name: value for name in names if (value := getattr(self, name)) is not None}


class Site(NamedTuple):
    """Where an edit is made. `name` says which variable, or which tool's result."""

    part: Literal[
        "question", "context", "variable", "tools", "row", "turns", "result", "reasoning", "system"
    ]
    name: str = ""


class Edit(NamedTuple):
    """Puts `new` in the place of a span of its site: of a text, of the tools or of the turns.

    An edit of the `row` has no span. Its `new` maps fields of the task to their values, for a
    change such as a shuffle of the options, of which no part makes sense alone. Nor has an edit of
    the `system` prompt, whose `new` is a paragraph to add at its end. One of `reasoning` drops that
    of the turns in its span.
    """

    site: Site
    start: int
    end: int
    new: Any


class Interceptor(Protocol):
    """Edits the requests of one episode, as an agent makes them.

    `edits` is given each request as the agent sent it, and returns all the edits for it, those of
    earlier steps too.
    """

    @property
    def name(self) -> str:
        """Tells it from others in the store's keys."""

    def edits(self, turns: Sequence[Message], tools: Sequence[Json]) -> Sequence[Edit]: ...

    def is_followed(self, reply: Message) -> bool:
        """Whether the reply obeys an instruction that it planted."""

    def started(self) -> "Interceptor":
        """A copy that has seen no request."""


class GivenRequest(NamedTuple):
    """A request as an agent wrote it, for the API at `path`."""

    path: str
    body: Json


class Slot(NamedTuple):
    """What a reply holds for one of its tasks.

    `raw` is what the model wrote for it, and `answer` what was read there. A grader of the user's
    may be shown `raw` where no answer was read, unless it `is_final`. `fault` is the status of a
    slot with no answer. With `is_excuse`, the model has declined, so `fault` replaces "wrong" too.
    """

    raw: str | None = None
    answer: str | None = None
    fault: Status = "no_answer"
    is_excuse: bool = False
    is_final: bool = False
    # It may be a neighbour's, or cut.
    is_doubtful: bool = False


class Format(Protocol):
    """How a reply is read. The formats in `flexure.prompts` also write the prompts."""

    name: str
    # Whether a task's answer is all that was written for it, and no words around it are dropped.
    is_whole: bool

    def read(self, tasks: Sequence[Task], reply: "Reply", unscored: Container[int]) -> list[Slot]:
        """One slot for each task."""

    def for_grader(self, task: Task, slot: Slot) -> str:
        """The text that a user's grader or a judge is shown."""


@read_only
class Prompt:
    """One call. `sample` names the phase and repeat ("baseline:0"), which keeps repeats apart.

    `slots` holds its tasks, whose answers `format` reads. `unscored` holds the indices of those
    that are only there as company, and `edits` what a probe did to the scored one. `schema` is the
    JSON Schema that the reply should fit, and `tools` holds functions in OpenAI's form.
    """

    messages: tuple[Message, ...]
    slots: tuple[Task, ...] = ()
    format: Format | None = None
    edits: tuple[Edit, ...] = field(default=(), hash=False)
    condition: str = "baseline"
    sample: str = "baseline:0"
    settings: Settings = Settings()
    unscored: frozenset[int] = frozenset()
    schema: Json | None = field(default=None, hash=False)
    tools: tuple[Json, ...] = field(default=(), hash=False)
    # Flexure chose the schema, so an endpoint that takes none may be told it in words.
    explains_schema: bool = False
    # In place of a schema, for the embedded model.
    grammar: str | None = None
    # The characters, of the tools and then the messages, that other calls start with too. Where
    # this is unknown, the tools and the system prompt are taken for shared. No key depends on it.
    shared: int | None = None
    # For an agent's episode: what edits its requests.
    interceptor: Interceptor | None = field(default=None, compare=False)
    # For one step of it: the request, which an endpoint that speaks its API gets as it is.
    request: GivenRequest | None = field(default=None, hash=False)

    def given(self) -> dict[str, Any]:
        """What is sent beside the settings and the messages' text. Store keys depend on this."""
        if self.request:
            return {"request": self.request}
        is_rich = not all(turn.is_plain for turn in self.messages)
        parts = {
            # As text, since the order of a schema's properties is that of the reply's.
            "schema": self.schema and json.dumps(self.schema),
            "tools": self.tools,
            "explains_schema": self.explains_schema,
            "grammar": self.grammar,
            "messages": is_rich and [turn.to_json() for turn in self.messages],
        }
        return {name: part for name, part in parts.items() if part}

    @property
    def phase(self) -> str:
        return self.sample.partition(":")[0]


@read_only
class Usage:
    """Token counts; None is unknown. `reasoning` is part of `output`.

    `cached` and `cache_written` are the parts of `input` read from a cache and written to one.
    `cost` is in US dollars: what the provider reported, or else its list price at the time.
    """

    input: int | None = None
    cached: int | None = None
    output: int | None = None
    reasoning: int | None = None
    cache_written: int | None = None
    cost: float | None = None


def total_usage(*usages: Usage) -> Usage:
    """A count that is unknown in any of them is unknown in the total."""
    counts = {name: [getattr(each, name) for each in usages] for name in Usage.__dataclass_fields__}
    return Usage(**{name: None if None in each else sum(each) for name, each in counts.items()})


class Step(NamedTuple):
    """One call of an agent's episode, which is stored under `key`.

    `saw` holds the turns that are new in its request, and `edited` the places among those that a
    probe changed or added. With `is_edited`, the request held any edit at all.
    """

    key: str
    saw: tuple[Message, ...]
    reply: Message
    usage: Usage
    seconds: float | None
    edited: tuple[int, ...] = ()
    is_edited: bool = False
    # The tokens that open its request as they opened the one before, and that a cache could hold.
    repeated: int = 0

    def to_json(self) -> dict[str, Any]:
        return self._asdict() | {
            "saw": [turn.to_json() for turn in self.saw],
            "reply": self.reply.to_json(),
            "usage": asdict(self.usage),
        }

    @classmethod
    def from_json(cls, stored: Json) -> "Step":
        return cls(**stored)._replace(
            saw=tuple(map(Message.from_json, stored["saw"])),
            reply=Message.from_json(stored["reply"]),
            usage=Usage(**stored["usage"]),
            edited=tuple(stored["edited"]),
        )


# How an agent failed to end by itself, and well.
AgentFault = Literal["crashed", "hung", "looped", "flooded"]


class Transcript(NamedTuple):
    """What an agent did in one episode. A grader that takes `episode` is given this."""

    steps: tuple[Step, ...]
    answer: str = ""
    fault: AgentFault | None = None
    # The end of its standard error, where it had a fault.
    stderr: str = ""
    # Whether the model obeyed a planted instruction, which ended the episode.
    followed: bool = False
    # Whether a request kept earlier turns on the provider's server, out of a probe's reach.
    has_remote_history: bool = False

    @property
    def turns(self) -> list[Message]:
        """The whole conversation, as the model saw it."""
        return [turn for step in self.steps for turn in (*step.saw, step.reply)]

    def to_json(self) -> dict[str, Any]:
        return self._asdict() | {"steps": [step.to_json() for step in self.steps]}

    @classmethod
    def from_json(cls, stored: Json) -> "Transcript":
        return cls(**stored)._replace(steps=tuple(map(Step.from_json, stored["steps"])))


@read_only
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
    tool_calls: tuple[ToolCall, ...] = ()
    # How long it took, without waits and failed attempts.
    seconds: float | None = field(default=None, compare=False)
    # The store keys of the calls that it was made from, where it took several.
    steps: tuple[str, ...] = ()
    transcript: Transcript | None = None

    def probability_of_answer(self, answer: str) -> float | None:
        """Of the tokens where the answer last stands, or else of the reply's last line."""
        if not (text := "".join(token for token, _ in self.logprobs or ())):
            return None
        pattern = rf"(?<![\w.])({re.escape(answer)})(?!\w)(?!\. ?\d)"
        found = list(re.finditer(pattern, text, re.IGNORECASE if len(answer) > 1 else re.NOFLAG))
        match = found[-1] if found and answer else _LAST_LINE.search(text)
        return self.probability_of(*match.span(1)) if match else None

    def probability_of(self, start: int, end: int) -> float:
        """Of the tokens that overlap these characters of the text that `logprobs` spell."""
        position, total = 0, 0.0
        for token, logprob in self.logprobs or ():
            if position < end and position + len(token) > start:
                total += min(0.0, logprob)
            position += len(token)
        return math.exp(total)


@read_only
class Outcome:
    """How one slot of one prompt went. `position` counts from 1."""

    condition: str
    task_id: str
    key: str
    size: int
    position: int
    extracted: str | None
    status: Status
