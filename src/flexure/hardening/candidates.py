"""The prompts that `harden` tries: built-in changes to the original, and the user's own."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from flexure.core import InputError
from flexure.core.files import read_text
from flexure.prompts import Template

PHRASINGS = {
    "careful": "A problem may hold typos, odd formatting or details that do not matter. "
    "Work out what it means, and ignore the rest.",
    "restate": "First restate each problem plainly, keeping only what matters. Then solve it.",
    "stepwise": "Work through each problem step by step before you answer.",
}
STRUCTURED = (
    "End your reply with one JSON object that maps each problem's number to its final answer, "
    'in the form {"1": "<answer>"}.'
)


def built_in(original: Template, tasks_share_prompts: bool) -> dict[str, Template]:
    candidates = {
        name: replace(original, instruction=f"{original.instruction} {words}".strip())
        for name, words in PHRASINGS.items()
    }
    candidates["structured"] = replace(original, closing=STRUCTURED)
    candidates["vote"] = replace(original, votes=("", PHRASINGS["careful"], PHRASINGS["stepwise"]))
    # Nothing comes before the task: no earlier turns, and no other tasks.
    if original.examples or tasks_share_prompts:
        candidates["fresh-context"] = replace(original, examples=(), alone=tasks_share_prompts)
    return candidates


def own(given: str | Path | Iterable[Any] | None, original: Template) -> dict[str, Template]:
    """From files separated by commas, or from a list of paths, texts and template fields."""
    items = (
        [Path(each.strip()) for each in str(given).split(",")]
        if isinstance(given, str | Path)
        else given
    )
    candidates = {}
    for number, item in enumerate(items or (), 1):
        for name, each in _in_file(item) if isinstance(item, Path) else [(f"own-{number}", item)]:
            try:
                candidates[name] = _template(each, original)
            except InputError as error:
                raise InputError(f"candidate {name}: {error}") from None
    return candidates


def _in_file(path: Path) -> Iterator[tuple[str, Any]]:
    text = read_text(path)
    try:
        found = (
            json.loads(text) if path.suffix.lower() == ".json" else re.split(r"(?m)^---+\s*$", text)
        )
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}") from None
    items = [each for each in (found if isinstance(found, list) else [found]) if str(each).strip()]
    if not items:
        raise InputError(f"{path} holds no candidate")
    for number, each in enumerate(items, 1):
        yield f"{path}#{number}" if len(items) > 1 else str(path), each


def _template(given: Any, original: Template) -> Template:
    if isinstance(given, str):
        added = "\n\n".join(filter(None, [original.system, given.strip()]))
        given = {"frame": given.strip()} if "{question}" in given else {"system": added}
    if not isinstance(given, Mapping):
        raise InputError("a candidate is text, or an object with a template's keys")
    return Template.from_json(original.to_json() | dict(given.get("template", given)))
