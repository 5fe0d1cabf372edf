"""A user's own Python function as a model."""

import asyncio
import inspect
import os
import re
import traceback
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from flexure.core import CallError, Cause, FlexureError, InputError, Prompt, Reply
from flexure.models.address import hide
from flexure.models.base import Model
from flexure.models.fingerprint import fingerprint
from flexure.models.providers import PROVIDERS
from flexure.models.replies import storable, tidied
from flexure.models.threads import in_thread


class FunctionModel(Model):
    """Calls a function, sync or async, with the prompt in the form that its signature asks for."""

    def __init__(self, function: Callable[..., Any], *, timeout: float = 600) -> None:
        self.name = _name(function)
        self.endpoint = f"python:{fingerprint(function)}"
        self._function = function
        self._argument = _argument_for(function, self.name)
        self._timeout = timeout
        self._is_async = any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))
        if not self._is_async:
            # Nothing says that it is safe to call from two threads at once.
            self.concurrency = 1

    async def __call__(self, prompt: Prompt) -> Reply:
        call = partial(self._function, self._argument(prompt))
        try:
            async with asyncio.timeout(self._timeout):
                result = call() if self._is_async else await in_thread(call)
                if inspect.isawaitable(result):
                    result = await result
        except FlexureError:
            raise
        except Exception as error:
            keys = [os.environ.get(each.key_variable, "") for each in PROVIDERS.values()]
            said = storable(hide(f"{type(error).__name__}: {error}", keys)).removesuffix(": ")
            frame = traceback.extract_tb(error.__traceback__)[-1]
            where = f"{Path(frame.filename).name}, line {frame.lineno}"
            raise CallError(f"{self.name} raised {said[:700]} ({where})", _cause(error)) from error
        if result is None or isinstance(result, str):
            result = Reply(text=result or "")
        if not isinstance(result, Reply) or not isinstance(result.text, str):
            kind = type(result).__name__
            raise InputError(f"{self.name} returned {kind}: return the reply's text as a string")
        return tidied(result)


def _name(function: Any) -> str:
    while isinstance(function, partial):
        function = function.func
    named = function if hasattr(function, "__qualname__") else type(function)
    return f"{getattr(named, '__module__', None) or 'python'}:{named.__qualname__}"


def _argument_for(function: Callable[..., Any], name: str) -> Callable[[Prompt], Any]:
    try:
        signature = inspect.signature(function)
        signature.bind(None)
    except ValueError:  # some built-ins have no signature
        return _as_text
    except TypeError:
        raise InputError(f"{name} must be callable with one argument, the prompt") from None
    first = next(iter(signature.parameters.values()))
    if first.annotation is Prompt or re.fullmatch(r"'?(\w+\.)*Prompt'?", str(first.annotation)):
        return lambda prompt: prompt
    return _as_messages if first.name == "messages" else _as_text


def _as_text(prompt: Prompt) -> str:
    return "\n\n".join(message.content for message in prompt.messages)


def _as_messages(prompt: Prompt) -> list[dict[str, str]]:
    return [message._asdict() for message in prompt.messages]


def _cause(error: Exception) -> Cause:
    # By name, because each client library has such errors of its own, unrelated to Python's.
    names = " ".join(kind.__name__ for kind in type(error).__mro__)
    if "RateLimit" in names:
        return "rate_limit"
    return "connection" if re.search("Connect|Timeout", names) else "rejected"
