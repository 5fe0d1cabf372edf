"""OpenAI's chat protocol with its many near copies, and its embeddings, as pure functions."""

import json
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from flexure.core import CallError, Prompt, Reply, ToolCall, Usage
from flexure.core.messages import as_tools
from flexure.models.dialect import (
    Body,
    Constrained,
    Dialect,
    WireProtocol,
    merged,
    with_cache_marks,
)
from flexure.models.failures import raise_if_error, raise_if_misfit
from flexure.models.replies import as_count, call_in, finished, stop_of
from flexure.models.schema_rules import fitted_tool
from flexure.outputs.json_values import listed, mapping

_ABORTS = ("abort", "aborted", "cancelled", "error", "insufficient_system_resource")
_CUT_SHORT = ("length", "refusal")
_TEXT_FIELDS = ("content", "reasoning", "reasoning_content", "refusal")
_NO_SIGNATURE = {"google": {"thought_signature": "skip_thought_signature_validator"}}


def bearer_headers(key: str) -> dict[str, str]:
    return {"Authorization": f"Bearer {key}"} if key else {}


def build_request(model: str, prompt: Prompt, dialect: Dialect) -> Body:
    """The request's body. It holds no setting that the user did not give."""
    settings, constrained = prompt.settings, dialect.constrained(prompt)
    sent = with_cache_marks(prompt, constrained.messages, dialect.caching)
    turns = list(map(_signed, sent.turns)) if dialect.signs_calls else sent.turns
    body = merged(
        {"model": model, "messages": turns},
        sent.fields,
        dialect.defaults,
        dialect.with_schema if constrained.schema else None,
        {"stream": True} if dialect.stream else None,
        {"logprobs": True} if settings.logprobs else None,
        dialect.sampling(settings),
        settings.extra_body,
    )
    body |= _shapes(prompt, constrained, dialect)
    if body.get("stream") and dialect.stream_usage:
        body.setdefault("stream_options", {"include_usage": True})
    return body


def _signed(turn: Body) -> Body:
    """The turn with the stand-in signature that Gemini documents for calls by other models."""
    calls = turn.get("tool_calls")
    if not calls or "thought_signature" in json.dumps(calls[0].get("extra_content")):
        return turn
    return turn | {"tool_calls": [call | {"extra_content": _NO_SIGNATURE} for call in calls]}


def _shapes(prompt: Prompt, constrained: Constrained, dialect: Dialect) -> Body:
    parts: Body = {}
    if prompt.tools:
        parts["tools"] = as_tools([fitted_tool(t, dialect.schema_rules) for t in prompt.tools])
    if prompt.grammar:
        parts["grammar"] = prompt.grammar
    elif shape := response_format(prompt, constrained, dialect):
        parts["response_format"] = shape
    return parts


def response_format(prompt: Prompt, constrained: Constrained, dialect: Dialect) -> Body | None:
    if constrained.schema:
        named = {"name": "reply", "schema": constrained.schema, "strict": constrained.is_strict}
        return {"type": "json_schema", "json_schema": named}
    if not (prompt.schema and dialect.shapes):
        return None
    # This mode is refused unless the prompt speaks of JSON.
    speaks_of_json = any("json" in turn.content.lower() for turn in constrained.messages)
    return {"type": "json_object"} if speaks_of_json else None


def read_reply(body: Any) -> Reply:
    """The reply in a response's body. Raises the error that the body holds instead, if any."""
    choice = _first_choice(mapping(body))
    reason = str(choice.get("finish_reason")).lower()
    stop = stop_of(choice.get("finish_reason"))
    # OpenRouter may set an error beside the reason why the reply ended.
    if stop not in _CUT_SHORT:
        raise_if_error(body)
        raise_if_error(choice)
    whole = mapping(body)
    usage = read_usage(mapping(whole.get("usage") or mapping(whole.get("x_groq")).get("usage")))
    if reason in _ABORTS:
        raise_if_misfit(str(choice.get("native_finish_reason")), body, usage)
        raise CallError(f"the endpoint gave up on the reply ({reason})", "server")
    message = choice.get("message")
    if not isinstance(message, dict) and stop not in _CUT_SHORT:
        raise CallError(f"the reply holds no message: {json.dumps(body)}", "server")
    message = mapping(message)
    text, reasoning, old_reasoning, refusal = map(_text, map(message.get, _TEXT_FIELDS))
    calls = _tool_calls(message)
    if calls and reason in ("tool_calls", "function_call"):
        stop = "stop"
    reply = Reply(
        text=text or refusal,
        tool_calls=calls,
        reasoning=reasoning or old_reasoning or _thoughts(message.get("content")),
        stop="refusal" if refusal else stop,
        usage=usage,
        model=_text(body.get("model")) or None,
        logprobs=read_logprobs(_token_entries(choice)),
    )
    return finished(reply, body, choice.get("finish_reason"))


def _tool_calls(message: Body) -> tuple[ToolCall, ...]:
    entries = listed(message.get("tool_calls")) or [{"function": message.get("function_call")}]
    return tuple(call_in(entry) for entry in entries if mapping(entry).get("function"))


def _first_choice(body: Body) -> Body:
    choices = body.get("choices")
    return mapping(choices[0]) if isinstance(choices, list) and choices else {}


def _text(content: Any) -> str:
    """The text in content that is a string, null, or a list of parts."""
    if isinstance(content, list):
        parts = (part for part in map(mapping, content) if part.get("type", "text") == "text")
        return "".join(_text(part.get("text")) for part in parts)
    return str(content) if isinstance(content, str | int | float) else ""


def _thoughts(content: Any) -> str:
    """The reasoning among the parts of the content, where Mistral gives it."""
    return "".join(_text(mapping(part).get("thinking")) for part in listed(content))


def read_usage(usage: Body) -> Usage:
    counts = map(usage.get, ("prompt_tokens", "completion_tokens", "total_tokens"))
    read, written, total = map(as_count, counts)
    details = mapping(usage.get("completion_tokens_details"))
    reasoning = as_count(details.get("reasoning_tokens", usage.get("reasoning_tokens")))
    # Gemini counts thinking in the total alone.
    if read and total and total - read > (written or 0):
        if written is not None and not reasoning:
            reasoning = total - read - written
        written = total - read
    details = mapping(usage.get("prompt_tokens_details"))
    cached = as_count(details.get("cached_tokens", usage.get("prompt_cache_hit_tokens")))
    kept = as_count(details.get("cache_write_tokens"))
    # Some gateways leave these out of the input count.
    for part in (cached, kept):
        if read is not None and part and part > read:
            read += part
    return Usage(
        input=read,
        cached=cached,
        cache_written=kept,
        output=written,
        reasoning=reasoning,
        cost=_cost(usage),
    )


def _cost(usage: Body) -> float | None:
    """The reported cost. With the user's own key, OpenRouter's `cost` is only its fee."""
    parts = [usage.get("cost")]
    if usage.get("is_byok"):
        parts.append(mapping(usage.get("cost_details")).get("upstream_inference_cost"))
    known = [float(part) for part in parts if part is not None and as_count(part) is not None]
    return sum(known) if len(known) == len(parts) else None


def _token_entries(choice: Body) -> list[Any]:
    return listed(mapping(choice.get("logprobs")).get("content"))


def read_logprobs(entries: Iterable[Any]) -> tuple[tuple[str, float], ...] | None:
    pairs = (
        (_text(entry.get("token")), float(entry["logprob"]))
        for entry in map(mapping, entries)
        if type(entry.get("logprob")) in (int, float) and abs(entry["logprob"]) < 1e300
    )
    return tuple(pairs) or None


class Stream:
    """Gathers chunks into the body that a plain response would have had."""

    def __init__(self) -> None:
        self._envelope: Body = {}
        self._pieces: defaultdict[str, list[str]] = defaultdict(list)
        self._tokens: list[Any] = []
        self._calls: list[tuple[Any, Body]] = []
        self._reason: Any = None
        self._native_reason: Any = None

    def add(self, event: Body) -> None:
        # The last usage wins, since some servers send a running count.
        self._envelope.update((name, value) for name, value in event.items() if value)
        choice = _first_choice(event)
        reason = choice.get("finish_reason")
        if "error" in event or "error" in choice or event.get("object") == "error":
            self._envelope.pop("error", None)
            if not self._reason and stop_of(reason) not in _CUT_SHORT:
                raise_if_error(event)
                raise_if_error(choice)
        if choice.get("index"):
            return
        delta = mapping(choice.get("delta"))
        for name in _TEXT_FIELDS:
            if piece := delta.get(name):
                self._pieces[name].append(_text(piece))
        if thought := _thoughts(delta.get("content")):
            self._pieces["reasoning"].append(thought)
        for piece in delta.get("tool_calls") or ():
            self._add_call(mapping(piece))
        self._tokens += _token_entries(choice)
        # What goes wrong after the reply has ended takes nothing from it.
        if reason and not (self._reason and reason in _ABORTS):
            self._reason, self._native_reason = reason, choice.get("native_finish_reason")

    def _add_call(self, piece: Body) -> None:
        """Adds a piece of a tool call. A name begins one, as some servers give all the index 0."""
        index, function = piece.get("index"), mapping(piece.get("function"))
        call = next((each for at, each in reversed(self._calls) if at == index), None)
        identifier = piece.get("id")
        is_new = function.get("name") and call and call["name"] and identifier != call["id"]
        if call is None or (is_new and (identifier is not None or call["arguments"][-1:] == "}")):
            call = {"id": identifier or "", "name": "", "arguments": ""}
            self._calls.append((index, call))
        arguments = function.get("arguments") or ""
        call["name"] = call["name"] or _text(function.get("name"))
        call["arguments"] += arguments if isinstance(arguments, str) else json.dumps(arguments)

    def body(self, is_closed: bool) -> Body | None:
        has_answer = self._calls or self._pieces.keys() & {"content", "refusal"}
        if self._reason is None and not (is_closed and has_answer):
            return None
        texts: Body = {name: "".join(pieces) for name, pieces in self._pieces.items()}
        if self._calls:
            texts["tool_calls"] = [{"type": "function", "function": c} for _, c in self._calls]
        choice = {"message": {"role": "assistant", **texts}, "finish_reason": self._reason}
        if self._native_reason:
            choice["native_finish_reason"] = self._native_reason
        if self._tokens:
            choice["logprobs"] = {"content": self._tokens}
        return {**self._envelope, "object": "chat.completion", "choices": [choice]}


def _build_embedding_request(model: str, prompt: Prompt, dialect: Dialect) -> Body:
    return {"model": model, "input": prompt.messages[-1].content}


def _read_embedding(body: Any) -> Reply:
    raise_if_error(body)
    try:
        vector = [round(float(value), 6) for value in body["data"][0]["embedding"]]
        text = json.dumps(vector, allow_nan=False, separators=(",", ":"))
    except (LookupError, TypeError, ValueError):
        raise CallError("the reply holds no embedding", "server") from None
    tokens = as_count(mapping(body.get("usage")).get("prompt_tokens"))
    return Reply(text=text, usage=Usage(input=tokens, output=0))


CHAT = WireProtocol("/chat/completions", bearer_headers, build_request, read_reply, Stream)
EMBEDDINGS = WireProtocol(
    "/embeddings", bearer_headers, _build_embedding_request, _read_embedding, Stream
)
