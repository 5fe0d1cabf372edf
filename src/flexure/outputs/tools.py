"""Tool calls, compared by name and arguments, in any order."""

from collections.abc import Iterable, Sequence
from copy import deepcopy
from random import Random
from typing import Any

from flexure.core import InputError, Json, Reply, Task, shown
from flexure.outputs.objects import equal_as_json, texts_in
from flexure.outputs.output import Match, Whole
from flexure.outputs.schemas import as_json, checked, parsed, violation

MOST_TOOLS = 512
# As BFCL and other Python-minded files write them. No endpoint takes these.
_TYPES = {"dict": "object", "list": "array", "tuple": "array", "float": "number", "int": "integer"}
_TYPES |= {"str": "string", "bool": "boolean"}


class ToolCalls(Whole):
    """A reply in words is the answer `[]`: it calls nothing."""

    # A provider's own way of calling tools cannot say which row a call is for.
    can_batch = False

    def written(self, reply: Reply) -> str:
        return calls_as_json(reply) if reply.tool_calls or reply.text else ""

    def read(self, task: Task, text: str) -> str | None:
        return None if calls_in(parsed(text)) is None else text

    def is_valid(self, task: Task, answer: str) -> bool:
        tools = {tool["name"]: tool.get("parameters") for tool in task.tools}
        return not tools or all(
            call["name"] in tools and not violation(call["arguments"], tools[call["name"]])
            for call in parsed(answer)
        )

    def value(self, task: Task, answer: str) -> Any:
        return parsed(answer)

    def references(self, task: Task, cell: Any, any_form: bool) -> tuple[str, ...]:
        calls = calls_in(parsed(cell) if isinstance(cell, str) else cell)
        if calls is None and any_form:
            return super().references(task, cell, any_form)
        if calls is None:
            raise InputError(
                f'the reference {shown(cell)} is not {{"name", "arguments"}} or a list of those; '
                "another form needs a --grader"
            )
        names = [tool["name"] for tool in task.tools]
        for name in (call["name"] for call in calls if names and call["name"] not in names):
            raise InputError(f"the reference calls {shown(name)}, which is not in {shown(names)}")
        return (as_json(calls),)

    def matches(self, task: Task, reference: str, answer: str) -> Match:
        left = parsed(answer)
        for wanted in parsed(reference):
            if (
                at := next((n for n, c in enumerate(left) if equal_as_json(wanted, c)), None)
            ) is None:
                return False
            del left[at]
        return not left

    def by_field(self, task: Task, answer: str | None) -> dict[str, bool]:
        wanted, left = calls_in(parsed(task.answers[0])), parsed(answer or "[]")
        if wanted is None:
            return {}
        names = [sorted(call["name"] for call in calls) for calls in (wanted, left)]
        marks = {"name": answer is not None and names[0] == names[1]}
        for call in wanted:
            alike = [each for each in left if each["name"] == call["name"]]
            given = next(
                (each for each in alike if equal_as_json(each, call)), alike[0] if alike else None
            )
            if given:
                left.remove(given)
            arguments = given["arguments"] if given else {}
            for name in call["arguments"] | arguments:
                is_right = bool(given) and equal_as_json(
                    call["arguments"].get(name), arguments.get(name)
                )
                marks[f"arguments.{name}"] = is_right and marks.get(f"arguments.{name}", True)
        return marks

    def copied(self, task: Task) -> Iterable[str]:
        return [text for each in task.answers for text in texts_in(parsed(each))]

    def notice(self, task: Task) -> str | None:
        return None if task.tools else "no tools are given: add a `tools` column, or a prompt file"

    def rivals(self, task: Task, pool: Sequence[Task], rng: Random) -> list[str]:
        return []


def calls_as_json(reply: Reply) -> str:
    """Arguments that are not JSON stay as the text that they are."""
    calls = ((name, parsed(arguments), arguments) for name, arguments in reply.tool_calls)
    return as_json(
        [
            {"name": name, "arguments": text if value is None else value}
            for name, value, text in calls
        ]
    )


def calls_in(value: Any) -> list[dict[str, Any]] | None:
    """From one call or a list, bare or as OpenAI or Anthropic writes them; else None."""
    calls = []
    for call in value if isinstance(value, list) else [value]:
        call = call.get("function", call) if isinstance(call, dict) else None
        if not isinstance(call, dict) or not isinstance(call.get("name"), str):
            return None
        arguments = call.get("arguments", call.get("input"))
        arguments = parsed(arguments) if isinstance(arguments, str) else arguments
        if not isinstance(arguments, dict):
            return None
        calls.append({"name": call["name"], "arguments": arguments})
    return calls


def checked_tools(given: Any) -> tuple[Json, ...]:
    """As OpenAI's functions, from those, from its tools or from Anthropic's."""
    listed = [given] if isinstance(given, dict) else given
    if not isinstance(listed, list | tuple) or len(listed) > MOST_TOOLS:
        raise InputError(f"the tools must be a list of at most {MOST_TOOLS}, not {shown(given)}")
    return tuple(map(_function, listed))


def _function(tool: Any) -> Json:
    tool = tool.get("function", tool) if isinstance(tool, dict) else tool
    if not isinstance(tool, dict) or not isinstance(tool.get("name"), str):
        raise InputError(f'a tool is an object with a "name", not {shown(tool)}')
    function = {name: tool[name] for name in ("name", "description", "strict") if name in tool}
    if parameters := tool.get("parameters") or tool.get("input_schema"):
        _rename_types(parameters := deepcopy(parameters))
        function["parameters"] = checked(parameters, f"the schema of the tool {tool['name']}")
    return function


def _rename_types(schema: Any) -> None:
    if not isinstance(schema, dict):
        return
    if schema.get("type") == "any":
        del schema["type"]
    elif isinstance(schema.get("type"), str):
        schema["type"] = _TYPES.get(schema["type"], schema["type"])
    properties = schema.get("properties")
    for part in (schema.get("items"), *(properties.values() if type(properties) is dict else ())):
        _rename_types(part)
