"""Reads a recorded episode of an agent as turns that can be sent again, and finds its steps."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from flexure.core import InputError, Json, Message, shown
from flexure.core.messages import THINKING_PARTS
from flexure.outputs.json_values import mapping
from flexure.outputs.tools import calls_in
from flexure.tasks.cells import without
from flexure.tasks.conversations import (
    TRAINING_MARKS,
    Conversation,
    conversation_of,
    in_chat_form,
    role_of,
    turns_in,
)

# No API takes a request without a user turn, so this stands before an assistant's greeting.
OPENING = Message("user", "(The conversation begins.)")
_REASONING = "reasoning_content"
# Any other key of a turn is the recorder's own, such as a time, and an endpoint may refuse it.
_SENT = {
    *"role content name tool_calls tool_call_id cache_control extra_content".split(),
    *("reasoning_details", _REASONING, *TRAINING_MARKS),
}


class Step(NamedTuple):
    """An assistant turn to ask for: its place in the turns, and its number among the replies."""

    place: int
    number: int
    # Identifies the conversation up to and with this turn.
    key: int


def read_episode(cell: Any) -> Conversation:
    if (given := turns_in(cell)) is None:
        raise InputError(f"the episode must be a list of messages, not {shown(cell)}")
    return conversation_of(episode_turns(given))


def steps_of(chat: Conversation, key: int) -> Iterator[Step]:
    """Yields each reply that is not marked as a bad example. `key` stands for the row's prompt."""
    number, before = 0, None
    for place, turn in enumerate(chat.turns):
        key = hash((key, turn))
        if turn.role == "assistant":
            number += 1
            if before != "assistant" and place not in chat.excluded:
                yield Step(place, number, key)
        before = turn.role


@dataclass
class Seen:
    """What the rows so far have held, so that later rows need not repeat it."""

    steps: set[int] = field(default_factory=set)
    # The episode of each row that closes with a step, by that step's key.
    closings: dict[int, str] = field(default_factory=dict)
    repeats: int = 0
    turns: tuple[Message, ...] = ()

    def new_steps(
        self, steps: Sequence[Step], episode: str, is_answered: bool, shares_examples: bool
    ) -> tuple[list[Step], str]:
        """Returns a row's steps that no earlier row had, and the name of their episode.

        A log may repeat a conversation as it grows, and its rows are then one episode. Rows may
        also begin with the same worked examples, but trials that begin alike are each asked.
        """
        *earlier, last = steps
        new: list[Step] = []
        for step in earlier:
            if step.key in self.closings:
                new, episode = [], self.closings[step.key]
            elif step.key not in self.steps:
                new.append(step)
        new.append(last)
        self.repeats += len(steps) - len(new)
        if is_answered:
            self.closings[last.key] = episode
            if shares_examples:
                self.steps.update(step.key for step in steps)
        return new, episode

    def shared(self, turns: tuple[Message, ...]) -> tuple[Message, ...]:
        """Returns the turns, as the last row's own objects where they are equal."""
        known = [old if old == new else new for old, new in zip(self.turns, turns, strict=False)]
        self.turns = (*known, *turns[len(known) :])
        return self.turns


def records_calls(cell: Any, in_text: bool = False) -> bool:
    """Whether a cell's turns hold a tool's call or result. One `in_text` counts only if asked."""

    def is_tool_turn(turn: Json) -> bool:
        speaker = turn.get("role") or turn.get("from") or turn.get("type")
        if str(speaker).lower() in ("tool", "function", "function_call", "observation"):
            return True
        if turn.get("tool_calls") not in (None, "", "null", "[]", []) or turn.get("function_call"):
            return True
        if in_text:
            return bool(calls_in(turn))
        parts = turn.get("content") or turn.get("parts")
        others = (part for part in parts if _is_no_text(part)) if isinstance(parts, list) else ()
        return any(map(calls_in, others))

    return any(is_tool_turn(turn) for turn in turns_in(cell) or () if isinstance(turn, dict))


def _is_no_text(part: Any) -> bool:
    return isinstance(part, dict) and "text" not in part and part.get("type") != "text"


def episode_turns(given: Sequence[Any]) -> list[dict[str, Any]]:
    """Converts recorded turns to OpenAI's form, with one turn for each reply of the model."""
    turns: list[dict[str, Any]] = []
    for turn in in_chat_form(list(_tidied(given)), kept=(_REASONING,)):
        if "role" not in turn:
            raise InputError(f"a message has no role: {shown(turn)}")
        sent = {key: value for key, value in turn.items() if key in _SENT}
        sent = {key: sent[key] for key in sent if key == "content" or sent[key] not in (None, [])}
        if sent["role"] != "assistant":
            turns.append(sent)
        elif sent.get("tool_calls") and turns and turns[-1]["role"] == "assistant":
            turns[-1] = _joined(turns[-1], sent)
        elif sent.get("tool_calls") or sent.get("content"):
            turns.append(sent)
    _pair_results(turns)
    return turns


def _tidied(given: Sequence[Any]) -> Iterator[Json]:
    """Gives each turn a usual role and `content`, and its reasoning as `reasoning_content`."""
    thoughts: list[str] = []
    for each in given:
        if not isinstance(each, dict):
            raise InputError(f"a message must be an object, not {shown(each)}")
        # The Responses API lists reasoning as an item before its turn.
        if each.get("type") == "reasoning":
            thoughts.append(text_of(each.get("content") or each.get("summary")))
            continue
        turn, role = dict(each), role_of(each)
        if "role" in turn:
            turn["role"] = "assistant" if role == "model" else role
        if turn.get("content") is None and isinstance(turn.get("parts"), list):
            turn["content"] = _as_content(turn.pop("parts"))
        if role == "tool":
            turn = _as_result(turn)
        elif turn.get("role") == "assistant" or turn.get("type") == "function_call":
            turn = _with_reasoning(turn, thoughts)
            thoughts = []
        yield turn


def _as_result(turn: dict[str, Any]) -> dict[str, Any]:
    parts = turn.get("content")
    if isinstance(parts, list) and any(mapping(p).get("type") == "tool_result" for p in parts):
        return turn | {"role": "user"}  # As Anthropic has it, which is then taken apart.
    return turn | {"tool_call_id": turn.get("tool_call_id") or turn.get("id")}


def _with_reasoning(turn: dict[str, Any], earlier: list[str]) -> dict[str, Any]:
    """Moves reasoning out of the content, where only the provider that signed it would take it."""
    thoughts = [*earlier, text_of(turn.get(_REASONING) or turn.get("reasoning"))]
    turn = without(turn, _REASONING)
    if isinstance(parts := turn.get("content"), list):
        hidden = [part for part in parts if mapping(part).get("type") in THINKING_PARTS]
        thoughts += (text_of(part.get("thinking") or part.get("text")) for part in hidden)
        turn["content"] = [part for part in parts if part not in hidden]
    if text := "\n\n".join(filter(None, thoughts)):
        turn[_REASONING] = text
    return turn


def _as_content(parts: list[Any]) -> str | list[Json]:
    blocks = list(map(_as_block, parts))
    return text_of(blocks) if [block["type"] for block in blocks] == ["text"] else blocks


def _as_block(part: Any) -> Json:
    """Converts one of the `parts` of OpenTelemetry or Gemini to a block of content."""
    if isinstance(part, str):
        return {"type": "text", "text": part}
    given = {key: value for key, value in mapping(part).items() if value is not None}
    kind, text = given.get("type"), given.get("content", given.get("text"))
    call = mapping(given.get("function_call") or given.get("functionCall"))
    result = mapping(given.get("function_response") or given.get("functionResponse"))
    if call or kind == "tool_call":
        return (call or given) | {"type": "tool_use"}
    if result or kind == "tool_call_response":
        result = result or given
        content = result.get("response", result.get("result"))
        return {"type": "tool_result", "tool_use_id": result.get("id"), "content": content}
    if kind in THINKING_PARTS or given.get("thought") is True:
        return {"type": "reasoning", "text": text}
    if kind in ("text", None) and isinstance(text, str):
        return {"type": "text", "text": text}
    if kind in ("uri", "blob") and given.get("modality") == "image":
        url = given.get("uri") or f"data:{given.get('mime_type')};base64,{text}"
        return {"type": "image_url", "image_url": {"url": url}}
    raise InputError(f"a message has a part that cannot be sent again, {shown(part)}")


def text_of(content: Any) -> str:
    """Returns the text of a turn's content, which may be a list of parts."""
    if isinstance(content, list):
        return "\n".join(filter(None, (text_of(mapping(part).get("text")) for part in content)))
    return content if isinstance(content, str) else ""


def _joined(first: Json, second: Json) -> dict[str, Any]:
    """Joins two parts of one reply, which some APIs list as turns of their own."""
    turn = {**first, **second}
    turn["tool_calls"] = [*(first.get("tool_calls") or ()), *second["tool_calls"]]
    for key in ("content", _REASONING):
        if text := "\n".join(filter(None, (text_of(each.get(key)) for each in (first, second)))):
            turn[key] = text
    return turn


def _pair_results(turns: Sequence[dict[str, Any]]) -> None:
    """Gives a result that names no call of its turn the id of the next unanswered one."""
    ids: list[str] = []
    for turn in turns:
        if turn["role"] != "tool":
            ids = [call["id"] for call in turn.get("tool_calls") or ()]
        elif turn.get("tool_call_id") in ids:
            ids.remove(turn["tool_call_id"])
        elif ids:
            turn["tool_call_id"] = ids.pop(0)
