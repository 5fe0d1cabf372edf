"""One template for a task alone and for many, so that only the number of tasks differs."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields
from typing import Any

from flexure.core import InputError, Kind, Message, Task, letter

INSTRUCTION = "Answer each numbered problem. The problems are independent of one another."
CLOSING = "End your reply with the final answers, one line for each problem:\nANSWERS:\n{slots}"

# Placeholders, because a model copies a realistic example.
PLACEHOLDERS: dict[Kind, str] = {
    "number": "<number>",
    "math": "<answer>",
    "choice": "<letter>",
    "yesno": "<yes or no>",
    "text": "<answer>",
}
_TYPES: dict[str, tuple[Any, str]] = {
    "system": (str | None, "text"),
    "examples": (list, "a list of turns"),
    "votes": (list, "a list of texts"),
    "alone": (bool, "true or false"),
}


@dataclass(frozen=True, kw_only=True)
class Template:
    """The words around the tasks. The part that never varies comes first, where it is cached."""

    system: str | None = None
    examples: tuple[Message, ...] = ()
    instruction: str = INSTRUCTION
    label: str = "Q{nn}. "
    frame: str = "{question}"
    closing: str = CLOSING
    # The prompt is asked once with each of these before it, and the commonest answer is kept.
    votes: tuple[str, ...] = ()
    # Tasks never share a prompt.
    alone: bool = False

    def __post_init__(self) -> None:
        if "{question}" not in self.frame:
            raise InputError("a template's frame must hold {question}")

    def render(self, tasks: Sequence[Task]) -> tuple[Message, ...]:
        problems = [
            self.label.replace("{nn}", f"{number:02d}").replace("{n}", str(number))
            + self.frame.replace("{question}", state_task(task))
            for number, task in enumerate(tasks, 1)
        ]
        slots = "\n".join(f"{n}. {PLACEHOLDERS[task.kind]}" for n, task in enumerate(tasks, 1))
        parts = (self.instruction, *problems, self.closing.replace("{slots}", slots))
        system = (Message("system", self.system),) if self.system else ()
        return (*system, *self.examples, Message("user", "\n\n".join(filter(None, parts))))

    def to_json(self) -> dict[str, Any]:
        examples = [message._asdict() for message in self.examples]
        return asdict(self) | {"examples": examples, "votes": list(self.votes)}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Template":
        known = [each.name for each in fields(cls)]
        for name, value in stored.items():
            if name not in known:
                raise InputError(f"a template has no {name!r}; it has {', '.join(known)}")
            expected, description = _TYPES.get(name, (str, "text"))
            items = value if name == "votes" and isinstance(value, list) else ()
            if not isinstance(value, expected) or not all(isinstance(each, str) for each in items):
                raise InputError(f"a template's {name} must be {description}")
        examples, votes = _messages(stored.get("examples", [])), tuple(stored.get("votes", ()))
        return cls(**{**stored, "examples": examples, "votes": votes})


def state_task(task: Task) -> str:
    """The task as the model reads it: context, question, lettered options."""
    context = [task.context] if task.context else []
    options = [f"{letter(index)}. {choice}" for index, choice in enumerate(task.choices)]
    return "\n".join([*context, task.question, *options])


def _messages(stored: Any) -> tuple[Message, ...]:
    if isinstance(stored, list) and all(
        isinstance(turn, dict)
        and turn.get("role") in ("user", "assistant")
        and isinstance(turn.get("content"), str)
        for turn in stored
    ):
        return tuple(Message(turn["role"], turn["content"]) for turn in stored)
    raise InputError('a template\'s examples must be a list of {"role", "content"} turns')
