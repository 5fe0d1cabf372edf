"""Find where a language model breaks on your own tasks, and do something about it."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from flexure.api import (
        Answers,
        Audit,
        Hardened,
        Plan,
        answer,
        audit,
        check_grounding,
        harden,
        plan,
    )
    from flexure.core import FlexureError, InputError, Reply, Task, Usage

__all__ = [
    "Answers",
    "Audit",
    "FlexureError",
    "Hardened",
    "InputError",
    "Plan",
    "Reply",
    "Task",
    "Usage",
    "answer",
    "audit",
    "check_grounding",
    "harden",
    "plan",
]


def __getattr__(name: str) -> Any:
    """Loads on first use, so that the command line starts quickly."""
    if name not in __all__:
        raise AttributeError(f"module 'flexure' has no attribute {name!r}")
    core = import_module("flexure.core")
    return getattr(core if name in core.__all__ else import_module("flexure.api"), name)


def __dir__() -> list[str]:
    return __all__
