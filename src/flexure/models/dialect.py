"""How requests are written: wire protocols, the dialects in which they differ, and cache marks."""

import hashlib
import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple, Protocol

from flexure.core import InputError, Json, Message, Prompt, Reply, Settings, with_last_question
from flexure.core.messages import SYSTEM_ROLES, system_turns
from flexure.models.schema_rules import OPENAI, SchemaRules, fitted
from flexure.outputs.json_values import compact, mapping

Body = dict[str, Any]

_OTHER_LIMIT = {"max_tokens": "max_completion_tokens", "max_completion_tokens": "max_tokens"}
SHAPE_FIELDS = r"response_format|output_config|text\.format"
UNKNOWN_FIELD = re.compile(
    r"unsupported|unknown|unrecogni|unexpected|extra[ _]|instead|deprecated"
    r"|not (?:supported|permitted|allowed)|not support"
)
NEEDS_RESPONSES = re.compile(r"(?:in|use) /?v1/responses")
_NOT_ADAPTIVE = re.compile(r"adaptive\W*(?:thinking )?is not supported|not support the effort")
# Anthropic's words, Gemini's and OpenAI's.
TOO_COMPLEX = re.compile(
    r"(?i)grammar (?:is )?too (?:large|big)|schemas? (?:is |are )?too (?:complex|large)"
    r"|schemas? contains? too many|too many states for serving"
    r"|(?:parameters|properties|enum values|levels of nesting) exceeds? (?:the )?limit"
    r"|at most [\d,]+ enum values"
)


class Stream(Protocol):
    """Gathers a protocol's events into the body that a plain response would have had."""

    def add(self, event: Body) -> None:
        """Raises the error that the event carries, unless the reply had already ended."""

    def body(self, is_closed: bool) -> Body | None:
        """None for an unfinished reply. `is_closed` says that `[DONE]` has come."""


class WireProtocol(NamedTuple):
    """An HTTP API for models, as pure functions."""

    path: str
    # The headers that carry an API key.
    headers: Callable[[str], dict[str, str]]
    # The request's body, for a model's name and a prompt.
    build_request: Callable[[str, Prompt, "Dialect"], Body]
    # The reply in a response's body. Raises the error that the body holds instead, if any.
    read_reply: Callable[[Any], Reply]
    new_stream: Callable[[], Stream]


class Caching(NamedTuple):
    """How a provider is told what to cache.

    `mark` goes on a text part of one of the `roles`, and `beside` in a long request. `key_field`
    takes a name for the marked prefix, by which the provider finds its cache.
    """

    mark: Json
    roles: tuple[str, ...]
    beside: Json | None = None
    key_field: str | None = None


class Constrained(NamedTuple):
    """A prompt's messages, and the schema to send with them, if any."""

    messages: tuple[Message, ...]
    schema: Json | None = None
    is_strict: bool = True


@dataclass(frozen=True, kw_only=True)
class Dialect:
    """What a request must look like for one endpoint. Nested fields are written `outer.inner`."""

    limit_field: str = "max_tokens"
    # Sent when the user gives no limit, for a protocol that requires one.
    default_limit: int | None = None
    stream: bool = False
    stream_usage: bool = True
    effort_field: str = "reasoning_effort"
    budget_field: str | None = None
    # The endpoint refuses a request that has both.
    budget_replaces_effort: bool = False
    # How much of a reply's shape can be fixed: a schema, only that it is JSON, or nothing.
    shapes: Literal["json_schema", "json_object"] | None = "json_schema"
    # None for a server that enforces any schema as it is written.
    schema_rules: SchemaRules | None = OPENAI
    # The user's schemas that were too complex to be enforced, as text.
    too_complex: frozenset[str] = frozenset()
    with_schema: Mapping[str, Any] = field(default_factory=dict)
    defaults: Mapping[str, Any] = field(default_factory=dict)
    caching: Caching | None = None
    # The fewest tokens that the provider caches.
    least_cached: int = 0
    # Which calls OpenAI's chat API refuses, and its Responses API takes.
    responses_for: Literal["tools", "all"] | None = None
    # Whether earlier tool calls must carry Gemini's thought signature.
    signs_calls: bool = False
    # Anthropic's types of thinking, for an effort and for none. Some models cannot turn it off.
    thinking_on: Literal["adaptive", "enabled"] = "adaptive"
    thinking_off: Literal["disabled", "between_tools"] | None = "disabled"

    def constrained(self, prompt: Prompt) -> Constrained:
        """Fits the prompt's schema to the endpoint, or else gives it as a hint or in words."""
        if self.shapes != "json_schema":
            return Constrained(with_schema_in_words(prompt))
        if not (prompt.schema and self.schema_rules):
            return Constrained(prompt.messages, prompt.schema)
        is_too_complex = compact(prompt.schema) in self.too_complex
        if not is_too_complex and (schema := fitted(prompt.schema, self.schema_rules)):
            return Constrained(prompt.messages, schema)
        if self.schema_rules.takes_loose:
            return Constrained(
                prompt.messages, {"type": "object", **prompt.schema}, is_strict=False
            )
        return Constrained(with_schema_in_words(replace(prompt, explains_schema=True)))

    def needs_responses(self, prompt: Prompt) -> bool:
        """Whether the chat API would refuse the call. It takes tools while reasoning is off."""
        if self.responses_for != "tools":
            return self.responses_for == "all"
        extra, effort = prompt.settings.extra_body or {}, prompt.settings.reasoning_effort
        return bool(prompt.tools) and extra.get("reasoning_effort", effort) != "none"

    def sampling(self, settings: Settings) -> Body:
        """The settings that were given, under this endpoint's names for them."""
        effort, budget = settings.reasoning_effort, settings.thinking_budget
        if budget is not None and self.budget_field is None:
            raise InputError("this endpoint has no known way to cap thinking")
        is_replaced = budget is not None and self.budget_replaces_effort
        return merged(
            {"temperature": settings.temperature, self.limit_field: settings.max_tokens},
            nested(self.effort_field, effort) if effort and not is_replaced else None,
            nested(self.budget_field, budget) if self.budget_field and budget is not None else None,
        )

    def mended(self, prompt: Prompt, sent: Body, complaint: str) -> "Dialect":
        """The dialect changed to meet a complaint about the request that was `sent`.

        The change follows from what was sent, not from this dialect, so calls that were refused
        side by side all arrive at the same one.
        """
        complaint = complaint.lower()
        return (
            self._for_model(sent, complaint)
            or self._for_schema(prompt, sent, complaint)
            or self._for_server(sent, complaint)
        )

    def _for_model(self, sent: Body, complaint: str) -> "Dialect | None":
        """Meets a complaint that the model's name would have foretold, were it a known one."""
        if re.search("cache_control|prompt_cache_", complaint):
            return replace(self, caching=None)
        if NEEDS_RESPONSES.search(complaint):
            is_for_tools = "tools" in sent and "tools" in complaint
            return replace(self, responses_for="tools" if is_for_tools else "all")
        if "thought_signature" in complaint:
            return replace(self, signs_calls=True)
        thinking = mapping(sent.get("thinking")).get("type")
        if thinking in ("disabled", "between_tools") and thinking in complaint:
            is_named = thinking == "disabled" and "between_tools" in complaint
            return replace(self, thinking_off="between_tools" if is_named else None)
        if thinking == "adaptive" and _NOT_ADAPTIVE.search(complaint):
            return replace(self, thinking_on="enabled")
        return None

    def _for_schema(self, prompt: Prompt, sent: Body, complaint: str) -> "Dialect | None":
        """Meets a complaint about the reply's schema."""
        if prompt.schema and TOO_COMPLEX.search(complaint):
            if prompt.explains_schema:  # A batch's is made smaller instead, by asking fewer rows.
                return self
            return replace(self, too_complex=self.too_complex | {compact(prompt.schema)})
        holder = mapping(sent.get("output_config") or sent.get("text"))
        shape = sent.get("response_format") or holder.get("format")
        if isinstance(shape, dict) and _takes_no_shape(complaint):
            is_first = "output_config" not in sent and shape.get("type") == "json_schema"
            return replace(self, shapes="json_object" if is_first else None)
        return None

    def _for_server(self, sent: Body, complaint: str) -> "Dialect":
        """Meets a complaint about streaming, or about the limit on tokens."""
        if "stream_options" in sent and re.search("stream_options|include_usage", complaint):
            return replace(self, stream_usage=False)
        if re.search(r"\bstream(?:ing)?\b", complaint):
            return replace(self, stream=not sent.get("stream"))
        named = next((name for name in _OTHER_LIMIT if name in sent and name in complaint), None)
        if named and self.default_limit:
            numbers = map(int, re.findall(r"\b\d{3,7}\b", complaint))
            lower = [number for number in numbers if 512 <= number <= self.default_limit]
            below = [number for number in lower if number != sent[named]]
            return replace(self, default_limit=max(below, default=self.default_limit))
        # A limit that is merely too large stays: under its other name it might be ignored.
        if named and UNKNOWN_FIELD.search(complaint):
            return replace(self, limit_field=_OTHER_LIMIT[named])
        return self


def _takes_no_shape(complaint: str) -> bool:
    """Whether the endpoint takes no such response format at all, whatever the schema."""
    return bool(
        re.search(rf"{SHAPE_FIELDS}|json_schema|structured output|output format", complaint)
        and re.search(rf"unavailable|must be|should be|{UNKNOWN_FIELD.pattern}", complaint)
        and not re.search(r"\bschema\b|keyword|\beffort\b", complaint)
    )


def with_schema_in_words(prompt: Prompt) -> tuple[Message, ...]:
    """The messages for a model that takes no schema. The user's own are never added to."""
    if not prompt.explains_schema:
        return prompt.messages
    words = f"Reply with JSON alone, valid under this schema:\n{compact(prompt.schema)}"
    return with_last_question(prompt.messages, lambda text: f"{text}\n\n{words}")


def nested(path: str, value: Any) -> Body:
    """Puts a value under a dotted path: `nested("a.b", 1)` is `{"a": {"b": 1}}`."""
    outer, _, inner = path.partition(".")
    return {outer: nested(inner, value) if inner else value}


def merged(*parts: Mapping[str, Any] | None) -> Body:
    """Lays each part over those before it, objects field by field. None removes a field."""
    whole: Body = {}
    for part in filter(None, parts):
        for name, value in part.items():
            if value is None:
                whole.pop(name, None)
            elif name in whole and isinstance(value, Mapping) and isinstance(whole[name], Mapping):
                whole[name] = merged(whole[name], value)
            else:
                whole[name] = value
    return whole


# Cache marks, for the providers that cache only where they are asked to.


# About 512 tokens, the least that any model caches. One that needs more ignores the mark.
LEAST_BYTES = 1500
_USERS_OWN = re.compile(r'"(?:cache_control|prompt_cache_(?:breakpoint|options|retention))":')


CLAUDE_CACHING = Caching(
    {"cache_control": {"type": "ephemeral"}}, (*SYSTEM_ROLES, "user", "assistant")
)
GPT_CACHING = Caching(
    {"prompt_cache_breakpoint": {"mode": "explicit"}},
    (*SYSTEM_ROLES, "user"),
    # Otherwise each row's own text is written too, at a surcharge, and never read.
    {"prompt_cache_options": {"mode": "explicit"}},
    "prompt_cache_key",
)


class MarkedTurns(NamedTuple):
    """Turns in OpenAI's form, and `fields` for the request that holds them.

    `tools` says that those are worth caching by themselves.
    """

    turns: list[dict[str, Any]]
    is_marked: bool = False
    tools: bool = False
    fields: Json | None = None


def tools_length(prompt: Prompt) -> int:
    return len(json.dumps(prompt.tools)) if prompt.tools else 0


def with_cache_marks(
    prompt: Prompt, messages: Sequence[Message], caching: Caching | None
) -> MarkedTurns:
    """Marks the last shared text, and the system prompt, which batches share with lone calls."""
    turns = [message.to_json() for message in messages]
    if not caching or not _is_long(prompt) or _user_decides(prompt):
        return MarkedTurns(turns)
    if prompt.shared == 0:
        return MarkedTurns(turns, fields=caching.beside)
    ends = [(at, end) for at, end in _shared_ends(prompt) if messages[at].role in caching.roles]
    of_system = [(at, end) for at, end in ends if messages[at].role in SYSTEM_ROLES]
    marks = sorted({*of_system[-1:], *ends[-1:]})
    for at, end in marks:
        turns[at]["content"] = _with_mark(turns[at]["content"], end, caching.mark)
    fields = dict(caching.beside or {})
    if marks and caching.key_field:
        fields[caching.key_field] = _name_of_prefix(prompt, *marks[0])
    return MarkedTurns(turns, bool(ends), tools_length(prompt) >= LEAST_BYTES, fields)


def _is_long(prompt: Prompt) -> bool:
    """Whether a provider might cache it. An image may be long, whatever its text."""
    if any(not turn.is_plain for turn in prompt.messages):
        return True
    texts = [json.dumps(prompt.schema), *(turn.content for turn in prompt.messages)]
    return tools_length(prompt) + len("".join(texts).encode(errors="replace")) >= LEAST_BYTES


def _name_of_prefix(prompt: Prompt, at: int, end: int) -> str:
    earlier = [(turn.role, turn.content) for turn in prompt.messages[:at]]
    prefix = [prompt.tools, earlier, prompt.messages[at].content[:end]]
    return hashlib.sha256(json.dumps(prefix).encode()).hexdigest()[:32]


def _user_decides(prompt: Prompt) -> bool:
    """Whether the user has set cache marks or options of their own."""
    rich = [turn.to_json() for turn in prompt.messages if not turn.is_plain]
    given = json.dumps([rich, prompt.tools, prompt.settings.extra_body], default=repr)
    return bool(_USERS_OWN.search(given))


def _shared_ends(prompt: Prompt) -> Iterator[tuple[int, int]]:
    """Each turn in which a prefix that is long enough may end, and the place in its text."""
    size = tools_length(prompt)
    if prompt.shared is None:
        system = system_turns(prompt.messages)
        left = sum(len(turn.content) for turn in system)
    else:
        left = prompt.shared - size
    for at, turn in enumerate(prompt.messages):
        text, end = turn.content, len(turn.content)
        if left < end:
            # Between lines no token is cut in two. A blank part would be refused.
            end = text.rfind("\n", 0, min(left, len(text.rstrip()))) + 1 if turn.is_plain else 0
        size += len(text[:end].encode(errors="replace"))
        if size >= LEAST_BYTES and text[:end].strip():
            yield at, end
        if (left := left - len(text)) <= 0:
            return


def _with_mark(content: str | list[Json], end: int, mark: Json) -> list[Json]:
    if isinstance(content, list):
        return [*content[:-1], {**content[-1], **mark}]
    rest = [{"type": "text", "text": content[end:]}] if content[end:] else []
    return [{"type": "text", "text": content[:end], **mark}, *rest]
