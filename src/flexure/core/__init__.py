"""The types and errors that every other package shares. Standard library only."""

from flexure.core.errors import CallError, Cause, FlexureError, InputError, Interrupted, StopRun
from flexure.core.types import (
    KINDS,
    SCORED,
    Kind,
    Message,
    Notify,
    Outcome,
    Prompt,
    Reply,
    Settings,
    Status,
    Stop,
    Task,
    Usage,
    letter,
    silent,
)

__all__ = [
    "KINDS",
    "SCORED",
    "CallError",
    "Cause",
    "FlexureError",
    "InputError",
    "Interrupted",
    "Kind",
    "Message",
    "Notify",
    "Outcome",
    "Prompt",
    "Reply",
    "Settings",
    "Status",
    "Stop",
    "StopRun",
    "Task",
    "Usage",
    "letter",
    "silent",
]
