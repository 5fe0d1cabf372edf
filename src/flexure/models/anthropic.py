"""Anthropic's Messages protocol, as pure functions."""

import json
from collections import defaultdict
from typing import Any

from flexure.core import CallError, Prompt, Reply, Settings, Stop, Usage
from flexure.models.dialect import Body, Dialect, merged
from flexure.models.failures import raise_if_error
from flexure.models.replies import count, mapping, tidied

PATH = "/v1/messages"

_STOPS: dict[str, Stop] = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "refusal",
}


def headers(key: str | None) -> dict[str, str]:
    return {"anthropic-version": "2023-06-01", **({"x-api-key": key} if key else {})}


def build_request(model: str, prompt: Prompt, dialect: Dialect) -> Body:
    """The request's body. The protocol has no log probabilities, so none are asked for."""
    settings = prompt.settings
    system = [message.content for message in prompt.messages if message.role == "system"]
    turns = [message._asdict() for message in prompt.messages if message.role != "system"]
    return merged(
        {
            "model": model,
            "system": "\n\n".join(system) or None,
            "messages": turns,
            "max_tokens": settings.max_tokens or dialect.default_limit,
            "temperature": settings.temperature,
            "stream": dialect.stream or None,
        },
        _thinking(settings),
        settings.extra_body,
    )


def _thinking(settings: Settings) -> Body:
    effort, budget = settings.reasoning_effort, settings.thinking_budget
    if effort == "none":
        return {"thinking": {"type": "disabled"}}
    fields: Body = {}
    if effort:
        # Several models do not think unless told to, and by default hide even the summary.
        fields["thinking"] = {"type": "adaptive", "display": "summarized"}
        fields["output_config"] = {"effort": effort}
    if budget is not None:
        fields["thinking"] = {"type": "enabled", "budget_tokens": budget}
    return fields


def read_reply(body: Any) -> Reply:
    """The reply in a response's body. Raises the error that the body holds instead, if any."""
    raise_if_error(body)
    message = mapping(body)
    blocks = message.get("content") or []
    if not isinstance(blocks, list) or not (blocks or message.get("stop_reason")):
        raise CallError(f"the reply holds no message: {json.dumps(body)}", "server")
    text, thinking = (
        [str(block.get(kind) or "") for block in map(mapping, blocks) if block.get("type") == kind]
        for kind in ("text", "thinking")
    )
    reply = Reply(
        text="".join(text),
        reasoning="\n".join(filter(None, thinking)),
        reasoning_is_summary=bool(thinking),
        stop=_STOPS.get(str(message.get("stop_reason") or "end_turn"), "unknown"),
        usage=_usage(mapping(message.get("usage"))),
        model=str(message.get("model") or "") or None,
        raw=json.dumps(body),
    )
    return tidied(reply)


def _usage(usage: Body) -> Usage:
    fresh, written_to_cache, cached = (
        count(usage.get(f"{kind}input_tokens")) for kind in ("", "cache_creation_", "cache_read_")
    )
    return Usage(
        input=None if fresh is None else fresh + (written_to_cache or 0) + (cached or 0),
        cached=cached,
        output=count(usage.get("output_tokens")),
        reasoning=count(mapping(usage.get("output_tokens_details")).get("thinking_tokens")),
    )


class Stream:
    """Gathers events into the body that a plain response would have had."""

    def __init__(self) -> None:
        self._message: Body = {}
        self._blocks: defaultdict[str, Body] = defaultdict(dict)
        self._pieces: defaultdict[tuple[str, str], list[str]] = defaultdict(list)

    def add(self, event: Body) -> None:
        index, delta = str(event.get("index")), mapping(event.get("delta"))
        match event.get("type"):
            case "message_start":
                self._message = mapping(event.get("message"))
            case "content_block_start":
                self._blocks[index] = mapping(event.get("content_block"))
            case "content_block_delta":
                for kind in ("text", "thinking"):
                    if delta.get(kind):
                        self._blocks[index].setdefault("type", kind)
                        self._pieces[index, kind].append(str(delta[kind]))
            case "message_delta":
                counts = mapping(event.get("usage"))
                usage = {name: value for name, value in counts.items() if value is not None}
                self._message = merged(self._message, delta, {"usage": usage})

    def body(self) -> Body | None:
        if not self._message.get("stop_reason"):
            return None
        blocks = {index: dict(block) for index, block in self._blocks.items()}
        for (index, kind), pieces in self._pieces.items():
            blocks[index][kind] = str(blocks[index].get(kind) or "") + "".join(pieces)
        return {**self._message, "content": list(blocks.values())}
