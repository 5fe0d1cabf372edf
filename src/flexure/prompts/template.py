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


@dataclass(frozen=True, kw_only=True)
class Template:
    """The words around the tasks. The part that never varies comes first, where it is cached."""

    system: str | None = None
    examples: tuple[Message, ...] = ()
    instruction: str = INSTRUCTION
    label: str = "Q{nn}. "
    frame: str = "{question}"
    closing: str = CLOSING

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
        return asdict(self) | {"examples": [message._asdict() for message in self.examples]}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Template":
        known = [each.name for each in fields(cls)]
        for name, value in stored.items():
            if name not in known:
                raise InputError(f"a template has no {name!r}; it has {', '.join(known)}")
            optional = name == "system" and value is None
            if name != "examples" and not optional and not isinstance(value, str):
                raise InputError(f"a template's {name} must be text")
        return cls(**{**stored, "examples": _messages(stored.get("examples", []))})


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
