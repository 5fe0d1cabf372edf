"""The turns of a conversation, as typed parts, and their form in OpenAI's chat API."""

from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from itertools import takewhile
from typing import Any, Literal

Json = Mapping[str, Any]
Role = Literal["system", "developer", "user", "assistant", "tool"]
SYSTEM_ROLES = ("system", "developer")
# Where the APIs keep a turn's reasoning: in fields of its own, or in parts of its content.
REASONING_FIELDS = ("reasoning_content", "reasoning", "reasoning_details")
THINKING_PARTS = ("thinking", "redacted_thinking", "reasoning")
# How a turn's `content` was written: as text or null, as a list of parts, or not at all.
Spelling = Literal["usual", "listed", "omitted"]


@dataclass(frozen=True, slots=True)
class Text:
    """Words. Here and in the other parts, `extra` holds the keys that Flexure only passes on."""

    text: str
    extra: Json | None = field(default=None, hash=False)

    def to_json(self) -> dict[str, Any]:
        return {"type": "text", "text": self.text, **(self.extra or {})}


@dataclass(frozen=True, slots=True)
class ToolResult(Text):
    """What the call with this `id` returned."""

    id: str = field(kw_only=True)


@dataclass(frozen=True, slots=True)
class Media:
    """An image, a sound or a file, which is sent as it was given."""

    given: Json = field(hash=False)

    @property
    def kind(self) -> str:
        return str(self.given.get("type"))

    def to_json(self) -> dict[str, Any]:
        return dict(self.given)


@dataclass(frozen=True, slots=True)
class ToolCall:
    """A call of a tool. `arguments` is JSON text, as the model wrote it."""

    name: str
    arguments: str
    id: str = field(default="", repr=False)
    extra: Json | None = field(default=None, hash=False, repr=False)

    def to_json(self) -> dict[str, Any]:
        function = {"name": self.name, "arguments": self.arguments}
        return {"id": self.id, "type": "function", "function": function, **(self.extra or {})}


Part = Text | Media | ToolCall


@dataclass(frozen=True, slots=True, init=False)
class Message:
    """One turn, equal to another by value. A string stands for one `Text` part.

    `to_json` gives back what `from_json` was given, since the store knows a prompt by that.
    """

    role: Role
    parts: tuple[Part, ...]
    extra: Json | None = field(hash=False)
    spelling: Spelling

    def __init__(
        self,
        role: Role,
        parts: str | Sequence[Part],
        extra: Json | None = None,
        spelling: Spelling = "usual",
    ) -> None:
        assign = object.__setattr__
        assign(self, "role", role)
        assign(self, "parts", (Text(parts),) if isinstance(parts, str) else tuple(parts))
        assign(self, "extra", extra or None)
        assign(self, "spelling", spelling)

    @property
    def content(self) -> str:
        """Its text alone."""
        if len(parts := self.parts) == 1 and isinstance(parts[0], Text):
            return parts[0].text
        return "\n".join([part.text for part in parts if isinstance(part, Text)])

    @property
    def tool_calls(self) -> list[ToolCall]:
        return [part for part in self.parts if isinstance(part, ToolCall)]

    @property
    def media(self) -> list[Media]:
        return [part for part in self.parts if isinstance(part, Media)]

    @property
    def is_plain(self) -> bool:
        """Whether its role and its text are all there is to it."""
        is_one_text = len(self.parts) == 1 and type(self.parts[0]) is Text
        return is_one_text and self.extra is None and self.spelling == "usual"

    @property
    def is_tool_turn(self) -> bool:
        return self.role == "tool" or bool(self.tool_calls)

    def saying(self, text: str) -> "Message":
        """The turn with this text in place of its own, and all else that it holds."""
        if text == self.content:
            return self
        first = next((part for part in self.parts if isinstance(part, Text)), Text(""))
        others = [part for part in self.parts if not isinstance(part, Text)]
        spelling: Spelling = "listed" if self.spelling == "listed" else "usual"
        said = replace(first, text=text, extra=None)
        return Message(self.role, [said, *others], self.extra, spelling)

    def without_reasoning(self) -> "Message":
        """The turn without the thoughts that a recording may have kept in it."""
        parts = [p for p in self.parts if not (isinstance(p, Media) and p.kind in THINKING_PARTS)]
        extra = _without(self.extra or {}, *REASONING_FIELDS)
        if len(parts) == len(self.parts) and extra == self.extra:
            return self
        return Message(self.role, parts, extra, self.spelling)

    def to_json(self) -> dict[str, Any]:
        if self.is_plain:
            return {"role": self.role, "content": self.content}
        turn: dict[str, Any] = {"role": self.role}
        content = [part for part in self.parts if not isinstance(part, ToolCall)]
        if self.spelling == "listed" or self.media:
            turn["content"] = [part.to_json() for part in content]
        elif self.spelling == "usual":
            turn["content"] = self.content if content else None
        if self.tool_calls:
            turn["tool_calls"] = [call.to_json() for call in self.tool_calls]
        if results := [part for part in content if isinstance(part, ToolResult)]:
            turn["tool_call_id"] = results[0].id
        is_nested = self.extra or self.spelling == "listed"
        return deepcopy(turn | dict(self.extra or {})) if is_nested else turn

    @classmethod
    def from_json(cls, turn: Json) -> "Message":
        extra = dict(turn)
        role, content = extra.pop("role"), extra.pop("content", None)
        spelling: Spelling = "usual" if "content" in turn else "omitted"
        parts: list[Part] = []
        if isinstance(content, list):
            parts, spelling = list(map(_read_content, content)), "listed"
        elif content is not None:
            parts = [Text(content)]
        if "tool_call_id" in extra and any(isinstance(part, Text) for part in parts):
            id = extra.pop("tool_call_id")
            parts = [
                ToolResult(part.text, part.extra, id=id) if isinstance(part, Text) else part
                for part in parts
            ]
        if calls := _read_calls(extra.get("tool_calls")):
            parts += calls
            del extra["tool_calls"]
        return cls(role, parts, extra, spelling)


def _read_content(part: Json) -> Part:
    if part.get("type") != "text":
        return Media(part)
    return Text(part["text"], _without(part, "type", "text"))


def _read_calls(listed: Any) -> list[ToolCall]:
    """The calls, or none if any is in another form than the API's. Those are passed on unread."""
    calls = []
    for call in listed if isinstance(listed, list) else ():
        match call:
            case {"id": str(id), "function": {"name": str(name), "arguments": str(arguments)}}:
                calls.append(
                    ToolCall(name, arguments, id, _without(call, "id", "type", "function"))
                )
            case _:
                return []
    return calls


def _without(fields: Json, *names: str) -> Json | None:
    return {name: value for name, value in fields.items() if name not in names} or None


def with_last_question(turns: Sequence[Message], edit: Callable[[str], str]) -> tuple[Message, ...]:
    """The conversation with its last user turn edited."""
    at = max(index for index, turn in enumerate(turns) if turn.role == "user")
    return (*turns[:at], turns[at].saying(edit(turns[at].content)), *turns[at + 1 :])


def system_turns(turns: Sequence[Message]) -> list[Message]:
    """The turns of the system prompt, with which a conversation opens."""
    return list(takewhile(lambda turn: turn.role in SYSTEM_ROLES, turns))


def with_system_words(turns: Sequence[Message], words: str) -> tuple[Message, ...]:
    """The conversation with these words as the last paragraph of its system prompt."""
    if not (opening := system_turns(turns)):
        return (Message("system", words), *turns)
    *earlier, last = opening
    if last.content.endswith(words):
        return tuple(turns)
    return (*earlier, last.saying(f"{last.content.rstrip()}\n\n{words}"), *turns[len(opening) :])


def as_transcript(turns: Sequence[Message]) -> str:
    """The conversation as text, for a model or a person to read."""
    return "\n\n".join(f"{turn.role}: {turn.content}" for turn in turns)


def as_tools(functions: Sequence[Json]) -> list[Json]:
    """The functions as the chat API's `tools`."""
    return [{"type": "function", "function": each} for each in functions]
