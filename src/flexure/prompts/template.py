"""A prompt with variables, which a format turns into the messages for one task or several."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

from flexure.core import (
    InputError,
    Json,
    Message,
    Prompt,
    Settings,
    Status,
    Task,
    with_last_question,
)
from flexure.core.messages import as_transcript, system_turns, with_system_words
from flexure.core.variables import filled, literal_but
from flexure.outputs import output_of
from flexure.prompts.formats import PLAIN, ROWS, Format, joined, limit_for_rows, state_question
from flexure.prompts.matching import row_of, system_of, values_in


@dataclass(frozen=True, kw_only=True)
class Template:
    """The user's prompt. `system` and `turns` hold variables; with none, the row's turns follow.

    The next four fields are for probes: `examples` follow the system messages, `frame` goes around
    the varied text, and `instruction` and `closing` around the last message.
    """

    lone_format: ClassVar[Format] = PLAIN
    batch_format: ClassVar[Format] = ROWS
    is_agent: ClassVar[bool] = False

    system: str | None = None
    turns: tuple[Message, ...] = ()
    examples: tuple[Message, ...] = ()
    frame: str = "{question}"
    instruction: str = ""
    closing: str = ""
    # Words for the end of a system prompt that each row, or an agent, brings itself.
    add_to_system: str = ""
    # The prompt is asked once with each of these before it, and the commonest answer is kept.
    votes: tuple[str, ...] = ()
    # Tasks never share a prompt.
    alone: bool = False
    # What the rows share of their labels, schema and tools, for a plan to be held to.
    shape: Json = field(default_factory=dict, hash=False)
    takes_grammar: bool = False

    def __post_init__(self) -> None:
        if "{question}" not in self.frame:
            raise InputError("the template's frame must hold {question}")

    def prompt(
        self, tasks: Sequence[Task], settings: Settings = Settings(), **parts: Any
    ) -> Prompt:
        """The prompt that asks these tasks. `parts` are further fields of it."""
        format = self.format_for(len(tasks))
        written = format.write(self, tasks, settings)
        return Prompt(slots=tuple(tasks), format=format, **written._asdict(), **parts)

    def render(self, tasks: Sequence[Task]) -> tuple[Message, ...]:
        return self.format_for(len(tasks)).write(self, tasks, Settings()).messages

    def task_of(self, messages: Sequence[Message], blank: Task) -> Task | None:
        """The task that an application asks with these messages, or None if they do not fit.

        `blank` has all of the task but its text.
        """
        return row_of(self, messages, blank)

    def fits_system(self, messages: Sequence[Message]) -> bool:
        """Whether the messages have this template's system prompt, where it has one."""
        wanted = system_of(self.written())
        return not wanted or values_in(wanted, system_of(messages)) is not None

    def content_of(self, task: Task, answer: str, raw: str | None) -> str | None:
        """What that application gets as its reply. A short answer keeps the words around it."""
        return answer if output_of(task).is_whole else raw

    def format_for(self, size: int) -> Format:
        return self.lone_format if size == 1 else self.batch_format

    def can_batch(self, task: Task) -> bool:
        """Whether a prompt of several tasks can hold this one at all."""
        return self.batch_format.can_hold(self, task)

    def can_share(self, task: Task) -> bool:
        """Whether it can be batched with no risk that its text passes for a neighbour's."""
        return self.can_batch(task) and not self.batch_format.is_imitated_by(task)

    def for_model(self, takes_grammar: bool) -> "Template":
        return replace(self, takes_grammar=takes_grammar)

    def bare(self) -> "Template":
        """The template with none of Flexure's words around a lone task."""
        return self

    def with_room(self, prompt: Prompt) -> Prompt:
        """The prompt with room in its limit on tokens for the words that Flexure asks for."""
        return prompt

    def retry(self, prompt: Prompt, status: Status) -> Prompt | None:
        """What to ask where a lone reply has this status, if anything."""
        (task,) = prompt.slots
        schema = output_of(task).retry_schema(task, status)
        if prompt.grammar or prompt.tools or not schema:
            return None
        return replace(
            prompt,
            schema=schema,
            explains_schema=True,
            settings=limit_for_rows(prompt.settings, 1),
            sample=f"{prompt.sample}/again",
        )

    def reply_with(self, answer: str) -> Message:
        """A reply that gives this answer to a lone task, in the form that the prompt asks for."""
        return Message("assistant", answer)

    def for_judge(self, task: Task) -> dict[str, str | None]:
        """What a judge is told of the task, by heading."""
        return {"Question": as_transcript(self.render([task]))}

    def read_with(self, task: Task) -> tuple[Any, ...]:
        """What decides how a reply to the task is read, beside the prompt. Stored rows use this."""
        return task.labels, task.multi

    def unfilled(self, columns: Iterable[str]) -> Iterator[str]:
        """The columns that stand in single braces, as if they would be filled."""
        return iter(())

    def written(self) -> tuple[Message, ...]:
        """The user's messages, with their variables."""
        return (Message("system", self.system), *self.turns) if self.system else self.turns

    def framed(self, task: Task) -> Task:
        if self.frame == "{question}":
            return task
        if task.varied or task.messages:
            return replace(task, question=self.frame.replace("{question}", task.question))
        whole = self.frame.replace("{question}", state_question(task))
        return replace(task, question=whole, context=None, choices=())

    def conversation(self, task: Task, values: Json | None = None) -> tuple[Message, ...]:
        """The turns for one task, filled with its own values unless others are given."""
        value_of = (task.values if values is None else values).__getitem__
        turns = [_filled(turn, value_of) for turn in self.written()]
        if not (turns or task.messages) and (instruction := output_of(task).instruction(task)):
            turns = [Message("system", instruction)]
        if not task.varied:
            turns += task.conversation or [Message("user", state_question(task))]
        whole = _after_system(turns, self.examples)
        return with_system_words(whole, self.add_to_system) if self.add_to_system else whole

    def wrapped(self, turns: tuple[Message, ...]) -> tuple[Message, ...]:
        """The turns with `instruction` and `closing` around the last question."""
        if not (self.instruction or self.closing):
            return turns
        before, after = self.instruction.strip(), self.closing
        return with_last_question(turns, lambda text: joined(before, text, after))

    def words_to_json(self) -> dict[str, Any]:
        """The fields that a --template file has."""
        return {
            "system": self.system,
            "examples": [turn.to_json() for turn in self.examples],
            "instruction": self.instruction,
            "label": "",
            "frame": self.frame,
            "closing": self.closing,
            "votes": list(self.votes),
            "alone": self.alone,
        }

    def to_json(self) -> dict[str, Any]:
        turns = [turn.to_json() for turn in self.turns]
        return self.words_to_json() | {"layout": "own", "prompt": turns, **self._options()}

    @classmethod
    def from_json(cls, stored: Json) -> "Template":
        not_shape = (*cls().words_to_json(), "layout", "prompt", "add_to_system")
        try:
            return cls(
                system=stored.get("system"),
                turns=tuple(map(Message.from_json, stored["prompt"])),
                examples=tuple(map(Message.from_json, stored.get("examples", ()))),
                frame=stored.get("frame", "{question}"),
                instruction=stored.get("instruction", ""),
                closing=stored.get("closing", ""),
                add_to_system=stored.get("add_to_system", ""),
                votes=tuple(stored.get("votes", ())),
                alone=stored.get("alone", False),
                shape={name: part for name, part in stored.items() if name not in not_shape},
            )
        except (AttributeError, KeyError, TypeError, ValueError):
            raise InputError("the template's prompt is not a list of messages") from None

    def to_file(self) -> dict[str, Any]:
        """What `--prompt @FILE` reads."""
        examples = [turn.saying(literal_but(turn.content, ())) for turn in self.examples]
        turns = _after_system(self.written(), examples)
        return {"messages": [turn.to_json() for turn in turns], **self._options()}

    def _options(self) -> Json:
        """What a prompt file holds beside its messages."""
        if not self.add_to_system:
            return self.shape
        return {**self.shape, "add_to_system": self.add_to_system}


def _after_system(turns: Sequence[Message], added: Sequence[Message]) -> tuple[Message, ...]:
    start = len(system_turns(turns))
    return (*turns[:start], *added, *turns[start:])


def _filled(turn: Message, value_of: Callable[[str], str]) -> Message:
    """The turn with its variables filled, also those in an image's address."""
    if turn.is_plain:
        return Message(turn.role, filled(turn.content, value_of))

    def fill(value: Any) -> Any:
        if isinstance(value, dict):
            return {name: fill(each) for name, each in value.items()}
        if isinstance(value, list):
            return list(map(fill, value))
        return filled(value, value_of) if isinstance(value, str) else value

    given = turn.to_json()
    return Message.from_json(given | {"content": fill(given.get("content"))})
